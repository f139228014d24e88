//! Compares what the hub and the sidecars said with what the applications say that they got.

use std::ops::Range;
use std::time::Instant;

use serde_json::Value;

use super::{Deployment, Group, Loss, PARTITIONS};
use crate::support::PATIENCE;
use crate::support::alarms::{SETTLED_AFTER, ever_above_info};
use crate::support::kafka::Kafka;

/// One loss of one group on one partition. The ranges are narrowed to the records in them, as an application
/// knows nothing of markers and aborted records.
#[derive(Debug, PartialEq)]
struct Account {
    kind: String,
    severity: String,
    deleted: Option<Range<i64>>,
    skipped: Option<Range<i64>>,
}

impl Deployment {
    /// Ends the run. Gives all that is untrue at the hub, once it has had time to hear from the last pod.
    pub fn finish(&mut self, kafka: &Kafka) -> Vec<String> {
        self.catch_up();
        self.await_commits(kafka);
        self.scale_to_zero(kafka);
        let deadline = Instant::now() + PATIENCE;
        loop {
            // Only time can show that no further alarm comes.
            std::thread::sleep(SETTLED_AFTER);
            let complaints = self.complaints();
            if complaints.is_empty() || Instant::now() > deadline {
                return complaints;
            }
        }
    }

    /// How many losses the hub should have told.
    pub fn planted(&self) -> usize {
        self.groups.len() * self.losses.iter().map(|(loss, _)| loss.partitions().len()).sum::<usize>()
    }

    fn complaints(&self) -> Vec<String> {
        let (mut alarms, mut complaints) = (self.hub.alarms_so_far(), Vec::new());
        let mut at_sidecars = ever_above_info(self.pod_incidents.iter().cloned());
        for (group, partition) in self.groups.iter().flat_map(|group| (0..PARTITIONS).map(move |each| (group, each))) {
            let is_here = |alarm: &mut Value| alarm["group"] == group.name && alarm["partition"] == partition;
            // Where the log start has jumped, it may jump again.
            if self.log_start(partition) > 0 {
                alarms.retain_mut(|alarm| !is_here(alarm) || alarm["kind"] != "retention_risk");
            }
            let (own, truth) = (Vec::from_iter(alarms.extract_if(.., is_here)), self.truth(group, partition));
            let mut told = Vec::from_iter(own.iter().map(|alarm| self.account(partition, alarm)));
            told.sort_by_key(|account| account.deleted.as_ref().or(account.skipped.as_ref()).map(|range| range.start));
            let is_whole = |alarm: &Value| alarm["state"] == "open" && alarm["damage"]["replayed"].is_null();
            let place = format!("{} on partition {partition}", group.name);
            if told != truth || !own.iter().all(is_whole) {
                let summaries =
                    Vec::from_iter(own.iter().map(|alarm| format!("{}: {}", alarm["state"], alarm["summary"])));
                complaints.push(format!("{place} lost {truth:?}, and the hub told {told:?}: {}", summaries.join(" ")));
            }
            // A sidecar knows only its own part of a loss.
            at_sidecars.retain_mut(|alarm| truth.is_empty() || !is_here(alarm));
            let ranges = self.hub.ranges(&group.name, &self.topic, partition as i32);
            if !self.are_true(&ranges, group, partition, &truth) {
                complaints.push(format!("{place} lost {truth:?}, and its ranges are {ranges:?}"));
            }
        }
        let false_alarm = |by, alarm: &Value| format!("a false {} at {by}: {}", alarm["kind"], alarm["summary"]);
        complaints.extend(alarms.iter().map(|alarm| false_alarm("the hub", alarm)));
        complaints.extend(at_sidecars.iter().map(|alarm| false_alarm("a sidecar", alarm)));
        if complaints.is_empty() { self.audit_complaints() } else { complaints }
    }

    /// Each gap in what the group received, with the loss that was planted to cause it.
    fn truth(&self, group: &Group, partition: usize) -> Vec<Account> {
        let written = Vec::from_iter(self.written[partition].iter().copied());
        let is_received = |offset: &i64| group.received[partition].contains(offset);
        let unknown = group.received[partition].difference(&self.written[partition]).next();
        assert_eq!(unknown, None, "{} got a record that was not written to partition {partition}", group.name);
        let runs = written.chunk_by(|a, b| is_received(a) == is_received(b));
        let gaps = Vec::from_iter(runs.filter(|run| !is_received(&run[0])).map(|run| run[0]..run[run.len() - 1] + 1));
        let losses = Vec::from_iter(self.losses.iter().filter(|(loss, _)| loss.partitions().contains(&partition)));
        assert_eq!(gaps.len(), losses.len(), "{} missed {gaps:?} of partition {partition}, for {losses:?}", group.name);
        let account = |(gap, (loss, log_start)): (Range<i64>, &(Loss, Option<i64>))| {
            let (kind, severity) = match loss {
                Loss::RecordsDeleted(_) => ("offset_out_of_range", "critical"),
                Loss::OffsetDeleted(_) | Loss::GroupsDeleted => ("offset_lost", "critical"),
                Loss::ResetToLatest(_) => ("commit_ahead", "warning"),
            };
            let cut = log_start.unwrap_or(gap.start);
            let (deleted, skipped) = (self.narrowed(partition, gap.start..cut), self.narrowed(partition, cut..gap.end));
            Account { kind: kind.into(), severity: severity.into(), deleted, skipped }
        };
        gaps.into_iter().zip(losses).map(account).collect()
    }

    fn account(&self, partition: usize, alarm: &Value) -> Account {
        let word = |field: &str| alarm[field].as_str().unwrap().to_owned();
        let range = |name: &str| {
            let range = &alarm["damage"][name];
            self.narrowed(partition, range["from"].as_i64()?..range["to"].as_i64()?)
        };
        Account { kind: word("kind"), severity: word("severity"), deleted: range("deleted"), skipped: range("skipped") }
    }

    fn narrowed(&self, partition: usize, range: Range<i64>) -> Option<Range<i64>> {
        let records = self.written[partition].range(range);
        Some(*records.clone().next()?..records.clone().next_back()? + 1)
    }

    /// Whether each record has a status that is true, or is `unwatched` because a sidecar was killed.
    fn are_true(&self, ranges: &[(i64, i64, String)], group: &Group, partition: usize, truth: &[Account]) -> bool {
        let deleted = |offset| truth.iter().flat_map(|account| &account.deleted).any(|range| range.contains(offset));
        self.written[partition].iter().all(|offset| {
            let status =
                ranges.iter().find(|(from, to, _)| (from..to).contains(&offset)).map(|(.., status)| &status[..]);
            match group.received[partition].contains(offset) {
                true => {
                    status == Some("consumed") || status == Some("unwatched") && *offset >= group.watched_to[partition]
                }
                false if deleted(offset) => status == Some("deleted"),
                // What was skipped may have been deleted since.
                false => status == Some("skipped") || status == Some("deleted") && *offset < self.log_start(partition),
            }
        })
    }

    fn log_start(&self, partition: usize) -> i64 {
        let own = self.losses.iter().filter(|(loss, _)| loss.partitions().contains(&partition));
        own.filter_map(|(_, log_start)| *log_start).max().unwrap_or(0)
    }
}
