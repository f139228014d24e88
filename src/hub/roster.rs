//! The sidecars that write to the journal: which of their records are repeats, and who is still there.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use strum::VariantArray;

use crate::coverage::Instance;
use crate::engine::Sidecar;
use crate::journal::{Content, Entry};
use crate::model::{BlindSpot, Reason};

/// Past this, the half that has been quiet longest is dropped.
const MAX_BOOTS: usize = 50_000;
/// The engine looks at all of their groups at once.
const MAX_CHANGES_AT_ONCE: usize = 32;
const SWEEP_EVERY: SignedDuration = SignedDuration::from_secs(1);
const MAX_REASONS: usize = 32;
const MAX_DETAIL_CHARS: usize = 400;
const LISTED_FOR: SignedDuration = SignedDuration::from_hours(24);
/// A sidecar is silent once it has missed this many checkpoints, and the journal has had time to fail over.
const MISSED_INTERVALS: u32 = 3;
const GRACE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Roster {
    boots: HashMap<u64, Boot>,
    changed: Vec<Arc<Sidecar>>,
    /// When the journal last could not be read.
    deaf_at: Timestamp,
    swept_at: Timestamp,
}

/// One process of a sidecar.
struct Boot {
    sidecar: Arc<Sidecar>,
    first_heard: Timestamp,
    last_heard: Timestamp,
    patience: Duration,
    state: State,
    /// The highest in each partition of the journal. Only there do they ascend.
    sequences: BTreeMap<i32, u64>,
    blind_spots: BTreeSet<String>,
    /// What it cannot see now.
    blindness: Vec<BlindSpot>,
}

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum State {
    Running,
    Silent,
    Stopped,
}

impl Roster {
    /// `None` for a repeat.
    pub fn hear(&mut self, entry: &Entry, partition: i32, now: Timestamp) -> Option<Arc<Sidecar>> {
        if self.boots.len() >= MAX_BOOTS {
            self.make_room();
        }
        let boot = self.boots.entry(entry.boot).or_insert_with(|| Boot {
            sidecar: Arc::new(Sidecar { boot: entry.boot, instance: entry.instance.clone(), is_present: true.into() }),
            first_heard: now,
            last_heard: now,
            patience: entry.interval.saturating_mul(MISSED_INTERVALS).saturating_add(GRACE),
            state: State::Running,
            sequences: BTreeMap::new(),
            blind_spots: BTreeSet::new(),
            blindness: Vec::new(),
        });
        if boot.sequences.get(&partition).is_some_and(|last| entry.sequence <= *last) {
            return None;
        }
        boot.sequences.insert(partition, entry.sequence);
        boot.last_heard = now;
        // Its last word may be read before records in other partitions.
        let state = if entry.is_last || boot.state == State::Stopped { State::Stopped } else { State::Running };
        self.changed.extend(boot.enter(state));
        if let Content::Coverage(watch) = &entry.content {
            let own = |reason: &Reason| {
                let ongoing = watch.blindness.iter().find(|it| it.reason == reason.label())?;
                let detail = format!("at sidecar {}, {}", entry.instance, ongoing.detail);
                Some(BlindSpot::new(*reason, detail.chars().take(MAX_DETAIL_CHARS).collect::<String>()))
            };
            boot.blindness = Reason::VARIANTS.iter().filter_map(own).collect();
            let room = MAX_REASONS.saturating_sub(boot.blind_spots.len());
            let new = watch.blind_spots.iter().map(|spot| &spot.reason).filter(|new| !boot.blind_spots.contains(*new));
            boot.blind_spots.extend(new.take(room).cloned().collect::<Vec<_>>());
        }
        Some(boot.sidecar.clone())
    }

    pub fn note_deafness(&mut self, now: Timestamp) {
        self.deaf_at = now;
    }

    /// Who has gone or come back since the last call, or the next few of them.
    pub fn take_changes(&mut self, now: Timestamp) -> Vec<Arc<Sidecar>> {
        if now.duration_since(self.swept_at) >= SWEEP_EVERY {
            self.sweep(now);
        }
        self.changed.drain(..self.changed.len().min(MAX_CHANGES_AT_ONCE)).collect()
    }

    /// For each reason that a running sidecar is blind for, one such sidecar.
    pub fn blindness(&self) -> BTreeMap<Reason, &BlindSpot> {
        let running = self.boots.values().filter(|boot| boot.state == State::Running);
        running.flat_map(|boot| &boot.blindness).map(|spot| (spot.reason, spot)).collect()
    }

    /// By name, each as of its latest process.
    pub fn instances(&self) -> Vec<Instance> {
        let mut boots: Vec<&Boot> = self.boots.values().collect();
        boots.sort_by_key(|boot| {
            (&boot.sidecar.instance, boot.state != State::Running, std::cmp::Reverse(boot.last_heard))
        });
        boots.dedup_by_key(|boot| &boot.sidecar.instance);
        let listed = boots.into_iter().map(|boot| Instance {
            instance: boot.sidecar.instance.clone(),
            state: boot.state.into(),
            first_heard: boot.first_heard,
            last_heard: boot.last_heard,
            blind_spots: boot.blind_spots.clone(),
            blindness: boot.ongoing().collect(),
        });
        listed.collect()
    }

    fn sweep(&mut self, now: Timestamp) {
        self.swept_at = now;
        self.boots.retain(|_, boot| {
            let silence = now.duration_since(boot.last_heard.max(self.deaf_at));
            if boot.state == State::Running && silence.is_positive() && silence.unsigned_abs() > boot.patience {
                self.changed.extend(boot.enter(State::Silent));
            }
            boot.state == State::Running || now.duration_since(boot.last_heard) < LISTED_FOR
        });
    }

    fn make_room(&mut self) {
        let mut quietest: Vec<_> = self.boots.iter().map(|(id, boot)| (boot.last_heard, *id)).collect();
        quietest.sort_unstable();
        for (_, id) in &quietest[..MAX_BOOTS / 2] {
            self.changed.extend(self.boots.remove(id).and_then(|mut boot| boot.enter(State::Silent)));
        }
    }
}

impl Boot {
    fn ongoing(&self) -> impl Iterator<Item = (&'static str, String)> {
        let place = format!("at sidecar {}, ", self.sidecar.instance);
        let spots = self.blindness.iter().filter(|_| self.state == State::Running);
        spots.map(move |spot| (spot.reason.label(), spot.detail.trim_start_matches(&place).to_owned()))
    }

    /// Gives its sidecar if that is a change.
    fn enter(&mut self, state: State) -> Option<Arc<Sidecar>> {
        self.sidecar.is_present.store(state == State::Running, Relaxed);
        (std::mem::replace(&mut self.state, state) != state).then(|| self.sidecar.clone())
    }
}
