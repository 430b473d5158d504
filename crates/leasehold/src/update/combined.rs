//! Combines the updates that one client has for one key: one read, their closures in order, and
//! one commit.
//!
//! The closures run in a task of the key's own, so a caller that is cancelled, or just not polled,
//! holds up nobody. Callers that arrive during the read join the attempt. That is sound because
//! no answer is given before the commit has shown that the value read was still current. For the
//! same reason a client whose turn it is can let each commit do the next batch's read.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::budget::Budget;
use super::draft::Draft;
use super::fence::{Fence, Fences, Standing};
use super::protocol::{Attempt, Stored, Times, UpdateStore};
use super::request::Plan;
use super::retry::{Ending, Pace};
use super::{Decision, Value};
use crate::lanes::Lane;
use crate::sync::Mutex;
use crate::tries::{PATIENCE, SHORTEST_REQUEST, after};
use crate::{Error, ErrorKind, Result};

const JOBS_A_BATCH: usize = 1024;
/// How often a batch that has kept its turn yields to the callers that it has just answered.
const YIELDS_FOR_CALLERS: usize = 3;

type Outcome = Result<Box<dyn Any + Send>>;
type Closure = Box<dyn FnMut(&mut Draft) -> Outcome + Send>;
/// The outcome, or the closure's panic.
type Answer = std::thread::Result<Outcome>;

pub(super) struct Job {
    closure: Closure,
    fence: Option<Fence>,
    progress: Arc<Mutex<Progress>>,
    caller: oneshot::Sender<Answer>,
    /// What the closure gave in the present attempt, if it has run.
    outcome: Option<Answer>,
}

/// What a caller needs to know when its deadline comes before its answer.
struct Progress {
    budget: Budget,
    /// Whether a commit that holds this update may be on its way.
    at_stake: bool,
}

pub(super) async fn update<T: Value, D: Decision<T>>(
    plan: Plan,
    mut change: impl FnMut(Option<T>) -> D + Send + 'static,
) -> Result<D> {
    let Plan {
        client,
        store,
        key,
        fence,
        budget,
    } = plan;
    let deadline = budget.deadline;
    let progress = Arc::new(Mutex::new(Progress {
        budget,
        at_stake: false,
    }));
    let (caller, mut answered) = oneshot::channel();
    let job = Job {
        closure: Box::new(move |draft| {
            let decision = change(draft.value()?);
            Ok(Box::new(draft.apply(decision)?))
        }),
        fence,
        progress: progress.clone(),
        caller,
        outcome: None,
    };
    let updates = &client.shared.updates;
    if let Some(lane) = updates.lanes.push(&key, job)? {
        let batch = Batch {
            pace: Pace::new(&client, &key),
            store,
            lane,
            jobs: Vec::new(),
            next: None,
        };
        tokio::spawn(batch.drain());
    }

    let answer = match timeout_at(deadline, &mut answered).await {
        Ok(answer) => answer.ok(),
        // Past its deadline a job is never put at stake.
        Err(_) if progress.lock().at_stake => {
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
            Progress { at_stake: true, .. } => Err(Error::new(
                ErrorKind::Unknown,
                "it may or may not have been written: the store has not confirmed the commit",
            )),
            Progress { budget, .. } => Err(budget.spent(updates.hot.contains(&key))),
        },
    }
}

struct Batch {
    store: Arc<dyn UpdateStore>,
    lane: Lane<Job>,
    pace: Pace,
    jobs: Vec<Job>,
    /// An attempt that the last commit has begun.
    next: Option<(Stored, Box<dyn Attempt>)>,
}

impl Batch {
    async fn drain(mut self) {
        loop {
            self.gather();
            let Some(deadline) = self.budgets(|budget| budget.deadline).min() else {
                match self.lane.next_batch(JOBS_A_BATCH) {
                    Some(jobs) => self.jobs = jobs,
                    None => break,
                }
                continue;
            };
            self.pace.turns.wait(deadline).await;
            self.gather();
            let Some(horizon) = self.budgets(Budget::horizon).max() else {
                continue;
            };
            let ending = self.attempt(horizon).await;
            let callers = self.jobs.len();
            self.conclude(&ending, horizon);
            let _ = self.pace.note(ending).await;
            if self.pace.turns.has_turn() {
                self.await_callers(callers).await;
            }
        }
        drop(self.pace);
        if let Some((_, mut unused)) = self.next {
            let until = after(PATIENCE);
            unused
                .abandon(Times {
                    until,
                    deadline: until,
                })
                .await;
        }
    }

    /// Callers that update in a loop are back as soon as they have been polled.
    async fn await_callers(&mut self, expected: usize) {
        for _ in 0..YIELDS_FOR_CALLERS {
            if self.jobs.len() >= expected {
                return;
            }
            tokio::task::yield_now().await;
            self.gather();
        }
    }

    fn budgets(&self, time: fn(&Budget) -> Instant) -> impl Iterator<Item = Instant> {
        self.jobs
            .iter()
            .map(move |job| time(&job.progress.lock().budget))
    }

    /// Takes in the callers that have arrived, and lets go of those that have left or run out.
    fn gather(&mut self) {
        let room = JOBS_A_BATCH.saturating_sub(self.jobs.len());
        self.jobs.extend(self.lane.more(room));
        self.jobs.retain(|job| !job.caller.is_closed());
        let turns = &self.pace.turns;
        answer_some(&mut self.jobs, |job| {
            let left = job.progress.lock().budget.check(|| turns.is_hot());
            left.err().map(|error| Ok(Err(error)))
        });
    }

    async fn attempt(&mut self, horizon: Instant) -> Result<Ending<()>> {
        let with_fences = self.jobs.iter().any(|job| job.fence.is_some());
        let (stored, mut attempt) = match self.next.take().filter(|_| !with_fences) {
            Some(next) => next,
            None => {
                let times = Times {
                    until: self.pace.until(horizon),
                    deadline: horizon,
                };
                self.store
                    .clone()
                    .begin(self.lane.key(), with_fences, times)
                    .await?
            }
        };
        self.gather();
        if with_fences && self.raise_a_fence(stored.fences.as_deref(), &mut *attempt)? {
            // A token that may have been stored is simply looked for again.
            let committed = self.pace.commit(&mut *attempt, horizon).await;
            return Ok(Ending::FenceRaised.or_conflict(committed.map_err(Error::harmless)?));
        }

        let mut draft = Draft::new(stored.value);
        for job in &mut self.jobs {
            // A fenced caller that came after a read with no fences waits for the next attempt.
            if (with_fences || job.fence.is_none()) && job.put_at_stake() {
                // A panic waits for the commit too: the value may be older than its caller's call.
                job.outcome = Some(catch_unwind(AssertUnwindSafe(|| (job.closure)(&mut draft))));
            }
        }
        draft.stage(&mut *attempt)?;
        let horizon = self.budgets(Budget::fresh_horizon).max().unwrap_or(horizon);
        let goes_on = self.pace.turns.committing(self.jobs.len() > 1) && !with_fences;
        if goes_on {
            attempt.read_ahead();
        }
        let committed = self.pace.commit(&mut *attempt, horizon).await?;
        if goes_on && committed {
            self.next = attempt.reopen().map(|stored| (stored, attempt));
        }
        Ok(Ending::Committed(()).or_conflict(committed))
    }

    /// Refuses the holders that have been overtaken, and says whether it staged a newer token.
    fn raise_a_fence(&mut self, stored: Option<&[u8]>, attempt: &mut dyn Attempt) -> Result<bool> {
        let fences = Fences::parse(stored);
        let standing = |job: &Job| {
            let fence = job.fence.as_ref()?;
            Some(
                fences
                    .as_ref()
                    .map_err(Error::clone)
                    .and_then(|fences| fences.standing(fence)),
            )
        };
        answer_some(&mut self.jobs, |job| Some(Ok(Err(standing(job)?.err()?))));
        let is_newer = |job: &&Job| matches!(standing(job), Some(Ok(Standing::Newer)));
        match self
            .jobs
            .iter()
            .find(is_newer)
            .and_then(|job| job.fence.as_ref())
        {
            Some(fence) => fences?.raise(fence, attempt).map(|()| true),
            None => Ok(false),
        }
    }

    /// Answers the callers for whom this attempt was the last.
    fn conclude(&mut self, ending: &Result<Ending<()>>, horizon: Instant) {
        let any_ran = self.jobs.iter().any(|job| job.outcome.is_some());
        answer_some(&mut self.jobs, |job| {
            let outcome = job.outcome.take();
            let mut progress = job.progress.lock();
            let goes_on = match ending {
                Ok(Ending::Committed(())) => return outcome,
                Ok(Ending::FenceRaised) => return None,
                _ if any_ran && outcome.is_none() => return None,
                Err(error) if error.kind() == ErrorKind::Unknown => {
                    return outcome.map(|answer| answer.map(|_| Err(error.clone())));
                }
                Ok(Ending::Conflict) => progress.budget.conflict(),
                Err(error) => progress.budget.failed(error, horizon),
            };
            progress.at_stake = false;
            goes_on.err().map(|error| Ok(Err(error)))
        });
    }
}

impl Job {
    /// Says whether the caller is still there to hear the outcome.
    fn put_at_stake(&self) -> bool {
        let mut progress = self.progress.lock();
        progress.at_stake = Instant::now() < progress.budget.deadline && !self.caller.is_closed();
        progress.at_stake
    }
}

/// Removes the jobs for which `answer` has one, and gives it to their callers.
fn answer_some(jobs: &mut Vec<Job>, mut answer: impl FnMut(&mut Job) -> Option<Answer>) {
    let answered = |mut job: Job| match answer(&mut job) {
        Some(answer) => {
            let _ = job.caller.send(answer);
            None
        }
        None => Some(job),
    };
    *jobs = std::mem::take(jobs)
        .into_iter()
        .filter_map(answered)
        .collect();
}
