//! An incident as people and programs read it.

use std::borrow::Cow;
use std::cmp::Reverse;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::damage::{Damage, Range, RecordTimes};
use super::ledger::{Attribution, RunId};
use crate::model::{Name, TopicId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub id: Name,
    pub kind: Kind,
    pub cause: Cow<'static, str>,
    pub severity: Severity,
    pub state: State,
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
    pub topic: Option<Name>,
    pub topic_id: Option<TopicId>,
    pub partition: i32,
    pub offset: Option<i64>,
    pub error: Option<String>,
    pub damage: Damage,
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

    /// False when only its count or evidence has grown.
    pub fn is_news_after(&self, before: &Self) -> bool {
        let headline = |i: &Self| (i.state, i.severity, i.damage, i.record_times, i.group.clone());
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

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    OffsetOutOfRange,
    CommitFailed,
    OffsetLost,
    CommitRewind,
    CommitAhead,
    CommitStalled,
    CommitOffByOne,
    UncommittedExit,
    StartedWithoutOffset,
    LogTruncated,
    TopicRecreated,
    PositionJump,
    ReplayLoop,
    PartitionAbandoned,
    TransactionBlocked,
    RetentionRisk,
}

impl Kind {
    /// Where the docs explain it.
    pub fn runbook(self) -> String {
        format!("docs/incidents.md#{}", <&str>::from(self))
    }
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
