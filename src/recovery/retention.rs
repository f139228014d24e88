//! How long a topic keeps its records.

use std::time::Duration;

use crate::client::Config;

/// The settings that [`Retention::of`] reads.
pub const KEYS: [&str; 3] = ["cleanup.policy", "retention.ms", "retention.bytes"];

#[derive(Clone, Copy)]
pub struct Retention {
    /// Whether old records are deleted at all. Otherwise the topic is only compacted.
    pub deletes: bool,
    pub compacts: bool,
    pub after: Option<Duration>,
    /// For each partition.
    pub beyond_bytes: Option<u64>,
}

impl Retention {
    pub fn of(config: &Config) -> Option<Self> {
        let policy = config.get::<String>("cleanup.policy")?;
        let deletes = policy.contains("delete");
        // A negative value means no limit.
        let limit = |key| config.get::<u64>(key).filter(|_| deletes);
        Some(Self {
            deletes,
            compacts: policy.contains("compact"),
            after: limit("retention.ms").map(Duration::from_millis),
            beyond_bytes: limit("retention.bytes"),
        })
    }
}
