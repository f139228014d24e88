//! Joins the questions about offsets with their answers.

use std::collections::HashMap;

use kafka_protocol::ResponseError::UnstableOffsetCommit;

use super::observation::{Attempt, Commit, EpochEnd, Listed, ListedAs, Observation, StoredOffsets};
use crate::model::{Committed, ErrorCode, Row, Time};
use crate::wire::transaction::{EndRequest, Transaction};
use crate::wire::{deletion, leader_epoch, list_offsets, offset_commit, offset_fetch};

pub fn listed(request: &list_offsets::Request, reply: &list_offsets::Reply) -> Option<Observation> {
    let timestamps = by_partition(&request.timestamps.rows);
    let listed = reply.answers.rows.iter().filter(|row| row.data.error.is_ok()).filter_map(|row| {
        let what = match **timestamps.get(&row.key())? {
            list_offsets::EARLIEST => ListedAs::LogStart,
            list_offsets::LATEST if request.read_committed => ListedAs::LastStable,
            list_offsets::LATEST => ListedAs::HighWatermark,
            _ => ListedAs::Other,
        };
        Some(row.with(Listed { what, offset: row.data.offset? }))
    });
    (!request.from_replica).then(|| Observation::OffsetsListed(listed.collect()))
}

/// An attempt that has no entry in `errors` went unanswered.
pub fn commit(
    requested_at: Time,
    request: offset_commit::Request,
    transaction: Option<Transaction>,
    errors: &[Row<ErrorCode>],
) -> Observation {
    let errors = by_partition(errors);
    let attempt = |row: &Row<Committed>| {
        row.with(Attempt { committed: row.data.clone(), answer: errors.get(&row.key()).map(|e| **e) })
    };
    Observation::Commit(Commit {
        attempts: request.offsets.rows.iter().map(attempt).collect(),
        member: request.generation.is_some_and(|generation| generation >= 0).then_some(request.member),
        group: request.group,
        generation: request.generation.filter(|generation| *generation > 0),
        retention: request.retention_millis.map(std::time::Duration::from_millis),
        transaction,
        requested_at,
    })
}

/// A commit without a good answer is still open, since the producer may retry it. After an abort
/// was asked for, the producer can never commit.
pub fn transaction_ended(request: EndRequest, error: Option<ErrorCode>) -> Option<Observation> {
    let EndRequest { transaction, commits } = request;
    (!commits || error.is_some_and(ErrorCode::is_ok))
        .then_some(Observation::TransactionEnded { transaction, is_committed: commits })
}

pub fn fetched(requested_at: Time, request: &offset_fetch::Request, reply: offset_fetch::Reply) -> Vec<Observation> {
    let questions: HashMap<_, _> = request.groups.iter().map(|question| (&question.group, question)).collect();
    let answers = reply.groups.into_iter().filter(|answer| answer.error.is_ok());
    let observation = |answer: offset_fetch::GroupAnswer| {
        let question = match &answer.group {
            Some(group) => *questions.get(group)?,
            None => request.groups.first()?,
        };
        let stored = answer.offsets.rows.iter().filter(|row| row.data.error.is_ok());
        Some(Observation::OffsetsFetched(StoredOffsets {
            group: question.group.clone(),
            requested_at,
            names_partitions: question.names_partitions,
            unstable: answer
                .offsets
                .rows
                .iter()
                .filter(|row| row.data.error.error() == Some(UnstableOffsetCommit))
                .map(Row::key)
                .collect(),
            offsets: stored
                .map(|row| row.with(Some(row.data.committed.clone()).filter(|stored| stored.offset >= 0)))
                .collect(),
        }))
    };
    answers.filter_map(observation).collect()
}

pub fn epochs_ended(request: &leader_epoch::Request, reply: &leader_epoch::Reply) -> Option<Observation> {
    let epochs = by_partition(&request.epochs.rows);
    let ends = reply.ends.rows.iter().filter(|row| row.data.error.is_ok());
    let ends =
        ends.filter_map(|row| Some(row.with(EpochEnd { epoch: **epochs.get(&row.key())?, end: row.data.offset? })));
    (!request.from_replica).then(|| Observation::EpochsEnded(ends.collect()))
}

pub fn groups_deleted(reply: deletion::GroupsReply) -> Vec<Observation> {
    let deleted = reply.results.into_iter().filter(|(_, error)| error.is_ok());
    deleted.map(|(group, _)| Observation::OffsetsDeleted { group, partitions: None }).collect()
}

pub fn deleted(request: deletion::OffsetsRequest, reply: &deletion::OffsetsReply) -> Option<Observation> {
    let partitions = reply.errors.rows.iter().filter(|row| row.data.is_ok()).map(Row::key).collect();
    reply.error.is_ok().then_some(Observation::OffsetsDeleted { group: request.group, partitions: Some(partitions) })
}

pub fn records_deleted(reply: &deletion::RecordsReply) -> Observation {
    let deleted = reply.starts.rows.iter().filter(|row| row.data.1.is_ok());
    Observation::RecordsDeleted(deleted.map(|row| row.with(row.data.0)).collect())
}

/// Replies need not keep the order of their requests.
fn by_partition<T>(rows: &[Row<T>]) -> HashMap<Row, &T> {
    rows.iter().map(|row| (row.key(), &row.data)).collect()
}
