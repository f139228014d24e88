//! `offsetwatch hub`: its flags, and the threads that it starts and stops.

use std::pin::pin;
use std::sync::mpsc;
use std::time::Duration;

use futures_util::future::select;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Failure;
use super::service::{self, Duty, Service, list, spawn};
use super::state_dir::StateDir;
use crate::client::{self, Client};
use crate::config::ConfigError;
use crate::engine::{Input, Settings};
use crate::hub::{self, Message, Poller};
use crate::journal::Follower;
use crate::model::Printable;
use crate::output::log;
use crate::probe;

/// Parts of the journal and of a poll. Their senders wait for room, since nothing is lost by that.
const MAX_WAITING: usize = 8;
/// Time for a leader of the journal to move.
const RETRY_FOR: Duration = Duration::from_secs(3);

const EXAMPLES: &str = "Examples:
  offsetwatch hub --bootstrap kafka:9092                 polls every group; needs no proxy
  offsetwatch hub --set journal.bootstrap=kafka:9092     reads what the sidecars publish
  offsetwatch hub --bootstrap kafka:9092 --set journal.topic=offsetwatch-journal    both

Flags and --set win over OFFSETWATCH__SECTION__KEY variables, which win over the file.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Poll the commits of every group in this cluster, and the ends of their logs
    #[arg(long, value_name = "HOST:PORT[,...]")]
    bootstrap: Vec<String>,
    #[command(flatten)]
    service: service::Args,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let config = args.service.load([("--bootstrap", "hub.bootstrap", list(args.bootstrap))])?;
    let (mut settings, brokers) = (config.hub()?, config.hub.bootstrap.0.clone());
    settings.engine.budget = config.budget(true);
    let _log = log::start(config.log.level);
    let journal = config.journal(&brokers, RETRY_FOR, Duty::Watching)?;
    let polling = brokers.first().map(ToString::to_string).filter(|_| settings.engine.is_probing);
    if journal.is_none() && polling.is_none() {
        let to_poll = if brokers.is_empty() { "give --bootstrap HOST:PORT" } else { "leave probe.enabled on" };
        let problem =
            format!("nothing to watch: {to_poll} to poll a cluster, or set journal.bootstrap to read a journal");
        return Err(ConfigError::new(problem).into());
    }
    let own_connections = client::Settings::load(&config.broker_tls, config.command_config.as_deref())?;
    own_connections.warnings.iter().for_each(|warning| tracing::warn!("{}", Printable(warning)));

    let mut service = Service::open(&config, &Settings { is_hub: true, ..settings.engine.clone() }, journal.clone())?;
    service.bind_admin()?;
    let remembered = service.history.state_dir.take().map(StateDir::open).transpose()?.flatten();
    let remembered = remembered.unwrap_or(Input::Remembered { positions: Vec::new(), incidents: Vec::new() });
    let (coverage, clock, views) = (service.coverage.clone(), service.clock, service.views.clone());
    let (stop, started) = (CancellationToken::new(), CancellationToken::new());
    let (sender, messages) = mpsc::sync_channel(MAX_WAITING);
    let has_journal = journal.is_some();
    coverage.fleet.set_instances(Vec::new());
    if let Some(journal) = journal {
        let sender = sender.clone();
        let deliver = move |some: Vec<_>| _ = sender.send(some.into_iter().map(Message::Journal).collect());
        let follower = Follower::new(journal, settings.look_back, coverage.clone(), deliver);
        serve("journal", &stop, async || follower.run().await)?;
    }
    if let Some(broker) = polling {
        let (client, started) = (Client::new(brokers, probe::brisk(own_connections)), started.clone());
        let (sender, settings) = (sender.clone(), settings.clone());
        let deliver = move |message| _ = sender.send(vec![message]);
        let poller = Poller { client, broker: broker.into(), settings, views, coverage, clock, started, deliver };
        serve("poller", &stop, async || poller.run().await)?;
    } else {
        coverage.probe_is_off(if brokers.is_empty() { "--bootstrap is not given" } else { "probe.enabled is false" });
    }
    drop(sender);

    let runtime = service::runtime()?;
    let (mut terminate, mut interrupt) = {
        let _context = runtime.enter();
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
    };
    spawn("signals", move || {
        runtime.block_on(select(pin!(terminate.recv()), pin!(interrupt.recv())));
        // The follower and the poller drop their senders, which ends the engine.
        stop.cancel();
    })?;
    service.start_admin()?;
    // On this thread, because glibc gives no other the memory that reading the state folder took.
    hub::drive(&messages, &settings, remembered, has_journal, started, &service.outputs(probe::Inbox::closed()));
    service.finish();
    Ok(())
}

fn serve(name: &str, stop: &CancellationToken, work: impl AsyncFnOnce() + Send + 'static) -> Result<(), Failure> {
    let (runtime, stop) = (service::runtime()?, stop.clone());
    spawn(name, move || {
        runtime.block_on(stop.run_until_cancelled(work()));
        runtime.shutdown_background();
    })
}
