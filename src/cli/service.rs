//! What `run` and `hub` share: their common flags, and the threads behind the engine's outputs.

use std::ffi::OsString;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::Failure;
use super::brokers::BrokerAccess;
use super::recording::Recording;
use crate::config::{self, Config, ConfigError, Override};
use crate::coverage::Coverage;
use crate::engine::{Input, Settings};
use crate::journal::Journal;
use crate::model::Clock;
use crate::output::api::{Admin, Gate};
use crate::output::webhook::Webhook;
use crate::output::{Outputs, Views, metrics};
use crate::probe;
use crate::proxy::socket;

/// For the engine to catch up, and again for its last words to reach stdout and the disk, which may be blocked.
const FLUSH_FOR: Duration = Duration::from_secs(2);

/// A flag, the key that it sets, and its value if it was given.
pub type Flag = (&'static str, &'static str, Option<String>);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Where the page, metrics, probes and the API are served [default: 127.0.0.1:9640]
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
    /// This process's name in incidents [default: the host name]
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    /// Keep positions and incidents in this folder, and remember them after a restart
    #[arg(long, value_name = "DIR")]
    state_dir: Option<String>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Any setting of the file, such as detect.loss_open_for=10m; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    access: BrokerAccess,
    /// They count as the environment, whose own variables win.
    #[arg(skip)]
    pub variables: Vec<(OsString, OsString)>,
}

impl Args {
    /// `own` are the flags that only one command has.
    pub fn load(self, own: impl IntoIterator<Item = Flag>) -> Result<Config, ConfigError> {
        let shared = [
            ("--admin", "admin.listen", self.admin),
            ("--instance", "instance", self.instance),
            ("--state-dir", "history.state_dir", self.state_dir),
        ];
        let flags = own.into_iter().chain(shared);
        let flags = flags.filter_map(|(flag, key, value)| Some(Override::new(key, &value?, flag)));
        let pairs = self.set.iter().map(|pair| Override::from_pair(pair));
        let overrides = pairs.chain(flags.chain(self.access.overrides()).map(Ok)).collect::<Result<_, _>>()?;
        config::load(self.config.as_deref(), self.variables.into_iter().chain(std::env::vars_os()), overrides)
    }
}

/// For a flag that may be repeated.
pub fn list(items: Vec<String>) -> Option<String> {
    (!items.is_empty()).then(|| items.join(","))
}

pub struct Service {
    pub clock: Clock,
    pub coverage: Coverage,
    pub views: Arc<Views>,
    pub admin_address: SocketAddr,
    history: Recording,
    webhook: Option<Webhook>,
    /// Until it is served.
    admin: Option<(Admin, TcpListener)>,
    /// Nothing is sent: it disconnects when the engine has ended.
    engine: Option<mpsc::Receiver<()>>,
}

impl Service {
    /// Also gives what the state folder remembers, which the engine must get before anything else.
    pub fn open(config: &Config, settings: &Settings, journal: Option<Journal>) -> Result<(Self, Input), Failure> {
        let (gate, webhook) = (Gate::load(&config.admin)?, config.webhook.settings()?);
        let recorder = metrics::install().map_err(Failure::at_run_time)?;
        let (clock, coverage, views) = (Clock::start(), Coverage::new(), Arc::new(Views::default()));
        let (history, remembered) = Recording::start(config, settings.instance.clone(), journal, &coverage)?;
        let (listener, admin_address) =
            socket::listen(&config.admin.listen.0, "--admin").map_err(Failure::at_run_time)?;
        let admin = Admin {
            instance: settings.instance.clone(),
            views: views.clone(),
            coverage: coverage.clone(),
            history: history.recorder.clone(),
            recorder,
            gate,
        };
        let admin = Some((admin, listener));
        let webhook = webhook.map(|webhook| {
            let (webhook, deliver) =
                Webhook::open(webhook, settings.instance.clone(), coverage.clone()).map_err(Failure::at_run_time)?;
            spawn("webhook", deliver).map(|()| webhook)
        });
        let webhook = webhook.transpose()?;
        Ok((Self { clock, coverage, views, admin_address, history, webhook, admin, engine: None }, remembered))
    }

    pub fn outputs(&self, probe: probe::Inbox) -> Outputs {
        Outputs {
            views: self.views.clone(),
            coverage: self.coverage.clone(),
            history: self.history.recorder.clone(),
            webhook: self.webhook.clone(),
            probe,
        }
    }

    /// Runs `drive` on the engine's thread.
    pub fn start_engine(
        &mut self,
        probe: probe::Inbox,
        drive: impl FnOnce(&Outputs) + Send + 'static,
    ) -> Result<(), Failure> {
        let outputs = self.outputs(probe);
        let (is_running, engine) = mpsc::channel();
        self.engine = Some(engine);
        spawn("engine", move || {
            drive(&outputs);
            drop(is_running);
        })
    }

    /// Call it once the process is ready, and handles signals.
    pub fn start_admin(&mut self) -> Result<(), Failure> {
        let Some((admin, listener)) = self.admin.take() else { return Ok(()) };
        tracing::info!("the page, metrics and the API are on http://{}", self.admin_address);
        spawn("admin", move || {
            admin.serve(listener).unwrap_or_else(|error| tracing::error!("the admin server stopped: {error}"))
        })
    }

    /// Gives whether the engine has ended, which it does once it has taken all that it was sent.
    pub fn await_engine(&self, patience: Duration) -> bool {
        self.engine.as_ref().is_none_or(|engine| engine.recv_timeout(patience) != Err(mpsc::RecvTimeoutError::Timeout))
    }

    /// Call it once whatever feeds the engine has been stopped. It waits for the last words to get out.
    pub fn finish(self) {
        self.await_engine(FLUSH_FOR);
        self.history.finish(FLUSH_FOR);
        self.webhook.inspect(|webhook| webhook.finish(FLUSH_FOR));
    }
}

pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Failure> {
    Ok(std::thread::Builder::new().name(name.to_owned()).spawn(work).map(drop)?)
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::at_run_time(error)
    }
}
