//! DescribeShareGroupOffsets, version 1, which offsetwatch asks itself.
//!
//! kafka-protocol has only version 0. That lacks the lag, and the start offset alone trails behind the group.

use anyhow::{Result, bail};
use kafka_protocol::messages::{ApiKey, DescribeShareGroupOffsetsRequest};
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{self, Decodable, Encodable, HeaderVersion, VersionRange};

use super::layout::*;
use super::partitions::{Partitions, current};
use super::shape::Checked;
use super::{Api, Fault, Side, Walker};
use crate::model::{ErrorCode, Name};

const VERSIONS: VersionRange = VersionRange { min: 1, max: 1 };

/// It is the same in both versions.
pub struct Request(pub DescribeShareGroupOffsetsRequest);

#[derive(Debug, Default)]
pub struct Reply {
    pub groups: Vec<GroupAnswer>,
}

#[derive(Debug, Default)]
pub struct GroupAnswer {
    pub group: Name,
    pub error: ErrorCode,
    pub offsets: Partitions<Stored>,
}

/// Both are -1 where the group has not begun.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stored {
    pub start: i64,
    pub lag: i64,
    pub error: ErrorCode,
}

impl Reply {
    fn offsets(&mut self) -> &mut Partitions<Stored> {
        &mut current(&mut self.groups).offsets
    }
}

impl Message for Reply {
    const LAYOUT: Layout<Self> = &[
        skip(4), // throttle time
        array(&[
            text(|m, group| m.groups.push(GroupAnswer { group, ..GroupAnswer::default() })),
            array(&[
                topic(NEVER, |m, topic| m.offsets().topic(topic)),
                skip(16), // topic id
                array(&[
                    int32(|m, partition| m.offsets().begin(partition)),
                    int64(|m, offset| m.offsets().current().start = offset),
                    skip(4), // leader epoch
                    int64(|m, lag| m.offsets().current().lag = lag),
                    int16(|m, code| m.offsets().current().error = ErrorCode(code)),
                    skip_text(), // error message
                    tags(),
                ]),
                tags(),
            ]),
            int16(|m, code| current(&mut m.groups).error = ErrorCode(code)),
            skip_text(), // error message
            tags(),
        ]),
        tags(),
    ];
}

impl Checked for Request {
    const API: Api = Api {
        key: ApiKey::DescribeShareGroupOffsets as i16,
        name: "DescribeShareGroupOffsets",
        versions: VERSIONS.min..=VERSIONS.max,
        flexible_since: 0,
    };

    /// The walker is the decoder here, so there is nothing to protect.
    fn check_reply(_: i16, _: &[u8]) -> Result<(), Fault> {
        Ok(())
    }
}

impl protocol::Request for Request {
    const KEY: i16 = Self::API.key;
    type Response = Reply;
}

impl protocol::Message for Request {
    const VERSIONS: VersionRange = VERSIONS;
    const DEPRECATED_VERSIONS: Option<VersionRange> = None;
}

impl HeaderVersion for Request {
    fn header_version(_: i16) -> i16 {
        DescribeShareGroupOffsetsRequest::header_version(0)
    }
}

impl Encodable for Request {
    fn encode<B: ByteBufMut>(&self, out: &mut B, _: i16) -> Result<()> {
        self.0.encode(out, 0)
    }

    fn compute_size(&self, _: i16) -> Result<usize> {
        self.0.compute_size(0)
    }
}

impl Decodable for Request {
    fn decode<B: ByteBuf>(bytes: &mut B, _: i16) -> Result<Self> {
        DescribeShareGroupOffsetsRequest::decode(bytes, 0).map(Self)
    }
}

impl protocol::Message for Reply {
    const VERSIONS: VersionRange = VERSIONS;
    const DEPRECATED_VERSIONS: Option<VersionRange> = None;
}

/// The header's tags are left for the walker.
impl HeaderVersion for Reply {
    fn header_version(_: i16) -> i16 {
        0
    }
}

impl Decodable for Reply {
    fn decode<B: ByteBuf>(bytes: &mut B, version: i16) -> Result<Self> {
        let bytes = bytes.copy_to_bytes(bytes.remaining());
        let mut walker = Walker::new(&Request::API, Side::Reply, version, bytes.len());
        walker.feed(&mut &bytes[..]);
        Ok(walker.finish()?.0)
    }
}

impl Encodable for Reply {
    fn encode<B: ByteBufMut>(&self, _: &mut B, version: i16) -> Result<()> {
        self.compute_size(version).map(drop)
    }

    fn compute_size(&self, _: i16) -> Result<usize> {
        bail!("only a broker writes this reply")
    }
}
