//! One consumer: what it asks of Kafka, what its application gets, and what the wire shows of it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::kafka::{CLUSTER, GROUP, row};
use super::truth::{Harm, Passed};
use super::world::World;
use crate::conversation::{
    Attempt, Commit, EpochEnd, Fetched, Library, ListedAs, Membership, Observation, StoredOffsets, Wanted,
};
use crate::engine::{Input, Source};
use crate::model::{Committed, ErrorCode, Name, Time};

const AUTO_COMMIT_EVERY: Duration = Duration::from_secs(5);
const RECORDS_A_FETCH: i64 = 30;
const LIBRDKAFKA_PREFETCH: usize = 60;

/// What a proxy that is short of time lets go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap {
    Routine,
    Everything,
}

pub struct Reader {
    pub number: u8,
    /// That of its proxy. `None` goes around.
    pub pod: Option<u8>,
    pub library: Library,
    /// `auto.offset.reset`, where `None` is `none`.
    pub reset_to: Option<ListedAs>,
    pub member: Name,
    pub gap: Option<Gap>,
    pub cursors: BTreeMap<usize, Cursor>,
    coordinator: Arc<Source>,
    fetcher: Arc<Source>,
    committed_at: Time,
}

/// Where it stands on one partition.
#[derive(Default)]
pub struct Cursor {
    /// `None` while it has no offset to read from.
    pub fetch_offset: Option<i64>,
    fetched_epoch: Option<i32>,
    /// The leader's, when the offset was last checked against it.
    leader_epoch: Option<i32>,
    /// Where its connection's last fetch ended.
    continues_at: Option<i64>,
    /// Where it was when its proxy went down, until it has fetched again.
    cut_off_at: Option<i64>,
    has_started: bool,
    /// Offsets with their leader epochs.
    buffer: VecDeque<(i64, i32)>,
    /// What it would commit.
    position: Option<Committed>,
    uncommitted: Vec<i64>,
    /// It has committed since it started or was last refused.
    has_committed: bool,
}

impl Reader {
    pub fn start(number: u8, pod: Option<u8>, library: Library, reset_to: Option<ListedAs>, world: &mut World) -> Self {
        let (coordinator, fetcher) = (world.connect(number, world.kafka.coordinator_epoch), world.connect(number, 0));
        let (member, cursors, committed_at) = (format!("member-{number}").into(), BTreeMap::new(), world.now);
        let reader =
            Self { number, pod, library, reset_to, member, gap: None, cursors, coordinator, fetcher, committed_at };
        reader.greet(world);
        reader
    }

    pub fn refresh_metadata(&self, world: &mut World) {
        let metadata = Observation::Metadata { cluster_id: Some(CLUSTER.into()), topics: vec![world.kafka.topic()] };
        self.show(&self.fetcher, metadata, world);
    }

    pub fn disconnect(&self, by_client: bool, world: &mut World) {
        for source in [&self.coordinator, &self.fetcher] {
            self.show(source, Observation::Closed { by_client }, world);
        }
    }

    pub fn connect(&mut self, world: &mut World) {
        self.coordinator = world.connect(self.number, world.kafka.coordinator_epoch);
        self.fetcher = world.connect(self.number, 0);
        self.cursors.values_mut().for_each(|it| (it.continues_at, it.cut_off_at) = (None, it.fetch_offset));
        self.greet(world);
    }

    pub fn find_coordinator(&mut self, world: &mut World) {
        self.tell(Observation::CoordinatorUnavailable { group: GROUP.into() }, world);
        self.tell(Observation::Closed { by_client: true }, world);
        self.coordinator = world.connect(self.number, world.kafka.coordinator_epoch);
        self.tell(Observation::Software(self.library), world);
    }

    /// On its connection to the coordinator. Gives whether a proxy saw it.
    pub fn tell(&self, observation: Observation, world: &mut World) -> bool {
        self.show(&self.coordinator, observation, world)
    }

    pub fn tell_membership(&self, news: Membership, world: &mut World) {
        let membership = Membership { group: GROUP.into(), member: self.member.clone(), ..news };
        self.tell(Observation::Membership(membership), world);
    }

    /// Asks for the stored offsets of those that are new to it.
    pub fn take(&mut self, partitions: &[usize], world: &mut World) {
        let new = Vec::from_iter(partitions.iter().copied().filter(|it| !self.cursors.contains_key(it)));
        if new.is_empty() {
            return;
        }
        self.cursors.extend(new.iter().map(|partition| (*partition, Cursor::default())));
        let offsets = new.iter().map(|it| row(*it, world.kafka.stored.offsets.get(it).cloned())).collect();
        let (group, requested_at) = (GROUP.into(), self.clock(world));
        let stored = StoredOffsets { group, requested_at, names_partitions: true, offsets, unstable: Vec::new() };
        let is_seen = self.tell(Observation::OffsetsFetched(stored), world);
        for partition in new {
            let stored = world.kafka.stored.offsets.get(&partition).cloned();
            self.say(partition, format!("is told {:?}", stored.as_ref().map(|it| (it.offset, it.leader_epoch))), world);
            let Some(stored) = stored else {
                self.reset(partition, world);
                continue;
            };
            if is_seen {
                world.truth[partition].tell(stored.offset, world.now);
            }
            self.move_to(partition, stored);
        }
    }

    pub fn give_up(&mut self, partition: usize, world: &mut World) {
        let is_silent = !self.cursors[&partition].has_committed;
        self.drop_buffer(partition, is_silent, world);
        self.cursors.remove(&partition);
    }

    pub fn give_up_all(&mut self, world: &mut World) {
        self.partitions().into_iter().for_each(|partition| self.give_up(partition, world));
    }

    pub fn partitions(&self) -> Vec<usize> {
        self.cursors.keys().copied().collect()
    }

    /// One poll, in which the application gets up to so many records of each partition.
    pub fn poll(&mut self, records: usize, world: &mut World) {
        if world.now.since(self.committed_at) >= AUTO_COMMIT_EVERY {
            self.commit(world);
        }
        for partition in self.partitions() {
            self.validate(partition, world);
            let room = if self.library == Library::Java { 1 } else { LIBRDKAFKA_PREFETCH };
            if self.cursors[&partition].buffer.len() < room && !self.fetch(partition, world) {
                self.fetch(partition, world);
            }
            let cursor = self.cursors.get_mut(&partition).unwrap();
            for (offset, epoch) in cursor.buffer.drain(..records.min(cursor.buffer.len())) {
                cursor.position = Some(Committed { offset: offset + 1, leader_epoch: Some(epoch), metadata: None });
                cursor.uncommitted.push(offset);
                world.truth[partition]
                    .each(offset..offset + 1, |fate| (fate.got, fate.buffered_at) = (fate.got + 1, None));
            }
        }
    }

    /// Java commits every position each time, and librdkafka only those that a record has moved.
    pub fn commit(&mut self, world: &mut World) {
        self.committed_at = world.now;
        let due = self.cursors.iter().filter(|(_, it)| self.library == Library::Java || !it.uncommitted.is_empty());
        let due = Vec::from_iter(due.filter_map(|(partition, cursor)| Some((*partition, cursor.position.clone()?))));
        if due.is_empty() {
            return;
        }
        let attempt = |committed: &Committed| Attempt { committed: committed.clone(), answer: Some(ErrorCode(0)) };
        let attempts = due.iter().map(|(partition, committed)| row(*partition, attempt(committed))).collect();
        let (group, member, requested_at) = (GROUP.into(), Some(self.member.clone()), self.clock(world));
        for (partition, committed) in &due {
            if world.kafka.offset(*partition) != Some(committed.offset) {
                self.say(*partition, format!("commits {}", committed.offset), world);
            }
            let (truth, now) = (&mut world.truth[*partition], world.now);
            truth.each(committed.offset..i64::MAX, |fate| fate.is_commit_undone |= fate.committed_at.is_some());
            let cursor = self.cursors.get_mut(partition).unwrap();
            let is_past_refusal = cursor.fetch_offset == Some(committed.offset + cursor.buffer.len() as i64);
            cursor.has_committed |= is_past_refusal && !cursor.uncommitted.is_empty();
            for offset in cursor.uncommitted.drain(..).filter(|offset| *offset < committed.offset) {
                truth.each(offset..offset + 1, |fate| _ = fate.committed_at.get_or_insert(now));
            }
        }
        world.kafka.commit(&due);
        let commit = Commit {
            group,
            member,
            transaction: None,
            requested_at,
            generation: Some(world.kafka.stored.generation),
            retention: None,
            attempts,
        };
        if self.tell(Observation::Commit(commit), world) {
            for (partition, Committed { offset, .. }) in due {
                world.truth[partition].see(offset, self.cursors[&partition].fetch_offset.unwrap_or(offset), world.now);
            }
        }
    }

    pub fn seek(&mut self, partition: usize, offset: i64, world: &mut World) {
        self.say(partition, format!("seeks to {offset}"), world);
        self.drop_buffer(partition, true, world);
        world.truth[partition].pass(0..offset, Passed::BySeek);
        self.cursors.get_mut(&partition).unwrap().uncommitted.clear();
        self.move_to(partition, offset.into());
        self.fetch(partition, world);
    }

    /// It keeps its offsets, which now mean other records.
    pub fn meet_new_topic(&mut self, world: &mut World) {
        for cursor in self.cursors.values_mut() {
            *cursor = Cursor { fetch_offset: cursor.fetch_offset, ..Cursor::default() };
        }
        self.refresh_metadata(world);
    }

    /// Gives false if it was refused.
    fn fetch(&mut self, partition: usize, world: &mut World) -> bool {
        let cursor = &self.cursors[&partition];
        let Some(offset) = cursor.fetch_offset else { return true };
        let (continues, has_started) = (cursor.continues_at == Some(offset), cursor.has_started);
        let (log, requested_at) = (&world.kafka.logs[partition], self.clock(world));
        let (answer, log_start) = (log.fetch(offset, RECORDS_A_FETCH), log.start);
        let (is_served, until) = (answer.error.is_ok(), answer.records.as_ref().map_or(offset, |it| it.next_offset));
        let sent = Vec::from_iter((offset..until).map(|offset| (offset, log.records[offset as usize].0)));
        let (truth, now) = (&mut world.truth[partition], world.now);
        // A seek forward now looks just like having read around the proxy while that was down.
        truth.hide(cursor.cut_off_at.unwrap_or(offset)..offset, "proxy down");
        if !is_served {
            truth.harms.insert(Harm::OutOfRange);
            if self.reset_to.is_some() {
                truth.pass(offset..log_start, Passed::ByRefusal);
            }
        } else if !has_started {
            truth.start(offset, now, self.pod.is_some() && self.gap.is_none());
        }
        truth.each(offset..until, |fate| fate.buffered_at = Some(now));
        if !is_served || !has_started || offset < until {
            self.say(
                partition,
                if is_served { format!("is sent {offset}-{until}") } else { format!("is refused {offset}") },
                world,
            );
        }
        let cursor = self.cursors.get_mut(&partition).unwrap();
        (cursor.fetch_offset, cursor.continues_at, cursor.has_started) =
            (Some(until), is_served.then_some(until), is_served);
        cursor.fetched_epoch = sent.last().map(|record| record.1).or(cursor.fetched_epoch);
        (cursor.has_committed, cursor.cut_off_at) = (cursor.has_committed && is_served, None);
        cursor.buffer.extend(sent);
        let wanted = vec![row(partition, Wanted { offset, continues })];
        self.show(&self.fetcher, Observation::FetchRequested { read_committed: false, wanted }, world);
        let answers = vec![row(partition, Fetched { offset: Some(offset), continues, has_rack: false, answer })];
        if !self.show(&self.fetcher, Observation::FetchAnswered { requested_at, read_committed: false, answers }, world)
        {
            world.truth[partition].hide(offset..until, self.why_unseen());
        }
        if !is_served {
            self.reset(partition, world);
        }
        is_served
    }

    fn reset(&mut self, partition: usize, world: &mut World) {
        let Some(what) = self.reset_to else {
            world.truth[partition].harms.insert(Harm::Stuck);
            self.say(partition, "stops, having no reset policy", world);
            return self.cursors.get_mut(&partition).unwrap().fetch_offset = None;
        };
        let listed = world.kafka.logs[partition].list(what);
        self.show(&self.fetcher, Observation::OffsetsListed(vec![row(partition, listed)]), world);
        self.move_to(partition, listed.offset.into());
        self.fetch(partition, world);
    }

    /// Asks a new leader whether what it last read is still in the log.
    fn validate(&mut self, partition: usize, world: &mut World) {
        let (cursor, log) = (self.cursors.get_mut(&partition).unwrap(), &world.kafka.logs[partition]);
        let is_new = cursor.leader_epoch.replace(log.epoch) != Some(log.epoch);
        let Some((epoch, offset)) = cursor.fetched_epoch.zip(cursor.fetch_offset).filter(|_| is_new) else { return };
        let end = log.end_of_epoch(epoch);
        let is_seen =
            self.show(&self.fetcher, Observation::EpochsEnded(vec![row(partition, EpochEnd { epoch, end })]), world);
        if end < offset {
            self.say(partition, format!("goes back from {offset} to the end of its epoch, {end}"), world);
            let truth = &mut world.truth[partition];
            if is_seen && truth.blind.is_none() {
                truth.alarms_due.push((world.now, Harm::Truncated));
                truth.cut_unseen.end = truth.cut_unseen.end.min(end);
            }
            self.cursors.get_mut(&partition).unwrap().uncommitted.retain(|offset| *offset < end);
            self.move_to(partition, Committed { offset: end, leader_epoch: Some(epoch), metadata: None });
        }
    }

    fn move_to(&mut self, partition: usize, place: Committed) {
        let cursor = self.cursors.get_mut(&partition).unwrap();
        (cursor.fetch_offset, cursor.fetched_epoch, cursor.has_started) =
            (Some(place.offset), place.leader_epoch, false);
        if self.library == Library::Java && cursor.buffer.is_empty() {
            cursor.position = Some(place);
        }
    }

    fn drop_buffer(&mut self, partition: usize, is_silent: bool, world: &mut World) {
        for (offset, _) in self.cursors.get_mut(&partition).unwrap().buffer.drain(..) {
            world.truth[partition].each(offset..offset + 1, |fate| {
                fate.buffered_at = None;
                fate.is_silently_dropped |= is_silent;
            });
        }
    }

    fn greet(&self, world: &mut World) {
        self.refresh_metadata(world);
        for source in [&self.coordinator, &self.fetcher] {
            self.show(source, Observation::Software(self.library), world);
        }
    }

    /// Gives whether a proxy saw it.
    fn show(&self, source: &Arc<Source>, observation: Observation, world: &mut World) -> bool {
        world.now = world.now + Duration::from_millis(1);
        let name = if self.library == Library::Java { "consumer-billing-1" } else { "rdkafka" };
        let (source, client_id, is_routine) = (source.clone(), Some(name.into()), observation.is_routine());
        let is_shed = self.gap.is_some_and(|gap| is_routine || gap == Gap::Everything)
            && !matches!(observation, Observation::Closed { .. });
        let is_seen = self.pod.is_some() && !is_shed;
        if !is_seen {
            world.truth.iter_mut().for_each(|truth| truth.are_generations_unclear |= !is_routine);
            for (partition, cursor) in &self.cursors {
                world.truth[*partition].lose_sight(cursor.fetch_offset.unwrap_or(0), self.why_unseen());
            }
        }
        match self.pod {
            Some(pod) if is_shed => world.give(pod, Input::Gap { source, client_id, is_routine }),
            Some(pod) => world.give(pod, Input::Observed { source, client_id, observation }),
            None => {}
        }
        is_seen
    }

    fn why_unseen(&self) -> &'static str {
        if self.pod.is_some() { "gap" } else { "direct reader" }
    }

    /// The next moment, by the clock of its proxy.
    fn clock(&self, world: &World) -> Time {
        let error = self.pod.map(|pod| world.deployment.proxies[&pod].clock_error).unwrap_or_default();
        world.now.shifted(error) + Duration::from_millis(1)
    }

    fn say(&self, partition: usize, what: impl AsRef<str>, world: &mut World) {
        world.say(format!("    r{} p{partition} {}", self.number, what.as_ref()));
    }
}
