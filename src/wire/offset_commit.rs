//! OffsetCommit, versions 0 to 10.
//!
//! Traps: the reply has no offsets, and need not keep the request's order. The broker accepts any
//! offset, negative ones too.

use kafka_protocol::messages::ApiKey;

use super::Api;
use super::layout::*;
use super::partitions::Partitions;
use crate::model::{Committed, ErrorCode, Name};

pub static API: Api =
    Api { key: ApiKey::OffsetCommit as i16, name: "OffsetCommit", versions: 0..=10, flexible_since: 8 };

#[derive(Debug, Default)]
pub struct Request {
    pub group: Name,
    /// Negative, or absent in version 0, when the sender is no member of the group.
    pub generation: Option<i32>,
    pub member: Name,
    /// After how long the offsets are to expire, if that is not left to the broker.
    pub retention_millis: Option<u64>,
    pub offsets: Partitions<Committed>,
}

impl Message for Request {
    const LAYOUT: Layout<Self> = &[
        text(|m, group| m.group = group),
        since(1, int32(|m, generation| m.generation = Some(generation))),
        since(1, text(|m, member| m.member = member)),
        since(7, skip_text()), // group instance id
        since(2, until(4, int64(|m, millis| m.retention_millis = millis.try_into().ok()))),
        array(&[
            topic(10, |m, topic| m.offsets.topic(topic)),
            array(&[
                int32(|m, partition| m.offsets.begin(partition)),
                int64(|m, offset| m.offsets.current().offset = offset),
                since(6, int32(|m, epoch| m.offsets.current().set_leader_epoch(epoch))),
                since(1, until(1, skip(8))), // timestamp
                note(|m, metadata| m.offsets.current().set_metadata(metadata)),
                tags(),
            ]),
            tags(),
        ]),
        tags(),
    ];
}

#[derive(Debug, Default)]
pub struct Reply {
    pub errors: Partitions<ErrorCode>,
}

impl Message for Reply {
    const LAYOUT: Layout<Self> = &[
        since(3, skip(4)), // throttle time
        array(&[
            topic(10, |m, topic| m.errors.topic(topic)),
            array(&[
                int32(|m, partition| m.errors.begin(partition)),
                int16(|m, code| *m.errors.current() = ErrorCode(code)),
                tags(),
            ]),
            tags(),
        ]),
        tags(),
    ];
}
