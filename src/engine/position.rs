//! Where a group, or a reader without one, stands on a partition, as people and programs read it.

mod advance;
mod packed;

pub use advance::Advance;
use jiff::Timestamp;
pub use packed::{Head, PackedPosition};
use serde::{Deserialize, Serialize};

use super::damage::Range;
use super::ledger::{Attribution, Ranges, Run};
use crate::model::{Name, TopicId};

const ACCEPTED_A_RECORD: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub cluster_id: Option<Name>,
    pub group: Option<Name>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub share_group: bool,
    pub attribution: Attribution,
    /// The groups between which an ambiguous reader cannot be told apart.
    pub candidates: Vec<Name>,
    pub client_id: Option<Name>,
    pub topic: Option<Name>,
    pub topic_id: Option<TopicId>,
    pub partition: i32,
    /// How many the topic has.
    pub partition_count: Option<u32>,
    pub assigned: bool,
    pub fetch_offset: Option<i64>,
    pub fetched_at: Option<Timestamp>,
    pub delivered_offset: Option<i64>,
    /// Where a reader that does not commit stands. It takes the commit's place in the lag and the margin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_offset: Option<i64>,
    pub committed_offset: Option<i64>,
    /// `None` for a commit that was already there when it was first seen, which was then at `committed_before`.
    pub committed_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed_before: Option<Timestamp>,
    pub committed_leader_epoch: Option<i32>,
    pub committed_metadata: Option<Name>,
    pub log_start_offset: Option<i64>,
    pub high_watermark: Option<i64>,
    pub last_stable_offset: Option<i64>,
    pub bounds_seen_at: Option<Timestamp>,
    pub lag: Option<i64>,
    #[serde(default)]
    pub ranges: Ranges,
    /// When the record at the commit was written. Outputs turn it into `lag_seconds` as they are read.
    #[serde(default, skip_serializing)]
    pub waiting_since_millis: Option<i64>,
    /// At a hub, the sidecar that last had the partition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Name>,
    /// Only the folder and the journal store these: the runs that this process saw, and a broker that their reader reached.
    #[serde(default, skip_serializing)]
    pub runs: Vec<Run>,
    #[serde(default, skip_serializing)]
    pub broker: Option<Name>,
    /// And these, which the members of a share group accepted.
    #[serde(default, skip_serializing)]
    pub accepted: Vec<Range>,
}

impl Position {
    /// Since when the commit is known to have stood.
    pub fn committed_by(&self) -> Option<Timestamp> {
        self.committed_at.or(self.committed_before)
    }

    pub fn active_at(&self) -> Option<Timestamp> {
        self.committed_by().max(self.fetched_at)
    }

    pub fn lag_seconds(&self, now: Timestamp) -> Option<f64> {
        match self.lag? {
            0 => Some(0.0),
            _ => Some(now.as_millisecond().saturating_sub(self.waiting_since_millis?).max(0) as f64 / 1000.0),
        }
    }

    /// Negative once retention has overtaken the commit.
    pub fn retention_margin(&self) -> Option<i64> {
        Some(self.read_offset.or(self.committed_offset)?.saturating_sub(self.log_start_offset?))
    }

    /// Positions that have been read have each their own copy of every name, and neighbours mostly have the same.
    pub fn share_names(positions: &mut [Self]) {
        fn names(it: &mut Position) -> [&mut Option<Name>; 6] {
            [&mut it.cluster_id, &mut it.group, &mut it.topic, &mut it.client_id, &mut it.instance, &mut it.broker]
        }
        positions.iter_mut().map(names).reduce(|before, mut own| {
            own.iter_mut()
                .zip(before)
                .filter(|(own, before)| **own == *before)
                .for_each(|(own, it)| own.clone_from(it));
            own
        });
    }

    /// Whether a hub has any use for it.
    pub fn has_facts(&self) -> bool {
        !self.runs.is_empty() || (self.share_group && self.client_id.is_some())
    }

    /// Whether a hub should hear of it before the next checkpoint, since the pod may not live that long.
    pub fn is_news_after(&self, earlier: Option<&Self>) -> bool {
        let is_known =
            |run: &Run| earlier.is_some_and(|it| it.runs.iter().any(|known| known.milestones() == run.milestones()));
        // Only so many are kept, so a hub must hear of them as the oldest go.
        let kept = |it: &Self| (it.accepted.first().map(|first| first.from()), it.accepted.len() / ACCEPTED_A_RECORD);
        !self.runs.iter().all(is_known)
            || (!self.accepted.is_empty() && earlier.map(kept) != Some(kept(self)))
            || (!self.runs.is_empty() && earlier.is_some_and(|it| self.committed_offset < it.committed_offset))
    }
}
