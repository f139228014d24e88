//! Holds `audit` to what the applications say that they got: at the hub, for random periods, and from the pods' logs.

use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Deployment, Group, PARTITIONS};
use crate::support::alarms::ranges_of;
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;

const PERIODS: usize = 5;
/// A polled commit is dated by the question, and its answer may take this long on a busy machine.
const DATED_WITHIN: SignedDuration = SignedDuration::from_secs(5);

type Ranges = Vec<(i64, i64, String)>;

/// A write that began at this time, on a partition, from an offset.
pub type Write = (Timestamp, usize, i64);

impl Deployment {
    /// Call it once the hub's own ranges are known to be true.
    pub(super) fn audit_complaints(&self) -> Vec<String> {
        let (logs, mut random) = (Saved::new(self.pod_logs.join("\n")), self.random.clone());
        let mut complaints = Vec::new();
        for group in &self.groups {
            let mut complain = |what: &str, audit: &Value| complaints.push(format!("an audit {what}: {audit}"));
            let whole = self.audit(group, &format!("--url {}", self.hub.admin));
            let is_hubs = |index| ranges(&whole, index) == self.hub.ranges(&group.name, &self.topic, index as i32);
            if !(0..PARTITIONS).all(is_hubs) || whole["gaps"] != Value::Array(Vec::new()) {
                complain("differs from the hub's ranges", &whole);
            }
            let joined = self.audit(group, &format!("--from-log {logs}"));
            if !self.is_sound(&joined, group) || joined["totals"]["consumed"] == 0 {
                complain("of the pods' logs is untrue", &joined);
            }
            let mut cuts = Vec::from_iter((1..PERIODS).map(|_| Some(self.writes[random.usize(..self.writes.len())].0)));
            cuts.sort();
            let mut reached = [0; PARTITIONS];
            for period in [&[None], &cuts[..], &[None]].concat().windows(2) {
                let flag =
                    |name, time: Option<Timestamp>| time.map(|time| format!("--{name} {time}")).unwrap_or_default();
                let flags =
                    format!("{} {} --url {}", flag("since", period[0]), flag("until", period[1]), self.hub.admin);
                let audit = self.audit(group, &flags);
                if !self.is_sound(&audit, group) || !self.keeps_to(period[0], period[1], &audit) {
                    complain("of a period is untrue", &audit);
                }
                for (partition, reached) in reached.iter_mut().enumerate() {
                    for (from, to, _) in ranges(&audit, partition) {
                        *reached = if from <= *reached { to.max(*reached) } else { *reached };
                    }
                }
            }
            if (0..PARTITIONS).any(|index| ranges(&whole, index).last().map(|last| last.1) != Some(reached[index])) {
                complain(&format!("in the periods between {cuts:?} leaves out what follows {reached:?}"), &whole);
            }
        }
        complaints
    }

    fn audit(&self, group: &Group, flags: &str) -> Value {
        let mut command = Command::new(&self.setup.program);
        command.args(["audit", "--output", "json", "--group", &group.name]).args(flags.split_whitespace());
        let outcome = Outcome::awaiting(Process::start(&mut command));
        let audit = outcome.json();
        outcome.expect(if audit["complete"] == true { 0 } else { 3 }, &[]);
        audit
    }

    /// No status is false, and it is complete only if every record in it was received.
    fn is_sound(&self, audit: &Value, group: &Group) -> bool {
        (0..PARTITIONS).all(|partition| {
            let ranges = ranges(audit, partition);
            let is_true = |(from, to, status): &(i64, i64, String)| {
                let mut received =
                    self.written[partition].range(from..to).map(|it| group.received[partition].contains(it));
                match &status[..] {
                    "consumed" => received.all(|is_received| is_received),
                    "unwatched" => audit["complete"] == false,
                    _ => audit["complete"] == false && !received.any(|is_received| is_received),
                }
            };
            ranges.iter().all(is_true) && ranges.windows(2).all(|pair| pair[0].1 == pair[1].0 && pair[0].2 != pair[1].2)
        })
    }

    /// A record cannot have been passed before it was written. Only a doubt may carry a period beyond its end.
    fn keeps_to(&self, since: Option<Timestamp>, until: Option<Timestamp>, audit: &Value) -> bool {
        (0..PARTITIONS).all(|partition| {
            let first_after = |time: Option<Timestamp>| {
                let later = time? + DATED_WITHIN;
                self.writes.iter().find(|(at, own, _)| later < *at && *own == partition).map(|(.., from)| *from)
            };
            let ranges = ranges(audit, partition);
            let begins_in_time = ranges.first().zip(first_after(since)).is_none_or(|(first, next)| first.0 <= next);
            let last = ranges.last().filter(|last| last.2 == "consumed");
            begins_in_time && last.zip(first_after(until)).is_none_or(|(last, next)| last.1 <= next)
        })
    }
}

fn ranges(audit: &Value, partition: usize) -> Ranges {
    let own = audit["partitions"].as_array().unwrap().iter().filter(|each| each["partition"] == partition);
    own.flat_map(ranges_of).collect()
}
