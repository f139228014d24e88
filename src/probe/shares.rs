//! Where share groups stand, and how often they deliver a record.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;

use crate::client::{Client, Error, TopicPartition};
use crate::engine::{ShareAnswer, ShareOffset};
use crate::model::{Name, Row, TopicRef};

/// Before Kafka 4.3, only the brokers have the setting.
const GROUP_LIMIT: &str = "share.delivery.count.limit";
const BROKER_LIMIT: &str = "group.share.delivery.count.limit";

pub async fn ask(
    client: &Client,
    wanted: BTreeMap<Name, Vec<TopicPartition>>,
    errors: &mut Vec<Error>,
) -> Vec<ShareAnswer> {
    if wanted.is_empty() {
        return Vec::new();
    }
    let groups = Vec::from_iter(wanted.keys().cloned());
    let limits = delivery_limits(client, &groups).await;
    // The ends come first, so that no record which was written meanwhile counts as done with.
    let ends: BTreeMap<_, _> = client.bounds(BTreeSet::from_iter(wanted.values().flatten().cloned())).collect().await;
    let (mut outcomes, mut answers) = (client.share_offsets(groups), Vec::new());
    while let Some((group, outcome)) = outcomes.next().await {
        let Ok(mut stored) = outcome.map_err(|error| errors.push(error)) else { continue };
        let row = |at: &TopicPartition| {
            let stored = stored.remove(at).transpose().map_err(|error| errors.push(error)).ok()?;
            let end = ends.get(at)?.as_ref().ok()?.high_watermark;
            let data = match stored {
                Some(stored) if stored.lag < 0 => return None,
                stored => {
                    stored.map(|it| ShareOffset { start: it.start, done: end.saturating_sub(it.lag).max(it.start) })
                }
            };
            Some(Row { topic: TopicRef::Name(at.topic.clone()), partition: at.partition, data })
        };
        let offsets = wanted.get(&group).into_iter().flatten().filter_map(row).collect();
        answers.push(ShareAnswer { delivery_limit: limits.get(&group).copied(), group, offsets });
    }
    answers
}

/// Without the right to read settings there are none, and the engine says what it assumes.
async fn delivery_limits(client: &Client, groups: &[Name]) -> BTreeMap<Name, i16> {
    let configs = client.group_configs(groups, &[GROUP_LIMIT]).await.unwrap_or_default();
    let mut usual = None;
    if configs.values().any(|config| config.get::<i16>(GROUP_LIMIT).is_none())
        && let Some((node, broker)) = client.metadata(&[]).await.ok().and_then(|mut it| it.brokers.pop_first())
    {
        usual = client.broker_config(node, &broker, &[BROKER_LIMIT]).await.ok().and_then(|it| it.get(BROKER_LIMIT));
    }
    configs.into_iter().filter_map(|(group, config)| Some((group, config.get(GROUP_LIMIT).or(usual)?))).collect()
}
