//! The cluster's health as its clients meet it: coordinators that move or fail, slow commits, rebalances
//! and brokers that cannot be reached. None is an incident, but each may explain one.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use super::attribution::Source;
use super::event::{Counter, Event, Labels, Timed};
use super::room::{Holding, Worth, magnitude};
use crate::conversation::{Departure, Observation, Rebalance};
use crate::model::{Holder, Name, Printable, Time};

/// With its places in the tables, and its series.
const GROUP_BYTES: usize = 600;
const MAX_BROKERS: usize = 64;
const MAX_SIGNS: usize = 4;
/// How long before an incident a sign may lie, and still be shown with it.
const RELEVANT_FOR: Duration = Duration::from_secs(600);
const FORGET_GROUP_AFTER: Duration = Duration::from_secs(3600);
const EXPIRE_EVERY: Duration = Duration::from_secs(60);
const SLOW_COMMIT: Duration = Duration::from_secs(2);

/// The time, and where events go.
pub struct Step<'a> {
    pub now: Time,
    pub events: &'a mut Vec<Event>,
}

#[derive(Default)]
pub struct Health {
    groups: HashMap<Name, Coordination>,
    /// The same, by the connection on which each was last answered.
    by_connection: BTreeSet<(u64, Name)>,
    expired_at: Time,
    /// The first and the last failure of each broker's latest run of them.
    unreachable: HashMap<Name, (Time, Time)>,
}

struct Coordination {
    labels: Labels,
    broker: Name,
    connection: u64,
    holder: Holder,
    since: Time,
    answered_at: Time,
    /// Since when it has not answered, and when it last failed or changed.
    failing_since: Option<Time>,
    troubled_at: Option<Time>,
    generation: Option<i32>,
    signs: VecDeque<(Time, Sign)>,
}

enum Sign {
    Moved { from: Name, to: Name, after: Duration },
    CameBack { broker: Name, after: Duration },
    SlowCommit(Duration),
    Rebalances(u32),
}

impl Health {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn observe(
        &mut self,
        source: (&Source, Holder),
        observation: &Observation,
        cluster_id: Option<&Name>,
        step: &mut Step,
    ) {
        match observation {
            Observation::Membership(news) if news.rebalance != Some(Rebalance::Joining) => {
                let group = self.answered(&news.group, source, cluster_id, step);
                news.generation.into_iter().for_each(|generation| group.note_generation(generation, step));
            }
            Observation::MemberGone { group, departure: Departure::Evicted(_), .. } => {
                self.answered(group, source, cluster_id, step);
            }
            Observation::CoordinatorUnavailable { group } => self.failed(group, step),
            Observation::Commit(commit) => match commit.attempts.first().and_then(|row| row.data.answer) {
                Some(error) if error.is_coordinator_unavailable() => self.failed(&commit.group, step),
                // A transaction's commit comes from a producer, over a connection of its own.
                Some(_) if commit.transaction.is_none() => {
                    let took = step.now.since(commit.requested_at);
                    let group = self.answered(&commit.group, source, cluster_id, step);
                    if took >= SLOW_COMMIT {
                        group.add(step.now, Sign::SlowCommit(took));
                    }
                }
                _ => {}
            },
            _ => {}
        }
    }

    pub fn disconnect(&mut self, connection: u64, by_client: bool, step: &mut Step) {
        let own = self.by_connection.range((connection, Name::default())..).take_while(|(id, _)| *id == connection);
        for entry in Vec::from_iter(own.cloned()) {
            // Its other side may close too, which says nothing more.
            self.by_connection.remove(&entry);
            if !by_client {
                self.failed(&entry.1, step);
            }
        }
    }

    pub fn note_unreachable(&mut self, broker: Name, step: &mut Step) {
        let now = step.now;
        self.unreachable.retain(|_, (_, last)| now.since(*last) < RELEVANT_FOR);
        // A dead broker is dialled many times a second.
        if self.unreachable.get(&broker).is_some_and(|(_, last)| now.since(*last) < Duration::from_secs(1)) {
            return;
        }
        self.groups.values_mut().filter(|group| group.broker == broker).for_each(|group| group.fail(step));
        if self.unreachable.len() < MAX_BROKERS || self.unreachable.contains_key(&broker) {
            self.unreachable.entry(broker).or_insert((now, now)).1 = now;
        }
    }

    /// When the group's coordinator was last seen to fail or move.
    pub fn failover_at(&self, group: &Name) -> Option<Time> {
        self.groups.get(group)?.troubled_at
    }

    pub fn signs(&self, group: Option<&Name>, now: Time) -> Vec<(Time, String)> {
        let own = group.and_then(|name| self.groups.get(name)).into_iter().flat_map(|group| &group.signs);
        let brokers = self.unreachable.iter().map(|(broker, (first, last))| {
            let text = format!("Broker {} could not be reached, first at {:.0}.", Printable(broker), first.wall());
            (*last, text)
        });
        let mut signs: Vec<_> = own.map(|(at, sign)| (*at, sign.text())).chain(brokers).collect();
        signs.retain(|(at, _)| now.since(*at) < RELEVANT_FOR);
        signs.sort();
        signs.split_off(signs.len().saturating_sub(2 * MAX_SIGNS))
    }

    pub fn expire(&mut self, step: &mut Step) {
        if step.now.since(self.expired_at) >= EXPIRE_EVERY {
            self.expired_at = step.now;
            let old = self.groups.iter().filter(|(_, group)| step.now.since(group.answered_at) > FORGET_GROUP_AFTER);
            Vec::from_iter(old.map(|(name, _)| name.clone())).iter().for_each(|name| self.forget(name, step));
        }
    }

    pub fn forget_all(&mut self, step: &mut Step) {
        Vec::from_iter(self.groups.keys().cloned()).iter().for_each(|name| self.forget(name, step));
    }

    pub fn forget(&mut self, name: &Name, step: &mut Step) {
        let Some(group) = self.groups.remove(name) else { return };
        self.by_connection.remove(&(group.connection, name.clone()));
        step.events.push(Event::Coordinator(group.labels, None));
    }

    /// It only adds to the evidence, so it goes before anything that was read.
    pub fn holdings(&self) -> impl Iterator<Item = Holding<&Name>> {
        self.groups.iter().map(|(name, &Coordination { holder, since, answered_at, .. })| {
            let worth =
                Worth { lasted: magnitude(answered_at.since(since)), active_at: answered_at, ..Worth::default() };
            Holding { worth, holder, size: GROUP_BYTES + 2 * name.len(), what: name }
        })
    }

    fn failed(&mut self, name: &Name, step: &mut Step) {
        self.groups.get_mut(name).into_iter().for_each(|group| group.fail(step));
    }

    fn answered(
        &mut self,
        name: &Name,
        (source, holder): (&Source, Holder),
        cluster_id: Option<&Name>,
        step: &mut Step,
    ) -> &mut Coordination {
        let now = step.now;
        let labels = Labels { cluster_id: cluster_id.cloned(), group: Some(name.clone()), topic: None };
        let group = self.groups.entry(name.clone()).or_insert_with(|| {
            step.events.push(Event::Coordinator(labels.clone(), Some(true)));
            Coordination {
                labels: labels.clone(),
                broker: source.broker.clone(),
                connection: source.connection,
                holder,
                since: now,
                answered_at: now,
                failing_since: None,
                troubled_at: None,
                generation: None,
                signs: VecDeque::new(),
            }
        });
        if group.labels != labels {
            step.events.push(Event::Coordinator(std::mem::replace(&mut group.labels, labels.clone()), None));
            step.events.push(Event::Coordinator(labels, Some(true)));
        }
        if group.connection != source.connection {
            self.by_connection.remove(&(group.connection, name.clone()));
        }
        self.by_connection.insert((source.connection, name.clone()));
        group.holder = holder;
        group.answer_from(source, step);
        group
    }
}

impl Coordination {
    fn answer_from(&mut self, source: &Source, step: &mut Step) {
        let (now, from) = (step.now, std::mem::replace(&mut self.broker, source.broker.clone()));
        let failing_since = self.failing_since.take();
        let after = now.since(failing_since.unwrap_or(self.answered_at));
        (self.connection, self.answered_at) = (source.connection, now);
        if from != source.broker {
            self.add(now, Sign::Moved { from, to: source.broker.clone(), after });
            step.events.push(Event::Count(self.labels.clone(), Counter::CoordinatorChanges, 1));
            // Without a failure to start from, the time would include however long the group was idle.
            step.events.extend(failing_since.map(|_| Event::Took(Timed::CoordinatorChange, after)));
        } else if failing_since.is_some() {
            self.add(now, Sign::CameBack { broker: from, after });
        } else {
            return;
        }
        self.troubled_at = Some(now);
        step.events.push(Event::Coordinator(self.labels.clone(), Some(true)));
    }

    fn fail(&mut self, step: &mut Step) {
        self.troubled_at = Some(step.now);
        if self.failing_since.is_none() {
            self.failing_since = Some(step.now);
            step.events.push(Event::Coordinator(self.labels.clone(), Some(false)));
        }
    }

    /// Members reach a new epoch one by one. A group that was lost begins again at 1.
    fn note_generation(&mut self, generation: i32, step: &mut Step) {
        let Some(known) = self.generation else { return self.generation = Some(generation) };
        if generation > known || (generation == 1 && known > 2) {
            self.generation = Some(generation);
            let earlier = self.signs.iter().find_map(|(at, sign)| match sign {
                Sign::Rebalances(count) if step.now.since(*at) < RELEVANT_FOR => Some(*count),
                _ => None,
            });
            self.add(step.now, Sign::Rebalances(earlier.unwrap_or(0).saturating_add(1)));
            step.events.push(Event::Count(self.labels.clone(), Counter::Rebalances, 1));
        }
    }

    /// The latest of each kind stays.
    fn add(&mut self, at: Time, sign: Sign) {
        self.signs.retain(|(_, other)| std::mem::discriminant(other) != std::mem::discriminant(&sign));
        self.signs.push_back((at, sign));
    }
}

impl Sign {
    fn text(&self) -> String {
        match self {
            Self::Moved { from, to, after } => {
                format!(
                    "The group's coordinator moved from {} to {}, which took up to {after:.1?}.",
                    Printable(from),
                    Printable(to)
                )
            }
            Self::CameBack { broker, after } => format!(
                "The group's coordinator, {}, was away or not ready for {after:.1?}, as in a restart.",
                Printable(broker)
            ),
            Self::SlowCommit(took) => format!("A commit took {took:.1?}."),
            Self::Rebalances(1) => "The group rebalanced.".to_owned(),
            Self::Rebalances(count) => format!("The group rebalanced, the last of {count} times in a row."),
        }
    }
}
