//! What someone about to restore an export must be told.

use std::collections::{BTreeMap, BTreeSet};

use super::Moment;
use crate::engine::{Kind, Position, State};
use crate::history::Latest;
use crate::model::{Name, TopicId};
use crate::recovery::plan::Row;
use crate::report::words::{count, list};

/// No topic has more, and a count from a damaged file must not make us list billions.
const MAX_PARTITIONS: i32 = 1_000_000;

/// Gives what the rows are known to lack, and other warnings.
pub fn about(rows: &[Row], now: &Latest, moment: &Moment) -> (Vec<String>, Vec<String>) {
    let unpacked = Vec::from_iter(now.positions().map(|sighted| sighted.position.unpack()));
    let positions = Vec::from_iter(&unpacked);
    let mut topics: BTreeMap<&Name, (Vec<&Row>, Vec<&Position>)> = BTreeMap::new();
    rows.iter().for_each(|row| topics.entry(&row.topic).or_default().0.push(row));
    for position in &positions {
        position.topic.iter().for_each(|topic| topics.entry(topic).or_default().1.push(position));
    }
    let (mut gaps, mut warnings) = (Vec::new(), Vec::new());
    for (topic, (rows, positions)) in &topics {
        let stated = positions.iter().filter_map(|position| i32::try_from(position.partition_count?).ok()).max();
        match missing(topic, rows, positions, stated) {
            None if stated.is_none() => {
                warnings.push(format!("this holds {} of {topic}, which may have more", count(rows.len(), "partition")))
            }
            gap => gaps.extend(gap),
        }
        warnings.extend(overtaken(topic, rows, positions));
    }
    gaps.extend(unnamed(&positions));
    warnings.extend(already_lost(now).filter(|_| matches!(moment, Moment::Now)));
    (gaps, warnings)
}

/// `stated` is the topic's number of partitions, if that was seen.
fn missing(topic: &str, rows: &[&Row], positions: &[&Position], stated: Option<i32>) -> Option<String> {
    let known: BTreeSet<i32> = rows.iter().map(|row| row.partition).collect();
    let highest = positions.iter().map(|position| position.partition).chain(known.last().copied()).max()?;
    let total = stated.unwrap_or(0).max(highest.saturating_add(1)).min(MAX_PARTITIONS);
    let missing = list((0..total).filter(|partition| !known.contains(partition)));
    let (known, at_least) = (known.len(), if stated.is_some() { "" } else { "at least " });
    (!missing.is_empty()).then(|| {
        format!(
            "this holds only {known} of {at_least}{total} partitions of {topic}, and lacks {missing}; \
             other instances may know those, and a restore leaves them as they are"
        )
    })
}

fn overtaken(topic: &str, rows: &[&Row], positions: &[&Position]) -> Option<String> {
    let starts: BTreeMap<i32, i64> =
        positions.iter().filter_map(|p| Some((p.partition, p.log_start_offset?))).collect();
    let below = rows.iter().filter_map(|row| {
        let start = starts.get(&row.partition).filter(|start| row.offset < **start)?;
        Some(format!("{topic}/{} ({}, and the log starts at {start})", row.partition, row.offset))
    });
    let below = list(below);
    (!below.is_empty()).then(|| format!("retention has overtaken {below}; raise such an offset before a restore"))
}

fn unnamed(positions: &[&Position]) -> Option<String> {
    let ids = |is_named: bool| -> BTreeSet<TopicId> {
        positions.iter().filter(|p| p.topic.is_some() == is_named).filter_map(|p| p.topic_id).collect()
    };
    let unnamed = list(ids(false).difference(&ids(true)));
    (!unnamed.is_empty()).then(|| format!("topics known only by their id are left out: {unnamed}"))
}

fn already_lost(now: &Latest) -> Option<String> {
    let loss = now.incidents().into_iter().find(|i| i.kind == Kind::OffsetLost && i.state == State::Open)?;
    Some(format!(
        "the group lost offsets at {:.0}, and may have committed since; for the lost ones add --before-incident {}",
        loss.first_seen, loss.id
    ))
}
