//! The client processes of a round, each behind a link of its own.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, kill_process};
use testkit::{Kind, Link, Signal, Store};

use crate::history::{Event, History};
use crate::workload::Brief;

pub const CLIENTS: usize = 3;
const HOUR_S: i64 = 3600;

/// A history that is still being written.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<History>>);

impl Log {
    pub fn lock(&self) -> MutexGuard<'_, History> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Fleet {
    pub seats: Vec<Seat>,
    log: Log,
    started: u32,
}

/// The place of one client. A client that is killed is followed by another.
pub struct Seat {
    /// SQLite has none.
    pub link: Option<Link>,
    /// How far its wall clock is off.
    pub skew_s: i64,
    brief: Brief,
    process: Option<Process>,
}

struct Process {
    child: Child,
    /// Not the child's id where `faketime` stands in between.
    pid: Pid,
    reader: Option<JoinHandle<()>>,
}

impl Fleet {
    pub fn start(store: &Store, brief: &Brief, log: &Log) -> Result<Self> {
        let mut fleet = Self {
            seats: Vec::new(),
            log: log.clone(),
            started: 0,
        };
        for seat in 0..CLIENTS {
            let link = (store.kind() != Kind::Sqlite).then(|| store.link());
            let mut brief = brief.clone();
            if let Some(link) = &link {
                brief.store_url = link.url_with(brief.plan.url_options());
            }
            // SQLite's clock is the host's wall clock, which all its clients share.
            let skew_s = match seat {
                0 if link.is_some() && !brief.plan.steady => {
                    [HOUR_S, -HOUR_S][brief.plan.seed as usize % 2]
                }
                _ => 0,
            };
            fleet.seats.push(Seat {
                link,
                skew_s,
                brief,
                process: None,
            });
            fleet.spawn(seat)?;
        }
        Ok(fleet)
    }

    /// The numbers of the clients that run now.
    pub fn clients(&self) -> Vec<u32> {
        self.seats.iter().map(|seat| seat.brief.client).collect()
    }

    pub fn spawn(&mut self, seat: usize) -> Result<()> {
        self.started += 1;
        let seat = &mut self.seats[seat];
        seat.brief.client = self.started;
        seat.process = Some(Process::spawn(&seat.brief, seat.skew_s, &self.log)?);
        Ok(())
    }

    pub fn kill(&mut self, seat: usize) {
        self.seats[seat].process = None;
    }

    pub fn signal(&self, seat: usize, signal: Signal) {
        if let Some(process) = &self.seats[seat].process {
            // A client that has died shows in the checks.
            let _ = kill_process(process.pid, signal);
        }
    }

    /// Tells the clients to finish their work, and the second time to drop their connections.
    pub fn wind_down(&mut self) {
        let processes = self
            .seats
            .iter_mut()
            .filter_map(|seat| seat.process.as_mut());
        for stdin in processes.filter_map(|process| process.child.stdin.as_mut()) {
            let _ = writeln!(stdin, "stop");
        }
    }
}

impl Process {
    fn spawn(brief: &Brief, skew_s: i64, log: &Log) -> Result<Self> {
        let program = std::env::current_exe()?;
        let mut command = Command::new(if skew_s == 0 {
            &*program
        } else {
            "faketime".as_ref()
        });
        if skew_s != 0 {
            command
                .args(["-m", "--exclude-monotonic", "-f", &format!("{skew_s:+}")])
                .arg(&program);
        }
        command.arg("--client").arg(serde_json::to_string(brief)?);
        // In a group of its own, a stopped client is hung up on if the trial dies.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let before_s = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        let mut child = command.spawn().with_context(|| {
            format!(
                "cannot run {:?}; scripts/soak installs what is missing",
                command.get_program()
            )
        })?;

        let lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        let mut events = lines.map_while(Result::ok).map(|line| {
            serde_json::from_str(&line)
                .unwrap_or_else(|_| Event::Crashed(format!("it printed {line:?}")))
        });
        let Some(Event::Started { pid, wall_clock_s }) = events.next() else {
            bail!("a client did not start: {command:?}");
        };
        let (log, client) = (log.clone(), brief.client);
        let reader =
            thread::spawn(move || events.for_each(|event| log.lock().record(client, event)));
        let pid = Pid::from_raw(pid.cast_signed()).context("no process id")?;
        let process = Self {
            child,
            pid,
            reader: Some(reader),
        };
        let off_s = wall_clock_s.cast_signed() - before_s.cast_signed();
        ensure!(
            (off_s - skew_s).abs() < 60,
            "a client's wall clock is off by {off_s} s, and should be by {skew_s} s"
        );
        Ok(process)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process(self.pid, Signal::KILL);
            let _ = self.child.wait();
        }
        self.reader.take().map(JoinHandle::join);
    }
}
