//! Redlock in `leasehold bench`, where it has only locks to offer and to erase.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::Redlock;
use crate::Result;
use crate::bench::{BenchStore, PlainStore};
use crate::store::locks_only;

#[async_trait]
impl BenchStore for Redlock {
    fn name(&self) -> &'static str {
        "Redlock"
    }

    fn plain(self: Arc<Self>) -> Result<Arc<dyn PlainStore>> {
        Err(locks_only("values"))
    }

    async fn erase(&self, prefix: &str, until: Instant) -> Result<()> {
        let voters = self.voters.iter();
        let erased = join_all(voters.map(|voter| voter.redis.erase(prefix, until))).await;
        erased.into_iter().collect()
    }
}
