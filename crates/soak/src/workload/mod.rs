//! What the clients do. A workload uses the public API, records its calls, and judges nothing.

pub mod bank;
pub mod counter;
mod fenced;
mod locks;
mod once;
mod plain;
mod recipes;
mod register;
pub mod sale;
mod sql;

use std::time::Duration;

use leasehold::Client;
use serde::{Deserialize, Serialize};
use testkit::Kind;

use self::plain::Plain;
use crate::history::{Answer, Miss, Op, Open, Recorder};
use crate::plan::{Plan, Subject, TIMEOUT};

/// One call in this many is dropped at a random point.
const CANCEL_ONE_IN: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Workload {
    /// A counter under the lock, with no fence.
    Mutex,
    /// A fenced counter on a server that no fault reaches.
    Vault,
    /// A fenced counter in the store itself.
    Fenced,
    /// A counter in a table, in a fenced transaction.
    Table,
    Readers,
    Semaphore,
    /// A lock with a new name each time.
    Names,
    Register,
    Bank,
    /// A counter whose takes are never cancelled, so that hardly any outcome is unknown.
    Tickets,
    /// A counter that sells out.
    Seats,
    Sale,
    Once,
    PlainDel,
    NoFence,
    ResentDecr,
    SharedWatch,
}

impl Workload {
    pub fn all_for(subject: Subject) -> Vec<Self> {
        use Workload::*;
        let locks = [Mutex, Vault, Names];
        let rest = [
            Fenced, Readers, Semaphore, Register, Bank, Tickets, Seats, Sale, Once,
        ];
        match subject {
            Subject::Recipes => vec![PlainDel, NoFence, ResentDecr, SharedWatch],
            Subject::Redlock => locks.into(),
            _ if subject.kind().is_redis() => [&locks[..], &rest].concat(),
            _ => [&locks[..], &rest, &[Table]].concat(),
        }
    }

    /// The name of its lock or its data. A lock that guards data has `-lock` after that.
    pub fn key(self) -> String {
        match self {
            Self::Bank => "{bank}".into(),
            _ => format!("{self:?}").to_lowercase(),
        }
    }

    /// How many tasks of each client run it.
    pub fn workers(self) -> usize {
        use Workload::*;
        match self {
            Register => 3,
            Readers | Semaphore | Bank | Tickets | Sale | SharedWatch | PlainDel => 2,
            _ => 1,
        }
    }

    /// Sets up its data, before the clients start.
    pub async fn prepare(self, worker: &mut Worker<'_>) -> Result<(), Miss> {
        match self {
            Self::Tickets | Self::Seats | Self::ResentDecr => counter::fill(worker).await,
            Self::Sale => sale::create(worker).await,
            _ => Ok(()),
        }
    }

    pub async fn step(self, worker: &mut Worker<'_>) {
        match self {
            Self::Mutex => locks::unfenced_counter(worker).await,
            Self::Vault | Self::Fenced => fenced::increment(worker).await,
            Self::Table => sql::increment(worker).await,
            Self::Readers | Self::Semaphore | Self::Names => locks::hold(worker).await,
            Self::Register => register::step(worker).await,
            Self::Bank => bank::step(worker).await,
            Self::Tickets | Self::Seats => counter::take(worker).await,
            Self::Sale => sale::step(worker).await,
            Self::Once => once::step(worker).await,
            Self::PlainDel | Self::NoFence => recipes::lock(worker).await,
            Self::ResentDecr => recipes::decrement(worker).await,
            Self::SharedWatch => recipes::transfer(worker).await,
        }
    }

    /// Reads what it has left, after the clients have finished.
    pub async fn conclude(self, worker: &mut Worker<'_>) {
        match self {
            Self::Vault | Self::Fenced | Self::Register | Self::NoFence => {
                register::read(worker).await
            }
            Self::Table => sql::read(worker).await,
            Self::Bank | Self::SharedWatch => bank::conclude(worker).await,
            Self::Tickets | Self::Seats | Self::ResentDecr => counter::read(worker).await,
            Self::Sale => sale::conclude(worker).await,
            Self::Mutex
            | Self::Readers
            | Self::Semaphore
            | Self::Names
            | Self::Once
            | Self::PlainDel => {}
        }
    }
}

/// What a client is told when it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Brief {
    pub plan: Plan,
    /// 0 is the trial itself, which prepares and concludes. Its calls are never cancelled.
    pub client: u32,
    pub store_url: String,
    /// A Redis that no fault reaches, for data whose lock is elsewhere.
    pub vault_url: String,
}

/// What the workers of one client share.
pub struct Context {
    pub brief: Brief,
    pub client: Client,
    pub vault: Client,
    plain_store: Plain,
    plain_vault: Plain,
    recorder: Recorder,
}

impl Context {
    pub async fn connect(brief: &Brief, recorder: &Recorder) -> leasehold::Result<Self> {
        let timeout = if brief.client == 0 {
            TIMEOUT * 10
        } else {
            TIMEOUT
        };
        let connect = |url| Client::builder(url).timeout(timeout).connect();
        Ok(Self {
            client: connect(&brief.store_url).await?,
            vault: connect(&brief.vault_url).await?,
            plain_store: Plain::new(&brief.store_url),
            plain_vault: Plain::new(&brief.vault_url),
            brief: brief.clone(),
            recorder: recorder.clone(),
        })
    }

    fn kind(&self) -> Kind {
        self.brief.plan.subject.kind()
    }
}

/// One task of one client.
pub struct Worker<'a> {
    context: &'a Context,
    workload: Workload,
    rng: fastrand::Rng,
    session: Option<sql::Session>,
}

impl<'a> Worker<'a> {
    pub fn new(context: &'a Context, workload: Workload, rng: fastrand::Rng) -> Self {
        Self {
            context,
            workload,
            rng,
            session: None,
        }
    }

    fn begin(&self, op: Op) -> Open {
        self.context.recorder.begin(self.workload, op)
    }

    /// Records a call that may be cancelled.
    async fn call(&mut self, op: Op, work: impl AsyncFnOnce(&Open) -> Result<Answer, Miss>) {
        let call = self.begin(op);
        call.end(self.or_cancel(work(&call)).await);
    }

    async fn or_cancel<T>(
        &mut self,
        work: impl Future<Output = Result<T, Miss>>,
    ) -> Result<T, Miss> {
        let spared = matches!(self.workload, Workload::Tickets | Workload::ResentDecr);
        if spared || self.context.brief.client == 0 || !self.one_in(CANCEL_ONE_IN) {
            return work.await;
        }
        // Timers are too coarse to stop a quick call midway, so half of these count its wake-ups.
        let mut polls_left = if self.rng.bool() {
            self.rng.u32(1..=3)
        } else {
            u32::MAX
        };
        let mut work = std::pin::pin!(work);
        let counted = std::future::poll_fn(|task| {
            let poll = work.as_mut().poll(task);
            polls_left -= 1;
            if poll.is_pending() && polls_left == 0 {
                Err(Miss::Cancelled).into()
            } else {
                poll
            }
        });
        let outcome = tokio::time::timeout(self.millis(0..30), counted).await;
        outcome.unwrap_or(Err(Miss::Cancelled))
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    fn millis(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(range))
    }
}
