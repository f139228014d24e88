//! `replay`: delivers ranges of offsets again, without touching any group.

mod bookmark;
mod json_lines;
mod meter;
mod outlook;
mod owed;
mod readers;
pub mod reporter;
mod sink;
mod target;
mod transfer;

use std::ops::Range;
use std::path::Path;

use bookmark::Bookmark;
use futures_util::StreamExt;
use jiff::Timestamp;
pub use meter::Meter;
use outlook::Outlook;
pub use owed::{Known, Owed};
pub use readers::Starts;
use reporter::Reporter;
use sink::Sink;
use target::Target;
use tokio_util::sync::CancellationToken;
use transfer::Transfer;

use super::tell;
use crate::client::{self, Bounds, Client, Reader, TopicPartition};
use crate::engine::{self, Copied, Recovery};
use crate::model::{Name, TopicId};
use crate::report::words::count;

/// The records to deliver again.
pub struct Wanted {
    pub partition: TopicPartition,
    pub range: Range<i64>,
    /// In another cluster or topic, the same offsets are other records.
    pub cluster_id: Option<Name>,
    pub topic_id: Option<TopicId>,
    pub known: Known,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] client::Error),
    #[error("{cause}; to go on with {source_log}, repeat its command with --resume-from {next}")]
    Stopped { cause: Box<Error>, source_log: TopicPartition, next: i64 },
    #[error("another replay for this group has taken over")]
    TakenOver,
    #[error("{0}")]
    Other(String),
}

/// A replay of one range that has been checked against the cluster, and has not begun.
pub struct Replay {
    client: Client,
    pub source: TopicPartition,
    reader: Reader,
    /// Stdout otherwise.
    target: Option<Target>,
    bookmark: Option<Bookmark>,
    range: Range<i64>,
    /// What is still to be delivered, and is in the log.
    left: Range<i64>,
    /// Offsets that retention took before they were delivered.
    deleted: u64,
    known: Known,
    /// What only this machine's bookmark knows to have been copied.
    unreported: Option<engine::Range>,
    pub outlook: Option<Outlook>,
    /// It is one of a group's ranges, of which the command speaks as a whole.
    is_part: bool,
}

/// What the ranges of one command share.
pub struct Job<'a> {
    pub stop: &'a CancellationToken,
    pub meter: Meter,
    pub reporter: Option<&'a Reporter>,
}

/// How the replay of one range ended.
pub struct Delivery {
    /// Offsets that retention took before they were delivered.
    pub deleted: u64,
    /// Why the copies, of this run or an earlier one, may be gone before they are read.
    pub doubt: Option<String>,
}

impl Replay {
    /// Says on stderr what it would deliver, unless it `is_part` of a group's. Bookmarks are kept in `state_home`.
    pub async fn prepare(
        client: Client,
        wanted: Wanted,
        to_topic: Option<Name>,
        resume_from: Option<i64>,
        state_home: Option<&Path>,
        is_part: bool,
    ) -> Result<Self, Error> {
        let Wanted { partition: source, range, .. } = &wanted;
        let metadata = client.metadata(&Vec::from_iter(to_topic.iter().chain([&source.topic]).cloned())).await?;
        let topic_id = wanted.identify(&metadata)?;
        let (mut target, mut bookmark) = (None, None);
        if let Some(name) = to_topic {
            let topic = metadata.topic(&name).map_err(|error| Error::Other(format!("--to-topic: {error}")))?;
            // With as many partitions as the source, every key stays in its own.
            let partition = source.partition.checked_rem(topic.partitions.len() as i32).unwrap_or(0);
            bookmark = state_home.map(|home| Bookmark::open(home, &metadata, source, range.start, &name));
            target = Some(Target {
                partition: TopicPartition { topic: name, partition },
                topic_id: topic.id,
                retention: None,
                copies_from: None,
            });
        }

        let log = bounds(&client, source).await?;
        if range.end > log.high_watermark {
            return Err(Error::Other(format!(
                "{source} ends at {}, before the range does ({}): the log was cut short, or the range is wrong",
                log.high_watermark, range.end
            )));
        }
        let destination = target.as_ref().map_or("stdout".to_owned(), |target| target.partition.to_string());
        let offsets = count(range.end - range.start, "offset");
        let heading = format!("{source}: {offsets} ({} to {}), to {destination}.", range.start, range.end);
        let mut replay = Self {
            reader: Reader::new(&client, source.clone(), topic_id),
            client,
            source: wanted.partition,
            target,
            bookmark,
            left: wanted.range.clone(),
            range: wanted.range,
            deleted: 0,
            known: wanted.known,
            unreported: None,
            outlook: None,
            is_part,
        };
        replay.say(&heading);
        match resume_from {
            Some(next) => (replay.left.start, replay.known.back) = (next, Vec::new()),
            None => replay.pass_earlier_runs(log.log_start)?,
        }
        replay.pass_deleted(log.log_start);
        if !replay.left.is_empty() {
            replay.look_ahead(log).await?;
        }
        Ok(replay)
    }

    /// The offsets that it is going to deliver.
    pub fn pending(&self) -> Vec<engine::Range> {
        without(&self.left, &self.known.back)
    }

    /// How many of those a person has given up.
    pub fn pending_accepted(&self) -> u64 {
        let accepted =
            |range: engine::Range| range.count() - engine::Range::total(&range.without(&self.known.accepted));
        self.pending().into_iter().map(accepted).sum()
    }

    /// The partition of the target, and its first copy if there is one yet.
    pub fn destination(&self) -> Option<(i32, Option<i64>)> {
        let target = self.target.as_ref().filter(|target| target.copies_from.is_some() || !self.left.is_empty())?;
        Some((target.partition.partition, target.copies_from))
    }

    /// Whether retention has taken all that was still to be delivered.
    pub fn is_too_late(&self) -> bool {
        self.left.is_empty() && self.deleted > 0
    }

    /// Ends with the batch under way once the job is stopped.
    pub async fn execute(mut self, job: &mut Job<'_>) -> Result<Delivery, Error> {
        if let Some(range) = self.unreported {
            self.report(range, self.target.as_ref().and_then(|target| target.copies_from), job).await?;
        }
        if self.left.is_empty() {
            return self.conclude(0).await;
        }
        let sink = Sink::open(&self.client, &self.source, self.target.as_ref().map(|target| &target.partition)).await?;
        if let Some(bookmark) = &mut self.bookmark {
            bookmark.claim().map_err(Error::Other)?;
        }
        let mut transfer = Transfer::new(self, sink, job);
        let outcome = transfer.run().await;
        let Transfer { replay, records, sink, .. } = transfer;
        replay.say(&format!("Delivered {}.", count(records, "record")));
        match outcome {
            Ok(()) => replay.conclude(sink.stored_bytes()).await,
            Err(Error::TakenOver) => Err(Error::TakenOver),
            Err(error) if replay.is_part => {
                Err(Error::Other(format!("{} stopped at offset {}: {error}", replay.source, replay.left.start)))
            }
            Err(error) => {
                Err(Error::Stopped { cause: Box::new(error), source_log: replay.source, next: replay.left.start })
            }
        }
    }

    /// Says why the copies of earlier runs may be gone, if they may.
    pub async fn doubt(&self) -> Result<Option<String>, Error> {
        Ok(self.conclude(0).await?.doubt)
    }

    async fn conclude(&self, stored_bytes: u64) -> Result<Delivery, Error> {
        let doubt = match &self.target {
            Some(target) => target.doubt(&self.client, stored_bytes).await?,
            None => None,
        };
        let with_remedy = |doubt| {
            let (source, start) = (&self.source, self.range.start);
            format!(
                "{doubt}; unless they were read, raise its retention and replay {source} with --resume-from {start}"
            )
        };
        Ok(Delivery { deleted: self.deleted, doubt: doubt.map(with_remedy) })
    }

    fn pass_earlier_runs(&mut self, log_start: i64) -> Result<(), Error> {
        let own = self.bookmark.as_ref().map_or(Ok(None), |bookmark| bookmark.found.clone()).map_err(Error::Other)?;
        let own = own.filter(|own| own.next > self.range.start);
        let copies_from = self.known.copies_from.into_iter().chain(own.and_then(|own| own.copies_from)).min();
        self.target.iter_mut().for_each(|target| target.copies_from = copies_from);
        if let Some(next) = own.map(|own| own.next.min(self.range.end)) {
            // A bookmark also moves past what was deleted, so it vouches only for what is still in the log.
            let copied = engine::Range::new(self.range.start.max(log_start), next);
            self.unreported = copied.filter(|copied| !copied.without(&self.known.back).is_empty());
            match self.is_part && !self.known.back.is_empty() {
                true => self.known.back.extend(copied),
                false => self.left.start = next,
            }
        }
        self.pass_what_is_back();
        if let (Range { start, end }, next) = (&self.range, self.left.start)
            && next > *start
        {
            let part = if next < *end {
                format!("up to offset {next}, where this one goes on")
            } else {
                "all of it".to_owned()
            };
            self.say(&format!("An earlier run has delivered {part}. To start again, add --resume-from {start}."));
        }
        Ok(())
    }

    fn pass_what_is_back(&mut self) {
        self.left.start = self.pending().first().map_or(self.left.end, |first| first.from());
    }

    /// Gives up what lies below the log start.
    fn pass_deleted(&mut self, log_start: i64) {
        let below = self.left.start..log_start.min(self.left.end);
        for gone in without(&below, &[&self.known.back[..], &self.known.accepted].concat()) {
            let place = if self.is_part { format!(" of {}", self.source) } else { String::new() };
            tell(&format!("Retention has deleted {} ({gone}){place}.", count(gone.count(), "offset")));
            self.deleted += gone.count();
        }
        self.left.start = self.left.start.max(below.end);
        self.pass_what_is_back();
    }

    /// `offset` is that of the target at or above which the copies of `range` lie.
    async fn report(&self, range: engine::Range, offset: Option<i64>, job: &Job<'_>) -> Result<(), Error> {
        let Some((reporter, Target { partition, topic_id, .. })) = job.reporter.zip(self.target.as_ref()) else {
            return Ok(());
        };
        let target = engine::Target {
            topic: partition.topic.clone(),
            partition: partition.partition,
            topic_id: *topic_id,
            offset,
        };
        let copies = vec![Copied { at: Timestamp::now(), range, target }];
        for place in &self.known.places {
            reporter.report(Recovery { place: place.clone(), copies: copies.clone(), ..Recovery::default() }).await?;
        }
        Ok(())
    }

    fn say(&self, line: &str) {
        if !self.is_part {
            tell(line);
        }
    }
}

fn without(range: &Range<i64>, others: &[engine::Range]) -> Vec<engine::Range> {
    engine::Range::new(range.start, range.end).map(|range| range.without(others)).unwrap_or_default()
}

impl Wanted {
    /// Joins those that overlap, so that no record is delivered twice. Each partition's come in order.
    pub fn merged(mut all: Vec<Self>) -> Vec<Self> {
        all.sort_by_key(|each| (each.partition.clone(), each.range.start));
        all.dedup_by(|later, earlier| {
            let overlaps = later.is_of_same_log(earlier) && later.range.start < earlier.range.end;
            if overlaps {
                earlier.range.end = earlier.range.end.max(later.range.end);
                earlier.cluster_id = earlier.cluster_id.take().or(later.cluster_id.take());
                earlier.topic_id = earlier.topic_id.or(later.topic_id);
                earlier.known.places.append(&mut later.known.places);
                earlier.known.places.dedup();
            }
            overlaps
        });
        all
    }

    /// The parts that are not known to be back.
    pub fn left(&self) -> Vec<engine::Range> {
        without(&self.range, &self.known.back)
    }

    fn is_of_same_log(&self, other: &Self) -> bool {
        self.partition == other.partition
            && self.cluster_id.as_ref().zip(other.cluster_id.as_ref()).is_none_or(|(own, other)| own == other)
            && self.topic_id.zip(other.topic_id).is_none_or(|(own, other)| own == other)
    }

    /// Gives the topic's id, if the cluster and the topic are the expected ones.
    fn identify(&self, metadata: &client::Metadata) -> Result<Option<TopicId>, Error> {
        if let Some(expected) = self.cluster_id.as_ref().filter(|&id| metadata.cluster_id.as_ref() != Some(id)) {
            let found = metadata.cluster_id.as_deref().unwrap_or("unknown");
            return Err(Error::Other(format!("the records are in cluster {expected}, but this is cluster {found}")));
        }
        let (topic, found) = (&self.partition.topic, metadata.topic(&self.partition.topic)?.id);
        match self.topic_id.filter(|&id| found != Some(id)) {
            Some(expected) => Err(Error::Other(format!(
                "{topic} no longer has the id {expected}: it was created again, and holds other records"
            ))),
            None => Ok(found),
        }
    }
}

async fn bounds(client: &Client, partition: &TopicPartition) -> Result<Bounds, client::Error> {
    let answer = client.bounds([partition.clone()]).next().await;
    answer.map_or_else(|| Err(client::Error::UnknownPartition(partition.clone())), |(_, bounds)| bounds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ranges_that_overlap_in_one_log_are_joined() {
        let wanted = |(partition, range, id): (i32, Range<i64>, Option<u8>)| Wanted {
            partition: TopicPartition::new("orders", partition),
            range,
            cluster_id: None,
            topic_id: id.map(|id| TopicId([id; 16])),
            known: Known::default(),
        };
        let given = [
            (0, 5..20, Some(1)),
            (1, 0..9, None),
            (0, 0..9, None),
            (0, 6..7, None),
            (0, 20..30, Some(1)),
            (0, 25..40, Some(2)),
        ];
        let merged = Wanted::merged(given.map(wanted).into());
        let merged =
            merged.into_iter().map(|each| (each.partition.partition, each.range, each.topic_id.map(|id| id.0[0])));
        assert_eq!(
            Vec::from_iter(merged),
            [(0, 0..20, Some(1)), (0, 20..30, Some(1)), (0, 25..40, Some(2)), (1, 0..9, None)]
        );
    }
}
