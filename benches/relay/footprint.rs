//! Memory and CPU as a sidecar, and as a hop that thousands of clients share.

use std::ops::Range;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{FetchRequest, OffsetCommitRequest};
use serde_json::json;
use uuid::Uuid;

use crate::latency::round_trip;
use crate::relays::{Rig, cpu_seconds, gateway, kcat};
use crate::support::history::StateDir;
use crate::support::offsetwatch::Offsetwatch;
use crate::support::process::Process;
use crate::support::raw::{Raw, commit, fetch, offset_fetch};
use crate::support::{ensure, eventually, unique};
use crate::{Targets, quantile};

/// Each has a connection for its group and one for fetching.
const SIDECAR_MEMBERS: usize = 5;
const SIDECAR_PARTITIONS: i32 = 100;
const RECORDS_A_PARTITION: usize = 500;
const IDLE_FOR: Duration = Duration::from_secs(30);
const HOP_PARTITIONS: i32 = 2_000;
const HOP_RECORDS: i64 = 20;
const PARTITIONS_A_CLIENT: i32 = 100;
/// Each client fetches and commits this often.
const HOP_PERIOD: Duration = Duration::from_secs(5);
/// Long enough for a whole checkpoint.
const HOP_ROUNDS: i64 = 14;

pub fn of_sidecar(rig: &Rig, targets: &mut Targets) {
    let topic = rig.kafka.topic(SIDECAR_PARTITIONS, 0);
    let proxies = ["", "--set proxy.observe=false"].map(|more| gateway(&rig.kafka, more));
    let members = proxies.each_ref().map(|proxy| {
        let arguments =
            format!("-b {} -G {} -X auto.offset.reset=earliest -q -f . {topic}", proxy.address, unique("group"));
        Vec::from_iter((0..SIDECAR_MEMBERS).map(|_| Process::start(&mut kcat(&arguments))))
    });
    for partition in 0..SIDECAR_PARTITIONS {
        rig.kafka.admin(&format!("produce {topic} {partition} {RECORDS_A_PARTITION} 4096"));
    }
    proxies[0].await_metric("committed_offset", &[], Some((RECORDS_A_PARTITION as i32 * SIDECAR_PARTITIONS).into()));
    let before = proxies.each_ref().map(|proxy| cpu_seconds(&proxy.process));
    std::thread::sleep(IDLE_FOR);
    let [watching, forwarding] =
        [0, 1].map(|index| (cpu_seconds(&proxies[index].process) - before[index]) / IDLE_FOR.as_secs_f64() * 100.0);
    drop(members);
    println!("An idle sidecar takes {watching:.3}% of a core, and {forwarding:.3}% if it only forwards.");
    targets.at_most("an idle sidecar, beyond forwarding: % of a core", watching - forwarding, 0.1);
    targets.at_most(
        "a sidecar with 100 partitions: peak MB",
        proxies[0].process.peak_memory_bytes() as f64 / 1e6,
        14.0,
    );
}

pub fn of_shared_hop(rig: &Rig, targets: &mut Targets) {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let topic = rig.kafka.topic(HOP_PARTITIONS, HOP_RECORDS);
    println!(
        "| connections | positions | CPU, % of a core | peak MiB | after a restart | scrape, s | 99th percentile of a commit, µs | while scraped |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let [small, large] = [200, 2000].map(|clients| Hop::measure(rig, &topic, clients));
    targets.at_most("a shared hop: peak MiB", large.memory.max(large.after_restart), 220.0);
    targets.at_most("a shared hop: times that it shed", large.shed, 0.0);
    targets.at_most("a shared hop: seconds for a scrape", large.scrape, 1.0);
    targets.at_most("a shared hop, scraped: times the 99th percentile", large.while_scraped / large.commit, 1.1);
    targets.at_most("ten times the load: times the CPU", large.cpu / small.cpu, 10.0);
    targets.at_most("ten times the load: times the memory", large.memory / small.memory, 10.0);
}

struct Hop {
    cpu: f64,
    memory: f64,
    after_restart: f64,
    shed: f64,
    scrape: f64,
    commit: f64,
    while_scraped: f64,
}

/// No library runs thousands of consumers on one core, so these make their requests by hand.
struct Reader {
    connection: Raw,
    fetch: FetchRequest,
    commit: OffsetCommitRequest,
}

impl Hop {
    fn measure(rig: &Rig, topic: &str, clients: i32) -> Self {
        let folder = StateDir::new();
        let more = format!(
            "--state-dir {folder} --set memory_budget=1GiB --set history.max_size=1GiB --set stdout.format=off"
        );
        let mut proxy = gateway(&rig.kafka, &more);
        let (group, per_group) = (unique("group"), HOP_PARTITIONS / PARTITIONS_A_CLIENT);
        let mut readers = Vec::from_iter((0..clients).map(|index| {
            let first = index % per_group * PARTITIONS_A_CLIENT;
            Reader::start(&proxy, &format!("{group}-{}", index / per_group), topic, first..first + PARTITIONS_A_CLIENT)
        }));
        let (cpu_before, started) = (cpu_seconds(&proxy.process), Instant::now());
        let quiet = (1..HOP_ROUNDS).flat_map(|offset| round(&mut readers, offset)).collect();
        let cpu = (cpu_seconds(&proxy.process) - cpu_before) / started.elapsed().as_secs_f64() * 100.0;
        let (scraped, scrape) = std::thread::scope(|scope| {
            let scraper = scope.spawn(|| {
                let started = Instant::now();
                let reply = ureq::get(format!("http://{}/metrics", proxy.admin)).config().proxy(None).build().call();
                std::io::copy(&mut reply.unwrap().into_body().into_reader(), &mut std::io::sink()).unwrap();
                started.elapsed().as_secs_f64()
            });
            (round(&mut readers, HOP_ROUNDS), scraper.join().unwrap())
        });
        let last = format!("positions?group={group}-{}", clients / per_group - 1);
        let is_tracked = || {
            proxy
                .list(&last)
                .iter()
                .filter(|it| it["committed_offset"] == HOP_ROUNDS && it["fetch_offset"] == HOP_RECORDS)
                .count()
                == HOP_PARTITIONS as usize
        };
        eventually(|| ensure(is_tracked(), || "the last group is not tracked".into()));
        let last = readers.last_mut().unwrap();
        last.fetch.topics[0].partitions[0].fetch_offset = 500;
        last.connection.call(12, &last.fetch);
        proxy.await_incident(json!({"kind": "offset_out_of_range", "severity": "critical", "offset": 500}));
        proxy.get("/");
        let spots = proxy.blind_spots();
        spots.iter().for_each(|spot| println!("{spot}"));
        let shed = spots.iter().map(|spot| spot["count"].as_f64().unwrap()).sum::<f64>();
        let peak = |proxy: &Offsetwatch| proxy.process.peak_memory_bytes() as f64 / f64::from(1 << 20);
        let (memory, commit, while_scraped) = (peak(&proxy), quantile(quiet, 0.99), quantile(scraped, 0.99));
        proxy.kill_and_restart();
        let last_group = format!("/api/v1/positions?group={group}-{}", clients / per_group - 1);
        let count = |(_, body): (u16, String)| body.matches("\"committed_offset\"").count();
        eventually(|| {
            ensure(proxy.request(&last_group).map(count)? == HOP_PARTITIONS as usize, || "not read yet".into())
        });
        let after_restart = peak(&proxy);
        println!(
            "| {clients} | {} | {cpu:.1} | {memory:.0} | {after_restart:.0} | {scrape:.2} | {commit:.0} | {while_scraped:.0} |",
            clients * PARTITIONS_A_CLIENT
        );
        Self { cpu, memory, after_restart, shed, scrape, commit, while_scraped }
    }
}

/// Spreads every reader's turn over one period, and gives the round trips of their commits.
fn round(readers: &mut [Reader], offset: i64) -> Vec<f64> {
    let (started, count) = (Instant::now(), readers.len() as u32);
    let take_turn = |(reader, index): (&mut Reader, u32)| {
        std::thread::sleep((HOP_PERIOD * index / count).saturating_sub(started.elapsed()));
        reader.connection.call(12, &reader.fetch);
        reader.commit.topics[0].partitions.iter_mut().for_each(|partition| partition.committed_offset = offset);
        round_trip(&mut reader.connection, &reader.commit)
    };
    readers.iter_mut().zip(0..).map(take_turn).collect()
}

impl Reader {
    /// It has read its partitions' records.
    fn start(proxy: &Offsetwatch, group: &str, topic: &str, partitions: Range<i32>) -> Self {
        let mut connection = Raw::connect(&proxy.address, &format!("{group}-{}", partitions.start));
        let (mut fetch, mut commit, mut ask) =
            (fetch(topic, Uuid::nil(), 0), commit(group, topic, 0), offset_fetch(group, topic));
        let (wanted, stored) = (&mut fetch.topics[0].partitions, &mut commit.topics[0].partitions);
        *wanted = partitions.clone().map(|index| wanted[0].clone().with_partition(index)).collect();
        *stored = partitions.clone().map(|index| stored[0].clone().with_partition_index(index)).collect();
        ask.topics.as_mut().unwrap()[0].partition_indexes = partitions.collect();
        eventually(|| {
            ensure(connection.call(8, &commit).topics[0].partitions[0].error_code == 0, || {
                "the coordinator is loading".into()
            })
        });
        connection.call(7, &ask);
        connection.call(12, &fetch);
        fetch.topics[0].partitions.iter_mut().for_each(|partition| partition.fetch_offset = HOP_RECORDS);
        Self { connection, fetch, commit }
    }
}
