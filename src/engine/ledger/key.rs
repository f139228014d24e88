//! What a position is filed under: a reader and a partition.

use std::borrow::Borrow;
use std::sync::Arc;

use crate::model::{Name, Row, TopicRef};

/// Shared by all who name it. The topic goes by its name wherever that is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Partition(pub Arc<Row>);

impl Partition {
    pub fn topic(&self) -> Option<&Name> {
        match &self.0.topic {
            TopicRef::Name(name) => Some(name),
            TopicRef::Id(_) => None,
        }
    }

    pub fn index(&self) -> i32 {
        self.0.partition
    }
}

impl Borrow<Row> for Partition {
    fn borrow(&self) -> &Row {
        &self.0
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
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub reader: Reader,
    pub partition: Partition,
}

impl Key {
    pub fn of(group: &Name, partition: &Partition) -> Self {
        Self { reader: Reader::Group(group.clone()), partition: partition.clone() }
    }
}
