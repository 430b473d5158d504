//! `leasehold once`: runs a command once a slot, on whichever host comes first.

use std::time::Duration;

use clap::{ArgGroup, Args};
use jiff::Timestamp;
use leasehold::{OnceOutcome, Run, RunState, Slot};

use crate::context::Context;
use crate::exit::{Exit, Failure, Outcome};
use crate::id;
use crate::job::{self, Job, Options};

const SLOT_VARIABLE: &str = "LEASEHOLD_SLOT";
/// Long enough for the hosts that lose a slot to see that another has started it.
const QUIET_WAIT: Duration = Duration::from_secs(5);

/// Run a command once a slot, across all hosts
///
/// It exits with 0 if the slot has succeeded or is running elsewhere, and with 1 if it has failed
/// before. With -n or -w, a holder that has just taken the lock gets up to 2 s more to record its
/// slot.
#[derive(Args)]
#[command(
    group = ArgGroup::new("when").required(true),
    // The library refuses these two, and says why.
    mut_arg("shared", |option| option.hide(true)),
    mut_arg("permits", |option| option.hide(true)),
    override_usage = "leasehold once [OPTIONS] <NAME> <--slot <TEXT>|--schedule <CRON>> -- <COMMAND>..."
)]
pub struct Once {
    /// The job's name, which is also its lock's
    name: String,

    /// The occasion to run once for, such as a date or a version
    #[arg(long, value_name = "TEXT", group = "when", value_parser = id::trimmed())]
    slot: Option<String>,

    /// The slot is the time of this schedule that is nearest to the store's clock
    #[arg(long, value_name = "CRON", group = "when")]
    schedule: Option<String>,

    /// The schedule's time zone, such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE", conflicts_with = "slot")]
    tz: Option<String>,

    /// Run a slot again if its last run failed or was abandoned
    #[arg(long)]
    retry_failed: bool,

    #[command(flatten)]
    options: Options,
}

impl Once {
    pub async fn execute(self, context: &Context) -> Outcome {
        let slot = self.slot(context)?;
        let mut job = Job::new(context, &self.name, &self.options)?;
        let client = job.connect().await?;
        let lock = job.own_lock(client).await?;
        let start = job.wait(lock, QUIET_WAIT, |lock| match lock.once(slot) {
            once if self.retry_failed => once.retry_failed().start(),
            once => once.start(),
        });
        let started = match start.await? {
            OnceOutcome::Here(started) => started,
            OnceOutcome::Elsewhere(run) => return self.not_run(&run),
            other => return Err(Failure::new(Exit::INTERNAL, format_args!("{other:?}"))),
        };
        job.export(SLOT_VARIABLE, started.slot());
        let outcome = job.supervise(started.lease()).await;
        let believed_held = started.lease().check().is_ok();
        let finished = match outcome {
            Ok(Exit::SUCCESS) => started.succeed().await,
            _ => started.fail().await,
        };
        job::conclude(outcome, believed_held, finished)
    }

    fn slot(&self, context: &Context) -> leasehold::Result<Slot> {
        let Some(schedule) = &self.schedule else {
            return Slot::named(self.slot.as_deref().unwrap_or_default());
        };
        if self.tz.is_none() && jiff::ZonedDateTime::now().offset() != jiff::tz::Offset::UTC {
            context.notice("the schedule is read in UTC, which is not this host's time; say which zone with --tz");
        }
        Slot::schedule(schedule, self.tz.as_deref().unwrap_or("UTC"))
    }

    fn not_run(&self, run: &Run) -> Outcome {
        let what = match run.state {
            RunState::Running | RunState::Succeeded => return Ok(Exit::SUCCESS),
            RunState::Failed => "failed",
            _ => "was abandoned",
        };
        let (
            name,
            Run {
                slot, host, pid, ..
            },
        ) = (&self.name, run);
        let started = Timestamp::try_from(run.started_at).unwrap_or_default();
        // By the time somebody reads this, the schedule's nearest time may be the next one.
        let by_name = match self.schedule {
            Some(_) => format!(", and --slot {slot} in place of the schedule"),
            None => String::new(),
        };
        Err(Failure::new(
            Exit::REFUSED,
            format_args!(
                "slot {slot:?} of job {name:?} {what} on {host} (pid {pid}, started {started:.0}); \
                 run it again with --retry-failed{by_name}"
            ),
        ))
    }
}
