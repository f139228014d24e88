//! The replies to offsetwatch's own requests, walked from end to end before kafka-protocol sees them.
//!
//! That crate allocates whatever a count says, and a false one aborts the process. After the walk, every
//! count is known to be true.
//!
//! The oldest versions are those of Kafka 1.0, which some hosted services still offer. Metadata 4 is the first that
//! can be told not to create a topic, and ListOffsets 2 and Fetch 4 are the first that know of transactions.
//!
//! Trap: the crate ignores the declared size of a tag that it knows, and so could be led to read other
//! bytes than were walked. These versions have no such tag, except in a Fetch, where their sizes are checked.

#[cfg(test)]
mod tests;

use std::marker::PhantomData;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::layout::*;
use super::{Api, Fault, Side, Walker};

/// Structures and tags in one reply. Each may take a few bytes on the wire and a few hundred once decoded.
const MAX_ITEMS: usize = 250_000;

/// A request whose reply can be checked.
pub trait Checked: Request {
    const API: Api;

    /// `reply` is what follows the correlation id.
    fn check_reply(version: i16, reply: &[u8]) -> Result<(), Fault>;
}

struct Tally<R> {
    items: usize,
    has_false_tag: bool,
    request: PhantomData<fn() -> R>,
}

impl<R> Default for Tally<R> {
    fn default() -> Self {
        Self { items: 0, has_false_tag: false, request: PhantomData }
    }
}

impl<R: Checked + 'static> Tally<R> {
    const ITEM: Field<Self> = mark(|m, _| m.items += 1);
    /// The end of a structure.
    const END: Field<Self> = fields(&[Self::ITEM, read_tags(|m, _, _| m.items += 1)]);
    const INT32S: Field<Self> = array(&[skip(4)]);
    const TEXTS: Field<Self> = array(&[skip_text(), Self::ITEM]);
    const ASSIGNMENT: Field<Self> = fields(&[array(&[skip(16), skip_text(), Self::INT32S, Self::END]), Self::END]);
    /// One group's topics, and its error.
    const COMMITS: Field<Self> = fields(&[
        array(&[skip_text(), array(&[skip(12), since(5, skip(4)), skip_text(), skip(2), Self::END]), Self::END]),
        skip(2),
    ]);

    fn check(version: i16, mut reply: &[u8]) -> Result<(), Fault>
    where
        Self: Message,
    {
        let mut walker = Walker::<Self>::new(&R::API, Side::Reply, version, reply.len());
        walker.feed(&mut reply);
        match walker.finish()?.0 {
            Self { has_false_tag: true, .. } => Err(Fault::BadLength),
            Self { items, .. } if items > MAX_ITEMS => Err(Fault::TooMuch),
            _ => Ok(()),
        }
    }

    /// The diverging epoch, current leader and snapshot id: fixed fields, and then no tags of their own.
    fn fetch_partition_tag(&mut self, tag: u32, value: &[u8]) {
        self.items += 1;
        let fixed_bytes = [12, 8, 12].get(tag as usize);
        self.has_false_tag |= fixed_bytes.is_some_and(|&fixed| value.get(fixed..) != Some(&[0]));
    }
}

#[cfg(any(test, fuzzing))]
type CheckAndDecode = fn(i16, &[u8]) -> Result<bool, Fault>;

/// Reads a reply as the client does. Gives whether kafka-protocol took all of it.
#[cfg(any(test, fuzzing))]
fn check_and_decode<R: Checked>(version: i16, reply: &[u8]) -> Result<bool, Fault> {
    use kafka_protocol::protocol::{Decodable, HeaderVersion};
    R::check_reply(version, reply)?;
    let rest = &mut &[&[0; 4], reply].concat()[..];
    let header = ResponseHeader::decode(rest, R::Response::header_version(version));
    Ok(header.is_ok() && R::Response::decode(rest, version).is_ok() && rest.is_empty())
}

/// Each entry gives a request, its name, the versions that offsetwatch speaks, the first flexible one, and
/// the fields of its reply.
macro_rules! checked {
    ($($request:ty, $name:literal, $versions:expr, $flexible_since:expr, $reply:expr;)*) => {
        #[cfg(any(test, fuzzing))]
        pub static ALL_CHECKED: &[(Api, CheckAndDecode)] = &[$((<$request>::API, check_and_decode::<$request>),)*];
    $(
        impl Message for Tally<$request> {
            const LAYOUT: Layout<Self> = &$reply;
        }

        impl Checked for $request {
            const API: Api = Api { key: Self::KEY, name: $name, versions: $versions, flexible_since: $flexible_since };

            fn check_reply(version: i16, reply: &[u8]) -> Result<(), Fault> {
                Tally::<Self>::check(version, reply)
            }
        }
    )*};
}

checked! {
    ApiVersionsRequest, "ApiVersions", 0..=0, NEVER, [skip(2), array(&[skip(6), Self::END])];
    SaslHandshakeRequest, "SaslHandshake", 1..=1, NEVER, [skip(2), Self::TEXTS];
    SaslAuthenticateRequest, "SaslAuthenticate", 0..=2, 2, [
        skip(2), skip_text(), skip_bytes(), since(1, skip(8)), Self::END,
    ];
    MetadataRequest, "Metadata", 4..=12, 9, [
        skip(4),
        array(&[skip(4), skip_text(), skip(4), skip_text(), Self::END]), // brokers
        skip_text(), skip(4), // cluster, controller
        array(&[
            skip(2), skip_text(), since(10, skip(16)), skip(1), // topic
            array(&[
                skip(10), since(7, skip(4)), Self::INT32S, Self::INT32S, since(5, Self::INT32S), Self::END, // partition
            ]),
            since(8, skip(4)), Self::END,
        ]),
        since(8, until(10, skip(4))), Self::END,
    ];
    ListOffsetsRequest, "ListOffsets", 2..=9, 6, [
        skip(4), array(&[skip_text(), array(&[skip(22), since(4, skip(4)), Self::END]), Self::END]), Self::END,
    ];
    FindCoordinatorRequest, "FindCoordinator", 1..=6, 3, [
        skip(4),
        until(3, fields(&[skip(2), skip_text(), skip(4), skip_text(), skip(4)])),
        since(4, array(&[skip_text(), skip(4), skip_text(), skip(6), skip_text(), Self::END])),
        Self::END,
    ];
    OffsetFetchRequest, "OffsetFetch", 3..=9, 6, [
        skip(4), until(7, Self::COMMITS), since(8, array(&[skip_text(), Self::COMMITS, Self::END])), Self::END,
    ];
    OffsetCommitRequest, "OffsetCommit", 3..=9, 8, [
        skip(4), array(&[skip_text(), array(&[skip(6), Self::END]), Self::END]), Self::END,
    ];
    OffsetDeleteRequest, "OffsetDelete", 0..=0, NEVER, [
        skip(6), array(&[skip_text(), array(&[skip(6), Self::END]), Self::END]),
    ];
    ListGroupsRequest, "ListGroups", 1..=5, 3, [
        skip(6), array(&[skip_text(), skip_text(), since(4, skip_text()), since(5, skip_text()), Self::END]), Self::END,
    ];
    DescribeGroupsRequest, "DescribeGroups", 1..=5, 5, [
        skip(4),
        array(&[
            skip(2), skip_text(), skip_text(), skip_text(), skip_text(), // group
            array(&[
                skip_text(), since(4, skip_text()), skip_text(), skip_text(), skip_bytes(), skip_bytes(), // member
                Self::END,
            ]),
            since(3, skip(4)), Self::END,
        ]),
        Self::END,
    ];
    ConsumerGroupDescribeRequest, "ConsumerGroupDescribe", 0..=1, 0, [
        skip(4),
        array(&[
            skip(2), skip_text(), skip_text(), skip_text(), skip(8), skip_text(), // group
            array(&[
                skip_text(), skip_text(), skip_text(), skip(4), skip_text(), skip_text(), // member
                Self::TEXTS, skip_text(), Self::ASSIGNMENT, Self::ASSIGNMENT, since(1, skip(1)), Self::END,
            ]),
            skip(4), Self::END,
        ]),
        Self::END,
    ];
    DescribeConfigsRequest, "DescribeConfigs", 1..=4, 4, [
        skip(4),
        array(&[
            skip(2), skip_text(), skip(1), skip_text(), // resource
            array(&[
                skip_text(), skip_text(), skip(3), // setting
                array(&[skip_text(), skip_text(), skip(1), Self::END]), // synonyms
                since(3, fields(&[skip(1), skip_text()])), Self::END,
            ]),
            Self::END,
        ]),
        Self::END,
    ];
    FetchRequest, "Fetch", 4..=15, 12, [
        skip(4), since(7, skip(6)),
        array(&[
            until(12, skip_text()), since(13, skip(16)), // topic
            array(&[
                skip(22), since(5, skip(8)), array(&[skip(16), Self::END]), // partition, aborted transactions
                since(11, skip(4)), skip_bytes(), Self::ITEM, read_tags(Self::fetch_partition_tag),
            ]),
            Self::END,
        ]),
        Self::END,
    ];
    InitProducerIdRequest, "InitProducerId", 0..=4, 2, [skip(16), Self::END];
    ProduceRequest, "Produce", 3..=9, 9, [
        array(&[
            skip_text(), // topic
            array(&[
                skip(22), since(5, skip(8)), // partition
                since(8, fields(&[array(&[skip(4), skip_text(), Self::END]), skip_text()])), Self::END,
            ]),
            Self::END,
        ]),
        skip(4), Self::END,
    ];
}
