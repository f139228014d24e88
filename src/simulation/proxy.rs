//! One process of the proxy: its engine, its clock, and the records that it writes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;

use super::kafka::Kafka;
use crate::engine::{Engine, Event, Incident, Input, PackedPosition, Position, PositionKey, Questions, Settings};
use crate::history::{Checkpoint, Occasion, PackedRecord, Record, Repeats, Tracker, WHOLE_POSITIONS_EVERY, Watch};
use crate::model::{Name, Time};

pub const CHECKPOINT_EVERY: Duration = Duration::from_secs(30);

pub struct Proxy {
    pub settings: Settings,
    pub boot: u64,
    pub clock_error: SignedDuration,
    pub positions: HashMap<PositionKey, Arc<Position>>,
    /// What it has announced since these were last taken.
    pub announced: Vec<Arc<Incident>>,
    /// Likewise, for the journal.
    pub written: Vec<PackedRecord>,
    pub checkpointed_at: Time,
    pub folder: Folder,
    engine: Engine,
    tracker: Tracker,
    started_at: Time,
    repeated_whole_at: Time,
    questions: Vec<Questions>,
}

/// The last record of each position and incident.
#[derive(Default)]
pub struct Folder {
    positions: BTreeMap<(Option<Name>, Option<Name>, i32), Arc<Position>>,
    incidents: BTreeMap<Name, Arc<Incident>>,
}

impl Proxy {
    pub fn start(settings: Settings, boot: u64, clock_error: SignedDuration, folder: Folder, now: Time) -> Self {
        let (positions, announced, written, tracker, questions) = Default::default();
        let (engine, checkpointed_at, started_at) = (Engine::new(settings.clone()), now, now);
        let mut proxy = Self {
            settings,
            boot,
            clock_error,
            positions,
            announced,
            written,
            checkpointed_at,
            folder,
            engine,
            tracker,
            started_at,
            repeated_whole_at: now,
            questions,
        };
        proxy.tracker.has_journal = true;
        proxy.resume(now);
        proxy.write_coverage(now);
        proxy
    }

    pub fn step(&mut self, now: Time, input: Input) {
        for event in self.engine.step(now.shifted(self.clock_error), input) {
            match event {
                Event::Incident { incident, .. } => {
                    self.folder.incidents.insert(incident.id.clone(), incident.clone());
                    self.announced.push(incident.clone());
                    self.written.push(Record::Incident { at: now.shifted(self.clock_error).wall(), incident }.into());
                }
                Event::Position(key, position) => {
                    let position = position.map(Arc::<Position>::from);
                    let before = self.positions.remove(&key).map(|before| PackedPosition::from(&*before));
                    self.positions.extend(position.clone().map(|position| (key, position)));
                    let undone = self.tracker.update(before.as_ref(), position.as_deref().map(|it| (it, it.into())));
                    self.write(now, Occasion::BeforeTrouble, Vec::from_iter(undone));
                }
                Event::Probe(questions) if self.settings.is_probing => self.questions.push(*questions),
                _ => {}
            }
        }
    }

    pub fn tick(&mut self, now: Time, kafka: &Kafka) {
        for questions in std::mem::take(&mut self.questions) {
            self.step(now, Input::Probed(Box::new(kafka.answer(&questions, now.shifted(self.clock_error)))));
        }
        self.step(now, Input::Tick);
        self.write_news(now);
        if now.since(self.checkpointed_at) >= CHECKPOINT_EVERY {
            self.write_changes(now, Occasion::Interval);
        }
    }

    pub fn exit(&mut self, now: Time) {
        self.step(now, Input::Exit);
        self.write_news(now);
        self.write_changes(now, Occasion::Exit);
    }

    fn resume(&mut self, now: Time) {
        let stored = Vec::from_iter(self.folder.positions.values().cloned());
        if stored.is_empty() && self.folder.incidents.is_empty() {
            return;
        }
        let positions = as_stored(stored);
        positions.iter().for_each(|position| _ = self.tracker.remember(&position.unpack()));
        let incidents = self.folder.incidents.values().map(|incident| Incident::clone(incident)).collect();
        self.step(now, Input::remembered(positions, incidents));
    }

    fn write_news(&mut self, now: Time) {
        let ([gone_back, news], revoked) = (self.tracker.take_news(), self.tracker.take_revoked());
        self.write(now, Occasion::Progress, gone_back);
        // These go to the journal, and not to the folder.
        self.written.extend((!news.is_empty()).then(|| self.checkpoint(now, Occasion::Progress, news)));
        self.write(now, Occasion::Revoked, revoked);
    }

    fn write_changes(&mut self, now: Time, reason: Occasion) {
        self.checkpointed_at = now;
        let whole = reason == Occasion::Exit || now.since(self.repeated_whole_at) >= WHOLE_POSITIONS_EVERY;
        self.repeated_whole_at = if whole { now } else { self.repeated_whole_at };
        let part = self.tracker.take_part(Repeats { idle: false, whole }, usize::MAX);
        self.store(&part.positions);
        let (at, instance) = (now.shifted(self.clock_error).wall(), &self.settings.instance);
        self.written.extend(PackedRecord::checkpoints(at, instance, reason, &part.whole));
        self.written.extend(PackedRecord::advances(at, instance, &part.advanced));
        self.write_coverage(now);
    }

    fn write_coverage(&mut self, now: Time) {
        let [at, since] = [now, self.started_at].map(|time| time.shifted(self.clock_error).wall());
        let instance = self.settings.instance.clone();
        self.written.push(Record::Coverage(Watch::bare(at, instance, since)).into());
    }

    fn store(&mut self, positions: &[PackedPosition]) {
        for position in positions {
            let client_id = position.client_id.clone().filter(|_| position.group.is_none());
            self.folder
                .positions
                .insert((position.group.clone(), client_id, position.partition), position.unpack().into());
        }
    }

    fn write(&mut self, now: Time, reason: Occasion, positions: Vec<PackedPosition>) {
        self.store(&positions);
        if !positions.is_empty() {
            self.written.push(self.checkpoint(now, reason, positions));
        }
    }

    fn checkpoint(&self, now: Time, reason: Occasion, positions: Vec<PackedPosition>) -> PackedRecord {
        let (at, instance) = (now.shifted(self.clock_error).wall(), self.settings.instance.clone());
        PackedRecord::Checkpoint { at, instance, reason, positions: positions.into() }
    }
}

/// What the next process gets of these positions from a state folder.
pub fn as_stored(positions: Vec<Arc<Position>>) -> Vec<PackedPosition> {
    let (at, instance, reason, mut line) = (Default::default(), Name::default(), Occasion::Snapshot, Vec::new());
    Record::Checkpoint(Checkpoint { at, instance, reason, positions }).write_with_runs(&mut line).unwrap();
    let Ok(Some(Record::Checkpoint(read))) = Record::parse(str::from_utf8(&line).unwrap()) else {
        panic!("a checkpoint cannot be read back")
    };
    let wanted = read.positions.iter().filter(|it| it.committed_offset.is_some() || !it.runs.is_empty());
    wanted.map(|it| Position { assigned: false, ..Position::clone(it) }.into()).collect()
}
