//! The command's process group: starting it, signalling it, and learning what became of it.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus};

/// No signal says that a group has become empty, so we look this often.
pub const EMPTY_POLL: Duration = Duration::from_millis(10);
/// Looks for a child that has exited, without waiting for one or reaping it.
const PEEK: WaitIdOptions = WaitIdOptions::EXITED
    .union(WaitIdOptions::NOHANG)
    .union(WaitIdOptions::NOWAIT);

/// A process group. Its id is also the pid of its leader, the command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Group(pub Pid);

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        // A dead process counts as a member until it is reaped, and a container may have no init
        // that does so. Adopting the command's orphans lets us reap them.
        #[cfg(target_os = "linux")]
        process::set_child_subreaper(Some(process::getpid()))?;

        Ok(Self(Pid::from_child(&command.process_group(0).spawn()?)))
    }

    /// Signals every member that we may signal.
    pub fn signal(self, signal: Signal) {
        let _ = process::kill_process_group(self.0, signal);
    }

    /// Whether the command has exited by itself and is yet to be reaped.
    pub fn leader_has_exited(self) -> bool {
        matches!(process::waitid(WaitId::Pid(self.0), PEEK), Ok(Some(status)) if status.exited())
    }

    pub fn is_empty(self) -> bool {
        process::test_kill_process_group(self.0) == Err(Errno::SRCH)
    }

    /// Whether all that is left runs as another user, as under `sudo`.
    pub fn is_out_of_reach(self) -> bool {
        process::test_kill_process_group(self.0) == Err(Errno::PERM)
    }
}

/// Blocks until the child has stopped or ended.
pub fn wait_for(child: Pid) -> Option<WaitStatus> {
    let changed = retry_on_intr(|| process::waitpid(Some(child), WaitOptions::UNTRACED));
    changed.ok().flatten().map(|(_, status)| status)
}

/// The next child that has stopped or ended, if any has.
pub fn next_change() -> Option<(Pid, WaitStatus)> {
    process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        .ok()
        .flatten()
}

/// Whether we have any child, our own or adopted.
pub fn has_children() -> bool {
    process::waitid(WaitId::All, PEEK).is_ok()
}

/// Kills a child that has not been reaped yet, and reaps it.
pub fn end_child(child: Pid) {
    let _ = process::kill_process(child, Signal::KILL);
    let _ = retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()));
}
