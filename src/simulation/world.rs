//! All that a reader acts on, with the clock and the story so far.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::deployment::Deployment;
use super::judge::Judge;
use super::kafka::{GROUP, Kafka, Log};
use super::truth::{Fate, Truth};
use crate::engine::{Incident, Input, Position, Source};
use crate::model::Time;

const BEGINS_AT: Duration = Duration::from_secs(1_800_000_000);

pub struct World {
    pub rng: Rng,
    pub now: Time,
    pub kafka: Kafka,
    pub deployment: Deployment,
    /// By partition.
    pub truth: Vec<Truth>,
    pub judge: Judge,
    pub story: Vec<String>,
    connections: u64,
    shows_inputs: bool,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (mut rng, now) = (Rng::with_seed(seed), Time::default() + BEGINS_AT);
        let (deployment, shows_inputs) = (Deployment::new(rng.fork(), now), std::env::var_os("INPUTS").is_some());
        let (kafka, truth, judge, story, connections) = Default::default();
        let mut world = Self { rng, now, kafka, deployment, truth, judge, story, connections, shows_inputs };
        (0..world.pick(&[1, 1, 2, 3])).for_each(|_| world.add_partition());
        // A hub waits for a checkpoint, a journal that is held up, and a poll.
        world.judge.news_takes = Duration::from_secs(if world.deployment.fleet.is_some() { 100 } else { 20 });
        let Deployment { fleet, is_asking, do_proxies_probe, .. } = &world.deployment;
        let watchers =
            if fleet.is_some() { format!("sidecars and a hub, polling {is_asking}") } else { "one proxy".into() };
        world.say(format!("{watchers}, probe {do_proxies_probe}, {} partitions", world.truth.len()));
        world
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    pub fn say(&mut self, what: impl AsRef<str>) {
        let seconds = self.now.since(Time::default() + BEGINS_AT).as_secs_f64();
        self.story.push(format!("{seconds:7.1} {}", what.as_ref()));
    }

    pub fn add_partition(&mut self) {
        self.kafka.logs.push(Log::default());
        self.truth.push(Truth::default());
    }

    pub fn produce(&mut self, partition: usize, count: usize) {
        self.kafka.logs[partition].append(count, self.now);
        self.truth[partition].append(count);
    }

    pub fn connect(&mut self, host: u8, broker: i32) -> Arc<Source> {
        self.connections += 1;
        let (client_ip, broker) = ([10, 0, 0, host].into(), format!("kafka-{}:9092", broker % 3).into());
        Arc::new(Source::new(self.connections, client_ip, "path".into(), broker))
    }

    pub fn give(&mut self, pod: u8, input: Input) {
        if self.shows_inputs {
            self.say(format!("        pod-{pod} {input:?}"));
        }
        self.deployment.step(pod, self.now, input);
        self.hear();
    }

    /// With one tick at its end.
    pub fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        self.deployment.tick(self.now, &self.kafka);
        self.hear();
    }

    pub fn review(&mut self) {
        for (partition, truth) in self.truth.iter().enumerate() {
            let position = self.position(partition).cloned();
            self.judge.review(partition, position.as_deref(), truth, &self.kafka, self.deployment.is_asking);
        }
    }

    /// The truth beside what offsetwatch shows.
    pub fn outcome(&self) -> String {
        let mut out = String::new();
        for (partition, (truth, log)) in self.truth.iter().zip(&self.kafka.logs).enumerate() {
            let (stored, Truth { harms, blind, .. }) = (self.kafka.offset(partition), truth);
            _ = writeln!(
                out,
                "p{partition}: log {}-{}, stored {stored:?}, {harms:?}, blind {blind:?}",
                log.start,
                log.end()
            );
            let (words, mut from) = (Vec::from_iter(truth.fates.iter().map(describe)), 0);
            for alike in words.chunk_by(|a, b| a == b) {
                _ = writeln!(out, "  truth {from}-{} {}", from + alike.len(), alike[0]);
                from += alike.len();
            }
            let Some(position) = self.position(partition) else { continue };
            let ranges =
                Vec::from_iter(position.ranges.iter().map(|it| format!("{}-{} {:?}", it.from, it.to, it.status)));
            _ = writeln!(out, "  shown {}; commit {:?}", ranges.join(", "), position.committed_offset);
            position.runs.iter().for_each(|run| _ = writeln!(out, "  run {}", serde_json::to_string(run).unwrap()));
        }
        self.judge.incidents.values().for_each(|it| _ = writeln!(out, "{}: {}", headline(it), it.summary));
        self.judge.mistakes.iter().for_each(|(kind, detail)| _ = writeln!(out, "MISTAKE {kind}: {detail}"));
        out
    }

    fn position(&self, partition: usize) -> Option<&Arc<Position>> {
        let is_current = |it: &Position| it.topic_id.is_none_or(|id| id == self.kafka.topic().id);
        let is_wanted = |it: &Position| it.group.as_deref() == Some(GROUP) && it.partition == partition as i32;
        self.deployment.positions().find(|it| is_wanted(it) && is_current(it))
    }

    fn hear(&mut self) {
        for incident in std::mem::take(&mut self.deployment.announced) {
            if self.judge.incidents.get(&incident.id).is_none_or(|before| incident.is_news_after(before)) {
                self.say(format!("** {}", headline(&incident)));
            }
            self.judge.hear(incident, &self.truth, &self.kafka, self.now);
        }
    }
}

fn headline(incident: &Incident) -> String {
    let Incident { id, severity, state, kind, cause, partition, damage, .. } = incident;
    let ranges = damage.done().into_iter().chain([("at risk", damage.at_risk)]);
    let ranges = String::from_iter(ranges.filter_map(|(name, range)| Some(format!(", {name} {}", range?))));
    let reader = if incident.group.is_none() { " (no group)" } else { "" };
    format!("{id} {severity:?} {state:?} {}/{cause} p{partition}{reader}{ranges}", <&str>::from(kind))
}

fn describe(fate: &Fate) -> String {
    let words = [
        Some(format!("{:?}", fate.debt)),
        Some(if fate.got > 0 { "got" } else { "not got" }.into()),
        fate.committed_at.map(|_| "committed".into()),
        fate.is_silently_dropped.then(|| "silently dropped".into()),
        fate.passed.map(|how| format!("passed {how:?}")),
        fate.unwatched.map(|why| format!("unwatched ({why})")),
    ];
    Vec::from_iter(words.into_iter().flatten()).join(", ")
}
