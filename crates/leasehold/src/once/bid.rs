//! Decides whether this caller is the one that runs a slot.

use std::time::Duration;

use super::history::{History, Look, Record, StoreClock};
use super::{OnceOutcome, Run, RunState, Started};
use crate::{Change, Client, Error, ErrorKind, Lease, Result, Ticket};

const FIRST_LOOK_AFTER: Duration = Duration::from_millis(25);
const LOOK_AT_LEAST_EVERY: Duration = Duration::from_secs(2);
/// A holder that is younger than this may be about to record its run.
const RECORDED_WITHIN: Duration = Duration::from_secs(2);

/// One caller's bid for one slot.
#[derive(Clone)]
pub(super) struct Bid {
    pub client: Client,
    pub name: String,
    pub slot: String,
    pub retry_failed: bool,
}

impl Bid {
    /// The run that leaves this caller nothing to do.
    pub fn rival(&self, history: &History) -> Option<Run> {
        let run = history.last_run_of(&self.slot)?;
        let went_wrong = matches!(run.state, RunState::Failed | RunState::Abandoned);
        (!(went_wrong && self.retry_failed)).then(|| run.clone().into_run())
    }

    /// Hosts that start together all queue for the lock. The losers must not wait for the whole run.
    pub async fn rival_appears(&self) -> Run {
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

    /// After "busy": looks at the job until it shows whether the holder is running this very slot.
    pub async fn watch_holder(&self) -> Result<Look> {
        let ends = crate::tries::after(RECORDED_WITHIN);
        loop {
            let mut look = self.client.look_at_job(&self.name).await?;
            let is_new = |holder: &Ticket| !holder.foreign && holder.age < RECORDED_WITHIN;
            let may_record = self.rival(&look.history).is_none()
                && look.history.running().next().is_none()
                && look.holder.as_ref().is_some_and(is_new);
            if !may_record || tokio::time::Instant::now() >= ends {
                return Ok(look);
            }
            tokio::time::sleep(FIRST_LOOK_AFTER).await;
        }
    }

    /// Records the slot as running under `lease`, unless it has become another's.
    pub async fn start(self, lease: Lease, clock: StoreClock) -> Result<OnceOutcome<Started>> {
        lease.check()?;
        let run = Record {
            slot: self.slot.clone(),
            state: RunState::Running,
            host: self.client.shared.host.clone(),
            pid: std::process::id(),
            token: lease.token(),
            started_at: clock.now(),
            ended_at: None,
        };
        let if_cancelled = Unbegun(Some((self.clone(), lease.reenter())));
        let rival = match self.record(&run, self.client.shared.timeout).await {
            Err(doubt) if doubt.kind() == ErrorKind::Unknown => {
                self.resolve(doubt, &run, &lease).await
            }
            rival => rival,
        };
        if let (Ok(None), Err(loss)) = (&rival, lease.check()) {
            let error = self.withdraw(loss, &run).await;
            if_cancelled.disarm();
            return Err(error);
        }
        if_cancelled.disarm();
        let Some(rival) = rival? else {
            let started = Started::new(self.client, lease, self.slot, clock);
            return Ok(OnceOutcome::Here(started));
        };
        // If this fails, the lease runs out, and the answer is the same.
        let _ = lease.release().await;
        Ok(OnceOutcome::Elsewhere(rival))
    }

    /// Gives the rival, if there is one. It is safe to repeat.
    async fn record(&self, run: &Record, timeout: Duration) -> Result<Option<Run>> {
        let (bid, run) = (self.clone(), run.clone());
        let record = move |stored: Option<Vec<u8>>| {
            let mut history = History::decode(&bid.name, stored.as_deref())?;
            // An earlier try of our own is written again, so that replicas confirm it.
            let earlier = history
                .runs
                .extract_if(.., |other| other.token == run.token)
                .last();
            for other in history.running() {
                if other.token > run.token {
                    let cause = format!("a later holder of lock {:?} is running the job", bid.name);
                    return Err(Error::new(ErrorKind::LeaseLost, cause));
                }
                other.state = RunState::Abandoned;
            }
            let rival = bid.rival(&history);
            match (&rival, earlier) {
                (Some(_), None) => return Ok((Change::Keep, rival)),
                // The earlier try must go, or it would hide how the rival ended.
                (Some(_), Some(_)) => {}
                (None, Some(earlier)) if earlier.state != RunState::Running => {
                    let cause = format!("lock {:?} has had a later holder", bid.name);
                    return Err(Error::new(ErrorKind::LeaseLost, cause));
                }
                (None, _) => history.runs.push(run.clone()),
            }
            Ok((Change::Set(history.encode()?), rival))
        };
        let update = self.client.update(History::key(&self.name)?, record);
        Ok(update.timeout(timeout).await??.1)
    }

    /// A start that may have been recorded would count as abandoned, with no work done. So it is
    /// recorded again while the lease lasts, and failing that, taken back.
    async fn resolve(&self, doubt: Error, run: &Record, lease: &Lease) -> Result<Option<Run>> {
        match lease
            .unless_lost(self.record(run, lease.remaining()))
            .await
            .flatten()
        {
            Ok(rival) => Ok(rival),
            Err(_) => Err(self.withdraw(doubt, run).await),
        }
    }

    /// Takes the start back, and adds to `cause` how that went.
    async fn withdraw(&self, cause: Error, run: &Record) -> Error {
        let fate = match self.take_back(run.token).await {
            Ok(()) => "is left to other hosts, which may have seen it as running or abandoned",
            Err(_) => "may show as abandoned",
        };
        cause.context(format_args!(
            "slot {:?} did not run here, and {fate}; recording its start",
            self.slot
        ))
    }

    /// Removes a run whose work never began. It writes even if it finds none, which stops a record
    /// that is still on its way.
    async fn take_back(&self, token: u64) -> Result<()> {
        let job = self.name.clone();
        let remove = move |stored: Option<Vec<u8>>| {
            let mut history = History::decode(&job, stored.as_deref())?;
            history.runs.retain(|run| run.token != token);
            history.encode()
        };
        let update = self.client.update(History::key(&self.name)?, remove);
        update.await?.map(drop)
    }
}

/// Takes back the start of a caller that is cancelled, before the next holder can see it.
struct Unbegun(Option<(Bid, Lease)>);

impl Unbegun {
    fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for Unbegun {
    fn drop(&mut self) {
        let Some((bid, lease)) = self.0.take() else {
            return;
        };
        bid.client.clone().clean_up(async move {
            if let Err(error) = bid.take_back(lease.token()).await {
                tracing::warn!(job = bid.name, slot = bid.slot, %error, "a slot that did not run may show as abandoned");
            }
            drop(lease);
        });
    }
}
