//! What the operator can tell the engine.

use std::sync::Arc;
use std::time::Duration;

use wildmatch::WildMatch;

use super::rules::Rules;
use crate::model::{Budget, Name};

#[derive(Clone, Debug)]
pub struct Settings {
    pub instance: Name,
    pub commit_failing_after: Duration,
    pub commit_stalled_after: Duration,
    pub abandoned_after: Duration,
    pub transaction_blocked_after: Duration,
    pub retention_horizon: Duration,
    /// For notes, and for losses that have missed no record.
    pub loss_open_for: Duration,
    /// For those that have. Without it they stay open until they are recovered or accepted.
    pub missed_open_for: Option<Duration>,
    /// How long a group's commit is remembered after anything last happened to it.
    pub remember_for: Duration,
    pub is_probing: bool,
    pub probe_interval: Duration,
    pub rules: Arc<Rules>,
    pub is_every_group_strict: bool,
    /// Groups whose incidents are only notes.
    pub ignored_groups: Vec<WildMatch>,
    /// So is what polling finds in a group that it has seen idle for this long.
    pub dormant_after: Option<Duration>,
    /// The flags, with their values, by which an advised command finds our incidents and reaches our brokers.
    pub command_flags: Vec<(&'static str, Option<String>)>,
    /// Its facts come from sidecars and polling, and not from traffic.
    pub is_hub: bool,
    /// It publishes to a hub, so other proxies see other readers of the same partitions.
    pub is_one_of_a_fleet: bool,
    /// Positions carry their runs, for a state folder or a journal.
    pub exports_runs: bool,
    pub budget: Budget,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            instance: Name::default(),
            commit_failing_after: Duration::from_secs(30),
            commit_stalled_after: Duration::from_secs(300),
            abandoned_after: Duration::from_secs(300),
            transaction_blocked_after: Duration::from_secs(120),
            retention_horizon: Duration::from_secs(3600),
            loss_open_for: Duration::from_secs(3600),
            missed_open_for: None,
            remember_for: Duration::from_secs(14 * 86_400),
            is_probing: true,
            probe_interval: Duration::from_secs(30),
            rules: Arc::default(),
            is_every_group_strict: false,
            ignored_groups: Vec::new(),
            dormant_after: None,
            command_flags: Vec::new(),
            is_hub: false,
            is_one_of_a_fleet: false,
            exports_runs: false,
            budget: Budget::default(),
        }
    }
}
