//! Sends a sidecar's records to the journal, from a thread and over connections of its own.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use jiff::Timestamp;
use kafka_protocol::ResponseError;
use tokio::runtime::Runtime;

use super::Journal;
use super::backlog::{Backlog, MAX_BYTES, Waiting};
use super::entry::{Draft, Envelope};
use crate::client::{self, Client, Error, TopicPartition, Writer};
use crate::coverage::{Coverage, Stage};
use crate::history::outlet::{self, Inbox, Outlet};
use crate::history::{PackedRecord, Record, Watch};
use crate::model::{BlindSpot, Name, Reason};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A leader moves faster than this, and that is no blind spot.
const FAILING_FOR_TO_REPORT: Duration = Duration::from_secs(2);
/// Where the brokers advertise the proxy, an open connection would keep it from draining.
const HANG_UP_AFTER: Duration = Duration::from_secs(1);
const COUNT_PARTITIONS_EVERY: Duration = Duration::from_secs(300);

pub struct Publisher {
    journal: Journal,
    client: Client,
    instance: Name,
    interval: Duration,
    /// A hub is no member of its fleet, and its coverage is that of reading the journal.
    is_hub: bool,
    boot: u64,
    coverage: Coverage,
    inbox: Inbox,
    backlog: Backlog,
    has_dropped: bool,
    /// How many partitions the topic has, and when that was asked.
    partitions: Option<(u32, Instant)>,
    writers: HashMap<i32, Writer>,
    failing: Option<Failing>,
}

struct Failing {
    since: Instant,
    pauses: ExponentialBackoff,
    retry_at: Instant,
}

impl Publisher {
    /// `interval` is that of the checkpoints.
    pub fn new(
        journal: Journal,
        instance: Name,
        interval: Duration,
        is_hub: bool,
        coverage: Coverage,
    ) -> (Outlet, Self) {
        let (outlet, inbox) = outlet::channel(coverage.clone(), overflow());
        // JSON readers keep 53 bits of a number.
        let boot = RandomState::new().hash_one(Timestamp::now()) >> 11;
        coverage.fleet.open_journal(journal.topic.clone());
        let (client, backlog, writers) = (journal.client(), Backlog::default(), HashMap::new());
        let (has_dropped, partitions, failing) = Default::default();
        let publisher = Self {
            journal,
            client,
            instance,
            interval,
            is_hub,
            boot,
            coverage,
            inbox,
            backlog,
            has_dropped,
            partitions,
            writers,
            failing,
        };
        (outlet, publisher)
    }

    /// Publishes until the outlet is dropped, and then what is left for as long as the process waits.
    pub fn run(mut self, runtime: &Runtime) {
        self.announce(false, runtime);
        let mut is_open = true;
        while is_open || !self.backlog.is_empty() {
            let pause = self.failing.as_ref().map(|failing| failing.retry_at.saturating_duration_since(Instant::now()));
            let patience = if self.backlog.is_empty() { HANG_UP_AFTER } else { pause.unwrap_or_default() };
            match is_open.then(|| self.take_records(patience, runtime)) {
                Some(RecvTimeoutError::Disconnected) => {
                    self.announce(true, runtime);
                    (is_open, self.failing) = (false, None);
                }
                Some(RecvTimeoutError::Timeout) => {}
                None => std::thread::sleep(patience),
            }
            if self.backlog.is_empty() {
                self.client.hang_up();
            } else if self.failing.as_ref().is_none_or(|failing| failing.retry_at <= Instant::now()) {
                self.send_some(runtime);
            }
        }
    }

    /// Waits for the first, and takes all that have come. Gives the reason why there are no more.
    fn take_records(&mut self, mut patience: Duration, runtime: &Runtime) -> RecvTimeoutError {
        loop {
            match self.inbox.next(std::mem::take(&mut patience)) {
                Ok(batch) => batch.records.into_iter().for_each(|record| self.enqueue(record, false, runtime)),
                Err(end) => return end,
            }
        }
    }

    fn announce(&mut self, is_last: bool, runtime: &Runtime) {
        if self.is_hub {
            return;
        }
        let (at, instance, since) = (Timestamp::now(), self.instance.clone(), self.coverage.since);
        self.enqueue(Record::Coverage(Watch::bare(at, instance, since)).into(), is_last, runtime);
    }

    fn enqueue(&mut self, record: PackedRecord, is_last: bool, runtime: &Runtime) {
        // One checkpoint of a shared proxy can be larger than the whole backlog.
        while self.failing.is_none() && !self.backlog.has_room() {
            self.send_some(runtime);
        }
        let age = Timestamp::now().duration_since(record.at()).try_into().unwrap_or_default();
        let since = Instant::now().checked_sub(age).unwrap_or_else(Instant::now);
        for draft in Draft::all_of_packed(record) {
            if self.backlog.push(draft, since, is_last) {
                self.has_dropped = true;
                self.coverage.report(overflow());
            }
        }
    }

    /// One batch to each partition. One that fails does not hold up the others.
    async fn send(&mut self) -> Result<(), Error> {
        let count = self.count_partitions().await?;
        let mut outcome = Ok(());
        for partition in self.backlog.partitions(count) {
            outcome = outcome.and(self.send_batch(partition, count).await);
        }
        outcome
    }

    async fn send_batch(&mut self, partition: i32, count: u32) -> Result<(), Error> {
        // After a failure its sequence numbers are in doubt. The hub knows a repeat by ours.
        let mut writer = match self.writers.remove(&partition) {
            Some(writer) => writer,
            None => Writer::open(&self.client, TopicPartition::new(&self.journal.topic, partition)).await?,
        };
        let batch = self.backlog.batch(partition, count);
        let sequences: Vec<u64> = batch.iter().map(|waiting| waiting.sequence).collect();
        let records: Vec<_> = batch.into_iter().map(|waiting| self.seal(waiting)).collect();
        let outcome = writer.append(&records).await;
        match &outcome {
            Ok(()) => _ = self.writers.insert(partition, writer),
            // It would never be taken, and would block all that follows it.
            Err(error) if error.is(ResponseError::MessageTooLarge) => {}
            Err(_) => return outcome,
        }
        self.backlog.remove(&sequences);
        outcome
    }

    fn seal(&self, Waiting { draft, sequence, since, is_last }: &Waiting) -> client::Record {
        let envelope = Envelope {
            boot: self.boot,
            sequence: *sequence,
            waited_ms: u32::try_from(since.elapsed().as_millis()).unwrap_or(u32::MAX).into(),
            interval_ms: self.interval.as_millis().try_into().unwrap_or(u64::MAX),
            is_last: *is_last,
        };
        client::Record::compressed(draft.key.clone().into(), draft.seal(&envelope).into(), Timestamp::now())
    }

    async fn count_partitions(&mut self) -> Result<u32, Error> {
        if let Some((count, _)) = self.partitions.filter(|(_, at)| at.elapsed() < COUNT_PARTITIONS_EVERY) {
            return Ok(count);
        }
        let metadata = self.client.metadata(std::slice::from_ref(&self.journal.topic)).await?;
        let count = metadata.topic(&self.journal.topic)?.partitions.len() as u32;
        self.partitions = Some((count, Instant::now()));
        Ok(count)
    }

    fn send_some(&mut self, runtime: &Runtime) {
        let Err(error) = runtime.block_on(self.send()) else {
            self.failing = None;
            if !self.is_hub {
                self.coverage.fleet.set_journal(Stage::Current, None);
            }
            if self.backlog.is_empty() && std::mem::take(&mut self.has_dropped) {
                self.inbox.ask_for_snapshot();
            }
            return;
        };
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
        let (now, pauses) = (Instant::now(), pauses.without_max_times().build());
        let failing = self.failing.get_or_insert(Failing { since: now, pauses, retry_at: now });
        (failing.retry_at, self.partitions) = (now + failing.pauses.next().unwrap_or(LONGEST_PAUSE), None);
        if !error.is_retriable() || failing.since.elapsed() >= FAILING_FOR_TO_REPORT {
            self.journal.report("written", &error, &self.coverage);
        }
    }
}

fn overflow() -> BlindSpot {
    let detail = format!("more than {} MiB waited for the journal, and the oldest was dropped", MAX_BYTES >> 20);
    BlindSpot::new(Reason::Journal, detail)
}
