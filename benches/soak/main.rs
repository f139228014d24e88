//! Seeded faults on real Kafka, judged by what the clients say that they got.
//! `scripts/soak` runs it; `docs/performance.md` has what must hold, and the figures. Linux only.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod fleet;
mod losses;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/outside/support/mod.rs"]
mod support;
mod verdict;
mod world;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use fleet::Event;
use support::floods;
use verdict::Footprint;
use world::{Fault, World};

/// Between two faults, so that rules about time also meet a calm cluster.
const REST_SECONDS: std::ops::Range<u64> = 1..10;
/// What befalls the fleet takes several times as long as a fault.
const FAULTS_FOR_EACH_EVENT: usize = 3;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let complaints = match &arguments[..] {
        [only] if only == "floods" => floods(),
        [minutes, seed] => soak(Duration::from_secs(60 * minutes.parse::<u64>().unwrap()), seed.parse().unwrap()),
        _ => vec!["run it with scripts/soak".to_owned()],
    };
    complaints.iter().for_each(|complaint| println!("FAILED: {complaint}"));
    if complaints.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn soak(span: Duration, seed: u64) -> Vec<String> {
    let mut world = World::start(seed);
    let (began, mut counts) = (Instant::now(), BTreeMap::<Fault, usize>::new());
    let (mut losses, mut footprints, mut deck) = (Vec::new(), Vec::new(), Vec::new());
    let (mut events, mut event_counts) = (Vec::new(), BTreeMap::<Event, usize>::new());
    while began.elapsed() < span {
        // Dealt from a deck, so that even a short run has each kind.
        if deck.is_empty() {
            deck = Fault::ALL.into_iter().flat_map(|fault| [(fault, false), (fault, true)]).collect();
            world.random.shuffle(&mut deck);
        }
        let (fault, with_loss) = deck.pop().unwrap();
        println!("{:5} s  {fault:?}{}", began.elapsed().as_secs(), if with_loss { ", during a loss" } else { "" });
        match with_loss {
            true => losses.push(losses::cause(&mut world, fault)),
            false => world.inflict(fault),
        }
        *counts.entry(fault).or_default() += 1;
        if footprints.len().is_multiple_of(FAULTS_FOR_EACH_EVENT) {
            if events.is_empty() {
                events = Event::ALL.into();
                world.random.shuffle(&mut events);
            }
            let event = events.pop().unwrap();
            println!("{:5} s  {event:?} in the fleet", began.elapsed().as_secs());
            fleet::undergo(&mut world, event);
            *event_counts.entry(event).or_default() += 1;
        }
        std::thread::sleep(Duration::from_secs(world.random.u64(REST_SECONDS)));
        world.await_readers();
        world.fleet.make_progress();
        footprints.push(Footprint::of(&world.proxies[world::STEADY].offsetwatch));
    }
    world.stop_writing();
    println!("{:.1} minutes, seed {seed}: {counts:?}, {event_counts:?}", began.elapsed().as_secs_f64() / 60.0);
    [
        fleet::verdict(&mut world),
        verdict::on_records(&world),
        verdict::on_incidents(&world, &losses),
        verdict::on_footprints(&footprints),
    ]
    .concat()
}

fn floods() -> Vec<String> {
    let judge = |what: &str, memory: floods::Memory| {
        let megabytes = memory.map(|bytes| (bytes as f64 / 1e5).round() / 10.0);
        println!("{what}: MB at the start and after each tenth: {megabytes:?}");
        (!floods::is_flat(&memory)).then(|| format!("memory grows with {what}"))
    };
    let groups = judge("a million groups", floods::groups(1_000_000, 10).1);
    let connections = judge("100,000 connections", floods::connections(100_000).1);
    groups.into_iter().chain(connections).collect()
}
