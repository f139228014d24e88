//! One cluster: its ledger, and all that feeds it.

mod copies;
mod holdings;
mod positions;
mod review;
mod shares;
mod sources;

use std::collections::VecDeque;
use std::sync::Arc;

use super::attribution::{Attributor, Out, Source};
use super::event::{Event, PositionKey};
use super::health::{Health, Step};
use super::incidents::Incidents;
use super::ledger::{Key, Learned, Ledger, Reader, RunId, Sight, Who};
use super::probing::Probing;
use super::settings::Settings;
use crate::conversation::Observation;
use crate::model::{Holder, Name, OWN_CLIENT_ID, Time, Topic, TopicRef, name_bytes};

/// At most, in bytes for each of its own, and apart from the ledger.
const KEPT_OF_AN_OBSERVATION: usize = 4;

pub struct Cluster {
    pub id: Option<Name>,
    number: u64,
    settings: Arc<Settings>,
    ledger: Ledger,
    attributor: Attributor,
    health: Health,
    probing: Probing,
    /// The groups whose offsets were lately found gone or gone back, and when several had been.
    fallen: VecDeque<(Time, Name)>,
    many_fell_at: Option<Time>,
    /// What all but the ledger may have grown by since it was last asked.
    growth: usize,
}

/// What one input may change beyond its cluster.
pub struct Context<'a> {
    pub now: Time,
    pub incidents: &'a mut Incidents,
    pub events: &'a mut Vec<Event>,
}

impl Cluster {
    pub fn new(number: u64, first_run: RunId, settings: Arc<Settings>) -> Self {
        let (id, attributor, health, probing, fallen, many_fell_at, growth) = Default::default();
        Self {
            id,
            number,
            settings,
            ledger: Ledger::new(first_run),
            attributor,
            health,
            probing,
            fallen,
            many_fell_at,
            growth,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ledger.len() == 0 && self.attributor.is_empty() && self.health.is_empty()
    }

    pub fn has_unreported(&self) -> bool {
        self.ledger.has_outdated()
    }

    /// One that advised commands can name.
    pub fn broker(&self) -> Option<Name> {
        self.ledger.broker.clone()
    }

    pub fn name(&mut self, id: &Name) {
        if self.id.replace(id.clone()).is_none() {
            self.ledger.keys(|_| true).iter().for_each(|key| self.ledger.touch(key));
        }
    }

    pub fn observe(
        &mut self,
        source: &Source,
        client_id: Option<Name>,
        observation: Observation,
        context: &mut Context,
    ) {
        // Where the brokers advertise the proxy, the probe's questions pass through it too.
        let is_question = matches!(observation, Observation::OffsetsFetched(_) | Observation::OffsetsListed(_));
        if is_question && client_id.as_deref() == Some(OWN_CLIENT_ID) {
            return;
        }
        if !observation.is_routine() {
            self.growth += KEPT_OF_AN_OBSERVATION * (observation.bytes() + name_bytes(&client_id) + 256);
        }
        self.probing.observe(source, &observation);
        let holder = Holder::of(source.client_ip, client_id.as_ref());
        self.health.observe((source, holder), &observation, self.id.as_ref(), &mut context.step());
        if let Observation::OffsetsFetched(stored) = &observation {
            self.note_failover(&stored.group);
        }
        match observation {
            Observation::Metadata { topics, .. } => self.learn_topics(&topics, context.now, context),
            Observation::Authenticating => {}
            observation => {
                self.attribute(context, |attributor, out| attributor.observe(source, client_id, observation, out))
            }
        }
    }

    pub fn close(&mut self, connection: u64, by_client: bool, context: &mut Context) {
        self.probing.close(connection);
        self.health.disconnect(connection, by_client, &mut context.step());
        self.attribute(context, |attributor, out| attributor.close(connection, by_client, out));
    }

    pub fn gap(&mut self, source: &Source, client_id: Option<Name>, sight: Sight, context: &mut Context) {
        self.attribute(context, |attributor, out| attributor.gap(source, client_id, sight, out));
    }

    pub fn note_unreachable(&mut self, broker: Name, context: &mut Context) {
        self.health.note_unreachable(broker, &mut context.step());
    }

    /// Where no connection has shown the way yet, sends the probe to the broker that the state folder names, and gives it.
    pub fn probe_remembered(&mut self) -> Option<Name> {
        self.broker().filter(|broker| self.probing.begin_at(broker))
    }

    /// Publishes up to `most` positions.
    pub fn tick(&mut self, most: usize, context: &mut Context) {
        self.attribute(context, Attributor::tick);
        self.health.expire(&mut context.step());
        self.review_outdated(most, context);
        match self.settings.is_probing && !self.settings.is_hub {
            true => context.events.extend(
                self.probing
                    .ask(&self.ledger, self.settings.probe_interval, context.now)
                    .map(|it| Event::Probe(Box::new(it))),
            ),
            false => self.probing.doubts.clear(),
        }
    }

    /// `other` has proved to be the same cluster.
    pub fn absorb(&mut self, mut other: Self, context: &mut Context) {
        other.health.forget_all(&mut context.step());
        self.learn_topics(&Vec::from_iter(other.ledger.topics.all()), context.now, context);
        for key in other.ledger.keys(|_| true) {
            let (account, partition) = (other.ledger.remove(&key), self.ledger.partition(&key.partition.row()));
            let to = partition.map(|partition| Key { partition, reader: key.reader.clone() });
            account.zip(to.as_ref()).into_iter().for_each(|(account, to)| self.ledger.join(to, account, context.now));
            context.note_move(other.position_key(&key), to.map(|to| self.position_key(&to)));
        }
        self.probing.absorb(other.probing);
        self.attributor.absorb(other.attributor);
        self.attributor.rename(&self.ledger);
    }

    fn attribute(&mut self, context: &mut Context, change: impl FnOnce(&mut Attributor, &mut Out)) {
        let (mut doubts, mut moves, Context { now, events, .. }) = (Vec::new(), Vec::new(), &mut *context);
        let (ledger, settings, cluster_id) = (&mut self.ledger, &*self.settings, self.id.as_ref());
        change(
            &mut self.attributor,
            &mut Out { ledger, settings, now: *now, events, cluster_id, doubts: &mut doubts, moves: &mut moves },
        );
        self.probing.doubts.extend(doubts);
        moves.iter().for_each(|(from, to)| context.note_move(self.position_key(from), Some(self.position_key(to))));
    }

    fn note_failover(&mut self, group: &Name) {
        let at = self.health.failover_at(group);
        self.ledger
            .group_mut(&Reader::Group(group.clone()))
            .into_iter()
            .for_each(|it| it.failover_at = it.failover_at.max(at));
    }

    /// `at` is when they were seen.
    fn learn_topics(&mut self, topics: &[Topic], at: Time, context: &mut Context) {
        let mut has_new_id = false;
        for topic in topics {
            let (earlier, learned) =
                (self.ledger.topics.current(&TopicRef::Name(topic.name.clone())), self.ledger.topics.learn(topic, at));
            if learned == Learned::Nothing {
                continue;
            }
            self.growth += KEPT_OF_AN_OBSERVATION * 256;
            has_new_id |= matches!(learned, Learned::NewId | Learned::Recreated);
            for partition in self.ledger.partitions_of(&TopicRef::Name(topic.name.clone())) {
                if learned == Learned::Recreated {
                    self.ledger.reset_log(&partition);
                }
                for key in self.ledger.keys_on(&partition) {
                    self.ledger.enter(&key, &Who::default(), context.now, |entry| entry.learn_topic(earlier.tag()));
                    self.ledger.note_partitions(&key, topic.partitions);
                }
            }
            for bare in self.ledger.partitions_of(&TopicRef::Id(topic.id)) {
                for from in self.ledger.keys_on(&bare) {
                    let to = self
                        .ledger
                        .partition(&bare.row())
                        .map(|partition| Key { partition, reader: from.reader.clone() });
                    self.ledger
                        .remove(&from)
                        .zip(to.as_ref())
                        .into_iter()
                        .for_each(|(account, to)| self.ledger.join(to, account, context.now));
                    context.note_move(self.position_key(&from), to.map(|to| self.position_key(&to)));
                }
            }
        }
        if has_new_id {
            self.attributor.rename(&self.ledger);
        }
    }

    fn position_key(&self, key: &Key) -> PositionKey {
        PositionKey(self.number, key.clone())
    }
}

impl Context<'_> {
    fn step(&mut self) -> Step<'_> {
        Step { now: self.now, events: self.events }
    }

    /// An account is gone, and its facts lie under another key if under any.
    fn note_move(&mut self, from: PositionKey, to: Option<PositionKey>) {
        match to {
            Some(to) => self.incidents.follow_elsewhere(&from, to),
            None => self.incidents.settle(&from, &[], self.now),
        }
        self.events.push(Event::Position(from, None));
    }
}
