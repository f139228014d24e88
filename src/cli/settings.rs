//! Turns sections of the configuration into the settings of the hub, the journal and the state folder.

use std::sync::Arc;
use std::time::Duration;

use wildmatch::WildMatch;

use super::service::Duty;
use crate::config::{BrokerTlsConfig, Config, ConfigError, HistoryConfig, HubConfig, JournalConfig, List, Pattern};
use crate::history::folder::Limits;
use crate::journal::Journal;
use crate::model::{HostPort, Printable};
use crate::{client, engine, hub};

const DEFAULT_TOPIC: &str = "offsetwatch-journal";
/// Kafka's own limit.
const MAX_TOPIC_LEN: usize = 249;
const JOURNAL_TIMEOUT: Duration = Duration::from_secs(5);

impl Config {
    /// `brokers` are those of the process itself. The client repeats a failed request for `retry_for`.
    pub(super) fn journal(
        &self,
        brokers: &[HostPort],
        retry_for: Duration,
        duty: Duty,
    ) -> Result<Option<Journal>, ConfigError> {
        let JournalConfig { bootstrap: List(bootstrap), topic, command_config } = &self.journal;
        let bootstrap = match (&bootstrap[..], topic, command_config) {
            ([], None, None) => return Ok(None),
            ([], Some(_), _) if !brokers.is_empty() => brokers,
            ([], ..) => {
                return Err(ConfigError::new("journal.bootstrap is missing: give the brokers that hold the journal"));
            }
            (own, ..) => own,
        };
        let topic = topic.as_ref().map_or(DEFAULT_TOPIC.into(), |topic| topic.0.clone());
        if topic.len() > MAX_TOPIC_LEN || !topic.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            return Err(ConfigError::new(format!("journal.topic: `{topic}` is not a topic's name")));
        }
        let mut settings = self.journal_access(duty)?;
        (settings.retry_for, settings.request_timeout) = (retry_for, settings.request_timeout.min(JOURNAL_TIMEOUT));
        Ok(Some(Journal { bootstrap: bootstrap.to_vec(), topic, settings: Arc::new(settings) }))
    }

    pub(super) fn hub(&self) -> Result<hub::Settings, ConfigError> {
        let HubConfig { look_back, dormant_after, ignore_groups, poll_groups, .. } = &self.hub;
        if look_back.0.is_zero() || poll_groups.0.is_empty() {
            return Err(ConfigError::new("hub.look_back must be more than 0s, and hub.poll_groups must not be empty"));
        }
        let patterns = |list: &List<Pattern>| list.0.iter().map(|pattern| WildMatch::new(&pattern.0)).collect();
        let (dormant_after, ignored_groups) = (dormant_after.as_ref().map(|span| span.0), patterns(ignore_groups));
        let engine = engine::Settings { dormant_after, ignored_groups, ..self.engine()? };
        Ok(hub::Settings { engine, look_back: look_back.0, poll_groups: patterns(poll_groups) })
    }

    fn journal_access(&self, duty: Duty) -> Result<client::Settings, ConfigError> {
        let Some(own) = &self.journal.command_config else {
            return duty.own_connections(&self.broker_tls, self.command_config.as_deref());
        };
        let renamed = |message: &str| message.replace("--command-config", "journal.command_config");
        let settings = duty
            .own_connections(&BrokerTlsConfig::default(), Some(own))
            .map_err(|error| ConfigError::new(renamed(&error.to_string())))?;
        settings.warnings.iter().for_each(|warning| tracing::warn!("{}", Printable(&renamed(warning))));
        Ok(settings)
    }
}

impl HistoryConfig {
    pub(super) fn limits(&self) -> Limits {
        Limits { max_bytes: self.max_size.as_u64(), max_age: self.max_age }
    }
}
