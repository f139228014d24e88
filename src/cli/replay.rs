//! `offsetwatch replay`: its flags, its signals and its exit status.

mod choice;

use std::path::PathBuf;

use choice::Choice;
use clap::builder::NonEmptyStringValueParser;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Failure;
use super::brokers::Cluster;
use crate::config::ConfigError;
use crate::model::Name;
use crate::recovery::replay::{self, Delivery, Replay, Wanted};
use crate::recovery::tell;
use crate::report::words::count;

const EXAMPLES: &str = "Examples:
  offsetwatch replay --incident 583d349f0ef8 --state-dir /var/lib/offsetwatch --bootstrap kafka:9092
  offsetwatch replay --topic orders --partition 0 --from 400 --to 1000 --bootstrap kafka:9092 \\
      --to-topic orders-retry --execute

The exit status is 3 if it delivered what was left, but retention had deleted part of the range,
or the target has deleted copies.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An existing topic to write the records to [default: stdout, as JSON lines]
    #[arg(long, value_name = "TOPIC", value_parser = NonEmptyStringValueParser::new())]
    to_topic: Option<String>,
    /// Deliver the records; without this, it only says what it would deliver
    // Advice comes with --execute, and people add it again after --to-topic.
    #[arg(long, overrides_with = "execute")]
    execute: bool,
    /// Start at this offset [default: where the same replay to a topic last stopped]
    #[arg(long, value_name = "OFFSET")]
    resume_from: Option<i64>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    cluster: Cluster,
}

pub fn run(Args { to_topic, execute, resume_from, choice, cluster }: Args) -> Result<(), Failure> {
    let (wanted, to_topic) = (choice.wanted()?, to_topic.map(Name::from));
    if resume_from.is_some() && wanted.len() > 1 {
        return Err(ConfigError::new("--resume-from is an offset in one range; give only its --incident").into());
    }
    wanted.iter().try_for_each(|wanted| check(wanted, to_topic.as_ref(), resume_from)).map_err(ConfigError::new)?;
    cluster.with_client(async |client| {
        // All are checked before any is delivered.
        let (mut replays, state_home) = (Vec::new(), state_home());
        for wanted in wanted {
            replays.push(
                Replay::prepare(client.clone(), wanted, to_topic.clone(), resume_from, state_home.as_deref()).await?,
            );
        }
        if replays.iter().all(Replay::is_too_late) {
            return Err(Failure::at_run_time("nothing of the range is left in the log"));
        }
        if execute {
            return judge(until_signalled(replays).await?);
        }
        for replay in &replays {
            replay.doubt().await?.iter().for_each(|doubt| tell(&format!("Warning: {doubt}.")));
        }
        tell("Nothing was delivered. Add --execute to do that.");
        Ok(())
    })
}

fn judge(deliveries: Vec<Delivery>) -> Result<(), Failure> {
    let total = |part: fn(&Delivery) -> u64| deliveries.iter().map(part).sum::<u64>();
    let (records, deleted) = (total(|each| each.records), total(|each| each.deleted));
    if deliveries.len() > 1 {
        tell(&format!("In all, {} from {}.", count(records, "record"), count(deliveries.len(), "range")));
    }
    let deleted = (deleted > 0).then(|| format!("{} of the range had been deleted", count(deleted, "offset")));
    let problems = Vec::from_iter(deleted.into_iter().chain(deliveries.into_iter().filter_map(|each| each.doubt)));
    if problems.is_empty() { Ok(()) } else { Err(Failure::Found(problems.join("; "))) }
}

fn check(
    Wanted { partition, range, .. }: &Wanted,
    to_topic: Option<&Name>,
    resume_from: Option<i64>,
) -> Result<(), String> {
    match resume_from {
        _ if range.is_empty() => {
            Err("--to must be above --from: it is the offset after the last one wanted".to_owned())
        }
        _ if to_topic == Some(&partition.topic) => Err(format!(
            "--to-topic must not be {} itself: every other group would get the records twice",
            partition.topic
        )),
        Some(offset) if !(range.start..=range.end).contains(&offset) => {
            Err(format!("--resume-from {offset} is outside the range, {} to {}", range.start, range.end))
        }
        _ => Ok(()),
    }
}

/// The first signal lets the batch under way finish, so that nothing is written twice later. A second does not.
async fn until_signalled(replays: Vec<Replay>) -> Result<Vec<Delivery>, Failure> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let mut delivery =
        std::pin::pin!(stream::iter(replays).then(|replay| replay.execute(&stop)).try_collect::<Vec<_>>());
    loop {
        tokio::select! {
            outcome = &mut delivery => return Ok(outcome?),
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        if stop.is_cancelled() {
            return Err(Failure::at_run_time("interrupted in the middle of a batch, which may be delivered twice"));
        }
        tell("Stopping after the batch under way.");
        stop.cancel();
    }
}

fn state_home() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    given.or_else(|| Some(std::env::home_dir()?.join(".local/state")))
}

impl From<replay::Error> for Failure {
    fn from(error: replay::Error) -> Self {
        Self::at_run_time(error)
    }
}
