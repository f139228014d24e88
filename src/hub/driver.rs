//! The thread that owns the hub: it feeds it the journal, the polls and the time, and hands on its events.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::{CLOCK_MARGIN, Hub, Settings, past};
use crate::client::Batch;
use crate::coverage::{Lapse, Stage};
use crate::engine::{Answers, Input, PackedPosition};
use crate::journal::{Content, Delivery, Entry, Unusable};
use crate::model::{BlindSpot, Clock, Part, Reason};
use crate::output::Outputs;

const TICK_EVERY: Duration = Duration::from_millis(200);
/// The engine holds the positions that it reports at a tick all at once.
const MAX_ROWS_A_TICK: usize = 3_000;
/// Listing thousands of pods at every tick would take most of the hub's time.
const PAUSE_A_POD: Duration = Duration::from_micros(100);
/// An empty list must not pass for health for longer than this.
const SLOW_START: Duration = Duration::from_secs(10);
/// Of a poll's answer.
const ROW_BYTES: usize = 64;
const JOURNAL_RECORDS: &str = "offsetwatch_journal_records_total";
const JOURNAL_DELAY: &str = "offsetwatch_journal_delay_seconds";

pub enum Message {
    Journal(Delivery),
    /// The ends of some logs, and then the commits on them.
    Polled(Box<[Answers; 2]>),
}

struct Driver<'a> {
    hub: Hub,
    outputs: &'a Outputs,
    /// From the state folder, the latest first. The journal's past is judged without those that came after it.
    remembered: Vec<PackedPosition>,
    /// What polling has found before the hub's clock reached the present, oldest first, and the room for more.
    early_polls: Vec<Input>,
    early_rows_left: usize,
    /// Cancelled once the hub's clock has reached the present.
    is_started: CancellationToken,
    /// Since when the journal's past is being read.
    past_since: Option<Instant>,
    interval_at: Timestamp,
    rows: usize,
    list_pods_at: Instant,
    /// The sidecars' blindness is the hub's too, since whoever gets its incidents relies on them.
    lapses: HashMap<Reason, Lapse>,
}

/// Runs until every sender has gone. With a journal, `started` waits for its past, or for its failure.
pub fn drive(
    messages: &Receiver<Vec<Message>>,
    settings: &Settings,
    remembered: Input,
    has_journal: bool,
    started: CancellationToken,
    outputs: &Outputs,
) {
    let Input::Remembered { mut positions, incidents } = remembered else { return };
    metrics::describe_counter!(JOURNAL_RECORDS, "Records that a hub has read, by what became of them.");
    metrics::describe_gauge!(JOURNAL_DELAY, "How old the last record was when the hub read it.");
    positions.sort_by_cached_key(|position| std::cmp::Reverse(position.unpack().active_at()));
    let (hub, interval_at) = (Hub::new(settings), Timestamp::UNIX_EPOCH);
    let mut driver = Driver {
        hub,
        outputs,
        remembered: positions,
        early_polls: Vec::new(),
        early_rows_left: settings.engine.budget.of(Part::Records) / ROW_BYTES,
        is_started: started,
        past_since: None,
        interval_at,
        rows: 0,
        list_pods_at: Instant::now(),
        lapses: HashMap::new(),
    };
    outputs.history.take_recoveries().into_iter().for_each(|input| driver.hub.step(input));
    driver.hub.remember_incidents(incidents, Clock::wall());
    driver.publish();
    if !has_journal {
        driver.start();
    }
    let (mut ticked_at, mut waiting, mut is_last) = (Instant::now(), VecDeque::new(), false);
    loop {
        if waiting.is_empty() {
            let some = messages.recv_timeout(TICK_EVERY.saturating_sub(ticked_at.elapsed()));
            is_last = matches!(some, Err(RecvTimeoutError::Disconnected));
            waiting.extend(some.unwrap_or_default());
        }
        let is_due = is_last || ticked_at.elapsed() >= TICK_EVERY || driver.rows >= MAX_ROWS_A_TICK;
        // Unlike a proxy's engine, this one is not replaced: only the whole journal could fill a new one.
        if catch_unwind(AssertUnwindSafe(|| driver.step(waiting.pop_front(), is_due))).is_err() {
            outputs
                .coverage
                .report(BlindSpot::new(Reason::Panic, "the hub failed on some input and skipped it; this is a bug"));
        }
        if is_last {
            driver.hub.leave_past();
            driver.report_all();
            driver.hub.step(Input::Exit);
            return driver.publish();
        } else if is_due {
            ticked_at = Instant::now();
        }
    }
}

impl Driver<'_> {
    fn step(&mut self, message: Option<Message>, is_due: bool) {
        if self.is_started.is_cancelled() {
            self.hub.advance_to(Clock::wall());
        }
        match message {
            Some(Message::Journal(Delivery::Past)) => {
                self.past_since = Some(Instant::now());
                self.outputs.history.mute();
                self.hub.enter_past(past::ROWS_A_PERIOD);
            }
            Some(Message::Journal(Delivery::Batch { partition, batch })) => self.read(partition, &batch),
            Some(Message::Journal(Delivery::CaughtUp { is_whole })) => {
                self.start();
                if is_whole {
                    self.outputs.coverage.fleet.note_read_until(Clock::wall());
                    self.outputs.coverage.fleet.set_journal(Stage::Current, None);
                }
            }
            Some(Message::Journal(Delivery::Failing)) if self.past_since.is_none() => {
                self.start();
                self.hub.roster.note_deafness(self.hub.now);
            }
            Some(Message::Polled(answers)) => {
                let rows = answers.iter().map(Answers::rows).sum::<usize>();
                if self.is_started.is_cancelled() {
                    self.rows += rows;
                    self.hub.step(Input::Polled(answers));
                } else if let Some(left) = self.early_rows_left.checked_sub(rows + 1) {
                    self.early_rows_left = left;
                    self.early_polls.push(Input::Polled(answers));
                }
            }
            Some(Message::Journal(Delivery::Failing)) | None => {}
        }
        if is_due {
            self.rows = 0;
            self.outputs.history.take_recoveries().into_iter().for_each(|input| self.hub.step(input));
            self.hub.tick();
            self.account();
        }
        self.publish();
        if is_due {
            self.outputs.history.tick();
        }
    }

    fn account(&mut self) {
        let coverage = &self.outputs.coverage;
        if Instant::now() >= self.list_pods_at {
            let pods = self.hub.roster.instances();
            self.list_pods_at = Instant::now() + PAUSE_A_POD * pods.len() as u32;
            coverage.fleet.set_instances(pods);
        }
        let Some(since) = self.past_since else {
            let blindness = self.hub.roster.blindness();
            self.lapses.extract_if(|reason, _| !blindness.contains_key(reason)).for_each(|(_, lapse)| lapse.mend());
            for (reason, spot) in blindness {
                self.lapses.entry(reason).or_insert_with(|| coverage.lapse(spot));
            }
            return;
        };
        coverage.fleet.set_journal(Stage::CatchingUp, None);
        if since.elapsed() > SLOW_START {
            let detail = "the hub was still reading the journal's past, and lists no new incident until it has";
            coverage.report(BlindSpot::new(Reason::Journal, detail));
        }
    }

    fn read(&mut self, partition: i32, batch: &Batch) {
        let claimed = Timestamp::from_millisecond(batch.header.max_timestamp).unwrap_or_default();
        let stamped = claimed.min(Clock::wall());
        self.hub.advance_to(stamped);
        if !self.is_started.is_cancelled() && self.interval_at == Timestamp::UNIX_EPOCH {
            self.recall(self.hub.now - CLOCK_MARGIN);
            self.hub.tick();
        }
        if self.past_since.is_some() && self.hub.now >= self.interval_at + past::PERIOD {
            self.interval_at = self.hub.now;
            self.outputs.history.note_interval();
        }
        let written_at = match batch.is_dated_by_broker() {
            true => Some(stamped),
            // The time is a pod's. In the past, it means something only while it keeps step with the others'.
            false => (self.is_started.is_cancelled() || claimed == self.hub.now).then_some(self.hub.now),
        };
        if batch.is_dated_by_broker() {
            metrics::gauge!(JOURNAL_DELAY).set(Clock::wall().duration_since(stamped).as_secs_f64());
        }
        let Ok(records) = batch.records() else { return self.count(Err(Unusable::Malformed)) };
        for record in records {
            let Ok(record) = record else { return self.count(Err(Unusable::Malformed)) };
            let value = record.value.unwrap_or_default();
            let entry = Entry::parse(&value);
            self.rows += 1 + entry.as_ref().map_or(0, |entry| entry.content.rows());
            if let Ok(Entry { content: Content::Recovery(recovery), .. }) = &entry {
                self.outputs.history.learn_recovery(recovery);
            }
            let outcome = entry.map(|entry| self.hub.read(entry, partition, written_at));
            self.count(outcome);
        }
    }

    fn count(&self, outcome: Result<bool, Unusable>) {
        let skipped = |reason, detail| self.outputs.coverage.report(BlindSpot::new(reason, detail));
        let outcome = match outcome {
            Ok(true) => "taken",
            Ok(false) => "repeated",
            Err(Unusable::Malformed) => {
                skipped(Reason::Malformed, "a record of the journal is damaged or not offsetwatch's, and was skipped");
                "malformed"
            }
            Err(Unusable::Newer) => {
                skipped(
                    Reason::UnknownVersion,
                    "a record of the journal is of a newer format, and was skipped; upgrade the hub",
                );
                "newer"
            }
        };
        metrics::counter!(JOURNAL_RECORDS, "outcome" => outcome).increment(1);
    }

    /// Takes the hub to the present.
    fn start(&mut self) {
        self.hub.leave_past();
        if !self.is_started.is_cancelled() {
            self.hub.advance_to(Clock::wall());
            self.hub.tick();
            self.recall(Timestamp::MAX);
            self.report_all();
            for input in std::mem::take(&mut self.early_polls) {
                self.hub.step(input);
                self.report_all();
            }
        }
        if self.past_since.take().is_some() {
            self.outputs.history.unmute();
            self.hub.step(Input::Muted(false));
        }
        self.publish();
        self.is_started.cancel();
    }

    fn recall(&mut self, before: Timestamp) {
        let later = self.remembered.partition_point(|position| position.unpack().active_at() >= Some(before));
        let mut older = self.remembered.split_off(later).into_iter().peekable();
        self.remembered.shrink_to_fit();
        while older.peek().is_some() {
            self.hub.step(Input::Remembered {
                positions: older.by_ref().take(MAX_ROWS_A_TICK).collect(),
                incidents: Vec::new(),
            });
            self.publish();
        }
    }

    fn report_all(&mut self) {
        loop {
            self.hub.tick();
            self.publish();
            self.outputs.history.tick();
            if !self.hub.has_unreported() {
                return;
            }
        }
    }

    fn publish(&mut self) {
        self.hub.events.drain(..).for_each(|event| self.outputs.publish(event));
    }
}
