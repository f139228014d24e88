//! Groups with their lag and open incidents, and one group's partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::table::Content::{Name as Text, Number, Word};
use super::table::{column, render};
use super::{UNKNOWN, age, or_unknown, reader, short_duration, topic};
use crate::engine::{Incident, PackedPosition, Position, Severity, State};
use crate::history::{Latest, PositionAt};
use crate::model::Name;

/// A group in one cluster, or a client that reads without one.
#[derive(Default, Serialize)]
pub struct Group {
    pub cluster_id: Option<Name>,
    pub group: Option<Name>,
    /// Only for a client without a group.
    pub client_id: Option<Name>,
    pub topics: BTreeSet<Name>,
    pub partitions: usize,
    pub assigned: usize,
    /// Over the partitions on which it is known.
    pub lag: Option<i64>,
    pub lag_seconds: Option<f64>,
    pub committed_at: Option<Timestamp>,
    pub committed_before: Option<Timestamp>,
    pub open_incidents: Vec<OpenIncident>,
    #[serde(serialize_with = "show_each")]
    pub positions: Vec<Seen>,
}

/// A position, and the moment for which it is shown.
pub type Seen = (PackedPosition, Timestamp);

#[derive(Serialize)]
pub struct OpenIncident {
    pub id: Name,
    pub severity: Severity,
    pub topic: Option<Name>,
    pub partition: i32,
}

pub fn all(latest: &Latest) -> Vec<Group> {
    gather(latest.positions().map(|sighted| (sighted.position.clone(), sighted.at)), &latest.incidents())
}

/// `incidents` come with the most severe first.
pub fn gather(positions: impl Iterator<Item = Seen>, incidents: &[Arc<Incident>]) -> Vec<Group> {
    // Those without a group come last.
    let key = |cluster_id: &Option<Name>, group: &Option<Name>, client_id: &Option<Name>| {
        (group.clone().ok_or_else(|| client_id.clone()), cluster_id.clone())
    };
    let mut groups: BTreeMap<_, Group> = BTreeMap::new();
    for (p, at) in positions {
        groups.entry(key(&p.cluster_id, &p.group, &p.client_id)).or_default().add((p, at));
    }
    for i in incidents.iter().filter(|incident| incident.state == State::Open) {
        let open =
            OpenIncident { id: i.id.clone(), severity: i.severity, topic: i.topic.clone(), partition: i.partition };
        groups.entry(key(&i.cluster_id, &i.group, &i.client_id)).or_default().open_incidents.push(open);
    }
    let named = |((reader, cluster_id), group): ((Result<Name, Option<Name>>, _), Group)| Group {
        cluster_id,
        group: reader.clone().ok(),
        client_id: reader.err().flatten(),
        ..group
    };
    groups.into_iter().map(named).collect()
}

pub fn shown((position, at): &Seen) -> PositionAt {
    PositionAt::new(position.unpack().into(), *at)
}

fn show_each<S: Serializer>(positions: &[Seen], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(positions.iter().map(shown))
}

pub fn overview(groups: &[Group], width: Option<u16>) -> String {
    let mut columns = vec![
        column("GROUP", Text, 0, |g: &Group| reader(&g.group, &g.client_id)),
        column("TOPICS", Text, 3, |g: &Group| match (g.topics.first(), g.topics.len()) {
            (Some(first), count @ 2..) => format!("{first}+{}", count - 1),
            (only, _) => or_unknown(only),
        }),
        column("ASSIGNED", Number, 0, |g: &Group| format!("{}/{}", g.assigned, g.partitions)),
        column("LAG", Number, 0, |g: &Group| or_unknown(g.lag) + if g.is_lag_partial() { "+" } else { "" }),
        column("LAG-TIME", Number, 2, |g: &Group| lag_time(g.lag_seconds)),
        column("COMMIT-AGE", Number, 1, |g: &Group| commit_age(g.committed_at, g.committed_before)),
        column("INCIDENTS", Word, 0, |g: &Group| match g.open_incidents.first() {
            Some(worst) => {
                let count = g.open_incidents.iter().filter(|open| open.severity == worst.severity).count();
                format!("{count} {}", <&str>::from(worst.severity))
            }
            None => UNKNOWN.to_owned(),
        }),
    ];
    if groups.iter().any(|group| group.cluster_id != groups[0].cluster_id) {
        columns.push(column("CLUSTER", Text, 1, |g: &Group| or_unknown(g.cluster_id.as_ref())));
    }
    render(columns, groups, width)
}

/// The first columns have the names that `kafka-consumer-groups --describe` gives them.
pub fn describe(group: &Group, width: Option<u16>) -> String {
    // The most severe comes first, and must be the one that stays.
    let incidents: BTreeMap<_, _> =
        group.open_incidents.iter().rev().map(|i| ((&i.topic, i.partition), &i.id)).collect();
    let columns = vec![
        column("TOPIC", Text, 0, |row: &PositionAt| topic(&row.position.topic, row.position.topic_id)),
        column("PARTITION", Number, 0, |row: &PositionAt| row.position.partition.to_string()),
        column("CURRENT-OFFSET", Number, 0, |row: &PositionAt| or_unknown(row.position.committed_offset)),
        column("LOG-END-OFFSET", Number, 2, |row: &PositionAt| or_unknown(row.position.high_watermark)),
        column("LAG", Number, 0, |row: &PositionAt| or_unknown(row.position.lag)),
        column("LAG-TIME", Number, 5, |row: &PositionAt| lag_time(row.lag_seconds)),
        column("LOG-START", Number, 6, |row: &PositionAt| or_unknown(row.position.log_start_offset)),
        column("FETCHING", Number, 8, |row: &PositionAt| or_unknown(row.position.fetch_offset)),
        column("COMMIT-AGE", Number, 4, |row: &PositionAt| {
            commit_age(row.position.committed_at, row.position.committed_before)
        }),
        column("ASSIGNED", Word, 3, |row: &PositionAt| if row.position.assigned { "yes" } else { "no" }.to_owned()),
        column("CLIENT-ID", Text, 7, |row: &PositionAt| or_unknown(row.position.client_id.as_ref())),
        column("INCIDENT", Word, 1, |row: &PositionAt| {
            or_unknown(incidents.get(&(&row.position.topic, row.position.partition)))
        }),
    ];
    render(columns, &Vec::from_iter(group.positions.iter().map(shown)), width)
}

impl Group {
    fn add(&mut self, seen: Seen) {
        let PositionAt { position, lag_seconds } = shown(&seen);
        self.topics.extend(position.topic.clone());
        (self.partitions, self.assigned) = (self.partitions + 1, self.assigned + usize::from(position.assigned));
        self.lag = self.lag.into_iter().chain(position.lag).reduce(i64::saturating_add);
        self.lag_seconds = self.lag_seconds.into_iter().chain(lag_seconds).reduce(f64::max);
        self.committed_at = self.committed_at.max(position.committed_at);
        self.committed_before = self.committed_before.max(position.committed_before);
        crate::model::make_room(&mut self.positions);
        self.positions.push(seen);
    }

    pub fn each_position(&self) -> impl Iterator<Item = Position> {
        self.positions.iter().map(|(position, _)| position.unpack())
    }

    /// A sidecar has only its own pod's partitions.
    pub fn is_lag_partial(&self) -> bool {
        let (mut missing, mut is_unknown) = (BTreeMap::new(), false);
        for position in self.each_position() {
            let missing = missing.entry(position.topic).or_insert(position.partition_count.unwrap_or(0));
            (*missing, is_unknown) = (missing.saturating_sub(1), is_unknown || position.lag.is_none());
        }
        self.lag.is_some() && (missing.values().any(|count| *count > 0) || is_unknown)
    }

    pub fn cluster(&self) -> String {
        or_unknown(self.cluster_id.as_ref())
    }
}

/// Of a commit that was already there when it was first seen, only the least age is known.
fn commit_age(at: Option<Timestamp>, before: Option<Timestamp>) -> String {
    or_unknown(at.map(age).or(before.map(|before| format!(">{}", age(before)))))
}

pub fn lag_time(seconds: Option<f64>) -> String {
    or_unknown(seconds.map(|seconds| short_duration(seconds as i64)))
}
