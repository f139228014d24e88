//! Makes up the packets of a consumer, and writes them as a capture. The outside tests share it.

use std::net::{IpAddr, SocketAddr};

use etherparse::{PacketBuilder, TcpOptionElement};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::offset_fetch_response::{OffsetFetchResponsePartition, OffsetFetchResponseTopic};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, Request};

use super::encode::{self, text};

/// 2020-09-13T12:26:40Z, in microseconds.
pub const START: u64 = 1_600_000_000_000_000;
pub const ETHERNET: u32 = 1;
/// Each batch has 100 offsets, and records of this size.
pub const BATCH_BYTES: usize = 5_000;
const SEGMENT_BYTES: usize = 1_448;
const TOPIC: &str = "orders";

#[derive(Clone)]
pub struct Packet {
    pub at: u64,
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub sequence: u32,
    pub acknowledged: Option<u32>,
    /// `S` or `F`, as tcpdump shows them, or `.` for neither.
    pub flag: char,
    pub payload: Vec<u8>,
    /// So much of its end is not in the capture.
    pub cut: usize,
}

pub struct Script {
    pub packets: Vec<Packet>,
    pub now: u64,
    pub log_start: i64,
}

pub struct Connection {
    /// The client's, then the broker's.
    ends: [SocketAddr; 2],
    next: [u32; 2],
    pub client_id: &'static str,
    member: &'static str,
    pub calls: i32,
    pub epoch: i32,
}

impl Script {
    pub fn new() -> Self {
        Self { packets: Vec::new(), now: START, log_start: 0 }
    }

    pub fn connect(&mut self, port: u16) -> Connection {
        // Some wrap around within their first reply.
        let first = [self.now as u32 ^ u32::from(port) << 24, u32::MAX - 3_000 - self.packets.len() as u32];
        let ends = [([10, 0, 0, 7], port).into(), ([10, 0, 0, 1], 9092).into()];
        let mut connection = Connection { ends, next: first, client_id: "app", member: "", calls: 0, epoch: 0 };
        [(0, 'S'), (1, 'S'), (0, '.')]
            .into_iter()
            .for_each(|(side, flag)| self.packet(&mut connection, side, flag, &[]));
        connection
    }

    pub fn close(&mut self, mut connection: Connection) {
        [(0, 'F'), (1, 'F'), (0, '.')]
            .into_iter()
            .for_each(|(side, flag)| self.packet(&mut connection, side, flag, &[]));
    }

    /// `side` is 0 for the client. The other side acknowledges it.
    pub fn send(&mut self, connection: &mut Connection, side: usize, bytes: &[u8]) {
        bytes.chunks(SEGMENT_BYTES).for_each(|payload| self.packet(connection, side, '.', payload));
        self.packet(connection, 1 - side, '.', &[]);
    }

    pub fn call<R: Request + Message>(
        &mut self,
        connection: &mut Connection,
        version: i16,
        request: &R,
        reply: &R::Response,
    ) {
        connection.calls += 1;
        self.send(connection, 0, &encode::request(R::KEY, version, connection.calls, connection.client_id, request));
        self.send(connection, 1, &encode::reply(version, connection.calls, reply));
    }

    pub fn metadata(&mut self, connection: &mut Connection, brokers: i32) {
        let broker = |id| MetadataResponseBroker::default().with_host(text(&format!("kafka-{id}"))).with_port(9092);
        let reply = MetadataResponse::default().with_cluster_id(Some(text("cluster")));
        self.call(connection, 9, &MetadataRequest::default(), &reply.with_brokers((0..brokers).map(broker).collect()));
    }

    /// The connection's commits are a member's from now on.
    pub fn heartbeat(&mut self, connection: &mut Connection) {
        connection.member = "member";
        let request = HeartbeatRequest::default().with_group_id(text("billing")).with_generation_id(1);
        self.call(connection, 4, &request.with_member_id(text(connection.member)), &HeartbeatResponse::default());
    }

    /// The coordinator has `offset` on the first so many `partitions`.
    pub fn tell(&mut self, connection: &mut Connection, partitions: i32, offset: i64) {
        let asked =
            OffsetFetchRequestTopic::default().with_name(text(TOPIC)).with_partition_indexes((0..partitions).collect());
        let stored =
            |index| OffsetFetchResponsePartition::default().with_partition_index(index).with_committed_offset(offset);
        let told = OffsetFetchResponseTopic::default()
            .with_name(text(TOPIC))
            .with_partitions((0..partitions).map(stored).collect());
        let request = OffsetFetchRequest::default().with_group_id(text("billing")).with_topics(Some(vec![asked]));
        self.call(connection, 7, &request, &OffsetFetchResponse::default().with_topics(vec![told]));
    }

    /// The log of partition 0 has `offset` for this `timestamp`.
    pub fn list(&mut self, connection: &mut Connection, timestamp: i64, offset: i64) {
        let asked = vec![ListOffsetsPartition::default().with_timestamp(timestamp)];
        let found = vec![ListOffsetsPartitionResponse::default().with_offset(offset)];
        let asked = vec![ListOffsetsTopic::default().with_name(text(TOPIC)).with_partitions(asked)];
        let found = vec![ListOffsetsTopicResponse::default().with_name(text(TOPIC)).with_partitions(found)];
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(asked);
        self.call(connection, 6, &request, &ListOffsetsResponse::default().with_topics(found));
    }

    /// One round of a session. `listed` and `served` have a partition and an offset, and a batch is served from there.
    pub fn session(
        &mut self,
        connection: &mut Connection,
        listed: &[(i32, i64)],
        dropped: &[i32],
        served: &[(i32, i64)],
    ) {
        let wanted =
            |&(index, offset): &(i32, i64)| FetchPartition::default().with_partition(index).with_fetch_offset(offset);
        let answer = |&(index, offset): &(i32, i64)| {
            let data = PartitionData::default().with_partition_index(index).with_log_start_offset(self.log_start);
            let records = encode::batch(offset, offset + 100, 0, -1, BATCH_BYTES);
            data.with_high_watermark(i32::MAX.into()).with_records(Some(records.into()))
        };
        let request = FetchRequest::default()
            .with_session_id(connection.epoch.min(1))
            .with_session_epoch(connection.epoch)
            .with_topics(vec![
                FetchTopic::default().with_topic(text(TOPIC)).with_partitions(listed.iter().map(wanted).collect()),
            ])
            .with_forgotten_topics_data(vec![
                ForgottenTopic::default().with_topic(text(TOPIC)).with_partitions(dropped.to_vec()),
            ]);
        let answers = FetchableTopicResponse::default()
            .with_topic(text(TOPIC))
            .with_partitions(served.iter().map(answer).collect());
        connection.epoch += 1;
        self.call(connection, 12, &request, &FetchResponse::default().with_session_id(1).with_responses(vec![answers]));
    }

    /// One batch of partition 0.
    pub fn fetch(&mut self, connection: &mut Connection, offset: i64) {
        self.session(connection, &[(0, offset)], &[], &[(0, offset)]);
    }

    pub fn commit(&mut self, connection: &mut Connection, offsets: &[(i32, i64)]) {
        let wanted = |&(index, offset): &(i32, i64)| {
            OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset)
        };
        let answer = |&(index, _): &(i32, i64)| OffsetCommitResponsePartition::default().with_partition_index(index);
        let asked = OffsetCommitRequestTopic::default()
            .with_name(text(TOPIC))
            .with_partitions(offsets.iter().map(wanted).collect());
        let answers = OffsetCommitResponseTopic::default()
            .with_name(text(TOPIC))
            .with_partitions(offsets.iter().map(answer).collect());
        let request = OffsetCommitRequest::default().with_group_id(text("billing")).with_topics(vec![asked]);
        let generation = if connection.member.is_empty() { -1 } else { 1 };
        let request = request.with_member_id(text(connection.member)).with_generation_id_or_member_epoch(generation);
        self.call(connection, 8, &request, &OffsetCommitResponse::default().with_topics(vec![answers]));
    }

    /// The group `billing` reads offsets 100 to 300 and, after a seek, 700 to 900. A minute passes after each batch.
    pub fn of_a_seek(brokers: i32) -> Self {
        let mut script = Self::new();
        let [mut coordinator, mut leader] = [40_001, 40_002].map(|port| script.connect(port));
        script.metadata(&mut coordinator, brokers);
        script.tell(&mut coordinator, 1, 100);
        for offset in [100, 200, 700, 800] {
            script.fetch(&mut leader, offset);
            script.commit(&mut coordinator, &[(0, offset + 100)]);
            script.now += 60_000_000;
        }
        [leader, coordinator].into_iter().for_each(|connection| script.close(connection));
        script
    }

    fn packet(&mut self, connection: &mut Connection, side: usize, flag: char, payload: &[u8]) {
        let (Connection { ends, next, .. }, other) = (connection, 1 - side);
        let acknowledged = ((side, flag) != (0, 'S')).then_some(next[other]);
        let (at, from, to, sequence) = (self.now, ends[side], ends[other], next[side]);
        self.packets.push(Packet { at, from, to, sequence, acknowledged, flag, payload: payload.to_vec(), cut: 0 });
        next[side] = sequence.wrapping_add(payload.len() as u32 + u32::from(flag != '.'));
        self.now += 100;
    }
}

impl Packet {
    /// Its EtherType, and its bytes from the IP header on.
    pub fn ip(&self) -> ([u8; 2], Vec<u8>) {
        let (ether_type, ip) = match (self.from.ip(), self.to.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => ([8, 0], PacketBuilder::ipv4(from.octets(), to.octets(), 64)),
            (IpAddr::V6(from), IpAddr::V6(to)) => ([0x86, 0xdd], PacketBuilder::ipv6(from.octets(), to.octets(), 64)),
            _ => panic!("two families"),
        };
        let mut tcp = ip.tcp(self.from.port(), self.to.port(), self.sequence, u16::MAX);
        tcp = if let Some(acknowledged) = self.acknowledged { tcp.ack(acknowledged) } else { tcp };
        tcp = match self.flag {
            'S' => tcp.syn(),
            'F' => tcp.fin(),
            _ => tcp,
        };
        let mut bytes = Vec::new();
        tcp.options(&[TcpOptionElement::Timestamp(1, 1)]).unwrap().write(&mut bytes, &self.payload).unwrap();
        (ether_type, bytes)
    }

    pub fn ethernet(&self) -> Vec<u8> {
        let (ether_type, ip) = self.ip();
        [&[2; 12][..], &ether_type, &ip].concat()
    }
}

pub fn pcap(packets: &[Packet]) -> Vec<u8> {
    pcap_of(ETHERNET, u32::to_le_bytes, packets, Packet::ethernet)
}

pub fn pcap_of(
    link: u32,
    order: fn(u32) -> [u8; 4],
    packets: &[Packet],
    frame: impl Fn(&Packet) -> Vec<u8>,
) -> Vec<u8> {
    let version = if order(1)[0] == 1 { 4 << 16 | 2 } else { 2 << 16 | 4 };
    let mut file = [0xa1b2_c3d4, version, 0, 0, 1 << 18, link].map(order).concat();
    for packet in packets {
        let (frame, (seconds, micros)) = (frame(packet), (packet.at / 1_000_000, packet.at % 1_000_000));
        let kept = &frame[..frame.len() - packet.cut];
        file.extend([seconds as u32, micros as u32, kept.len() as u32, frame.len() as u32].map(order).concat());
        file.extend(kept);
    }
    file
}

/// Two sections, of which the second has an interface that counts nanoseconds behind one that is not used.
pub fn pcapng(packets: &[Packet]) -> Vec<u8> {
    let block = |kind: u32, words: &[u32], bytes: &[u8]| {
        let size = (12 + 4 * words.len() + bytes.len().next_multiple_of(4)) as u32;
        let mut block = Vec::from_iter([kind, size].iter().chain(words).flat_map(|word| word.to_le_bytes()));
        block.extend(bytes);
        block.resize(size as usize - 4, 0);
        [block, size.to_le_bytes().to_vec()].concat()
    };
    let section = |interface: u32, ticks: u64, packets: &[Packet]| {
        let nanoseconds = block(1, &[ETHERNET, 0, 1 << 16 | 9, 9, 0], &[]);
        let head = [
            block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, u32::MAX, u32::MAX], &[]),
            block(1, &[ETHERNET, 0], &[]),
            nanoseconds,
        ];
        let packets = packets.iter().map(|packet| {
            let (at, frame) = (packet.at * ticks, packet.ethernet());
            block(6, &[interface, (at >> 32) as u32, at as u32, frame.len() as u32, frame.len() as u32], &frame)
        });
        Vec::from_iter(head.into_iter().chain(packets).flatten())
    };
    let (first, second) = packets.split_at(packets.len() / 2);
    [section(0, 1, first), section(1, 1_000, second)].concat()
}
