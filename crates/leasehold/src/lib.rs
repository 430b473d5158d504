//! Locks, optimistic updates and stock counts on the Redis or SQL database that you already run.
//!
//! Everything starts from a [`Client`], which a store URL selects.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), leasehold::Error> {
//! # let dir = tempfile::tempdir().unwrap();
//! # let url = &format!("sqlite://{}/doc.db", dir.path().display());
//! let client = leasehold::Client::connect(url).await?; // "local", "redis://cache:6379", ..
//!
//! let answer = client.lock("nightly-report").run(async |lease| {
//!     println!("holding the lock with token {}", lease.token());
//!     42
//! }).await?;
//! # assert_eq!(answer, 42);
//! # Ok(()) }
//! ```
//!
//! | To | Start with |
//! |---|---|
//! | keep work from overlapping | [`Client::lock`] |
//! | run a job once across all hosts | [`Lock::once`] |
//! | read, compute and write back a key | [`Client::update`], or [`Client::watch`] for several |
//! | do that on rows of your own tables | the module `sql` |
//! | take from a count that must not go below zero | [`Client::counter`], [`Client::stock`] |
//! | learn which guarantees hold on a store | [`Client::checkup`] |
//!
//! The library needs a tokio runtime. Its futures are `Send` if your closures are, and may be
//! dropped at any await. Enums and their variants can grow, so match them with `_` and `..`.
//!
//! Each store is a cargo feature: `redis`, `sqlite`, `postgres` and `mysql`, all on by default. The
//! `metrics` feature reports through the `metrics` crate. Other features are no part of the API.

#![warn(missing_docs)]
// A build with fewer stores leaves out the callers of some shared code. The full build finds what
// is truly dead.
#![cfg_attr(
    not(all(
        feature = "redis",
        feature = "sqlite",
        feature = "postgres",
        feature = "mysql"
    )),
    allow(dead_code)
)]

#[cfg(all(
    feature = "sql",
    not(any(feature = "sqlite", feature = "postgres", feature = "mysql"))
))]
compile_error!("the feature `sql` is no store; choose `sqlite`, `postgres` or `mysql`");

#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
mod check;
mod client;
mod clock;
mod error;
mod format;
mod id;
mod lanes;
mod lock;
mod meter;
mod name;
mod once;
#[cfg(feature = "sql")]
pub mod sql;
mod stock;
// Without both SQL servers, some arguments reach no driver.
#[cfg_attr(
    not(all(feature = "postgres", feature = "mysql")),
    allow(unused_imports, unused_variables, unreachable_code)
)]
mod store;
mod sync;
mod tries;
mod update;

pub use check::{Checkup, Finding, Health, Topic};
pub use client::{Client, ClientBuilder};
pub use error::{Error, ErrorKind, Result};
pub use lock::{Lease, Lock, LockStatus, Mode, Ticket, Waiting};
pub use once::{OnceJob, OnceOutcome, Run, RunState, Slot, Started};
pub use stock::{
    Counter, Level, NewOrder, NewSale, Order, OrderOutcome, OrderState, Orders, Stock, StockStatus,
    TakeOutcome,
};
pub use update::{
    Change, Command, Committed, Decision, Json, Reply, Transaction, Update, Value, Watch,
};
