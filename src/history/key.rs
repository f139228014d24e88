//! What makes two positions the same one at different times.

use crate::engine::{PackedPosition, Position};
use crate::model::{Name, TopicRef};

/// More than a hub holds in 4 GiB. Past this, a reader of history drops the tenth that has been idle longest.
pub const MAX_POSITIONS: usize = 4_000_000;

/// Sorts a group's positions together.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub reader: Reader,
    pub cluster_id: Option<Name>,
    pub topic: TopicRef,
    pub partition: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Reader {
    Group(Name),
    Client(Option<Name>),
}

impl Key {
    pub fn of(position: &Position) -> Self {
        Self {
            reader: position.group.clone().map_or_else(|| Reader::Client(position.client_id.clone()), Reader::Group),
            cluster_id: position.cluster_id.clone(),
            topic: position.topic.clone().map_or(TopicRef::Id(position.topic_id.unwrap_or_default()), TopicRef::Name),
            partition: position.partition,
        }
    }

    /// Sorts before every other key of `reader`.
    pub fn first_of(reader: Reader) -> Self {
        Self { reader, cluster_id: None, topic: TopicRef::Name("".into()), partition: i32::MIN }
    }

    /// The keys that `position` had before a Metadata reply named its cluster and its topic.
    pub fn earlier_names(position: &Position) -> impl Iterator<Item = Self> {
        let own = Self::of(position);
        let by_id = position.topic_id.map(|id| Self { topic: TopicRef::Id(id), ..own.clone() });
        let unplaced = |key: &Self| Self { cluster_id: None, ..key.clone() };
        [Some(unplaced(&own)), by_id.as_ref().map(unplaced), by_id].into_iter().flatten().filter(move |key| *key != own)
    }
}

/// The keys to drop once there are more than [`MAX_POSITIONS`].
pub fn idlest<'a>(positions: impl Iterator<Item = &'a PackedPosition>) -> Vec<Key> {
    let mut positions: Vec<_> = positions.collect();
    positions.sort_by_cached_key(|position| (position.assigned, position.unpack().active_at()));
    positions.into_iter().take(MAX_POSITIONS / 10).map(|position| Key::of(&position.unpack())).collect()
}
