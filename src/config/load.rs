//! Layers the file, the environment and the command line, and says which of them is at fault.

use std::ffi::OsString;
use std::path::Path;

use config::{File, FileFormat, Value};

use super::{Config, ConfigError};
use crate::model::decode_saved_text;

const ENVIRONMENT_PREFIX: &str = "OFFSETWATCH__";

/// One setting from outside the file.
pub struct Override {
    key: String,
    value: String,
    /// The flag or variable, as the user typed it.
    origin: String,
}

impl Override {
    pub fn new(key: &str, value: &str, origin: &str) -> Self {
        Self { key: key.to_owned(), value: value.to_owned(), origin: origin.to_owned() }
    }

    /// The argument of `--set`.
    pub fn from_pair(pair: &str) -> Result<Self, ConfigError> {
        let (key, value) =
            pair.split_once('=').ok_or_else(|| ConfigError(format!("--set: `{pair}` is not KEY=VALUE")))?;
        Ok(Self::new(key.trim(), value.trim(), "--set"))
    }
}

/// The command line wins over the environment, and must not contradict itself.
pub fn load(
    file: Option<&Path>,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
    command_line: Vec<Override>,
) -> Result<Config, ConfigError> {
    refuse_repeats(&command_line)?;
    let overrides: Vec<Override> = environment.into_iter().filter_map(from_variable).chain(command_line).collect();
    let file_name = file.map_or_else(String::new, |path| path.display().to_string());
    let text = file.map(read_text).transpose()?.unwrap_or_default();
    let mut builder = config::Config::builder().add_source(File::from_str(&text, FileFormat::Toml));
    for (index, Override { key, value, origin }) in overrides.iter().enumerate() {
        // An index far beyond the end of a list would make the library allocate up to it.
        let is_plain_key = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if !is_plain_key {
            return Err(ConfigError(format!("{origin}: `{key}` is not a key, such as detect.loss_open_for")));
        }
        if overrides[index + 1..].iter().all(|later| later.key != *key) {
            builder = builder
                .set_override(key, parse_value(key, value))
                .map_err(|_| ConfigError(format!("{origin}: `{key}` is not a key")))?;
        }
    }
    let layered = builder.build().map_err(|error| ConfigError(format!("{file_name}: {}", syntax_problem(&error))))?;
    serde_path_to_error::deserialize(layered).map_err(|error| {
        let key = error.path().to_string();
        let is_origin = |other: &&Override| is_within(&key, &other.key) || is_within(&other.key, &key);
        let (origin, key) = match overrides.iter().rfind(is_origin) {
            Some(other) if other.key.len() > key.len() => (&other.origin, &other.key),
            Some(other) => (&other.origin, &key),
            None => (&file_name, &key),
        };
        ConfigError(format!("{key} (from {origin}): {}", value_problem(error.inner())))
    })
}

/// Either value may be the one that was meant, or both. Neither is shown, as it may be a secret.
fn refuse_repeats(command_line: &[Override]) -> Result<(), ConfigError> {
    for (index, Override { key, value, origin }) in command_line.iter().enumerate() {
        if let Some(later) = command_line[index + 1..].iter().find(|later| later.key == *key && later.value != *value) {
            return Err(ConfigError(format!(
                "{key} is given twice, by {origin} and by {}; give it once, with commas between the items of a list",
                later.origin
            )));
        }
    }
    Ok(())
}

fn from_variable((name, value): (OsString, OsString)) -> Option<Override> {
    let origin = name.into_string().ok()?;
    let key = origin.strip_prefix(ENVIRONMENT_PREFIX)?.to_lowercase().replace("__", ".");
    Some(Override { key, value: value.to_string_lossy().into_owned(), origin })
}

/// Text, unless it is a TOML array, which is how `groups` can be given outside a file.
fn parse_value(key: &str, text: &str) -> Value {
    let as_toml =
        || config::Config::builder().add_source(File::from_str(&format!("v = {text}"), FileFormat::Toml)).build().ok();
    (text.starts_with('[') && !key.ends_with("password"))
        .then(as_toml)
        .flatten()
        .and_then(|parsed| parsed.get("v").ok())
        .unwrap_or_else(|| text.into())
}

fn read_text(path: &Path) -> Result<String, ConfigError> {
    let refuse = |problem: &dyn std::fmt::Display| ConfigError(format!("cannot read {}: {problem}", path.display()));
    let bytes = std::fs::read(path).map_err(|error| refuse(&error))?;
    decode_saved_text(&bytes).ok_or_else(|| refuse(&"it is not text; save it as UTF-8"))
}

fn is_within(key: &str, section: &str) -> bool {
    key.strip_prefix(section).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// The parser draws the line with a caret under it. Its first and last lines say it all.
fn syntax_problem(error: &config::ConfigError) -> String {
    let text = error.to_string();
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let first = lines.next().unwrap_or_default();
    let invisible = if text.contains('\u{a0}') { "; the line has a non-breaking space" } else { "" };
    lines.next_back().map_or_else(|| first.to_owned(), |last| format!("{first}: {last}{invisible}"))
}

fn value_problem(error: &config::ConfigError) -> String {
    let text = match error {
        config::ConfigError::At { error, .. } => return value_problem(error),
        config::ConfigError::NotFound(key) => format!("`{}` is missing", key.rsplit([']', '.']).next().unwrap_or(key)),
        config::ConfigError::Type { unexpected, expected, .. } => format!("expected {expected}, not {unexpected}"),
        other => other.to_string(),
    };
    text.replacen("unknown field", "unknown key", 1).replacen("unknown variant", "unknown value", 1)
}
