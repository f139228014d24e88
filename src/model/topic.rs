//! The ways in which the wire names a topic and a partition.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Name;

/// Shown in base64, as Kafka's own tools show it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicId(pub [u8; 16]);

impl fmt::Display for TopicId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl Serialize for TopicId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TopicId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl FromStr for TopicId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| format!("`{text}` is no topic id"))
    }
}

/// A topic that exists, as Metadata describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topic {
    pub name: Name,
    pub id: TopicId,
    pub partitions: u32,
}

/// Older API versions carry a topic's name, newer ones only its id.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum TopicRef {
    Name(Name),
    Id(TopicId),
}

impl TopicRef {
    pub fn name(&self) -> Option<&Name> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }
}

impl Default for TopicRef {
    fn default() -> Self {
        Self::Id(TopicId::default())
    }
}

/// What a message says about one partition. `Row<()>` just names the partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Row<T = ()> {
    pub topic: TopicRef,
    pub partition: i32,
    pub data: T,
}

impl<T> Row<T> {
    /// The same partition with other data.
    pub fn with<U>(&self, data: U) -> Row<U> {
        Row { topic: self.topic.clone(), partition: self.partition, data }
    }

    pub fn key(&self) -> Row {
        self.with(())
    }
}
