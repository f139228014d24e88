//! Asks how long skipped records will stay in their log. It reads no record: ListOffsets tells their age.

use futures_util::StreamExt;
use jiff::{SignedDuration, Timestamp};

use crate::client::{Client, Error, TopicPartition};
use crate::coverage::{Coverage, Expiry, Wanted};

const KEYS: [&str; 3] = ["cleanup.policy", "retention.ms", "retention.bytes"];
/// Each halves the doubt, so a week's retention is known to under three minutes.
const STEPS: usize = 12;

/// Asks nothing unless somebody is looking at a loss. A failure is shown there, and is no blind spot.
pub async fn ask_expiries(client: Client, coverage: Coverage) {
    if coverage.expiries.is_any_due()
        && let Ok(cluster) = client.metadata(&[]).await
    {
        for wanted in coverage.expiries.take_due(&cluster.cluster_id) {
            coverage.expiries.answer(&wanted, expiry(&client, &wanted).await.map_err(|error| error.to_string()));
        }
    }
}

async fn expiry(client: &Client, wanted: &Wanted) -> Result<Expiry, Error> {
    let topic = &wanted.topic;
    let mut configs = client.topic_configs(std::slice::from_ref(topic), &KEYS).await?;
    let config = configs.remove(topic).unwrap_or_else(|| Err(Error::UnknownTopic(topic.clone())))?;
    let [policy, millis, bytes] = KEYS;
    let policy = config.get::<String>(policy).unwrap_or_default();
    let limit = |key| config.get::<i64>(key).filter(|limit| *limit >= 0 && policy.contains("delete"));
    let has_other_limits = limit(bytes).is_some() || policy.contains("compact");
    let Some(kept) = limit(millis).map(SignedDuration::from_millis) else {
        return Ok(Expiry { at: None, has_other_limits });
    };
    // A segment goes once its newest record is too old, so the first wanted record's time gives the earliest moment.
    let mut late = Timestamp::now();
    let mut early = late.checked_sub(kept).unwrap_or_default().max(Timestamp::UNIX_EPOCH);
    for _ in 0..STEPS {
        let middle = early + late.duration_since(early) / 2;
        *(if is_any_older(client, wanted, middle).await? { &mut late } else { &mut early }) = middle;
    }
    Ok(Expiry { at: early.checked_add(kept).ok(), has_other_limits })
}

async fn is_any_older(client: &Client, wanted: &Wanted, time: Timestamp) -> Result<bool, Error> {
    let place = |partition: &i32| TopicPartition { topic: wanted.topic.clone(), partition: *partition };
    let mut answers = client.offsets_at(wanted.offsets.keys().map(|partition| (place(partition), time)).collect());
    while let Some((place, first_newer)) = answers.next().await {
        if first_newer?.is_none_or(|first| wanted.offsets.get(&place.partition) < Some(&first.offset)) {
            return Ok(true);
        }
    }
    Ok(false)
}
