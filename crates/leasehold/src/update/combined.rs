//! Combines the updates that one client has for one key: one read, their closures in order, and
//! one commit.
//!
//! The closures run in a task of the key's own, so a caller that is cancelled, or just not polled,
//! holds up nobody. Callers that arrive during the read join the attempt. That is sound because
//! no answer is given before the commit has shown that the value read was still current. For the
//! same reason a client whose turn it is can let each commit do the next batch's read.

mod relayed;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use self::relayed::Relay;
#[cfg(any(feature = "blocking", feature = "bindings"))]
pub(super) use self::relayed::update as update_relayed;
use super::budget::Budget;
use super::draft::Draft;
use super::fence::Fence;
use super::large::LargeCommits;
use super::request::Plan;
use super::writer::{Ending, Writer};
use super::{Decision, Value};
use crate::protocol::store::{Update, UpdateStore};
use crate::protocol::update::{Stored, receipt_life};
use crate::support::batch::{self, Batch};
use crate::support::retry::{PATIENCE, SHORTEST_REQUEST, after};
use crate::support::sync::Mutex;
use crate::{Error, ErrorKind, Result};

/// With this many keys under way, their updates share round trips.
const KEYS_TO_SHARE: usize = 4;

type Outcome = Result<Box<dyn Any + Send>>;
type Closure = Box<dyn FnMut(&mut Draft) -> Outcome + Send>;
/// The outcome, or the closure's panic.
type Answer = std::thread::Result<Outcome>;

pub(super) struct Job {
    closure: Closure,
    /// Makes the closure anew for each attempt, if the caller's own runs on another thread.
    relay: Option<Box<dyn Relay>>,
    fence: Option<Fence>,
    progress: Arc<Mutex<Progress>>,
    caller: oneshot::Sender<Answer>,
    /// What the closure gave in the present attempt, if it has run.
    outcome: Option<Answer>,
}

impl batch::Job for Job {
    const MAX_JOBS: usize = 1024;
}

/// What a caller needs to know when its deadline comes before its answer.
struct Progress {
    budget: Budget,
    /// Whether a commit that holds this update may be on its way.
    in_flight: bool,
}

pub(super) async fn update<T: Value, D: Decision<T>>(
    plan: Plan,
    mut change: impl FnMut(Option<T>) -> D + Send + 'static,
) -> Result<D> {
    let closure: Closure = Box::new(move |draft| {
        let decision = change(draft.value()?);
        Ok(Box::new(draft.apply(decision)?))
    });
    submit(plan, closure, None).await
}

async fn submit<D: 'static>(
    plan: Plan,
    closure: Closure,
    relay: Option<Box<dyn Relay>>,
) -> Result<D> {
    let (key, budget) = (plan.key, plan.budget);
    let deadline = budget.deadline;
    let progress = Arc::new(Mutex::new(Progress {
        budget,
        in_flight: false,
    }));
    let (caller, mut answered) = oneshot::channel();
    let job = Job {
        closure,
        relay,
        fence: plan.fence,
        progress: progress.clone(),
        caller,
        outcome: None,
    };
    let updates = &plan.client.store().combiner;
    updates.batcher.push(&key, job, |batch| {
        let combiner = Combiner {
            writer: Writer::new(&plan.client, &key),
            store: plan.store,
            large: updates.large.clone(),
            batch,
            next: None,
            may_share: true,
        };
        combiner.serve()
    })?;
    let answer = match timeout_at(deadline, &mut answered).await {
        Ok(answer) => answer.ok(),
        // Past its deadline a job is never committed.
        Err(_) if progress.lock().in_flight => {
            let answer = timeout(SHORTEST_REQUEST * 2, answered).await;
            answer.ok().and_then(Result::ok)
        }
        Err(_) => None,
    };
    match answer {
        Some(Ok(outcome)) => outcome?
            .downcast()
            .map(|decision| *decision)
            .map_err(|_| Error::new(ErrorKind::Unknown, "the answer went astray")),
        Some(Err(panic)) => resume_unwind(panic),
        None => match &*progress.lock() {
            Progress {
                in_flight: true, ..
            } => Err(Error::new(
                ErrorKind::Unknown,
                "it may or may not have been written: the store has not confirmed the commit",
            )),
            Progress { budget, .. } => Err(budget.spent(updates.hot.contains(&key))),
        },
    }
}

/// The task that serves one key.
struct Combiner {
    store: Arc<dyn UpdateStore>,
    batch: Batch<Job>,
    writer: Writer,
    large: Arc<LargeCommits>,
    /// An attempt that the last commit has begun.
    next: Option<(Stored, Box<dyn Update>)>,
    /// Whether no commit that was shared with other keys has failed.
    may_share: bool,
}

impl Combiner {
    async fn serve(mut self) {
        self.writer.contention.limits_turn = true;
        while self.batch.next_round() {
            self.gather();
            let Some(deadline) = self.budgets(|budget| budget.deadline).min() else {
                continue;
            };
            self.writer.contention.wait(deadline).await;
            self.gather();
            let Some(horizon) = self.budgets(Budget::horizon).max() else {
                continue;
            };
            let ending = self.attempt(horizon).await;
            let callers = self.batch.jobs.len();
            self.conclude(&ending, horizon);
            let _ = self.writer.note(ending).await;
            if self.writer.contention.has_turn() {
                (self.batch.await_callers(callers - self.batch.jobs.len())).await;
            }
        }
        drop(self.writer);
        if let Some((_, mut unused)) = self.next {
            unused.abandon(after(PATIENCE)).await;
        }
    }

    fn budgets(&self, time: fn(&Budget) -> Instant) -> impl Iterator<Item = Instant> {
        self.batch
            .jobs
            .iter()
            .map(move |job| time(&job.progress.lock().budget))
    }

    /// Takes in the callers that have arrived, and lets go of those that have left or run out.
    fn gather(&mut self) {
        self.batch.top_up();
        self.batch.jobs.retain(|job| !job.caller.is_closed());
        let contention = &self.writer.contention;
        answer_some(&mut self.batch.jobs, |job| {
            let left = job.progress.lock().budget.check(|| contention.is_hot());
            left.err().map(|error| Ok(Err(error)))
        });
    }

    fn wants_to_share(&self) -> bool {
        let is_patient =
            |job: &Job| job.relay.is_none() && job.progress.lock().budget.has_attempts_to_spare();
        self.may_share
            && self.batch.keys() >= KEYS_TO_SHARE
            && self.writer.contention.is_calm()
            && self.batch.jobs.iter().all(is_patient)
    }

    async fn attempt(&mut self, horizon: Instant) -> Result<Ending<()>> {
        let with_fences = self.batch.jobs.iter().any(|job| job.fence.is_some());
        let (mut begun, life) = (
            self.next.take().filter(|_| !with_fences),
            receipt_life(horizon),
        );
        let mut is_shared = false;
        if begun.is_none() && !with_fences && self.wants_to_share() {
            let (store, until) = (self.store.clone(), self.writer.until(horizon));
            begun = store.begin_shared(&self.batch.key, life, until).await?;
            is_shared = begun.is_some();
        }
        let (stored, mut attempt) = match begun {
            Some(begun) => begun,
            None => {
                let (store, until) = (self.store.clone(), self.writer.until(horizon));
                (store.begin(&self.batch.key, with_fences, life, until)).await?
            }
        };
        self.gather();
        // Holders that have been overtaken are refused, and the first newer token is stored.
        let mut raised = None;
        answer_some(&mut self.batch.jobs, |job| {
            let fence = job.fence.as_ref().filter(|_| with_fences)?;
            let fences = fence.raise(stored.fences.as_deref());
            let refusal = fences.map(|fences| raised = raised.take().or(fences)).err();
            refusal.map(|error| Ok(Err(error)))
        });
        if let Some(fences) = raised {
            let raised = vec![(&*self.batch.key, fences)];
            return self
                .writer
                .raise_fences(&mut *attempt, raised, horizon)
                .await;
        }
        let mut draft = Draft::new(stored.value);
        let mut next = 0;
        while let Some(job) = self.batch.jobs.get(next) {
            // A fenced caller that came after a read with no fences waits for the next attempt.
            let takes_part = with_fences || job.fence.is_none();
            if takes_part && job.relay.is_some() && !self.relay(next, &draft).await {
                continue;
            }
            let job = &mut self.batch.jobs[next];
            next += 1;
            if takes_part && job.enter_commit() {
                // A panic waits for the commit too: the value may be older than its caller's call.
                job.outcome = Some(catch_unwind(AssertUnwindSafe(|| (job.closure)(&mut draft))));
            }
        }
        let (large, deadline) = (
            self.large.clone(),
            self.budgets(|budget| budget.deadline).min(),
        );
        let jobs = &mut self.batch.jobs;
        let admitted = large.admit(draft.bytes(), deadline.unwrap_or(horizon), move |load| {
            let is_late = |job: &&Job| !load.check(&mut job.progress.lock().budget);
            // The check makes a late job give up, so every job must get it.
            jobs.iter().filter(is_late).count() == 0
        });
        let Some(_admitted) = admitted.await else {
            return Ok(Ending::Again);
        };
        draft.stage(&mut *attempt);
        let horizon = self.budgets(Budget::fresh_horizon).max().unwrap_or(horizon);
        let goes_on = self
            .writer
            .contention
            .committing(self.batch.jobs.len() > 1 || self.writer.contention.is_in_a_loop)
            && !with_fences;
        if goes_on {
            attempt.read_ahead();
        }
        let committed = self.writer.commit(&mut *attempt, horizon).await?;
        if is_shared && !committed {
            self.may_share = false;
            return Ok(Ending::Again);
        } else if goes_on && committed {
            self.next = attempt.reopen().map(|stored| (stored, attempt));
        }
        Ok(Ending::Committed(()).or_conflict(committed))
    }

    /// Answers the callers for whom this attempt was the last.
    fn conclude(&mut self, ending: &Result<Ending<()>>, horizon: Instant) {
        let any_ran = self.batch.jobs.iter().any(|job| job.outcome.is_some());
        answer_some(&mut self.batch.jobs, |job| {
            let outcome = job.outcome.take();
            let mut progress = job.progress.lock();
            let goes_on = match ending {
                Ok(Ending::Committed(())) => return outcome,
                Ok(Ending::Again) => Ok(()),
                _ if any_ran && outcome.is_none() => return None,
                Err(error) if error.kind() == ErrorKind::Unknown => {
                    return outcome.map(|answer| answer.map(|_| Err(error.clone())));
                }
                Ok(Ending::Conflict) => progress.budget.conflict(),
                Err(error) => progress.budget.failed(error, horizon),
            };
            progress.in_flight = false;
            goes_on.err().map(|error| Ok(Err(error)))
        });
    }
}

impl Job {
    /// Says whether the caller is still there to hear the outcome.
    fn enter_commit(&self) -> bool {
        let mut progress = self.progress.lock();
        progress.in_flight = Instant::now() < progress.budget.deadline && !self.caller.is_closed();
        progress.in_flight
    }
}

/// Removes the jobs for which `answer` has one, and gives it to their callers.
fn answer_some(jobs: &mut Vec<Job>, mut answer: impl FnMut(&mut Job) -> Option<Answer>) {
    for mut job in std::mem::take(jobs) {
        match answer(&mut job) {
            Some(answer) => drop(job.caller.send(answer)),
            None => jobs.push(job),
        }
    }
}
