//! The logs that somebody reads, by topic and partition.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::key::{Key, Partition};
use super::log::Log;
use crate::model::{Name, TopicRef};

/// With their places in the tables. A topic's name is counted with its readers' positions.
const LOG_BYTES: usize = size_of::<Log>() + 40;
const TOPIC_BYTES: usize = 350;

#[derive(Default)]
pub struct Logs {
    /// None is empty.
    topics: HashMap<Arc<TopicRef>, BTreeMap<i32, Box<Log>>>,
    len: usize,
}

impl Logs {
    /// The most that one more reader adds.
    pub const BYTES_EACH: usize = LOG_BYTES + TOPIC_BYTES;

    /// With the topic that its other partitions have.
    pub fn partition(&self, topic: &TopicRef, index: i32) -> Partition {
        let of = self.topics.get_key_value(topic).map_or_else(|| Arc::new(topic.clone()), |(known, _)| known.clone());
        Partition { of, index }
    }

    pub fn get(&self, partition: &Partition) -> Option<&Log> {
        self.topics.get(&partition.of)?.get(&partition.index).map(|log| &**log)
    }

    pub fn get_mut(&mut self, partition: &Partition) -> Option<&mut Log> {
        self.topics.get_mut(&partition.of)?.get_mut(&partition.index).map(|log| &mut **log)
    }

    /// The caller gives a new one its first reader.
    pub fn get_or_add(&mut self, partition: &Partition) -> (Partition, &mut Log) {
        let topic = self.topics.entry(partition.of.clone());
        let partition = Partition { of: topic.key().clone(), index: partition.index };
        let log = topic.or_default().entry(partition.index).or_insert_with(|| (self.len += 1, Box::default()).1);
        (partition, log)
    }

    /// A log goes with its last reader.
    pub fn remove_reader(&mut self, Key { reader, partition }: &Key) {
        let Some(logs) = self.topics.get_mut(&partition.of) else { return };
        let Some(log) = logs.get_mut(&partition.index) else { return };
        log.readers.retain(|other| other != reader);
        if log.readers.is_empty() {
            logs.remove(&partition.index);
            self.len -= 1;
        }
        if logs.is_empty() {
            self.topics.remove(&partition.of);
        }
    }

    pub fn partitions_of(&self, topic: &TopicRef) -> Vec<Partition> {
        let Some((of, logs)) = self.topics.get_key_value(topic) else { return Vec::new() };
        logs.keys().map(|&index| Partition { of: of.clone(), index }).collect()
    }

    pub fn topics(&self) -> impl Iterator<Item = &Name> {
        self.topics.keys().filter_map(|topic| topic.name())
    }

    pub fn bytes(&self) -> usize {
        self.len * LOG_BYTES + self.topics.len() * TOPIC_BYTES
    }
}
