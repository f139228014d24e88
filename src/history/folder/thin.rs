//! Rewrites files with fewer checkpoints.
//!
//! What stays: each position's last state in each period, the checkpoints from just before trouble,
//! and the last state of each incident and of each run's coverage.

use std::collections::HashMap;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use super::room::Room;
use super::segment::{Draft, Grain, Segment, THIN_DRAFT};
use crate::history::key::Key;
use crate::history::lines::{self, Skipped};
use crate::history::record::{Occasion, Record};
use crate::history::{Error, Latest};

/// Replaces `inputs`, which follow each other, with one file. A crash leaves some records twice, never none.
pub fn thin(folder: &Path, room: &Arc<Room>, inputs: &[Segment], grain: Grain) -> Result<(), Error> {
    let Some((first, last)) = inputs.first().zip(inputs.last()) else { return Ok(()) };
    // They are read twice, since holding a period's positions would take a third more memory in a large process.
    let mut are_last = last_of_their_period(inputs, grain)?.into_iter();
    let (mut draft, mut rest) = (Draft::create(folder.join(THIN_DRAFT), room)?, Latest::default());
    each_record(inputs, |record| {
        match record {
            Record::Checkpoint(mut checkpoint) => {
                let is_kept = checkpoint.reason == Occasion::BeforeTrouble;
                checkpoint.positions.retain(|_| are_last.next() != Some(false) || is_kept);
                checkpoint.reason = if is_kept { checkpoint.reason } else { Occasion::Thinned };
                draft.write((!checkpoint.positions.is_empty()).then_some(Record::Checkpoint(checkpoint)))?;
            }
            // The snapshot that begins each later file has them all.
            Record::Recovery { .. } => {}
            record => rest.add(record),
        }
        Ok(())
    })?;
    draft.write(rest.incident_records())?;
    draft.write(rest.watches().cloned().map(Record::Coverage))?;
    let output = Segment::new(folder, first.number, first.started, grain);
    // If it had to make room meanwhile, later files may have too, and this one would hide the gap.
    if last.path.exists() {
        draft.publish(&output)?;
    }
    let mut replaced = inputs.iter().map(|input| &input.path).filter(|path| **path != output.path);
    replaced.try_for_each(|path| super::remove(path).map_err(Error::io("delete", path)))
}

/// For each position of each checkpoint, in order.
fn last_of_their_period(inputs: &[Segment], grain: Grain) -> Result<Vec<bool>, Error> {
    let (mut are_last, mut period, mut places) = (Vec::new(), 0, HashMap::<u64, usize>::new());
    each_record(inputs, |record| {
        let Record::Checkpoint(checkpoint) = record else { return Ok(()) };
        let own_period = checkpoint.at.as_second().div_euclid(grain.seconds());
        if std::mem::replace(&mut period, own_period) != own_period {
            places.clear();
        }
        for position in &checkpoint.positions {
            let digest = places.hasher().hash_one(Key::of(position));
            places.insert(digest, are_last.len()).into_iter().for_each(|earlier| are_last[earlier] = false);
            are_last.push(true);
        }
        Ok(())
    })?;
    Ok(are_last)
}

fn each_record(inputs: &[Segment], mut visit: impl FnMut(Record) -> Result<(), Error>) -> Result<(), Error> {
    for Segment { path, .. } in inputs {
        let file = BufReader::new(File::open(path).map_err(Error::io("read", path))?);
        let mut outcome = Ok(());
        lines::read_records(file, &path.display().to_string(), &mut Skipped::default(), &mut |record| {
            if outcome.is_ok() {
                outcome = visit(record);
            }
        })?;
        outcome?;
    }
    Ok(())
}
