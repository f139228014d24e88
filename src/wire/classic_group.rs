//! Membership under the classic protocol: JoinGroup, SyncGroup, Heartbeat and LeaveGroup.
//!
//! Traps: Kafka Connect and others use the same four APIs, and only the protocol type `consumer` holds
//! partitions. An assignment is a structure of its own inside a bytes field, and may be empty.

use kafka_protocol::messages::ApiKey;

use super::layout::*;
use super::partitions::{Partitions, current};
use super::{Api, Fault, Walker};
use crate::model::{ErrorCode, Name, Row};

pub static JOIN: Api = Api { key: ApiKey::JoinGroup as i16, name: "JoinGroup", versions: 0..=9, flexible_since: 6 };
pub static SYNC: Api = Api { key: ApiKey::SyncGroup as i16, name: "SyncGroup", versions: 0..=5, flexible_since: 4 };
pub static HEARTBEAT: Api =
    Api { key: ApiKey::Heartbeat as i16, name: "Heartbeat", versions: 0..=4, flexible_since: 4 };
pub static LEAVE: Api = Api { key: ApiKey::LeaveGroup as i16, name: "LeaveGroup", versions: 0..=5, flexible_since: 4 };

pub const CONSUMER_PROTOCOL: &str = "consumer";

#[derive(Debug, Default)]
pub struct JoinRequest {
    pub group: Name,
    pub session_timeout_millis: i32,
    pub rebalance_timeout_millis: i32,
    pub member: Name,
    pub protocol_type: Name,
}

impl Message for JoinRequest {
    const LAYOUT: Layout<Self> = &[
        text(|m, group| m.group = group),
        // In version 0 it stands for both.
        int32(|m, millis| (m.session_timeout_millis, m.rebalance_timeout_millis) = (millis, millis)),
        since(1, int32(|m, millis| m.rebalance_timeout_millis = millis)),
        text(|m, member| m.member = member),
        since(5, skip_text()), // group instance id
        text(|m, protocol_type| m.protocol_type = protocol_type),
        stop(),
    ];
}

#[derive(Debug, Default)]
pub struct JoinReply {
    pub error: ErrorCode,
    pub generation: i32,
    pub assignor: Name,
    pub member: Name,
    /// Only the group's leader is told of them.
    pub members: u16,
}

impl Message for JoinReply {
    const LAYOUT: Layout<Self> = &[
        since(2, skip(4)), // throttle time
        int16(|m, code| m.error = ErrorCode(code)),
        int32(|m, generation| m.generation = generation),
        since(7, skip_text()), // protocol type
        text(|m, assignor| m.assignor = assignor),
        skip_text(),       // leader
        since(9, skip(1)), // skip assignment
        text(|m, member| m.member = member),
        array(&[
            mark(|m, _| m.members = m.members.saturating_add(1)),
            skip_text(),           // member id
            since(5, skip_text()), // group instance id
            skip_bytes(),          // subscription
            tags(),
        ]),
        stop(),
    ];
}

/// How SyncGroup and Heartbeat requests both start.
#[derive(Debug, Default)]
pub struct MemberRequest {
    pub group: Name,
    pub generation: i32,
    pub member: Name,
}

impl Message for MemberRequest {
    const LAYOUT: Layout<Self> = &[
        text(|m, group| m.group = group),
        int32(|m, generation| m.generation = generation),
        text(|m, member| m.member = member),
        stop(),
    ];
}

#[derive(Debug, Default)]
pub struct SyncReply {
    pub error: ErrorCode,
    pub protocol_type: Option<Name>,
    assignment: Vec<u8>,
}

impl Message for SyncReply {
    const LAYOUT: Layout<Self> = &[
        since(1, skip(4)), // throttle time
        int16(|m, code| m.error = ErrorCode(code)),
        since(5, text(|m, protocol_type| m.protocol_type = Some(protocol_type))),
        since(5, skip_text()), // protocol name
        bytes(|m, assignment| m.assignment = assignment),
        tags(),
    ];
}

impl SyncReply {
    pub fn partitions(&self) -> Result<Vec<Row>, Fault> {
        assigned_partitions(&self.assignment)
    }
}

/// Reads an assignment as a consumer's.
pub fn assigned_partitions(mut assignment: &[u8]) -> Result<Vec<Row>, Fault> {
    if assignment.is_empty() {
        return Ok(Vec::new());
    }
    let mut walker = Walker::<Assignment>::headless(0, assignment.len());
    walker.feed(&mut assignment);
    walker.finish().map(|(assignment, _)| assignment.0.rows)
}

#[derive(Default)]
struct Assignment(Partitions);

impl Message for Assignment {
    const LAYOUT: Layout<Self> = &[
        skip(2), // its version: later ones only add fields at the end
        array(&[topic(NEVER, |m, topic| m.0.topic(topic)), array(&[int32(|m, partition| m.0.begin(partition))])]),
        stop(),
    ];
}

#[derive(Debug, Default)]
pub struct HeartbeatReply {
    pub error: ErrorCode,
}

impl Message for HeartbeatReply {
    const LAYOUT: Layout<Self> = &[since(1, skip(4)), int16(|m, code| m.error = ErrorCode(code)), tags()];
}

#[derive(Debug, Default)]
pub struct LeaveRequest {
    pub group: Name,
    /// Each with its reason, if it gives one.
    pub members: Vec<(Name, Option<Name>)>,
}

impl Message for LeaveRequest {
    const LAYOUT: Layout<Self> = &[
        text(|m, group| m.group = group),
        until(2, text(|m, member| m.members.push((member, None)))),
        since(
            3,
            array(&[
                text(|m, member| m.members.push((member, None))),
                skip_text(), // group instance id
                since(5, text(|m, reason| current(&mut m.members).1 = Some(reason))),
                tags(),
            ]),
        ),
        tags(),
    ];
}

/// A member that says it leaves stops reading, whatever the answer.
#[derive(Debug, Default)]
pub struct LeaveReply;

impl Message for LeaveReply {
    const LAYOUT: Layout<Self> = &[stop()];
}
