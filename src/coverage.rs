//! What offsetwatch could not see, so that seeing nothing never looks like health.
//!
//! Any thread reports here directly, since the thing that failed may be the queue or the engine.

mod blindness;
mod expiry;
mod fleet;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use blindness::Spells;
pub use blindness::{Blindness, Lapse};
use dashmap::DashMap;
pub use expiry::{Expiries, Expiry, Wanted};
pub use fleet::{Bookmark, Fleet, Instance, Stage};
use jiff::Timestamp;
use serde::Serialize;
use strum::VariantArray;

use crate::model::{BlindSpot, Budget, Clock, Name, Printable, Reason, TimeSource};

/// Past this, new details are counted under their reason alone.
const MAX_BLIND_SPOTS: usize = 256;
const MAX_BROKERS: usize = 1_024;
/// librdkafka redials a dead broker some thirty times a second.
const LOG_DIAL_FAILURE_EVERY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Coverage {
    pub time: TimeSource,
    /// What goes beyond it is not covered.
    pub budget: Budget,
    pub since: Timestamp,
    pub fleet: Arc<Fleet>,
    pub expiries: Arc<Expiries>,
    blind_spots: Arc<DashMap<BlindSpot, Sightings>>,
    brokers: Arc<DashMap<Name, Reach>>,
    probe: Arc<ArcSwap<ProbeState>>,
    spells: Spells,
    started_at: Instant,
    /// In milliseconds from `started_at`.
    consumer_seen_at: Arc<AtomicU64>,
}

#[derive(Clone, Copy, Serialize)]
pub struct ProbeState {
    /// "on", "failing" or "off", and why it is off.
    state: &'static str,
    pub reason: Option<&'static str>,
    answered_at: Option<Timestamp>,
}

#[derive(Clone, Serialize)]
pub struct Sightings {
    pub reason: &'static str,
    pub detail: String,
    pub count: u64,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
}

/// How dialling one broker has gone.
#[derive(Clone, Serialize)]
pub struct Reach {
    pub address: Name,
    pub reachable: bool,
    pub dialled_at: Timestamp,
    pub failures: u64,
    pub error: Option<String>,
    #[serde(skip)]
    logged_at: Option<Instant>,
    #[serde(skip)]
    is_logged_down: bool,
}

impl Coverage {
    pub fn new() -> Self {
        Self::on(TimeSource::default())
    }

    pub fn on(time: TimeSource) -> Self {
        let probe = Arc::new(ArcSwap::from_pointee(ProbeState { state: "on", reason: None, answered_at: None }));
        let spells = Spells::on(time.clone());
        Self {
            budget: Budget::default(),
            since: time.shown(),
            time,
            fleet: Arc::new(Fleet::new(spells.clone())),
            expiries: Arc::default(),
            blind_spots: Arc::default(),
            brokers: Arc::default(),
            probe,
            spells,
            started_at: Instant::now(),
            consumer_seen_at: Arc::default(),
        }
    }

    pub fn probe_is_off(&self, reason: &'static str) {
        if self
            .probe
            .swap(Arc::new(ProbeState { state: "off", reason: Some(reason), ..**self.probe.load() }))
            .reason
            .is_none()
        {
            tracing::info!("the probe is off: {reason}");
        }
    }

    pub fn probe_answered(&self) {
        self.probe.store(Arc::new(ProbeState { answered_at: Some(Clock::wall()), ..**self.probe.load() }));
    }

    pub fn probe(&self) -> ProbeState {
        let (probe, now) = (**self.probe.load(), self.time.steady());
        let is_failing =
            [Reason::ProbeRefused, Reason::ProbeFailed].iter().any(|why| self.spells.of(*why, now).is_some());
        if is_failing && probe.reason.is_none() { ProbeState { state: "failing", ..probe } } else { probe }
    }

    pub fn consumer_seen(&self) {
        self.consumer_seen_at.store(self.started_at.elapsed().as_millis() as u64, Relaxed);
    }

    /// Since a consumer's last fetch or heartbeat, or else since the start.
    pub fn consumer_silence(&self) -> Duration {
        self.started_at.elapsed().saturating_sub(Duration::from_millis(self.consumer_seen_at.load(Relaxed)))
    }

    /// For a blind spot that is a state rather than an event. It neither counts nor logs it.
    pub fn lapse(&self, spot: &BlindSpot) -> Lapse {
        self.spells.hold(spot, self.time.steady())
    }

    /// What is going on now. Text on a Kafka port hides nothing, however long a scanner keeps at it.
    pub fn blindness(&self) -> Vec<Blindness> {
        let reasons = Reason::VARIANTS.iter().filter(|reason| **reason != Reason::NotKafka);
        reasons.filter_map(|reason| self.spells.of(*reason, self.time.steady())).collect()
    }

    /// Counts a blind spot, and logs it the first time.
    pub fn report(&self, mut spot: BlindSpot) {
        self.spells.note(&spot, self.time.steady());
        if !self.blind_spots.contains_key(&spot) && self.blind_spots.len() >= MAX_BLIND_SPOTS {
            spot.detail = "more kinds of this than are listed one by one".to_owned();
        }
        let now = self.time.shown();
        let mut sightings = self.blind_spots.entry(spot.clone()).or_insert_with(|| {
            let BlindSpot { reason, detail } = spot;
            tracing::warn!("blind spot ({}): {}", reason.label(), Printable(&detail));
            Sightings { reason: reason.label(), detail, count: 0, first_seen: now, last_seen: now }
        });
        sightings.count += 1;
        sightings.last_seen = now;
    }

    pub fn dialled(&self, address: &Name, error: Option<String>) {
        if !self.brokers.contains_key(address) && self.brokers.len() >= MAX_BROKERS {
            let oldest = self.brokers.iter().min_by_key(|reach| reach.dialled_at).map(|reach| reach.address.clone());
            oldest.and_then(|oldest| self.brokers.remove(&oldest));
        }
        let mut reach = self.brokers.entry(address.clone()).or_insert_with(|| Reach {
            address: address.clone(),
            reachable: true,
            dialled_at: Clock::wall(),
            failures: 0,
            error: None,
            logged_at: None,
            is_logged_down: false,
        });
        let is_due = reach.logged_at.is_none_or(|at| at.elapsed() >= LOG_DIAL_FAILURE_EVERY);
        match &error {
            Some(error) if is_due => {
                tracing::warn!("cannot reach broker {}: {}", Printable(address), Printable(error));
                (reach.logged_at, reach.is_logged_down) = (Some(Instant::now()), true);
            }
            None if reach.is_logged_down => {
                tracing::info!("broker {} can be reached again", Printable(address));
                reach.is_logged_down = false;
            }
            _ => {}
        }
        reach.failures += u64::from(error.is_some());
        (reach.reachable, reach.dialled_at, reach.error) = (error.is_none(), Clock::wall(), error);
    }

    pub fn blind_spots(&self) -> Vec<Sightings> {
        let mut spots: Vec<Sightings> = self.blind_spots.iter().map(|spot| spot.clone()).collect();
        spots.sort_by(|a, b| (a.first_seen, &a.detail).cmp(&(b.first_seen, &b.detail)));
        spots
    }

    pub fn count(&self, reason: Reason) -> u64 {
        self.blind_spots.iter().filter(|spot| spot.key().reason == reason).map(|spot| spot.count).sum()
    }

    pub fn brokers(&self) -> Vec<Reach> {
        let mut brokers: Vec<Reach> = self.brokers.iter().map(|reach| reach.clone()).collect();
        brokers.sort_by(|a, b| a.address.cmp(&b.address));
        brokers
    }
}
