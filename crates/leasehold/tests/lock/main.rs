//! One behaviour suite for locks, on every store.

mod access;
mod basics;
mod cancellation;
mod cluster;
mod common;
mod election;
mod election_faults;
mod family;
mod input;
mod jobs;
mod last_writes;
mod loss;
mod many_names;
mod neighbours;
mod once;
mod once_recovery;
mod paused_clock;
mod processes;
mod queue;
mod recovery;
mod redlock;
mod redlock_reads;
mod releases;
mod replicas;
mod runtimes;
mod sentinel;
mod server_settings;
mod standby;
mod watching;

/// Runs tests on every kind of store.
macro_rules! everywhere {
    ($($test:ident),+ $(,)?) => {
        testkit::suite!([Memory, Sqlite, Redis, Sentinel, Cluster, Redlock, Postgres, Mysql, PgBouncer]: $($test),+);
    };
}

/// Runs tests on every store that has a queue, which is all but Redlock.
macro_rules! with_a_queue {
    ($($test:ident),+ $(,)?) => {
        testkit::suite!([Memory, Sqlite, Redis, Sentinel, Cluster, Postgres, Mysql, PgBouncer]: $($test),+);
    };
}

/// Runs tests on every store that is reached over a link.
macro_rules! over_a_link {
    ($($test:ident),+ $(,)?) => {
        testkit::suite!([Redis, Sentinel, Cluster, Redlock, Postgres, Mysql]: $($test),+);
    };
}

use {everywhere, over_a_link, with_a_queue};
