//! One attempt to win a majority: the vote, the agreement on a token, and the undoing of a failure.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::{LINGER, LockCall, Poll, Redlock, check_distinct};
use crate::protocol::lock::{Answer, Blocked, Join, Request};
use crate::support::clock::millis;
use crate::support::retry::after;
use crate::{Error, Mode, Result, Ticket};

/// A minority's grant that is younger than this is taken for a rival's attempt, and not a holder.
const ATTEMPT_LASTS: Duration = Duration::from_millis(250);
/// Stands in a ticket's channel until its token is agreed, so that reads pass over it.
const ONLY_TRYING: &str = "?";

impl Redlock {
    pub(super) async fn join(&self, key: &str, join: &Join, until: Instant) -> Result<Answer> {
        if join.mode != Mode::Exclusive {
            return Err(Error::unsupported("Redlock has exclusive locks only"));
        }
        let attempt = self.attempts.fetch_add(1, Ordering::Relaxed);
        let request = Request::Join(Join {
            beat: attempt,
            queue: false,
            channel: ONLY_TRYING.into(),
            ..join.clone()
        });
        let mut poll = Poll::new(&self.voters, |voter| {
            voter.vote(key, &join.owner, request.clone(), until)
        });
        let tokens = |poll: &Poll<(Answer, String)>| -> Vec<u64> {
            let token = |answer: &Answer| {
                if let Answer::Granted { token } = answer {
                    Some(*token)
                } else {
                    None
                }
            };
            poll.values()
                .filter_map(|(answer, _)| token(answer))
                .collect()
        };
        let quorum = self.quorum();
        let is_decided = |poll: &Poll<_>| {
            tokens(poll)
                .len()
                .max(poll.answers.len() - tokens(poll).len())
                >= quorum
        };
        poll.gather(is_decided, Some(LINGER)).await;

        let distinct = check_distinct(
            poll.answers
                .iter()
                .map(|(voter, (_, run))| (&**voter, &**run)),
        );
        let outcome = match (distinct.and(poll.need_quorum()), tokens(&poll)) {
            (Err(error), _) => Err(error),
            (_, tokens) if tokens.len() < quorum => {
                self.blocked(poll.values().map(|(answer, _)| answer), join.queue)
            }
            (_, tokens) => {
                let token = tokens.into_iter().fold(0, u64::max);
                self.adopt(key, &join.owner, token, attempt, until).await
            }
        };
        if !matches!(outcome, Ok(Answer::Granted { .. })) {
            self.withdraw(key, &join.owner, attempt, &poll).await;
        }
        outcome
    }

    async fn adopt(
        &self,
        key: &str,
        owner: &str,
        token: u64,
        attempt: u64,
        until: Instant,
    ) -> Result<Answer> {
        let call = LockCall::Adopt {
            owner: owner.to_owned(),
            token,
            attempt,
        };
        match self.decide(key, owner, call, None, until).await? {
            Answer::Done => Ok(Answer::Granted { token }),
            _ => Err(Error::unavailable(
                "a majority granted the lock, but lost it before its token was agreed",
            )),
        }
    }

    /// Undoes an attempt on every node that did not refuse it.
    async fn withdraw(&self, key: &str, owner: &str, attempt: u64, poll: &Poll<(Answer, String)>) {
        let answer_of = |voter| {
            poll.answers
                .iter()
                .find(|(other, _)| Arc::ptr_eq(other, voter))
                .map(|(_, (answer, _))| answer)
        };
        let mut known_grants = Vec::new();
        for voter in &self.voters {
            if let Some(Answer::Blocked(_)) = answer_of(voter) {
                continue;
            }
            let undone = voter.call(
                key,
                owner,
                LockCall::Withdraw {
                    owner: owner.to_owned(),
                    attempt,
                },
                after(ATTEMPT_LASTS),
            );
            known_grants.extend(answer_of(voter).map(|_| undone));
        }
        join_all(known_grants).await;
    }

    fn blocked<'a>(
        &self,
        answers: impl Iterator<Item = &'a Answer>,
        waits: bool,
    ) -> Result<Answer> {
        let holder_of = |answer: &'a Answer| {
            if let Answer::Blocked(blocked) = answer {
                blocked.holder.as_ref()
            } else {
                None
            }
        };
        let holders: Vec<_> = answers.filter_map(holder_of).collect();
        let (holder, votes) = commonest(&holders).unzip();
        let is_held = votes >= Some(self.quorum())
            || holders
                .iter()
                .any(|holder| holder.foreign || holder.age > ATTEMPT_LASTS);
        if !is_held && !waits {
            // If all who split the vote said "busy", nobody would do the work.
            return Err(Error::unavailable(
                "the nodes' votes were split between rivals",
            ));
        }
        let recheck_ms = holder
            .as_ref()
            .map_or(0, |holder| millis(holder.expires_in));
        Ok(Answer::Blocked(Blocked {
            place: 0,
            ahead: 0,
            waiters: 0,
            holder,
            recheck_ms,
        }))
    }
}

/// The holder that most nodes name, and how many do.
fn commonest(holders: &[&Ticket]) -> Option<(Ticket, usize)> {
    let votes = |holder: &Ticket| {
        holders
            .iter()
            .filter(|other| other.token == holder.token)
            .count()
    };
    holders
        .iter()
        .map(|holder| ((*holder).clone(), votes(holder)))
        .max_by_key(|(_, votes)| *votes)
}
