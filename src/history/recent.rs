//! Commits that later ones have replaced, in memory, so that `export --url` can look back.

use std::collections::VecDeque;

use super::key::{Key, Reader};
use crate::engine::Position;
use crate::model::{Name, Time, TopicId};

/// Some 55,000 commits: five hours of 100 busy partitions, at the default interval.
const MAX_BYTES: usize = 6 << 20;

/// The part of a position that an export needs.
#[derive(Clone)]
pub struct Commit {
    pub offset: i64,
    /// The default if it is not known.
    at: Time,
    leader_epoch: i32,
    metadata: Option<Name>,
}

impl Commit {
    pub fn of(position: &Position) -> Option<Self> {
        Some(Self {
            offset: position.committed_offset?,
            at: position.committed_by().map(Time::from).unwrap_or_default(),
            leader_epoch: position.committed_leader_epoch.unwrap_or(-1),
            metadata: position.committed_metadata.clone(),
        })
    }

    pub fn into_position(self, key: &Key, group: &Name, topic_id: Option<TopicId>) -> Position {
        Position {
            cluster_id: key.cluster_id.clone(),
            group: Some(group.clone()),
            topic: key.topic.name().cloned(),
            topic_id,
            partition: key.partition,
            committed_offset: Some(self.offset),
            committed_at: (self.at != Time::default()).then(|| self.at.into()),
            committed_leader_epoch: Some(self.leader_epoch).filter(|epoch| *epoch >= 0),
            committed_metadata: self.metadata,
            ..Position::default()
        }
    }

    /// A long name may have no other holder by now.
    fn bytes(&self, key: &Key) -> usize {
        let group = if let Reader::Group(group) = &key.reader { group.len().saturating_sub(64) } else { 0 };
        size_of::<(Key, Option<TopicId>, Self)>() + self.metadata.as_ref().map_or(0, |metadata| metadata.len()) + group
    }
}

#[derive(Default)]
pub struct Recent {
    commits: VecDeque<(Key, Option<TopicId>, Commit)>,
    bytes: usize,
    pub has_dropped: bool,
}

impl Recent {
    pub fn push(&mut self, key: Key, topic_id: Option<TopicId>, commit: Commit) {
        // A ring comes to touch all of its room, so doubling that would cost megabytes.
        if self.commits.len() == self.commits.capacity() {
            self.commits.reserve_exact(1 + self.commits.len() / 16);
        }
        self.bytes += commit.bytes(&key);
        self.commits.push_back((key, topic_id, commit));
        while self.bytes > MAX_BYTES
            && let Some((key, _, oldest)) = self.commits.pop_front()
        {
            (self.bytes, self.has_dropped) = (self.bytes - oldest.bytes(&key), true);
        }
    }

    /// Oldest first.
    pub fn of(&self, group: &Name) -> impl Iterator<Item = Position> {
        let own =
            self.commits.iter().filter(move |(key, ..)| matches!(&key.reader, Reader::Group(own) if own == group));
        own.map(|(key, topic_id, commit)| commit.clone().into_position(key, group, *topic_id))
    }
}
