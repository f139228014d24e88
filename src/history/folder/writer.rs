//! Appends records to the newest file, and starts the next one from a snapshot.

use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use super::room::{Counted, Room};
use super::segment::{Draft, Grain, NEXT_DRAFT, Segment};
use super::{Folder, Limits, Upkeep};
use crate::coverage::Coverage;
use crate::history::outlet::{self, Batch, Inbox, Outlet};
use crate::history::record::Occasion;
use crate::history::{Error, PackedRecord};
use crate::model::{BlindSpot, Reason};

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Writer {
    folder: Arc<Folder>,
    room: Arc<Room>,
    limits: Limits,
    coverage: Coverage,
    inbox: Inbox,
    wake_upkeep: SyncSender<()>,
    /// `None` after a failure. What is missed then is made up for by the next snapshot.
    newest: Option<Newest>,
    awaits_snapshot: bool,
}

struct Newest {
    out: Counted,
    started: Instant,
    snapshot_bytes: u64,
    bytes: u64,
    /// Checkpoints that came when it was full. The snapshot that is then due says the same, or something newer.
    overflow: Vec<PackedRecord>,
}

impl Writer {
    /// Each of the writer and the upkeep needs a thread, so that thinning never delays an incident.
    pub fn new(folder: Folder, limits: Limits, coverage: Coverage) -> (Outlet, Self, Upkeep) {
        let too_slow = "the disk of --state-dir is too slow, so some of the history is missing from it";
        let (outlet, inbox) = outlet::channel(coverage.clone(), BlindSpot::new(Reason::StateDir, too_slow));
        let (folder, (wake_upkeep, wake)) = (Arc::new(folder), mpsc::sync_channel(1));
        let room = Arc::new(Room::new(folder.path.clone(), limits.max_bytes));
        let upkeep = Upkeep { folder: folder.clone(), room: room.clone(), limits, coverage: coverage.clone(), wake };
        (
            outlet,
            Self { folder, room, limits, coverage, inbox, wake_upkeep, newest: None, awaits_snapshot: true },
            upkeep,
        )
    }

    /// Writes until the outlet is dropped.
    pub fn run(mut self) {
        loop {
            let outcome = match self.inbox.next(LOOK_EVERY) {
                Ok(Batch { records, is_snapshot: true }) => self.start_file(records),
                Ok(Batch { records, is_snapshot: false }) => self.append(records, self.limits),
                Err(RecvTimeoutError::Timeout) => Ok(()),
                Err(RecvTimeoutError::Disconnected) => return self.finish(),
            };
            if let Err(error) = outcome {
                let detail = format!("{error}; until that works again, a restart would forget what happens");
                self.coverage.report(BlindSpot::new(Reason::StateDir, detail));
            }
            if !self.awaits_snapshot && self.newest.as_ref().is_none_or(|newest| newest.is_complete(self.limits)) {
                self.awaits_snapshot = true;
                self.inbox.ask_for_snapshot();
            }
        }
    }

    /// No snapshot will come any more, and the latest state matters more than the size.
    fn finish(mut self) {
        let overflow = self.newest.as_mut().map(|newest| std::mem::take(&mut newest.overflow));
        if let Err(error) = self.append(overflow.unwrap_or_default(), Limits { max_bytes: u64::MAX, ..self.limits }) {
            self.coverage.report(BlindSpot::new(Reason::StateDir, error.to_string()));
        }
    }

    fn start_file(&mut self, snapshot: Vec<PackedRecord>) -> Result<(), Error> {
        self.awaits_snapshot = false;
        // Also if this fails, or a full disk would have them pile up.
        self.newest.iter_mut().for_each(|newest| newest.overflow.clear());
        let outcome = self.write_snapshot(snapshot);
        // Also after a failure, since deleting what has expired may make room.
        _ = self.wake_upkeep.try_send(());
        self.newest = Some(outcome?);
        Ok(())
    }

    fn write_snapshot(&self, snapshot: Vec<PackedRecord>) -> Result<Newest, Error> {
        let path = &self.folder.path;
        let number = Segment::list(path)?.last().map_or(1, |last| last.number.saturating_add(1));
        let mut draft = Draft::create(path.join(NEXT_DRAFT), &self.room)?;
        let mut records = snapshot.into_iter().map(PackedRecord::unpack).peekable();
        // A capture's time may have run far ahead of this thread.
        let time = &self.coverage.time;
        let started = records.peek().filter(|_| time.is_past()).map_or_else(|| time.wall(), |first| first.at());
        draft.write(records)?;
        let mut file = draft.publish(&Segment::new(path, number, started, Grain::Full))?;
        let bytes = file.stream_position().map_err(Error::io("write to", path))?;
        Ok(Newest {
            out: Counted { room: self.room.clone(), file },
            started: Instant::now(),
            snapshot_bytes: bytes,
            bytes,
            overflow: Vec::new(),
        })
    }

    fn append(&mut self, records: Vec<PackedRecord>, limits: Limits) -> Result<(), Error> {
        let Some(newest) = &mut self.newest else { return Ok(()) };
        let outcome = newest.append(records, limits, self.inbox.is_empty());
        if outcome.is_err() {
            // A full disk takes part of a line.
            _ = newest.out.file.set_len(newest.bytes);
            self.newest = None;
        }
        outcome.map_err(Error::io("write to", &self.folder.path))
    }
}

impl Newest {
    fn append(&mut self, records: Vec<PackedRecord>, limits: Limits, should_sync: bool) -> io::Result<()> {
        let (mut out, mut line, mut bytes) = (BufWriter::new(&mut self.out), Vec::new(), self.bytes);
        for record in records {
            let can_wait =
                matches!(record, PackedRecord::Checkpoint { reason, .. } if reason != Occasion::BeforeTrouble);
            if can_wait && bytes >= limits.ceiling(self.snapshot_bytes) {
                self.overflow.push(record);
                continue;
            }
            line.clear();
            record.unpack().write_with_runs(&mut line)?;
            out.write_all(&line)?;
            bytes += line.len() as u64;
        }
        out.flush()?;
        drop(out);
        if should_sync {
            self.out.file.sync_data()?;
        }
        let metadata = self.out.file.metadata()?;
        self.bytes = metadata.len();
        if metadata.nlink() == 0 { Err(io::Error::other("its newest file was deleted")) } else { Ok(()) }
    }

    /// As far as there is room, no more than half of what is written is snapshots.
    fn is_complete(&self, limits: Limits) -> bool {
        self.bytes.saturating_sub(self.snapshot_bytes) >= limits.file_bytes().max(self.snapshot_bytes)
            || self.bytes >= limits.ceiling(self.snapshot_bytes)
            || self.started.elapsed() >= limits.file_age()
    }
}
