//! What a hub costs when it polls up to a million commits, on real Kafka and one core.
//! `scripts/bench polling` runs it; `docs/performance.md` has the method and the figures. Linux only.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/outside/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde_json::json;
use support::history::StateDir;
use support::kafka::{KAFKA, Kafka};
use support::offsetwatch::Offsetwatch;
use support::raw::{Raw, commit};
use support::{ensure, eventually};

const PARTITIONS: i32 = 1_000;
/// Every commit moves this often.
const INTERVAL: Duration = Duration::from_secs(30);
const ROUNDS: i64 = 4;
const GIVE_UP_AFTER: Duration = Duration::from_secs(600);
const MAX_MB: f64 = 1_000.0;

fn main() -> ExitCode {
    println!("| commits | first round | CPU | from a loss to its incident | peak MB | restart | its peak MB |");
    println!("|---|---|---|---|---|---|---|");
    let (topic, mut is_within_targets) = (KAFKA.topic(PARTITIONS, ROUNDS + 3), true);
    let chosen = Vec::from_iter(std::env::args().filter_map(|argument| argument.parse().ok()));
    for groups in if chosen.is_empty() { vec![100, 1_000] } else { chosen } {
        is_within_targets &= measure(&KAFKA, &topic, groups);
    }
    println!("\ntargets: {}", if is_within_targets { "met" } else { "MISSED" });
    ExitCode::from(u8::from(!is_within_targets))
}

fn measure(kafka: &Kafka, topic: &str, groups: i32) -> bool {
    let (mut broker, state, prefix) =
        (Raw::connect(&kafka.brokers[0], "bench"), StateDir::new(), format!("of-{groups}"));
    let mut commit_all =
        |offset| (0..groups).for_each(|it| commit_group(&mut broker, &format!("{prefix}-{it:05}"), topic, offset));
    let arguments = format!(
        "--bootstrap {} --state-dir {state} --set history.max_size=4GiB --set admin.gauges=topic \
         --set memory_budget=1GiB --set hub.poll_groups={prefix}-*",
        kafka.bootstrap()
    );
    // Groups are polled in the order of their names.
    let (last, overtaken, other_topic) =
        (format!("{prefix}-{:05}", groups - 1), format!("{prefix}-overtaken"), kafka.topic(1, 1_000));
    kafka.admin(&format!("set-committed {overtaken} {other_topic} 0 100"));
    commit_all(1);
    let (mut hub, first_round) = start_until_shown(&arguments, &last, 1);

    let (cpu_before, started) = (hub.process.cpu_seconds(), Instant::now());
    for round in 1..=ROUNDS {
        commit_all(1 + round);
        std::thread::sleep((INTERVAL * round as u32).saturating_sub(started.elapsed()));
    }
    let cpu = (hub.process.cpu_seconds() - cpu_before) / started.elapsed().as_secs_f64() * 100.0;

    kafka.admin(&format!("delete-records {other_topic} 0 400"));
    let delay = time_until(|| !hub.alarms().is_empty());
    let loss = hub.await_incident(json!({"group": overtaken, "damage": {"deleted": {"from": 100, "to": 400}}}));
    let (memory, spots) = (hub.process.peak_memory_bytes() as f64 / 1e6, hub.blind_spots());

    hub.stop();
    commit_all(ROUNDS + 2);
    let (hub, restart) = start_until_shown(&arguments, &last, ROUNDS + 2);
    hub.assert_only_alarms(&[&loss]);
    let (after_restart, spots) = (hub.process.peak_memory_bytes() as f64 / 1e6, [spots, hub.blind_spots()].concat());
    println!(
        "| {} | {first_round:.0?} | {cpu:.0}% | {delay:.0?} | {memory:.0} | {restart:.0?} | {after_restart:.0} |",
        groups * PARTITIONS
    );
    spots.iter().for_each(|spot| println!("{spot}"));
    spots.is_empty() && memory.max(after_restart) <= MAX_MB
}

fn commit_group(broker: &mut Raw, group: &str, topic: &str, offset: i64) {
    let mut request = commit(group, topic, offset);
    let partitions = &mut request.topics[0].partitions;
    *partitions = (0..PARTITIONS).map(|index| partitions[0].clone().with_partition_index(index)).collect();
    eventually(|| {
        let error = broker.call(8, &request).topics[0].partitions[0].error_code;
        ensure(error == 0, || format!("the commit failed with error {error}"))
    });
}

/// Gives the time that a new hub takes to show all of the group's commits at `offset`.
fn start_until_shown(arguments: &str, group: &str, offset: i64) -> (Offsetwatch, Duration) {
    let (started, hub) = (Instant::now(), Offsetwatch::hub_on_one_core(arguments));
    let positions = || hub.list(&format!("positions?group={group}"));
    time_until(|| positions().iter().filter(|it| it["committed_offset"] == offset).count() == PARTITIONS as usize);
    (hub, started.elapsed())
}

fn time_until(is_done: impl Fn() -> bool) -> Duration {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < GIVE_UP_AFTER, "the hub does not keep up");
        std::thread::sleep(Duration::from_secs(1));
    }
    started.elapsed()
}
