//! The gauges of the positions that are assigned: for each partition, or summed up for each topic.

use std::fmt;

use jiff::Timestamp;

use super::{family, joined};
use crate::config::Gauges;
use crate::engine::{Attribution, Labels, OwnLabels, PackedPosition, Position, Rules};
use crate::output::Views;
use crate::output::exposition::{Exposition, Family};

/// Seven series each. More would harm the Prometheus that scrapes them, and with it the alerts.
const MAX_POSITIONS_BY_PARTITION: usize = 125_000;

/// Offsets are written in full, although Prometheus will round those beyond 2^53.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Value {
    Whole(i64),
    Millis(i64),
}

struct Gauge {
    family: Family,
    read: fn(&Position, Timestamp) -> Option<Value>,
    /// What two partitions come to. Offsets of different partitions come to nothing.
    fold: Option<fn(Value, Value) -> Value>,
}

const GAUGES: [Gauge; 7] = [
    Gauge {
        family: family(
            "offsetwatch_committed_offset",
            "The offset that the coordinator last acknowledged or reported.",
        ),
        read: |p, _| p.committed_offset.map(Value::Whole),
        fold: None,
    },
    Gauge {
        family: family("offsetwatch_fetch_offset", "The offset that the reader last asked for."),
        read: |p, _| p.fetch_offset.map(Value::Whole),
        fold: None,
    },
    Gauge {
        family: family("offsetwatch_lag", "Offsets from the commit, or the read offset, to the end of the log."),
        read: |p, _| p.lag.map(Value::Whole),
        fold: Some(|(Value::Whole(a) | Value::Millis(a)), (Value::Whole(b) | Value::Millis(b))| {
            Value::Whole(a.saturating_add(b))
        }),
    },
    Gauge {
        family: family("offsetwatch_lag_seconds", "The age of the batch that holds the committed offset."),
        read: |p, now| p.lag_seconds(now).map(|seconds| Value::Millis((seconds * 1000.0).round() as i64)),
        fold: Some(Ord::max),
    },
    Gauge {
        family: family("offsetwatch_retention_margin", "The commit less the log start."),
        read: |p, _| p.retention_margin().map(Value::Whole),
        fold: Some(Ord::min),
    },
    Gauge {
        family: family("offsetwatch_commit_age_seconds", "Time since the commit was last seen."),
        read: |p, now| age(p.committed_at, now),
        fold: Some(Ord::max),
    },
    Gauge {
        family: family("offsetwatch_bounds_age_seconds", "Time since an end of the log was last seen."),
        read: |p, now| age(p.bounds_seen_at, now),
        fold: Some(Ord::max),
    },
];

/// Gives the labels of every group and topic that has an assigned position.
pub fn write(out: &mut Exposition, views: &Views) -> Vec<Labels> {
    let (now, mut positions) = (Timestamp::now(), views.positions(|position| position.assigned));
    let groupless = positions.split_mut(|position| position.group.is_some());
    groupless.for_each(|all| all.sort_by(|a, b| (&a.cluster_id, &a.client_id).cmp(&(&b.cluster_id, &b.client_id))));
    // Two clusters whose ids are not known yet must not give one series twice.
    positions.dedup_by(|a, b| has_same_labels(a, b) && a.partition == b.partition);
    let is_by_topic = match views.gauges {
        Gauges::Auto => positions.len() > MAX_POSITIONS_BY_PARTITION,
        chosen => chosen == Gauges::Topic,
    };
    let read = |position: &PackedPosition| {
        let position = position.unpack();
        (position.partition, GAUGES.each_ref().map(|gauge| (gauge.read)(&position, now)))
    };
    let topics = Vec::from_iter(positions.chunk_by(has_same_labels).map(|same| {
        let (first, rows) = (same[0].unpack(), same.iter().map(read));
        let rows = if is_by_topic { Vec::from_iter(rows.reduce(fold)) } else { rows.collect() };
        (Labels::on(&first), own_labels(&first, &views.rules), rows)
    }));
    for (index, Gauge { family, fold, .. }) in GAUGES.iter().enumerate() {
        for (labels, own, rows) in &topics {
            let Some(labels) = own.as_ref().map(|own| joined(&labels.pairs(), &[], own)) else { continue };
            let samples = rows.iter().filter_map(|(partition, values)| Some((*partition, values[index]?)));
            match is_by_topic {
                false => out.samples(family, (&labels, "partition"), samples),
                true => samples.filter(|_| fold.is_some()).for_each(|(_, value)| out.sample(family, &labels, value)),
            }
        }
    }
    topics.into_iter().map(|(labels, ..)| labels).collect()
}

/// A partition, and its value for each of the gauges.
type Row = (i32, [Option<Value>; GAUGES.len()]);

fn fold((partition, a): Row, (_, b): Row) -> Row {
    (partition, std::array::from_fn(|index| a[index].into_iter().chain(b[index]).reduce(GAUGES[index].fold?)))
}

/// `None` if its topic has no name yet, or its reader has none. One that has no group goes by its client id.
fn own_labels(Position { group, client_id, attribution, topic, .. }: &Position, rules: &Rules) -> Option<OwnLabels> {
    let mut own = rules.of(group.as_ref(), client_id.as_ref()).labels;
    if group.is_none() {
        let client_id = client_id.clone().filter(|id| !id.is_empty() && *attribution == Attribution::Unknown)?;
        own.insert("client_id".into(), client_id);
    }
    topic.is_some().then_some(own)
}

fn has_same_labels(a: &PackedPosition, b: &PackedPosition) -> bool {
    (&a.cluster_id, &a.group, &a.topic) == (&b.cluster_id, &b.group, &b.topic)
        && (a.group.is_some() || a.client_id == b.client_id)
}

fn age(time: Option<Timestamp>, now: Timestamp) -> Option<Value> {
    time.map(|time| Value::Millis((now.as_millisecond() - time.as_millisecond()).max(0)))
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Whole(value) => value.fmt(out),
            Self::Millis(value) => (value as f64 / 1000.0).fmt(out),
        }
    }
}
