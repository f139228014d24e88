//! The sections on checkpoints and the state folder.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};

use super::values::{Span, Text};

/// Less is a forgotten unit rather than a wish.
const MIN_SIZE: ByteSize = ByteSize::kib(64);

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CheckpointConfig {
    #[serde(deserialize_with = "positive")]
    pub interval: Duration,
}

impl Default for CheckpointConfig {
    fn default() -> Self {
        Self { interval: Duration::from_secs(30) }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryConfig {
    #[serde(deserialize_with = "path")]
    pub state_dir: Option<PathBuf>,
    #[serde(deserialize_with = "size")]
    pub max_size: ByteSize,
    #[serde(deserialize_with = "positive")]
    pub max_age: Duration,
}

impl Default for HistoryConfig {
    fn default() -> Self {
        // Twice Kafka's default retention, so that an incident outlives its records.
        Self { state_dir: None, max_size: ByteSize::mib(256), max_age: Duration::from_secs(14 * 86_400) }
    }
}

fn positive<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let Span(duration) = Span::deserialize(deserializer)?;
    if duration.is_zero() { Err(de::Error::custom("must be more than 0s")) } else { Ok(duration) }
}

fn path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<PathBuf>, D::Error> {
    Text::deserialize(deserializer).map(|Text(path)| Some(PathBuf::from(&*path)))
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ByteSize, D::Error> {
    super::memory::size_from(deserializer, MIN_SIZE, "64KiB or more, such as 256MiB or 2GB")
}
