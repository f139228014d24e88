//! The names behind topic ids.

use std::collections::HashMap;

use super::run::TopicTag;
use crate::model::{Name, Time, Topic, TopicId, TopicRef};

#[derive(Default)]
pub struct Topics {
    /// Ids of deleted topics stay, since their readers go on using them for a while.
    names: HashMap<TopicId, Name>,
    current: HashMap<Name, Current>,
}

/// The topic that a name stands for now.
#[derive(Clone, Copy, Default)]
pub struct Current {
    pub id: Option<TopicId>,
    pub partitions: u32,
    /// When the name was first seen with this id.
    pub since: Time,
}

#[derive(PartialEq)]
pub enum Learned {
    Nothing,
    NewId,
    MorePartitions,
    /// The name had another id before.
    Recreated,
}

impl Current {
    pub fn tag(&self) -> TopicTag {
        self.id.map_or(0, tag_of)
    }
}

pub fn tag_of(id: TopicId) -> TopicTag {
    crc32c::crc32c(&id.0).max(1)
}

impl Topics {
    /// For one id, with a name of the greatest length.
    pub const BYTES_EACH: usize = 400;

    pub fn learn(&mut self, &Topic { ref name, id, partitions }: &Topic, at: Time) -> Learned {
        let is_known = self.names.insert(id, name.clone()).is_some();
        let new = Current { id: Some(id), partitions, since: at };
        match self.current.get_mut(name) {
            Some(current) if current.id == Some(id) => {
                let has_grown = current.partitions < partitions;
                current.partitions = current.partitions.max(partitions);
                if has_grown { Learned::MorePartitions } else { Learned::Nothing }
            }
            // A broker that lags, or a late record of the journal, may still give an old id.
            Some(current) if is_known || at < current.since => Learned::Nothing,
            Some(current) => {
                *current = new;
                Learned::Recreated
            }
            None => {
                self.current.insert(name.clone(), new);
                Learned::NewId
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.names.len() * Self::BYTES_EACH
    }

    pub fn retain(&mut self, is_used: impl Fn(&Name) -> bool) {
        self.current.retain(|name, _| is_used(name));
        self.names.retain(|id, name| self.current.get(name).is_some_and(|current| current.id == Some(*id)));
    }

    /// By name wherever that is known. `None` for the id of a topic whose name now belongs to another.
    pub fn resolve(&self, topic: &TopicRef) -> Option<TopicRef> {
        let TopicRef::Id(id) = topic else { return Some(topic.clone()) };
        let Some(name) = self.names.get(id) else { return Some(topic.clone()) };
        self.current.get(name).is_none_or(|current| current.id == Some(*id)).then(|| TopicRef::Name(name.clone()))
    }

    pub fn current(&self, topic: &TopicRef) -> Current {
        match topic {
            TopicRef::Id(id) => Current { id: Some(*id), ..Current::default() },
            TopicRef::Name(name) => self.current.get(name).copied().unwrap_or_default(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = Topic> {
        let topic =
            |(name, it): (&Name, &Current)| Some(Topic { name: name.clone(), id: it.id?, partitions: it.partitions });
        self.current.iter().filter_map(topic)
    }
}
