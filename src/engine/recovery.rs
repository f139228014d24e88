//! What has been done about missed records: they were copied to a topic, read after a rewind, or given up.
//!
//! These are facts about offsets, and name no incident. They merge by union, in any order and any number of times, so
//! every process that has them comes to the same outcome.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::damage::Range;
use super::incident::{Incident, Kind};
use super::position::Position;
use crate::model::{Name, TopicId};

/// Of each sort, for one reader on one partition. Past this the oldest go.
const MAX_FACTS_A_PLACE: usize = 64;
/// Past this, the tenth of the places where nothing has happened for longest goes.
const MAX_FACTS: usize = 100_000;
const MAX_NAME_BYTES: usize = 1024;
pub const MAX_REASON_CHARS: usize = 500;

/// A reader's partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub cluster_id: Option<Name>,
    pub group: Option<Name>,
    /// Only for a reader with no known group.
    pub client_id: Option<Name>,
    pub topic: Option<Name>,
    pub partition: i32,
    pub topic_id: Option<TopicId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recovery {
    #[serde(flatten)]
    pub place: Place,
    #[serde(default)]
    pub copies: Vec<Copied>,
    #[serde(default)]
    pub rereads: Vec<Reread>,
    #[serde(default)]
    pub acceptances: Vec<Acceptance>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Copied {
    pub at: Timestamp,
    pub range: Range,
    pub target: Target,
}

/// Where copies lie, in the cluster of their originals.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Target {
    pub topic: Name,
    pub partition: i32,
    pub topic_id: Option<TopicId>,
    /// None of them lies below this. `None` if the range held no record, as after compaction.
    pub offset: Option<i64>,
}

/// The reader has consumed offsets that it had skipped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reread {
    pub at: Timestamp,
    pub range: Range,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acceptance {
    pub at: Timestamp,
    /// What is given up. A loss that has missed no record has none, and is known by its kind and offset.
    pub ranges: Vec<Range>,
    pub kind: Kind,
    pub offset: Option<i64>,
    pub reason: Name,
}

#[derive(Default)]
pub struct Recoveries {
    places: BTreeMap<Place, Arc<Recovery>>,
    /// By the topic and partition that hold copies, whose they are.
    by_target: BTreeMap<(Name, i32), BTreeSet<Place>>,
    facts: usize,
}

impl Place {
    pub fn of_incident(incident: &Incident) -> Self {
        let Incident { cluster_id, group, client_id, topic, partition, topic_id, .. } = incident;
        Self::new(cluster_id, (group, client_id), topic, *partition, *topic_id)
    }

    pub fn of_position(position: &Position) -> Self {
        let Position { cluster_id, group, client_id, topic, partition, topic_id, .. } = position;
        Self::new(cluster_id, (group, client_id), topic, *partition, *topic_id)
    }

    pub fn new(
        cluster_id: &Option<Name>,
        (group, client_id): (&Option<Name>, &Option<Name>),
        topic: &Option<Name>,
        partition: i32,
        topic_id: Option<TopicId>,
    ) -> Self {
        let client_id = client_id.clone().filter(|_| group.is_none());
        Self {
            cluster_id: cluster_id.clone(),
            group: group.clone(),
            client_id,
            topic: topic.clone(),
            partition,
            topic_id,
        }
    }

    /// A topic id that is not known may be any.
    pub fn is(&self, other: &Self) -> bool {
        self.names() == other.names() && may_be_same(self.topic_id, other.topic_id)
    }

    fn names(&self) -> ([&Option<Name>; 4], i32) {
        ([&self.cluster_id, &self.group, &self.client_id, &self.topic], self.partition)
    }
}

impl Recovery {
    /// Gives up all that `incident` has missed so far.
    pub fn accepting(incident: &Incident, reason: Name, at: Timestamp) -> Self {
        let Incident { kind, offset, damage, .. } = *incident;
        let acceptance = Acceptance { at, ranges: Range::union(damage.missed()), kind, offset, reason };
        Self { place: Place::of_incident(incident), acceptances: vec![acceptance], ..Self::default() }
    }

    /// Why it cannot be true, if it comes from outside. With this, the size of each fact is bounded.
    pub fn flaw(&self) -> Option<&'static str> {
        let targets = self.copies.iter().map(|it| &it.target);
        let mut names = self.place.names().0.into_iter().flatten().chain(targets.clone().map(|it| &it.topic));
        let is_too_long = |it: &Acceptance| it.reason.chars().count() > MAX_REASON_CHARS || it.ranges.len() > 2;
        match () {
            () if names.any(|name| name.len() > MAX_NAME_BYTES) => Some("a name is too long"),
            () if self.acceptances.iter().any(is_too_long) => Some("an acceptance is too long"),
            () if targets.filter_map(|it| it.offset).any(i64::is_negative) => Some("an offset is negative"),
            () => None,
        }
    }

    /// The ranges that are back, each with since when.
    pub fn back(&self) -> impl Iterator<Item = (Timestamp, Range)> {
        self.copies.iter().map(|it| (it.at, it.range)).chain(self.rereads.iter().map(|it| (it.at, it.range)))
    }

    fn times(&self) -> impl Iterator<Item = Timestamp> {
        self.back().map(|(at, _)| at).chain(self.acceptances.iter().map(|it| it.at))
    }

    fn merge(&mut self, other: &Self) {
        // A later report of one replay takes the place of the earlier.
        unite(&mut self.copies, &other.copies, |a, b| a.target == b.target && a.range.covers(b.range));
        unite(&mut self.rereads, &other.rereads, |a, b| a.range.covers(b.range));
        unite(&mut self.acceptances, &other.acceptances, |a, b| a == b);
    }
}

/// Keeps the facts that no other says all of, oldest first. Of two that say the same, the earlier stays.
fn unite<T: Clone + Ord>(own: &mut Vec<T>, others: &[T], says_all_of: impl Fn(&T, &T) -> bool) {
    let mut all = std::mem::take(own);
    all.extend(others.iter().rev().take(MAX_FACTS_A_PLACE).cloned());
    all.sort();
    for fact in all {
        if !own.iter().any(|kept| says_all_of(kept, &fact)) {
            own.retain(|kept| !says_all_of(&fact, kept));
            own.push(fact);
        }
    }
    own.drain(..own.len().saturating_sub(MAX_FACTS_A_PLACE));
}

fn may_be_same(a: Option<TopicId>, b: Option<TopicId>) -> bool {
    a.zip(b).is_none_or(|(a, b)| a == b)
}

impl Recoveries {
    /// Gives all that is then known of its place, if any of it is new.
    pub fn merge(&mut self, new: &Recovery) -> Option<Arc<Recovery>> {
        let blank = Recovery { place: new.place.clone(), ..Recovery::default() };
        let known = self.places.get(&new.place).map_or(&blank, |known| known);
        let mut merged = known.clone();
        merged.merge(new);
        if merged == *known {
            return None;
        }
        self.facts -= known.times().count();
        let merged = Arc::new(merged);
        self.insert(merged.clone());
        if self.facts > MAX_FACTS {
            let mut all = Vec::from_iter(std::mem::take(self).places.into_values());
            all.sort_by_cached_key(|recovery| recovery.times().max());
            all.drain(all.len().div_ceil(10)..).for_each(|recovery| self.insert(recovery));
        }
        Some(merged)
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Recovery>> {
        self.places.values()
    }

    pub fn at(&self, place: &Place) -> impl Iterator<Item = &Recovery> {
        let same_names = self.places.range(Place { topic_id: None, ..place.clone() }..);
        let same_names = same_names.take_while(|(own, _)| own.names() == place.names());
        same_names.filter(|(own, _)| own.is(place)).map(|(_, recovery)| &**recovery)
    }

    /// The copies that lie in the partition of `target`, each with the place that they were made for.
    pub fn copies_in(&self, target: &Place) -> impl Iterator<Item = (&Place, &Copied)> {
        let sources = target.topic.clone().and_then(|topic| self.by_target.get(&(topic, target.partition)));
        let sources = sources.into_iter().flatten().filter(|source| source.cluster_id == target.cluster_id);
        let copies = sources.filter_map(|source| self.places.get(source));
        copies.flat_map(|it| it.copies.iter().map(|copied| (&it.place, copied))).filter(|(_, copied)| {
            let Target { topic, partition, topic_id, .. } = &copied.target;
            (Some(topic), *partition) == (target.topic.as_ref(), target.partition)
                && may_be_same(*topic_id, target.topic_id)
        })
    }

    fn insert(&mut self, recovery: Arc<Recovery>) {
        for Copied { target, .. } in &recovery.copies {
            self.by_target.entry((target.topic.clone(), target.partition)).or_default().insert(recovery.place.clone());
        }
        self.facts += recovery.times().count();
        self.places.insert(recovery.place.clone(), recovery);
    }
}
