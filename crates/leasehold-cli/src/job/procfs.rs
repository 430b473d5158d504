//! What Linux tells of a process in `/proc`. A process is its id, or `self`.

use std::fmt::Display;
use std::fs;

/// The kernel cuts a process's name at 15 bytes, even within a character.
pub fn read(process: impl Display, file: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{process}/{file}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn status(process: impl Display, field: &str) -> Option<String> {
    let status = read(process, "status")?;
    let value = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(value.trim().into())
}

/// A set of signals, in which signal N is bit N - 1.
pub fn signal_mask(process: impl Display, field: &str) -> Option<u64> {
    u64::from_str_radix(&status(process, field)?, 16).ok()
}
