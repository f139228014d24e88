//! Rewrites files with fewer checkpoints.
//!
//! What stays: each position's last state in each period, the checkpoints from just before trouble,
//! and the last state of each incident and of each run's coverage.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use super::room::Room;
use super::segment::{Draft, Grain, Segment, THIN_DRAFT};
use crate::history::lines::{self, Skipped};
use crate::history::record::{Occasion, Record};
use crate::history::{Error, Latest, PackedRecord};

/// Replaces `inputs`, which follow each other, with one file. A crash leaves some records twice, never none.
pub fn thin(folder: &Path, room: &Arc<Room>, inputs: &[Segment], grain: Grain) -> Result<(), Error> {
    let Some((first, last)) = inputs.first().zip(inputs.last()) else { return Ok(()) };
    let draft = Draft::create(folder.join(THIN_DRAFT), room)?;
    let mut sieve = Sieve { grain, period: 0, held: Latest::default(), draft };
    for Segment { path, .. } in inputs {
        let file = BufReader::new(File::open(path).map_err(Error::io("read", path))?);
        let mut outcome = Ok(());
        lines::read_records(file, &path.display().to_string(), &mut Skipped::default(), &mut |record| {
            if outcome.is_ok() {
                outcome = sieve.add(record);
            }
        })?;
        outcome?;
    }
    let output = Segment::new(folder, first.number, first.started, grain);
    let draft = sieve.finish()?;
    // If it had to make room meanwhile, later files may have too, and this one would hide the gap.
    if last.path.exists() {
        draft.publish(&output)?;
    }
    let mut replaced = inputs.iter().map(|input| &input.path).filter(|path| **path != output.path);
    replaced.try_for_each(|path| super::remove(path).map_err(Error::io("delete", path)))
}

struct Sieve {
    grain: Grain,
    period: i64,
    held: Latest,
    draft: Draft,
}

impl Sieve {
    fn add(&mut self, record: Record) -> Result<(), Error> {
        if let Record::Checkpoint(checkpoint) = &record {
            let period = checkpoint.at.as_second().div_euclid(self.grain.seconds());
            if std::mem::replace(&mut self.period, period) != period {
                self.write_positions()?;
            }
            if checkpoint.reason == Occasion::BeforeTrouble {
                // What is held is older, and must not be written after this.
                checkpoint.positions.iter().for_each(|position| self.held.forget_position(position));
                return self.draft.write([record]);
            }
        }
        // The snapshot that begins each later file has them all.
        if matches!(record, Record::Recovery { .. }) {
            return Ok(());
        }
        self.held.add(record);
        Ok(())
    }

    fn write_positions(&mut self) -> Result<(), Error> {
        let mut held = self.held.take_positions();
        held.sort_by_key(|sighted| sighted.at);
        for together in held.chunk_by(|a, b| a.at == b.at && a.instance == b.instance) {
            let positions: Vec<_> = together.iter().map(|sighted| sighted.position.clone()).collect();
            let first = &together[0];
            let records = PackedRecord::checkpoints(first.at, &first.instance, Occasion::Thinned, &positions);
            self.draft.write(records.into_iter().map(PackedRecord::unpack))?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Draft, Error> {
        self.write_positions()?;
        self.draft.write(self.held.incident_records())?;
        self.draft.write(self.held.watches().cloned().map(Record::Coverage))?;
        Ok(self.draft)
    }
}
