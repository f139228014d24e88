//! What an audit cannot vouch for, although no range shows it: partitions, times and logs that were not seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::collector::{Collector, Entry, Origin};
use super::{Gap, Partition};
use crate::engine::{Incident, Kind, Severity};
use crate::report::place;
use crate::report::words::{count, list};

/// A folder is written at every checkpoint. A log repeats an idle partition only once an hour.
const FOLDER_SILENCE: SignedDuration = SignedDuration::from_mins(5);
const LOG_SILENCE: SignedDuration = SignedDuration::from_mins(65);
/// A topic's size comes from the wire. Past this, unseen partitions are counted and not listed.
const MAX_UNSEEN: usize = 10_000;

/// The gaps, and a partition with no ranges for each that was never seen.
pub fn find(collector: &Collector, entries: &[Entry], incidents: &[Arc<Incident>]) -> (Vec<Gap>, Vec<Partition>) {
    let (missing, unseen) = unseen(entries);
    let never_seen = (missing > 0).then(|| {
        format!(
            "The group was never seen on {} ({}). A sidecar has only its own pod's: ask a hub, or give the logs of all pods.",
            count(missing, "partition"),
            list(unseen.iter().map(Partition::place))
        )
    });
    let overfull = collector.is_overfull || collector.rest.dropped > 0;
    let mut gaps = vec![
        ("partition_unseen", never_seen),
        ("read_elsewhere", read_elsewhere(collector, entries)),
        ("history_begins_later", begins_later(collector, entries)),
        ("history_ends_earlier", ends_earlier(collector)),
        ("ranges_dropped", dropped(collector, entries)),
        ("log_replaced", replaced(collector, entries, incidents)),
        (
            "limit",
            overfull.then(|| "There are too many partitions or incidents; narrow the audit to a topic.".to_owned()),
        ),
    ];
    // In a period that history covers, no offsets is an answer. Otherwise it is only the lack of one.
    let is_empty =
        entries.iter().all(|entry| entry.partition.ranges.is_empty() && !entry.account.passage.reaches_back());
    if is_empty && gaps.iter().all(|(_, detail)| detail.is_none()) {
        gaps.push(("nothing_seen", Some("The group was not seen to pass any offset.".to_owned())));
    }
    (gaps.into_iter().filter_map(|(reason, detail)| Some(Gap { reason, detail: detail? })).collect(), unseen)
}

fn unseen(entries: &[Entry]) -> (usize, Vec<Partition>) {
    let mut topics: BTreeMap<_, (u32, BTreeSet<i32>)> = BTreeMap::new();
    for Entry { account, partition, .. } in entries {
        let (size, seen) = topics.entry((&partition.cluster_id, &partition.topic)).or_default();
        *size = account.partition_count.max(*size);
        seen.insert(partition.partition);
    }
    let (mut missing, mut unseen) = (0, Vec::new());
    for ((cluster_id, topic), (size, seen)) in topics {
        let all = 0..i32::try_from(size).unwrap_or(i32::MAX);
        missing += all.len() - seen.range(all.clone()).count();
        let room = MAX_UNSEEN - unseen.len();
        unseen.extend(all.filter(|partition| !seen.contains(partition)).take(room).map(|partition| Partition {
            cluster_id: cluster_id.clone(),
            topic: topic.clone(),
            partition,
            ranges: Vec::new(),
            is_pending: false,
        }));
    }
    (missing, unseen)
}

/// Nothing reports the commits of these. That matters while the group is at work on their topic, and for a period,
/// in which it would otherwise seem to have stood still.
fn read_elsewhere(collector: &Collector, entries: &[Entry]) -> Option<String> {
    let read = BTreeSet::from_iter(entries.iter().filter(|it| it.account.is_assigned()).map(|it| &it.partition.topic));
    let places = places(entries, |Entry { account, partition, .. }| {
        let is_known =
            collector.question.until.is_some_and(|until| account.passage.last.is_some_and(|it| until < it.at));
        let is_followed = account.standing.values().any(|standing| standing.is_assigned || standing.is_followed);
        (read.contains(&partition.topic) || collector.question.since.is_some()) && !is_known && !is_followed
    })?;
    Some(format!(
        "The group may have read on out of sight on {places}, where neither the probe nor polling follows its commit."
    ))
}

fn begins_later(collector: &Collector, entries: &[Entry]) -> Option<String> {
    let since = collector.question.since?;
    // A process that has let go of old commits still has their ranges, and the audit then covers all of those.
    let was_running = collector.origin == Origin::Process && collector.rest.watches().any(|watch| watch.since <= since);
    let is_late = |Entry { account, start, .. }: &Entry| {
        let is_forgotten = was_running && account.passage.first.is_some_and(|first| first.is_thinned);
        !account.passage.reaches_back() && *start > Some(0) && !account.is_from_beginning && !is_forgotten
    };
    let first = entries.iter().filter(|entry| is_late(entry)).filter_map(|entry| entry.account.first_seen).max()?;
    let hint = if collector.origin == Origin::Process { " A state folder or logs may reach further back." } else { "" };
    Some(format!(
        "History does not reach back to {since:.0} on {}; it covers them from {first:.0}.{hint}",
        places(entries, is_late)?
    ))
}

fn ends_earlier(Collector { question, origin, as_of, .. }: &Collector) -> Option<String> {
    let silence = match origin {
        Origin::Process => return None,
        Origin::Folder => FOLDER_SILENCE,
        Origin::Logs => LOG_SILENCE,
    };
    let (as_of, now) = ((*as_of)?, Timestamp::now());
    let until = question.until.or(question.since.map(|_| now))?.min(now);
    (Some(as_of) < question.since || until.duration_since(as_of) > silence)
        .then(|| format!("History ends at {as_of:.0}, and says nothing of the time from then until {until:.0}."))
}

fn dropped(collector: &Collector, entries: &[Entry]) -> Option<String> {
    let places = places(entries, |Entry { account, start, .. }| {
        let is_needed = !account.passage.reaches_back() && *start > Some(0);
        is_needed && account.statuses.has_lost_its_front()
    })?;
    let hint = if collector.origin == Origin::Process { " A state folder or logs may still have them." } else { "" };
    Some(format!("The oldest ranges of {places} are no longer kept.{hint}"))
}

/// Its offsets have been given to other records, and the ranges are about those.
fn replaced(collector: &Collector, entries: &[Entry], incidents: &[Arc<Incident>]) -> Option<String> {
    let question = &collector.question;
    let is_cut = |i: &&Arc<Incident>| match i.kind {
        Kind::TopicRecreated => true,
        Kind::LogTruncated => i.severity == Severity::Critical,
        _ => false,
    };
    let cuts = incidents.iter().filter(is_cut).filter(|incident| question.covers(incident.first_seen));
    let renewed = entries.iter().filter(|entry| entry.has_predecessor && !entry.account.passage.reaches_back());
    let places = BTreeSet::from_iter(cuts.map(|i| place(i)).chain(renewed.map(|entry| entry.partition.place())));
    (!places.is_empty()).then(|| {
        format!(
            "The log of {} was truncated or created anew, and the records that it had before are not accounted for.",
            list(&places)
        )
    })
}

fn places(entries: &[Entry], is_meant: impl Fn(&Entry) -> bool) -> Option<String> {
    Some(list(entries.iter().filter(|entry| is_meant(entry)).map(|entry| entry.partition.place())))
        .filter(|it| !it.is_empty())
}
