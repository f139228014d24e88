//! The words for a commit that failed, which follow from its error.

use kafka_protocol::ResponseError::*;

use super::Telling;
use crate::engine::incident::Severity;
use crate::engine::ledger::Failure;

const PASSES: &str = "Nothing to do: this is normal in a rebalance or a broker restart. It turns critical if it lasts.";

pub fn error_name(failure: &Failure) -> String {
    failure.error.map_or_else(|| "NO_RESPONSE".to_owned(), |code| code.to_string())
}

/// The cause's name, what happened, and what to do.
pub fn explain(failure: &Failure) -> (&'static str, &'static str, &'static str) {
    let Some(code) = failure.error else { return ("no_response", "the connection closed before the answer", PASSES) };
    match code.error() {
        _ if failure.is_session_lost() => ("session_lost", "its session with the partition's leader had ended", PASSES),
        // CONCURRENT_TRANSACTIONS is routine, while the markers of the transaction before are written.
        Some(
            RequestTimedOut
            | CoordinatorLoadInProgress
            | CoordinatorNotAvailable
            | NotCoordinator
            | ConcurrentTransactions,
        ) => ("coordinator_unavailable", "its coordinator was moving or not ready", PASSES),
        Some(UnknownMemberId) if !failure.is_by_member => (
            "not_a_member",
            "the group has members and the committer is not one",
            "A consumer that uses assign(), or a tool that resets offsets, can commit only while the group is empty. Give it a group of its own, or stop the members first.",
        ),
        Some(UnknownMemberId) => ("rebalance", "the member had been expelled from the group", PASSES),
        Some(IllegalGeneration | RebalanceInProgress | StaleMemberEpoch) => {
            ("rebalance", "the group was rebalancing", PASSES)
        }
        Some(InvalidRecordState) => (
            "lock_expired",
            "the member no longer held those records",
            "They are delivered again, until their attempts are used up. Acknowledge sooner, or raise share.record.lock.duration.ms for the group.",
        ),
        Some(FencedInstanceId) => (
            "fenced",
            "another consumer has taken its instance id",
            "Two consumers share a group.instance.id. Give each its own, and restart the fenced one.",
        ),
        Some(InvalidProducerEpoch | ProducerFenced) => (
            "producer_fenced",
            "its transaction had timed out or been taken over",
            "Look for a second producer with this transactional.id, or a transaction that outlasts transaction.timeout.ms.",
        ),
        Some(OffsetMetadataTooLarge | InvalidCommitOffsetSize) => (
            "too_large",
            "the commit was too large",
            "Commit less metadata, or raise offset.metadata.max.bytes on the brokers (4096 by default).",
        ),
        Some(TopicAuthorizationFailed | GroupAuthorizationFailed | TransactionalIdAuthorizationFailed) => (
            "not_authorized",
            "the client is not allowed to",
            "Grant the client's principal Read on the group and the topic, and Write on any transactional id.",
        ),
        Some(UnknownTopicOrPartition | UnknownTopicId) => (
            "unknown_topic",
            "the coordinator does not know the partition",
            "Check whether the topic was deleted or created anew, then restart the consumer.",
        ),
        _ => ("other", "the coordinator refused it", "Look for this error in the log of the group's coordinator."),
    }
}

pub fn tell(telling: &Telling, failure: &Failure) -> (String, Vec<String>) {
    let ((cause, why, usual), place, offset) = (explain(failure), telling.place(), failure.offset);
    let has_lasted = telling.found.severity == Severity::Critical;
    let verb = if failure.is_acknowledgement { "acknowledge" } else { "commit" };
    let what = match failure.error {
        _ if has_lasted => format!(
            "failed for {} s to {verb} {place}, last at offset {offset}",
            failure.at.since(failure.since).as_secs()
        ),
        None => format!("may have failed to {verb} offset {offset} of {place}"),
        Some(_) => format!("could not {verb} offset {offset} of {place}"),
    };
    let advice = match cause {
        "not_a_member" => format!("{usual} To list them: `{}`.", telling.advice.members(telling.incident)),
        "rebalance" if failure.error.and_then(|code| code.error()) == Some(UnknownMemberId) => telling.on_expulsion(),
        "rebalance" if has_lasted => "The group keeps rebalancing. Look for a member that crashes, or that takes too long between polls.".to_owned(),
        "coordinator_unavailable" | "no_response" if has_lasted => {
            "This is longer than a broker restart takes. Check that every partition of __consumer_offsets has a leader and \
             enough in-sync replicas, and that the coordinator can be reached."
                .to_owned()
        }
        _ => usual.to_owned(),
    };
    (
        format!("{} {what}, because {why} ({}){}.", telling.reader(), error_name(failure), telling.risk("repeat")),
        vec![advice],
    )
}
