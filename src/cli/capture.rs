//! `offsetwatch capture`: its flags, what it starts for a file and for a pipe, and what it says at the end.

mod driver;
mod input;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use driver::Driver;
use input::Input;
use tokio_util::sync::CancellationToken;

use super::Failure;
use super::printing::note;
use super::service::{self, Duty, Service, list, runtime, spawn};
use super::state_dir::StateDir;
use super::verdict::{self, HEADING, Threshold};
use crate::capture::{Capture, Cluster, Totals};
use crate::client::{self, Client};
use crate::config::{Config, PortRange};
use crate::coverage::Coverage;
use crate::engine::{Settings, Severity};
use crate::model::{HostPort, Printable, Reason, TimeSource, Topic};
use crate::output::log;
use crate::probe::{self, Probe};
use crate::queue;
use crate::report::event::fold;
use crate::report::words::count;

const EXAMPLES: &str = "Examples:
  offsetwatch capture incident.pcap --state-dir incident    then ask that folder, as in `offsetwatch audit`
  tcpdump -i any -U -w - tcp port 9092 | offsetwatch capture -
  mergecap -w - *.pcap | offsetwatch capture -              for rotated files; use zcat for a compressed one

A file is read to its end, by the packets' own times. From a pipe, the page, metrics, webhook, journal and probe
work as in `offsetwatch run`, and an incident shows 3 to 5 seconds after its packets. The probe runs only while
the packets are within 10 seconds of this host's clock.

It reads IPv4 and IPv6 over Ethernet, VLANs, Linux cooked links, BSD loopback or raw IP, but opens no tunnels.
It refuses a state folder whose history is later than the first packet.

The exit status is 1 for damaged input, or results that could not be written. --fail-on works as for `run`.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A pcap or pcapng file, or - for stdin
    file: PathBuf,
    /// The brokers' ports
    #[arg(long, value_delimiter = ',', value_name = "PORT[,A-B]", default_value = "9092")]
    ports: Vec<PortRange>,
    /// Brokers to ask for the names of topics that the capture shows only by id; the probe asks them too
    #[arg(long, value_name = "HOST:PORT[,...]")]
    bootstrap: Vec<String>,
    #[command(flatten)]
    service: service::Args,
    /// Exit with 3 if there was an incident this severe
    #[arg(long, value_name = "SEVERITY", value_parser = verdict::severities(), help_heading = HEADING)]
    fail_on: Option<Severity>,
    /// Kinds of incident or blind spot that do not count, such as position_jump or packet_loss; may be repeated
    #[arg(long, value_name = "KIND[,...]", value_delimiter = ',', value_parser = verdict::allowable())]
    #[arg(hide_possible_values = true, requires = "fail_on", help_heading = HEADING)]
    allow: Vec<String>,
}

pub fn run(Args { file, ports, bootstrap, service, fail_on, allow }: Args) -> Result<(), Failure> {
    let mut config = service.load([("--bootstrap", "proxy.bootstrap", list(bootstrap))])?;
    let (mut input, bootstrap) = (Input::open(&file)?, config.proxy.bootstrap.0.clone());
    let (is_pipe, log) = (input.is_pipe(), log::start(config.log.level));
    if !is_pipe {
        // What is long over should page nobody.
        (config.webhook, config.journal) = Default::default();
    }
    let journal = config.journal(&bootstrap, Duration::ZERO, Duty::Watching)?;
    let settings = settings(&config, is_pipe, journal.is_some())?;
    let own_connections = client::Settings::load(&config.broker_tls, config.command_config.as_deref())?;
    own_connections.warnings.iter().for_each(|warning| tracing::warn!("{}", Printable(warning)));
    let own_connections = probe::brisk(own_connections);
    let cluster = if bootstrap.is_empty() { Cluster::default() } else { ask(&bootstrap, own_connections.clone())? };

    let mut capture = Capture::new(ports.into_iter().map(|ports| ports.0).collect(), cluster);
    let (first, is_live) = driver::begin(&mut input, &mut capture)?;
    let time = TimeSource::of_packets(first);
    time.set(first, Default::default(), is_live);
    let mut service = Service::open_with(Coverage::on(time), &config, &settings, journal.clone())?;
    journal.into_iter().try_for_each(|journal| service.follow_recoveries(journal))?;
    let remembered = service.history.state_dir.take().map(StateDir::open).transpose()?.flatten();
    let (coverage, views, clock) = (service.coverage.clone(), service.views.clone(), service.clock);
    let ((queue, answers), stop_probe) = (queue::channel(coverage.clone()), CancellationToken::new());
    let (probe, serve_probe) = Probe {
        settings: own_connections,
        has_own_identity: config.command_config.is_some(),
        shows_client_certificate: config.broker_tls.cert.is_some(),
        interval: settings.probe_interval,
        queue,
        coverage: coverage.clone(),
        clock,
    }
    .open(stop_probe.clone());
    if settings.is_probing {
        spawn("probe", serve_probe)?;
    } else if is_pipe {
        coverage.probe_is_off("probe.enabled is false");
    }
    if is_pipe {
        service.start_admin()?;
    }
    let unwritten = || coverage.count(Reason::StateDir) + coverage.count(Reason::OutputBlocked);
    let (outputs, unwritten_before) = (service.outputs(probe), unwritten());
    let driver = Driver { outputs: &outputs, settings: &settings, bootstrap: &bootstrap, answers, clock };
    let outcome = driver.run(&mut input, &mut capture, remembered);
    stop_probe.cancel();
    service.finish();
    drop(log);

    let (totals, mut incidents) = (capture.totals(), views.incidents());
    // The state folder's earlier ones are not this capture's.
    incidents.retain(|incident| incident.last_seen >= coverage.since);
    note(&format!(
        "read {} from {:.0} to {:.0}: {} to brokers, {}, {}",
        count(totals.packets as usize, "packet"),
        coverage.since,
        coverage.time.shown(),
        count(totals.connections as usize, "connection"),
        count(incidents.len(), "incident"),
        count(coverage.blind_spots().len(), "blind spot"),
    ));
    if !outcome? {
        note(&format!("{input} ends in the middle of a packet, which is left out"));
    }
    if let Some(link) = totals.unknown_link {
        let problem =
            format!("{input} has packets of link type {link}, which cannot be read; capture with `tcpdump -i any`");
        match totals.connections {
            0 => return Err(Failure::at_run_time(problem)),
            _ => note(&problem),
        }
    }
    if !is_pipe && unwritten() > unwritten_before {
        return Err(Failure::at_run_time("not all that was found could be written; see the blind spots above"));
    }
    let (mut is_read, mut lacks_names) = (false, false);
    views.each_position(|it| {
        (is_read, lacks_names) = (is_read || it.fetched_at.is_some(), lacks_names || it.topic.is_none())
    });
    if lacks_names && bootstrap.is_empty() {
        note(
            "some topics show only by their ids, and their readers may lack a group; --bootstrap can ask for the names",
        );
    }
    let Some(threshold) = fail_on.map(|fail_on| Threshold { fail_on, allow }) else {
        (!is_read).then(|| note(&format!("no consumer was seen: {}", why_no_consumer(totals))));
        return Ok(());
    };
    let mut findings = 0;
    for event in fold(incidents) {
        let excuse = threshold.excuse(&event);
        findings += usize::from(excuse.is_none());
        note(&excuse.unwrap_or_else(|| event.headline()));
    }
    threshold.decide(findings, &views, &coverage, why_no_consumer(totals))
}

fn settings(config: &Config, is_pipe: bool, has_journal: bool) -> Result<Settings, Failure> {
    let (mut settings, has_folder) = (config.engine()?, config.history.state_dir.is_some());
    (settings.exports_runs, settings.is_probing) = (has_journal || has_folder, settings.is_probing && is_pipe);
    if !is_pipe && !has_folder {
        // No process will be left to ask.
        settings.command_flags.retain(|(flag, _)| !["url", "token-file"].contains(flag));
        settings.command_flags.insert(0, ("state-dir", Some("DIR".to_owned())));
    }
    Ok(settings)
}

fn ask(bootstrap: &[HostPort], settings: Arc<client::Settings>) -> Result<Cluster, Failure> {
    let runtime = runtime()?;
    let metadata =
        runtime.block_on(async { Client::connect(bootstrap.to_vec(), settings).await?.all_metadata().await });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    let client::Metadata { cluster_id: id, brokers, topics } = metadata?;
    let topics = topics.into_iter().filter_map(|(name, topic)| {
        let (id, partitions) = topic.ok().and_then(|it| Some((it.id?, it.partitions.len() as u32)))?;
        Some((id, Topic { name, id, partitions }))
    });
    Ok(Cluster { id, has_one_broker: brokers.len() == 1, topics: topics.collect() })
}

fn why_no_consumer(totals: &Totals) -> String {
    match totals.other_ports.iter().max_by_key(|(_, bytes)| **bytes) {
        _ if totals.connections > 0 => "there are connections to brokers, but no fetch could be read".to_owned(),
        Some((port, _)) => format!("most traffic is on port {port}; if that is Kafka's, add --ports {port}"),
        None => "the capture has no TCP traffic".to_owned(),
    }
}
