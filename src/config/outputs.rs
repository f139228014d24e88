//! The sections on the admin address, stdout and the log.

use std::path::PathBuf;
use std::str::FromStr;

use serde::Deserialize;
use wildmatch::WildMatch;

use super::Config;
use super::values::{List, ListenAddress, choice};
use crate::model::HostPort;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdminConfig {
    pub listen: ListenAddress,
    pub token_file: Option<PathBuf>,
    pub(super) hosts: List<HostPattern>,
    #[serde(deserialize_with = "choice")]
    pub gauges: Gauges,
}

/// What each series of a group's lag stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Gauges {
    /// A partition, unless there are too many for a Prometheus.
    #[default]
    Auto,
    Partition,
    Topic,
}

/// A host's name in lower case, in which `*` stands for any text.
#[derive(Debug)]
pub(super) struct HostPattern(String);

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.chars().all(|c| c.is_ascii_alphanumeric() || "*.-_".contains(c)) {
            true => Ok(Self(text.trim_end_matches('.').to_ascii_lowercase())),
            false => Err(format!("`{text}` is not a name such as *.example.org; leave out the scheme and the port")),
        }
    }
}

impl Config {
    /// The names under which the settings say that the admin address is reached, in lower case.
    pub fn admin_hosts(&self) -> Vec<WildMatch> {
        let listed = self.admin.hosts.0.iter().map(|pattern| pattern.0.clone());
        let implied = self.webhook.page_host().into_iter().chain([self.admin.listen.0.host.to_ascii_lowercase()]);
        listed.chain(implied).map(|name| WildMatch::new(&name)).collect()
    }
}

impl Default for AdminConfig {
    fn default() -> Self {
        Self { listen: ListenAddress::loopback(9640), token_file: None, hosts: List::default(), gauges: Gauges::Auto }
    }
}

impl AdminConfig {
    /// Where it is reached from the same host.
    pub fn local_address(&self) -> HostPort {
        let HostPort { host, port } = self.listen.0.clone();
        let host = match &*host {
            "0.0.0.0" => "127.0.0.1".into(),
            "::" => "::1".into(),
            _ => host,
        };
        HostPort { host, port }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogConfig {
    #[serde(deserialize_with = "choice")]
    pub level: LogLevel,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StdoutConfig {
    #[serde(deserialize_with = "choice")]
    pub format: StdoutFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StdoutFormat {
    /// Text on a terminal, otherwise JSON.
    #[default]
    Auto,
    Json,
    Text,
    Off,
}
