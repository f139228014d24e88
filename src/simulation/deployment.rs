//! One proxy for all readers, or a sidecar for each with a journal and a hub.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::SignedDuration;

use super::kafka::{GROUP, Kafka, TOPIC};
use super::proxy::{CHECKPOINT_EVERY, Folder, Proxy};
use crate::engine::{Event, Incident, Input, Position, PositionKey, Questions, Settings};
use crate::hub::{self, Hub};
use crate::journal::{Draft, Entry, Envelope};
use crate::model::Time;

const POLL_EVERY: Duration = Duration::from_secs(30);
/// The pod of the proxy that all readers share.
pub const SHARED: u8 = 0;

pub struct Deployment {
    /// By pod.
    pub proxies: BTreeMap<u8, Proxy>,
    pub fleet: Option<Fleet>,
    /// Whether whoever has the whole view asks the cluster itself.
    pub is_asking: bool,
    pub do_proxies_probe: bool,
    /// What whoever has the whole view has announced, since these were last taken.
    pub announced: Vec<Arc<Incident>>,
    boots: u64,
    rng: Rng,
}

pub struct Fleet {
    hub: Hub,
    positions: HashMap<PositionKey, Arc<Position>>,
    /// In the order in which they were made.
    waiting: Vec<Waiting>,
    sequence: u64,
    polled_at: Time,
    /// By pod: its records reach the journal no earlier.
    pub held_until: BTreeMap<u8, Time>,
}

struct Waiting {
    boot: u64,
    made_at: Time,
    arrives_at: Time,
    json: Vec<u8>,
}

impl Deployment {
    pub fn new(mut rng: Rng, now: Time) -> Self {
        let (is_fleet, is_asking) = (rng.bool(), rng.bool());
        let fleet = is_fleet.then(|| {
            let engine = Settings { instance: "hub".into(), is_probing: is_asking, ..Settings::default() };
            let hub = Hub::new(&hub::Settings { engine, look_back: Duration::ZERO, poll_groups: Vec::new() });
            let (positions, waiting, sequence, polled_at, held_until) = Default::default();
            Fleet { hub, positions, waiting, sequence, polled_at, held_until }
        });
        let do_proxies_probe = if is_fleet { rng.bool() } else { is_asking };
        let (proxies, announced, boots) = Default::default();
        let mut deployment = Self { proxies, fleet, is_asking, do_proxies_probe, announced, boots, rng };
        if !is_fleet {
            deployment.start(SHARED, Folder::default(), now);
        }
        deployment
    }

    pub fn start(&mut self, pod: u8, folder: Folder, now: Time) {
        self.boots += 1;
        let (instance, is_probing) = (format!("pod-{pod}").into(), self.do_proxies_probe);
        let settings = Settings { instance, is_probing, exports_runs: true, ..Settings::default() };
        let clock_error = SignedDuration::from_secs([0, 0, 2, -3, 600, 0, -900][usize::from(pod) % 7]);
        self.proxies.insert(pod, Proxy::start(settings, self.boots, clock_error, folder, now));
    }

    pub fn stop(&mut self, pod: u8, now: Time) -> Folder {
        self.proxies.get_mut(&pod).unwrap().exit(now);
        self.collect(pod, true, now);
        self.proxies.remove(&pod).unwrap().folder
    }

    /// Also gives the time up to which all that it saw was safely written.
    pub fn kill(&mut self, pod: u8, now: Time) -> (Folder, Time) {
        let Proxy { boot, folder, checkpointed_at: mut safe_at, .. } = self.proxies.remove(&pod).unwrap();
        let is_lost = |record: &mut Waiting| record.boot == boot && record.arrives_at > now;
        if let Some(first) =
            self.fleet.as_mut().and_then(|it| it.waiting.extract_if(.., is_lost).map(|it| it.made_at).min())
        {
            safe_at = safe_at.min(first.shifted(SignedDuration::from_secs(-40)));
        }
        (folder, safe_at)
    }

    pub fn step(&mut self, pod: u8, now: Time, input: Input) {
        self.proxies.get_mut(&pod).unwrap().step(now, input);
        self.collect(pod, false, now);
    }

    pub fn tick(&mut self, now: Time, kafka: &Kafka) {
        for pod in Vec::from_iter(self.proxies.keys().copied()) {
            self.proxies.get_mut(&pod).unwrap().tick(now, kafka);
            self.collect(pod, false, now);
        }
        let Some(fleet) = &mut self.fleet else { return };
        fleet.read_journal(now, &mut self.rng);
        if self.is_asking && now.since(fleet.polled_at) >= POLL_EVERY {
            fleet.poll(now, kafka);
        }
        fleet.hub.tick();
        for event in fleet.hub.events.drain(..) {
            match event {
                Event::Incident { incident, .. } => self.announced.push(incident),
                Event::Position(key, Some(position)) => _ = fleet.positions.insert(key, position.into()),
                Event::Position(key, None) => _ = fleet.positions.remove(&key),
                _ => {}
            }
        }
    }

    /// As whoever has the whole view shows them.
    pub fn positions(&self) -> impl Iterator<Item = &Arc<Position>> {
        let shared = self.proxies.get(&SHARED).map(|proxy| &proxy.positions);
        self.fleet.as_ref().map(|fleet| &fleet.positions).or(shared).into_iter().flat_map(HashMap::values)
    }

    fn collect(&mut self, pod: u8, has_exited: bool, now: Time) {
        let proxy = self.proxies.get_mut(&pod).unwrap();
        let (announced, written) = (std::mem::take(&mut proxy.announced), std::mem::take(&mut proxy.written));
        let Some(fleet) = &mut self.fleet else { return self.announced.extend(announced) };
        let drafts = Vec::from_iter(written.iter().flat_map(Draft::all_of));
        for (index, draft) in drafts.iter().enumerate() {
            let held_until = fleet.held_until.entry(pod).or_default();
            *held_until = (now + Duration::from_millis(self.rng.u64(1..100))).max(*held_until);
            fleet.sequence += 1;
            let json = draft.seal(&Envelope {
                boot: proxy.boot,
                sequence: fleet.sequence,
                waited_ms: held_until.since(now).as_millis() as u64,
                interval_ms: CHECKPOINT_EVERY.as_millis() as u64,
                is_last: has_exited && index + 1 == drafts.len(),
            });
            fleet.waiting.push(Waiting { boot: proxy.boot, made_at: now, arrives_at: *held_until, json });
        }
    }
}

impl Fleet {
    fn read_journal(&mut self, now: Time, rng: &mut Rng) {
        let mut arrived = Vec::from_iter(self.waiting.extract_if(.., |record| record.arrives_at <= now));
        arrived.sort_by_key(|record| record.arrives_at);
        for Waiting { arrives_at, json, .. } in arrived {
            self.hub.advance_to(arrives_at.into());
            for _ in 0..if rng.u8(..20) == 0 { 2 } else { 1 } {
                self.hub.read(Entry::parse(&json).unwrap(), 0, Some(arrives_at.into()));
            }
        }
        self.hub.advance_to(now.into());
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
