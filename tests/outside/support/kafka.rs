//! Real Apache Kafka, from the lab.

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use rustix::process::Signal;
use tempfile::TempDir;

use super::process::{Process, lab_command};
use super::{free_address, unique};

const CONTROLLER_ID: usize = 9;

/// For tests that leave the broker itself alone. Each ends with the test process, when its input closes.
pub static KAFKA: LazyLock<Kafka> = LazyLock::new(|| Kafka::single("4.4.0", &[], ""));
pub static KAFKA_3_9: LazyLock<Kafka> = LazyLock::new(|| Kafka::single("3.9.1", &[], ""));

pub struct Kafka {
    /// The plaintext address of broker 1, 2 and so on.
    pub brokers: Vec<String>,
    admin: Mutex<Process>,
    nodes: Vec<Node>,
}

/// A further listener on every broker.
pub struct Listener {
    pub name: &'static str,
    pub protocol: &'static str,
    /// For each broker, where it listens and what it advertises.
    pub addresses: Vec<(String, String)>,
}

impl Listener {
    /// On each of `brokers`, a port of its own that it advertises under the name `localhost`.
    pub fn direct(name: &'static str, protocol: &'static str, brokers: usize) -> Self {
        let pair = |address: String| (address.clone(), address.replace("127.0.0.1", "localhost"));
        Self { name, protocol, addresses: (0..brokers).map(|_| pair(free_address())).collect() }
    }

    /// On one broker.
    pub fn advertising(name: &'static str, protocol: &'static str, listen: &str, advertise: &str) -> Self {
        Self { name, protocol, addresses: vec![(listen.to_owned(), advertise.to_owned())] }
    }

    pub fn advertised(&self) -> Vec<String> {
        self.addresses.iter().map(|(_, advertised)| advertised.clone()).collect()
    }
}

struct Node {
    process: Process,
    version: &'static str,
    settings: Vec<String>,
    directory: TempDir,
}

impl Kafka {
    /// One node that is broker and controller. `settings` has one `key=value` a line.
    pub fn single(version: &'static str, listeners: &[Listener], settings: &str) -> Self {
        let (broker, controller) = (free_address(), free_address());
        let own = format!("controller.quorum.voters=1@{controller}\n{settings}");
        let node = Node::start(version, broker_settings(0, &broker, Some(&controller), listeners) + &own);
        Self::await_nodes(vec![broker], vec![node])
    }

    /// Kafka 2.1, the oldest that offsetwatch works with.
    pub fn with_zookeeper(listeners: &[Listener], settings: &str) -> Self {
        let broker = free_address();
        let node = Node::start("2.1.1", broker_settings(0, &broker, None, listeners) + settings);
        Self::await_nodes(vec![broker], vec![node])
    }

    /// Three brokers and a controller.
    pub fn three(listeners: &[Listener], settings: &str) -> Self {
        Self::three_that_differ(listeners, [settings; 3])
    }

    pub fn three_that_differ(listeners: &[Listener], settings: [&str; 3]) -> Self {
        let (brokers, controller) = ([(); 3].map(|()| free_address()), free_address());
        let common = format!(
            "controller.quorum.voters={CONTROLLER_ID}@{controller}\noffsets.topic.replication.factor=3\nmin.insync.replicas=2\n"
        );
        let start_broker = |(index, broker): (usize, &String)| {
            let own = format!("process.roles=broker\nnode.id={}\n{}", index + 1, settings[index]);
            Node::start("4.4.0", broker_settings(index, broker, None, listeners) + &common + &own)
        };
        let mut nodes: Vec<Node> = brokers.iter().enumerate().map(start_broker).collect();
        let own = format!("process.roles=controller\nnode.id={CONTROLLER_ID}\nlisteners=CONTROLLER://{controller}");
        nodes.push(Node::start("4.4.0", common + &own));
        let kafka = Self::await_nodes(brokers.to_vec(), nodes);
        kafka.admin("await-in-sync 3");
        kafka
    }

    pub fn bootstrap(&self) -> String {
        self.brokers.join(",")
    }

    /// Runs a command of the lab's `admin`, around the proxy.
    #[track_caller]
    pub fn admin(&self, command: &str) -> String {
        let answer = self.admin.lock().unwrap().try_ask(command);
        answer.unwrap_or_else(|failure| panic!("{command}: {failure}"))
    }

    /// A new topic, replicated to every broker, whose partitions each hold `records` records.
    pub fn topic(&self, partitions: i32, records: i64) -> String {
        let topic = unique("topic");
        self.admin(&format!("create {topic} {partitions} {}", self.brokers.len()));
        (0..partitions).filter(|_| records > 0).for_each(|partition| self.produce(&topic, partition, records));
        topic
    }

    pub fn produce(&self, topic: &str, partition: i32, records: i64) {
        self.admin(&format!("produce {topic} {partition} {records}"));
    }

    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        self.admin(&format!("committed {group} {topic} {partition}")).parse().ok()
    }

    /// A topic of offsets 400 to 1000, and a group whose commit on it is 100.
    pub fn overtaken_group(&self) -> (String, String) {
        let (topic, group) = (self.topic(1, 1000), unique("group"));
        self.admin(&format!("set-committed {group} {topic} 0 100"));
        self.admin(&format!("delete-records {topic} 0 400"));
        (topic, group)
    }

    pub fn stop_broker(&mut self, id: usize, signal: Signal) {
        let process = &mut self.nodes[id - 1].process;
        process.signal(signal);
        process.await_exit();
    }

    pub fn start_broker(&mut self, id: usize) {
        self.start_broker_while_others_are_down(id);
        self.admin(&format!("await-in-sync {}", self.brokers.len()));
    }

    pub fn start_broker_while_others_are_down(&mut self, id: usize) {
        let node = &mut self.nodes[id - 1];
        node.process = run_broker(node.version, &node.directory, &node.settings);
        node.process.await_line("ready");
    }

    /// Where a broker keeps a partition's files.
    pub fn partition_directory(&self, id: usize, topic: &str, partition: i32) -> PathBuf {
        self.nodes[id - 1].directory.path().join(format!("data/{topic}-{partition}"))
    }

    fn await_nodes(brokers: Vec<String>, mut nodes: Vec<Node>) -> Self {
        nodes.iter_mut().for_each(|node| node.process.await_line("ready"));
        let admin = Mutex::new(Process::lab(&format!("admin {}", brokers.join(","))));
        Self { brokers, admin, nodes }
    }
}

impl Node {
    fn start(version: &'static str, settings: String) -> Self {
        let directory = TempDir::with_prefix("offsetwatch-kafka-").unwrap();
        let settings: Vec<String> =
            settings.lines().map(str::trim).filter(|line| !line.is_empty()).map(Into::into).collect();
        Self { process: run_broker(version, &directory, &settings), version, settings, directory }
    }
}

fn run_broker(version: &str, directory: &TempDir, settings: &[String]) -> Process {
    Process::start(lab_command().args(["broker", version]).arg(directory.path()).args(settings))
}

fn broker_settings(index: usize, plain: &str, controller: Option<&str>, more: &[Listener]) -> String {
    let (mut listeners, mut advertised) = (format!("PLAIN://{plain}"), format!("PLAIN://{plain}"));
    let mut protocols = "PLAIN:PLAINTEXT,CONTROLLER:PLAINTEXT".to_owned();
    listeners.extend(controller.map(|controller| format!(",CONTROLLER://{controller}")));
    for Listener { name, protocol, addresses } in more {
        listeners += &format!(",{name}://{}", addresses[index].0);
        advertised += &format!(",{name}://{}", addresses[index].1);
        protocols += &format!(",{name}:{protocol}");
    }
    format!(
        "listeners={listeners}\nadvertised.listeners={advertised}\nlistener.security.protocol.map={protocols}\n\
         inter.broker.listener.name=PLAIN\n"
    )
}

pub const PASSWORD: &str = "s3cret-marker";

/// Broker settings that let `alice` in on `listener`. SCRAM also needs the admin's `scram` command.
pub fn sasl_settings(listener: &str) -> String {
    let (prefix, package) = (format!("listener.name.{}", listener.to_lowercase()), "org.apache.kafka.common.security");
    format!(
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
         {prefix}.plain.sasl.jaas.config={package}.plain.PlainLoginModule required user_alice=\"{PASSWORD}\";
         {prefix}.scram-sha-256.sasl.jaas.config={package}.scram.ScramLoginModule required;
         {prefix}.scram-sha-512.sasl.jaas.config={package}.scram.ScramLoginModule required;
         {prefix}.oauthbearer.sasl.jaas.config={package}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"b\";
        "
    )
}

/// `library`, set up to log in as `alice` without TLS.
pub fn with_sasl(library: &str, mechanism: &str) -> String {
    let jaas = |module, options: &str| {
        format!("sasl.jaas.config=org.apache.kafka.common.security.{module}\trequired\t{options};")
    };
    let login = format!("username=\"alice\"\tpassword=\"{PASSWORD}\"");
    let credentials = match (library, mechanism) {
        ("java", "PLAIN") => jaas("plain.PlainLoginModule", &login),
        ("java", "OAUTHBEARER") => {
            jaas("oauthbearer.OAuthBearerLoginModule", &format!("unsecuredLoginStringClaim_sub=\"{PASSWORD}\""))
        }
        ("java", _) => jaas("scram.ScramLoginModule", &login),
        (_, "OAUTHBEARER") => {
            format!("enable.sasl.oauthbearer.unsecure.jwt=true sasl.oauthbearer.config=principal={PASSWORD}")
        }
        _ => format!("sasl.username=alice sasl.password={PASSWORD}"),
    };
    let protocol = if ["java", "librdkafka"].contains(&library) { "security.protocol=SASL_PLAINTEXT" } else { "" };
    format!("{library} {protocol} sasl.mechanism={mechanism} {credentials}")
}

/// A lab consumer. `client` is a library, with any settings that make it the variant under test.
pub fn consumer(client: &str, bootstrap: &str, topic: &str, settings: &str) -> Process {
    Process::lab(&format!("consumer {client} bootstrap={bootstrap} topic={topic} {settings}"))
}

/// Declares a test for each of the named clients, around a function that takes the client.
#[macro_export]
macro_rules! for_clients {
    ($test:ident) => {
        $crate::for_clients!($test:
            java_classic = "java protocol=classic",
            java_kip_848 = "java protocol=consumer",
            librdkafka_classic = "librdkafka protocol=classic",
            librdkafka_kip_848 = "librdkafka protocol=consumer",
        );
    };
    ($test:ident: $($name:ident = $client:expr,)*) => {
        mod $test {$(
            #[test]
            #[ignore = "needs Kafka: run scripts/test"]
            fn $name() {
                super::$test($client);
            }
        )*}
    };
}
