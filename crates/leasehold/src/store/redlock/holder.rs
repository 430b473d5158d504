//! Telling who holds a lock from what the nodes say.
//!
//! A holder has a ticket on a majority, unless a node has restarted and forgotten it. A node can also
//! keep the ticket of an earlier holder, whose release it missed. The script leaves out the tickets
//! that are marked as only trying. Clients of version 0.1.0 do not mark theirs.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{LINGER, Poll, Redlock};
use crate::protocol::store::LockStore;
use crate::{Result, Ticket};

/// How much longer a read waits for the slow nodes, if it cannot be sure without them.
const LINGER_IN_DOUBT: Duration = Duration::from_millis(700);

/// What one node says.
struct Report {
    holders: Vec<Ticket>,
    /// It has restarted so lately that it may have forgotten a lease that still runs.
    may_have_forgotten: bool,
}

impl Report {
    fn names(&self, holder: &Ticket) -> bool {
        self.holders.iter().any(|ours| ours.token == holder.token)
    }
}

impl Redlock {
    pub(super) async fn holder(&self, key: &str, until: Instant) -> Result<Option<Ticket>> {
        let (key, max_lease): (Arc<str>, _) = (key.into(), self.max_lease);
        let mut poll = Poll::new(&self.voters, |voter| {
            let key = key.clone();
            async move {
                let (seen, run) = tokio::join!(voter.redis.read(&key, until), voter.run(until));
                Ok(Report {
                    holders: seen?.holders,
                    may_have_forgotten: !run.is_ok_and(|run| run.uptime >= max_lease),
                })
            }
        });
        poll.gather(|_| false, Some(LINGER)).await;
        poll.need_quorum()?;
        let is_sure = |poll: &Poll<_>| match self.likely_holder(poll) {
            Some((is_sure, _)) => is_sure,
            None => !self.may_have_majority(poll, |_| false),
        };
        // Half of the time is left for what the caller does next.
        let linger = LINGER_IN_DOUBT.min(until.saturating_duration_since(Instant::now()) / 2);
        poll.gather(is_sure, Some(linger)).await;
        Ok(self.likely_holder(&poll).map(|(_, holder)| holder.clone()))
    }

    /// The ticket that a majority has, with `true`. Failing that, the latest that a majority may have.
    fn likely_holder<'a>(&self, poll: &'a Poll<Report>) -> Option<(bool, &'a Ticket)> {
        let votes = |holder| poll.values().filter(|report| report.names(holder)).count();
        (poll.values().flat_map(|report| &report.holders))
            .filter(|holder| self.may_have_majority(poll, |report| report.names(holder)))
            .map(|holder| (votes(holder) >= self.quorum(), holder))
            .max_by_key(|(is_sure, holder)| (*is_sure, holder.token))
    }

    /// Whether too few nodes deny a ticket to rule it out.
    fn may_have_majority(&self, poll: &Poll<Report>, has_it: impl Fn(&Report) -> bool) -> bool {
        let denies = |report: &&Report| !has_it(report) && !report.may_have_forgotten;
        self.voters.len() - poll.values().filter(denies).count() >= self.quorum()
    }
}
