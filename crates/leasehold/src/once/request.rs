//! Decides whether this caller is the one that runs a slot.

use std::time::Duration;

use super::history::{History, StoreClock};
use super::{Run, RunState, Slot, Started};
use crate::{Change, Client, Error, ErrorKind, Lease, Lock, Mode, Result};

const FIRST_LOOK_AFTER: Duration = Duration::from_millis(25);
const LOOK_AT_LEAST_EVERY: Duration = Duration::from_secs(2);
/// A holder that is younger than this may be about to record its run.
const RECORDED_WITHIN: Duration = Duration::from_secs(2);

impl Lock {
    /// Makes this the lock of a job that runs once in `slot`, on whichever host comes first.
    ///
    /// The lock must be exclusive. It is waited for only while a run of another slot, or some other
    /// holder, has it. A job remembers its last 100 runs; a slot that is older would run again.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), leasehold::Error> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let client = leasehold::Client::connect(&format!("sqlite://{}/doc.db", dir.path().display())).await?;
    /// # async fn send_invoices() -> std::io::Result<()> { Ok(()) }
    /// use leasehold::{OnceOutcome, Slot};
    ///
    /// let job = client.lock("invoices").once(Slot::schedule("0 2 * * *", "UTC")?);
    /// match job.run(async |_| send_invoices().await).await? {
    ///     OnceOutcome::Here(result) => println!("it ran here: {result:?}"),
    ///     OnceOutcome::Elsewhere(run) => println!("it is {} on {}", run.state, run.host),
    /// }
    /// # assert_eq!(client.runs("invoices").await?[0].state, leasehold::RunState::Succeeded);
    /// # Ok(()) }
    /// ```
    pub fn once(self, slot: Slot) -> Once {
        Once {
            lock: self,
            slot,
            retry_failed: false,
        }
    }
}

/// A job that runs once a slot, from [`Lock::once`].
#[derive(Debug)]
#[must_use = "nothing happens until `run` or `start` is awaited"]
pub struct Once {
    lock: Lock,
    slot: Slot,
    retry_failed: bool,
}

/// Whose a slot is.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum OnceOutcome<T> {
    /// It is this caller's.
    Here(T),
    /// Another run has it, or had it. Its state says whether that went well.
    Elsewhere(Run),
}

impl Once {
    /// Also runs a slot whose last run failed or was abandoned.
    pub fn retry_failed(self) -> Self {
        Self {
            retry_failed: true,
            ..self
        }
    }

    /// Runs `work` unless the slot is another's, and records whether it gave `Ok`.
    ///
    /// If the lease is lost, `work` is dropped at its next await and the call fails with
    /// [`LeaseLost`](ErrorKind::LeaseLost). That, a panic and cancelling leave the run abandoned.
    /// So does an ending that cannot be recorded, but then the result is still returned.
    pub async fn run<T, E>(
        self,
        work: impl AsyncFnOnce(&Started) -> Result<T, E>,
    ) -> Result<OnceOutcome<Result<T, E>>> {
        let started = match self.start().await? {
            OnceOutcome::Here(started) => started,
            OnceOutcome::Elsewhere(run) => return Ok(OnceOutcome::Elsewhere(run)),
        };
        let result = tokio::select! {
            biased;
            loss = started.lease().lost() => return Err(loss),
            result = work(&started) => result,
        };
        if let Err(error) = started.finish(result.is_ok()).await {
            tracing::warn!(%error, "the job has ended, but not cleanly");
        }
        Ok(OnceOutcome::Here(result))
    }

    /// Takes the lock and records the slot as running, unless it is another's.
    ///
    /// Cancelling releases the lock. If the run had been recorded by then, it is abandoned.
    pub async fn start(self) -> Result<OnceOutcome<Started>> {
        let (client, name, mode) = self.lock.subject();
        if mode != Mode::Exclusive {
            return Err(Error::invalid(format!(
                "the runs of job {name:?} must not overlap, so its lock cannot be shared or have permits"
            )));
        }
        self.lock.check()?;
        let look = client.look_at_job(name).await?;
        let job = Job {
            client: client.clone(),
            name: name.to_owned(),
            slot: self.slot.name_at(look.clock.now())?,
            retry_failed: self.retry_failed,
        };
        if let Some(run) = job.rival(&look.history) {
            return Ok(OnceOutcome::Elsewhere(run));
        }
        let lease = tokio::select! {
            biased;
            lease = self.lock.acquire() => lease,
            run = job.rival_appears() => return Ok(OnceOutcome::Elsewhere(run)),
        };
        match lease {
            Ok(lease) => job.record_start(lease, look.clock).await,
            Err(busy) if busy.kind() == ErrorKind::Busy => job
                .rival_behind_holder()
                .await?
                .map(OnceOutcome::Elsewhere)
                .ok_or(busy),
            Err(error) => Err(error),
        }
    }
}

/// One caller's bid for one slot.
#[derive(Clone)]
struct Job {
    client: Client,
    name: String,
    slot: String,
    retry_failed: bool,
}

impl Job {
    /// The run that leaves this caller nothing to do.
    fn rival(&self, history: &History) -> Option<Run> {
        let run = history.last_run_of(&self.slot)?;
        let went_wrong = matches!(run.state, RunState::Failed | RunState::Abandoned);
        (!(went_wrong && self.retry_failed)).then(|| run.clone())
    }

    /// Hosts that start together all queue for the lock. The losers must not wait for the whole run.
    async fn rival_appears(&self) -> Run {
        let mut pause = FIRST_LOOK_AFTER;
        loop {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LOOK_AT_LEAST_EVERY);
            // How long an outage is borne is up to the wait for the lock.
            if let Ok(look) = self.client.look_at_job(&self.name).await
                && let Some(run) = self.rival(&look.history)
            {
                return run;
            }
        }
    }

    /// After "busy": whether the holder is running this very slot.
    async fn rival_behind_holder(&self) -> Result<Option<Run>> {
        let ends = crate::tries::after(RECORDED_WITHIN);
        loop {
            let mut look = self.client.look_at_job(&self.name).await?;
            let rival = self.rival(&look.history);
            let is_new = |holder: crate::Ticket| !holder.foreign && holder.age < RECORDED_WITHIN;
            let may_record =
                look.history.running().next().is_none() && look.holder.is_some_and(is_new);
            if rival.is_some() || !may_record || tokio::time::Instant::now() >= ends {
                return Ok(rival);
            }
            tokio::time::sleep(FIRST_LOOK_AFTER).await;
        }
    }

    async fn record_start(self, lease: Lease, clock: StoreClock) -> Result<OnceOutcome<Started>> {
        let run = Run {
            slot: self.slot.clone(),
            state: RunState::Running,
            host: self.client.shared.host.clone(),
            pid: std::process::id(),
            token: lease.token(),
            started_at: clock.now(),
            ended_at: None,
        };
        let job = self.clone();
        let record = move |stored: Option<Vec<u8>>| {
            let mut history = History::decode(&job.name, stored.as_deref())?;
            for other in history.running() {
                if other.token > run.token {
                    let cause = format!("a later holder of lock {:?} is running the job", job.name);
                    return Err(Error::new(ErrorKind::LeaseLost, cause));
                }
                other.state = RunState::Abandoned;
            }
            if let Some(rival) = job.rival(&history) {
                return Ok((Change::Keep, Some(rival)));
            }
            history.runs.push(run.clone());
            Ok((Change::Set(history.encode()?), None))
        };
        lease.check()?;
        match self
            .client
            .update(History::key(&self.name)?, record)
            .await??
        {
            (_, None) => Ok(OnceOutcome::Here(Started::new(
                self.client,
                lease,
                self.slot,
                clock,
            ))),
            (_, Some(rival)) => {
                // If this fails, the lease runs out, and the answer is the same.
                let _ = lease.release().await;
                Ok(OnceOutcome::Elsewhere(rival))
            }
        }
    }
}
