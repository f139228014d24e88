//! Traffic that was forwarded but not understood.

use std::time::Duration;

use strum::{IntoStaticStr, VariantArray};

/// Why something went unobserved: the `reason` label of `offsetwatch_unobserved_total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    Tls,
    NotKafka,
    Sasl,
    UnknownApi,
    UnknownVersion,
    Malformed,
    PacketLoss,
    Limit,
    QueueFull,
    AddressLeak,
    Direct,
    NoFetches,
    NotObserving,
    ProbeRefused,
    ProbeFailed,
    Panic,
    OutputBlocked,
    StateDir,
    Journal,
    Webhook,
}

impl Reason {
    pub fn label(self) -> &'static str {
        self.into()
    }

    /// Whether a consumer's requests or replies may have gone unread, so that finding nothing proves nothing.
    pub fn hides_traffic(self) -> bool {
        use Reason::*;
        match self {
            Tls | Sasl | UnknownApi | UnknownVersion | Malformed | Limit | QueueFull | AddressLeak | Direct
            | NoFetches | NotObserving | Panic | PacketLoss => true,
            NotKafka | ProbeRefused | ProbeFailed | OutputBlocked | StateDir | Journal | Webhook => false,
        }
    }

    /// After this long without a further blind spot, its cause is taken to be gone.
    pub fn recurs_within(self) -> Duration {
        // Clients keep an address, and ask for it again only every five minutes.
        Duration::from_secs(if self == Self::AddressLeak { 600 } else { 60 })
    }
}

/// A failure to observe. Equal spots are counted together and logged once, so `detail` names the
/// likely cause and nothing that varies by connection. It never quotes a payload.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BlindSpot {
    pub reason: Reason,
    pub detail: String,
}

impl BlindSpot {
    pub fn over_budget(consequence: &str) -> Self {
        Self::new(Reason::Limit, format!("the memory budget is too small, so {consequence}"))
    }

    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }
}
