//! Gathers concurrent calls on one key into batches, with no added wait when idle.
//!
//! The first job for a key opens a [`Lane`], and its caller spawns a task to drain it. Jobs that
//! arrive while that task is at the store make up its next batch. The task belongs to no caller,
//! so a caller that is cancelled does not disturb the others.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::sync::Mutex;
use crate::{Error, Result};

const MAX_JOBS_A_KEY: usize = 65_536;

type Open<J> = Arc<Mutex<HashMap<String, VecDeque<J>>>>;

pub(crate) struct Lanes<J>(Open<J>);

impl<J> Default for Lanes<J> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<J> Lanes<J> {
    /// Queues a job, and returns the lane if the caller must start draining it.
    pub fn push(&self, key: &str, job: J) -> Result<Option<Lane<J>>> {
        let mut open = self.0.lock();
        match open.get_mut(key) {
            Some(jobs) if jobs.len() >= MAX_JOBS_A_KEY => Err(Error::unavailable(format!(
                "{MAX_JOBS_A_KEY} calls on {key:?} are already queued in this client"
            ))),
            Some(jobs) => {
                jobs.push_back(job);
                Ok(None)
            }
            None => {
                open.insert(key.to_owned(), VecDeque::from([job]));
                Ok(Some(Lane {
                    open: self.0.clone(),
                    key: key.to_owned(),
                    closed: false,
                }))
            }
        }
    }
}

/// The sole right to take one key's jobs. Dropping it drops those that are left.
pub(crate) struct Lane<J> {
    open: Open<J>,
    key: String,
    closed: bool,
}

impl<J> Lane<J> {
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The jobs that have arrived since, at most `limit`. The lane stays open.
    pub fn more(&mut self, limit: usize) -> Vec<J> {
        match self.open.lock().get_mut(&self.key) {
            Some(jobs) if !self.closed => jobs.drain(..jobs.len().min(limit)).collect(),
            _ => Vec::new(),
        }
    }

    /// How many jobs wait for a batch.
    pub fn queued(&self) -> usize {
        self.open.lock().get(&self.key).map_or(0, VecDeque::len)
    }

    /// The oldest jobs, at most `limit`. `None` closes the lane.
    pub fn next_batch(&mut self, limit: usize) -> Option<Vec<J>> {
        if self.closed {
            return None;
        }
        let mut open = self.open.lock();
        let jobs = open.get_mut(&self.key)?;
        if jobs.is_empty() {
            open.remove(&self.key);
            self.closed = true;
            return None;
        }
        Some(jobs.drain(..jobs.len().min(limit)).collect())
    }
}

impl<J> Drop for Lane<J> {
    fn drop(&mut self) {
        if !self.closed {
            // Jobs may run callers' code as they drop, so not under the mutex.
            let left = self.open.lock().remove(&self.key);
            drop(left);
        }
    }
}
