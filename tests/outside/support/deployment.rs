//! The normal deployment: three pods with a sidecar each, and a hub that follows their journal and polls.
//!
//! Starting pods takes most of the time, so each runs a member of several groups, which read the same topic.

mod audits;
mod judge;
mod pod;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use super::kafka::Kafka;
use super::offsetwatch::Offsetwatch;
use super::process::Process;
use super::{ensure, eventually, unique};
use pod::Pod;

pub const PODS: usize = 3;
pub const PARTITIONS: usize = 6;
/// On each partition. A group that is far behind is sent all of it long before it gets there.
const BACKLOG: i64 = 1000;
const PAUSE_IN_SLOW_WORK: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
pub enum Library {
    Java,
    Librdkafka,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Classic,
    Cooperative,
    Static,
    Kip848,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    CaughtUp,
    FarBehind,
}

#[derive(Clone)]
pub struct Setup {
    pub clients: Vec<(Library, Protocol)>,
    pub pace: Pace,
    /// offsetwatch's binary.
    pub program: PathBuf,
    /// Where the sidecars and the hub reach the brokers, and further flags for them all.
    pub bootstrap: String,
    pub flags: String,
    /// For the classic protocol. KIP-848 has the broker's.
    pub session: Duration,
    /// The records are written in transactions, between others that are aborted.
    pub has_transactions: bool,
}

/// What is done to a partition while no pod runs. Every group starts at `latest`, and so skips all that it can.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    RecordsDeleted(usize),
    OffsetDeleted(usize),
    ResetToLatest(usize),
    GroupsDeleted,
}

pub struct Group {
    pub name: String,
    pub client: (Library, Protocol),
    /// By the application's own output, over all pods.
    received: [BTreeSet<i64>; PARTITIONS],
    /// How far sidecars that ended in order have watched. What lies beyond may have gone with a killed one.
    watched_to: [i64; PARTITIONS],
}

pub struct Deployment {
    pub hub: Offsetwatch,
    pub groups: Vec<Group>,
    setup: Setup,
    topic: String,
    /// What the sidecars and the hub have in common.
    arguments: String,
    pods: [Option<Pod>; PODS],
    producer: Process,
    /// The offsets of the records that an application should get, and the ends of the logs.
    written: [BTreeSet<i64>; PARTITIONS],
    ends: [i64; PARTITIONS],
    /// Each with the log start that it left on its partition, if it deleted records.
    losses: Vec<(Loss, Option<i64>)>,
    has_lost_a_sidecar: bool,
    /// What the sidecars that are gone have printed.
    pod_incidents: Vec<Value>,
    pod_logs: Vec<String>,
    writes: Vec<audits::Write>,
    /// It chooses the sizes of losses, and the periods of audits.
    random: fastrand::Rng,
}

impl Deployment {
    /// Its groups are at offset 0 of an empty topic, and no pod runs yet.
    pub fn new(kafka: &Kafka, setup: Setup) -> Self {
        let (team, topic, journal) = (unique("team"), kafka.topic(PARTITIONS as i32, 0), kafka.topic(3, 0));
        kafka.set_on_topic(&journal, "message.timestamp.type=LogAppendTime");
        let group = |&(library, protocol): &(Library, Protocol)| {
            let name = format!("{team}.{library:?}-{protocol:?}").to_lowercase();
            (0..PARTITIONS)
                .for_each(|partition| _ = kafka.admin(&format!("set-committed {name} {topic} {partition} 0")));
            Group { name, client: (library, protocol), received: Default::default(), watched_to: [0; PARTITIONS] }
        };
        let groups = setup.clients.iter().map(group).collect();
        let arguments = format!("{} --set journal.topic={journal}", setup.flags);
        let polling = format!("--bootstrap {} --set hub.poll_groups={team}.* --set probe.interval=1s", setup.bootstrap);
        let hub = Offsetwatch::hub_with(Command::new(&setup.program), &format!("{arguments} {polling}"));
        hub.await_journal("current");
        let id = if setup.has_transactions { format!("transactional.id={team}") } else { String::new() };
        let producer = Process::lab(&format!("producer-librdkafka bootstrap={} topic={topic} {id}", kafka.bootstrap()));
        Self {
            hub,
            groups,
            setup,
            topic,
            arguments,
            pods: Default::default(),
            producer,
            written: Default::default(),
            ends: [0; PARTITIONS],
            losses: Vec::new(),
            has_lost_a_sidecar: false,
            pod_incidents: Vec::new(),
            pod_logs: Vec::new(),
            writes: Vec::new(),
            random: fastrand::Rng::with_seed(1),
        }
    }

    /// Starts the pods that are missing, and waits until each member has its share and works on it.
    pub fn scale_up(&mut self) {
        for slot in 0..PODS {
            if self.pods[slot].is_none() {
                self.pods[slot] = Some(Pod::start(&self.setup, &self.arguments, &self.topic, &self.groups, slot));
            }
        }
        eventually(|| {
            self.work_slowly();
            self.groups.iter().enumerate().try_for_each(|(index, Group { name, .. })| {
                let shares = Vec::from_iter(self.pods.iter().flatten().map(|pod| pod.assignment(index)));
                let is_even = shares.iter().all(|share| share.len() == PARTITIONS / PODS);
                let is_whole = BTreeSet::from_iter(shares.iter().copied().flatten()).len() == PARTITIONS;
                ensure(is_even && is_whole, || format!("the members of {name} hold {shares:?}"))
            })
        });
        self.make_progress();
    }

    /// Replaces one pod after the other.
    pub fn roll(&mut self) {
        for slot in 0..PODS {
            self.stop(slot);
            self.scale_up();
        }
    }

    pub fn scale_to_zero(&mut self, kafka: &Kafka) {
        (0..PODS).for_each(|slot| self.stop(slot));
        for group in self.groups.iter_mut().filter(|_| !self.has_lost_a_sidecar) {
            group.watched_to =
                std::array::from_fn(|partition| kafka.committed(&group.name, &self.topic, partition as i32).unwrap());
        }
    }

    /// As when a node is lost: neither the application nor its sidecar says goodbye.
    pub fn kill_pod(&mut self, slot: usize) {
        let mut pod = self.pods[slot].take().unwrap();
        pod.kill();
        self.has_lost_a_sidecar = true;
        self.retire(pod);
    }

    /// As when its container runs out of memory. The sidecar stays, and sees the application come back.
    pub fn kill_application(&mut self, slot: usize) {
        let pod = self.pods[slot].as_mut().unwrap();
        pod.kill_members();
        pod.collect(&mut self.groups);
        pod.start_members(&self.setup, &self.topic, &self.groups, slot);
        self.scale_up();
    }

    /// Every member is handed records that it has not had.
    pub fn make_progress(&mut self) {
        if self.setup.pace == Pace::CaughtUp {
            return self.catch_up();
        }
        for partition in 0..PARTITIONS {
            let fastest = self.groups.iter().filter_map(|group| group.received[partition].last()).max();
            let missing = BACKLOG - (self.ends[partition] - fastest.unwrap_or(&0));
            self.write(partition, missing.max(1));
        }
        let counts = |this: &Self| Vec::from_iter(this.pods.iter().flatten().flat_map(Pod::counts));
        let before = counts(self);
        self.write_until(Self::work_slowly, |this| {
            ensure(counts(this).iter().zip(&before).all(|(now, before)| now > before), || "a member is idle".into())
        });
    }

    /// Every group reads to the end of every partition.
    pub fn catch_up(&mut self) {
        self.write_until(
            |this| this.work(500),
            |this| this.group_behind().map_or(Ok(()), |group| Err(format!("{} is behind", group.name))),
        );
    }

    /// Waits until all that was processed is committed, so that there is no doubt about where a loss begins.
    pub fn await_commits(&mut self, kafka: &Kafka) {
        eventually(|| {
            self.work(0);
            let is_at_rest = self.group_behind().is_none() || self.pods.iter().flatten().all(Pod::awaits_allowance);
            ensure(is_at_rest, || "a member is still at work".into())?;
            let is_committed = |group: &Group, partition: usize| {
                let next = group.received[partition].last().map_or(0, |last| last + 1);
                kafka.committed(&group.name, &self.topic, partition as i32) == Some(next)
            };
            let is_done =
                self.groups.iter().all(|group| (0..PARTITIONS).all(|partition| is_committed(group, partition)));
            ensure(is_done, || "a commit is missing".into())
        });
    }

    /// While no pod runs. The groups must have caught up since the last loss on the same partition.
    pub fn plant(&mut self, kafka: &Kafka, loss: Loss) {
        for Group { name, .. } in &self.groups {
            eventually(|| ensure(kafka.admin(&format!("members {name}")) == "0", || format!("{name} has members")));
        }
        let kept = self.random.i64(10..60);
        for partition in loss.partitions() {
            let count = kept + self.random.i64(10..100);
            self.write(partition, count);
        }
        let topic = &self.topic;
        let for_each_group = |command: &dyn Fn(&str) -> String| {
            self.groups.iter().for_each(|group| _ = kafka.admin(&command(&group.name)));
        };
        let mut log_start = None;
        match loss {
            Loss::RecordsDeleted(partition) => {
                let before = log_start.insert(self.ends[partition] - kept);
                kafka.admin(&format!("delete-records {topic} {partition} {before}"));
            }
            Loss::OffsetDeleted(partition) => {
                for_each_group(&|group| format!("delete-committed {group} {topic} {partition}"));
            }
            Loss::ResetToLatest(partition) => {
                for_each_group(&|group| format!("set-committed {group} {topic} {partition} {}", self.ends[partition]));
            }
            Loss::GroupsDeleted => for_each_group(&|group| format!("delete-group {group}")),
        }
        self.losses.push((loss, log_start));
    }

    fn group_behind(&self) -> Option<&Group> {
        let is_behind =
            |group: &&Group| group.received.iter().zip(&self.written).any(|(got, all)| got.last() != all.last());
        self.groups.iter().find(is_behind)
    }

    fn stop(&mut self, slot: usize) {
        let mut pod = self.pods[slot].take().unwrap();
        pod.stop();
        self.retire(pod);
    }

    fn retire(&mut self, mut pod: Pod) {
        pod.collect(&mut self.groups);
        self.pod_incidents.extend(pod.sidecar.printed_incidents());
        self.pod_logs.extend(pod.sidecar.process.stdout());
    }

    /// The producer is the topic's only one, so the offsets follow from the counts. A marker takes one too.
    fn write(&mut self, partition: usize, count: i64) {
        self.writes.push((jiff::Timestamp::now(), partition, self.ends[partition]));
        let (send, end) = (format!("send {partition} {count}"), &mut self.ends[partition]);
        if self.setup.has_transactions {
            let aborted = format!("send {partition} 2");
            for command in ["begin", &aborted, "abort", "begin", &send, "commit"] {
                self.producer.ask(command);
            }
            self.written[partition].extend(*end + 3..*end + 3 + count);
            *end += 3 + count + 1;
        } else {
            self.producer.ask(&send);
            self.written[partition].extend(*end..*end + count);
            *end += count;
        }
    }

    /// Writes again from time to time, as a member that resets to the end passes over what came before it got there.
    #[track_caller]
    fn write_until(&mut self, work: impl Fn(&mut Self), check: impl Fn(&Self) -> Result<(), String>) {
        let mut rounds = 0_u32;
        eventually(|| {
            if rounds.is_multiple_of(40) {
                (0..PARTITIONS).for_each(|partition| self.write(partition, 5));
            }
            rounds += 1;
            work(self);
            check(self)
        });
    }

    /// Members that are far behind must go on while they are waited for: they take part in a rebalance by polling.
    fn work_slowly(&mut self) {
        self.work(5);
        std::thread::sleep(PAUSE_IN_SLOW_WORK);
    }

    fn work(&mut self, records: usize) {
        for pod in self.pods.iter_mut().flatten() {
            pod.collect(&mut self.groups);
            if self.setup.pace == Pace::FarBehind && records > 0 {
                pod.allow(records);
            }
        }
    }
}

impl Loss {
    fn partitions(self) -> std::ops::Range<usize> {
        match self {
            Self::RecordsDeleted(only) | Self::OffsetDeleted(only) | Self::ResetToLatest(only) => only..only + 1,
            Self::GroupsDeleted => 0..PARTITIONS,
        }
    }
}
