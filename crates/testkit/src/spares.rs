//! Groups of servers started ahead of need.
//!
//! A cluster refuses writes for its first two seconds, and a Redlock node has no vote for its
//! first lease. Spares sit that time out while earlier tests run.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use crate::server::Server;

/// The most groups that wait at a time.
const MAX_SPARES: usize = 9;

pub(crate) struct Spares {
    start: fn() -> Vec<Server>,
    waiting: Mutex<VecDeque<Vec<Server>>>,
}

impl Spares {
    pub(crate) const fn new(start: fn() -> Vec<Server>) -> Self {
        Self {
            start,
            waiting: Mutex::new(VecDeque::new()),
        }
    }

    /// The oldest group. The stock grows by one with each call, so a lone test starts few.
    pub(crate) fn take(&self) -> Vec<Server> {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.push_back((self.start)());
        if waiting.len() <= MAX_SPARES {
            waiting.push_back((self.start)());
        }
        waiting.pop_front().expect("a group was just added")
    }
}
