//! `offsetwatch run`: its flags, and the threads that it starts and stops.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::service::{self, Duty, Service, list, spawn};
use super::{Failure, verdict};
use crate::config::{Config, ConfigError, Mode, ProxyConfig};
use crate::engine::Settings;
use crate::model::{BlindSpot, Printable, Reason};
use crate::output::log;
use crate::probe::{self, Probe};
use crate::proxy::Proxy;
use crate::proxy::intercept::{Installer, Kind, Redirect};
use crate::{queue, tls, watcher};

const CLIENT_TLS: &str = "TLS from clients (PEM, PKCS12 or JKS)";
const EXAMPLES: &str = "Examples:
  offsetwatch run --bootstrap kafka:9092                  then point consumers at 127.0.0.1:19092
  offsetwatch run --transparent --intercept-ports 9092    for consumers as they are; needs CAP_NET_ADMIN
  offsetwatch run --route :9093=kafka-1:9092              for a broker that advertises the proxy
  offsetwatch run --bootstrap kafka:9092 --fail-on warning -- ./gradlew test

With --fail-on, the exit status is the first of these that applies:
  2         the usage was wrong, and CMD was not started
  126, 127  CMD could not be started
  CMD's     CMD failed; if a signal ended it, 128 plus the signal's number
  3         there was an incident of that severity or worse, even one that has closed
  1         there is no verdict: no consumer fetched through the proxy, or a blind spot hid traffic
The proxy and the page then take free ports, stdout carries no events, and only warnings are logged. Flags and
variables can change that, but a settings file cannot. Signals go to CMD, and there is no state folder.

Flags and --set win over OFFSETWATCH__SECTION__KEY variables, which win over the file.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Gateway mode: the brokers to bootstrap from; with --transparent, their names for TLS
    #[arg(long, value_name = "HOST:PORT[,...]")]
    bootstrap: Vec<String>,
    /// Route mode: forward one address to one broker, byte for byte; may be repeated
    #[arg(long, value_name = "LISTEN=BROKER")]
    route: Vec<String>,
    /// Transparent mode: take the connections that a firewall rule redirects
    #[arg(long)]
    transparent: bool,
    /// Transparent mode: install that rule, for the brokers' ports. It ends with the process, so that clients go on
    /// direct, unless offsetwatch adds TLS
    #[arg(long, value_name = "PORT[,A-B]")]
    intercept_ports: Vec<String>,
    /// With --intercept-ports: become this user and group, rather than stay root without capabilities. It needs
    /// SETUID and SETGID, and keeps the supplementary groups other than 0
    #[arg(long, value_name = "UID")]
    run_as: Option<String>,
    /// Where clients connect [default: 127.0.0.1:19092]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Gateway mode: one port for each broker [default: the 256 ports after --listen]
    #[arg(long, value_name = "A-B")]
    broker_ports: Option<String>,
    /// Gateway mode: the host that clients are told [default: the address that they connected to]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    #[command(flatten)]
    service: service::Args,
    /// Require TLS, and show this certificate
    #[arg(long, value_name = "FILE", help_heading = CLIENT_TLS)]
    tls_cert: Option<String>,
    /// Its key, unless that is in the same file
    #[arg(long, value_name = "FILE", help_heading = CLIENT_TLS)]
    tls_key: Option<String>,
    /// Require a client certificate that this CA signed
    #[arg(long, value_name = "FILE", help_heading = CLIENT_TLS)]
    tls_client_ca: Option<String>,
    /// Let anyone who reaches a listener beyond loopback use the identity of --broker-cert
    #[arg(long, help_heading = CLIENT_TLS)]
    allow_unverified_clients: bool,
    #[command(flatten)]
    verdict: verdict::Args,
}

impl Args {
    fn load(mut self) -> Result<Config, ConfigError> {
        let switch = |is_on: bool| is_on.then(|| "true".to_owned());
        self.service.variables.extend(self.verdict.defaults());
        self.service.load([
            ("--bootstrap", "proxy.bootstrap", list(self.bootstrap)),
            ("--route", "proxy.routes", list(self.route)),
            ("--transparent", "proxy.transparent", switch(self.transparent)),
            ("--intercept-ports", "proxy.intercept_ports", list(self.intercept_ports)),
            ("--run-as", "proxy.run_as", self.run_as),
            ("--listen", "proxy.listen", self.listen),
            ("--broker-ports", "proxy.broker_ports", self.broker_ports),
            ("--advertise", "proxy.advertise", self.advertise),
            ("--tls-cert", "tls.cert", self.tls_cert),
            ("--tls-key", "tls.key", self.tls_key),
            ("--tls-client-ca", "tls.client_ca", self.tls_client_ca),
            ("--allow-unverified-clients", "proxy.allow_unverified_clients", switch(self.allow_unverified_clients)),
        ])
    }
}

pub fn run(args: Args) -> Result<(), Failure> {
    let (trial, is_every_group_strict) = (args.verdict.trial(), args.verdict.strict);
    let config = args.load()?;
    let (mode, settings) = (config.mode()?, Settings { is_every_group_strict, ..config.engine()? });
    if trial.is_some() && config.history.state_dir.is_some() {
        return Err(ConfigError::new("--fail-on judges one run, and history.state_dir would bring in others").into());
    }
    let installer = redirect(&config).map(Installer::prepare).transpose().map_err(Failure::at_run_time)?;
    let log = log::start(config.log.level);
    let acceptor = tls::Acceptor::load(&config.tls).map_err(ConfigError::new)?;
    let connector = tls::Connector::load(&config.broker_tls).map_err(ConfigError::new)?;
    let duty = if trial.is_some() { Duty::Watching } else { Duty::Forwarding };
    let mut own_connections = duty.own_connections(&config.broker_tls, config.command_config.as_deref())?;
    // The probe is set up for the broker's side of a route, which TLS makes differ from the clients' side.
    if let Mode::Routes(routes) = &mode
        && (acceptor.is_some() || connector.is_some())
    {
        own_connections.own_routes = routes.clone();
    }
    own_connections.warnings.iter().for_each(|warning| tracing::warn!("{}", Printable(warning)));
    // A gateway holds 256 listeners, and two descriptors for each connection.
    _ = rlimit::increase_nofile_limit(u64::MAX);

    // The publisher repeats a request itself, so that each record says how long it has waited.
    let journal = config.journal(&config.proxy.bootstrap.0, Duration::ZERO, duty)?;
    let settings = Settings { exports_runs: journal.is_some() || config.history.state_dir.is_some(), ..settings };
    let mut service = Service::open(&config, &settings, journal.clone())?;
    journal.into_iter().try_for_each(|journal| service.follow_recoveries(journal))?;
    let admin_address = (duty == Duty::Watching).then(|| service.bind_admin()).transpose()?;
    let (clock, coverage) = (service.clock, service.coverage.clone());
    let (sender, receiver) = queue::channel(coverage.clone());
    if let (Err(problem), true) = (own_connections.complete(), settings.is_probing) {
        coverage
            .report(BlindSpot::new(Reason::ProbeFailed, format!("{problem}; the probe waits until it can be read")));
    }
    let mut proxy = Proxy::bind(&config.proxy, mode, (acceptor, connector), sender.clone(), coverage.clone(), clock)
        .map_err(Failure::at_run_time)?;
    own_connections.directory = proxy.directory();
    let stop_probe = CancellationToken::new();
    let (probe, serve_probe) = Probe {
        settings: probe::brisk(own_connections),
        has_own_identity: config.command_config.is_some(),
        shows_client_certificate: config.broker_tls.cert.is_some(),
        interval: settings.probe_interval,
        queue: sender,
        coverage: coverage.clone(),
        clock,
    }
    .open(stop_probe.clone());
    match settings.is_probing {
        true => spawn("probe", serve_probe)?,
        false => {
            drop(serve_probe);
            coverage.probe_is_off("probe.enabled is false");
        }
    }

    let _not_observing = (!config.proxy.observe).then(|| {
        let spot = BlindSpot::new(Reason::NotObserving, "proxy.observe is false, so traffic is only forwarded");
        coverage.report(spot.clone());
        coverage.lapse(&spot)
    });

    let recall = service.history.state_dir.take().map(|folder| folder.open_meanwhile(clock)).transpose()?;
    service.start_engine(probe, move |outputs| {
        watcher::watch(&receiver, recall.map(|wait| wait()), &settings, clock, outputs);
    })?;
    let rules = installer.map(|installer| installer.install(&mut proxy)).transpose().map_err(Failure::at_run_time)?;
    let status = on_runtime(&config.proxy, async {
        let Some((trial, admin_address)) = trial.as_ref().zip(admin_address) else {
            return forward(proxy, &config.proxy, || service.start_admin()).await.map(|()| None);
        };
        let address = proxy.address().ok_or_else(|| Failure::at_run_time("the proxy listens nowhere"))?;
        let connections = proxy.start()?;
        service.start_admin()?;
        trial.hold((address, admin_address), connections).await.map(Some)
    })?;
    drop(rules);
    // The probe and the last connection drop their senders, which ends the engine.
    stop_probe.cancel();
    let views = service.views.clone();
    if trial.is_some() && !service.await_engine(verdict::CATCH_UP_FOR) {
        coverage.report(BlindSpot::new(Reason::QueueFull, "the engine had not caught up by the time of the verdict"));
    }
    service.finish();
    // The verdict has the last word.
    drop(log);
    trial.zip(status).map_or(Ok(()), |(trial, status)| trial.judge(status, &views, &coverage))
}

/// The firewall rules that the process is to install for itself.
fn redirect(Config { proxy, broker_tls, .. }: &Config) -> Option<Redirect> {
    (!proxy.intercept_ports.0.is_empty()).then(|| Redirect {
        ports: proxy.intercept_ports.0.iter().map(|ports| ports.0.clone()).collect(),
        to_port: proxy.listen().port,
        uid: proxy.run_as.map_or_else(|| rustix::process::geteuid().as_raw(), u32::from),
        kind: if broker_tls.is_enabled() { Kind::FailClosed } else { Kind::FailOpen },
    })
}

/// Serves until a signal says to stop. `ready` is called once connections and signals are handled.
async fn forward(
    proxy: Proxy,
    config: &ProxyConfig,
    ready: impl FnOnce() -> Result<(), Failure>,
) -> Result<(), Failure> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let connections = proxy.start()?;
    ready()?;
    tokio::select! {
        _ = interrupt.recv() => return Ok(()),
        _ = terminate.recv() => {}
    }
    // A pod's containers are told to stop together, and the application's last commit is still to come.
    let limit = config.drain_timeout.0;
    tracing::info!("stopping once {} client connection(s) have closed, or in {limit:?}", connections.len());
    connections.close();
    tokio::select! {
        () = connections.wait() => {}
        () = tokio::time::sleep(limit) => tracing::warn!("stopping with {} connection(s) open", connections.len()),
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}

/// Forwarding ends when `work` does.
fn on_runtime<T>(config: &ProxyConfig, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let mut builder = match config.threads.get() {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = builder.worker_threads(config.threads.get()).enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_millis(100));
    outcome
}
