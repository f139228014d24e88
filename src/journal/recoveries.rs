//! How a sidecar hears that a loss was closed at the hub or at another sidecar.
//!
//! Recoveries share one key, and so one partition. A sidecar reads that only while it has a loss to close.

use std::time::Duration;

use futures_util::StreamExt;
use jiff::{SignedDuration, Timestamp};

use super::backlog::partition_of;
use super::entry::RECOVERY_KEY;
use super::{Content, Entry, Journal};
use crate::client::{Client, Error, Reader, TopicPartition};
use crate::engine::Recovery;
use crate::model::Printable;

/// The pause grows with the age of the newest loss, from the first of these to the second.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(15));
/// The journal's times are a broker's.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_mins(10);

/// `waiting` gives when the oldest and the newest of the losses began that wait to be closed. It never returns.
pub async fn follow(
    journal: Journal,
    waiting: impl Fn() -> Option<(Timestamp, Timestamp)>,
    deliver: impl Fn(Recovery),
) {
    let (client, mut next, mut is_failing) = (journal.client(), None, false);
    loop {
        let Some((oldest, newest)) = waiting() else {
            next = None;
            tokio::time::sleep(PAUSES.0).await;
            continue;
        };
        let since = oldest.checked_sub(CLOCK_MARGIN).unwrap_or(oldest);
        let outcome = read(&journal, &client, since, &mut next, &deliver).await;
        if let (Err(error), false) = (&outcome, is_failing) {
            let error = Printable(&error.to_string()).to_string();
            tracing::warn!("the journal cannot be read, so a loss that is closed elsewhere stays open here: {error}");
        }
        is_failing = outcome.is_err();
        // Where the brokers advertise the proxy, an open connection would keep it from draining.
        client.hang_up();
        let age = Duration::try_from(Timestamp::now().duration_since(newest)).unwrap_or_default();
        tokio::time::sleep(if is_failing { PAUSES.1 } else { (age / 100).clamp(PAUSES.0, PAUSES.1) }).await;
    }
}

/// From `next`, or else from `since`, to the end.
async fn read(
    journal: &Journal,
    client: &Client,
    since: Timestamp,
    next: &mut Option<(TopicPartition, i64)>,
    deliver: &impl Fn(Recovery),
) -> Result<(), Error> {
    let metadata = client.metadata(std::slice::from_ref(&journal.topic)).await?;
    let topic = metadata.topic(&journal.topic)?;
    let at = TopicPartition::new(&journal.topic, partition_of(RECOVERY_KEY, topic.partitions.len() as u32));
    let unanswered = || Error::NoLeader(at.clone());
    let bounds = client.bounds([at.clone()]).next().await.ok_or_else(unanswered)?.1?;
    let known =
        next.take().filter(|(own, offset)| *own == at && (bounds.log_start..=bounds.last_stable).contains(offset));
    let offset = match known {
        Some((_, offset)) => offset,
        None => {
            let first = client.offsets_at([(at.clone(), since)].into()).next().await.ok_or_else(unanswered)?.1?;
            first.map_or(bounds.last_stable, |first| first.offset)
        }
    };
    let (mut reader, (_, offset)) = (Reader::new(client, at.clone(), topic.id), next.insert((at, offset)));
    while *offset < bounds.last_stable {
        let fetched = reader.fetch(*offset).await?;
        let records =
            fetched.batches.iter().filter_map(|batch| batch.records().ok()).flat_map(|it| it.map_while(Result::ok));
        for record in records.filter(|record| record.key.as_deref() == Some(RECOVERY_KEY.as_bytes())) {
            if let Ok(Entry { content: Content::Recovery(recovery), .. }) =
                Entry::parse(&record.value.unwrap_or_default())
            {
                deliver(Recovery::clone(&recovery));
            }
        }
        let Some(further) = fetched.next_offset.filter(|further| further > offset) else { break };
        *offset = further;
    }
    Ok(())
}
