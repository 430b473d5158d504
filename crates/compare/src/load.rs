//! Drives workers in a closed loop, and measures them.

use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use tokio::task::JoinSet;

/// One task's share of a load.
pub trait Worker: Send + 'static {
    /// Does one operation.
    fn step(&mut self) -> impl Future<Output = Result<Step>> + Send;
}

/// What an operation knows of itself.
#[derive(Default)]
pub struct Step {
    /// The time to record, if not that of the whole operation.
    pub waited: Option<Duration>,
    pub retries: u64,
}

/// The figures of one run.
#[derive(Clone, Default)]
pub struct Measured {
    /// Every operation that was done, also those that ended after the time was up.
    pub operations: u64,
    pub retries: u64,
    pub per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// Jain's index over the workers' operations: 1 if all did as many, 1/n if one did them all.
    pub fairness: f64,
}

impl Measured {
    /// For a run that knows nothing of its single operations.
    pub fn rate_only(per_second: f64) -> Self {
        Self {
            per_second,
            p50_ms: f64::NAN,
            p99_ms: f64::NAN,
            fairness: f64::NAN,
            ..Self::default()
        }
    }
}

/// Runs each worker as a task for `time`. Operations that are under way then are finished: they
/// add nothing to the rate, but their times count, so a worker that starved shows.
pub async fn drive<W: Worker>(
    workers: impl IntoIterator<Item = W>,
    time: Duration,
) -> Result<Measured> {
    let ends = Instant::now() + time;
    let mut tasks = JoinSet::new();
    for worker in workers {
        tasks.spawn(work(worker, ends));
    }
    let mut micros = Histogram::<u64>::new(3)?;
    let (mut shares, mut retries) = (Vec::new(), 0);
    while let Some(tally) = tasks.join_next().await {
        let tally = tally??;
        for time in tally.micros {
            micros.record(time)?;
        }
        shares.push(tally.in_time as f64);
        retries += tally.retries;
    }
    let in_time: f64 = shares.iter().sum();
    let squares: f64 = shares.iter().map(|share| share * share).sum();
    let quantile_ms = |quantile| micros.value_at_quantile(quantile) as f64 / 1000.0;
    Ok(Measured {
        operations: micros.len(),
        retries,
        per_second: in_time / time.as_secs_f64(),
        p50_ms: quantile_ms(0.5),
        p99_ms: quantile_ms(0.99),
        fairness: in_time * in_time / (shares.len() as f64 * squares).max(1.0),
    })
}

#[derive(Default)]
struct Tally {
    micros: Vec<u64>,
    in_time: u64,
    retries: u64,
}

async fn work(mut worker: impl Worker, ends: Instant) -> Result<Tally> {
    let mut tally = Tally::default();
    let mut began = Instant::now();
    while began < ends {
        let step = worker.step().await?;
        let now = Instant::now();
        let took = step.waited.unwrap_or(now - began);
        tally.micros.push(took.as_micros().try_into()?);
        tally.in_time += u64::from(now <= ends);
        tally.retries += step.retries;
        began = now;
    }
    Ok(tally)
}
