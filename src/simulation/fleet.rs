//! The journal, and the hub that follows it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::kafka::{GROUP, Kafka, TOPIC};
use super::proxy::{CHECKPOINT_EVERY, as_stored};
use crate::engine::{Event, Incident, Input, Position, PositionKey, Questions, Settings};
use crate::history::PackedRecord;
use crate::hub::{self, Hub};
use crate::journal::{Draft, Entry, Envelope, READ_AGAIN};
use crate::model::{Name, Time};

const POLL_EVERY: Duration = Duration::from_secs(30);
const LOOK_BACK: Duration = Duration::from_secs(7 * 86_400);
/// On a busy machine. A record cannot say how long it took from the sidecar to the broker.
const SLOWEST_REQUEST_MILLIS: u64 = 4_000;

pub struct Fleet {
    /// With the incidents, these are what its state folder holds.
    pub positions: HashMap<PositionKey, Arc<Position>>,
    /// By pod: its records reach the journal no earlier.
    pub held_until: BTreeMap<u8, Time>,
    incidents: BTreeMap<Name, Arc<Incident>>,
    hub: Hub,
    is_polling: bool,
    /// In the order in which they were made, and in that in which they arrived.
    waiting: Vec<Published>,
    journal: Vec<Published>,
    sequence: u64,
    polled_at: Time,
    rng: Rng,
}

struct Published {
    boot: u64,
    made_at: Time,
    arrives_at: Time,
    json: Vec<u8>,
}

impl Fleet {
    pub fn new(is_polling: bool, rng: Rng) -> Self {
        let (positions, held_until, incidents, waiting, journal, sequence, polled_at) = Default::default();
        let hub = new_hub(is_polling);
        Self { positions, held_until, incidents, hub, is_polling, waiting, journal, sequence, polled_at, rng }
    }

    pub fn publish(&mut self, pod: u8, boot: u64, records: &[PackedRecord], has_exited: bool, now: Time) {
        let drafts = Vec::from_iter(records.iter().cloned().flat_map(Draft::all_of_packed));
        for (index, draft) in drafts.iter().enumerate() {
            let held_until = self.held_until.entry(pod).or_default();
            let waited = held_until.since(now);
            // The first shows the hub how the pod's clock stands.
            let is_slow = self.journal.iter().rev().any(|it| it.boot == boot) && self.rng.u8(..30) == 0;
            let on_the_way = self.rng.u64(1..if is_slow { SLOWEST_REQUEST_MILLIS } else { 100 });
            *held_until = (now + Duration::from_millis(on_the_way)).max(*held_until);
            self.sequence += 1;
            let json = draft.seal(&Envelope {
                boot,
                sequence: self.sequence,
                waited_ms: waited.as_millis() as u64,
                interval_ms: CHECKPOINT_EVERY.as_millis() as u64,
                is_last: has_exited && index + 1 == drafts.len(),
            });
            self.waiting.push(Published { boot, made_at: now, arrives_at: *held_until, json });
        }
    }

    /// A sidecar has been killed. Gives the time of the first record that goes with it.
    pub fn lose_unsent(&mut self, boot: u64, now: Time) -> Option<Time> {
        self.waiting.extract_if(.., |it| it.boot == boot && it.arrives_at > now).map(|it| it.made_at).min()
    }

    /// Gives what the hub has announced.
    pub fn tick(&mut self, now: Time, kafka: &Kafka) -> Vec<Arc<Incident>> {
        let mut arrived = Vec::from_iter(self.waiting.extract_if(.., |record| record.arrives_at <= now));
        arrived.sort_by_key(|record| record.arrives_at);
        for record in arrived {
            (0..if self.rng.u8(..20) == 0 { 2 } else { 1 }).for_each(|_| record.give_to(&mut self.hub));
            self.journal.push(record);
        }
        self.hub.advance_to(now.into());
        if self.is_polling && now.since(self.polled_at) >= POLL_EVERY {
            self.poll(now, kafka);
        }
        self.hub.tick();
        self.take_events()
    }

    /// Now and then the hub is replaced by one that has its state folder, and reads the end of the journal again.
    pub fn may_restart_hub(&mut self, now: Time) -> bool {
        if self.rng.u8(..12) > 0 {
            return false;
        }
        let mut stored = Vec::from_iter(self.positions.drain().map(|(_, position)| position));
        stored.sort_by_key(|position| position.partition);
        let incidents = self.incidents.values().map(|incident| Incident::clone(incident)).collect();
        let Input::Remembered { mut positions, incidents } = Input::remembered(as_stored(stored), incidents) else {
            unreachable!()
        };
        self.hub = new_hub(self.is_polling);
        self.hub.remember_incidents(incidents, now.into());
        // With so few, it holds back as much as a hub with a million positions does.
        self.hub.enter_past([0, 3, 5_000][self.journal.len() % 3]);
        let past = &self.journal[self.journal.partition_point(|it| now.since(it.arrives_at) > READ_AGAIN)..];
        let begins_at = past.first().map_or(now, |first| first.arrives_at);
        self.hub.advance_to(begins_at.into());
        let older = positions
            .extract_if(.., |it| it.unpack().active_at() < Some(begins_at.wall() - hub::CLOCK_MARGIN))
            .collect();
        self.hub.step(Input::Remembered { positions: older, incidents: Vec::new() });
        past.iter().for_each(|record| record.give_to(&mut self.hub));
        self.hub.leave_past();
        self.hub.advance_to(now.into());
        self.hub.tick();
        self.hub.step(Input::Remembered { positions, incidents: Vec::new() });
        self.hub.tick();
        self.hub.step(Input::Muted(false));
        self.polled_at = Time::default();
        true
    }

    fn take_events(&mut self) -> Vec<Arc<Incident>> {
        let mut announced = Vec::new();
        for event in self.hub.events.drain(..) {
            match event {
                Event::Incident { incident, .. } => {
                    self.incidents.insert(incident.id.clone(), incident.clone());
                    announced.push(incident);
                }
                Event::Position(key, Some(position)) => _ = self.positions.insert(key, position.into()),
                Event::Position(key, None) => _ = self.positions.remove(&key),
                _ => {}
            }
        }
        announced
    }

    /// It asks about the partitions where the group has a commit, or where the hub shows one.
    fn poll(&mut self, now: Time, kafka: &Kafka) {
        self.polled_at = now;
        let shown = self.positions.values().filter(|it| it.committed_offset.is_some()).map(|it| it.partition);
        let partitions = BTreeSet::from_iter(shown.chain(kafka.stored.offsets.keys().map(|it| *it as i32)));
        let bounds = Vec::from_iter(partitions.into_iter().map(|partition| (TOPIC.into(), partition)));
        if bounds.is_empty() {
            return;
        }
        let (commits, members) = ([(GROUP.into(), bounds.clone())].into(), [GROUP.into()].into());
        let questions =
            [Questions { bounds, ..Questions::default() }, Questions { commits, members, ..Questions::default() }];
        let answers =
            questions.map(|questions| kafka.answer(&Questions { path: "kafka-0:9092".into(), ..questions }, now));
        self.hub.step(Input::Polled(Box::new(answers)));
    }
}

impl Published {
    fn give_to(&self, hub: &mut Hub) {
        hub.advance_to(self.arrives_at.into());
        hub.read(Entry::parse(&self.json).unwrap(), 0, Some(self.arrives_at.into()));
    }
}

fn new_hub(is_probing: bool) -> Hub {
    let engine = Settings { instance: "hub".into(), is_probing, ..Settings::default() };
    Hub::new(&hub::Settings { engine, look_back: LOOK_BACK, poll_groups: Vec::new() })
}
