//! Every layout, in every version, against Kafka's own specification of the message.

use std::collections::BTreeSet;

use crate::wire::addresses::{CARRIERS, Carrier, Place};
use crate::wire::tests::spec::{Filling, SPECS, Spec};
use crate::wire::{
    Api, Decoder, LAST_KNOWN_KEY, OBSERVED, Side, Walker, api_versions, produce, shape, share_offsets, tail,
};

/// The fields that each decoder must take, under every name that they have had. It must take no other.
/// A line gives a message, and then the ends of its fields' paths.
const TAKEN: &str = "
    FetchRequest ReplicaId IsolationLevel SessionId SessionEpoch Topic TopicId Partition FetchOffset \
        ForgottenTopicsData.Partitions
    FetchResponse ThrottleTimeMs ErrorCode SessionId Topic TopicId PartitionIndex HighWatermark LastStableOffset \
        LogStartOffset DivergingEpoch.EndOffset ProducerId FirstOffset PreferredReadReplica Records
    ListOffsetsRequest ReplicaId IsolationLevel Name PartitionIndex Timestamp
    ListOffsetsResponse Name PartitionIndex ErrorCode Offset OldStyleOffsets
    MetadataResponse NodeId Host Port ClusterId Name@10 TopicId
    FindCoordinatorResponse NodeId Host Port
    OffsetCommitRequest GroupId GenerationIdOrMemberEpoch MemberId Name TopicId PartitionIndex CommittedOffset \
        RetentionTimeMs CommittedLeaderEpoch CommittedMetadata
    OffsetCommitResponse Name TopicId PartitionIndex ErrorCode
    OffsetFetchRequest GroupId RequireStable
    OffsetFetchResponse GroupId Name TopicId PartitionIndex CommittedOffset CommittedLeaderEpoch Metadata ErrorCode
    JoinGroupRequest GroupId SessionTimeoutMs RebalanceTimeoutMs MemberId ProtocolType
    JoinGroupResponse ErrorCode GenerationId ProtocolName .MemberId
    SyncGroupRequest GroupId GenerationId .MemberId
    SyncGroupResponse ErrorCode ProtocolType Assignment
    HeartbeatRequest GroupId GenerationId MemberId
    HeartbeatResponse ErrorCode
    LeaveGroupRequest GroupId MemberId Reason
    ConsumerGroupHeartbeatRequest GroupId MemberId MemberEpoch RebalanceTimeoutMs TopicId Partitions
    ConsumerGroupHeartbeatResponse ErrorCode MemberId MemberEpoch HeartbeatIntervalMs TopicId Partitions
    StreamsGroupHeartbeatRequest GroupId MemberId MemberEpoch Subtopologies.SubtopologyId \
        Subtopologies.SourceTopics RepartitionSourceTopics.Name
    StreamsGroupHeartbeatResponse ErrorCode MemberEpoch HeartbeatIntervalMs ActiveTasks.SubtopologyId \
        ActiveTasks.Partitions
    TxnOffsetCommitRequest TransactionalId GroupId ProducerId ProducerEpoch GenerationId GenerationIdOrMemberEpoch \
        MemberId Name TopicId PartitionIndex CommittedOffset CommittedLeaderEpoch CommittedMetadata
    TxnOffsetCommitResponse Name TopicId PartitionIndex ErrorCode
    EndTxnRequest TransactionalId ProducerId ProducerEpoch Committed
    EndTxnResponse ErrorCode
    OffsetForLeaderEpochRequest ReplicaId Topic Partition LeaderEpoch
    OffsetForLeaderEpochResponse Topic ErrorCode Partition EndOffset
    DeleteGroupsResponse GroupId ErrorCode
    OffsetDeleteRequest GroupId
    OffsetDeleteResponse ErrorCode Name PartitionIndex
    DeleteRecordsResponse Name PartitionIndex LowWatermark ErrorCode
    ShareFetchRequest GroupId ShareSessionEpoch .Topics.TopicId PartitionIndex FirstOffset LastOffset AcknowledgeTypes
    ShareFetchResponse .ErrorCode AcquisitionLockTimeoutMs TopicId PartitionIndex AcknowledgeErrorCode FirstOffset \
        LastOffset DeliveryCount
    ShareAcknowledgeRequest GroupId ShareSessionEpoch TopicId PartitionIndex FirstOffset LastOffset AcknowledgeTypes
    ShareAcknowledgeResponse ErrorCode AcquisitionLockTimeoutMs TopicId PartitionIndex
    DescribeShareGroupOffsetsResponse GroupId TopicName PartitionIndex StartOffset Lag ErrorCode
    ProduceRequest Acks
    ApiVersionsResponse ApiKeys.ApiKey ApiKeys.MinVersion ApiKeys.MaxVersion";

/// A leading dot means the top level alone, and `@10` from version 10 on.
fn is_taken(spec: &Spec, version: i16, path: &str) -> bool {
    let line = TAKEN.lines().find(|line| line.split_whitespace().next() == Some(spec.name()));
    line.unwrap_or_default().split_whitespace().any(|entry| {
        let (end, since) = entry.split_once('@').unwrap_or((entry, "0"));
        let is_match = end.strip_prefix('.') == Some(path) || format!(".{path}").ends_with(&format!(".{end}"));
        is_match && version >= since.parse().unwrap()
    })
}

fn spec_of(api: &Api, side: Side, version: i16) -> &'static Spec {
    let spec = Spec::find(api.key, side, version).unwrap_or_else(|| panic!("no {} version {version}", api.name));
    assert!(spec.name().starts_with(api.name), "{} has the key of {}", api.name, spec.name());
    assert_eq!(spec.is_flexible(version), version >= api.flexible_since, "{} version {version}", spec.name());
    spec
}

fn newest_version(key: i16) -> i16 {
    SPECS.iter().filter(|spec| spec.is(key, Side::Reply)).map(|spec| *spec.versions().end()).max().unwrap()
}

fn read<T: std::fmt::Debug>(mut decoder: Box<dyn Decoder<T>>, mut bytes: &[u8]) -> String {
    decoder.feed(&mut bytes);
    // Where an address stands depends on the texts before it.
    let text = format!("{:?}", decoder.finish());
    text.split("span: ").map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.')).collect()
}

/// Changes one field at a time. A layout that is off by a byte, or has two fields swapped, follows a wrong one.
fn assert_takes(spec: &Spec, version: i16, is_taken: impl Fn(&str) -> bool, read: impl Fn(&[u8]) -> String) {
    let outcome = |filling: &Filling| read(&spec.encode(version, filling).bytes);
    for filling in Filling::variety() {
        assert!(outcome(&filling).starts_with("Ok"), "{} version {version}: {}", spec.name(), outcome(&filling));
    }
    let (paths, usual) = (spec.encode(version, &Filling::of(1)).paths, outcome(&Filling::of(1)));
    let matters = |path: &str| [-1, 0].iter().any(|number| outcome(&Filling::of(1).with(path, *number)) != usual);
    let wrong: Vec<_> = paths.iter().filter(|path| matters(path) != is_taken(path)).collect();
    assert!(wrong.is_empty(), "{} version {version} takes, or fails to take, {wrong:?}", spec.name());
}

fn assert_as_listed(api: &Api, side: Side, version: i16, read: impl Fn(&[u8]) -> String) {
    let spec = spec_of(api, side, version);
    assert_takes(spec, version, |path| is_taken(spec, version, path), read);
}

fn walk<M: crate::wire::Message + std::fmt::Debug>(api: &Api, side: Side, version: i16) {
    assert_as_listed(api, side, version, |bytes| {
        read(Walker::<M>::new(api, side, version, bytes.len()).wrapped(|message| message), bytes)
    });
}

#[test]
#[ignore = "needs Kafka 4.4 and 3.9: run scripts/test --all"]
fn decoders_take_the_right_fields_in_every_version() {
    for observed in OBSERVED {
        let api = observed.api;
        // Version 0 of the share APIs was an early access, which no client of a release speaks.
        let oldest = i16::from(api.name.starts_with("Share"));
        assert_eq!(api.versions, oldest..=newest_version(api.key), "{}", api.name);
        for version in api.versions.clone() {
            assert_as_listed(api, Side::Request, version, |bytes| read(observed.request(version, bytes.len()), bytes));
            assert_as_listed(api, Side::Reply, version, |bytes| read(observed.reply(version, bytes.len()), bytes));
        }
    }
    (0..=newest_version(produce::API.key)).for_each(|v| walk::<produce::Request>(&produce::API, Side::Request, v));
    walk::<share_offsets::Reply>(&<share_offsets::Request as shape::Checked>::API, Side::Reply, 1);
    let api = &api_versions::API;
    (0..=newest_version(api.key)).for_each(|version| walk::<api_versions::Reply>(api, Side::Reply, version));
    assert_eq!(SPECS.iter().filter_map(Spec::key).max(), Some(LAST_KNOWN_KEY));
}

#[test]
#[ignore = "needs Kafka 4.4 and 3.9: run scripts/test --all"]
fn the_gateway_finds_the_addresses_in_every_version() {
    for carrier @ Carrier { api, .. } in &CARRIERS {
        assert_eq!(*api.versions.end(), newest_version(api.key), "{}", api.name);
        for version in api.versions.clone() {
            let spec = spec_of(api, Side::Reply, version);
            let has_host = spec.encode(version, &Filling::of(1)).paths.iter().any(|path| path.ends_with("Host"));
            assert_eq!(has_host, version >= carrier.since, "{} version {version}", api.name);
            if carrier.place == Place::Front {
                let is_address =
                    |path: &str| ["NodeId", "BrokerId", "Host", "Port"].iter().any(|end| path.ends_with(end));
                assert_takes(spec, version, is_address, |bytes| read(carrier.decoder(version, bytes.len()), bytes));
            } else if has_host {
                Filling::variety().for_each(|filling| assert_tail_is_dropped(carrier, spec, version, filling));
            }
        }
    }
}

fn assert_tail_is_dropped(carrier: &Carrier, spec: &Spec, version: i16, filling: Filling) {
    let bytes = spec.encode(version, &filling.clone().with("NodeEndpoints.Host", 77)).bytes;
    let (mut decoder, mut rest) = (carrier.decoder(version, bytes.len()), &bytes[..]);
    assert!(decoder.feed(&mut rest) && decoder.finish().is_ok());
    let (mut tail, has_host) = (rest.to_vec(), |bytes: &[u8]| bytes.windows(6).any(|word| word == b"name77"));
    tail::drop_addresses(carrier.place, &mut tail).unwrap();
    assert_eq!((has_host(rest), has_host(&tail)), (filling.elements > 0, false), "{} {version}", spec.name());
}

#[test]
#[ignore = "needs Kafka 4.4 and 3.9: run scripts/test --all"]
fn no_other_reply_gives_a_client_a_brokers_address() {
    let has_port = |spec: &&Spec| {
        spec.key().is_some_and(|key| spec.is(key, Side::Reply) && Carrier::find(key).is_none())
            && spec.versions().any(|v| spec.encode(v, &Filling::of(1)).paths.iter().any(|path| path.ends_with("Port")))
    };
    let others: BTreeSet<_> = SPECS.iter().filter(has_port).map(|s| s.name().trim_end_matches("Response")).collect();
    let of_controllers =
        ["BeginQuorumEpoch", "DescribeQuorum", "EndQuorumEpoch", "FetchSnapshot", "UpdateRaftVoter", "Vote"];
    let of_applications = ["StreamsGroupDescribe", "StreamsGroupHeartbeat"];
    assert_eq!(others, of_controllers.into_iter().chain(of_applications).collect());
}

#[test]
#[ignore = "needs Kafka 4.4 and 3.9: run scripts/test --all"]
fn our_own_client_reads_every_version_that_it_asks_for() {
    for (api, check_and_decode) in shape::ALL_CHECKED {
        for version in api.versions.clone() {
            let spec = spec_of(api, Side::Reply, version);
            let newest = SPECS.iter().find(|spec| spec.is(api.key, Side::Reply)).unwrap();
            assert!(newest.versions().contains(&version), "Kafka 4.4 has dropped {} version {version}", api.name);
            for filling in Filling::variety() {
                let outcome = check_and_decode(version, &spec.encode(version, &filling).bytes);
                assert_eq!(outcome, Ok(true), "{} version {version}", api.name);
            }
        }
    }
}
