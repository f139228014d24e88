//! The sections that become the engine's settings: thresholds, the probe and the groups.

use std::collections::HashMap;

use serde::Deserialize;

use super::values::{Span, Text};
use super::{Config, ConfigError};
use crate::engine::Settings;
use crate::model::Name;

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

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupConfig {
    name: Text,
    client_id: Option<Text>,
    #[serde(default)]
    strict: bool,
}

impl Config {
    pub fn engine(&self) -> Result<Settings, ConfigError> {
        let mut group_of_client: HashMap<Name, Name> = HashMap::new();
        for GroupConfig { name: Text(name), client_id, .. } in &self.groups {
            let Some(Text(client_id)) = client_id else { continue };
            if let Some(other) = group_of_client.insert(client_id.clone(), name.clone()).filter(|other| other != name) {
                return Err(ConfigError(format!(
                    "groups: client_id `{client_id}` is given to both `{other}` and `{name}`"
                )));
            }
        }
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
            group_of_client,
            strict_groups: self.groups.iter().filter(|group| group.strict).map(|group| group.name.0.clone()).collect(),
            command_flags: self.command_flags(),
            ..Settings::default()
        })
    }
}
