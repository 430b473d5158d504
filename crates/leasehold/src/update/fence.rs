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

pub(super) struct Fence {
    lock: String,
    token: u64,
}

impl Fence {
    pub fn new(lock: String, token: u64) -> Result<Self> {
        check_name("lock name", &lock)?;
        if !TOKENS.contains(&token) {
            return Err(Error::invalid(format!(
                "{token} is no token: tokens are above 0 and below 2^53"
            )));
        }
        Ok(Self { lock, token })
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

    pub fn standing(&self, Fence { lock, token }: &Fence) -> Result<Standing> {
        match self.tokens.get(lock) {
            Some(seen) if seen > token => Err(Error::new(
                ErrorKind::Fenced,
                format!(
                    "a later holder of lock {lock:?} has reached it (token {seen}, and this one is {token})"
                ),
            )),
            Some(seen) if seen == token => Ok(Standing::Admitted),
            None if self.tokens.len() >= MAX_LOCKS_A_KEY => Err(Error::invalid(format!(
                "it is fenced by {MAX_LOCKS_A_KEY} other locks, which is the limit"
            ))),
            _ => Ok(Standing::Newer),
        }
    }

    /// Stages the token of a holder that is [`Standing::Newer`].
    pub fn raise(&mut self, fence: &Fence, attempt: &mut dyn Attempt) -> Result<()> {
        self.tokens.insert(fence.lock.clone(), fence.token);
        let stored = serde_json::to_vec(self).map_err(|error| Error::invalid(error.to_string()))?;
        attempt.stage(Write::Fences(&stored))
    }
}
