//! Telling which locks are held, and by whom, from what the nodes say.
//!
//! A holder has a ticket on a majority, unless a node has restarted and forgotten it. A node can also
//! keep the ticket of an earlier holder, whose release it missed. The script leaves out the tickets
//! that are marked as only trying. Clients of version 0.1.0 do not mark theirs.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{LINGER, LINGER_IN_DOUBT, Poll, Redlock, Voter};
use crate::protocol::store::LockStore;
use crate::support::retry::{PATIENCE, after};
use crate::{Result, Ticket};

/// What one node says.
struct Report<T> {
    found: Vec<T>,
    /// It has restarted so lately that it may have forgotten a lease that still runs.
    may_have_forgotten: bool,
}

impl<T> Report<T> {
    /// The node's age is asked for last, so that a restart during the read shows.
    async fn of(voter: &Voter, found: Vec<T>, until: Instant) -> Self {
        let run = voter.run(until).await;
        Self {
            found,
            may_have_forgotten: !run.is_ok_and(|run| run.uptime >= voter.max_lease),
        }
    }
}

impl Report<Ticket> {
    fn names(&self, holder: &Ticket) -> bool {
        self.found.iter().any(|ours| ours.token == holder.token)
    }
}

impl Redlock {
    /// The keys of all locks that are held, among others.
    pub(super) async fn keys(&self, prefix: &str, timeout: Duration) -> Result<Vec<String>> {
        let prefix: Arc<str> = prefix.into();
        let mut poll = Poll::new(&self.voters, |voter| {
            let prefix = prefix.clone();
            async move {
                let keys = voter.redis.list(&prefix, timeout).await?;
                Ok(Report::of(&voter, keys, after(timeout.min(PATIENCE))).await)
            }
        });
        let is_sure = |poll: &Poll<_>| {
            poll.answers.len() >= self.quorum() && !self.may_have_majority(poll, |_| false)
        };
        poll.gather(is_sure, Some(LINGER_IN_DOUBT)).await;
        poll.need_quorum()?;
        let reports = poll.answers.into_iter();
        Ok(reports.flat_map(|(_, report)| report.found).collect())
    }

    pub(super) async fn holder(&self, key: &str, until: Instant) -> Result<Option<Ticket>> {
        let key: Arc<str> = key.into();
        let mut poll = Poll::new(&self.voters, |voter| {
            let key = key.clone();
            async move {
                let holders = voter.redis.read(&key, until).await?.holders;
                Ok(Report::of(&voter, holders, until).await)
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
    fn likely_holder<'a>(&self, poll: &'a Poll<Report<Ticket>>) -> Option<(bool, &'a Ticket)> {
        let votes = |holder| poll.values().filter(|report| report.names(holder)).count();
        (poll.values().flat_map(|report| &report.found))
            .filter(|holder| self.may_have_majority(poll, |report| report.names(holder)))
            .map(|holder| (votes(holder) >= self.quorum(), holder))
            .max_by_key(|(is_sure, holder)| (*is_sure, holder.token))
    }

    /// Whether too few nodes deny a ticket to rule it out.
    fn may_have_majority<T>(
        &self,
        poll: &Poll<Report<T>>,
        has_it: impl Fn(&Report<T>) -> bool,
    ) -> bool {
        let denies = |report: &&Report<T>| !has_it(report) && !report.may_have_forgotten;
        self.voters.len() - poll.values().filter(denies).count() >= self.quorum()
    }
}
