//! The readers of the group as they come and go, and the rebalances between them.

use std::time::Duration;

use super::deployment::SHARED;
use super::kafka::{GROUP, row};
use super::proxy::Folder;
use super::reader::Reader;
use super::world::World;
use crate::conversation::{Departure, Library, ListedAs, Membership, Observation, Rebalance};
use crate::model::{ErrorCode, Row};

pub const SESSION_TIMEOUT: Duration = Duration::from_secs(45);
const POLL_INTERVAL: Duration = Duration::from_secs(300);
const TICK: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Eager,
    Cooperative,
    Kip848,
}

pub struct Group {
    pub protocol: Protocol,
    pub library: Library,
    /// For readers that start from now on.
    pub reset_to: Option<ListedAs>,
    pub readers: Vec<Reader>,
    started: u8,
}

impl Group {
    pub fn new(world: &mut World) -> Self {
        let protocol = world.pick(&[Protocol::Eager, Protocol::Cooperative, Protocol::Kip848]);
        let library = world.pick(&[Library::Java, Library::Librdkafka]);
        let reset_to = Some(world.pick(&[ListedAs::LogStart, ListedAs::HighWatermark]));
        world.say(format!("{library:?}, {protocol:?}, resets to {reset_to:?}"));
        Self { protocol, library, reset_to, readers: Vec::new(), started: 0 }
    }

    pub fn join(&mut self, is_watched: bool, world: &mut World) {
        self.started += 1;
        let number = self.started;
        world.say(format!("r{number} starts{}", if is_watched { "" } else { ", around the proxy" }));
        let pod = is_watched.then_some(if world.deployment.fleet.is_some() { number } else { SHARED });
        if pod == Some(number) {
            world.deployment.start(number, Folder::default(), world.now);
        }
        self.readers.push(Reader::start(number, pod, self.library, self.reset_to, world));
        self.rebalance(world);
    }

    pub fn leave(&mut self, index: usize, world: &mut World) {
        let mut reader = self.readers.remove(index);
        world.say(format!("r{} leaves", reader.number));
        reader.commit(world);
        let (group, member, departure) = (GROUP.into(), reader.member.clone(), Departure::Left(None));
        reader.tell(Observation::MemberGone { group, member, departure }, world);
        reader.disconnect(true, world);
        reader.give_up_all(world);
        if let Some(pod) = reader.pod.filter(|pod| *pod != SHARED) {
            world.deployment.stop(pod, world.now);
        }
        self.rebalance(world);
    }

    pub fn leave_all(&mut self, world: &mut World) {
        (0..self.readers.len()).for_each(|_| self.leave(0, world));
    }

    /// The coordinator waits out its session. A classic rebalance can then take in its successor too.
    pub fn crash(&mut self, index: usize, is_replaced: bool, world: &mut World) {
        let mut reader = self.readers.remove(index);
        let sidecar = reader.pod.filter(|pod| *pod != SHARED);
        let is_pod_killed = sidecar.is_some() && world.rng.bool();
        world.say(format!(
            "r{} crashes{}",
            reader.number,
            if is_pod_killed { ", and its sidecar is killed" } else { "" }
        ));
        if let Some(pod) = sidecar.filter(|_| is_pod_killed) {
            kill_proxy(pod, world);
        } else {
            reader.disconnect(true, world);
            world.pass(TICK);
            sidecar.into_iter().for_each(|pod| _ = world.deployment.stop(pod, world.now));
        }
        reader.give_up_all(world);
        self.wait(SESSION_TIMEOUT, world);
        if !is_replaced || self.protocol == Protocol::Kip848 {
            self.rebalance(world);
        }
        if is_replaced {
            self.join(true, world);
        }
    }

    /// The coordinator has forgotten its members, who join again without a commit.
    pub fn evict_all(&mut self, world: &mut World) {
        let error = ErrorCode(if self.protocol == Protocol::Kip848 { 69 } else { 25 });
        for reader in &mut self.readers {
            let (group, member) = (GROUP.into(), reader.member.clone());
            reader.tell(Observation::MemberGone { group, member, departure: Departure::Evicted(error) }, world);
            reader.give_up_all(world);
            reader.member = format!("{}+", reader.member).into();
        }
        if !self.readers.is_empty() {
            self.rebalance(world);
        }
    }

    /// Each reader heartbeats and polls once, and then `time` passes.
    pub fn round(&mut self, records: usize, time: Duration, world: &mut World) {
        let generation = Some(world.kafka.stored.generation);
        for reader in &mut self.readers {
            let timeout = (self.protocol == Protocol::Kip848).then_some(SESSION_TIMEOUT);
            reader.tell_membership(Membership { generation, timeout, ..Membership::default() }, world);
            reader.poll(records, world);
        }
        world.pass(TICK);
        if time > TICK {
            world.pass(time - TICK);
        }
    }

    /// The readers catch up meanwhile.
    pub fn wait(&mut self, time: Duration, world: &mut World) {
        let (until, mut step) = (world.now + time, Duration::from_secs(1));
        while world.now < until {
            self.round(100, step, world);
            step = Duration::from_secs(15).min(step * 2);
        }
    }

    pub fn rebalance(&mut self, world: &mut World) {
        world.kafka.has_members = !self.readers.is_empty();
        world.kafka.stored.generation += 1;
        let shares = self.shares(world.kafka.logs.len());
        let kept = |(reader, share): (&Reader, &Vec<usize>)| {
            Vec::from_iter(reader.partitions().into_iter().filter(|partition| share.contains(partition)))
        };
        let kept = Vec::from_iter(self.readers.iter().zip(&shares).map(kept));
        let does_any_move = self.readers.iter().zip(&kept).any(|(reader, kept)| reader.cursors.len() > kept.len());
        match self.protocol {
            Protocol::Eager => self.revoke_all_but(&vec![Vec::new(); shares.len()], world),
            Protocol::Cooperative if does_any_move => {
                self.join_and_sync(&kept, world);
                self.revoke_all_but(&kept, world);
                world.kafka.stored.generation += 1;
            }
            Protocol::Cooperative => {}
            Protocol::Kip848 => {
                // A member moves to the new epoch only once it has given up what it loses.
                let losing = self.readers.iter().zip(&kept).filter(|(reader, kept)| reader.cursors.len() > kept.len());
                losing.for_each(|(reader, kept)| heartbeat(reader, -1, Some(kept), None, world));
                self.revoke_all_but(&kept, world);
                for ((reader, share), kept) in self.readers.iter().zip(&shares).zip(&kept) {
                    heartbeat(reader, 0, Some(share), Some(kept), world);
                    heartbeat(reader, 0, None, Some(share), world);
                }
            }
        }
        if self.protocol != Protocol::Kip848 {
            self.join_and_sync(&shares, world);
        }
        let generation = world.kafka.stored.generation;
        world.say(format!(
            "    generation {generation}: {:?}",
            Vec::from_iter(self.readers.iter().map(|it| it.number).zip(&shares))
        ));
        self.readers.iter_mut().zip(&shares).for_each(|(reader, share)| reader.take(share, world));
        self.round(0, TICK, world);
    }

    /// Even shares, in which a partition stays where it is if it can.
    fn shares(&self, partitions: usize) -> Vec<Vec<usize>> {
        let most = partitions.div_ceil(self.readers.len().max(1));
        let mut shares =
            Vec::from_iter(self.readers.iter().map(|it| Vec::from_iter(it.cursors.keys().copied().take(most))));
        for partition in 0..partitions {
            if !shares.iter().any(|share| share.contains(&partition)) {
                shares.iter_mut().min_by_key(|share| share.len()).into_iter().for_each(|share| share.push(partition));
            }
        }
        shares
    }

    fn revoke_all_but(&mut self, kept: &[Vec<usize>], world: &mut World) {
        for (reader, kept) in self.readers.iter_mut().zip(kept).filter(|(it, kept)| it.cursors.len() > kept.len()) {
            reader.commit(world);
            reader.partitions().into_iter().filter(|it| !kept.contains(it)).for_each(|it| reader.give_up(it, world));
        }
    }

    fn join_and_sync(&self, shares: &[Vec<usize>], world: &mut World) {
        let (timeout, rebalance) = (Some(SESSION_TIMEOUT + POLL_INTERVAL), Some(Rebalance::Joining));
        self.readers
            .iter()
            .for_each(|it| it.tell_membership(Membership { timeout, rebalance, ..Membership::default() }, world));
        for (index, (reader, share)) in self.readers.iter().zip(shares).enumerate() {
            let members = if index == 0 { self.readers.len() as u16 } else { 0 };
            let joined = Membership {
                timeout: Some(SESSION_TIMEOUT),
                poll_interval: Some(POLL_INTERVAL),
                generation: Some(world.kafka.stored.generation),
                rebalance: Some(Rebalance::Joined { is_eager: self.protocol == Protocol::Eager, members }),
                ..Membership::default()
            };
            reader.tell_membership(joined, world);
            reader.tell_membership(Membership { assigned: Some(rows(share)), ..Membership::default() }, world);
        }
    }
}

/// What it saw since its last safe record is lost, on the partitions that it followed.
pub fn kill_proxy(pod: u8, world: &mut World) -> Folder {
    let followed = Vec::from_iter(world.deployment.proxies[&pod].positions.values().map(|it| it.partition as usize));
    let (folder, safe_at) = world.deployment.kill(pod, world.now);
    for (partition, truth) in world.truth.iter_mut().enumerate() {
        truth.are_generations_unclear = true;
        if followed.contains(&partition) {
            let reached =
                truth.fates.iter().rposition(|it| it.got > 0 || it.buffered_at.is_some() || it.passed.is_some());
            truth.forget_since(safe_at, reached.map_or(0, |last| last as i64 + 1), "killed proxy");
        }
    }
    folder
}

/// At the group's epoch plus `lag`.
fn heartbeat(reader: &Reader, lag: i32, assigned: Option<&[usize]>, owned: Option<&[usize]>, world: &mut World) {
    let (generation, timeout) = (Some(world.kafka.stored.generation + lag), Some(SESSION_TIMEOUT));
    let (assigned, owned, poll_interval) = (assigned.map(rows), owned.map(rows), Some(POLL_INTERVAL));
    reader.tell_membership(
        Membership { generation, timeout, poll_interval, assigned, owned, ..Membership::default() },
        world,
    );
}

fn rows(partitions: &[usize]) -> Vec<Row> {
    partitions.iter().map(|partition| row(*partition, ())).collect()
}
