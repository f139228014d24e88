//! Reads the journal for a hub: what is there in the order of its times, and then whatever comes.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::select_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::Journal;
use crate::client::{Batch, Client, Error, Reader, TopicPartition};
use crate::coverage::{Coverage, Stage};
use crate::history::WHOLE_POSITIONS_EVERY;
use crate::model::{BlindSpot, Reason, TopicId};

/// How soon new partitions are noticed.
const SURVEY_EVERY: Duration = Duration::from_secs(30);
/// After a restart: long enough for every sidecar to have repeated its whole positions.
pub const READ_AGAIN: Duration = WHOLE_POSITIONS_EVERY.saturating_add(Duration::from_secs(120));
const SHORT_PASS: Duration = Duration::from_secs(5);
/// Waking the hub for each of the small batches that sidecars write would cost more than reading them.
const BYTES_AT_ONCE: usize = 64 << 10;
const PAUSE: Duration = Duration::from_secs(1);

pub enum Delivery {
    /// What follows was written before the hub could read the journal. It comes once.
    Past,
    Batch {
        partition: i32,
        batch: Batch,
    },
    CaughtUp {
        is_whole: bool,
    },
    /// Some of the journal cannot be read, so nobody's silence means anything.
    Failing,
}

pub struct Follower<F> {
    journal: Journal,
    client: Client,
    look_back: Duration,
    /// What lies before this is in the state folder.
    resume_at: Option<Timestamp>,
    coverage: Coverage,
    /// It blocks while the hub is busy.
    deliver: F,
}

/// One partition of the journal.
struct Lane {
    at: TopicPartition,
    topic_id: Option<TopicId>,
    reader: Reader,
    next: i64,
    /// As of the last survey, unless the partition could not be reached.
    end: Option<i64>,
    waiting: VecDeque<Batch>,
}

impl<F: Fn(Vec<Delivery>)> Follower<F> {
    pub fn new(journal: Journal, look_back: Duration, coverage: Coverage, deliver: F) -> Self {
        coverage.fleet.open_journal(journal.topic.clone());
        coverage.fleet.set_journal(Stage::CatchingUp, None);
        let bookmark = coverage.fleet.bookmark().filter(|bookmark| bookmark.topic == journal.topic);
        let resume_at = bookmark.and_then(|it| it.read_until.min(Timestamp::now()).checked_sub(READ_AGAIN).ok());
        Self { client: journal.client(), journal, look_back, resume_at, coverage, deliver }
    }

    pub async fn run(self) {
        let (mut lanes, mut has_begun) = (Vec::new(), false);
        loop {
            let partitions = match self.survey(&mut lanes).await {
                Ok(partitions) => partitions,
                Err(error) => {
                    self.fail(&error).await;
                    continue;
                }
            };
            if !std::mem::replace(&mut has_begun, true) {
                (self.deliver)(vec![Delivery::Past]);
            }
            let began = Instant::now();
            self.catch_up(&mut lanes).await;
            // More has come meanwhile, and without it every sidecar would seem to have fallen silent.
            if began.elapsed() > SHORT_PASS && lanes.iter().all(|lane| lane.end.is_some()) {
                continue;
            }
            let is_whole = lanes.iter().filter(|lane| lane.end.is_some()).count() == partitions;
            (self.deliver)(vec![Delivery::CaughtUp { is_whole }]);
            _ = timeout(SURVEY_EVERY, select_all(lanes.iter_mut().map(|lane| Box::pin(self.follow(lane))))).await;
        }
    }

    /// Brings the lanes in line with the topic, which may have grown, been cut or been created anew.
    /// Gives its number of partitions.
    async fn survey(&self, lanes: &mut Vec<Lane>) -> Result<usize, Error> {
        let name = &self.journal.topic;
        let metadata = self.client.metadata(std::slice::from_ref(name)).await?;
        let topic = metadata.topic(name)?;
        lanes.retain(|lane| lane.topic_id == topic.id);
        let all = || topic.partitions.keys().map(|partition| TopicPartition::new(name, *partition));
        let mut bounds: Vec<_> = self.client.bounds(all()).collect().await;
        let since = Timestamp::now().checked_sub(self.look_back).ok().max(self.resume_at).unwrap_or_default();
        let new = all().filter(|at| lanes.iter().all(|lane| lane.at != *at));
        let mut firsts = self.client.offsets_at(new.map(|at| (at, since)).collect());
        while let Some((at, first)) = firsts.next().await {
            let Some((_, known)) = bounds.iter_mut().find(|(other, _)| *other == at) else { continue };
            match (first, &known) {
                (Ok(first), Ok(bounds)) => {
                    let (next, reader) = (
                        first.map_or(bounds.last_stable, |first| first.offset),
                        Reader::new(&self.client, at.clone(), topic.id),
                    );
                    lanes.push(Lane { at, topic_id: topic.id, reader, next, end: None, waiting: VecDeque::new() });
                }
                (Err(error), _) => *known = Err(error),
                (_, Err(_)) => {}
            }
        }
        lanes.iter_mut().for_each(|lane| lane.end = None);
        for (at, bounds) in bounds {
            match (bounds, lanes.iter_mut().find(|lane| lane.at == at)) {
                (Ok(bounds), Some(lane)) => {
                    if !(bounds.log_start..=bounds.high_watermark).contains(&lane.next) {
                        let detail = "records of the journal were deleted or cut off before the hub had read them";
                        self.coverage.report(BlindSpot::new(Reason::Journal, detail));
                    }
                    (lane.next, lane.end) =
                        (lane.next.min(bounds.high_watermark).max(bounds.log_start), Some(bounds.last_stable));
                }
                (Ok(_), None) => {}
                (Err(error), _) => self.report(&error),
            }
        }
        if lanes.is_empty() { Err(Error::NoLeader(TopicPartition::new(name, 0))) } else { Ok(topic.partitions.len()) }
    }

    /// A group's records share a partition, but the engine has one clock for all groups.
    async fn catch_up(&self, lanes: &mut [Lane]) {
        let (mut some, mut bytes) = (Vec::new(), 0);
        loop {
            for lane in lanes.iter_mut() {
                while lane.waiting.is_empty() && Some(lane.next) < lane.end {
                    if let Err(error) = lane.fill().await {
                        self.report(&error);
                        lane.end = None;
                    }
                }
            }
            let heads = lanes.iter_mut().filter(|lane| !lane.waiting.is_empty());
            let first = heads.min_by_key(|lane| lane.waiting[0].header.max_timestamp);
            let next = first.and_then(|lane| Some((lane.at.partition, lane.waiting.pop_front()?)));
            let Some((partition, batch)) = next else { return (self.deliver)(some) };
            bytes += batch.size();
            some.push(Delivery::Batch { partition, batch });
            if bytes >= BYTES_AT_ONCE {
                (self.deliver)(std::mem::take(&mut some));
                bytes = 0;
                // Or a signal would have to wait for all that has been fetched.
                tokio::task::yield_now().await;
            }
        }
    }

    /// Returns when a survey is called for.
    async fn follow(&self, lane: &mut Lane) {
        loop {
            match lane.fill().await {
                Ok(()) if lane.end.is_none() => return,
                Ok(()) => {
                    let partition = lane.at.partition;
                    (self.deliver)(lane.waiting.drain(..).map(|batch| Delivery::Batch { partition, batch }).collect());
                }
                Err(error) => {
                    // A survey cancels the other lanes' fetches, so one that stays down must not keep calling for it.
                    self.fail(&error).await;
                    if !error.is_retriable() || lane.end.take().is_some() {
                        return;
                    }
                }
            }
        }
    }

    async fn fail(&self, error: &Error) {
        self.report(error);
        sleep(PAUSE).await;
    }

    fn report(&self, error: &Error) {
        self.journal.report("read", error, &self.coverage);
        (self.deliver)(vec![Delivery::Failing]);
    }
}

impl Lane {
    async fn fill(&mut self) -> Result<(), Error> {
        let fetched = self.reader.fetch(self.next).await?;
        self.waiting.extend(fetched.batches);
        self.next = fetched.next_offset.unwrap_or(self.next);
        Ok(())
    }
}
