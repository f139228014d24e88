//! How offsetwatch's own connections are secured: from `--command-config` and the `--broker-*` flags.

mod iam;
mod jaas;
mod late;
mod login;
mod properties;
mod stores;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use late::Late;
use properties::Properties;

use super::sasl::Login;
use crate::config::{BrokerTlsConfig, ConfigError, FileProblem, RoutePair};
use crate::model::{HostPort, Name};
use crate::proxy::Directory;
use crate::tls::{Connector, ConnectorFiles};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A killed broker stays the leader for nine seconds, and its successor then has a log to load.
const RETRY_FOR: Duration = Duration::from_secs(30);

/// It holds secrets, and so has no `Debug`.
pub struct Settings {
    /// For a connection to open, and for each reply.
    pub request_timeout: Duration,
    /// How long a question is repeated while its error may pass.
    pub retry_for: Duration,
    /// One line for each security setting that has no effect, for the caller to show.
    pub warnings: Vec<String>,
    /// Routes of this process that brokers advertise, and that connections must go around.
    pub own_routes: Vec<RoutePair>,
    /// That of a transparent proxy, whose engine knows brokers only by their IP addresses.
    pub directory: Option<Directory>,
    pub(super) tls: Option<Connector>,
    pub(super) login: Option<Login>,
    /// Where those two are to come from, if that could not be read at the start.
    late: Option<Box<Late>>,
}

impl Settings {
    /// The flags win over the file: for whether TLS is on, for what is trusted, and for what is shown.
    pub fn load(flags: &BrokerTlsConfig, command_config: Option<&Path>) -> Result<Self, ConfigError> {
        Ok(Self::read(flags, command_config)?)
    }

    fn read(flags: &BrokerTlsConfig, command_config: Option<&Path>) -> Result<Self, FileProblem> {
        flags.check()?;
        let name = command_config.map(|path| format!("{} (--command-config)", path.display())).unwrap_or_default();
        let in_file = |problem: String| ConfigError::new(format!("{name}: {problem}"));
        let bytes = command_config.map(std::fs::read).transpose();
        let bytes = bytes.map_err(|error| FileProblem::Unreadable(in_file(error.to_string())))?;
        let mut properties = Properties::parse(&bytes.unwrap_or_default()).map_err(in_file)?;
        let (mut settings, files) = Self::from_properties(flags, &mut properties).map_err(in_file)?;
        settings.tls = files.map(Connector::from_files).transpose()?;
        settings.warnings = properties.unused().map(|warning| format!("{name}: {warning}")).collect();
        Ok(settings)
    }

    /// Where to dial `broker`. An advertised host is rarely the one that a route listens on, so the port decides.
    pub(super) fn address_of<'a>(&'a self, broker: &'a HostPort) -> &'a HostPort {
        if self.own_routes.iter().any(|route| route.broker == *broker) {
            return broker;
        }
        let on_port = Vec::from_iter(self.own_routes.iter().filter(|route| route.listen.port == broker.port));
        let route = on_port.iter().find(|route| on_port.len() == 1 || route.listen.host == broker.host);
        route.map_or(broker, |route| &route.broker)
    }

    /// What TLS and an IAM signature must call the broker at `address`.
    pub(super) fn name_of(&self, address: &HostPort) -> Name {
        self.directory.as_ref().and_then(|it| it.last_tls_name(address)).unwrap_or_else(|| address.host.clone())
    }

    fn from_properties(
        flags: &BrokerTlsConfig,
        properties: &mut Properties,
    ) -> Result<(Self, Option<ConnectorFiles>), String> {
        let protocol = properties.take("security.protocol")?.map(|protocol| protocol.to_uppercase());
        let (has_sasl, has_tls) = match protocol.as_deref() {
            None | Some("PLAINTEXT") => (false, false),
            Some("SSL") => (false, true),
            Some("SASL_PLAINTEXT") => (true, false),
            Some("SASL_SSL") => (true, true),
            Some(_) => return Err("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL".to_owned()),
        };
        let request_timeout = properties.take_millis("request.timeout.ms")?.unwrap_or(REQUEST_TIMEOUT);
        let settings = Self {
            request_timeout,
            retry_for: properties.take_millis("default.api.timeout.ms")?.unwrap_or(RETRY_FOR),
            warnings: Vec::new(),
            own_routes: Vec::new(),
            directory: None,
            tls: None,
            late: None,
            login: has_sasl.then(|| login::read(properties, request_timeout)).transpose()?,
        };
        let files = (has_tls || flags.is_enabled()).then(|| stores::read(properties, flags.into())).transpose()?;
        Ok((settings, files))
    }
}
