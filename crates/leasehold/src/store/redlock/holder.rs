//! Telling who holds a lock from what the nodes say.
//!
//! A holder has a ticket on a majority, so any majority has seen it. But a node can also keep the
//! ticket of an earlier holder, whose release it missed. Tickets of rivals that are only trying do
//! not get here: the script leaves them out of a read.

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
        let is_sure = |poll: &Poll<_>| self.likely_holder(poll).is_none_or(|(is_sure, _)| is_sure);
        poll.gather(is_sure, Some(LINGER_IN_DOUBT)).await;
        Ok(self.likely_holder(&poll).map(|(_, holder)| holder.clone()))
    }

    /// The ticket that a majority has, with `true`. Failing that, the latest that a majority may have.
    fn likely_holder<'a>(&self, poll: &'a Poll<Report>) -> Option<(bool, &'a Ticket)> {
        let judge = |holder: &'a Ticket| {
            let votes = poll.values().filter(|report| report.names(holder)).count();
            let denies = |report: &&Report| !report.names(holder) && !report.may_have_forgotten;
            let at_most = self.voters.len() - poll.values().filter(denies).count();
            (at_most >= self.quorum()).then_some((votes >= self.quorum(), holder))
        };
        let tickets = poll.values().flat_map(|report| &report.holders);
        (tickets.filter_map(judge)).max_by_key(|(is_sure, holder)| (*is_sure, holder.token))
    }
}
