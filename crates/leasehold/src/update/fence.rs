//! The greatest token that a key has seen of each lock.
//!
//! A holder's token is stored in a commit of its own, before its closure sees the value. From then
//! on no earlier holder can write, so nothing that the holder reads is changed by one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::protocol::{Attempt, Write};
use crate::name::check_name;
use crate::{Error, ErrorKind, Result};

const FORMAT: u32 = 1;
const MAX_LOCKS_A_KEY: usize = 256;
const TOKENS: std::ops::Range<u64> = 1..1 << 53;

/// The token of each lock that one update is fenced by.
#[derive(Default)]
pub(super) struct Fence(BTreeMap<String, u64>);

impl Fence {
    pub fn and(mut self, lock: String, token: u64) -> Result<Self> {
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
        self.tokens.extend(fence.0.clone());
        let stored = serde_json::to_vec(self).map_err(|error| Error::invalid(error.to_string()))?;
        attempt.stage(Write::Fences(&stored))
    }
}
