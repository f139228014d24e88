//! Three brokers, two gateways, a producer, six groups and a fleet, and the faults that befall them.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::fleet;
use crate::support::certificates::Authority;
use crate::support::deployment::Deployment;
use crate::support::history::StateDir;
use crate::support::kafka::{Kafka, Listener, consumer};
use crate::support::offsetwatch::Offsetwatch;
use crate::support::process::Process;
use crate::support::{ensure, eventually, unique};

pub const PARTITIONS: usize = 3;
/// One proxy is never killed, so that its memory and descriptors can be followed.
pub const STEADY: usize = 0;
const MORTAL: usize = 1;
/// All of them verify each batch's checksum.
pub const CLIENTS: [&str; 5] = [
    "java protocol=classic",
    "librdkafka protocol=consumer check.crcs=true",
    "franz-go",
    "java protocol=consumer",
    "librdkafka protocol=classic check.crcs=true",
];
const RECORDS_A_SEND: i64 = 5;
const PAUSE_BETWEEN_SENDS: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    BrokerRestart,
    BrokerKill,
    LeaderMove,
    Rebalance,
    ProxyKill,
}

impl Fault {
    pub const ALL: [Self; 5] =
        [Self::BrokerRestart, Self::BrokerKill, Self::LeaderMove, Self::Rebalance, Self::ProxyKill];
}

pub struct World {
    pub random: fastrand::Rng,
    pub groups: Vec<Group>,
    pub proxies: [Proxy; 2],
    pub fleet: Deployment,
    pub kafka: Kafka,
    pub topic: String,
    /// For each partition, how many records the producer was told are stored.
    acknowledged: Arc<[AtomicI64; PARTITIONS]>,
    is_writing: Arc<AtomicBool>,
    writer: Option<JoinHandle<()>>,
    _binary: TempDir,
    _authority: Authority,
}

pub struct Proxy {
    pub offsetwatch: Offsetwatch,
    pub state: StateDir,
    /// The stdout of its earlier lives.
    pub said: Vec<String>,
}

pub struct Group {
    pub name: String,
    pub client: &'static str,
    proxy: usize,
    /// The first stays to the end.
    pub members: Vec<Process>,
}

impl World {
    pub fn start(seed: u64) -> Self {
        // A copy, so that a build during the soak does not change what is restarted.
        let binary = TempDir::new().unwrap();
        std::fs::copy(env!("CARGO_BIN_EXE_offsetwatch"), binary.path().join("offsetwatch")).unwrap();
        let (authority, listeners) = (Authority::new(), [Listener::direct("TLS", "SSL", 3)]);
        let transactions = "transaction.state.log.replication.factor=3\ntransaction.state.log.min.isr=2";
        let kafka = Kafka::three(&listeners, &(authority.broker_settings(&["localhost"]) + transactions));
        let (mut random, program) = (fastrand::Rng::with_seed(seed), binary.path().join("offsetwatch"));
        let fleet = fleet::start(&kafka, program.clone(), &listeners[0].advertised(), &authority.ca, &mut random);
        let proxies = [(); 2].map(|()| {
            let (command, state) = (Command::new(&program), StateDir::new());
            let offsetwatch = Offsetwatch::gateway_with(command, &kafka.bootstrap(), &format!("--state-dir {state}"));
            Proxy { offsetwatch, state, said: Vec::new() }
        });
        let mut world = Self {
            random,
            groups: Vec::new(),
            topic: kafka.topic(PARTITIONS as i32, 0),
            proxies,
            fleet,
            kafka,
            acknowledged: Arc::default(),
            is_writing: Arc::new(true.into()),
            writer: None,
            _binary: binary,
            _authority: authority,
        };
        for (client, proxy) in [(0, STEADY), (1, STEADY), (2, STEADY), (2, MORTAL), (3, MORTAL), (4, MORTAL)] {
            world.groups.push(Group { name: unique("steady"), client: CLIENTS[client], proxy, members: Vec::new() });
            world.add_member(world.groups.len() - 1);
        }
        world.start_writing();
        world.await_readers();
        world
    }

    pub fn inflict(&mut self, fault: Fault) {
        let broker = self.random.usize(1..=3);
        match fault {
            Fault::BrokerRestart | Fault::BrokerKill => {
                self.kafka.stop_broker(broker, if fault == Fault::BrokerKill { Signal::KILL } else { Signal::TERM });
                self.await_readers();
                self.fleet.make_progress();
                self.kafka.start_broker(broker);
            }
            Fault::LeaderMove => (0..PARTITIONS).for_each(|partition| {
                self.kafka.admin(&format!("move-leader {} {partition} {}", self.topic, self.random.usize(1..=3)));
            }),
            Fault::Rebalance => {
                let group = self.random.usize(..self.groups.len());
                self.add_member(group).await_line("assigned");
                self.await_readers();
                let guest = self.groups[group].members.last_mut().unwrap();
                if self.random.u8(..4) == 0 { guest.kill() } else { guest.close() }
            }
            Fault::ProxyKill => {
                let Proxy { offsetwatch, said, .. } = &mut self.proxies[MORTAL];
                offsetwatch.process.kill();
                said.extend(offsetwatch.process.stdout());
                std::thread::sleep(Duration::from_millis(self.random.u64(..3_000)));
                offsetwatch.kill_and_restart();
            }
        }
    }

    pub fn acknowledged(&self) -> [i64; PARTITIONS] {
        self.acknowledged.each_ref().map(|count| count.load(Relaxed))
    }

    /// Waits until every group has been handed a record of each partition that was written after this call.
    pub fn await_readers(&self) {
        let wanted = self.acknowledged().map(|count| count - i64::from(self.writer.is_none()));
        for Group { name, client, members, .. } in &self.groups {
            eventually(|| {
                let has = |partition: usize| {
                    members.iter().any(|m| m.records(partition as i32).last() >= Some(&wanted[partition]))
                };
                std::thread::sleep(Duration::from_millis(200));
                ensure((0..PARTITIONS).all(has), || format!("{name} ({client}) has not reached {wanted:?}"))
            });
        }
    }

    pub fn stop_writing(&mut self) {
        self.is_writing.store(false, Relaxed);
        self.writer.take().unwrap().join().unwrap();
        self.await_readers();
    }

    fn add_member(&mut self, group: usize) -> &mut Process {
        let Group { name, client, proxy, members } = &mut self.groups[group];
        let settings = format!("group={name} client={name} reset=earliest commit=auto");
        members.push(consumer(client, &self.proxies[*proxy].offsetwatch.address, &self.topic, &settings));
        members.last_mut().unwrap()
    }

    /// The producer is idempotent, so each acknowledged record is in the log once.
    fn start_writing(&mut self) {
        let bootstrap = &self.proxies[MORTAL].offsetwatch.address;
        let mut producer = Process::lab(&format!(
            "producer bootstrap={bootstrap} topic={} acks=all delivery.timeout.ms=300000",
            self.topic
        ));
        let (acknowledged, is_writing) = (self.acknowledged.clone(), self.is_writing.clone());
        self.writer = Some(std::thread::spawn(move || {
            for partition in (0..PARTITIONS).cycle().take_while(|_| is_writing.load(Relaxed)) {
                producer.ask(&format!("send {partition} {RECORDS_A_SEND}"));
                acknowledged[partition].fetch_add(RECORDS_A_SEND, Relaxed);
                std::thread::sleep(PAUSE_BETWEEN_SENDS);
            }
        }));
    }
}
