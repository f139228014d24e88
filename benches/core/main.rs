//! The scanner and the engine alone, with no socket. `scripts/bench core` runs it; `docs/performance.md` has the figures.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

/// The library keeps these private, so they are compiled again here.
#[allow(dead_code, unused_imports, unused_macros, reason = "the program and the tests use the rest")]
#[path = "../../src"]
mod product {
    pub mod conversation;
    pub mod coverage;
    pub mod engine;
    pub mod model;
    pub mod queue;
    pub mod wire;
}

mod traffic;

use std::time::Duration;

use conversation::Observation;
use criterion::{BatchSize, BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use engine::{Engine, Event, Input, Settings};
use model::Time;
use product::{conversation, coverage, engine, model, queue, wire};
use traffic::{PARTITIONS_A_READER, Reader};

const REPLY_BYTES: usize = 1 << 20;
const PARTITIONS_A_GROUP: usize = 1_000;
const COMMIT_EVERY: Duration = Duration::from_secs(5);

/// A Fetch and its reply of a megabyte. Only headers are read, so the cost is by the batch.
fn scanner(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("scanner");
    for batch_bytes in [170, 16_384, REPLY_BYTES] {
        let (mut reader, batches) = (Reader::new(0, "group", 0..1), REPLY_BYTES / batch_bytes);
        let exchange = reader.fetch(0, batches, batch_bytes);
        let heard = reader.hear(Time::default(), &exchange);
        assert!(
            matches!(heard.last(), Some(Input::Observed { observation: Observation::FetchAnswered { answers, .. }, .. })
            if answers[0].data.answer.records.as_ref().unwrap().next_offset == batches as i64)
        );
        group.throughput(Throughput::Elements(batches as u64));
        group.bench_function(BenchmarkId::new("fetch, bytes a batch", batch_bytes), |bencher| {
            bencher.iter(|| reader.hear(Time::default(), &exchange));
        });
    }
    for partitions in [1, 100, 1_000] {
        let mut reader = Reader::new(0, "group", 0..partitions);
        let exchange = reader.commit(5);
        assert_eq!(reader.hear(Time::default(), &exchange).len(), 1);
        group.throughput(Throughput::Elements(partitions as u64));
        group.bench_function(BenchmarkId::new("commit, partitions", partitions), |bencher| {
            bencher.iter(|| reader.hear(Time::default(), &exchange));
        });
    }
}

/// Every reader fetches a batch from each of its partitions and commits, and the engine publishes what changed.
fn engine(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("engine");
    for (positions, groups_a_partition) in [(1_000, 1), (10_000, 1), (100_000, 1), (100_000, 100)] {
        let mut readers = readers(positions, groups_a_partition);
        let (mut engine, mut offset) = (Engine::new(Settings::default()), 0);
        let mut next_round = || {
            let now = Time::default() + COMMIT_EVERY * offset as u32;
            let inputs = Vec::from_iter(readers.iter_mut().flat_map(|reader| reader.turn(now, offset)));
            offset += 1;
            (now, offset, inputs)
        };
        group.sample_size(10).throughput(Throughput::Elements(positions as u64));
        group.bench_function(format!("round, {positions} positions, {groups_a_partition} a partition"), |bencher| {
            let run = |(now, offset, inputs)| assert_eq!(step(&mut engine, now, offset, inputs), positions);
            bencher.iter_batched(&mut next_round, run, BatchSize::PerIteration);
        });
    }
}

/// How much the process grows as the engine takes on positions. It runs first, while no freed memory lies about.
fn memory(_: &mut Criterion) {
    const POSITIONS: usize = 100_000;
    let resident = || {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?.split_whitespace().next()?;
        Some(kilobytes.parse::<usize>().ok()? * 1024)
    };
    let (mut readers, mut engine) = (readers(POSITIONS, 100), Engine::new(Settings::default()));
    readers.iter_mut().for_each(|reader| drop(reader.turn(Time::default(), 0)));
    let Some(before) = resident() else { return println!("engine/memory is measured only on Linux") };
    for offset in 1..=5 {
        let now = Time::default() + COMMIT_EVERY * offset as u32;
        let current = readers.iter_mut().map(|reader| step(&mut engine, now, offset + 1, reader.turn(now, offset)));
        assert_eq!(current.sum::<usize>(), POSITIONS);
    }
    println!("engine/memory: {} bytes a position", (resident().unwrap() - before) / POSITIONS);
}

/// Each group has a thousand partitions.
fn readers(positions: usize, groups_a_partition: usize) -> Vec<Reader> {
    let reader = |index: usize| {
        let group = index / PARTITIONS_A_GROUP;
        let first = group / groups_a_partition * PARTITIONS_A_GROUP + index % PARTITIONS_A_GROUP;
        Reader::new(index as u64, &format!("group-{group}"), first as i32..(first + PARTITIONS_A_READER) as i32)
    };
    (0..positions).step_by(PARTITIONS_A_READER).map(reader).collect()
}

/// Gives the number of positions that have read and committed up to `offset`.
fn step(engine: &mut Engine, now: Time, offset: i64, inputs: Vec<Input>) -> usize {
    inputs.into_iter().for_each(|input| drop(engine.step(now, input)));
    let mut count = 0;
    loop {
        let before = count;
        for event in engine.step(now, Input::Tick) {
            if let Event::Position(_, Some(position)) = event {
                count += usize::from([position.delivered_offset, position.committed_offset] == [Some(offset); 2]);
            }
        }
        if count == before {
            return count;
        }
    }
}

criterion_group!(benches, memory, scanner, engine);
criterion_main!(benches);
