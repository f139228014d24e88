//! How a client removes stored offsets or records: DeleteGroups, versions 0 to 3, OffsetDelete, 0, and
//! DeleteRecords, 0 to 2.

use kafka_protocol::messages::ApiKey;

use super::Api;
use super::layout::*;
use super::partitions::{Partitions, current};
use crate::model::{ErrorCode, Name};

pub static GROUPS: Api =
    Api { key: ApiKey::DeleteGroups as i16, name: "DeleteGroups", versions: 0..=3, flexible_since: 2 };
pub static OFFSETS: Api =
    Api { key: ApiKey::OffsetDelete as i16, name: "OffsetDelete", versions: 0..=0, flexible_since: NEVER };
pub static RECORDS: Api =
    Api { key: ApiKey::DeleteRecords as i16, name: "DeleteRecords", versions: 0..=2, flexible_since: 2 };

/// The replies say everything.
pub use super::metadata::{Request as GroupsRequest, Request as RecordsRequest};

#[derive(Debug, Default)]
pub struct GroupsReply {
    pub results: Vec<(Name, ErrorCode)>,
}

impl Message for GroupsReply {
    const LAYOUT: Layout<Self> = &[
        skip(4), // throttle time
        array(&[
            text(|m, group| m.results.push((group, ErrorCode::default()))),
            int16(|m, code| current(&mut m.results).1 = ErrorCode(code)),
            since(3, skip_text()), // error message
            tags(),
        ]),
        tags(),
    ];
}

#[derive(Debug, Default)]
pub struct OffsetsRequest {
    pub group: Name,
}

impl Message for OffsetsRequest {
    const LAYOUT: Layout<Self> = &[text(|m, group| m.group = group), stop()];
}

#[derive(Debug, Default)]
pub struct OffsetsReply {
    pub error: ErrorCode,
    pub errors: Partitions<ErrorCode>,
}

impl Message for OffsetsReply {
    const LAYOUT: Layout<Self> = &[
        int16(|m, code| m.error = ErrorCode(code)),
        skip(4), // throttle time
        array(&[
            topic(NEVER, |m, topic| m.errors.topic(topic)),
            array(&[
                int32(|m, partition| m.errors.begin(partition)),
                int16(|m, code| *m.errors.current() = ErrorCode(code)),
            ]),
        ]),
    ];
}

#[derive(Debug, Default)]
pub struct RecordsReply {
    /// Each log's new start.
    pub starts: Partitions<(i64, ErrorCode)>,
}

impl Message for RecordsReply {
    const LAYOUT: Layout<Self> = &[
        skip(4), // throttle time
        array(&[
            topic(NEVER, |m, topic| m.starts.topic(topic)),
            array(&[
                int32(|m, partition| m.starts.begin(partition)),
                int64(|m, offset| m.starts.current().0 = offset),
                int16(|m, code| m.starts.current().1 = ErrorCode(code)),
                tags(),
            ]),
            tags(),
        ]),
        tags(),
    ];
}
