//! A relay's CPU time for each GB that a real client moves through it.

use std::io::Write;
use std::time::Instant;

use serde_json::json;
use tempfile::NamedTempFile;

use crate::relays::{Relay, Rig, cpu_seconds, kcat};
use crate::support::offsetwatch::has_fields;
use crate::support::{ensure, eventually, unique};
use crate::{Targets, quantile};

const RECORD_BYTES: i64 = 4096;
const RECORDS: i64 = 125_000;
const SMALL_RECORD_BYTES: i64 = 100;
/// With its batch header and its own.
const SMALL_BATCH_BYTES: i64 = 170;
const SMALL_RECORDS: i64 = 150_000;
const PRODUCED_RECORDS: i64 = 25_000;
const ROUNDS: usize = 5;

pub fn measure(rig: &Rig, targets: &mut Targets) {
    let Rig { kafka, direct, haproxy, haproxy_splice, haproxy_tls, route, gateway, route_tls, .. } = rig;
    let filled = |records: i64, record_bytes: i64, batch_bytes: i64| {
        let topic = kafka.topic(1, 0);
        kafka.admin(&format!("produce {topic} 0 {records} {record_bytes} {batch_bytes}"));
        topic
    };
    println!("| work | relay | MB/s | CPU s/GB |\n|---|---|---|---|");
    for (work, batch_bytes) in [("16 KiB batches", 16_384), ("1 MB batches", 1_000_000)] {
        let topic = filled(RECORDS, RECORD_BYTES, batch_bytes);
        let read = |relay: &Relay| read(relay, &topic, RECORDS) * RECORD_BYTES;
        let [_, defaults, splice, own @ ..] = compare(work, [direct, haproxy, haproxy_splice, route, gateway], read);
        let own = own[0].max(own[1]);
        targets.at_most(format!("{work}: times HAProxy's defaults"), own / defaults, 0.4);
        targets.at_most(format!("{work}: times HAProxy with splice"), own / splice, 1.0);
        if batch_bytes == 16_384 {
            let [peer, own] = compare(work, [haproxy_tls, route_tls], read);
            targets.at_most("TLS to the broker: times HAProxy", own / peer, 0.8);
        }
        kafka.admin(&format!("delete-topic {topic}"));
    }
    let mut no_dearer = |work: &str, limit: f64, run: &dyn Fn(&Relay) -> i64| {
        let [peer, route, gateway] = compare(work, [haproxy, route, gateway], run);
        targets.at_most(format!("{work}: times HAProxy's defaults"), route.max(gateway) / peer, limit);
    };
    let topic = filled(SMALL_RECORDS, SMALL_RECORD_BYTES, 1);
    no_dearer("one small record a batch", 0.8, &|relay| read(relay, &topic, SMALL_RECORDS) * SMALL_BATCH_BYTES);
    let (topic, mut lines) = (kafka.topic(1, 0), NamedTempFile::new().unwrap());
    (0..PRODUCED_RECORDS).for_each(|index| writeln!(lines, "{index:0width$}", width = RECORD_BYTES as usize).unwrap());
    no_dearer("Produce", 1.0, &|relay| {
        assert!(kcat(&format!("-b {} -P -t {topic} -l", relay.address)).arg(lines.path()).status().unwrap().success());
        PRODUCED_RECORDS * RECORD_BYTES
    });
    assert_eq!(kafka.end(&topic, 0), PRODUCED_RECORDS * 3 * ROUNDS as i64);
    kafka.admin(&format!("delete-topic {topic}"));

    for relay in [route, gateway, route_tls] {
        let proxy = relay.watcher().unwrap();
        proxy.assert_all_is_well();
        targets.at_most(format!("{}: peak MB", relay.name), proxy.process.peak_memory_bytes() as f64 / 1e6, 16.0);
    }
}

/// Prints and gives each relay's median CPU seconds per GB. `run` gives the bytes that it moved.
fn compare<const N: usize>(work: &str, relays: [&Relay; N], run: impl Fn(&Relay) -> i64) -> [f64; N] {
    let once = |relay: &Relay| {
        let cpu = || relay.process().map_or(0.0, cpu_seconds);
        let (cpu_before, started) = (cpu(), Instant::now());
        let bytes = run(relay) as f64;
        [bytes / 1e6 / started.elapsed().as_secs_f64(), (cpu() - cpu_before) / (bytes / 1e9)]
    };
    // Rounds take the relays in turn, so that a busy moment hits them all.
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| relays.map(once)));
    std::array::from_fn(|index| {
        let [speed, cpu] =
            [0, 1].map(|figure| quantile(rounds.iter().map(|round| round[index][figure]).collect(), 0.5));
        println!("| {work} | {} | {speed:.0} | {cpu:.2} |", relays[index].name);
        cpu
    })
}

/// Reads the whole topic as a new group.
fn read(relay: &Relay, topic: &str, records: i64) -> i64 {
    let group = unique("bench");
    let settings = "-X auto.offset.reset=earliest -X fetch.wait.max.ms=10 -X queued.min.messages=1000000";
    let output = kcat(&format!("-b {} -G {group} {settings} -e -q -f . {topic}", relay.address)).output();
    let output = output.expect("kcat is missing: run scripts/bench");
    assert_eq!(output.stdout.len() as i64, records, "{}", String::from_utf8_lossy(&output.stderr));
    if let Some(watcher) = relay.watcher() {
        let expected = json!({"delivered_offset": records, "committed_offset": records});
        eventually(|| {
            let is_tracked =
                watcher.list(&format!("positions?group={group}")).iter().any(|it| has_fields(it, &expected));
            ensure(is_tracked, || format!("{} has not tracked {group}", relay.name))
        });
    }
    records
}
