//! The flags of every command that reaches brokers.

use super::Failure;
use crate::client::{self, Client};
use crate::config::{self, ConfigError, Override};
use crate::model::{HostPort, Printable};
use crate::report::words::quoted;

const HEADING: &str = "Reaching brokers (certificates and keys are PEM, PKCS12 or JKS)";

/// For commands that talk to one cluster and then end.
#[derive(clap::Args)]
pub struct Cluster {
    /// The brokers to start from
    #[arg(long, required = true, value_name = "HOST:PORT[,...]")]
    bootstrap: Vec<String>,
    #[command(flatten)]
    access: BrokerAccess,
}

#[derive(Clone, clap::Args)]
pub struct BrokerAccess {
    /// A Kafka client.properties, for offsetwatch's own connections
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    command_config: Option<String>,
    /// Speak TLS to the brokers
    #[arg(long, help_heading = HEADING)]
    broker_tls: bool,
    /// The CA to trust [default: the system's roots]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    broker_ca: Option<String>,
    /// A client certificate to show
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    broker_cert: Option<String>,
    /// Its key, unless that is in the same file
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    broker_key: Option<String>,
}

impl Cluster {
    /// Connects, and runs `work` to its end.
    pub fn with_client<T>(&self, work: impl AsyncFnOnce(Client) -> Result<T, Failure>) -> Result<T, Failure> {
        let bootstrap = self.addresses()?;
        // The environment may hold the passwords of the TLS files.
        let config = config::load(None, std::env::vars_os(), self.access.clone().overrides().collect())?;
        let settings = client::Settings::load(&config.broker_tls, config.command_config.as_deref())?;
        settings.warnings.iter().for_each(|warning| eprintln!("offsetwatch: {}", Printable(warning)));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async { work(Client::connect(bootstrap, settings.into()).await?).await });
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    }

    /// As suggested commands repeat it.
    pub fn bootstrap(&self) -> String {
        self.bootstrap.join(",")
    }

    /// For a suggested command of offsetwatch's own, to reach the same brokers.
    pub fn flags(&self) -> String {
        let BrokerAccess { command_config, broker_tls, broker_ca, broker_cert, broker_key } = &self.access;
        let files = [
            ("command-config", command_config),
            ("broker-ca", broker_ca),
            ("broker-cert", broker_cert),
            ("broker-key", broker_key),
        ];
        let files = files.iter().filter_map(|(flag, path)| Some(format!(" --{flag} {}", quoted(path.as_ref()?))));
        let tls = if *broker_tls { " --broker-tls" } else { "" };
        format!("--bootstrap {}{tls}{}", quoted(&self.bootstrap()), files.collect::<String>())
    }

    fn addresses(&self) -> Result<Vec<HostPort>, ConfigError> {
        let list = self.bootstrap();
        let addresses = list.split(',').map(str::trim).filter(|address| !address.is_empty()).map(str::parse);
        match addresses.collect::<Result<Vec<_>, String>>() {
            Ok(addresses) if addresses.is_empty() => Err(ConfigError::new("--bootstrap: give at least one HOST:PORT")),
            addresses => addresses.map_err(|problem| ConfigError::new(format!("--bootstrap: {problem}"))),
        }
    }
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        Self::at_run_time(error)
    }
}

impl BrokerAccess {
    pub fn overrides(self) -> impl Iterator<Item = Override> {
        let flags = [
            ("--command-config", "command_config", self.command_config),
            ("--broker-tls", "broker_tls.enabled", self.broker_tls.then(|| "true".to_owned())),
            ("--broker-ca", "broker_tls.ca", self.broker_ca),
            ("--broker-cert", "broker_tls.cert", self.broker_cert),
            ("--broker-key", "broker_tls.key", self.broker_key),
        ];
        flags.into_iter().filter_map(|(flag, key, value)| Some(Override::new(key, &value?, flag)))
    }
}
