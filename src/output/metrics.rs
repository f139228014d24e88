//! `/metrics`. Series with fixed labels live in one long-lived recorder. Those that name a group, topic
//! or broker are rendered from the views at each scrape, so they end when their subject does.

mod positions;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use metrics::{describe_histogram, histogram};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};

use strum::VariantArray;

use super::Views;
use super::compressed::Compressed;
use super::exposition::{Exposition, Family};
use crate::coverage::Coverage;
use crate::engine::{Counter, Damage, Kind, Labels, OwnLabels, Position, Range, Rules, Severity, State, Timed};
use crate::model::Reason;

const COORDINATOR_CHANGE_DURATION: &str = "offsetwatch_coordinator_change_duration_seconds";
const FETCH_DURATION: &str = "offsetwatch_fetch_duration_seconds";
const COMMIT_DURATION: &str = "offsetwatch_commit_duration_seconds";
const DURATION_BUCKETS: [f64; 11] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0];

const fn family(name: &'static str, help: &'static str) -> Family {
    Family { name, help }
}

const COMMIT_FAILURES: Family = family("offsetwatch_commit_failures_total", "Failed commits, one for each partition.");
const OUT_OF_RANGE: Family = family("offsetwatch_fetch_out_of_range_total", "Fetches refused as out of range.");
const INCIDENTS: Family = family("offsetwatch_incidents_total", "Incidents, counted at each severity that they reach.");
const DAMAGED: Family =
    family("offsetwatch_damaged_offsets_total", "Offsets that were deleted unread, skipped or replayed.");
const CLOSED: Family =
    family("offsetwatch_incidents_closed_total", "Incidents above info that have closed, by their outcome.");
const RECOVERED: Family = family(
    "offsetwatch_recovered_offsets_total",
    "Missed offsets that were copied to a topic, or read after a rewind.",
);
const MISSING: Family =
    family("offsetwatch_missing_offsets", "Offsets that open losses have missed, and that are not back.");
const REBALANCES: Family = family("offsetwatch_rebalances_total", "New generations or epochs of a group.");
const COORDINATOR_CHANGES: Family =
    family("offsetwatch_coordinator_changes_total", "Times that another broker became a group's coordinator.");
const COORDINATOR_REACHABLE: Family =
    family("offsetwatch_coordinator_reachable", "Whether a group's coordinator answers it.");
const INCIDENTS_OPEN: Family = family("offsetwatch_incidents_open", "Incidents that are open now.");
const INCIDENT_SEEN: Family =
    family("offsetwatch_incident_last_seen_timestamp_seconds", "When such an incident last occurred or recurred.");
const UNOBSERVED: Family =
    family("offsetwatch_unobserved_total", "Times that traffic was forwarded but not understood.");
const BLIND_FOR: Family =
    family("offsetwatch_blind_seconds", "How long a blind spot has been going on; 0 once it has ended.");
const CONSUMER_SILENCE: Family = family(
    "offsetwatch_consumer_silence_seconds",
    "Time since a consumer's last fetch or heartbeat, or since the start.",
);
const BROKER_REACHABLE: Family = family("offsetwatch_broker_reachable", "Whether the last dial of a broker succeeded.");
const DIAL_FAILURES: Family = family("offsetwatch_broker_dial_failures_total", "Dials of a broker that failed.");
const BUILD_INFO: Family = family("offsetwatch_build_info", "Always 1; the label gives the version.");

/// Installs the process's recorder. The handle needs `run_upkeep` every few seconds.
pub fn install() -> Result<PrometheusHandle, BuildError> {
    let handle = PrometheusBuilder::new().set_buckets(&DURATION_BUCKETS)?.install_recorder()?;
    describe_histogram!(COMMIT_DURATION, "Time from an OffsetCommit request to its reply.");
    describe_histogram!(FETCH_DURATION, "Time from a Fetch request to a reply that holds records.");
    describe_histogram!(COORDINATOR_CHANGE_DURATION, "Time from a coordinator's failure to an answer from the next.");
    Ok(handle)
}

pub(super) fn took(what: Timed, duration: Duration) {
    let name = match what {
        Timed::Commit => COMMIT_DURATION,
        Timed::Fetch => FETCH_DURATION,
        Timed::CoordinatorChange => COORDINATOR_CHANGE_DURATION,
    };
    histogram!(name).record(duration);
}

pub(super) fn render(recorder: &PrometheusHandle, views: &Views, coverage: &Coverage) -> Compressed {
    let mut out = Exposition::after(&recorder.render());
    let gauged = positions::write(&mut out, views);

    // `increase()` misses a counter that is born at 1, so those that can be foreseen start at 0.
    let mut counters = BTreeMap::new();
    for labels in gauged {
        let damage = Damage::default().done().map(|(name, _)| Counter::DamagedOffsets(name));
        let foreseen = damage.into_iter().chain([Counter::FetchesOutOfRange, Counter::RecoveredOffsets]);
        counters.extend(foreseen.map(|counter| ((counter, labels.clone().blank_as_none()), 0)));
    }
    for ((labels, counter), count) in views.counters() {
        let total: &mut u64 = counters.entry((counter, labels.blank_as_none())).or_default();
        *total = total.saturating_add(count);
    }
    write_counters(&mut out, &counters, &views.rules);
    write_incidents(&mut out, views);
    let coordinators: BTreeMap<_, _> =
        views.coordinators().into_iter().map(|(labels, answers)| (labels.blank_as_none(), answers)).collect();
    for (labels, answers) in coordinators {
        let own = views.rules.of(labels.group.as_ref(), None).labels;
        out.sample(&COORDINATOR_REACHABLE, &joined(&labels.pairs()[..2], &[], &own), u8::from(answers));
    }
    write_coverage(&mut out, coverage);
    write_process(&mut out);
    out.text
}

fn write_counters(out: &mut Exposition, counters: &BTreeMap<(Counter, Labels), u64>, rules: &Rules) {
    for ((counter, labels), count) in counters {
        let (family, more) = match counter {
            Counter::CommitFailures { error } => (&COMMIT_FAILURES, vec![("error", error.as_str())]),
            Counter::FetchesOutOfRange => (&OUT_OF_RANGE, Vec::new()),
            Counter::Incidents(kind, severity) => (&INCIDENTS, incident_labels(*kind, *severity).to_vec()),
            Counter::DamagedOffsets(damage) => (&DAMAGED, vec![("damage", *damage)]),
            Counter::Closed(kind, outcome) => (&CLOSED, vec![("kind", kind.into()), ("outcome", outcome.into())]),
            Counter::RecoveredOffsets => (&RECOVERED, Vec::new()),
            Counter::Rebalances => (&REBALANCES, Vec::new()),
            Counter::CoordinatorChanges => (&COORDINATOR_CHANGES, Vec::new()),
        };
        let has_topic = !matches!(counter, Counter::Rebalances | Counter::CoordinatorChanges);
        let own = rules.of(labels.group.as_ref(), None).labels;
        out.sample(family, &joined(&labels.pairs()[..2 + usize::from(has_topic)], &more, &own), count);
    }
}

fn write_incidents(out: &mut Exposition, views: &Views) {
    let mut series: BTreeMap<_, (u64, Timestamp)> = BTreeMap::new();
    let mut missing: BTreeMap<(Labels, OwnLabels), [u64; 2]> = BTreeMap::new();
    for incident in views.incidents() {
        let labels = Labels {
            cluster_id: incident.cluster_id.clone(),
            group: incident.group.clone(),
            topic: incident.topic.clone(),
        };
        let labels = (labels.blank_as_none(), incident.labels.clone());
        if incident.needs_closing() {
            let [in_log, gone] = missing.entry(labels.clone()).or_default();
            if incident.state == State::Open {
                let recoverable = Range::total(&incident.recoverable());
                *in_log = in_log.saturating_add(recoverable);
                *gone = gone.saturating_add(Range::total(&incident.missing()).saturating_sub(recoverable));
            }
        }
        let (open, last_seen) = series.entry((labels, incident.kind, incident.severity)).or_default();
        *open += u64::from(incident.state == State::Open);
        *last_seen = incident.last_seen.max(*last_seen);
    }
    for ((labels, own), offsets) in &missing {
        for (status, offsets) in ["skipped", "deleted"].into_iter().zip(offsets) {
            out.sample(&MISSING, &joined(&labels.pairs(), &[("status", status)], own), offsets);
        }
    }
    for family in [&INCIDENTS_OPEN, &INCIDENT_SEEN] {
        for (((labels, own), kind, severity), (open, last_seen)) in &series {
            let value = if family.name == INCIDENTS_OPEN.name { *open as f64 } else { seconds(*last_seen) };
            out.sample(family, &joined(&labels.pairs(), &incident_labels(*kind, *severity), own), value);
        }
    }
}

fn write_coverage(out: &mut Exposition, coverage: &Coverage) {
    for &reason in Reason::VARIANTS {
        out.sample(&UNOBSERVED, &[("reason", reason.label())], coverage.count(reason));
    }
    let blindness = coverage.blindness();
    for reason in Reason::VARIANTS.iter().map(|reason| reason.label()) {
        let lasted = blindness.iter().find(|each| each.reason == reason).map(|each| each.lasted);
        out.sample(&BLIND_FOR, &[("reason", reason)], lasted.unwrap_or_default().as_millis() as f64 / 1000.0);
    }
    // A hub has no consumers of its own.
    if coverage.fleet.instances().is_none() {
        out.sample(&CONSUMER_SILENCE, &[], coverage.consumer_silence().as_millis() as f64 / 1000.0);
    }
    let brokers = coverage.brokers();
    brokers
        .iter()
        .for_each(|broker| out.sample(&BROKER_REACHABLE, &[("broker", &broker.address)], u8::from(broker.reachable)));
    brokers.iter().for_each(|broker| out.sample(&DIAL_FAILURES, &[("broker", &broker.address)], broker.failures));
}

fn write_process(out: &mut Exposition) {
    out.sample(&BUILD_INFO, &[("version", env!("CARGO_PKG_VERSION"))], 1);
    let process = metrics_process::collector::collect();
    let whole = |value: Option<u64>| value.map(|value| value as f64);
    let figures = [
        (family("process_cpu_seconds_total", "User and system CPU time."), process.cpu_seconds_total),
        (family("process_resident_memory_bytes", "Resident memory."), whole(process.resident_memory_bytes)),
        (family("process_open_fds", "Open file descriptors."), whole(process.open_fds)),
        (family("process_max_fds", "The limit on file descriptors."), whole(process.max_fds)),
        (family("process_start_time_seconds", "When the process started."), whole(process.start_time_seconds)),
    ];
    for (family, value) in figures {
        value.inspect(|value| out.sample(&family, &[], value));
    }
}

impl Labels {
    fn on(Position { cluster_id, group, topic, .. }: &Position) -> Self {
        Self { cluster_id: cluster_id.clone(), group: group.clone(), topic: topic.clone() }
    }

    /// The names match kafka_exporter's, so that queries join without relabelling.
    fn pairs(&self) -> [(&'static str, &str); 3] {
        [("cluster_id", &self.cluster_id), ("consumergroup", &self.group), ("topic", &self.topic)]
            .map(|(label, name)| (label, name.as_deref().unwrap_or("")))
    }

    /// To Prometheus an empty value and a missing one are the same series.
    fn blank_as_none(self) -> Self {
        let [cluster_id, group, topic] =
            [self.cluster_id, self.group, self.topic].map(|name| name.filter(|name| !name.is_empty()));
        Self { cluster_id, group, topic }
    }
}

type Pair<'a> = (&'a str, &'a str);

fn joined<'a>(first: &[Pair<'a>], more: &[Pair<'a>], own: &'a OwnLabels) -> Vec<Pair<'a>> {
    first.iter().chain(more).copied().chain(own.iter().map(|(name, value)| (&**name, &**value))).collect()
}

fn incident_labels(kind: Kind, severity: Severity) -> [(&'static str, &'static str); 2] {
    [("kind", kind.into()), ("severity", severity.into())]
}

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}
