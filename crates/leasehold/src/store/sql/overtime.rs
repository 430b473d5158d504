//! Lets work on a connection go on for a moment after its caller's time is up.
//!
//! Callers that queue for a connection get one when most of their time is gone. If each then
//! closed it, a slow database would spend itself on opening connections that are never used, and
//! stay slow for as long as callers keep coming.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::tries::after;

/// Gives the result of `work` if it comes by `until`. Otherwise `work` goes on in the background
/// until it has had `at_least` in all, and its result goes to `late`. Cancelling drops it.
pub(super) async fn finish<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
    until: Instant,
    at_least: Duration,
    late: fn(T),
) -> Option<T> {
    let (mut work, ends) = (Box::pin(work), after(at_least));
    let result = timeout_at(until, &mut work).await.ok();
    if result.is_none() && Instant::now() < ends {
        tokio::spawn(async move { timeout_at(ends, work).await.map(late) });
    }
    result
}
