//! Keeps clusters apart, and learns which paths lead to which.
//!
//! Only Metadata names the cluster, and many connections never ask for it. So a new path counts as a
//! cluster of its own until it proves to lead to a known one, which then takes over its facts.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::cluster::{Cluster, Context};
use super::event::Event;
use super::room::least_worth;
use super::settings::Settings;
use crate::model::{BlindSpot, Name, Part};

const MAX_PATHS: usize = 10_000;
const MAX_CLUSTERS: usize = 1_000;

#[derive(Default)]
pub struct Clusters {
    settings: Arc<Settings>,
    all: BTreeMap<u64, Cluster>,
    by_path: HashMap<Name, u64>,
    /// Clusters that have brokers to which no known path leads.
    incomplete: Vec<u64>,
    last_number: u64,
    /// At least what they take. It is counted afresh when that may be too much.
    bytes: usize,
}

impl Clusters {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn each(&mut self) -> impl Iterator<Item = &mut Cluster> {
        self.all.values_mut()
    }

    /// The one that a path is known to lead to.
    pub fn behind(&mut self, path: &Name) -> Option<&mut Cluster> {
        self.all.get_mut(self.by_path.get(path)?)
    }

    /// The same, or a new one. `id` is what a reply on that path has just said.
    pub fn reached_by(&mut self, path: &Name, id: Option<&Name>, context: &mut Context) -> Option<&mut Cluster> {
        let known = self.by_path.get(path).copied();
        let number = match (id, &self.incomplete[..]) {
            (Some(id), _) => self.number_of(id).or(known.filter(|number| !self.is_named(*number))),
            (None, [only]) => known.or(Some(*only)),
            (None, _) => known,
        };
        let number = number.unwrap_or_else(|| self.add(context));
        if known != Some(number) {
            self.redirect(path, number, context);
        }
        let cluster = self.all.get_mut(&number)?;
        id.into_iter().for_each(|id| cluster.name(id));
        Some(cluster)
    }

    /// A position or an answer whose cluster had no id cannot be recognised again.
    pub fn named(&mut self, id: Option<&Name>, context: &mut Context) -> Option<&mut Cluster> {
        let number = self.number_of(id?).or_else(|| (self.all.len() < MAX_CLUSTERS).then(|| self.add(context)));
        context
            .events
            .extend(number.is_none().then(|| Event::limit(format!("more than {MAX_CLUSTERS} clusters are named"))));
        let cluster = self.all.get_mut(&number?)?;
        cluster.name(id?);
        Some(cluster)
    }

    pub fn link(&mut self, path: &Name, others: &[Name], is_complete: Option<bool>, context: &mut Context) {
        self.reached_by(path, None, context);
        let Some(mut number) = self.by_path.get(path).copied() else { return };
        // Old versions of Metadata carry no cluster id, but another path may know it.
        let named = others.iter().filter_map(|other| self.by_path.get(other)).find(|other| self.is_named(**other));
        if let Some(&named) = named.filter(|_| !self.is_named(number)) {
            self.redirect(path, named, context);
            number = named;
        }
        others.iter().for_each(|other| self.redirect(other, number, context));
        if let Some(is_complete) = is_complete {
            self.incomplete.retain(|other| *other != number);
            self.incomplete.extend((!is_complete).then_some(number));
        }
    }

    /// Keeps them within what the incidents leave of the engine's part of the memory budget.
    pub fn make_room(&mut self, context: &mut Context) {
        let room = self.settings.budget.of(Part::Engine).saturating_sub(context.incidents.bytes());
        self.bytes += self.each().map(Cluster::take_growth).sum::<usize>();
        if self.bytes <= room {
            return;
        }
        self.bytes = self.all.values().map(Cluster::bytes).sum();
        // Any closer, and they would be counted again at once.
        if self.bytes <= room - room / 32 {
            return;
        }
        let mut all = Vec::new();
        for (&number, cluster) in &self.all {
            all.extend(cluster.holdings(context).map(|holding| holding.map(|piece| (number, piece))));
        }
        let others = self.bytes.saturating_sub(all.iter().map(|holding| holding.size).sum());
        for (number, piece) in least_worth(all, room.saturating_sub(others)) {
            if let Some(cluster) = self.all.get_mut(&number) {
                cluster.let_go(piece, context);
            }
        }
        self.bytes = self.all.values().map(Cluster::bytes).sum();
        context
            .events
            .push(Event::Blind(BlindSpot::over_budget("the groups and clients that matter least were dropped")));
    }

    pub fn drop_empty(&mut self) {
        let by_path = &self.by_path;
        self.all.retain(|number, cluster| !cluster.is_empty() || by_path.values().any(|used| used == number));
        self.incomplete.retain(|number| self.all.contains_key(number));
    }

    fn number_of(&self, id: &Name) -> Option<u64> {
        self.all.iter().find(|(_, cluster)| cluster.id.as_ref() == Some(id)).map(|(number, _)| *number)
    }

    fn redirect(&mut self, path: &Name, number: u64, context: &mut Context) {
        if self.by_path.len() >= MAX_PATHS && !self.by_path.contains_key(path) {
            context.events.push(Event::limit(format!("clients reach more than {MAX_PATHS} broker addresses")));
            self.by_path.clear();
        }
        let Some(old) = self.by_path.insert(path.clone(), number).filter(|old| *old != number && !self.is_named(*old))
        else {
            return;
        };
        self.by_path.values_mut().filter(|other| **other == old).for_each(|other| *other = number);
        self.incomplete.retain(|other| *other != old);
        if let (Some(dropped), Some(cluster)) = (self.all.remove(&old), self.all.get_mut(&number)) {
            cluster.absorb(dropped, context);
        }
    }

    fn add(&mut self, context: &Context) -> u64 {
        self.last_number += 1;
        let mut hasher = DefaultHasher::new();
        (&self.settings.instance, context.now, self.last_number).hash(&mut hasher);
        // No two processes share a run's id. JSON readers keep 53 bits of a number.
        self.all.insert(self.last_number, Cluster::new(self.last_number, hasher.finish() >> 12, self.settings.clone()));
        self.last_number
    }

    fn is_named(&self, number: u64) -> bool {
        self.all.get(&number).is_some_and(|cluster| cluster.id.is_some())
    }
}
