//! A record as it waits to be written.

use std::sync::Arc;

use jiff::Timestamp;

use super::record::{Checkpoint, MAX_POSITIONS_PER_LINE, Occasion, Record};
use crate::engine::PackedPosition;
use crate::model::Name;

/// An incident is shared with the API for as long as it is listed.
const RECORD_BYTES: usize = 1_000;
const MAX_ADVANCES_PER_RECORD: usize = 500;

#[derive(Clone)]
pub enum PackedRecord {
    Checkpoint {
        at: Timestamp,
        instance: Name,
        reason: Occasion,
        positions: Box<[PackedPosition]>,
    },
    /// Only for the journal: positions that have merely [advanced](crate::engine::Advance) since it last had them.
    Advances {
        at: Timestamp,
        instance: Name,
        positions: Box<[PackedPosition]>,
    },
    Other(Record),
}

impl PackedRecord {
    pub fn checkpoints(at: Timestamp, instance: &Name, reason: Occasion, positions: &[PackedPosition]) -> Vec<Self> {
        let line = |some: &[_]| Self::Checkpoint { at, instance: instance.clone(), reason, positions: some.into() };
        positions.chunks(MAX_POSITIONS_PER_LINE).map(line).collect()
    }

    pub fn advances(at: Timestamp, instance: &Name, positions: &[PackedPosition]) -> Vec<Self> {
        let record = |some: &[_]| Self::Advances { at, instance: instance.clone(), positions: some.into() };
        positions.chunks(MAX_ADVANCES_PER_RECORD).map(record).collect()
    }

    pub fn at(&self) -> Timestamp {
        match self {
            Self::Checkpoint { at, .. } | Self::Advances { at, .. } => *at,
            Self::Other(record) => record.at(),
        }
    }

    pub fn unpack(self) -> Record {
        match self {
            Self::Advances { at, instance, positions } => {
                Self::Checkpoint { at, instance, reason: Occasion::Interval, positions }.unpack()
            }
            Self::Checkpoint { at, instance, reason, positions } => {
                let positions = positions.iter().map(|position| Arc::new(position.unpack())).collect();
                Record::Checkpoint(Checkpoint { at, instance, reason, positions })
            }
            Self::Other(record) => record,
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Checkpoint { positions, .. } | Self::Advances { positions, .. } => {
                size_of::<Self>() + positions.iter().map(|it| it.bytes()).sum::<usize>()
            }
            Self::Other(_) => RECORD_BYTES,
        }
    }
}

impl From<Record> for PackedRecord {
    fn from(record: Record) -> Self {
        match record {
            Record::Checkpoint(Checkpoint { at, instance, reason, positions }) => Self::Checkpoint {
                at,
                instance,
                reason,
                positions: positions.iter().map(|it| (&**it).into()).collect(),
            },
            other => Self::Other(other),
        }
    }
}
