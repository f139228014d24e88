//! Every setting, with its default. `config/offsetwatch.toml` explains them.

mod command_flags;
mod engine;
mod fleet;
mod groups;
mod history;
mod load;
mod memory;
mod outputs;
mod proxy;
mod secret;
#[cfg(test)]
mod tests;
mod tls;
mod token;
mod values;
mod webhook;

use std::path::PathBuf;

use engine::{DetectConfig, ProbeConfig};
pub use fleet::{HubConfig, JournalConfig, Pattern};
use groups::GroupConfig;
use history::CheckpointConfig;
pub use history::HistoryConfig;
pub use load::{Override, load};
pub use outputs::{AdminConfig, Gauges, LogLevel, StdoutFormat};
use outputs::{LogConfig, StdoutConfig};
pub use proxy::{Mode, ProxyConfig};
pub use secret::Secret;
use serde::Deserialize;
pub use tls::{BrokerTlsConfig, ClientTlsConfig};
pub use token::Token;
use values::Text;
pub use values::{List, PortRange, RoutePair, Span};
use webhook::WebhookConfig;
pub use webhook::{WebhookFormat, WebhookSettings, WebhookUrl};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    instance: Option<Text>,
    pub command_config: Option<PathBuf>,
    #[serde(deserialize_with = "memory::size")]
    memory_budget: Option<bytesize::ByteSize>,
    pub proxy: ProxyConfig,
    pub tls: ClientTlsConfig,
    pub broker_tls: BrokerTlsConfig,
    pub admin: AdminConfig,
    detect: DetectConfig,
    probe: ProbeConfig,
    groups: Vec<GroupConfig>,
    pub checkpoint: CheckpointConfig,
    pub history: HistoryConfig,
    pub journal: JournalConfig,
    pub hub: HubConfig,
    pub log: LogConfig,
    pub stdout: StdoutConfig,
    pub webhook: WebhookConfig,
}

/// One line that names the setting at fault.
#[derive(Debug, thiserror::Error)]
#[error("{}", without_urls(.0))]
pub struct ConfigError(String);

impl ConfigError {
    pub fn new(problem: impl ToString) -> Self {
        Self(problem.to_string())
    }
}

/// Why a file that a setting names cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum FileProblem {
    /// It is missing, empty or closed to us, as a Secret is until it has been mounted.
    #[error(transparent)]
    Unreadable(ConfigError),
    #[error(transparent)]
    Malformed(#[from] ConfigError),
}

impl From<FileProblem> for ConfigError {
    fn from((FileProblem::Unreadable(error) | FileProblem::Malformed(error)): FileProblem) -> Self {
        error
    }
}

/// A webhook's URL is a secret, also when it was given under the wrong key.
fn without_urls(message: &str) -> String {
    let words = message.split_inclusive([' ', '`', '"']).map(|word| {
        let (url, end) = word.split_at(word.trim_end_matches([' ', '`', '"']).len());
        match ["http://", "https://"].iter().find_map(|scheme| Some(url.find(scheme)? + scheme.len())) {
            Some(host) if url[host..].contains(['/', '?', '@']) => format!("{}...{end}", &url[..host]),
            _ => word.to_owned(),
        }
    });
    words.collect()
}
