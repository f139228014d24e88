//! What `run`, `hub` and `capture` share: their common flags, and the threads behind the engine's outputs.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::Failure;
use super::brokers::BrokerAccess;
use super::recording::Recording;
use crate::config::{self, BrokerTlsConfig, Config, ConfigError, Override};
use crate::coverage::Coverage;
use crate::engine::{Recovery, Settings, Severity, State};
use crate::journal::{self, Journal};
use crate::model::{BlindSpot, Clock, HostPort, Reason};
use crate::output::api::{Admin, Gate};
use crate::output::webhook::Webhook;
use crate::output::{Outputs, Views, metrics};
use crate::proxy::socket;
use crate::{client, probe};

/// For the engine to catch up, and again for its last words to reach stdout and the disk, which may be blocked.
const FLUSH_FOR: Duration = Duration::from_secs(2);
/// The last checkpoint may hold every position.
const FLUSH_A_POSITION: Duration = Duration::from_micros(20);
const LISTEN_AGAIN_AFTER: Duration = Duration::from_secs(1);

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

/// Decides what becomes of a start when a file or port that only serves watching cannot be had.
#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    /// Applications depend on the process, so it starts, reports a blind spot, and keeps trying.
    Forwarding,
    /// A hub, or a run for a verdict, is of no use without it, and exits.
    Watching,
}

impl Duty {
    pub fn own_connections(
        self,
        flags: &BrokerTlsConfig,
        file: Option<&Path>,
    ) -> Result<client::Settings, ConfigError> {
        match self {
            Self::Forwarding => client::Settings::load_or_wait(flags, file),
            Self::Watching => client::Settings::load(flags, file),
        }
    }
}

pub struct Service {
    pub clock: Clock,
    pub coverage: Coverage,
    pub views: Arc<Views>,
    pub history: Recording,
    admin_at: HostPort,
    webhook: Option<Webhook>,
    /// Until it is served.
    admin: Option<Admin>,
    admin_listener: Option<TcpListener>,
    /// Nothing is sent: it disconnects when the engine has ended.
    engine: Option<mpsc::Receiver<()>>,
}

impl Service {
    pub fn open(config: &Config, settings: &Settings, journal: Option<Journal>) -> Result<Self, Failure> {
        Self::open_with(Coverage::new(), config, settings, journal)
    }

    pub fn open_with(
        mut coverage: Coverage,
        config: &Config,
        settings: &Settings,
        journal: Option<Journal>,
    ) -> Result<Self, Failure> {
        coverage.budget = settings.budget;
        let (gate, webhook) = (Gate::load(config)?, config.webhook.settings()?);
        let recorder = metrics::install().map_err(Failure::at_run_time)?;
        let (clock, views) =
            (Clock::start(), Arc::new(Views::new(settings.rules.clone(), config.admin.gauges, settings.budget)));
        let history = Recording::start(config, settings, journal, &coverage)?;
        let admin = Admin {
            instance: settings.instance.clone(),
            views: views.clone(),
            coverage: coverage.clone(),
            history: history.recorder.clone(),
            recorder,
            gate,
            recalled: history.recalled.clone(),
        };
        let (admin, admin_at) = (Some(admin), config.admin.listen.0.clone());
        let webhook = webhook.map(|webhook| {
            let (webhook, deliver) =
                Webhook::open(webhook, settings.instance.clone(), coverage.clone()).map_err(Failure::at_run_time)?;
            spawn("webhook", deliver).map(|()| webhook)
        });
        let webhook = webhook.transpose()?;
        Ok(Self { clock, coverage, views, history, admin_at, webhook, admin, admin_listener: None, engine: None })
    }

    /// For [`Duty::Watching`]. Without this call, [`Self::start_admin`] waits for its address.
    pub fn bind_admin(&mut self) -> Result<SocketAddr, Failure> {
        let (listener, address) = socket::listen(&self.admin_at, "--admin").map_err(Failure::at_run_time)?;
        self.admin_listener = Some(listener);
        Ok(address)
    }

    /// Has a sidecar hear of it when one of its losses is closed elsewhere.
    pub fn follow_recoveries(&self, journal: Journal) -> Result<(), Failure> {
        let (runtime, views, history) = (runtime()?, self.views.clone(), self.history.recorder.clone());
        spawn("recoveries", move || {
            let groups = RefCell::new(HashSet::new());
            let waiting = || {
                let mut losses = views.incidents();
                losses.retain(|it| it.state == State::Open && it.severity > Severity::Info && it.is_loss());
                groups.replace(losses.iter().map(|loss| loss.group.clone()).collect());
                let times = losses.iter().map(|loss| loss.first_seen);
                times.clone().min().zip(times.max())
            };
            let deliver = |recovery: Recovery| {
                if groups.borrow().contains(&recovery.place.group) {
                    history.learn_recovery(&recovery);
                }
            };
            runtime.block_on(journal::recoveries::follow(journal, waiting, deliver));
        })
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
        let Some(admin) = self.admin.take() else { return Ok(()) };
        let (listener, address) = (self.admin_listener.take(), self.admin_at.clone());
        spawn("admin", move || {
            let listener = listener.unwrap_or_else(|| await_listener(&address, &admin.coverage));
            admin.serve(listener).unwrap_or_else(|error| tracing::error!("the admin server stopped: {error}"))
        })
    }

    /// Gives whether the engine has ended, which it does once it has taken all that it was sent.
    pub fn await_engine(&self, patience: Duration) -> bool {
        self.engine.as_ref().is_none_or(|engine| engine.recv_timeout(patience) != Err(mpsc::RecvTimeoutError::Timeout))
    }

    /// Call it once whatever feeds the engine has been stopped. It waits for the last words to get out.
    pub fn finish(self) {
        self.history.recalled.cancel();
        self.await_engine(FLUSH_FOR);
        let mut patience = FLUSH_FOR;
        self.views.each_packed(|_| patience += FLUSH_A_POSITION);
        self.history.finish(if self.coverage.time.is_past() { Duration::MAX } else { patience });
        self.webhook.inspect(|webhook| webhook.finish(FLUSH_FOR));
    }
}

fn await_listener(address: &HostPort, coverage: &Coverage) -> TcpListener {
    loop {
        match socket::listen(address, "--admin") {
            Ok((listener, _)) => return listener,
            Err(error) => {
                let detail = format!("{error}; until that works, there is no page, no API and no metrics");
                coverage.report(BlindSpot::new(Reason::OutputBlocked, detail));
            }
        }
        std::thread::sleep(LISTEN_AGAIN_AFTER);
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
