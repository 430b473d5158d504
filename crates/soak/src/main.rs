//! The trial: client processes work on a real store while faults strike, and checkers then judge
//! the history of their calls.
//!
//! [`workload`], [`faults`], [`history`] and [`check`] are the four parts, and [`round`] runs them.

mod check;
mod client;
mod faults;
mod fleet;
mod history;
mod inspect;
mod plan;
mod report;
mod round;
mod workload;

use std::collections::HashSet;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum};

use crate::plan::{Plan, Subject};
use crate::report::Tally;

const DEFAULT_SECONDS: u64 = 60;
const DEFAULT_STEADY_SECONDS: u64 = 600;
/// A store's keys take over a minute to level off, which must fit into the first quarter.
const SHORTEST_STEADY_SECONDS: u64 = 360;
/// The recipes get up to this many rounds to be caught in, however short the run.
const RECIPE_ROUNDS: u64 = 5;

/// Tries leasehold's guarantees under random faults. It exits 0 only if every check holds.
#[derive(Parser)]
#[command(bin_name = "scripts/soak")]
struct Options {
    /// What to try; several may be given, with commas between. Without it, all are tried
    #[arg(long, value_name = "KIND", value_delimiter = ',', ignore_case = true)]
    store: Vec<Subject>,
    /// How long the clients work on each store [default: 60, or 600 with --steady]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=30 * 86_400))]
    seconds: Option<u64>,
    /// The first round's seed; later rounds count up from it [default: random]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// How many stores to try side by side
    #[arg(long, value_name = "N", default_value = "2")]
    jobs: NonZero<usize>,
    /// Inject no faults, and check that memory, tasks, connections and store keys stay flat. This
    /// needs at least 360 seconds
    #[arg(long)]
    steady: bool,
    /// For a busy machine: allow four times as long to resume, and need a quarter as many successes
    #[arg(long)]
    lenient: bool,
    /// Write each round's whole history to a file in this directory
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Be one of the trial's client processes.
    #[arg(long, hide = true)]
    client: Option<String>,
}

fn main() -> Result<ExitCode> {
    let mut options = Options::parse();
    if let Some(brief) = &options.client {
        return client::run(&serde_json::from_str(brief)?).map(|()| ExitCode::SUCCESS);
    }
    let steady = options.steady;
    let seconds = options.seconds.unwrap_or(if steady {
        DEFAULT_STEADY_SECONDS
    } else {
        DEFAULT_SECONDS
    });
    let refuse = |why: &str| {
        Options::command()
            .error(ErrorKind::ArgumentConflict, why)
            .exit()
    };
    if steady && seconds < SHORTEST_STEADY_SECONDS {
        refuse(&format!(
            "--steady needs at least {SHORTEST_STEADY_SECONDS} seconds, because a store's keys take over a minute to level off"
        ));
    }
    if steady && options.store.contains(&Subject::Recipes) {
        refuse("--steady cannot go with --store recipes, because it takes faults to catch them");
    }
    let mut named = HashSet::new();
    options.store.retain(|subject| named.insert(*subject));
    if options.store.is_empty() {
        let all = Subject::value_variants().iter();
        options
            .store
            .extend(all.filter(|subject| !steady || **subject != Subject::Recipes));
    }
    if let Some(dir) = &options.keep {
        fs::create_dir_all(dir).with_context(|| format!("cannot create {dir:?}"))?;
    }
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));

    let waves = options.store.len().div_ceil(options.jobs.get()) as u64;
    eprintln!(
        "Trying each store for {seconds} s from seed {seed}, which takes at least {} s.",
        waves * seconds
    );

    let queue = Mutex::new(options.store.iter().enumerate());
    let next = || queue.lock().ok()?.next();
    let job = || -> Vec<_> {
        let run = |(index, &subject)| {
            (
                index,
                try_out(
                    Plan {
                        steady,
                        lenient: options.lenient,
                        ..Plan::new(subject, seed)
                    },
                    Duration::from_secs(seconds),
                    options.keep.as_deref(),
                ),
            )
        };
        std::iter::from_fn(next).map(run).collect()
    };
    let mut tallies: Vec<_> = thread::scope(|scope| {
        let jobs: Vec<_> = (0..options.jobs.get().min(options.store.len()))
            .map(|_| scope.spawn(job))
            .collect();
        jobs.into_iter()
            .flat_map(|job| job.join().expect("a checker panicked"))
            .collect()
    });
    tallies.sort_by_key(|(index, _)| *index);
    let tallies: Vec<_> = tallies.into_iter().map(|(_, tally)| tally).collect();
    print!("{}", report::summary(&tallies));
    Ok(if tallies.iter().all(Tally::passed) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Runs rounds, each with the next seed, until the time is used up.
fn try_out(mut plan: Plan, time: Duration, keep: Option<&Path>) -> Tally {
    let mut tally = Tally::new(plan);
    loop {
        let left = time.saturating_sub(tally.worked);
        let has_more_to_catch =
            plan.subject == Subject::Recipes && !tally.passed() && tally.rounds < RECIPE_ROUNDS;
        if left.is_zero() && !has_more_to_catch {
            return tally;
        }
        // The test kit panics when a server does not do as it is told.
        let round = std::panic::catch_unwind(|| round::run(plan, left));
        let round = round
            .unwrap_or(Err(anyhow!("see the panic above")))
            .and_then(|round| {
                if let Some(dir) = keep {
                    let file = dir.join(format!("{}-{}.txt", plan.subject, plan.seed));
                    fs::write(file, round.0.to_string()).context("cannot keep the history")?;
                }
                Ok(round)
            });
        match round {
            Ok((history, worked)) => {
                let verdict = check::check(&history, plan, worked.as_secs());
                print!("{}", tally.add(plan, &history, &verdict, worked));
            }
            Err(error) => {
                let again = report::repeat_with(plan, left);
                print!(
                    "{}, seed {}: the round broke down: {error:#}\n{again}",
                    plan.subject, plan.seed
                );
                tally.broke_down = true;
                return tally;
            }
        }
        plan.seed = plan.seed.wrapping_add(1);
    }
}
