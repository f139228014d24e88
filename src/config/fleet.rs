//! The sections on the journal and the hub.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use super::values::{List, Span, Text};
use crate::model::HostPort;

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JournalConfig {
    pub bootstrap: List<HostPort>,
    pub topic: Option<Text>,
    pub command_config: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HubConfig {
    pub bootstrap: List<HostPort>,
    pub look_back: Span,
    pub dormant_after: Option<Span>,
    pub ignore_groups: List<Pattern>,
    pub poll_groups: List<Pattern>,
}

impl Default for HubConfig {
    fn default() -> Self {
        Self {
            bootstrap: List::default(),
            // Kafka keeps an empty group's offsets for as long.
            look_back: Span(7 * DAY),
            dormant_after: None,
            ignore_groups: List(vec![Pattern("console-consumer-*".to_owned())]),
            poll_groups: List(vec![Pattern("*".to_owned())]),
        }
    }
}

/// A group's name, in which `*` stands for any text and `?` for any character.
#[derive(Debug)]
pub struct Pattern(pub String);

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.starts_with('^') || text.ends_with('$') {
            true => Err(format!("`{text}` looks like a regular expression; use * and ?, as in test-*")),
            false => Ok(Self(text.to_owned())),
        }
    }
}
