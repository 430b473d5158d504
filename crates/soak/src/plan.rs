//! What a round is run on, and what `docs/guarantees.md` promises there.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use testkit::{Kind, Store};

use crate::history::Effect;

pub const LEASE: Duration = Duration::from_secs(1);
/// Shorter than the longer faults, so that some outcomes stay unknown.
pub const TIMEOUT: Duration = Duration::from_secs(2);
/// A step from before the fault's end can take 7 s to fail. Then one step in four comes to nothing
/// by design, and among thousands of workers' turns some do so many times in a row.
const RECOVERY: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum, Serialize, Deserialize)]
pub enum Subject {
    Sqlite,
    Redis,
    Sentinel,
    Cluster,
    Redlock,
    #[value(alias = "postgresql")]
    Postgres,
    #[value(alias = "mariadb")]
    Mysql,
    /// The textbook recipes on one Redis, in place of leasehold. Each must be caught.
    Recipes,
}

impl Subject {
    pub fn kind(self) -> Kind {
        match self {
            Self::Sqlite => Kind::Sqlite,
            Self::Redis | Self::Recipes => Kind::Redis,
            Self::Sentinel => Kind::Sentinel,
            Self::Cluster => Kind::Cluster,
            Self::Redlock => Kind::Redlock,
            Self::Postgres => Kind::Postgres,
            Self::Mysql => Kind::Mysql,
        }
    }

    pub fn has_replicas(self) -> bool {
        matches!(self, Self::Sentinel | Self::Cluster)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Everything that decides a round. It follows from the command line that a failure prints.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub subject: Subject,
    pub seed: u64,
    /// No faults, and a watch on what could grow.
    pub steady: bool,
    /// The machine is busy with other work.
    pub lenient: bool,
}

impl Plan {
    pub const fn new(subject: Subject, seed: u64) -> Self {
        Self {
            subject,
            seed,
            steady: false,
            lenient: false,
        }
    }

    /// By what factor the bounds on progress are eased.
    pub fn leeway(self) -> u32 {
        if self.lenient { 4 } else { 1 }
    }

    /// How long clients get to resume work after a fault, or to finish it.
    pub fn recovery(self) -> Duration {
        RECOVERY * self.leeway()
    }

    /// Every third round has `replicas=1` where there are replicas.
    pub fn waits_for_replica(self) -> bool {
        self.subject.has_replicas() && self.seed % 3 == 1
    }

    /// Another third has the faults that lose data.
    pub fn loses_data(self) -> bool {
        self.subject != Subject::Recipes && self.seed % 3 == 2
    }

    /// Whether the store's row says "fence" and not "holds" for a fault with this effect.
    pub fn may_forget(self, effect: Effect) -> bool {
        match effect {
            Effect::None => false,
            Effect::Failover => !self.waits_for_replica(),
            Effect::Wipe => self.subject != Subject::Redlock,
        }
    }

    /// A worker makes a step at most this often, so that two cores can carry several stores.
    pub fn period(self) -> Duration {
        Duration::from_millis(match self.subject {
            Subject::Redlock | Subject::Recipes => 200,
            Subject::Redis | Subject::Sentinel | Subject::Cluster => 400,
            Subject::Postgres | Subject::Mysql => 700,
            Subject::Sqlite => 1000,
        })
    }

    pub fn url_options(self) -> &'static str {
        if self.waits_for_replica() {
            "replicas=1"
        } else {
            ""
        }
    }

    pub fn start_store(self) -> Store {
        match self.subject {
            Subject::Cluster => Store::cluster_with_replicas(),
            Subject::Redlock => Store::redlock(3, LEASE),
            other => Store::start_private(other.kind()),
        }
    }
}
