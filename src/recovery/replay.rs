//! `replay`: delivers ranges of offsets again, without touching any group.

mod bookmark;
mod json_lines;
mod outlook;
mod sink;
mod target;
mod transfer;

use std::ops::Range;
use std::path::Path;

use bookmark::{Bookmark, Progress};
use futures_util::StreamExt;
use sink::Sink;
use target::Target;
use tokio_util::sync::CancellationToken;
use transfer::Transfer;

use super::tell;
use crate::client::{self, Bounds, Client, Reader, TopicPartition};
use crate::model::{Name, TopicId};
use crate::report::words::count;

/// The records to deliver again.
pub struct Wanted {
    pub partition: TopicPartition,
    pub range: Range<i64>,
    /// In another cluster or topic, the same offsets are other records.
    pub cluster_id: Option<Name>,
    pub topic_id: Option<TopicId>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] client::Error),
    #[error("{cause}; to go on with {source_log}, repeat its command with --resume-from {next}")]
    Stopped { cause: Box<Error>, source_log: TopicPartition, next: i64 },
    #[error("{0}")]
    Other(String),
}

/// A replay of one range that has been checked against the cluster, and has not begun.
pub struct Replay {
    client: Client,
    source: TopicPartition,
    reader: Reader,
    /// Stdout otherwise.
    target: Option<Target>,
    bookmark: Option<Bookmark>,
    range: Range<i64>,
    /// What is still to be delivered, and is in the log.
    left: Range<i64>,
    /// Offsets that retention took before they were delivered.
    deleted: u64,
}

/// How the replay of one range ended.
pub struct Delivery {
    pub records: u64,
    /// Offsets that retention took before they were delivered.
    pub deleted: u64,
    /// Why the copies, of this run or an earlier one, may be gone before they are read.
    pub doubt: Option<String>,
}

impl Replay {
    /// Says on stderr what it would deliver. Bookmarks are kept in `state_home`.
    pub async fn prepare(
        client: Client,
        wanted: Wanted,
        to_topic: Option<Name>,
        resume_from: Option<i64>,
        state_home: Option<&Path>,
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
        tell(&format!(
            "{source}: {} ({} to {}), to {destination}.",
            count(range.end - range.start, "offset"),
            range.start,
            range.end
        ));
        let start = starting_point(bookmark.as_ref(), range, resume_from)?;
        target.iter_mut().for_each(|target| target.copies_from = start.copies_from);
        let mut replay = Self {
            reader: Reader::new(&client, source.clone(), topic_id),
            client,
            source: wanted.partition,
            target,
            bookmark,
            left: start.next..wanted.range.end,
            range: wanted.range,
            deleted: 0,
        };
        replay.pass_deleted(log.log_start);
        if !replay.left.is_empty() {
            replay.tell_outlook(log).await?;
        }
        Ok(replay)
    }

    /// Whether retention has taken all that was still to be delivered.
    pub fn is_too_late(&self) -> bool {
        self.left.is_empty() && self.deleted > 0
    }

    /// Ends with the batch under way once `stop` is cancelled.
    pub async fn execute(mut self, stop: &CancellationToken) -> Result<Delivery, Error> {
        if self.left.is_empty() {
            return self.conclude(0, 0).await;
        }
        let sink = Sink::open(&self.client, &self.source, self.target.as_ref().map(|target| &target.partition)).await?;
        if let Some(bookmark) = &mut self.bookmark {
            bookmark.claim().map_err(Error::Other)?;
        }
        let mut transfer = Transfer::new(self, sink);
        let outcome = transfer.run(stop).await;
        let Transfer { replay, records, sink, .. } = transfer;
        tell(&format!("Delivered {}.", count(records, "record")));
        match outcome {
            Ok(()) => replay.conclude(records, sink.stored_bytes()).await,
            Err(error) => {
                Err(Error::Stopped { cause: Box::new(error), source_log: replay.source, next: replay.left.start })
            }
        }
    }

    /// Says why the copies of earlier runs may be gone, if they may.
    pub async fn doubt(&self) -> Result<Option<String>, Error> {
        Ok(self.conclude(0, 0).await?.doubt)
    }

    async fn conclude(&self, records: u64, stored_bytes: u64) -> Result<Delivery, Error> {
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
        Ok(Delivery { records, deleted: self.deleted, doubt: doubt.map(with_remedy) })
    }

    /// Gives up what lies below the log start.
    fn pass_deleted(&mut self, log_start: i64) {
        let gone = self.left.start..log_start.min(self.left.end);
        if !gone.is_empty() {
            tell(&format!(
                "Retention has deleted {} ({} to {}).",
                count(gone.end - gone.start, "offset"),
                gone.start,
                gone.end
            ));
            self.deleted += gone.end.abs_diff(gone.start);
            self.left.start = gone.end;
        }
    }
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
            }
            overlaps
        });
        all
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

fn starting_point(
    bookmark: Option<&Bookmark>,
    range: &Range<i64>,
    resume_from: Option<i64>,
) -> Result<Progress, Error> {
    let afresh = Progress { next: resume_from.unwrap_or(range.start), copies_from: None };
    let earlier = bookmark.filter(|_| resume_from.is_none()).map_or(Ok(None), |bookmark| bookmark.found.clone());
    let Some(earlier) = earlier.map_err(Error::Other)?.filter(|earlier| earlier.next > range.start) else {
        return Ok(afresh);
    };
    let next = earlier.next.min(range.end);
    let part =
        if next < range.end { format!("up to offset {next}, where this one goes on") } else { "all of it".to_owned() };
    tell(&format!("An earlier run has delivered {part}. To start again, add --resume-from {}.", range.start));
    Ok(Progress { next, ..earlier })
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
