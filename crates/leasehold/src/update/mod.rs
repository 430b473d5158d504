//! Optimistic updates: read, compute, and write only if nothing has changed.
//!
//! Correctness rests on the store alone: WATCH on Redis, a version in SQL. Two things keep a hot
//! key from collapsing under retries, and neither can cause a wrong result. Callers in one client
//! are *combined* into one read and one commit. Clients that keep losing to each other take
//! *turns* through a lock's queue.
//!
//! Every commit leaves a receipt, so that a lost reply can be *settled*: the store says whether
//! the commit ran, and makes sure that it cannot run later.

mod alone;
mod budget;
mod combined;
mod decision;
mod draft;
mod fence;
pub(crate) mod protocol;
mod request;
mod retry;
mod transaction;
mod turns;
mod value;

pub use decision::{Change, Decision};
pub use request::Update;
pub use transaction::{Command, Committed, Reply, Transaction, Watch};
pub use value::{Json, Value};

use crate::lanes::Lanes;
use crate::name::{SIDE_MARK, check_braces, hash_tag};
use crate::{Client, Result};

/// What the updates of one client share.
#[derive(Default)]
pub(crate) struct Updates {
    lanes: Lanes<combined::Job>,
    hot: turns::HotKeys,
}

impl Client {
    pub(crate) fn value_key(&self, name: &str) -> Result<String> {
        let key = self.key("key", name)?;
        // It could be a key that is kept beside another.
        if key.contains(SIDE_MARK) && hash_tag(&key).is_some() {
            check_braces("key", &key)?;
        }
        Ok(key)
    }
}
