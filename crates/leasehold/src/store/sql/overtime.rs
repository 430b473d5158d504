//! Lets work on a connection go on for a moment after its caller has left.
//!
//! Callers that queue for a connection get one when most of their time is gone. If each then
//! closed it, a slow database would spend itself on opening connections that are never used, and
//! stay slow for as long as callers keep coming. Callers that cancel would do the same.
//!
//! Closing would not take a statement back either: it has been sent, and may run at any later time.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

use crate::tries::after;

/// Work that moves to the background if it is dropped unfinished.
struct Overtime<T: Send + 'static> {
    work: Option<BoxFuture<'static, T>>,
    ends: Instant,
    late: fn(T),
}

/// Gives the result of `work` if it comes by `until`. Otherwise, or if this is cancelled, `work`
/// goes on in the background until it has had `at_least` in all, and its result goes to `late`.
pub(super) async fn finish<T: Send + 'static>(
    work: BoxFuture<'static, T>,
    until: Instant,
    at_least: Duration,
    late: fn(T),
) -> Option<T> {
    let mut overtime = Overtime {
        work: None,
        ends: after(at_least),
        late,
    };
    let result = timeout_at(until, overtime.work.insert(work)).await.ok()?;
    overtime.work = None;
    Some(result)
}

impl<T: Send + 'static> Drop for Overtime<T> {
    fn drop(&mut self) {
        let (ends, late) = (self.ends, self.late);
        if let Some(work) = self.work.take()
            && Instant::now() < ends
            && !std::thread::panicking()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(async move { timeout_at(ends, work).await.map(late) });
        }
    }
}
