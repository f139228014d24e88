//! Makes checkpoints of the advances in a dump of the journal, from the whole positions before them.

use std::sync::Arc;

use crate::engine::{Advance, PackedPosition, Position, Status};
use crate::history::key::{Key, MAX_POSITIONS};
use crate::history::table::Table;
use crate::history::{Advances, Checkpoint, Occasion, Record};

/// Those whose run is under way.
#[derive(Default)]
pub struct Readers(Table<PackedPosition>);

impl Readers {
    pub fn note(&mut self, record: &Record) {
        let Record::Checkpoint(Checkpoint { positions, .. }) = record else { return };
        for position in positions.iter().filter(|it| Advance::of(it).is_some()) {
            if self.0.len() < MAX_POSITIONS {
                self.0.insert(&Key::of(position), (&**position).into());
            }
        }
    }

    /// `None` if `json` holds no advances.
    pub fn advance(&mut self, json: &str) -> Option<Record> {
        let record: Advances = serde_json::from_str(json).ok()?;
        let (at, instance, (names, advances)) = (record.at, record.instance.clone(), record.read()?);
        let advanced = |advance: &Advance| {
            let mut position =
                self.0.get(&Key::of(&Position { partition: advance.partition, ..names.clone() }))?.unpack();
            let stands_at = |it: &Position| it.read_offset.or(it.committed_offset);
            let before = stands_at(&position);
            position.runs.last().filter(|run| run.id == advance.run)?;
            advance.apply(&mut position);
            position.read_offset = position.read_offset.map(|_| advance.position);
            before.zip(stands_at(&position)).inspect(|(from, to)| position.ranges.mark(*from, *to, Status::Consumed));
            Some(Arc::new(position))
        };
        let positions = advances.iter().filter_map(advanced).collect();
        Some(Record::Checkpoint(Checkpoint { at, instance, reason: Occasion::Interval, positions }))
    }
}
