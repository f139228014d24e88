//! One thing that is wrong, as data. The incident that tells of it is rendered from this.

use std::time::Duration;

use crate::engine::damage::Damage;
use crate::engine::incident::{Kind, Severity};
use crate::engine::ledger::{Commit, Report, Run};
use crate::model::Time;

#[derive(Clone)]
pub struct Finding<'a> {
    pub cause: Cause,
    pub severity: Severity,
    pub life: Life,
    /// The offset that was asked for, committed or lost.
    pub offset: Option<i64>,
    pub damage: Damage,
    /// What was missed is not known to have been owed, or less may have been missed than it says.
    pub is_unproven: bool,
    pub count: u64,
    pub first_at: Time,
    pub last_at: Time,
    /// The run that showed it or was hurt by it, and the reader's run before that.
    pub run: Option<&'a Run>,
    pub earlier: Option<&'a Run>,
    pub report: Option<&'a Report>,
    /// The commit that was lost or undone.
    pub commit: Option<Commit>,
    /// At the soonest and at the latest, for what is yet to happen.
    pub time_left: Option<(Duration, Duration)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    Ongoing,
    /// Since then the reader has looked healthy, or been gone, but what it lost is still lost.
    MovedOn(Time),
    Over,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    TopicIdChanged,
    EpochEndedEarly,
    StaleEpoch,
    BelowLogStart,
    BeyondLogEnd,
    WithinLog,
    OutOfRange,
    RefusedByFollower,
    /// The log start passed the commit between two polls.
    PassedUnseen,
    Missing,
    Regressed,
    SetBack,
    WentBack,
    NotOwner,
    SetAhead,
    BeyondDelivered,
    CommitBeyondLog,
    NewGroup,
    NewPartition,
    NeverCommitted,
    DeletedByTool,
    JumpedForward,
    JumpedBack,
    RestartedAhead,
    LeftGroup,
    ConnectionsClosed,
    Expelled,
    Crashing,
    LeavingGroup,
    ExpelledAgain,
    CommitRefused,
    NotAdvancing,
    Retrying,
    OffByOne,
    NotFetched,
    OpenTransaction,
    UnstableOffset,
    LogStartApproaching,
    Rejected,
    DeliveryLimit,
}

impl Cause {
    /// Its kind, and its name in an incident. The test of the docs reads these arms as text.
    pub fn names(self) -> (Kind, &'static str) {
        use Kind::*;
        match self {
            Self::TopicIdChanged => (TopicRecreated, "topic_id_changed"),
            Self::EpochEndedEarly => (LogTruncated, "epoch_ended_early"),
            Self::StaleEpoch => (LogTruncated, "stale_epoch"),
            Self::BelowLogStart => (OffsetOutOfRange, "below_log_start"),
            Self::BeyondLogEnd => (OffsetOutOfRange, "beyond_log_end"),
            Self::WithinLog => (OffsetOutOfRange, "within_log"),
            Self::OutOfRange | Self::RefusedByFollower => (OffsetOutOfRange, "unknown"),
            Self::PassedUnseen => (OffsetOutOfRange, "passed_unseen"),
            Self::Missing => (OffsetLost, "missing"),
            Self::Regressed => (OffsetLost, "regressed"),
            Self::SetBack => (CommitRewind, "reset_by_tool"),
            Self::WentBack => (CommitRewind, "went_back"),
            Self::NotOwner => (CommitRewind, "not_owner"),
            Self::SetAhead => (CommitAhead, "reset_by_tool"),
            Self::BeyondDelivered => (CommitAhead, "beyond_delivered"),
            Self::CommitBeyondLog => (CommitAhead, "beyond_log_end"),
            Self::NewGroup => (StartedWithoutOffset, "new_group"),
            Self::NewPartition => (StartedWithoutOffset, "new_partition"),
            Self::NeverCommitted => (StartedWithoutOffset, "never_committed"),
            Self::DeletedByTool => (StartedWithoutOffset, "deleted_by_tool"),
            Self::JumpedForward => (PositionJump, "forward"),
            Self::JumpedBack => (PositionJump, "backward"),
            Self::RestartedAhead => (PositionJump, "restarted_ahead"),
            Self::LeftGroup => (UncommittedExit, "left_group"),
            Self::ConnectionsClosed => (UncommittedExit, "connections_closed"),
            Self::Expelled => (UncommittedExit, "expelled"),
            Self::Crashing => (ReplayLoop, "crashing"),
            Self::LeavingGroup => (ReplayLoop, "leaving_group"),
            Self::ExpelledAgain => (ReplayLoop, "expelled"),
            // Its name follows from the error.
            Self::CommitRefused => (CommitFailed, "other"),
            Self::NotAdvancing => (CommitStalled, "not_advancing"),
            Self::Retrying => (CommitStalled, "retrying"),
            Self::OffByOne => (CommitOffByOne, "last_offset_committed"),
            Self::NotFetched => (PartitionAbandoned, "not_fetched"),
            Self::OpenTransaction => (TransactionBlocked, "open_transaction"),
            Self::UnstableOffset => (TransactionBlocked, "unstable_offset"),
            Self::LogStartApproaching => (RetentionRisk, "log_start_approaching"),
            Self::Rejected => (RecordsDropped, "rejected"),
            Self::DeliveryLimit => (RecordsDropped, "delivery_limit"),
        }
    }

    pub fn kind(self) -> Kind {
        self.names().0
    }
}

impl Finding<'_> {
    /// No reader has been hurt by it yet.
    pub fn new(cause: Cause, severity: Severity, offset: Option<i64>, at: Time) -> Self {
        let (damage, is_unproven, run, earlier, report, commit, time_left) = Default::default();
        let (life, count, first_at, last_at) = (Life::MovedOn(at), 1, at, at);
        Self {
            cause,
            severity,
            life,
            offset,
            damage,
            is_unproven,
            count,
            first_at,
            last_at,
            run,
            earlier,
            report,
            commit,
            time_left,
        }
    }
}
