//! Settings whose files cannot be read yet. No connection is made without them, and each tries them again.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::Settings;
use crate::client::Error;
use crate::config::{BrokerTlsConfig, ConfigError, FileProblem};
use crate::model::Printable;

pub struct Late {
    flags: BrokerTlsConfig,
    path: PathBuf,
    loaded: OnceLock<Settings>,
}

impl Settings {
    /// As [`Self::load`], but only a malformed file is refused.
    pub fn load_or_wait(flags: &BrokerTlsConfig, command_config: Option<&Path>) -> Result<Self, ConfigError> {
        match (Self::read(flags, command_config), command_config) {
            (Err(FileProblem::Unreadable(_)), Some(path)) => {
                let late = Late { flags: flags.clone(), path: path.to_owned(), loaded: OnceLock::new() };
                Ok(Self { late: Some(late.into()), ..Self::load(&BrokerTlsConfig::default(), None)? })
            }
            (outcome, _) => Ok(outcome?),
        }
    }

    /// The settings to connect with.
    pub fn complete(&self) -> Result<&Self, Error> {
        let Some(late) = &self.late else { return Ok(self) };
        if let Some(loaded) = late.loaded.get() {
            return Ok(loaded);
        }
        let read = Self::read(&late.flags, Some(&late.path)).map_err(|problem| Error::Settings(problem.to_string()))?;
        tracing::info!("{} can be read now", Printable(&late.path.display().to_string()));
        read.warnings.iter().for_each(|warning| tracing::warn!("{}", Printable(warning)));
        let request_timeout = read.request_timeout.min(self.request_timeout);
        let (own_routes, directory) = (self.own_routes.clone(), self.directory.clone());
        Ok(late.loaded.get_or_init(|| Self { request_timeout, own_routes, directory, ..read }))
    }
}
