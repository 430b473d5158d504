//! What `leasehold bench` measures: one job, many buyers taking from a count, in each strategy.

mod advice;
mod buyer;
mod figures;
mod load;
mod plot;
mod progress;
mod report;
mod round;
mod strategy;

use std::fmt::Display;
use std::iter;
use std::time::Duration;

use leasehold::Client;
use leasehold::bench::Scratch;
use tokio_util::sync::CancellationToken;

use self::progress::Progress;
pub use self::report::Report;
use self::round::{Heat, Round};
use self::strategy::{Memory, Shelf, Strategy};
use crate::context::Context;
use crate::exit::{Exit, Failure};
use crate::output;

/// The load that the user has asked about.
#[derive(Clone, Copy)]
pub struct Load {
    pub clients: usize,
    /// For each client.
    pub tasks: usize,
    pub keys: usize,
    /// For each strategy.
    pub time: Duration,
    /// Whether smaller crowds are measured too, for a plot.
    pub sweeps: bool,
}

impl Load {
    pub fn buyers(&self) -> usize {
        self.clients * self.tasks
    }

    /// The whole crowd gets the whole time. Crowds of 1, 2, 4 and so on share as much again.
    fn heats(&self, strategies: &[Strategy]) -> Vec<Heat> {
        let doubling = iter::successors(Some(1), |buyers| Some(buyers * 2));
        let smaller: Vec<_> = doubling
            .take_while(|buyers| self.sweeps && *buyers < self.buyers())
            .collect();
        let share = self.time / smaller.len().max(1) as u32;
        let crowds = smaller.into_iter().map(|buyers| (buyers, share));
        let heats = |(buyers, time)| {
            strategies.iter().map(move |&strategy| Heat {
                strategy,
                buyers,
                time,
            })
        };
        crowds
            .chain([(self.buyers(), self.time)])
            .flat_map(heats)
            .collect()
    }
}

/// Measures until it is done or `stop` is cancelled, and then cleans up.
pub async fn run(
    context: &Context,
    scratch: &Scratch,
    load: Load,
    stop: &CancellationToken,
) -> Result<Report, Failure> {
    let client = context.client().await?;
    let store = scratch.store_name();
    let (strategies, skipped): (Vec<_>, Vec<_>) = Strategy::ALL
        .into_iter()
        .partition(|strategy| scratch.keeps_values() || *strategy == Strategy::Lock);
    if !skipped.is_empty() {
        context.notice(format_args!(
            "{store} keeps only locks, so watch-loop, update, counter and stock cannot run; \
             the lock guards a count in this process"
        ));
    }

    let heats = load.heats(&strategies);
    let progress = Progress::new(context, heats.iter().map(|heat| heat.time).sum());
    let (mut scores, mut failure, mut removed) = (Vec::new(), None, Ok(()));
    for heat in heats {
        let shelf = shelf(heat.strategy, client, scratch);
        let mut round = Round::new(heat, shelf, scratch.prefix(), load.keys);
        let measuring = round.run(context.store(), load.clients, stop);
        match progress.during(heat, measuring).await {
            Ok(score) => scores.push(score),
            Err(error) => failure = Some(explain(heat.strategy, &error)),
        }
        removed = round.clean_up().await;
        if failure.is_some() || removed.is_err() || stop.is_cancelled() {
            break;
        }
    }
    drop(progress);

    let prefix = scratch.prefix();
    if let Err(error) = removed {
        warn_of_leftovers(scratch, format_args!("{error:#}"));
        let exit = exit_for(&error);
        failure.get_or_insert(Failure::silent(exit));
    } else if let Err(error) = scratch.erase().await {
        context.notice(format_args!(
            "the counts are gone, and what else starts with {prefix:?} is left to expire: {error}"
        ));
    }
    match failure {
        Some(failure) => Err(failure),
        None => Ok(Report {
            store,
            load,
            scores,
            skipped,
        }),
    }
}

pub fn warn_of_leftovers(scratch: &Scratch, cause: impl Display) {
    output::warn(format_args!(
        "keys that start with {:?} may be left in the store: {cause}",
        scratch.prefix()
    ));
}

fn shelf(strategy: Strategy, client: &Client, scratch: &Scratch) -> Shelf {
    match strategy {
        _ if !scratch.keeps_values() => Shelf::Memory(Memory::default()),
        Strategy::Stock => Shelf::Sales(client.clone()),
        _ => Shelf::Keys(client.clone()),
    }
}

fn explain(strategy: Strategy, error: &anyhow::Error) -> Failure {
    Failure::new(
        exit_for(error),
        format_args!("{}: {error:#}", strategy.name()),
    )
}

fn exit_for(error: &anyhow::Error) -> Exit {
    match error.downcast_ref::<leasehold::Error>() {
        Some(error) => Failure::from(error.clone()).exit(),
        None => Exit::UNAVAILABLE,
    }
}
