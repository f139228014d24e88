//! What a source knows of skipped records: which a group is owed, and which are back already.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Wanted;
use crate::client::{Metadata, TopicPartition};
use crate::engine::{Copied, Place, Range, Recoveries, Recovery, Status};
use crate::history::Latest;
use crate::model::Name;

/// What is known of one range beyond this machine's own progress.
#[derive(Clone, Default)]
pub struct Known {
    /// Whose records they are. Copies are reported under each.
    pub places: Vec<Place>,
    /// Not to be delivered again.
    pub back: Vec<Range>,
    /// Those that a person has given up. It is no failure if retention has taken them.
    pub accepted: Vec<Range>,
    /// The first of the earlier copies in the target.
    pub copies_from: Option<i64>,
}

pub struct Owed {
    latest: Latest,
    recoveries: Recoveries,
}

impl Owed {
    pub fn new(latest: Latest, fresh: &[Arc<Recovery>]) -> Self {
        let mut recoveries = Recoveries::default();
        fresh.iter().for_each(|recovery| _ = recoveries.merge(recovery));
        Self { latest, recoveries }
    }

    pub fn knows(latest: &Latest, group: &Name) -> bool {
        latest.positions().any(|it| it.position.group.as_ref() == Some(group))
            || latest.incidents().iter().any(|it| it.group.as_ref() == Some(group))
    }

    /// Every range that `group` has skipped and not wholly got back, in any cluster. What lay in the log before its
    /// first start is not among them, unless the group is strict.
    pub fn of_group(&self, group: &Name) -> Vec<Wanted> {
        let mut all: BTreeMap<Place, [Vec<Range>; 2]> = BTreeMap::new();
        let mut add = |place: Place, skipped: Vec<Range>, back: Vec<Range>| {
            // One that knows the topic's id and one that does not are the same.
            let place = all.keys().find(|known| known.is(&place)).cloned().unwrap_or(place);
            all.entry(place).or_default().iter_mut().zip([skipped, back]).for_each(|(all, more)| all.extend(more));
        };
        for incident in
            self.latest.incidents().iter().filter(|it| it.group.as_ref() == Some(group) && it.needs_closing())
        {
            add(Place::of_incident(incident), Vec::from_iter(incident.damage.skipped), incident.recovered.clone());
        }
        for position in self.latest.positions().map(|it| &it.position).filter(|it| it.group.as_ref() == Some(group)) {
            let position = &position.unpack();
            // With what is recovered, a range keeps its start, by which this machine finds its own progress.
            let with = |status| position.ranges.with_status(status);
            let back = with(Status::Recovered).chain(with(Status::Consumed)).collect();
            add(Place::of_position(position), with(Status::Skipped).chain(with(Status::Recovered)).collect(), back);
        }
        let mut wanted = Vec::new();
        for (place, [skipped, back]) in all {
            let Some(topic) = &place.topic else { continue };
            let facts = Vec::from_iter(self.recoveries.at(&place));
            let back =
                Range::union(back.into_iter().chain(facts.iter().flat_map(|it| it.back()).map(|(_, range)| range)));
            let accepted = Range::union(facts.iter().flat_map(|it| &it.acceptances).flat_map(|it| it.ranges.clone()));
            let known = Known { places: vec![place.clone()], back, accepted, copies_from: None };
            let left = Range::union(skipped).into_iter().filter(|range| !range.without(&known.back).is_empty());
            wanted.extend(left.map(|range| Wanted {
                partition: TopicPartition::new(topic, place.partition),
                range: range.from()..range.to(),
                cluster_id: place.cluster_id.clone(),
                topic_id: place.topic_id,
                known: known.clone(),
            }));
        }
        wanted
    }

    /// Adds the copies of its range that `target` has already.
    pub fn note_copies(&self, wanted: &mut Wanted, target: &Name, metadata: &Metadata) {
        let range = Range::new(wanted.range.start, wanted.range.end);
        let facts = wanted.known.places.iter().flat_map(|place| self.recoveries.at(place));
        let is_of_range = |it: &&Copied| range.is_some_and(|range| range.overlap(it.range).is_some());
        let copies = facts.flat_map(|it| &it.copies).filter(|it| lies_in(it, target, metadata)).filter(is_of_range);
        for Copied { range, target, .. } in Vec::from_iter(copies) {
            wanted.known.back.push(*range);
            wanted.known.copies_from = wanted.known.copies_from.into_iter().chain(target.offset).min();
        }
    }

    /// The partition and the first offset of each earlier replay for `group` to `target`.
    pub fn copies_in(&self, target: &Name, group: &Name, metadata: &Metadata) -> Vec<(i32, i64)> {
        let is_own =
            |it: &&Arc<Recovery>| it.place.group.as_ref() == Some(group) && it.place.cluster_id == metadata.cluster_id;
        let copies = self.recoveries.all().filter(is_own).flat_map(|it| &it.copies);
        let copies = copies.filter(|it| lies_in(it, target, metadata));
        copies.filter_map(|it| Some((it.target.partition, it.target.offset?))).collect()
    }

    /// On each partition of `topic`, the first offset that `group` has skipped and not got back.
    pub fn first_skipped(&self, group: &Name, topic: &Name, metadata: &Metadata) -> BTreeMap<TopicPartition, i64> {
        let own =
            self.of_group(group).into_iter().filter(|it| it.partition.topic == *topic && it.identify(metadata).is_ok());
        own.rev().filter_map(|it| Some((it.partition.clone(), it.left().first()?.from()))).collect()
    }
}

fn lies_in(copied: &Copied, target: &Name, metadata: &Metadata) -> bool {
    copied.target.topic == *target && metadata.topic(target).is_ok_and(|topic| topic.id == copied.target.topic_id)
}
