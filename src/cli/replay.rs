//! `offsetwatch replay`: its flags, its signals and its exit status.

mod choice;
mod group;

use std::path::PathBuf;

use choice::{Choice, Chosen};
use clap::builder::NonEmptyStringValueParser;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Failure;
use super::brokers::Cluster;
use crate::client::{Client, Metadata};
use crate::config::ConfigError;
use crate::engine::Range;
use crate::model::Name;
use crate::recovery::replay::reporter::Reporter;
use crate::recovery::replay::{self, Delivery, Job, Meter, Owed, Replay, Starts, Wanted};
use crate::recovery::tell;
use crate::report::words::{count, list};

const EXAMPLES: &str = "Examples:
  offsetwatch replay --group billing --bootstrap kafka:9092 --to-topic orders-retry --execute
  offsetwatch replay --incident 583d349f0ef8 --state-dir /var/lib/offsetwatch --bootstrap kafka:9092
  offsetwatch replay --topic orders --partition 0 --from 400 --to 1000 --bootstrap kafka:9092 \\
      --to-topic orders-retry --execute

--group includes notes and accepted losses, but not what preceded a new group's first start.
You need --resume-from to continue on stdout, to copy again what the target has deleted, and for a re-created
topic before Kafka 2.8.

A replay waits 30 seconds for an open transaction, and waits out quotas. If the target refuses a record as too
large, it tries once more with the strongest compression. It refuses records above 32 MiB, and batches from
before Kafka 0.11.

Exit status:
  0  all is delivered, by this run or an earlier one, apart from what was accepted or deleted before the loss
  1  retention has taken all that was left, a range could not be delivered, or the copies could not be reported
  3  part of a range was already deleted, or the target has deleted copies or is too small to keep them";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An existing topic, other than the source, to write the records to [default: stdout, as JSON lines]
    #[arg(long, value_name = "TOPIC", value_parser = NonEmptyStringValueParser::new())]
    to_topic: Option<String>,
    /// Deliver the records; without this, it only says what it would deliver
    // Advice comes with --execute, and people add it again after --to-topic.
    #[arg(long, overrides_with = "execute")]
    execute: bool,
    /// Have this stopped group start at the copies, wherever it has no offset in --to-topic or has skipped them
    #[arg(long, value_name = "GROUP", requires = "to_topic", value_parser = NonEmptyStringValueParser::new())]
    set_start: Option<String>,
    /// Start at this offset [default: where the same replay to a topic last stopped]
    #[arg(long, value_name = "OFFSET")]
    resume_from: Option<i64>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    cluster: Cluster,
}

/// The flags, and what the source knows.
struct Command {
    to_topic: Option<Name>,
    execute: bool,
    set_start: Option<Name>,
    resume_from: Option<i64>,
    owed: Owed,
    reporter: Option<Reporter>,
}

pub fn run(Args { to_topic, execute, set_start, resume_from, choice, cluster }: Args) -> Result<(), Failure> {
    let (to_topic, set_start) = (to_topic.map(Name::from), set_start.map(Name::from));
    let (chosen, owed, reporter) = choice.open(execute && to_topic.is_some())?;
    let command = Command { to_topic, execute, set_start, resume_from, owed, reporter };
    let outcome =
        command.check(&chosen).and_then(|()| cluster.with_client(async |client| command.run(&client, chosen).await));
    match command.reporter.map(Reporter::finish) {
        Some(Err(error)) => {
            outcome.err().into_iter().for_each(|failure| tell(&format!("offsetwatch: {failure}")));
            let advice = "repeat the command on this machine, which then only reports them";
            Err(Failure::at_run_time(format!("the source may not know of all copies: {error}; {advice}")))
        }
        _ => outcome,
    }
}

impl Command {
    fn check(&self, chosen: &Chosen) -> Result<(), Failure> {
        let Chosen::Ranges(wanted) = chosen else { return Ok(()) };
        if self.resume_from.is_some() && wanted.len() > 1 {
            return Err(ConfigError::new("--resume-from is an offset in one range; give only its --incident").into());
        }
        let check = |wanted| check(wanted, self.to_topic.as_ref(), self.resume_from);
        Ok(wanted.iter().try_for_each(check).map_err(ConfigError::new)?)
    }

    async fn run(&self, client: &Client, chosen: Chosen) -> Result<(), Failure> {
        let (to_topic, state_home) = (self.to_topic.as_ref(), state_home());
        let metadata = client.metadata(self.to_topic.as_slice()).await?;
        // All are checked before any is delivered.
        let (group, (replays, mut problems)) = match chosen {
            Chosen::Group(name) => {
                let prepared =
                    group::prepare(client, (&name, &self.owed), to_topic, &metadata, state_home.as_deref()).await?;
                (Some(name), prepared)
            }
            Chosen::Ranges(all) => {
                let mut replays = Vec::new();
                for mut wanted in all {
                    to_topic.into_iter().for_each(|target| self.owed.note_copies(&mut wanted, target, &metadata));
                    let (client, to_topic) = (client.clone(), to_topic.cloned());
                    replays.push(
                        Replay::prepare(client, wanted, to_topic, self.resume_from, state_home.as_deref(), false)
                            .await?,
                    );
                }
                (None, (replays, Vec::new()))
            }
        };
        let starts = self.starts(client, &replays, group.as_ref(), &metadata).await?;
        if !replays.is_empty() && replays.iter().all(Replay::is_too_late) {
            let of_group = "the rest is no longer in the log; `offsetwatch accept` closes its loss";
            problems
                .push(if group.is_some() { of_group } else { "nothing of the range is left in the log" }.to_owned());
        }
        let has_work = replays.iter().any(|replay| !replay.pending().is_empty());
        let (mut deliveries, is_group) = (Vec::new(), group.is_some());
        if self.execute {
            deliveries = self.deliver(replays, is_group.then_some(&mut problems)).await?;
        } else {
            for replay in &replays {
                replay.doubt().await?.iter().for_each(|doubt| tell(&format!("Warning: {doubt}.")));
            }
        }
        if let Some(starts) = starts.filter(|_| self.execute || self.set_start.is_none()) {
            starts.readers(client).await.iter().for_each(|line| tell(line));
        }
        if !self.execute && (has_work || (!is_group && problems.is_empty())) {
            tell("Nothing was delivered. Add --execute to do that.");
        }
        if problems.is_empty() { judge(deliveries) } else { Err(Failure::at_run_time(list(problems))) }
    }

    /// Carries out `--set-start`. That comes first, so that the group is safe whenever it starts.
    async fn starts(
        &self,
        client: &Client,
        replays: &[Replay],
        group: Option<&Name>,
        metadata: &Metadata,
    ) -> Result<Option<Starts>, Failure> {
        let Some(target) = &self.to_topic else { return Ok(None) };
        let earlier = group.into_iter().flat_map(|group| self.owed.copies_in(target, group, metadata));
        let copies = earlier
            .map(|(partition, first)| (partition, Some(first)))
            .chain(replays.iter().filter_map(Replay::destination));
        let starts = Starts::find(client, target.clone(), copies).await?;
        if let Some(reader) = &self.set_start {
            let skipped = self.owed.first_skipped(reader, target, metadata);
            tell(&starts.set(client, reader, &skipped, self.execute).await?);
        }
        Ok(Some(starts))
    }

    /// With `problems`, a range that fails is noted there, and the next is begun.
    async fn deliver(
        &self,
        replays: Vec<Replay>,
        mut problems: Option<&mut Vec<String>>,
    ) -> Result<Vec<Delivery>, Failure> {
        let (stop, is_group) = (CancellationToken::new(), problems.is_some());
        let pending =
            Vec::from_iter(replays.iter().map(|replay| Range::total(&replay.pending())).filter(|offsets| *offsets > 0));
        let meter = Meter::new(pending.iter().sum(), self.to_topic.is_none());
        let (mut job, ranges) = (Job { stop: &stop, meter, reporter: self.reporter.as_ref() }, replays.len());
        let mut deliveries = Vec::new();
        let all = async {
            for replay in replays {
                match (replay.execute(&mut job).await, &mut problems) {
                    (Ok(delivery), _) => deliveries.push(delivery),
                    (Err(error), Some(problems))
                        if !stop.is_cancelled() && !matches!(error, replay::Error::TakenOver) =>
                    {
                        problems.push(error.to_string())
                    }
                    (Err(error), Some(_)) => {
                        return Err(Failure::at_run_time(format!("{error}; the same command goes on from there")));
                    }
                    (Err(error), None) => return Err(error.into()),
                }
            }
            Ok(())
        };
        let outcome = until_signalled(all, &stop).await;
        let records = count(job.meter.records, "record");
        match is_group {
            true if !pending.is_empty() => tell(&format!("Delivered {records} in all.")),
            false if ranges > 1 && outcome.is_ok() => {
                tell(&format!("In all, {records} from {}.", count(ranges, "range")))
            }
            _ => {}
        }
        outcome.map(|()| deliveries)
    }
}

fn judge(deliveries: Vec<Delivery>) -> Result<(), Failure> {
    let deleted: u64 = deliveries.iter().map(|each| each.deleted).sum();
    let deleted = (deleted > 0).then(|| format!("{} of the range had been deleted", count(deleted, "offset")));
    let problems = Vec::from_iter(deleted.into_iter().chain(deliveries.into_iter().filter_map(|each| each.doubt)));
    if problems.is_empty() { Ok(()) } else { Err(Failure::Found(problems.join("; "))) }
}

fn not_itself(topic: &str) -> String {
    format!("--to-topic must not be {topic} itself: every other group would get the records twice")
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
        _ if to_topic == Some(&partition.topic) => Err(not_itself(&partition.topic)),
        Some(offset) if !(range.start..=range.end).contains(&offset) => {
            Err(format!("--resume-from {offset} is outside the range, {} to {}", range.start, range.end))
        }
        _ => Ok(()),
    }
}

/// The first signal lets the batch under way finish, so that nothing is written twice later. A second does not.
async fn until_signalled(
    delivery: impl Future<Output = Result<(), Failure>>,
    stop: &CancellationToken,
) -> Result<(), Failure> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut delivery = std::pin::pin!(delivery);
    loop {
        tokio::select! {
            outcome = &mut delivery => return outcome,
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
