//! ConsumerGroupHeartbeat, versions 0 and 1: membership under the consumer protocol (KIP-848).
//!
//! Traps: on both sides a null list means "unchanged" and an empty one "none". In version 0 the broker
//! chooses the member id. A negative epoch leaves the group.

use kafka_protocol::messages::ApiKey;

use super::Api;
use super::layout::*;
use super::partitions::Partitions;
use crate::model::{ErrorCode, Name, TopicRef};

pub static API: Api = Api {
    key: ApiKey::ConsumerGroupHeartbeat as i16,
    name: "ConsumerGroupHeartbeat",
    versions: 0..=1,
    flexible_since: 0,
};

#[derive(Debug, Default)]
pub struct Request {
    pub group: Name,
    pub member: Name,
    pub epoch: i32,
    /// Negative if it is unchanged.
    pub rebalance_timeout_millis: i32,
    pub owned: Option<Partitions>,
}

impl Message for Request {
    const LAYOUT: Layout<Self> = &[
        text(|m, group| m.group = group),
        text(|m, member| m.member = member),
        int32(|m, epoch| m.epoch = epoch),
        skip_text(), // instance id
        skip_text(), // rack
        int32(|m, millis| m.rebalance_timeout_millis = millis),
        array(&[skip_text()]), // subscribed topics
        since(1, skip_text()), // subscribed pattern
        skip_text(),           // assignor
        nullable_array(
            |m| m.owned = Some(Partitions::default()),
            &[
                uuid(|m, id| m.owned.get_or_insert_default().topic(TopicRef::Id(id))),
                array(&[int32(|m, partition| m.owned.get_or_insert_default().begin(partition))]),
                tags(),
            ],
        ),
        tags(),
    ];
}

#[derive(Debug, Default)]
pub struct Reply {
    pub error: ErrorCode,
    pub member: Option<Name>,
    pub epoch: i32,
    pub heartbeat_interval_millis: i32,
    pub assigned: Option<Partitions>,
}

impl Message for Reply {
    const LAYOUT: Layout<Self> = &[
        skip(4), // throttle time
        int16(|m, code| m.error = ErrorCode(code)),
        skip_text(), // error message
        text(|m, member| m.member = Some(member)),
        int32(|m, epoch| m.epoch = epoch),
        int32(|m, millis| m.heartbeat_interval_millis = millis),
        optional(
            |m| m.assigned = Some(Partitions::default()),
            &[
                array(&[
                    uuid(|m, id| m.assigned.get_or_insert_default().topic(TopicRef::Id(id))),
                    array(&[int32(|m, partition| m.assigned.get_or_insert_default().begin(partition))]),
                    tags(),
                ]),
                tags(),
            ],
        ),
        tags(),
    ];
}
