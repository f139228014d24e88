//! `check`: audits a cluster for the causes of lost offsets.
//!
//! [`survey`] asks the brokers. The other files judge its result, and do no I/O.

mod commits;
mod offsets_topic;
mod streams;
mod survey;
#[cfg(test)]
mod tests;
mod topics;

use std::cmp::Reverse;

use serde::Serialize;
use survey::Survey;

use crate::client::{Client, Error};
use crate::engine::Severity;
use crate::model::Name;
use crate::report::words::quoted;

const OFFSETS_TOPIC: &str = "__consumer_offsets";

#[derive(Serialize)]
pub struct Report {
    pub cluster_id: Option<Name>,
    pub brokers: usize,
    pub topics: usize,
    pub groups: usize,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// What could not be looked at, and why.
    pub unchecked: Vec<String>,
}

#[derive(Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub kind: &'static str,
    pub group: Option<Name>,
    pub topics: Vec<Name>,
    pub summary: String,
    pub remedy: String,
    /// Carries out the remedy.
    pub command: Option<String>,
}

/// `bootstrap` is for the commands that it suggests.
pub async fn audit(client: &Client, bootstrap: &str) -> Result<Report, Error> {
    let survey = Survey::take(client).await?;
    let tools = Tools { bootstrap: quoted(bootstrap) };
    let judges = [offsets_topic::judge, topics::judge, commits::judge];
    let mut findings: Vec<Finding> = judges.iter().flat_map(|judge| judge(&survey, &tools)).collect();
    findings.sort_by_key(|finding| Reverse(finding.severity));
    Ok(Report {
        brokers: survey.metadata.brokers.len(),
        topics: survey.metadata.topics.values().flatten().count(),
        groups: survey.commits.len(),
        findings,
        unchecked: survey.gaps.lines(),
        cluster_id: survey.metadata.cluster_id,
    })
}

/// Writes commands for Kafka's own tools.
struct Tools {
    bootstrap: String,
}

impl Tools {
    fn configure(&self, topic: &str, setting: &str) -> String {
        let (bootstrap, topic) = (&self.bootstrap, quoted(topic));
        format!("kafka-configs.sh --bootstrap-server {bootstrap} --alter --topic {topic} --add-config {setting}")
    }

    fn reset(&self, group: &str, topic: &str, partitions: impl Iterator<Item = i32>, to: &str) -> String {
        let partitions = partitions.map(|partition| partition.to_string()).collect::<Vec<_>>().join(",");
        let (bootstrap, group, topic) = (&self.bootstrap, quoted(group), quoted(&format!("{topic}:{partitions}")));
        format!(
            "kafka-consumer-groups.sh --bootstrap-server {bootstrap} --group {group} --topic {topic} \
             --reset-offsets {to} --execute"
        )
    }
}
