//! A run: one reader's unbroken pass over a partition.
//!
//! Runs are facts. The state folder and the journal carry them as they are, and two copies of one merge by
//! keeping the later. Offsets and epochs that are absent are -1, as on the wire.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ranges::Ranges;
use crate::conversation::Library;
use crate::model::{Committed, ErrorCode, Name, Time};

/// How long a client may take to act on the loss of a partition.
const REVOCATION_TAKES: Duration = Duration::from_secs(5);

pub type RunId = u64;
/// A digest of a member id. A reader outside any group has 0.
pub type MemberId = u32;
/// A digest of a topic id, or 0 if that is not known.
pub type TopicTag = u32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// They ascend at each proxy.
    pub id: RunId,
    /// It rises with each change.
    pub version: u32,
    pub began_at: Time,
    pub topic: TopicTag,
    #[serde(skip)]
    pub client_id: Option<Name>,
    pub library: Library,
    pub member: MemberId,
    /// The first and the last generation, or member epoch, in which it held the partition. 0 if not seen.
    pub generations: (i32, i32),
    /// How many members the group had in the last of those. 0 if not seen.
    pub group_size: u16,

    pub origin: Origin,
    #[serde(skip_serializing_if = "StartedBy::is_coordinator")]
    pub started_by: StartedBy,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Box<Refusal>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch_end: Option<Box<EpochEnd>>,
    pub stage: Stage,
    /// Where it started, and whether it took that offset from the log, as a reset policy does.
    pub from: i64,
    pub is_reset: bool,
    /// When it did that. An application that is slow to poll resets long after it was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset_at: Option<Time>,
    /// The ends of the log as it started.
    pub log: (i64, i64),

    /// Where its next fetch should be, and the furthest that it was sent.
    pub position: i64,
    pub sent: i64,
    /// From here to `sent` there are only transaction markers and aborted records.
    pub records_end: i64,
    /// The leader epoch of the last batch.
    pub epoch: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    /// The highest of its commits that it had been sent.
    pub highest_commit: i64,
    /// It has since taken the stored offset away: by a negative commit, or as a tool.
    pub is_voided: bool,
    /// It has done so at some time.
    pub was_voided: bool,
    /// It has fetched further since its last commit.
    pub has_read_on: bool,
    /// Its reader has moved a commit forward meanwhile, on any partition.
    pub has_progress: bool,
    pub sight: Sight,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Box<End>>,

    /// `None` for a run that this process saw.
    #[serde(skip)]
    pub sidecar: Option<Arc<Sidecar>>,
    /// What its start cost has been reported, and the facts from before it are gone.
    #[serde(skip)]
    pub is_settled: bool,
}

/// Where a run should have started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[default]
    Unseen,
    /// The reader asked the coordinator.
    Stored(Told),
    /// The same reader had reached this offset.
    Position(i64),
    /// These two only commit.
    Tool,
    FormerOwner,
}

/// What gave a reader its first offset. The runs in which it goes on keep this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StartedBy {
    /// The stored offset, or the reset policy in its place. Also where the start was not seen.
    #[default]
    Coordinator,
    /// It keeps its offsets itself, as in a checkpoint or a database.
    OwnOffset,
    /// It asked the log for an end or a time, although nothing had sent it to its reset policy.
    Seek,
}

impl StartedBy {
    fn is_coordinator(&self) -> bool {
        *self == Self::Coordinator
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Told {
    pub offset: i64,
    pub has_epoch: bool,
    /// A digest of the coordinator's address, and whether it was seen to fail or move since the last commit.
    pub coordinator: u32,
    pub is_after_failover: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// It has not fetched, or its last fetch was refused.
    #[default]
    Waiting,
    Asked,
    /// The ends of the log are known too, although no answer has come yet.
    Located,
    Served,
}

/// How much of a run may have gone unseen since it was last seen whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sight {
    #[default]
    Whole,
    /// Fetches that only went on.
    LacksProgress,
    /// The outcome of a commit.
    LacksCommit,
    LacksAnything,
}

/// The run's offset was not in the log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Refusal {
    pub offset: Option<i64>,
    pub at: Time,
    pub count: u32,
    /// Otherwise the client found out by itself.
    pub is_by_broker: bool,
}

/// The leader said that the records of `epoch` end below where the reader stood.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EpochEnd {
    pub epoch: i32,
    pub end: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    pub offset: i64,
    pub at: Time,
    pub epoch: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Name>,
    /// As in [`Told`].
    pub coordinator: u32,
    /// After how long the commit itself asked to expire, or 0.
    pub retention_seconds: u32,
    /// It was made at some time before `at`, when it was first reported.
    #[serde(skip)]
    pub is_undated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub at: Time,
    pub how: Ending,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The same reader went on in another run.
    Continued,
    Revoked,
    /// With the reason that it gave.
    Left(Option<Name>),
    /// It left because it had not polled in time.
    PollTimeout(Option<Name>),
    /// The coordinator turned it away with this error, or its session timed out.
    Expelled(Option<ErrorCode>),
    /// It closed its connections without a word.
    Vanished,
    /// Its connections were closed, or the proxy ended. It may have gone on unseen.
    CutOff,
}

/// One process that publishes to the journal.
#[derive(Debug)]
pub struct Sidecar {
    pub boot: u64,
    pub instance: Name,
    pub is_present: AtomicBool,
}

impl Sidecar {
    pub fn is_present(&self) -> bool {
        self.is_present.load(Relaxed)
    }
}

impl PartialEq for Sidecar {
    fn eq(&self, other: &Self) -> bool {
        self.boot == other.boot
    }
}

impl Commit {
    pub fn of(Committed { offset, leader_epoch, metadata }: Committed, at: Time) -> Self {
        Self { offset, at, epoch: leader_epoch.unwrap_or(-1), metadata, ..Self::default() }
    }
}

impl Ending {
    /// The error, if the coordinator turned the member away because it does not know the group.
    pub fn unknown_group(&self) -> Option<ErrorCode> {
        if let Self::Expelled(error) = self { error.filter(|error| error.is_group_unknown()) } else { None }
    }

    pub fn is_departure(&self) -> bool {
        !matches!(self, Self::Continued | Self::Revoked | Self::CutOff)
    }
}

impl Run {
    pub fn is_live(&self) -> bool {
        self.end.is_none() && self.sidecar.as_ref().is_none_or(|sidecar| sidecar.is_present())
    }

    pub fn is_reader(&self) -> bool {
        !matches!(self.origin, Origin::Tool | Origin::FormerOwner)
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.end.as_ref().map(|end| &end.how)
    }

    /// Whether it has ended, and its last commit is known to be the last.
    pub fn is_complete(&self) -> bool {
        self.sight < Sight::LacksCommit && self.ending().is_some_and(|how| *how != Ending::CutOff)
    }

    /// `next` has taken over in another pod, and this one's sidecar has yet to say how it ended.
    pub fn awaits_last_word(&self, next: &Self) -> bool {
        matches!(self.ending(), None | Some(Ending::CutOff))
            && self.sidecar != next.sidecar
            && self.sidecar.as_ref().is_some_and(|sidecar| sidecar.is_present())
    }

    /// It has only lost its connections, and goes on if they come back.
    pub fn can_resume(&self) -> bool {
        matches!(self.ending(), None | Some(Ending::Vanished | Ending::CutOff))
    }

    /// Its member has only just lost the partition, and may not have noticed.
    pub fn is_just_revoked(&self, now: Time) -> bool {
        self.end.as_ref().is_some_and(|end| end.how == Ending::Revoked && now.since(end.at) < REVOCATION_TAKES)
    }

    /// The end of an epoch is about records of that epoch or an earlier one. With none yet, it has its commit's.
    pub fn is_cut_by(&self, cut: &EpochEnd) -> bool {
        let is_about_it = (0..=cut.epoch).contains(&self.epoch) || self.sent == self.from;
        self.stage == Stage::Served && self.can_resume() && cut.end < self.position && is_about_it
    }

    pub fn told(&self) -> Option<Told> {
        if let Origin::Stored(told) = self.origin { Some(told) } else { None }
    }

    pub fn was_told_an_offset(&self) -> bool {
        self.told().is_some_and(|told| told.offset >= 0)
    }

    pub fn committed(&self) -> Option<i64> {
        self.commit.as_ref().map(|commit| commit.offset)
    }

    /// Where `ranges` begin to rest only on what it was sent, since it has neither had an offset nor committed one.
    pub fn uncommitted_in(&self, ranges: &Ranges) -> Option<i64> {
        let has_no_offset = self.commit.is_none() && self.told().is_some_and(|told| told.offset < 0);
        let is_at_end = self.stage == Stage::Served && ranges.extent().is_some_and(|(_, to)| to == self.sent);
        (has_no_offset && is_at_end).then_some(self.from)
    }

    /// When it last began or committed.
    pub fn acted_at(&self) -> Time {
        self.commit.as_ref().map_or(self.began_at, |commit| commit.at.max(self.began_at))
    }

    /// Whether it was under way at that time, and has committed since.
    pub fn has_overtaken(&self, at: Time) -> bool {
        self.began_at < at && at < self.acted_at()
    }

    /// It changes with all that a verdict should not wait for, and not with steady progress.
    pub fn milestones(&self) -> impl std::hash::Hash + PartialEq + use<> {
        let commit = self.committed().map(|offset| (offset < self.highest_commit, offset > self.sent));
        let start = (self.stage, self.from, self.told().map(|told| told.offset), self.topic);
        let obstacles = (self.refusal.as_ref().map(|refusal| refusal.offset), self.epoch_end.is_some());
        let work = (self.records_end > self.from, commit, self.is_voided, self.has_progress);
        (self.id, start, obstacles, work, self.ending().map(std::mem::discriminant))
    }

    /// Without what neither the folder nor the journal keeps of it.
    pub fn as_stored(&self) -> Self {
        let commit = self.commit.clone().map(|commit| Commit { is_undated: false, ..commit });
        Self { commit, client_id: None, sidecar: None, is_settled: false, ..self.clone() }
    }

    /// Takes its times to another clock.
    pub fn retime(&mut self, change: impl Fn(Time) -> Time) {
        let times = [self.commit.as_mut().map(|it| &mut it.at), self.refusal.as_mut().map(|it| &mut it.at)];
        let ends = [Some(&mut self.began_at), self.reset_at.as_mut(), self.end.as_mut().map(|end| &mut end.at)];
        times.into_iter().chain(ends).flatten().for_each(|time| *time = change(*time));
    }

    /// Generations decide between pods, whose times are rough. But a group that was lost counts from 1 again, and
    /// shows by a lower generation that began after the higher one's last commit.
    pub fn precedes(&self, other: &Self) -> bool {
        let (own, others) = (self.generations.0, other.generations.0);
        match own.cmp(&others) {
            // Ids ascend within one process, and those of two lie far apart.
            _ if self.id.abs_diff(other.id) < u32::MAX.into() && self.sidecar == other.sidecar => self.id < other.id,
            std::cmp::Ordering::Less if own > 0 => self.began_at <= other.acted_at(),
            std::cmp::Ordering::Greater if others > 0 => other.began_at > self.acted_at(),
            _ => self.began_at < other.began_at,
        }
    }
}
