//! Drives workers in a closed loop, and measures them. `crates/compare` uses this file too.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use tokio::task::JoinSet;

/// One task's share of a load.
pub trait Worker: Send + 'static {
    /// Does one operation.
    fn step(&mut self) -> impl Future<Output = Result<Step>> + Send;

    /// Whether to end before the time is up.
    fn is_stopped(&self) -> bool {
        false
    }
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

/// Runs each worker as a task for `time`. Operations that are under way then are finished: they
/// add nothing to the rate, but their times count, so a worker that starved shows.
pub async fn drive<W: Worker>(
    workers: impl IntoIterator<Item = W>,
    time: Duration,
) -> Result<Measured> {
    let ends = Instant::now() + time;
    let mut tasks = JoinSet::new();
    let micros = Arc::new(Mutex::new(Histogram::<u64>::new(3)?));
    for worker in workers {
        tasks.spawn(work(worker, ends, micros.clone()));
    }
    let (mut shares, mut retries) = (Vec::new(), 0);
    while let Some(tally) = tasks.join_next().await {
        let tally = tally??;

        shares.push(tally.in_time as f64);
        retries += tally.retries;
    }
    let micros = micros.lock().unwrap_or_else(PoisonError::into_inner);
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
    in_time: u64,
    retries: u64,
}

async fn work(
    mut worker: impl Worker,
    ends: Instant,
    micros: Arc<Mutex<Histogram<u64>>>,
) -> Result<Tally> {
    let mut tally = Tally::default();
    let mut began = Instant::now();
    while began < ends && !worker.is_stopped() {
        let step = worker.step().await?;
        let now = Instant::now();
        let took = step.waited.unwrap_or(now - began);
        let mut micros = micros.lock().unwrap_or_else(PoisonError::into_inner);
        micros.record(took.as_micros().try_into()?)?;
        tally.in_time += u64::from(now <= ends);
        tally.retries += step.retries;
        began = now;
    }
    Ok(tally)
}
