//! What a position is filed under: a reader and a partition.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use wildmatch::WildMatch;

use crate::model::{Name, OWN_CLIENT_ID, Row, TopicRef};

/// Client ids that do not stand for one reader: the libraries' defaults, tools, and the readers of Kafka Streams that
/// only load its state.
static COMMON_CLIENT_IDS: LazyLock<Vec<WildMatch>> = LazyLock::new(|| {
    let ids = "rdkafka kcat sarama kgo kafkajs kafka-python-* aiokafka-* consumer-null-* consumer-? consumer-?? \
               console-consumer *-restore-consumer *-global-consumer";
    ids.split(' ').chain(["", OWN_CLIENT_ID]).map(WildMatch::new).collect()
});

/// The topic is shared by all who name it, and goes by its name wherever that is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Partition {
    pub of: Arc<TopicRef>,
    pub index: i32,
}

impl Partition {
    pub fn topic(&self) -> Option<&Name> {
        self.of.name()
    }

    pub fn row(&self) -> Row {
        Row { topic: TopicRef::clone(&self.of), partition: self.index, data: () }
    }
}

impl Ord for Partition {
    fn cmp(&self, other: &Self) -> Ordering {
        let topics = if Arc::ptr_eq(&self.of, &other.of) { Ordering::Equal } else { self.of.cmp(&other.of) };
        topics.then(self.index.cmp(&other.index))
    }
}

impl PartialOrd for Partition {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Reader {
    Group(Name),
    /// A client whose group is not known. The number tells apart those that read side by side under one id.
    Client(Arc<(Option<Name>, u32)>),
}

impl Reader {
    pub fn group(&self) -> Option<&Name> {
        match self {
            Self::Group(name) => Some(name),
            Self::Client(_) => None,
        }
    }

    pub fn client(client_id: Option<Name>, number: u32) -> Self {
        Self::Client(Arc::new((client_id, number)))
    }

    /// Only of one that has no group.
    pub fn client_id(&self) -> Option<&Name> {
        if let Self::Client(client) = self { client.0.as_ref() } else { None }
    }

    /// Its group's name, or else its client id.
    pub fn name(&self) -> Option<&Name> {
        self.group().or(self.client_id())
    }

    /// Whether it can be recognised when it starts again, in any pod.
    pub fn has_own_name(&self) -> bool {
        let is_own = |id: &Name| !COMMON_CLIENT_IDS.iter().any(|common| common.matches(id));
        self.group().is_some() || self.client_id().is_some_and(is_own)
    }

    /// Spark puts a UUID into its client ids, so such a reader never comes back under the same one.
    pub fn has_lasting_name(&self) -> bool {
        let has_uuid = |id: &Name| id.as_bytes().windows(36).any(|part| uuid::Uuid::try_parse_ascii(part).is_ok());
        self.has_own_name() && !self.client_id().is_some_and(has_uuid)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub reader: Reader,
    pub partition: Partition,
}

/// A partition that the probe should look at before its turn: for one reader, or for all of them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Doubt(pub Partition, pub Option<Reader>);

impl From<Key> for Doubt {
    fn from(key: Key) -> Self {
        Self(key.partition, Some(key.reader))
    }
}

impl From<Partition> for Doubt {
    fn from(partition: Partition) -> Self {
        Self(partition, None)
    }
}

impl Key {
    pub fn of(group: &Name, partition: &Partition) -> Self {
        Self { reader: Reader::Group(group.clone()), partition: partition.clone() }
    }
}
