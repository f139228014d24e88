//! Bytes in, typed messages out: resumable at any byte, with no I/O and no clock.
//!
//! Each API has a file that gives its versions and the [`layout`] of its messages. The [`Walker`]
//! follows a layout over a frame's pieces and keeps only what the layout asks for.
//!
//! kafka-protocol does not serve here: it needs whole frames, allocates from counts on the wire, and lacks versions
//! that current clients send. It supplies API keys and error codes, and is the oracle in the property tests.

pub mod addresses;
pub mod api_versions;
pub mod batch;
pub mod classic_group;
pub mod consumer_group;
mod cursor;
pub mod deletion;
pub mod fetch;
pub mod find_coordinator;
pub mod frame;
mod layout;
pub mod leader_epoch;
pub mod list_offsets;
pub mod metadata;
pub mod offset_commit;
pub mod offset_fetch;
mod partitions;
pub mod produce;
pub mod sasl;
pub mod shape;
pub mod share;
pub mod share_offsets;
pub mod streams_group;
pub mod tail;
#[cfg(test)]
pub mod tests;
pub mod transaction;
mod walker;

use std::ops::RangeInclusive;

pub use cursor::{Fault, array_at};
use kafka_protocol::messages::ApiKey;
pub use layout::Message;
pub use walker::{MAX_NAME_BYTES, Walker};

use crate::model::Name;

/// The highest API key of Kafka 4.4.
pub const LAST_KNOWN_KEY: i16 = 94;

pub struct Api {
    pub key: i16,
    pub name: &'static str,
    /// The versions that its layouts describe.
    pub versions: RangeInclusive<i16>,
    pub flexible_since: i16,
}

impl Api {
    /// A client must be able to read the ApiVersions reply before it knows any version.
    fn reply_header_has_tags(&self) -> bool {
        self.key != ApiKey::ApiVersions as i16
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Request,
    Reply,
}

/// A [`Walker`] whose message type is known only at run time.
pub trait Decoder<T>: Send {
    fn feed(&mut self, piece: &mut &[u8]) -> bool;
    fn ignores(&self) -> usize;
    fn kept_bytes(&self) -> usize;
    fn finish(self: Box<Self>) -> Result<(T, Option<Name>), Fault>;
}

struct Wrapping<M: 'static, T> {
    walker: Walker<M>,
    wrap: fn(M) -> T,
}

impl<M: Message, T> Decoder<T> for Wrapping<M, T> {
    fn feed(&mut self, piece: &mut &[u8]) -> bool {
        self.walker.feed(piece)
    }

    fn ignores(&self) -> usize {
        self.walker.ignores()
    }

    fn kept_bytes(&self) -> usize {
        self.walker.kept_bytes()
    }

    fn finish(self: Box<Self>) -> Result<(T, Option<Name>), Fault> {
        self.walker.finish().map(|(message, client_id)| ((self.wrap)(message), client_id))
    }
}

impl<M: Message> Walker<M> {
    fn wrapped<T: 'static>(self, wrap: fn(M) -> T) -> Box<dyn Decoder<T>> {
        Box::new(Wrapping { walker: self, wrap })
    }
}

/// Starts reading a message, given its API, version and size.
type StartDecoder<T> = fn(&Api, i16, usize) -> Box<dyn Decoder<T>>;

/// An API whose requests and replies are read.
pub struct Observed {
    pub api: &'static Api,
    request: StartDecoder<Request>,
    reply: StartDecoder<Reply>,
}

impl Observed {
    pub fn find(key: i16) -> Option<&'static Self> {
        OBSERVED.iter().find(|observed| observed.api.key == key)
    }

    pub fn request(&self, version: i16, size: usize) -> Box<dyn Decoder<Request>> {
        (self.request)(self.api, version, size)
    }

    pub fn reply(&self, version: i16, size: usize) -> Box<dyn Decoder<Reply>> {
        (self.reply)(self.api, version, size)
    }
}

/// Builds [`Request`], [`Reply`] and the look-up table from one list.
macro_rules! observed {
    ($($name:ident: $api:path, $request:ty, $reply:ty;)*) => {
        #[derive(Debug)]
        pub enum Request { $($name($request),)* }

        #[derive(Debug)]
        pub enum Reply { $($name($reply),)* }

        pub static OBSERVED: &[Observed] = &[$(Observed {
            api: &$api,
            request: |api, version, size| Walker::new(api, Side::Request, version, size).wrapped(Request::$name),
            reply: |api, version, size| Walker::new(api, Side::Reply, version, size).wrapped(Reply::$name),
        },)*];
    };
}

observed! {
    Fetch: fetch::API, fetch::Request, fetch::Reply;
    ListOffsets: list_offsets::API, list_offsets::Request, list_offsets::Reply;
    Metadata: metadata::API, metadata::Request, metadata::Reply;
    FindCoordinator: find_coordinator::API, find_coordinator::Request, find_coordinator::Reply;
    OffsetCommit: offset_commit::API, offset_commit::Request, offset_commit::Reply;
    OffsetFetch: offset_fetch::API, offset_fetch::Request, offset_fetch::Reply;
    JoinGroup: classic_group::JOIN, classic_group::JoinRequest, classic_group::JoinReply;
    SyncGroup: classic_group::SYNC, classic_group::MemberRequest, classic_group::SyncReply;
    Heartbeat: classic_group::HEARTBEAT, classic_group::MemberRequest, classic_group::HeartbeatReply;
    LeaveGroup: classic_group::LEAVE, classic_group::LeaveRequest, classic_group::LeaveReply;
    ConsumerGroupHeartbeat: consumer_group::API, consumer_group::Request, consumer_group::Reply;
    StreamsGroupHeartbeat: streams_group::API, streams_group::Request, streams_group::Reply;
    TxnOffsetCommit: transaction::COMMIT, transaction::CommitRequest, transaction::CommitReply;
    EndTxn: transaction::END, transaction::EndRequest, transaction::EndReply;
    OffsetForLeaderEpoch: leader_epoch::API, leader_epoch::Request, leader_epoch::Reply;
    ShareFetch: share::FETCH, share::Request<true>, share::Reply<true>;
    ShareAcknowledge: share::ACKNOWLEDGE, share::Request<false>, share::Reply<false>;
    DeleteGroups: deletion::GROUPS, deletion::GroupsRequest, deletion::GroupsReply;
    OffsetDelete: deletion::OFFSETS, deletion::OffsetsRequest, deletion::OffsetsReply;
    DeleteRecords: deletion::RECORDS, deletion::RecordsRequest, deletion::RecordsReply;
}
