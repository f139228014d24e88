//! Turns the engine's events into records, and decides when each is written. It does no I/O.

mod fleet;
mod recoveries;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use super::outlet::{Batch, Outlet};
use super::record::{Occasion, Ongoing, Record, Watch};
use super::tracker::{Repeats, Tracker};
use super::{Latest, PackedRecord};
use crate::coverage::{Bookmark, Coverage};
use crate::engine::{Incident, Input, PackedPosition, Place, Position, Recovery, Severity};
use crate::model::Name;

/// The pace of snapshots, and of incidents whose count or evidence grew.
const CATCH_UP_EVERY: Duration = Duration::from_millis(500);
/// The rest wait for the next checkpoint, so that a storm of repeats does not crowd out history.
const MAX_REPEATS_AT_ONCE: usize = 8;
/// A log collector keeps only so much, and what it keeps should name every assigned partition.
const REPEAT_IDLE_EVERY: Duration = Duration::from_secs(3600);
/// In between, the journal gets only their advances. With a short interval it is every so many checkpoints.
pub const WHOLE_POSITIONS_EVERY: Duration = Duration::from_secs(600);
const WHOLE_POSITIONS_IN: u32 = 20;
/// A large checkpoint is written in parts, so that it neither fills the outlets nor takes a core.
const POSITIONS_A_PART: usize = 5_000;
const PARTS_APART: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Recorder(Arc<Mutex<State>>);

struct State {
    instance: Name,
    interval: Duration,
    coverage: Coverage,
    tracker: Tracker,
    incidents: Latest,
    /// Incidents that have changed without being news.
    repeated: BTreeSet<Name>,
    /// Groups whose commits an incident has caused to be written since the last checkpoint.
    troubled: HashSet<Name>,
    stdout: Option<Outlet>,
    folder: Option<Outlet>,
    journal: Option<Outlet>,
    journal_of_hub: Option<Outlet>,
    /// Recoveries that the engine has not been given, and whether it has been given some since its last tick.
    untaken: BTreeMap<Place, Arc<Recovery>>,
    is_engine_behind: bool,
    /// A hub is going through its journal's past, of which nothing is written out.
    is_muted: bool,
    stamped: Timestamp,
    covered_until: Timestamp,
    caught_up_at: Instant,
    checkpointed_at: Instant,
    repeated_idle_at: Instant,
    repeated_whole_at: Instant,
    /// Of the checkpoint that is under way: when its last part was written, what it repeats, and how much of the
    /// journal a hub had read when it began.
    part_at: Instant,
    repeats: Repeats,
    next_bookmark: Option<Bookmark>,
    /// The same of the last that was finished.
    bookmark: Option<Bookmark>,
}

impl Recorder {
    pub fn new(instance: Name, interval: Duration, coverage: Coverage, stdout: Outlet) -> Self {
        let now = coverage.time.steady();
        Self(Arc::new(Mutex::new(State {
            instance,
            interval,
            coverage,
            tracker: Tracker::default(),
            incidents: Latest::default(),
            repeated: BTreeSet::new(),
            troubled: HashSet::new(),
            stdout: Some(stdout),
            folder: None,
            journal: None,
            journal_of_hub: None,
            untaken: BTreeMap::new(),
            is_engine_behind: false,
            is_muted: false,
            stamped: Timestamp::MIN,
            covered_until: Timestamp::MIN,
            caught_up_at: now,
            checkpointed_at: now,
            repeated_idle_at: now,
            part_at: now,
            repeated_whole_at: now,
            repeats: Repeats::default(),
            next_bookmark: None,
            bookmark: None,
        })))
    }

    /// Takes on what an earlier run left, starts the folder's next file with it, and gives it for the engine.
    /// If the folder has opened late, the commits and incidents of this run are the newer ones.
    pub fn resume(&self, mut earlier: Latest, folder: Outlet) -> Input {
        let mut state = self.state();
        state.bookmark = earlier.watches().last().and_then(|watch| watch.bookmark.clone());
        state.coverage.fleet.set_bookmark(state.bookmark.clone());
        let mut positions = Vec::new();
        for old in earlier.take_positions().into_iter().map(|sighted| sighted.position.unpack()) {
            let is_outdated = state.tracker.last_of(&old).is_some_and(|new| new.committed_offset.is_some());
            if (old.committed_offset.is_some() || !old.runs.is_empty()) && !is_outdated {
                positions.push(state.tracker.remember(&Position { assigned: false, ..old }));
            }
        }
        let mut incidents = Vec::new();
        for record in earlier.incident_records() {
            if let Record::Incident { incident, .. } = &record {
                if state.incidents.incident(&incident.id).is_some() {
                    continue;
                }
                incidents.push((**incident).clone());
            }
            state.incidents.add(record);
        }
        for recovery in earlier.recoveries.all() {
            let merged = state.incidents.recoveries.merge(recovery);
            state.untaken.extend(merged.map(|merged| (merged.place.clone(), merged)));
        }
        // A replay may have left some in the folder while nothing ran.
        if state.journal.is_some() {
            let records = state.recovery_records();
            state.publish(records);
        }
        state.folder = Some(folder);
        state.send_snapshot();
        // The process is ending, and the writer must too.
        if state.stdout.is_none() {
            state.folder = None;
        }
        Input::remembered(positions, incidents)
    }

    /// Takes a position, or `None` for one that is gone, and what it was before.
    pub fn note_position(&self, before: Option<&PackedPosition>, position: Option<(&Position, PackedPosition)>) {
        let mut state = self.state();
        let undone = state.tracker.update(before, position);
        state.checkpoint(Occasion::BeforeTrouble, undone.as_slice());
    }

    pub fn note_incident(&self, incident: Arc<Incident>, is_news: bool) {
        let mut state = self.state();
        let known = state.incidents.incident(&incident.id).map(|(_, known)| known.clone());
        if known.as_ref() == Some(&incident) {
            return;
        }
        if incident.severity > Severity::Info && known.is_none_or(|known| known.severity == Severity::Info) {
            state.checkpoint_before(&incident);
        }
        let id = incident.id.clone();
        let record = Record::Incident { at: state.stamp(), incident };
        state.incidents.add(record.clone());
        if is_news {
            state.repeated.remove(&id);
            state.send(vec![record], true);
        } else {
            state.repeated.insert(id);
        }
    }

    pub fn forget_incident(&self, id: &str) {
        self.state().incidents.forget_incident(id);
    }

    /// Checkpoints of every commit of `group` that is still in memory.
    pub fn past_of(&self, group: &Name) -> impl Iterator<Item = Record> + use<> {
        let mut state = self.state();
        let past = state.tracker.past_of(group);
        let reason = if state.tracker.has_dropped() { Occasion::Thinned } else { Occasion::Snapshot };
        PackedRecord::checkpoints(state.stamp(), &state.instance, reason, &past).into_iter().map(PackedRecord::unpack)
    }

    /// Writes what has fallen due. Call it several times a second.
    pub fn tick(&self) {
        let state = &mut *self.state();
        let now = state.coverage.time.steady();
        let is_due = |last: &mut Instant, every| (now.duration_since(*last) >= every).then(|| *last = now).is_some();
        state.is_engine_behind = false;
        state.write_news();
        let revoked = state.tracker.take_revoked();
        state.checkpoint(Occasion::Revoked, &revoked);
        if state.tracker.is_midway() {
            is_due(&mut state.part_at, PARTS_APART).then(|| state.write_part());
        } else if is_due(&mut state.checkpointed_at, state.interval) {
            let whole_every = WHOLE_POSITIONS_EVERY
                .saturating_sub(state.interval)
                .min(state.interval.saturating_mul(WHOLE_POSITIONS_IN));
            let (idle, whole) = (
                is_due(&mut state.repeated_idle_at, REPEAT_IDLE_EVERY),
                is_due(&mut state.repeated_whole_at, whole_every),
            );
            (state.repeats, state.part_at) = (Repeats { idle, whole }, now);
            state.next_bookmark = state.coverage.fleet.bookmark();
            state.write_part();
        }
        if is_due(&mut state.caught_up_at, CATCH_UP_EVERY) {
            state.catch_up(MAX_REPEATS_AT_ONCE);
        }
    }

    /// Writes the last checkpoint, and closes the outlets, which ends their writers.
    pub fn finish(&self) {
        let mut state = self.state();
        state.write_news();
        let changed = state.tracker.take_changed();
        state.next_bookmark = state.coverage.fleet.bookmark();
        state.checkpoint(Occasion::Exit, &changed);
        state.end_checkpoint();
        (state.stdout, state.folder, state.journal, state.journal_of_hub) = (None, None, None, None);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn write_part(&mut self) {
        // The past can wait for its writers.
        let most = if self.coverage.time.is_past() { usize::MAX } else { POSITIONS_A_PART };
        let (part, at) = (self.tracker.take_part(self.repeats, most), self.stamp());
        let checkpoints = |positions| PackedRecord::checkpoints(at, &self.instance, Occasion::Interval, positions);
        self.send_to(self.folder.iter().chain(&self.stdout), &checkpoints(&part.positions));
        let advances = PackedRecord::advances(at, &self.instance, &part.advanced);
        self.send_to(self.journal.iter(), &[checkpoints(&part.whole), advances].concat());
        if !self.tracker.is_midway() {
            self.end_checkpoint();
        }
    }

    fn end_checkpoint(&mut self) {
        self.troubled.clear();
        self.bookmark = self.next_bookmark.take().or(self.bookmark.take());
        if std::mem::take(&mut self.repeats).idle {
            self.publish_open_incidents();
        }
        let watch = self.watch(self.covered_until);
        self.covered_until = watch.at - SignedDuration::from_millis(1);
        let is_news = !watch.blind_spots.is_empty();
        self.send(vec![Record::Coverage(watch)], is_news);
        self.catch_up(usize::MAX);
    }

    fn write_news(&mut self) {
        let [gone_back, news] = self.tracker.take_news().map(|positions| match positions.is_empty() {
            true => Vec::new(),
            false => PackedRecord::checkpoints(self.stamp(), &self.instance, Occasion::Progress, &positions),
        });
        self.send(gone_back, false);
        self.publish(news);
    }

    fn catch_up(&mut self, max_repeats: usize) {
        let ids: Vec<Name> = std::iter::from_fn(|| self.repeated.pop_first()).take(max_repeats).collect();
        let incidents = ids.iter().filter_map(|id| self.incidents.incident(id).cloned());
        self.send(Vec::from_iter(incidents.map(|(at, incident)| Record::Incident { at, incident })), false);
        self.make_up_for_journal();
        if !self.is_muted && self.folder.as_ref().is_some_and(Outlet::take_wish_for_snapshot) {
            self.send_snapshot();
        }
    }

    /// An incident arrives before the positions that it changes. One event opens an incident on each
    /// partition, and only the first needs the whole group written.
    fn checkpoint_before(&mut self, incident: &Incident) {
        let Some(group) = &incident.group else { return };
        let only = (!self.troubled.insert(group.clone())).then_some((&incident.topic, incident.partition));
        let commits = self.tracker.take_commits(group, only);
        self.checkpoint(Occasion::BeforeTrouble, &commits);
    }

    fn checkpoint(&mut self, reason: Occasion, positions: &[PackedPosition]) {
        if !positions.is_empty() {
            let records = PackedRecord::checkpoints(self.stamp(), &self.instance, reason, positions);
            self.send(records, true);
        }
    }

    fn snapshot(&mut self) -> Batch {
        let mut records =
            PackedRecord::checkpoints(self.stamp(), &self.instance, Occasion::Snapshot, &self.tracker.all());
        records.extend(self.incidents.incident_records().into_iter().chain(self.recovery_records()).map(Into::into));
        Batch { records, is_snapshot: true }
    }

    fn send_snapshot(&mut self) {
        let mut snapshot = self.snapshot();
        snapshot.records.push(Record::Coverage(self.watch(Timestamp::MIN)).into());
        self.folder.as_ref().inspect(|folder| folder.send(snapshot));
    }

    /// The folder and the journal get everything, and stdout only news.
    fn send(&self, records: Vec<impl Into<PackedRecord> + Clone>, is_news: bool) {
        self.send_to(self.folder.iter().chain(&self.journal).chain(self.stdout.iter().filter(|_| is_news)), &records);
    }

    fn send_to<'a>(&self, outlets: impl Iterator<Item = &'a Outlet>, records: &[impl Into<PackedRecord> + Clone]) {
        for outlet in outlets.filter(|_| !records.is_empty() && !self.is_muted) {
            outlet.send(Batch::of(records.iter().cloned()));
        }
    }

    fn watch(&mut self, spots_since: Timestamp) -> Watch {
        let at = self.stamp();
        let spots = self.coverage.blind_spots().into_iter().filter(|spot| spot.last_seen >= spots_since);
        let blind_spots = spots.map(Into::into).collect();
        let blindness = self
            .coverage
            .blindness()
            .into_iter()
            .map(|it| Ongoing { reason: it.reason.to_owned(), detail: it.detail })
            .collect();
        let bookmark = self.bookmark.clone();
        Watch { at, instance: self.instance.clone(), since: self.coverage.since, blind_spots, blindness, bookmark }
    }

    /// In microseconds and never the same twice, so that lines which a collector has shuffled can be ordered.
    fn stamp(&mut self) -> Timestamp {
        let (now, last) = (self.coverage.time.wall().as_microsecond(), self.stamped.as_microsecond());
        let is_crowded = (0..1_000_000).contains(&last.saturating_sub(now));
        self.stamped = Timestamp::from_microsecond(if is_crowded { last + 1 } else { now }).unwrap_or_default();
        self.stamped
    }
}
