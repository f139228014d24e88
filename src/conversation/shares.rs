//! Pairs what a share group's member acknowledges with the answer, and notes the records that it is given.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Observation, ShareExchange, Shared};
use crate::model::Row;
use crate::wire::share::{Batch, Reply, Request};

/// `None` for a fetch that only waited.
pub fn exchanged<const IS_FETCH: bool>(
    request: Request<IS_FETCH>,
    reply: Option<Reply<IS_FETCH>>,
) -> Option<Observation> {
    let mut partitions: BTreeMap<Row, Shared> = BTreeMap::new();
    let answer = reply.as_ref().map(|reply| reply.error);
    for row in &request.batches.rows {
        let shared = partitions.entry(row.key()).or_insert_with(|| Shared { answer, ..Shared::default() });
        shared.acknowledged.extend(row.data.iter().flat_map(Batch::ranges));
    }
    let lock = reply.as_ref().map_or(0, |reply| reply.lock_millis.max(0).unsigned_abs());
    for row in reply.into_iter().filter(|reply| reply.error.is_ok()).flat_map(|reply| reply.answers.rows) {
        let shared = partitions.entry(row.key()).or_default();
        (shared.answer, shared.acquired) = (Some(row.data.acknowledge_error), row.data.acquired);
    }
    let partitions = Vec::from_iter(partitions.into_iter().map(|(row, shared)| row.with(shared)));
    let Request { group, is_last, .. } = request;
    let is_news = !group.is_empty() && (is_last || !partitions.is_empty());
    is_news.then(|| {
        Observation::Shared(ShareExchange { group, is_last, lock: Duration::from_millis(lock.into()), partitions })
    })
}
