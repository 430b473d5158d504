//! The commands of nested runs that were killed along with our own command's group.
//!
//! Such a command has a group of its own, and its guardian kills that only when it is next
//! scheduled, which may be after our release. On Linux we have adopted the guardian and the command
//! by then, so we can do the guardian's work first, and wait for the command to die.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid, kill_process};

use super::group::{self, EMPTY_POLL, Group};
use super::helper;
use super::procfs::{read, signal_mask, status};
use crate::output;

/// Kills the group of each adopted guardian, and waits up to `limit` until all that was killed is gone.
pub async fn end_all(limit: Duration) {
    let (began, mut dying) = (Instant::now(), Vec::<Group>::new());
    loop {
        while group::next_change().is_some() {}
        // This comes before the search, because a group that has died may have orphaned another.
        dying.retain(|group| !group.is_empty());
        let adopted = adopted();
        for &child in &adopted {
            if let Some(group) = guarded_by(child).filter(|group| !dying.contains(group)) {
                group.signal(Signal::KILL);
                let _ = kill_process(child, Signal::KILL);
                dying.push(group);
            }
        }
        // A guardian that was quicker than we were has left only its victims to go by.
        if dying.is_empty() && !adopted.into_iter().any(is_killed) {
            return;
        }
        if began.elapsed() >= limit {
            return output::warn("a process of the command is still there after a KILL");
        }
        tokio::time::sleep(EMPTY_POLL).await;
    }
}

fn adopted() -> Vec<Pid> {
    if !cfg!(target_os = "linux") || !group::has_children() {
        return Vec::new();
    }
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes
        .filter_map(|entry| helper::parse_pid(entry.file_name().to_str()?))
        .filter(|pid| parent_of(*pid) == Some(getpid()))
        .collect()
}

fn parent_of(pid: Pid) -> Option<Pid> {
    helper::parse_pid(&status(pid, "PPid:")?)
}

/// A KILL shows as pending until the process is reaped.
fn is_killed(pid: Pid) -> bool {
    let pending = signal_mask(pid, "ShdPnd:");
    pending.is_some_and(|mask| mask & (1 << (Signal::KILL.as_raw() - 1)) != 0)
}

/// `None` for any other process, and for a guardian that has done its work and exited.
fn guarded_by(pid: Pid) -> Option<Group> {
    let arguments = read(pid, "cmdline")?;
    let mut arguments = arguments.split('\0').skip(1);
    let (role, group) = (arguments.next()?, helper::parse_pid(arguments.next()?)?);
    (role == helper::GUARDIAN && !group.is_init()).then_some(Group(group))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_process_whose_name_is_cut_within_a_character_is_seen() {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("db备份数据库.sh");
        std::os::unix::fs::symlink("/bin/sh", &program).unwrap();
        let mut child = Command::new(program).stdin(Stdio::piped()).spawn().unwrap();
        let pid = Pid::from_child(&child);
        let is_named = || read(pid, "comm").is_some_and(|name| name.starts_with("db备"));
        testkit::wait_until("its name shows", is_named);
        assert_eq!(parent_of(pid), Some(getpid()));
        child.wait().unwrap();
    }
}
