//! Judges the settings of all topics.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Finding, OFFSETS_TOPIC, Severity, Survey, Tools, streams};
use crate::model::Name;
use crate::report::words::{list, roughly};

pub fn judge(survey: &Survey, tools: &Tools) -> Vec<Finding> {
    [unclean_election(survey, tools), offsets_retention(survey)].into_iter().flatten().collect()
}

fn unclean_election(survey: &Survey, tools: &Tools) -> Option<Finding> {
    let allowing =
        survey.topic_configs.iter().filter(|(_, config)| config.get("unclean.leader.election.enable") == Some(true));
    let topics: Vec<Name> = allowing.map(|(topic, _)| topic.clone()).collect();
    let offsets_topic = topics.iter().find(|topic| &***topic == OFFSETS_TOPIC);
    let command = tools.configure(offsets_topic.or(topics.first())?, "unclean.leader.election.enable=false");
    Some(Finding {
        severity: if offsets_topic.is_some() { Severity::Critical } else { Severity::Warning },
        kind: "unclean_election",
        group: None,
        summary: format!(
            "Unclean leader election is allowed on {}. A replica that is behind may take over, and \
             the end of the log is then lost.",
            list(&topics)
        ),
        remedy: "Turn it off in the brokers' settings, and on each topic that sets it:".to_owned(),
        command: Some(command),
        topics,
    })
}

fn offsets_retention(survey: &Survey) -> Option<Finding> {
    let offsets_last = Duration::from_secs(u64::from(survey.broker_setting("offsets.retention.minutes")?) * 60);
    let readings =
        survey.commits.iter().flat_map(|(group, commits)| commits.keys().map(move |each| (&each.topic, group)));
    // With its offsets gone, Streams starts where it last purged.
    let read: BTreeSet<&Name> =
        readings.filter(|(topic, group)| !streams::is_purged_by(topic, group)).map(|(topic, _)| topic).collect();
    // Most compacted topics hold some tool's state, and are read without a group.
    let outlasts = |topic: &&Name| {
        survey.retention(topic).is_some_and(|retention| {
            let is_for_groups = (retention.deletes && !streams::is_internal(topic)) || read.contains(topic);
            is_for_groups && retention.after.is_none_or(|after| after > offsets_last)
        })
    };
    let topics: Vec<Name> =
        survey.topic_configs.keys().filter(|topic| !topic.starts_with("__")).filter(outlasts).cloned().collect();
    let kept = |topic: &Name| survey.retention(topic).and_then(|retention| retention.after);
    let described =
        topics.iter().map(|topic| format!("{topic} ({})", kept(topic).map_or("no time limit".into(), roughly)));
    let longest = topics.iter().map(|topic| kept(topic).unwrap_or(Duration::MAX)).max()?;
    let enough = match i32::try_from(longest.as_secs().div_ceil(60)) {
        Ok(minutes) => format!("at least {minutes}"),
        Err(_) => "more than the longest time for which a group may stop".to_owned(),
    };
    Some(Finding {
        severity: Severity::Warning,
        kind: "offsets_retention",
        group: None,
        summary: format!(
            "The offsets of a stopped group expire after {}, sooner than the records of {}. \
             It then skips its backlog or reads everything again.",
            roughly(offsets_last),
            list(described)
        ),
        remedy: format!("Set offsets.retention.minutes to {enough} on every broker; it takes a restart."),
        command: None,
        topics,
    })
}
