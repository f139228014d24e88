//! The kinds of incident.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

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
    RecordsDropped,
}

impl Kind {
    /// Where the docs explain it.
    pub fn runbook(self) -> String {
        format!("docs/incidents.md#{}", <&str>::from(self))
    }
}

impl std::str::FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::VARIANTS.iter().find(|kind| text.eq_ignore_ascii_case((*kind).into()));
        let names = || Vec::from_iter(Self::VARIANTS.iter().map(<&str>::from)).join(", ");
        found.copied().ok_or_else(|| format!("`{text}` is no kind of incident; there are {}", names()))
    }
}
