//! `leasehold status`: shows who holds and who waits, once or every second.

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Args;
use leasehold::{Client, ErrorKind, LockStatus, Ticket};

use crate::context::Context;
use crate::exit::{Exit, Failure, Outcome};
use crate::{duration, output};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[J";
const HEADER: [&str; 9] = [
    "LOCK", "STATE", "MODE", "HOST", "PID", "AGE", "EXPIRES", "TOKEN", "LABEL",
];

/// Show the holders and waiters of one lock, or of all
#[derive(Args)]
pub struct Status {
    /// The lock's name [default: every lock that is in use]
    name: Option<String>,

    /// Print one line of JSON
    #[arg(long)]
    json: bool,

    /// Print it again every second, until interrupted
    #[arg(long)]
    watch: bool,
}

impl Status {
    pub async fn execute(self, context: &Context) -> Outcome {
        let client = context.client().await?;
        if self.watch {
            return self.keep_showing(client).await;
        }
        self.show(&self.read(client).await?)?;
        Ok(Exit::SUCCESS)
    }

    async fn keep_showing(&self, client: &Client) -> Outcome {
        loop {
            let locks = self.read(client).await;
            if !self.json {
                if io::stdout().is_terminal() {
                    output::write(CLEAR_SCREEN)?;
                }
                output::line(jiff::ZonedDateTime::now().strftime("%F %T %Z"))?;
            }
            match locks {
                Ok(locks) => self.show(&locks)?,
                // An outage is when people watch, so it must not end the watching.
                Err(error) if error.kind() == ErrorKind::Unavailable => output::warn(error),
                Err(error) => return Err(error.into()),
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    async fn read(&self, client: &Client) -> leasehold::Result<Vec<LockStatus>> {
        match &self.name {
            Some(name) => Ok(vec![client.status(name).await?]),
            None => client.locks().await,
        }
    }

    fn show(&self, locks: &[LockStatus]) -> Result<(), Failure> {
        if self.json {
            return match (&self.name, locks) {
                (Some(_), [lock]) => output::json(lock),
                _ => output::json(&locks),
            };
        }
        let rows: Vec<_> = locks.iter().flat_map(rows).collect();
        match &self.name {
            _ if !rows.is_empty() => output::table(HEADER, rows)?,
            Some(name) => output::line(format_args!("lock {name:?} is free"))?,
            None => output::line("no lock is in use")?,
        }
        for LockStatus {
            name, more_waiters, ..
        } in locks
        {
            if *more_waiters > 0 {
                output::line(format_args!("{more_waiters} more wait for lock {name:?}"))?;
            }
        }
        Ok(())
    }
}

/// The holders, then the waiters in their order.
fn rows(lock: &LockStatus) -> impl Iterator<Item = [String; HEADER.len()]> {
    let holders = lock.holders.iter().map(|holder| {
        let state = match holder {
            Ticket { foreign: true, .. } => "foreign",
            Ticket { evicted: true, .. } => "evicted",
            _ => "holding",
        };
        row(&lock.name, state.into(), holder)
    });
    let waiters = lock.waiters.iter().zip(1..);
    holders
        .chain(waiters.map(|(waiter, place)| row(&lock.name, format!("waiting#{place}"), waiter)))
}

fn row(name: &str, state: String, ticket: &Ticket) -> [String; HEADER.len()] {
    // Of another kind of client's lock, the store knows only when it expires.
    let if_ours = |cell: String| if ticket.foreign { "-".into() } else { cell };
    [
        name.into(),
        state,
        ticket.mode.to_string(),
        if_ours(ticket.host.clone()),
        if_ours(ticket.pid.to_string()),
        if_ours(duration::brief(ticket.age)),
        duration::brief(ticket.expires_in),
        ticket.token.map_or("-".into(), |token| token.to_string()),
        ticket.label.clone(),
    ]
}
