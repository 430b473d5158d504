//! Examines every node of a Redlock quorum, and counts the votes.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use humantime::format_duration;

use super::{Redlock, check_distinct};
use crate::protocol::doctor::Examined;
use crate::protocol::store::Doctor;
use crate::store::redis::Visit;
use crate::support::retry::after;
use crate::{Finding, Topic};

#[async_trait]
impl Doctor for Redlock {
    async fn examine(&self, prefix: &str, name: &str, timeout: Duration) -> Examined {
        let key = [prefix, name].concat();
        let visits = join_all(
            self.voters
                .iter()
                .map(|voter| voter.redis.visit_voter(&key, timeout)),
        );
        let (visits, votes) = tokio::join!(visits, self.count_votes(timeout));
        let mut findings = Visit::summary(visits);
        findings.extend(votes);
        findings.push(Topic::Notices.ok("Redlock has no queue: waiters poll, and one can starve"));
        Examined::with_trial(findings, name)
    }
}

impl Redlock {
    async fn count_votes(&self, timeout: Duration) -> Vec<Finding> {
        let topic = Topic::Topology;
        let runs = join_all(self.voters.iter().map(|voter| voter.run(after(timeout)))).await;
        let runs = self.voters.iter().zip(&runs);
        let mut findings = Vec::new();
        for (voter, run) in runs.clone() {
            let finding = match run {
                Ok(run) if run.uptime >= self.max_lease => continue,
                Ok(run) => topic.warning(
                    format_args!(
                        "it restarted {} ago, and has no vote until it has been up for max_lease",
                        format_duration(run.uptime)
                    ),
                    format_args!("wait {}", format_duration(self.max_lease - run.uptime)),
                ),
                Err(error) => topic.warning(
                    format_args!("it has no vote: {error}"),
                    "make sure that it is up and allows INFO",
                ),
            };
            findings.push(finding.at(&voter.address));
        }
        let (all, needed) = (self.voters.len(), self.quorum());
        let votes = all - findings.len();
        let count = format!("{votes} of {all} nodes can vote, and a lock needs {needed}");
        let ids = runs.filter_map(|(voter, run)| Some((&**voter, &*run.as_ref().ok()?.id)));
        findings.push(match check_distinct(ids) {
            Err(twins) => topic.danger(twins, "list each server once"),
            Ok(()) if votes > needed => topic.ok(format_args!(
                "{count}; that is safe while no node's clock jumps"
            )),
            Ok(()) => topic.warning(
                format_args!("{count}: there is none to spare"),
                "wait for nodes that have just started, and bring back any that are down",
            ),
        });
        findings
    }
}
