//! The commands of nested runs that were killed along with our own command's group.
//!
//! Such a command has a group of its own, and its guardian kills that only when it is next
//! scheduled, which may be after our release. On Linux we have adopted the guardian by then, so we
//! can learn the group from it and do its work first.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid};

use super::group::{self, EMPTY_POLL, Group};
use super::helper;

/// Kills the group of each adopted guardian, and waits up to `limit` until all are empty.
pub async fn end_all(limit: Duration) {
    let (began, mut dying) = (Instant::now(), Vec::<Group>::new());
    loop {
        while group::next_change().is_some() {}
        // This comes before the search, because a group that has died may have orphaned another.
        dying.retain(|group| !group.is_empty());
        for (guardian, group) in adopted_guardians() {
            group.signal(Signal::KILL);
            group::end_child(guardian);
            dying.push(group);
        }
        if dying.is_empty() || began.elapsed() >= limit {
            return;
        }
        tokio::time::sleep(EMPTY_POLL).await;
    }
}

fn adopted_guardians() -> Vec<(Pid, Group)> {
    if !cfg!(target_os = "linux") || !group::has_children() {
        return Vec::new();
    }
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes
        .filter_map(|entry| helper::parse_pid(entry.file_name().to_str()?))
        .filter(|pid| parent_of(*pid) == Some(getpid()))
        .filter_map(|pid| Some((pid, guarded_by(pid)?)))
        .collect()
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let status = read(pid, "status")?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"));
    helper::parse_pid(parent?.trim())
}

/// `None` for any other process, and for a guardian that has done its work and exited.
fn guarded_by(pid: Pid) -> Option<Group> {
    let arguments = read(pid, "cmdline")?;
    let mut arguments = arguments.split('\0').skip(1);
    let (role, group) = (arguments.next()?, helper::parse_pid(arguments.next()?)?);
    (role == helper::GUARDIAN && !group.is_init()).then_some(Group(group))
}

fn read(pid: Pid, file: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/{}/{file}", pid.as_raw_nonzero())).ok()
}
