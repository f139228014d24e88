use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use super::Checked;
use crate::wire::Fault;

/// Counts and lengths near two billion, in both encodings.
const LIES: [&[u8]; 2] = [&[0x7f, 0xff, 0xff, 0xff], &[0xff, 0xff, 0xff, 0xff, 0x07]];

fn encode<R: Checked>(reply: &R::Response, version: i16) -> Vec<u8> {
    let mut bytes = vec![0; R::Response::header_version(version) as usize];
    reply.encode(&mut bytes, version).unwrap();
    bytes
}

fn assert_guarded<R: Checked>(reply: R::Response) {
    assert_guarded_in::<R>(R::API.versions, reply);
}

/// A lie that got past the check would abort the test process.
fn assert_guarded_in<R: Checked>(versions: RangeInclusive<i16>, reply: R::Response) {
    for version in versions {
        let honest = encode::<R>(&reply, version);
        assert_eq!(R::check_reply(version, &honest), Ok(()), "{} v{version}", R::API.name);
        let mut refused = 0;
        for (at, lie, width) in (0..honest.len()).flat_map(|at| [(at, LIES[0], 4), (at, LIES[1], 1), (at, LIES[1], 5)])
        {
            let forged = [&honest[..at], lie, honest.get(at + width..).unwrap_or_default()].concat();
            if R::check_reply(version, &forged).is_err() {
                refused += 1;
                continue;
            }
            let mut frame = Bytes::from([&[0; 4], &forged[..]].concat());
            let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
            if header.and_then(|_| R::Response::decode(&mut frame, version)).is_ok() {
                assert!(frame.is_empty(), "{} v{version}: the crate read other bytes than were walked", R::API.name);
            }
        }
        assert!(refused > 0, "{} v{version}", R::API.name);
    }
}

/// A default value in which each named list holds one element, itself filled as its braces say.
macro_rules! filled {
    ($type:ty { $($list:ident $inner:tt)* }) => {{
        #[allow(unused_mut)]
        let mut value = <$type>::default();
        $(filled!(@push value.$list, $inner);)*
        value
    }};
    (@push $list:expr, { $($inner:ident $rest:tt)* }) => {{
        $list.push(Default::default());
        $(filled!(@push $list[0].$inner, $rest);)*
    }};
}

fn fetch_reply() -> FetchResponse {
    let mut reply = filled!(FetchResponse { responses { partitions {} } });
    reply.responses[0].partitions[0].aborted_transactions = Some(vec![Default::default()]);
    reply
}

#[test]
fn no_false_count_in_any_reply_reaches_the_decoder() {
    assert_guarded::<ApiVersionsRequest>(filled!(ApiVersionsResponse { api_keys {} }));
    assert_guarded::<SaslHandshakeRequest>(filled!(SaslHandshakeResponse { mechanisms {} }));
    assert_guarded::<SaslAuthenticateRequest>(filled!(SaslAuthenticateResponse {}));
    assert_guarded::<MetadataRequest>(filled!(MetadataResponse {
        brokers {} topics { partitions { replica_nodes {} isr_nodes {} offline_replicas {} } }
    }));
    assert_guarded::<ListOffsetsRequest>(filled!(ListOffsetsResponse { topics { partitions {} } }));
    assert_guarded_in::<FindCoordinatorRequest>(1..=3, filled!(FindCoordinatorResponse {}));
    assert_guarded_in::<FindCoordinatorRequest>(4..=6, filled!(FindCoordinatorResponse { coordinators {} }));
    assert_guarded_in::<OffsetFetchRequest>(3..=7, filled!(OffsetFetchResponse { topics { partitions {} } }));
    assert_guarded_in::<OffsetFetchRequest>(
        8..=9,
        filled!(OffsetFetchResponse { groups { topics { partitions {} } } }),
    );
    assert_guarded::<OffsetCommitRequest>(filled!(OffsetCommitResponse { topics { partitions {} } }));
    assert_guarded::<OffsetDeleteRequest>(filled!(OffsetDeleteResponse { topics { partitions {} } }));
    assert_guarded::<ListGroupsRequest>(filled!(ListGroupsResponse { groups {} }));
    assert_guarded::<DescribeGroupsRequest>(filled!(DescribeGroupsResponse { groups { members {} } }));
    let mut groups = filled!(ConsumerGroupDescribeResponse { groups { members { subscribed_topic_names {} } } });
    filled!(@push groups.groups[0].members[0].assignment.topic_partitions, { partitions {} });
    assert_guarded::<ConsumerGroupDescribeRequest>(groups);
    assert_guarded::<DescribeConfigsRequest>(filled!(DescribeConfigsResponse { results { configs { synonyms {} } } }));
    assert_guarded::<FetchRequest>(fetch_reply());
    assert_guarded::<InitProducerIdRequest>(filled!(InitProducerIdResponse {}));
    assert_guarded::<ProduceRequest>(
        filled!(ProduceResponse { responses { partition_responses { record_errors {} } } }),
    );
}

#[test]
fn a_known_tag_must_have_its_true_size() {
    let mut reply = fetch_reply();
    reply.responses[0].partitions[0].current_leader.leader_epoch = 7;
    let honest = encode::<FetchRequest>(&reply, 15);
    assert_eq!(FetchRequest::check_reply(15, &honest), Ok(()));

    // The tag's size, its nine bytes, and the ends of the topic and the reply.
    let (before, tag) = honest.split_at(honest.len() - 12);
    assert_eq!(tag[0], 9);
    let padded = [before, &[14], &tag[1..10], LIES[1], &tag[10..]].concat();
    assert_eq!(FetchRequest::check_reply(15, &padded), Err(Fault::BadLength));
}

#[test]
fn a_true_count_that_would_take_too_much_memory_is_refused() {
    let reply = SaslHandshakeResponse::default().with_mechanisms(vec![Default::default(); super::MAX_ITEMS + 1]);
    assert_eq!(SaslHandshakeRequest::check_reply(1, &encode::<SaslHandshakeRequest>(&reply, 1)), Err(Fault::TooMuch));
}
