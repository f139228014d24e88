//! Copies are owed: a group that first starts past what `replay` has written has a loss, and not a fresh start.

use super::Cluster;
use crate::engine::ledger::{Account, Key, Status};
use crate::engine::recovery::{Place, Recoveries, Recovery};
use crate::model::{Row, Time, TopicRef};

impl Cluster {
    /// Has the accounts judged again on which `recovery` has a bearing.
    pub fn note_recovery(&mut self, Recovery { place, copies, .. }: &Recovery) {
        let targets = copies.iter().map(|it| (Some(&it.target.topic), it.target.partition));
        for (topic, partition) in targets.chain([(place.topic.as_ref(), place.partition)]) {
            let row = topic.map(|name| Row { topic: TopicRef::Name(name.clone()), partition, data: () });
            let keys = row.and_then(|row| self.ledger.partition(&row)).map(|it| self.ledger.keys_on(&it));
            keys.iter().flatten().for_each(|key| self.ledger.touch(key));
        }
    }

    pub(super) fn place_of(&self, key: &Key) -> Place {
        let client_id = key.reader.client_id().cloned();
        let (group, topic) = (key.reader.group().cloned(), key.partition.topic().cloned());
        let topic_id = self.ledger.topics.current(&key.partition.of).id;
        Place::new(&self.id, (&group, &client_id), &topic, key.partition.index, topic_id)
    }

    /// The first copy on the partition that is owed to this group: it was made for it, or nobody had read it before.
    pub(super) fn copies_from(&self, key: &Key, account: &Account, recoveries: &Recoveries) -> Option<i64> {
        let first = account.runs.iter().find(|run| run.is_reader());
        let began_at = first.filter(|_| !recoveries.is_empty() && account.settled.is_empty())?.began_at;
        let (group, place) = (key.reader.group()?, self.place_of(key));
        let has_read = |other: &Account, offset: i64| {
            let earlier = other.runs.iter().filter(|run| run.is_reader() && run.began_at < began_at);
            let read = earlier.filter_map(|run| Some(run.from..run.committed()?.min(run.sent)));
            let settled = other.settled.with_status(Status::Consumed).map(|it| it.from()..it.to());
            read.chain(settled).any(|range| range.contains(&offset))
        };
        let was_read = |offset| {
            let others = self.ledger.keys_on(&key.partition);
            others.iter().filter_map(|other| self.ledger.account(other)).any(|other| has_read(other, offset))
        };
        let recent = recoveries
            .copies_in(&place)
            .filter(|(_, it)| began_at.since(Time::from(it.at)) < self.settings.remember_for);
        let offsets = recent.filter_map(|(source, it)| Some((source, it.target.offset?)));
        offsets
            .filter(|(source, offset)| source.group.as_ref() == Some(group) || !was_read(*offset))
            .map(|(_, offset)| offset)
            .min()
    }
}
