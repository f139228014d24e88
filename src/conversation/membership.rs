//! Turns the three group protocols into the same two observations: a member is alive, or it is gone.

use std::time::Duration;

use kafka_protocol::ResponseError;

use super::observation::{Departure, Membership, Observation, Rebalance};
use crate::model::{ErrorCode, Name, Row, TopicRef};
use crate::wire::classic_group::{CONSUMER_PROTOCOL, JoinReply, JoinRequest, LeaveRequest, MemberRequest, SyncReply};
use crate::wire::streams_group::{self, Subtopology};
use crate::wire::{Fault, consumer_group};

/// Under the newer protocols the session timeout is the broker's, and never crosses the wire. This is its default.
const BROKER_SESSION_TIMEOUT: Duration = Duration::from_secs(45);

/// The assignors that are known to take all partitions away before each rebalance.
const EAGER_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "RoundRobinAssigner"];

/// Tasks multiply out to partitions, so a small reply could stand for very many.
const MAX_TASK_PARTITIONS: usize = 100_000;

/// A member sends no heartbeat while it waits for the rebalance to finish.
pub fn joining(request: &JoinRequest) -> Option<Observation> {
    let timeout = millis(request.session_timeout_millis) + millis(request.rebalance_timeout_millis);
    let is_known_consumer = &*request.protocol_type == CONSUMER_PROTOCOL && !request.member.is_empty();
    is_known_consumer.then(|| {
        Observation::Membership(Membership {
            timeout: Some(timeout),
            rebalance: Some(Rebalance::Joining),
            ..alive(&request.group, &request.member)
        })
    })
}

pub fn joined(request: &JoinRequest, reply: &JoinReply) -> Option<Observation> {
    if &*request.protocol_type != CONSUMER_PROTOCOL {
        return None;
    }
    let member = if reply.error.is_ok() { &reply.member } else { &request.member };
    let timeout = Some(millis(request.session_timeout_millis));
    let rebalance = reply
        .error
        .is_ok()
        .then(|| Rebalance::Joined { is_eager: EAGER_ASSIGNORS.contains(&&*reply.assignor), members: reply.members });
    let generation = rebalance.map(|_| reply.generation);
    unless_gone(
        reply.error,
        Membership {
            timeout,
            poll_interval: Some(millis(request.rebalance_timeout_millis)),
            generation,
            rebalance,
            ..alive(&request.group, member)
        },
    )
}

/// `protocol_type` is from the JoinGroup before, since old versions of SyncGroup do not repeat it.
pub fn synced(
    request: &MemberRequest,
    reply: &SyncReply,
    protocol_type: Option<&Name>,
) -> Result<Option<Observation>, Fault> {
    let assigned = match reply.protocol_type.as_ref().or(protocol_type) {
        _ if !reply.error.is_ok() => None,
        Some(protocol_type) if &**protocol_type != CONSUMER_PROTOCOL => return Ok(None),
        Some(_) => Some(reply.partitions()?),
        None => reply.partitions().ok(),
    };
    Ok(unless_gone(reply.error, Membership { assigned, ..alive(&request.group, &request.member) }))
}

pub fn heartbeat(request: &MemberRequest, error: ErrorCode) -> Option<Observation> {
    let generation = Some(request.generation).filter(|generation| *generation > 0);
    unless_gone(error, Membership { generation, ..alive(&request.group, &request.member) })
}

pub fn left(request: LeaveRequest) -> impl Iterator<Item = Observation> {
    request.members.into_iter().map(move |(member, reason)| Observation::MemberGone {
        group: request.group.clone(),
        member,
        departure: Departure::Left(reason),
    })
}

pub fn consumer_heartbeat(
    request: consumer_group::Request,
    reply: Option<consumer_group::Reply>,
) -> Option<Observation> {
    if request.epoch < 0 {
        return Some(Observation::MemberGone {
            group: request.group,
            member: request.member,
            departure: Departure::Left(None),
        });
    }
    let reply = reply?;
    let member = reply.member.as_ref().filter(|member| !member.is_empty()).unwrap_or(&request.member);
    let membership = Membership {
        timeout: Some(assumed_timeout(reply.heartbeat_interval_millis)),
        generation: Some(reply.epoch).filter(|epoch| *epoch > 0),
        poll_interval: request.rebalance_timeout_millis.try_into().ok().map(Duration::from_millis),
        assigned: reply.assigned.map(|partitions| partitions.rows),
        owned: request.owned.map(|partitions| partitions.rows),
        ..alive(&request.group, member)
    };
    unless_gone(reply.error, membership)
}

/// `topology` is what this connection has heard of it: a member that changes coordinator does not repeat it.
pub fn streams_heartbeat(
    request: streams_group::Request,
    reply: Option<streams_group::Reply>,
    topology: &[Subtopology],
) -> Option<Observation> {
    if request.epoch < 0 {
        return Some(Observation::MemberGone {
            group: request.group,
            member: request.member,
            departure: Departure::Left(None),
        });
    }
    let reply = reply?;
    let assigned = reply.active_tasks.as_ref().and_then(|tasks| partitions_of(tasks, topology));
    let membership = Membership {
        timeout: Some(assumed_timeout(reply.heartbeat_interval_millis)),
        generation: Some(reply.epoch).filter(|epoch| *epoch > 0),
        is_assignment_unknown: reply.active_tasks.is_some() && assigned.is_none(),
        assigned,
        ..alive(&request.group, &request.member)
    };
    unless_gone(reply.error, membership)
}

fn partitions_of(tasks: &[(Name, Vec<i32>)], topology: &[Subtopology]) -> Option<Vec<Row>> {
    let mut rows = Vec::new();
    for (id, partitions) in tasks {
        let subtopology = topology.iter().find(|known| known.id == *id && !known.has_pattern)?;
        if rows.len() + subtopology.topics.len().saturating_mul(partitions.len()) > MAX_TASK_PARTITIONS {
            return None;
        }
        for topic in &subtopology.topics {
            rows.extend(partitions.iter().map(|&partition| Row {
                topic: TopicRef::Name(topic.clone()),
                partition,
                data: (),
            }));
        }
    }
    Some(rows)
}

fn assumed_timeout(heartbeat_interval_millis: i32) -> Duration {
    BROKER_SESSION_TIMEOUT.max(3 * millis(heartbeat_interval_millis))
}

fn alive(group: &Name, member: &Name) -> Membership {
    Membership { group: group.clone(), member: member.clone(), ..Membership::default() }
}

/// Other errors say nothing about the member.
fn unless_gone(error: ErrorCode, membership: Membership) -> Option<Observation> {
    use ResponseError::*;
    match error.error() {
        None | Some(RebalanceInProgress) => Some(Observation::Membership(membership)),
        Some(UnknownMemberId | IllegalGeneration | FencedInstanceId | FencedMemberEpoch | GroupIdNotFound) => {
            Some(Observation::MemberGone {
                group: membership.group,
                member: membership.member,
                departure: Departure::Evicted(error),
            })
        }
        Some(_) if error.is_coordinator_unavailable() => {
            Some(Observation::CoordinatorUnavailable { group: membership.group })
        }
        Some(_) => None,
    }
}

fn millis(millis: i32) -> Duration {
    Duration::from_millis(u64::try_from(millis).unwrap_or(0))
}
