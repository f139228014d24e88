use std::sync::Arc;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request};
use proptest::prelude::*;

use super::{AddressBook, Rewriter};
use crate::coverage::Coverage;
use crate::model::{HostPort, Reason};
use crate::wire::tests::encode::{self, batch, frame, text};
use crate::wire::tests::{Cuts, Sample, seeded};

const OWN_HOST: &str = "gateway.example";

struct Bench {
    rewriter: Rewriter,
    coverage: Coverage,
    cuts: Cuts,
}

impl Bench {
    fn new(cuts: &Cuts) -> Self {
        let (book, coverage) = (Arc::new(AddressBook::new(7000..=7003, Vec::new())), Coverage::new());
        Self { rewriter: Rewriter::new(book, OWN_HOST.into(), coverage.clone()), coverage, cuts: cuts.clone() }
    }

    /// Two requests are in flight, so that the cuts also fall between frames.
    fn pass_bytes(&mut self, key: i16, version: i16, reply: &[u8]) -> Vec<u8> {
        let request =
            frame(&[&key.to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 1, 0xff, 0xff, 0, 0, 0, 1]].concat());
        self.cuts.pieces(&request.repeat(2)).for_each(|piece| self.rewriter.client_sent(piece));
        let twice = reply.repeat(2);
        let passed: Vec<u8> =
            self.cuts.pieces(&twice).flat_map(|piece| self.rewriter.broker_sent(piece).into_owned()).collect();
        let (first, second) = passed.split_at(passed.len() / 2);
        assert_eq!(first, second);
        first.to_vec()
    }

    /// The reply as the client decodes it. Its size must be right, and nothing may be left over.
    fn pass<R: Request<Response: Message>>(&mut self, version: i16, reply: &R::Response) -> R::Response {
        let passed = self.pass_bytes(R::KEY, version, &encode::reply(version, 1, reply));
        assert_eq!(self.coverage.count(Reason::AddressLeak), 0);
        decode(&passed, version)
    }
}

fn decode<M: Decodable + HeaderVersion + Message>(bytes: &[u8], version: i16) -> M {
    assert_eq!(bytes, frame(&bytes[4..]));
    let mut rest = &bytes[4..];
    ResponseHeader::decode(&mut rest, M::header_version(version)).unwrap();
    let message = M::decode(&mut rest, version.min(M::VERSIONS.max)).unwrap();
    assert!(rest.is_empty());
    message
}

/// What the client would have decoded, had the broker itself sent `reply`.
fn as_sent<M: Encodable + Decodable + HeaderVersion + Message>(version: i16, reply: &M) -> M {
    decode(&encode::reply(version, 1, reply), version)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn broker_lists_change_in_host_and_port_only(sample in Sample::any()) {
        let mut bench = Bench::new(&sample.cuts);
        let (real, own) = ((sample.texts[0].as_str(), [9092, 9093]), (OWN_HOST, [7001, 7002]));

        for version in 0..=13 {
            let reply = |(host, ports): (&str, [i32; 2])| {
                let broker = |node: usize| {
                    let broker = metadata_response::MetadataResponseBroker::default().with_node_id((node as i32 + 1).into());
                    broker.with_host(text(host)).with_port(ports[node]).with_rack(Some(text(&sample.texts[1])))
                };
                let topics = sample.topics.iter().map(|t| metadata_response::MetadataResponseTopic::default().with_name(Some(text(&t.name))));
                let reply = MetadataResponse::default().with_brokers(vec![broker(0), broker(1)]).with_topics(topics.collect());
                reply.with_cluster_id(Some(text("id"))).with_error_code(129)
            };
            assert_eq!(bench.pass::<MetadataRequest>(version, &reply(real)), as_sent(version, &reply(own)));
        }
        for version in 0..=6 {
            let reply = |(host, ports): (&str, [i32; 2])| match version {
                ..4 => FindCoordinatorResponse::default().with_node_id(2.into()).with_host(text(host)).with_port(ports[1]),
                _ => {
                    let entry = find_coordinator_response::Coordinator::default().with_key(text(&sample.texts[1]));
                    let failed = entry.clone().with_node_id((-1).into()).with_port(-1).with_error_code(15);
                    let found = entry.with_node_id(1.into()).with_host(text(host)).with_port(ports[0]);
                    FindCoordinatorResponse::default().with_coordinators(vec![failed, found])
                }
            };
            assert_eq!(bench.pass::<FindCoordinatorRequest>(version, &reply(real)), as_sent(version, &reply(own)));
        }
        for version in 0..=2 {
            let reply = |(host, ports): (&str, [i32; 2])| {
                let broker = describe_cluster_response::DescribeClusterBroker::default().with_broker_id(1.into());
                let broker = broker.with_host(text(host)).with_port(ports[0]).with_is_fenced(version == 2);
                DescribeClusterResponse::default().with_cluster_id(text(&sample.texts[1])).with_brokers(vec![broker; 2])
            };
            assert_eq!(bench.pass::<DescribeClusterRequest>(version, &reply(real)), as_sent(version, &reply(own)));
        }
    }

    #[test]
    fn fetch_and_produce_replies_lose_their_endpoints_and_nothing_else(sample in Sample::any(), endpoints in 0..3usize) {
        let mut bench = Bench::new(&sample.cuts);
        let tags = sample.tags(&crate::wire::fetch::API, 16);
        for version in 16..=18 {
            use fetch_response::*;
            let partition = |p: &crate::wire::tests::Partition| {
                let data = PartitionData::default().with_current_leader(LeaderIdAndEpoch::default().with_leader_id(2.into()));
                data.with_aborted_transactions(Some(vec![AbortedTransaction::default()])).with_records(p.text.as_ref().map(|_| batch(0, 5, 0, -1, 99).into()))
            };
            let topics = sample.nest(partition, |t, ps| FetchableTopicResponse::default().with_topic_id(t.id).with_partitions(ps));
            let bare = FetchResponse::default().with_responses(topics).with_unknown_tagged_fields(tags.clone());
            let reply = bare.clone().with_node_endpoints(vec![NodeEndpoint::default().with_host(text(&sample.texts[0])); endpoints]);
            let mut passed = bench.pass::<FetchRequest>(version, &reply);
            passed.unknown_tagged_fields.retain(|tag, filler| *tag < 0x7e || filler.iter().any(|byte| *byte != 0));
            assert_eq!(passed, bare);
        }
        for version in 10..=13 {
            use produce_response::*;
            let partition = |p: &crate::wire::tests::Partition| {
                let error = BatchIndexAndErrorMessage::default().with_batch_index_error_message(p.text.as_deref().map(text));
                PartitionProduceResponse::default().with_record_errors(vec![error]).with_error_message(p.text.as_deref().map(text))
            };
            let topics = sample.nest(partition, |t, ps| TopicProduceResponse::default().with_name(text(&t.name)).with_partition_responses(ps));
            let bare = ProduceResponse::default().with_responses(topics);
            let reply = bare.clone().with_node_endpoints(vec![NodeEndpoint::default().with_host(text(&sample.texts[0])); endpoints]);
            let passed = bench.pass::<ProduceRequest>(version, &reply);
            assert_eq!(passed.with_unknown_tagged_fields(Default::default()), as_sent(version, &bare));
        }
    }

    #[test]
    fn share_fetch_replies_lose_their_endpoints(sample in Sample::any(), endpoints in 0..3usize) {
        use share_fetch_response::*;
        let partition = |p: &crate::wire::tests::Partition| {
            let data = PartitionData::default().with_error_message(p.text.as_deref().map(text)).with_acquired_records(vec![AcquiredRecords::default(); 2]);
            data.with_records(Some(batch(0, 5, 0, -1, 99).into()))
        };
        let bare = ShareFetchResponse::default().with_responses(sample.nest(partition, |_, ps| ShareFetchableTopicResponse::default().with_partitions(ps)));
        let reply = bare.clone().with_node_endpoints(vec![NodeEndpoint::default().with_host(text(&sample.texts[0])); endpoints]);
        for version in 1..=2 {
            let passed = Bench::new(&sample.cuts).pass::<ShareFetchRequest>(version, &reply);
            assert_eq!(passed.with_unknown_tagged_fields(Default::default()), as_sent(1, &bare));
        }
    }

    #[test]
    fn noise_passes_unchanged_or_with_its_size_put_right(noise in prop::collection::vec(0..3u8, 0..60), cuts in Cuts::any()) {
        for (key, version) in [(0, 12), (1, 17), (3, 12), (3, 1), (10, 4), (18, 3), (60, 1), (78, 1), (79, 2), (8, 9)] {
            let reply = frame(&[&[0, 0, 0, 1], &noise[..]].concat());
            let passed = Bench::new(&cuts).pass_bytes(key, version, &reply);
            assert_eq!(passed, Bench::new(&Cuts(vec![usize::MAX])).pass_bytes(key, version, &reply));
            assert_eq!(passed, frame(&passed[4..]));
        }
    }
}

/// The filler's own size field grows by a byte at 128, so one length needs two fillers.
#[test]
fn a_share_tail_of_any_length_can_be_filled() {
    use share_acknowledge_response::*;
    let topic = ShareAcknowledgeTopicResponse::default().with_partitions(vec![PartitionData::default()]);
    let bare = ShareAcknowledgeResponse::default().with_responses(vec![topic]).with_error_message(None);
    for length in 0..300 {
        let reply =
            bare.clone().with_node_endpoints(vec![NodeEndpoint::default().with_host(text(&"h".repeat(length)))]);
        let v1 = encode::reply(1, 1, &reply);
        let passed = Bench::new(&Cuts(vec![50])).pass_bytes(79, 1, &v1);
        assert_eq!(decode::<ShareAcknowledgeResponse>(&passed, 1).with_unknown_tagged_fields(Default::default()), bare);

        // Version 2 has a lock timeout after the error message.
        let v2 = |v1: &[u8]| frame(&[&v1[4..16], &[0, 0, 0, 9], &v1[16..]].concat());
        assert_eq!(Bench::new(&Cuts(vec![50])).pass_bytes(79, 2, &v2(&v1)), v2(&passed));
    }
}

#[test]
fn only_versions_that_could_not_be_read_are_capped() {
    let reply = |offers: &[(i16, i16, i16)]| {
        let offer = |(key, min, max)| {
            api_versions_response::ApiVersion::default().with_api_key(key).with_min_version(min).with_max_version(max)
        };
        ApiVersionsResponse::default().with_api_keys(offers.iter().copied().map(offer).collect())
    };
    // Fetch, ListOffsets, OffsetCommit, OffsetFetch, and the heartbeats of classic, consumer and Streams groups.
    let read = [(1, 18), (2, 11), (8, 10), (9, 10), (12, 4), (68, 1), (88, 1)];
    // Metadata is old enough, CreateTopics is not read, and ShareFetch has no version in common with us.
    let left_alone = [(3, 0, 12), (19, 2, 25), (78, 3, 4)];
    let offered = reply(&[&read.map(|(key, _)| (key, 0, 25))[..], &left_alone].concat());
    let mut bench = Bench::new(&Cuts(vec![3]));
    for version in 0..=5 {
        assert_eq!(
            bench.pass::<ApiVersionsRequest>(version, &offered),
            reply(&[&read.map(|(key, newest)| (key, 0, newest))[..], &left_alone].concat())
        );
    }
    let too_new = encode::reply(0, 1, &offered.with_error_code(35));
    assert_eq!(bench.pass_bytes(18, 5, &too_new), too_new);
}

#[test]
fn a_reply_that_cannot_be_rewritten_passes_as_it_is_and_counts_as_a_leak() {
    let cut_short = frame(&[0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 9, b'k']);
    for version in [0, 99] {
        let mut bench = Bench::new(&Cuts(vec![5]));
        assert_eq!(bench.pass_bytes(3, version, &cut_short), cut_short);
        assert_eq!(bench.coverage.count(Reason::AddressLeak), 2);
    }
}

#[test]
fn ports_follow_from_node_ids_and_never_lead_to_two_brokers() {
    let book = AddressBook::new(7000..=7003, vec![7003]);
    let address = |node: i32| HostPort { host: format!("kafka-{node}").into(), port: 9092 };
    let ports = [1002, 1001, 6, 1002, 8].map(|node| book.port_for(node, address(node)));
    assert_eq!(ports, [Some(7002), Some(7001), Some(7000), Some(7002), None]);

    assert_eq!(book.port_for(1001, address(5)), Some(7001));
    assert_eq!([7000, 7001, 7003].map(|port| book.broker_at(port)), [Some(address(6)), Some(address(5)), None]);
}

#[test]
fn a_broker_that_replaces_another_gets_its_port_and_the_others_keep_theirs() {
    let mut bench = Bench::new(&Cuts(vec![7]));
    let mut ports_of = |nodes: [i32; 4]| {
        let broker = |node: i32| {
            let broker = metadata_response::MetadataResponseBroker::default().with_node_id(node.into());
            broker.with_host(text(&format!("kafka-{node}"))).with_port(9092)
        };
        let reply =
            bench.pass::<MetadataRequest>(12, &MetadataResponse::default().with_brokers(nodes.map(broker).into()));
        Vec::from_iter(reply.brokers.iter().map(|broker| broker.port))
    };
    assert_eq!(ports_of([0, 1, 2, 3]), [7000, 7001, 7002, 7003]);
    // The new one comes first, and its usual port is that of a broker that stays.
    assert_eq!(ports_of([4, 0, 1, 3]), [7002, 7000, 7001, 7003]);
    assert_eq!(ports_of([7, 5, 4, 0]), [7003, 7001, 7002, 7000]);
}

#[test]
fn a_new_coordinator_takes_the_port_of_a_broker_that_is_down_but_of_no_other() {
    let book = AddressBook::new(7000..=7001, Vec::new());
    let address = |node: i32| HostPort { host: format!("kafka-{node}").into(), port: 9092 };
    assert_eq!([0, 1, 2].map(|node| book.port_for(node, address(node))), [Some(7000), Some(7001), None]);
    book.note_down(&address(1));
    assert_eq!([2, 0, 1].map(|node| book.port_for(node, address(node))), [Some(7001), Some(7000), None]);
}
