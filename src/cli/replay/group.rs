//! `replay --group`: many ranges as one job, of which one that fails holds up no other.

use std::path::Path;

use crate::cli::Failure;
use crate::client::{Client, Metadata};
use crate::config::ConfigError;
use crate::engine::Range;
use crate::model::Name;
use crate::recovery::replay::{Owed, Replay, Wanted};
use crate::recovery::tell;
use crate::report::words::{count, list, quoted};

/// Says what there is to deliver. Also gives why some of what the group is owed cannot be.
pub async fn prepare(
    client: &Client,
    (group, owed): (&Name, &Owed),
    to_topic: Option<&Name>,
    metadata: &Metadata,
    state_home: Option<&Path>,
) -> Result<(Vec<Replay>, Vec<String>), Failure> {
    if let Some(Err(error)) = to_topic.map(|topic| metadata.topic(topic)) {
        return Err(Failure::at_run_time(format!("--to-topic: {error}")));
    }
    let is_here = |it: &Wanted| it.cluster_id.is_none() || it.cluster_id == metadata.cluster_id;
    let (mut wanted, elsewhere): (Vec<_>, Vec<_>) = owed.of_group(group).into_iter().partition(is_here);
    let mut problems = Vec::new();
    if let Some(other) = elsewhere.first().and_then(|it| it.cluster_id.as_ref()) {
        let words = format!("{group} has skipped records in cluster {other}, which is not that of --bootstrap");
        if wanted.is_empty() { problems.push(words) } else { tell(&format!("Warning: {words}.")) }
    }
    if let Some(target) = to_topic.filter(|target| wanted.iter().any(|it| it.partition.topic == **target)) {
        if owed.copies_in(target, group, metadata).is_empty() {
            return Err(ConfigError::new(super::not_itself(target)).into());
        }
        wanted.retain(|it| it.partition.topic != *target);
        tell(&format!(
            "{group} has skipped copies in {target} itself. --set-start {} takes it back to them.",
            quoted(group)
        ));
    }
    let mut replays = Vec::new();
    for mut wanted in wanted {
        to_topic.into_iter().for_each(|target| owed.note_copies(&mut wanted, target, metadata));
        let is_accepted = wanted.left().iter().all(|range| range.without(&wanted.known.accepted).is_empty());
        let name = format!("{} offsets {} to {}", wanted.partition, wanted.range.start, wanted.range.end);
        match Replay::prepare(client.clone(), wanted, to_topic.cloned(), None, state_home, true).await {
            Ok(replay) => replays.push(replay),
            Err(error) if is_accepted => tell(&format!("{name} were accepted, and cannot be delivered: {error}.")),
            Err(error) => problems.push(format!("{name} cannot be delivered: {error}")),
        }
    }
    describe(group, &replays, to_topic, problems.is_empty());
    Ok((replays, problems))
}

fn describe(group: &Name, replays: &[Replay], to_topic: Option<&Name>, is_all: bool) {
    let pending = Vec::from_iter(replays.iter().filter(|replay| !replay.pending().is_empty()));
    if pending.is_empty() && is_all && !replays.iter().any(Replay::is_too_late) {
        return tell(&format!("Nothing is left to deliver for {group}."));
    }
    let destination = to_topic.map_or("stdout", |topic| topic);
    for same in pending.chunk_by(|a, b| a.source.topic == b.source.topic) {
        let offsets = count(same.iter().map(|replay| Range::total(&replay.pending())).sum::<u64>(), "offset");
        let partitions = count(same.chunk_by(|a, b| a.source == b.source).count(), "partition");
        tell(&format!(
            "{group} has {offsets} to get back on {partitions} of {}, to {destination}.",
            same[0].source.topic
        ));
        let ranges =
            same.iter().flat_map(|it| it.pending().into_iter().map(|range| format!("{} ({range})", it.source)));
        tell(&format!("They are in the log, at {}.", list(ranges)));
        same.iter()
            .filter_map(|replay| replay.outlook.as_ref())
            .max_by_key(|it| it.age)
            .into_iter()
            .for_each(|it| tell(&it.of_originals));
    }
    if let accepted @ 1.. = pending.iter().map(|replay| replay.pending_accepted()).sum::<u64>() {
        tell(&format!(
            "That includes {} whose loss was accepted. To leave them out, use --incident.",
            count(accepted, "offset")
        ));
    }
    pending.iter().find_map(|replay| replay.outlook.as_ref()?.of_copies.as_deref()).into_iter().for_each(tell);
}
