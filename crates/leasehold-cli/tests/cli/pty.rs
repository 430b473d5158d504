//! A real pseudo-terminal, with a session of its own, that tests type into and read from.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use testkit::wait_until;

use crate::sandbox::Sandbox;

pub const CTRL_C: &str = "\x03";
pub const CTRL_D: &str = "\x04";
pub const CTRL_Z: &str = "\x1a";
const PROMPT: &str = "outer> ";

pub struct Pty {
    keyboard: File,
    /// What has been shown and not yet expected.
    screen: Arc<Mutex<String>>,
    leader: Child,
}

impl Pty {
    /// An interactive shell, at its prompt.
    pub fn shell(sandbox: &Sandbox) -> Self {
        let pty = Self::start(
            sandbox,
            &["bash", "--norc", "--noediting", "+o", "history", "-i"],
        );
        pty.expect_prompt();
        pty
    }

    /// Runs a command as the leader of the terminal's session, as `ssh -t` does.
    pub fn start(sandbox: &Sandbox, words: &[&str]) -> Self {
        let master =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        tcsetwinsize(
            &master,
            Winsize {
                ws_row: 24,
                ws_col: 200,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
        .unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = rustix::fs::open(ptsname(&master, []).unwrap(), flags, Mode::empty()).unwrap();
        let leader = sandbox
            .command("setsid")
            .arg("--ctty")
            .args(words)
            .envs([("PS1", PROMPT), ("TERM", "xterm")])
            .stdin(slave.try_clone().unwrap())
            .stdout(slave.try_clone().unwrap())
            .stderr(slave)
            .spawn()
            .unwrap();

        let keyboard = File::from(master);
        let screen = Arc::new(Mutex::new(String::new()));
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                shown
                    .lock()
                    .unwrap()
                    .push_str(&String::from_utf8_lossy(&bytes[..length]));
            }
        });
        Self {
            keyboard,
            screen,
            leader,
        }
    }

    pub fn press(&self, keys: &str) {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
    }

    /// Types a line, and waits for its echo so that the echo meets no later expectation.
    #[track_caller]
    pub fn enter(&self, line: &str) {
        self.press(&format!("{line}\n"));
        self.expect(line);
    }

    /// Waits for the text to be shown, and returns what came before it.
    #[track_caller]
    pub fn expect(&self, text: &str) -> String {
        wait_until(text, || self.screen.lock().unwrap().contains(text));
        let mut screen = self.screen.lock().unwrap();
        let (before, after) = screen
            .split_once(text)
            .map(|(a, b)| (a.into(), b.into()))
            .unwrap();
        *screen = after;
        before
    }

    #[track_caller]
    pub fn expect_prompt(&self) -> String {
        self.expect(PROMPT)
    }

    /// Waits for the shell's prompt, and checks the last command's exit code.
    #[track_caller]
    pub fn expect_exit(&self, code: i32) {
        self.expect_prompt();
        self.enter("echo code=$?.");
        self.expect(&format!("code={code}."));
        self.expect_prompt();
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the terminal shows: {:?}", self.screen.lock());
        }
        let _ = self.leader.kill();
        let _ = self.leader.wait();
    }
}
