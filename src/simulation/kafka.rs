//! One topic, and the coordinator of one group.

use std::collections::BTreeMap;

use crate::conversation::{Listed, ListedAs};
use crate::engine::{Answers, Assigned, Questions};
use crate::model::{Committed, ErrorCode, Row, Time, Timeline, Topic, TopicId, TopicRef};
use crate::wire::fetch::{Answer, Bounds, Records};

pub const CLUSTER: &str = "simulated";
pub const GROUP: &str = "billing";
pub const TOPIC: &str = "orders";

#[derive(Default)]
pub struct Kafka {
    /// How often the topic has been created anew.
    pub incarnation: u8,
    pub logs: Vec<Log>,
    pub stored: Stored,
    /// What a replica of the coordinator that fell behind might hold.
    pub earlier: Vec<Stored>,
    pub has_members: bool,
    /// It also decides which broker is the coordinator.
    pub coordinator_epoch: i32,
}

#[derive(Clone, Default)]
pub struct Stored {
    /// Or the group's epoch.
    pub generation: i32,
    pub offsets: BTreeMap<usize, Committed>,
}

#[derive(Clone, Default)]
pub struct Log {
    pub start: i64,
    /// The leader epoch and the time of each record that it has ever held, but for those that were cut.
    pub records: Vec<(i32, i64)>,
    pub epoch: i32,
}

impl Log {
    pub fn end(&self) -> i64 {
        self.records.len() as i64
    }

    pub fn append(&mut self, count: usize, now: Time) {
        self.records.extend(std::iter::repeat_n((self.epoch, now.wall().as_millisecond()), count));
    }

    pub fn end_of_epoch(&self, epoch: i32) -> i64 {
        self.records.partition_point(|record| record.0 <= epoch) as i64
    }

    pub fn list(&self, what: ListedAs) -> Listed {
        Listed { what, offset: if what == ListedAs::LogStart { self.start } else { self.end() } }
    }

    pub fn fetch(&self, offset: i64, at_most: i64) -> Answer {
        if !(self.start..=self.end()).contains(&offset) {
            return Answer { error: ErrorCode(1), ..Answer::default() };
        }
        let (until, end) = (self.end().min(offset + at_most), Some(self.end()));
        let records = (offset < until).then(|| {
            let ((epoch, millis), mut timeline) = (self.records[until as usize - 1], Timeline::default());
            timeline.push(offset, until, millis);
            Records { next_offset: until, data_end: Some(until), last_epoch: Some(epoch), timeline }
        });
        let bounds = Bounds { log_start: Some(self.start), high_watermark: end, last_stable: end };
        Answer { bounds, records, ..Answer::default() }
    }
}

impl Kafka {
    pub fn topic(&self) -> Topic {
        Topic { name: TOPIC.into(), id: TopicId([self.incarnation + 1; 16]), partitions: self.logs.len() as u32 }
    }

    pub fn offset(&self, partition: usize) -> Option<i64> {
        self.stored.offsets.get(&partition).map(|committed| committed.offset)
    }

    pub fn commit(&mut self, offsets: &[(usize, Committed)]) {
        if offsets.iter().any(|(partition, committed)| self.offset(*partition) != Some(committed.offset)) {
            self.earlier.push(self.stored.clone());
        }
        self.stored.offsets.extend(offsets.iter().cloned());
    }

    pub fn answer(&self, questions: &Questions, now: Time) -> Answers {
        let exists = |(_, partition): &(_, i32)| Some(*partition as usize).filter(|it| *it < self.logs.len());
        let ends = |partition: usize| {
            let all = [ListedAs::LogStart, ListedAs::LastStable, ListedAs::HighWatermark];
            all.map(|what| row(partition, self.logs[partition].list(what)))
        };
        let stored = |partition| row(partition, self.stored.offsets.get(&partition).cloned());
        let commits = questions.commits.iter();
        let assigned = if self.has_members { Assigned::Topics([TOPIC.into()].into()) } else { Assigned::NoMembers };
        Answers {
            shares: Vec::new(),
            path: questions.path.clone(),
            cluster_id: Some(CLUSTER.into()),
            requested_at: now,
            topics: vec![self.topic()],
            deleted_topics: Vec::new(),
            bounds: questions.bounds.iter().filter_map(exists).flat_map(ends).collect(),
            commits: commits.map(|(it, at)| (it.clone(), at.iter().filter_map(exists).map(stored).collect())).collect(),
            members: questions.members.iter().map(|group| (group.clone(), assigned.clone())).collect(),
            coordinator_epochs: vec![self.coordinator_epoch],
        }
    }
}

pub fn row<T>(partition: usize, data: T) -> Row<T> {
    Row { topic: TopicRef::Name(TOPIC.into()), partition: partition as i32, data }
}
