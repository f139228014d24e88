//! Judges where each group's commits lie in their logs.

use std::collections::BTreeMap;

use super::survey::EXPIRING_PERCENT;
use super::{Finding, Severity, Survey, Tools, streams};
use crate::client::{Bounds, TopicPartition};
use crate::model::Name;
use crate::recovery::retention::Retention;
use crate::report::words::list;

/// A commit is close to the start of a log that is being trimmed while it lies in this much of it.
const CLOSE_PERCENT: i64 = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    BelowStart,
    /// One short of the log start, where a reader that had caught up stays if a transaction's marker was there.
    AtMarker {
        has_backlog: bool,
    },
    BeyondEnd,
    NearStart,
}

/// One finding for each group, topic and place.
pub fn judge(survey: &Survey, tools: &Tools) -> Vec<Finding> {
    let mut found: BTreeMap<_, BTreeMap<i32, String>> = BTreeMap::new();
    for (group, commits) in &survey.commits {
        for (partition, &commit) in commits {
            if let Some((place, detail)) = place(survey, group, partition, commit) {
                let detail = format!("{partition} ({detail})");
                found.entry((group, &partition.topic, place)).or_default().insert(partition.partition, detail);
            }
        }
    }
    found.into_iter().map(|((group, topic, place), details)| finding(group, topic, place, &details, tools)).collect()
}

fn place(survey: &Survey, group: &str, partition: &TopicPartition, commit: i64) -> Option<(Place, String)> {
    let Bounds { log_start: start, high_watermark: end, .. } = *survey.bounds.get(partition)?;
    let position = format!("commit {commit}, log {start} to {end}");
    let has_limit = |retention: Retention| retention.after.is_some() || retention.beyond_bytes.is_some();
    let is_trimmed = start > 0
        && survey.retention(&partition.topic).is_none_or(has_limit)
        && !streams::is_purged_by(&partition.topic, group);
    let is_expiring = survey.expiring_below.get(partition).is_some_and(|&young| commit < young);
    match commit {
        _ if commit == start - 1 && survey.may_have_markers => {
            Some((Place::AtMarker { has_backlog: start < end }, position))
        }
        _ if commit < start => Some((Place::BelowStart, position)),
        _ if commit > end => Some((Place::BeyondEnd, position)),
        // A reader that has caught up stays one short of the end when a transaction's marker is there.
        _ if end - commit <= 1 => None,
        _ if is_expiring => Some((Place::NearStart, format!("{position}, past {EXPIRING_PERCENT}% of retention.ms"))),
        _ if is_trimmed && (commit - start).saturating_mul(100 / CLOSE_PERCENT) < end - start => {
            Some((Place::NearStart, position))
        }
        _ => None,
    }
}

fn finding(group: &Name, topic: &Name, place: Place, details: &BTreeMap<i32, String>, tools: &Tools) -> Finding {
    let reset = |to| Some(tools.reset(group, topic, details.keys().copied(), to));
    let partitions = list(details.values());
    let (severity, kind, summary, remedy, command) = match place {
        Place::BelowStart => (
            Severity::Critical,
            "commit_below_log_start",
            format!(
                "{group} has committed below the log start on {partitions}. What lay between is deleted, and \
                 with auto.offset.reset=latest it will skip the rest too."
            ),
            "To read all that is left, stop the group and move it to the start:",
            reset("--to-earliest"),
        ),
        Place::AtMarker { has_backlog } => (
            if has_backlog { Severity::Warning } else { Severity::Info },
            "commit_just_below_log_start",
            format!(
                "{group} has committed one offset below the log start on {partitions}. If the topic is written in \
                 transactions, that offset was a marker, and no record is lost. But the group will reset when it \
                 starts, and with auto.offset.reset=latest it then skips {}.",
                if has_backlog { "the records that are waiting" } else { "whatever is written before then" }
            ),
            "A running group needs nothing. Move a stopped one to the start:",
            reset("--to-earliest"),
        ),
        Place::BeyondEnd => (
            Severity::Critical,
            "commit_beyond_log_end",
            format!(
                "{group} has committed beyond the log end on {partitions}. It will reset when it starts, or \
                 skip new records once the log has grown that far."
            ),
            "The log was cut short, or the commit is wrong. Stop the group and choose where it goes on; \
             to miss nothing:",
            reset("--to-earliest"),
        ),
        Place::NearStart => (
            Severity::Warning,
            "commit_near_log_start",
            format!(
                "{group} is close to the log start on {partitions}. Retention may soon delete records \
                 that it has not read."
            ),
            "Start the group or speed it up, and raise the topic's retention.ms and retention.bytes until \
             it has caught up. Delete the group if it is no longer used.",
            None,
        ),
    };
    Finding {
        severity,
        kind,
        group: Some(group.clone()),
        topics: vec![topic.clone()],
        summary,
        remedy: remedy.to_owned(),
        command,
    }
}
