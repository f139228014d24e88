//! The two TLS sections.

use std::path::PathBuf;

use serde::Deserialize;

use super::{ConfigError, Secret};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTlsConfig {
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub password: Option<Secret>,
    pub client_ca: Option<PathBuf>,
    pub ca_password: Option<Secret>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BrokerTlsConfig {
    enabled: Option<bool>,
    pub ca: Option<PathBuf>,
    pub ca_password: Option<Secret>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub password: Option<Secret>,
}

impl ClientTlsConfig {
    pub fn check(&self) -> Result<(), ConfigError> {
        match self {
            Self { cert: None, key: Some(_), .. } => Err(ConfigError::new("--tls-key (tls.key) needs --tls-cert")),
            Self { cert: None, client_ca: Some(_), .. } => {
                Err(ConfigError::new("--tls-client-ca (tls.client_ca) needs --tls-cert"))
            }
            _ => Ok(()),
        }
    }
}

impl BrokerTlsConfig {
    /// Giving a file is enough, since plaintext is never what was meant then.
    pub fn is_enabled(&self) -> bool {
        self.enabled.unwrap_or(self.ca.is_some() || self.cert.is_some())
    }

    pub fn check(&self) -> Result<(), ConfigError> {
        match self {
            Self { cert: None, key: Some(_), .. } => {
                Err(ConfigError::new("--broker-key (broker_tls.key) needs --broker-cert"))
            }
            _ => Ok(()),
        }
    }
}
