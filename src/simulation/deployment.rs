//! One proxy for all readers, or a sidecar for each with a journal and a hub.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use fastrand::Rng;
use jiff::SignedDuration;

use super::fleet::Fleet;
use super::kafka::Kafka;
use super::proxy::{Folder, Proxy};
use crate::engine::{Incident, Input, Position, Settings};
use crate::model::Time;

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
}

impl Deployment {
    pub fn new(mut rng: Rng, now: Time) -> Self {
        let (is_fleet, is_asking) = (rng.bool(), rng.bool());
        let do_proxies_probe = if is_fleet { rng.bool() } else { is_asking };
        let fleet = is_fleet.then(|| Fleet::new(is_asking, rng));
        let (proxies, announced, boots) = Default::default();
        let mut deployment = Self { proxies, fleet, is_asking, do_proxies_probe, announced, boots };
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
        if let Some(first) = self.fleet.as_mut().and_then(|fleet| fleet.lose_unsent(boot, now)) {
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
        self.announced.extend(self.fleet.iter_mut().flat_map(|fleet| fleet.tick(now, kafka)));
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
        fleet.publish(pod, proxy.boot, &written, has_exited, now);
    }
}
