//! Folds records into how things last stood.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use super::key::{self, Key, MAX_POSITIONS};
use super::record::{Checkpoint, Record, Watch};
use super::table::Table;
use crate::engine::{Incident, PackedPosition, Position, Recoveries, State};
use crate::model::Name;

/// More than an engine lists. Past this a tenth is dropped: resolved, mild and old ones first.
const MAX_INCIDENTS: usize = 50_000;
const MAX_WATCHES: usize = 10_000;
const MAX_SPOTS_PER_WATCH: usize = 512;

/// What decides which of two records is the later.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Order {
    /// One writer's own order, which holds even if its clock was set back.
    #[default]
    AsWritten,
    /// For logs, which mix instances and may run backwards.
    ByTime,
}

#[derive(Default)]
pub struct Latest {
    order: Order,
    positions: Table<Sighted>,
    incidents: HashMap<Name, (Timestamp, Arc<Incident>)>,
    watches: BTreeMap<(Timestamp, Name), Watch>,
    pub recoveries: Recoveries,
    /// The earliest and the latest time at which a record was written.
    pub written: Option<(Timestamp, Timestamp)>,
    /// How many positions and incidents did not fit.
    pub dropped: usize,
}

/// A position, with when and by whom it was recorded.
pub struct Sighted {
    pub at: Timestamp,
    pub instance: Name,
    pub position: PackedPosition,
}

impl Latest {
    pub fn new(order: Order) -> Self {
        Self { order, ..Self::default() }
    }

    pub fn add(&mut self, record: Record) {
        let at = record.at();
        self.written = Some(self.written.map_or((at, at), |(first, last)| (first.min(at), last.max(at))));
        match record {
            Record::Incident { at, incident } => self.add_incident(at, incident),
            Record::Checkpoint(Checkpoint { at, instance, positions, .. }) => {
                let mut positions = Vec::from_iter(positions.into_iter().map(Arc::unwrap_or_clone));
                Position::share_names(&mut positions);
                positions.into_iter().for_each(|position| self.add_position(at, instance.clone(), position));
            }
            Record::Coverage(watch) => self.add_watch(watch),
            Record::Recovery { recovery, .. } => _ = self.recoveries.merge(&recovery),
        }
    }

    /// By group, cluster, topic and partition.
    pub fn positions(&self) -> impl Iterator<Item = &Sighted> {
        self.positions.values()
    }

    pub fn take_positions(&mut self) -> Vec<Sighted> {
        std::mem::take(&mut self.positions).into_values().collect()
    }

    /// The most pressing first.
    pub fn incidents(&self) -> Vec<Arc<Incident>> {
        let mut incidents: Vec<_> = self.incidents.values().map(|(_, incident)| incident.clone()).collect();
        incidents.sort_by_key(|incident| incident.rank());
        incidents
    }

    /// With the time at which it was recorded.
    pub fn incident(&self, id: &str) -> Option<&(Timestamp, Arc<Incident>)> {
        self.incidents.get(id)
    }

    pub fn forget_incident(&mut self, id: &str) {
        self.incidents.remove(id);
    }

    /// Oldest first.
    pub fn incident_records(&self) -> Vec<Record> {
        let mut all: Vec<_> = self.incidents.values().cloned().collect();
        all.sort_unstable_by_key(|(at, _)| *at);
        all.into_iter().map(|(at, incident)| Record::Incident { at, incident }).collect()
    }

    pub fn recovery_records(&self, at: Timestamp, instance: &Name) -> Vec<Record> {
        let all = self.recoveries.all().cloned();
        all.map(|recovery| Record::Recovery { at, instance: instance.clone(), recovery }).collect()
    }

    /// By when they began.
    pub fn watches(&self) -> impl Iterator<Item = &Watch> {
        self.watches.values()
    }

    fn add_position(&mut self, at: Timestamp, instance: Name, position: Position) {
        let (key, new) = (Key::of(&position), Sighted { at, instance, position: (&position).into() });
        match self.positions.get(&key) {
            Some(old) if !self.is_later(&new, old) => return,
            Some(_) => {}
            None => self.make_room_for_position(),
        }
        for earlier in Key::earlier_names(&position) {
            if self.positions.get(&earlier).is_some_and(|old| self.is_later(&new, old)) {
                self.positions.remove(&earlier);
            }
        }
        self.positions.insert(&key, new);
    }

    /// An instance that has lost a partition still reports it, so its later word is not the better one.
    fn is_later(&self, new: &Sighted, old: &Sighted) -> bool {
        let rank = |sighted: &Sighted| (sighted.position.unpack().active_at(), sighted.at);
        match self.order {
            Order::AsWritten => true,
            Order::ByTime if new.instance == old.instance => new.at >= old.at,
            Order::ByTime => rank(new) >= rank(old),
        }
    }

    fn make_room_for_position(&mut self) {
        if self.positions.len() >= MAX_POSITIONS {
            for key in key::idlest(self.positions.values().map(|sighted| &sighted.position)) {
                self.positions.remove(&key);
                self.dropped += 1;
            }
        }
    }

    fn add_incident(&mut self, at: Timestamp, incident: Arc<Incident>) {
        if self.order == Order::ByTime && self.incidents.get(&incident.id).is_some_and(|(known, _)| *known > at) {
            return;
        }
        self.incidents.insert(incident.id.clone(), (at, incident));
        if self.incidents.len() > MAX_INCIDENTS {
            let mut all = self.incidents();
            all.sort_by_key(|incident| (incident.state == State::Open, incident.severity, incident.last_seen));
            all.iter().take(MAX_INCIDENTS / 10).for_each(|incident| self.forget_incident(&incident.id));
            self.dropped += MAX_INCIDENTS / 10;
        }
    }

    /// Each record of a run lists only the blind spots that recurred since the one before.
    fn add_watch(&mut self, new: Watch) {
        let known = self.watches.entry((new.since, new.instance.clone())).or_insert_with(|| new.clone());
        known.at = known.at.max(new.at);
        known.bookmark = new.bookmark;
        for spot in new.blind_spots {
            let spots = &mut known.blind_spots;
            match spots.iter().position(|old| old.reason == spot.reason && old.detail == spot.detail) {
                Some(index) if spots[index].count < spot.count => spots[index] = spot,
                None if spots.len() < MAX_SPOTS_PER_WATCH => spots.push(spot),
                _ => {}
            }
        }
        if self.watches.len() > MAX_WATCHES {
            self.watches.pop_first();
        }
    }
}
