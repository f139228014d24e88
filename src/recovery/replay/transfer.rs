//! The loop that moves records. It holds one Fetch reply and one batch at a time.

use std::io;
use std::time::Instant;

use kafka_protocol::ResponseError;

use super::bookmark::Progress;
use super::sink::Sink;
use super::{Error, Job, Replay, bounds, without};
use crate::client::{Batch, Record};
use crate::engine::Range;
use crate::model::OWN_CLIENT_ID;

/// Half of what a topic takes by default.
const MAX_PENDING_BYTES: usize = 512 << 10;
/// After twenty, a reader asks for a single batch. The rest leave time for others who share its quota.
const MAX_THROTTLED_IN_A_ROW: u32 = 40;

pub struct Transfer<'a, 'b> {
    /// Its `left` begins after the last record that is known to be delivered.
    pub replay: Replay,
    pub records: u64,
    pub sink: Sink,
    /// Where the target ended before this run wrote to it.
    target_end: Option<i64>,
    pending: Vec<Record>,
    pending_bytes: usize,
    /// All from here to the start of `left` has been delivered by this run, and whether that was any record.
    stretch: (i64, bool),
    job: &'a mut Job<'b>,
}

impl<'a, 'b> Transfer<'a, 'b> {
    pub fn new(replay: Replay, sink: Sink, job: &'a mut Job<'b>) -> Self {
        let stretch = (replay.left.start, false);
        Self { replay, records: 0, sink, target_end: None, pending: Vec::new(), pending_bytes: 0, stretch, job }
    }

    pub async fn run(&mut self) -> Result<(), Error> {
        let stop = self.job.stop;
        if let Some(target) = &self.replay.target {
            self.target_end = Some(bounds(&self.replay.client, &target.partition).await?.high_watermark);
        }
        let (mut advanced_at, mut throttled) = (Instant::now(), 0);
        while !self.replay.left.is_empty() {
            let position = self.replay.left.start;
            match stop.run_until_cancelled(self.replay.reader.fetch(position)).await.ok_or_else(interrupted)? {
                Ok(fetched) => {
                    for batch in &fetched.batches {
                        self.take(batch).await?;
                    }
                    self.flush().await?;
                    self.advance(fetched.next_offset.unwrap_or(position)).await?;
                }
                Err(error) if error.is(ResponseError::OffsetOutOfRange) => {
                    self.replay.pass_deleted(bounds(&self.replay.client, &self.replay.source).await?.log_start);
                    self.stretch = (self.replay.left.start, false);
                    if self.replay.left.start == position {
                        return Err(Error::Other(format!("the log was cut short before offset {position}")));
                    }
                }
                Err(error) => return Err(error.into()),
            }
            if self.replay.left.start > position {
                (advanced_at, throttled) = (Instant::now(), 0);
            } else if self.replay.reader.is_throttled() {
                (advanced_at, throttled) = (Instant::now(), throttled + 1);
                if throttled > MAX_THROTTLED_IN_A_ROW {
                    return Err(Error::Other(format!(
                        "a quota withholds even the one batch at offset {position}; raise consumer_byte_rate for \
                         this user, or for the client id {OWN_CLIENT_ID}"
                    )));
                }
                self.show();
            } else if advanced_at.elapsed() > self.replay.client.settings().retry_for {
                return Err(self.stalled().await);
            }
        }
        Ok(())
    }

    async fn take(&mut self, batch: &Batch) -> Result<(), Error> {
        if batch.header.base_offset >= self.replay.left.end {
            return Ok(());
        }
        let unreadable = |error: io::Error| {
            Error::Other(format!("cannot read the batch at offset {}: {error}", batch.header.base_offset))
        };
        for record in batch.records().map_err(unreadable)? {
            let mut record = record.map_err(unreadable)?;
            let is_back = |back: &Range| (back.from()..back.to()).contains(&record.offset);
            if !self.replay.left.contains(&record.offset) || self.replay.known.back.iter().any(is_back) {
                continue;
            }
            self.sink.label(&mut record);
            if self.pending_bytes + record.size() > MAX_PENDING_BYTES {
                self.flush().await?;
            }
            self.pending_bytes += record.size();
            self.pending.push(record);
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        while !self.pending.is_empty() {
            self.job.stop.run_until_cancelled(self.sink.ready()).await.ok_or_else(interrupted)?;
            let delivered = self.sink.deliver(&mut self.pending).await?;
            self.records += delivered as u64;
            self.job.meter.records += delivered as u64;
            let last = self.pending.drain(..delivered).next_back();
            if let Some(last) = last {
                if let Some(target) = &mut self.replay.target {
                    target.copies_from = target.copies_from.or(self.target_end);
                }
                self.stretch.1 = true;
                self.advance(last.offset + 1).await?;
            }
        }
        self.pending_bytes = 0;
        Ok(())
    }

    /// Everything before `next` is delivered, or is no record.
    async fn advance(&mut self, next: i64) -> Result<(), Error> {
        let left = &mut self.replay.left;
        let passed = left.start..next.max(left.start).min(left.end);
        left.start = passed.end;
        self.job.meter.offsets += Range::total(&without(&passed, &self.replay.known.back));
        self.replay.pass_what_is_back();
        if let Some(bookmark) = &mut self.replay.bookmark {
            let copies_from = self.replay.target.as_ref().and_then(|target| target.copies_from);
            bookmark.write(Progress { next: self.replay.left.start, copies_from });
        }
        self.show();
        // Parts that were back already lie in no target of this run's.
        let (from, has_records) = self.stretch;
        let stretch = without(&(from..passed.end), &self.replay.known.back);
        for range in stretch.into_iter().filter(|range| !passed.is_empty() && passed.start < range.to()) {
            self.replay.report(range, self.target_end.filter(|_| has_records), self.job).await?;
        }
        Ok(())
    }

    fn show(&mut self) {
        let Replay { left, reader, is_part, .. } = &self.replay;
        self.job.meter.show(|| {
            let next = if *is_part { String::new() } else { format!(", next offset {}", left.start) };
            format!("{next}{}", if reader.is_throttled() { " (waiting for a quota)" } else { "" })
        });
    }

    async fn stalled(&self) -> Error {
        let position = self.replay.left.start;
        match bounds(&self.replay.client, &self.replay.source).await {
            Ok(log) if log.high_watermark <= position => {
                Error::Other(format!("the log was cut short at offset {}", log.high_watermark))
            }
            Ok(log) if log.last_stable <= position => {
                Error::Other(format!("the transaction at offset {} is still open", log.last_stable))
            }
            Ok(_) => Error::Other(format!("the broker sends nothing from offset {position} on")),
            Err(error) => error.into(),
        }
    }
}

fn interrupted() -> Error {
    Error::Other("interrupted".to_owned())
}
