//! An incident as people and programs read it.

use std::borrow::Cow;
use std::cmp::Reverse;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::damage::{Damage, Range, RecordTimes};
pub use super::kind::Kind;
use super::ledger::{Attribution, RunId};
use super::rules::OwnLabels;
use crate::model::{Name, TopicId, name_bytes};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub id: Name,
    pub kind: Kind,
    pub cause: Cow<'static, str>,
    pub severity: Severity,
    pub state: State,
    /// Why it is no longer open, and since when.
    #[serde(default)]
    pub outcome: Option<Outcome>,
    #[serde(default)]
    pub outcome_at: Option<Timestamp>,
    /// The words of the person who accepted it.
    #[serde(default)]
    pub outcome_reason: Option<Name>,
    pub count: u64,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    pub instance: Name,
    /// Only a hub says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_by: Option<Finder>,
    pub cluster_id: Option<Name>,
    pub group: Option<Name>,
    pub attribution: Attribution,
    pub client_id: Option<Name>,
    /// From the rules for its group.
    #[serde(default, skip_serializing_if = "OwnLabels::is_empty")]
    pub labels: OwnLabels,
    /// Setting a consumer group's offset would not move its reader.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignores_commits: bool,
    pub topic: Option<Name>,
    pub topic_id: Option<TopicId>,
    pub partition: i32,
    pub offset: Option<i64>,
    pub error: Option<String>,
    /// What happened, whatever has been recovered since.
    pub damage: Damage,
    /// The missed offsets that have been copied to a topic, or read after a rewind. In order.
    #[serde(default)]
    pub recovered: Vec<Range>,
    /// The skipped offsets that the log start has passed since, whether or not they were recovered first.
    #[serde(default)]
    pub deleted_since: Option<Range>,
    pub record_times: RecordTimes,
    pub summary: String,
    pub advice: String,
    /// What the advice's commands do.
    #[serde(default)]
    pub remedies: Vec<Remedy>,
    /// The run that it was found in. A hub that has the run finds it too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    pub evidence: Vec<Evidence>,
}

impl Incident {
    /// Sorts open ones first, then the most severe, then the newest.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.state, Reverse(self.severity), Reverse(self.first_seen), self.partition, self.id.clone())
    }

    /// About what it takes once it has its words, which repeat its names.
    pub fn bytes(&self) -> usize {
        2_500 + 6 * name_bytes([&self.group, &self.topic, &self.client_id].into_iter().flatten())
    }

    /// The offsets that were missed and are not back, in order.
    pub fn missing(&self) -> Vec<Range> {
        Range::union(self.damage.missed().flat_map(|range| range.without(&self.recovered)))
    }

    /// Those of them that were still in the log when it was last seen.
    pub fn recoverable(&self) -> Vec<Range> {
        let others = Vec::from_iter(self.recovered.iter().copied().chain(self.deleted_since));
        self.damage.skipped.map(|skipped| skipped.without(&others)).unwrap_or_default()
    }

    /// Whether something has been lost or repeated. The others are conditions, which end by themselves.
    pub fn is_loss(&self) -> bool {
        use Kind::*;
        self.damage.is_loss() || matches!(self.kind, OffsetLost | OffsetOutOfRange | LogTruncated | TopicRecreated)
    }

    /// Whether it stays open until its records are back or a person accepts it.
    pub fn needs_closing(&self) -> bool {
        self.severity > Severity::Info && self.damage.missed().next().is_some()
    }

    /// The outcome if it is resolved only because its time is up.
    pub fn outcome_by_age(&self) -> Outcome {
        if self.needs_closing() { Outcome::Expired } else { Outcome::Ended }
    }

    /// Release 0.1.0 stored no outcome, and resolved everything by its age.
    pub fn with_outcome(self) -> Self {
        let by_age = (self.state == State::Resolved).then(|| self.outcome_by_age());
        Self { outcome: self.outcome.or(by_age), ..self }
    }

    /// False when only its count or evidence has grown.
    pub fn is_news_after(&self, before: &Self) -> bool {
        let headline = |i: &Self| {
            (i.state, i.outcome, i.severity, i.damage, i.recoverable().is_empty(), i.record_times, i.group.clone())
        };
        headline(self) != headline(before)
    }
}

/// A way to put things right, for the log as it last stood.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Remedy {
    /// Read these records again, beside the group.
    Replay { range: Range },
    /// Stop the group, and set its offset: to this one, or to the log start.
    Restore { offset: Option<i64> },
    /// One that a later release has added.
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finder {
    Polling,
    /// The hub, from the runs of several sidecars.
    Journal,
    Sidecar,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub at: Timestamp,
    pub what: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Open,
    Resolved,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    /// All that was missed is back.
    Recovered,
    /// A person has closed it.
    Accepted,
    /// Records are still missing, and `detect.loss_open_for` has passed or newer losses needed its room.
    Expired,
    /// A condition is over, or a note has had its time.
    Ended,
}
