//! The greatest token that a key has seen of each lock.
//!
//! A holder's token is stored in a commit of its own, before its closure sees the value. From then
//! on no earlier holder can write, so nothing that the holder reads is changed by one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::protocol::{Attempt, Write};
use crate::name::check_name;
use crate::{Error, ErrorKind, Lease, Result};

const FORMAT: u32 = 1;
const MAX_LOCKS_A_KEY: usize = 256;
const TOKENS: std::ops::Range<u64> = 1..1 << 53;

/// The token of each lock that one update is fenced by.
#[derive(Debug, Clone, Default)]
pub(super) struct Fence(BTreeMap<String, u64>);

impl Fence {
    fn and(mut self, lock: String, token: u64) -> Result<Self> {
        check_name("lock name", &lock)?;
        if !TOKENS.contains(&token) {
            return Err(Error::invalid(format!(
                "{token} is no token: tokens are above 0 and below 2^53"
            )));
        }
        if self.0.get(&lock).is_some_and(|other| *other != token) {
            return Err(Error::invalid(format!(
                "lock {lock:?} was given with two tokens"
            )));
        }
        self.0.insert(lock, token);
        Ok(self)
    }
}

/// The fences that a builder has been given, or what is wrong with one of them.
#[derive(Debug, Clone)]
pub(super) struct Fencing(Result<Option<Fence>>);

impl Fencing {
    pub const NONE: Self = Self(Ok(None));

    pub fn and_lease(self, lease: &Lease) -> Self {
        if !lease.mode().is_alone() {
            return Self(Err(Error::invalid(format!(
                "lock {:?} is not held exclusively, so its holders would fence each other out",
                lease.name()
            ))));
        }
        let add = |fencing: Self, (name, _, token): (&str, _, _)| fencing.and(name.into(), token);
        lease.grants().fold(self, add)
    }

    pub fn and(self, lock: String, token: u64) -> Self {
        let add = |fence: Option<Fence>| fence.unwrap_or_default().and(lock, token);
        Self(self.0.and_then(add).map(Some))
    }

    pub fn checked(self) -> Result<Option<Fence>> {
        self.0
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Fences {
    format: u32,
    tokens: BTreeMap<String, u64>,
}

/// Where a holder stands with a key.
#[derive(PartialEq)]
pub(super) enum Standing {
    Admitted,
    /// Its token must be stored first.
    Newer,
}

impl Fences {
    pub fn parse(stored: Option<&[u8]>) -> Result<Self> {
        match stored {
            None => Ok(Self {
                format: FORMAT,
                tokens: BTreeMap::new(),
            }),
            Some(stored) => crate::format::decode(stored, FORMAT, "its record of fencing tokens"),
        }
    }

    pub fn standing(&self, fence: &Fence) -> Result<Standing> {
        let (mut standing, mut locks) = (Standing::Admitted, self.tokens.len());
        for (lock, token) in &fence.0 {
            match self.tokens.get(lock) {
                Some(seen) if seen > token => {
                    return Err(Error::new(
                        ErrorKind::Fenced,
                        format!(
                            "a later holder of lock {lock:?} has reached it (token {seen}, and this one is {token})"
                        ),
                    ));
                }
                Some(seen) if seen == token => {}
                Some(_) => standing = Standing::Newer,
                None => (standing, locks) = (Standing::Newer, locks + 1),
            }
        }
        if locks > MAX_LOCKS_A_KEY {
            return Err(Error::invalid(format!(
                "it would be fenced by {locks} locks, and the limit is {MAX_LOCKS_A_KEY}"
            )));
        }
        Ok(standing)
    }

    /// Stages the tokens of a holder that is [`Standing::Newer`].
    pub fn raise(&mut self, fence: &Fence, attempt: &mut dyn Attempt) -> Result<()> {
        attempt.stage(Write::Fences(&self.raised(fence)?))
    }

    /// The stored form, with that holder's tokens.
    pub fn raised(&mut self, fence: &Fence) -> Result<Vec<u8>> {
        self.tokens.extend(fence.0.clone());
        serde_json::to_vec(self).map_err(|error| Error::invalid(error.to_string()))
    }
}
