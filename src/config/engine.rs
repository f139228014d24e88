//! The sections that become the engine's settings: thresholds, the probe and the groups.

use serde::Deserialize;

use super::values::Span;
use super::{Config, ConfigError, groups};
use crate::engine::Settings;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DetectConfig {
    commit_failing_after: Span,
    commit_stalled_after: Span,
    abandoned_after: Span,
    transaction_blocked_after: Span,
    retention_horizon: Span,
    pub(super) loss_open_for: Option<Span>,
}

impl Default for DetectConfig {
    fn default() -> Self {
        let usual = Settings::default();
        Self {
            commit_failing_after: Span(usual.commit_failing_after),
            commit_stalled_after: Span(usual.commit_stalled_after),
            abandoned_after: Span(usual.abandoned_after),
            transaction_blocked_after: Span(usual.transaction_blocked_after),
            retention_horizon: Span(usual.retention_horizon),
            loss_open_for: None,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProbeConfig {
    enabled: bool,
    interval: Span,
}

impl Default for ProbeConfig {
    fn default() -> Self {
        Self { enabled: true, interval: Span(Settings::default().probe_interval) }
    }
}

impl Config {
    pub fn engine(&self) -> Result<Settings, ConfigError> {
        if self.probe.interval.0.is_zero() {
            return Err(ConfigError::new("probe.interval: must be more than 0s; probe.enabled turns it off"));
        }
        let missed_open_for = self.detect.loss_open_for.as_ref().map(|span| span.0);
        let host_name = || gethostname::gethostname().to_string_lossy().into();
        Ok(Settings {
            instance: self.instance.as_ref().map_or_else(host_name, |instance| instance.0.clone()),
            commit_failing_after: self.detect.commit_failing_after.0,
            commit_stalled_after: self.detect.commit_stalled_after.0,
            abandoned_after: self.detect.abandoned_after.0,
            transaction_blocked_after: self.detect.transaction_blocked_after.0,
            retention_horizon: self.detect.retention_horizon.0,
            loss_open_for: missed_open_for.unwrap_or(Settings::default().loss_open_for),
            missed_open_for,
            remember_for: self.history.max_age,
            is_probing: self.probe.enabled,
            probe_interval: self.probe.interval.0,
            rules: groups::rules(&self.groups)?.into(),
            is_one_of_a_fleet: self.journal.topic.is_some() || !self.journal.bootstrap.0.is_empty(),
            budget: self.budget(false),
            command_flags: self.command_flags(),
            ..Settings::default()
        })
    }
}
