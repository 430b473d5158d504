//! `leasehold doctor`: prints what the library's check finds.

use clap::Args;
use leasehold::{Checkup, Finding, Health};

use crate::context::Context;
use crate::exit::{Exit, Failure, Outcome};
use crate::output;

/// Try the store, and say which guarantees hold there
///
/// It takes and releases a lock of its own, and changes no setting. It exits with 1 if the store
/// is unsafe for locks, and with the code of the failure if they do not work.
#[derive(Args)]
pub struct Doctor {
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub async fn execute(self, context: &Context) -> Outcome {
        let checkup = context.client().await?.checkup().await?;
        let shown = if self.json {
            output::json(&checkup)
        } else {
            show(&checkup)
        };
        // A reader that stops early must not turn a bad verdict into success.
        match checkup.error {
            Some(error) => Err(Failure::from(error)),
            None if !checkup.is_safe() => Ok(Exit::REFUSED),
            None => shown.map(|()| Exit::SUCCESS),
        }
    }
}

fn show(checkup: &Checkup) -> Result<(), Failure> {
    output::line(&checkup.store)?;
    let alike = |a: &Finding, b: &Finding| (a.topic, &a.message) == (b.topic, &b.message);
    for group in checkup.findings.chunk_by(alike) {
        let Finding {
            health,
            topic,
            message,
            remedy,
            ..
        } = &group[0];
        let nodes: Vec<_> = group
            .iter()
            .filter_map(|finding| finding.node.as_deref())
            .collect();
        let nodes = if nodes.is_empty() {
            String::new()
        } else {
            format!(" [{}]", nodes.join(", "))
        };
        output::line(format_args!(
            "{health:8} {:12} {message}{nodes}",
            topic.to_string().replace('_', " ")
        ))?;
        if let Some(remedy) = remedy {
            output::line(format_args!("{:21} -> {remedy}", ""))?;
        }
    }
    output::line(verdict(checkup))
}

fn verdict(checkup: &Checkup) -> &'static str {
    let has = |health| {
        checkup
            .findings
            .iter()
            .any(|finding| finding.health == health)
    };
    if has(Health::Failed) {
        "Locks do not work here."
    } else if !checkup.is_safe() {
        "This store is unsafe for locks."
    } else if has(Health::Unknown) {
        "Locks work here. Whether they are safe depends on what is unknown above."
    } else if has(Health::Warning) {
        "Locks are safe here, within the limits that the warnings give."
    } else {
        "Locks are safe here."
    }
}
