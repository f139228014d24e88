//! The engine's latest word, for HTTP to read without ever waiting for the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use dashmap::DashMap;

use crate::config::Gauges;
use crate::engine::{Counter, Head, Incident, Input, Labels, PackedPosition, Position, PositionKey, Rules};
use crate::model::{BlindSpot, Budget, Name, Part, make_room, name_bytes};

/// With its room in the table, and what a scrape makes of it.
const COUNTER_BYTES: usize = 250;
const PARTITIONS_A_BLOCK: i32 = 64;

#[derive(Default)]
pub struct Views {
    /// For the labels that they add to metrics.
    pub rules: Arc<Rules>,
    pub gauges: Gauges,
    budget: Budget,
    /// In blocks of neighbouring partitions, since a key for each would take half as much as the positions.
    positions: DashMap<PositionKey, Vec<(i32, PackedPosition)>>,
    incidents: DashMap<Name, Arc<Incident>>,
    /// Each with the time at which it last rose.
    counters: DashMap<(Labels, Counter), (u64, Instant)>,
    counter_bytes: AtomicUsize,
    coordinators: DashMap<Labels, bool>,
}

impl Views {
    pub fn new(rules: Arc<Rules>, gauges: Gauges, budget: Budget) -> Self {
        Self { rules, gauges, budget, ..Self::default() }
    }

    /// Returns the one that it replaces.
    pub fn set_position(&self, key: PositionKey, position: Option<PackedPosition>) -> Option<PackedPosition> {
        let (key, partition) = key.in_block_of(PARTITIONS_A_BLOCK);
        let mut entry = self.positions.entry(key).or_default();
        let (key, block) = entry.pair_mut();
        let before = match (block.iter().position(|(own, _)| *own == partition), position) {
            (Some(index), Some(position)) => Some(std::mem::replace(&mut block[index].1, position)),
            (Some(index), None) => Some(block.swap_remove(index).1),
            (None, position) => {
                make_room(block);
                block.extend(position.map(|position| (partition, position)));
                None
            }
        };
        let empty = block.is_empty().then(|| key.clone());
        drop(entry);
        empty.inspect(|key| _ = self.positions.remove(key));
        before
    }

    pub(super) fn set_incident(&self, incident: Arc<Incident>) {
        self.incidents.insert(incident.id.clone(), incident);
    }

    pub(super) fn forget_incident(&self, id: &Name) {
        self.incidents.remove(id);
    }

    pub(super) fn set_coordinator(&self, labels: Labels, answers: Option<bool>) {
        match answers {
            Some(answers) => _ = self.coordinators.insert(labels, answers),
            None => _ = self.coordinators.remove(&labels),
        }
    }

    /// Always counts. An error says that older counters had to make room.
    pub(super) fn count(&self, labels: Labels, counter: Counter, amount: u64) -> Result<(), BlindSpot> {
        let bytes = |labels: &Labels| COUNTER_BYTES + name_bytes(labels.group.iter().chain(&labels.topic));
        let (now, own) = (Instant::now(), bytes(&labels));
        let known = self.counters.entry((labels, counter)).and_modify(|it| *it = (it.0.saturating_add(amount), now));
        known.or_insert_with(|| (self.counter_bytes.fetch_add(own, Relaxed), (amount, now)).1);
        if self.counter_bytes.load(Relaxed) <= self.budget.of(Part::Counters) {
            return Ok(());
        }
        let mut ages: Vec<Instant> = self.counters.iter().map(|entry| entry.1).collect();
        let middle = ages.len() / 2;
        let (_, &mut median, _) = ages.select_nth_unstable(middle);
        self.counters.retain(|_, (_, risen_at)| *risen_at >= median);
        self.counter_bytes.store(self.counters.iter().map(|entry| bytes(&entry.key().0)).sum(), Relaxed);
        Err(BlindSpot::over_budget("the idler half of the counters was dropped"))
    }

    /// All that an engine has shown, for the one that takes its place and will file it anew.
    pub fn hand_over(&self) -> Input {
        let positions = self.positions(|_| true);
        self.positions.clear();
        self.coordinators.clear();
        Input::remembered(positions, self.incidents.iter().map(|incident| Incident::clone(&incident)).collect())
    }

    /// Those that match, by cluster, group, topic and partition.
    pub fn positions(&self, is_match: impl Fn(&Head) -> bool) -> Vec<PackedPosition> {
        let mut positions = Vec::new();
        self.each_packed(|position| positions.extend(is_match(position).then(|| position.clone())));
        fn order(p: &Head) -> impl Ord {
            (&p.cluster_id, p.group.is_none(), &p.group, &p.topic, p.partition, &p.client_id)
        }
        positions.sort_unstable_by(|a, b| order(a).cmp(&order(b)));
        positions
    }

    /// In no order. `visit` must be quick, since the engine may be waiting to write.
    pub fn each_position(&self, mut visit: impl FnMut(&Position)) {
        self.each_packed(|position| visit(&position.unpack()));
    }

    pub fn each_packed(&self, mut visit: impl FnMut(&PackedPosition)) {
        self.positions.iter().for_each(|block| block.iter().for_each(|(_, position)| visit(position)));
    }

    /// The most pressing first.
    pub fn incidents(&self) -> Vec<Arc<Incident>> {
        let mut incidents: Vec<Arc<Incident>> = self.incidents.iter().map(|incident| incident.clone()).collect();
        incidents.sort_by_key(|incident| incident.rank());
        incidents
    }

    pub fn coordinators(&self) -> Vec<(Labels, bool)> {
        self.coordinators.iter().map(|entry| (entry.key().clone(), *entry)).collect()
    }

    pub fn counters(&self) -> Vec<((Labels, Counter), u64)> {
        self.counters.iter().map(|entry| (entry.key().clone(), entry.0)).collect()
    }
}
