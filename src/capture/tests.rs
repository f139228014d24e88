//! Made-up captures, through to the engine's verdicts.

pub mod script;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{HeartbeatRequest, ProduceRequest, ProduceResponse};
use script::{Packet, Script, pcap, pcap_of, pcapng};

use super::*;
use crate::conversation::Observation;
use crate::engine::{Engine, Event, Settings};
use crate::wire::list_offsets::{EARLIEST, LATEST};
use crate::wire::tests::encode;

const SEEK: &str = "100 consumed 300 skipped 700 consumed 900";

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    /// All that were ever announced.
    kinds: BTreeSet<&'static str>,
    /// Of the group, by partition, as in [`SEEK`].
    ranges: BTreeMap<i32, String>,
    blind: BTreeSet<&'static str>,
    /// All that the engine was given.
    inputs: Vec<String>,
}

fn read(file: &[u8]) -> Outcome {
    let (mut capture, mut engine) =
        (Capture::new(vec![9092..=9092], Cluster::default()), Engine::new(Settings::default()));
    let (mut outcome, mut now, mut rest) = (Outcome::default(), Time::default(), file);
    let mut sink = |at: Time, found: Found| {
        let input = match found {
            Found::Blind(spot) => return outcome.blind.extend([spot.reason.label()]),
            Found::Input(input) => input,
        };
        now = now.max(at);
        outcome.inputs.push(format!("{input:?}"));
        for event in [Input::Tick, input].into_iter().flat_map(|input| engine.step(now, input)) {
            match event {
                Event::Incident { incident, .. } => outcome.kinds.extend([<&str>::from(incident.kind)]),
                Event::Position(_, Some(position)) if position.group.is_some() => {
                    let spans = position
                        .ranges
                        .iter()
                        .map(|it| format!(" {} {}", serde_json::json!(it.status).as_str().unwrap(), it.to));
                    let start = position.ranges.extent().map(|(from, _)| from.to_string());
                    outcome.ranges.insert(position.partition, start.into_iter().chain(spans).collect());
                }
                _ => {}
            }
        }
    };
    capture.read(&mut rest, &mut sink).unwrap();
    capture.finish(rest, &mut sink).unwrap();
    sink(capture.latest().0, Found::Input(Input::Exit));
    outcome
}

#[track_caller]
fn assert_shows(file: &[u8], ranges: &str, blind: &[&str]) {
    let outcome = read(file);
    assert_eq!((&outcome.ranges[&0][..], Vec::from_iter(outcome.blind)), (ranges, blind.to_vec()));
    assert_eq!(Vec::from_iter(outcome.kinds), Vec::from_iter(ranges.contains("skipped").then_some("position_jump")));
}

fn seek() -> Vec<Packet> {
    Script::of_a_seek(1).packets
}

/// The packets that carry the `nth` reply to a Fetch.
fn reply(packets: &[Packet], nth: usize) -> std::ops::Range<usize> {
    let is_full = |index: &usize| packets[*index].payload.len() > 1_000;
    let first = (1..packets.len()).filter(|index| is_full(index) && !is_full(&(index - 1))).nth(nth).unwrap();
    first..first + 4
}

fn with_addresses(packet: &Packet, change: impl Fn(SocketAddr) -> SocketAddr) -> Packet {
    Packet { from: change(packet.from), to: change(packet.to), ..packet.clone() }
}

#[test]
fn every_format_link_and_ip_version_gives_the_same() {
    let to_v6 = |it: SocketAddr| match it.ip() {
        IpAddr::V4(ip) => SocketAddr::new(ip.to_ipv6_compatible().into(), it.port()),
        IpAddr::V6(_) => it,
    };
    for packets in [seek(), seek().iter().map(|it| with_addresses(it, to_v6)).collect()] {
        type Header = fn([u8; 2]) -> Vec<u8>;
        let links: [(u32, Header); 8] = [
            (1, |kind| [&[2; 12][..], &kind].concat()),
            (1, |kind| [&[2; 12][..], &[0x81, 0, 0, 5], &kind].concat()),
            (1, |kind| [&[2; 12][..], &[0x88, 0xa8, 0, 5, 0x81, 0, 0, 6], &kind].concat()),
            (113, |kind| [&[0; 14][..], &kind].concat()),
            (276, |kind| [&kind[..], &[0; 18]].concat()),
            (0, |_| vec![2, 0, 0, 0]),
            (108, |_| vec![0, 0, 0, 2]),
            (101, |_| Vec::new()),
        ];
        let expected = read(&pcap(&packets));
        assert_shows(&pcap(&packets), SEEK, &[]);
        assert_eq!(read(&pcapng(&packets)), expected);
        for ((link, header), order) in links.into_iter().zip([u32::to_le_bytes, u32::to_be_bytes].into_iter().cycle()) {
            // Ethernet pads a short frame.
            let frame = |packet: &Packet| [header(packet.ip().0), packet.ip().1, vec![0; 6]].concat();
            assert_eq!(read(&pcap_of(link, order, &packets, frame)), expected, "link type {link}");
        }
    }
}

#[test]
fn an_offloaded_segment_has_no_length_and_may_exceed_64_kib() {
    let (mut script, mut large) = (Script::new(), Vec::new());
    let mut connection = script.connect(40_001);
    script.tell(&mut connection, 20, 0);
    let all = Vec::from_iter((0..20).map(|partition| (partition, 0)));
    script.session(&mut connection, &all, &[], &all);
    script.commit(&mut connection, &[(19, 100)]);
    let is_records = |it: &Packet| it.payload.iter().filter(|byte| **byte == 0xa5).count() > 20;
    script.packets.iter().filter(|it| is_records(it)).for_each(|it| large.extend(&it.payload));
    script.packets.dedup_by(|next, first| is_records(next) && is_records(first));
    let file = pcap_of(101, u32::to_le_bytes, &script.packets, |packet| {
        let Packet { payload, .. } = packet;
        let mut ip = Packet { payload: Vec::new(), ..packet.clone() }.ip().1;
        ip[2..4].fill(0);
        [&ip, if is_records(packet) { &large } else { payload }].map(|it| &it[..]).concat()
    });
    let outcome = read(&file);
    assert!(large.len() > 100_000 && outcome.blind.is_empty());
    assert_eq!(outcome.ranges[&19], "0 consumed 100");
}

#[test]
fn repeats_overlaps_and_any_order_change_nothing() {
    let expected = read(&pcap(&seek())).ranges;
    for seed in 0..100 {
        let (mut random, mut packets) = (fastrand::Rng::with_seed(seed), Vec::new());
        for packet in seek() {
            // Sent again in two parts that overlap.
            if let (2.., true) = (packet.payload.len(), random.bool()) {
                let (from, to) = (random.usize(1..packet.payload.len()), packet.payload.len());
                let part = |from: usize, to: usize| {
                    let (sequence, payload) =
                        (packet.sequence.wrapping_add(from as u32), packet.payload[from..to].to_vec());
                    Packet { sequence, payload, ..packet.clone() }
                };
                packets.extend([part(from, to), part(0, random.usize(from..to))]);
            } else {
                packets.extend(vec![packet; random.usize(1..3)]);
            }
        }
        packets.chunk_by_mut(|a, b| b.at - a.at < 1_000).for_each(|burst| random.shuffle(burst));
        let outcome = read(&pcap(&packets));
        assert_eq!((&outcome.ranges, outcome.blind.len()), (&expected, 0), "seed {seed}");
    }
}

#[test]
fn a_connection_that_shows_before_and_after_nat_counts_once() {
    let expected = read(&pcap(&seek()));
    let masquerade = |it: SocketAddr| if it.port() == 9092 { it } else { ([192, 0, 2, 9], it.port()).into() };
    let twice = Vec::from_iter(seek().into_iter().flat_map(|it| [it.clone(), with_addresses(&it, masquerade)]));
    assert_eq!(read(&pcap(&twice)), expected);

    // A service mesh redirects the requests, and the answers seem to come from the broker.
    let redirect =
        |it: Packet| if it.to.port() == 9092 { Packet { to: ([127, 0, 0, 1], 15_001).into(), ..it } } else { it };
    assert_eq!(read(&pcap(&Vec::from_iter(seek().into_iter().map(redirect)))), expected);
}

#[test]
fn a_port_may_be_used_again_whether_or_not_the_end_was_seen() {
    for is_end_seen in [true, false] {
        let mut script = Script::new();
        for offset in [100, 200, 300] {
            let mut connection = script.connect(40_001);
            script.tell(&mut connection, 1, offset);
            script.fetch(&mut connection, offset);
            script.commit(&mut connection, &[(0, offset + 100)]);
            is_end_seen.then(|| script.close(connection));
        }
        assert_shows(&pcap(&script.packets), "100 consumed 400", &[]);
    }
}

#[test]
fn a_hole_in_records_costs_nothing_and_one_in_a_header_leaves_its_offsets_unwatched() {
    let (mut lost, mut cut) = (seek(), seek());
    let second = reply(&lost, 1);
    lost.drain(second.start + 1..second.end - 1);
    assert_shows(&pcap(&lost), SEEK, &[]);
    cut[second.start].cut = 1_000;
    assert_shows(&pcap(&cut), SEEK, &[]);

    cut[second.start].cut = 1_400;
    lost.remove(second.start);
    for packets in [lost, cut] {
        assert_shows(&pcap(&packets), "100 consumed 200 unwatched 700 consumed 900", &["packet_loss"]);
    }
}

fn produce(records: Vec<u8>) -> ProduceRequest {
    let data = PartitionProduceData::default().with_records(Some(records.into()));
    ProduceRequest::default()
        .with_acks(1)
        .with_topic_data(vec![TopicProduceData::default().with_partition_data(vec![data])])
}

#[test]
fn a_hole_in_produced_records_costs_nothing() {
    let mut script = Script::new();
    let mut connection = script.connect(40_001);
    script.call(&mut connection, 9, &produce(vec![7; 5_000]), &ProduceResponse::default());
    script.metadata(&mut connection, 1);
    let expected = read(&pcap(&script.packets));
    script.packets.drain(4..6);
    assert_eq!(read(&pcap(&script.packets)), expected);
}

#[test]
fn records_that_look_like_requests_are_not_taken_for_any() {
    let mut inner = Script::of_a_seek(1).packets;
    inner.retain(|it| it.to.port() == 9092 && !it.payload.is_empty());
    inner.push(Packet { payload: encode::request(12, 4, 1, "app", &HeartbeatRequest::default()), ..inner[0].clone() });
    for request in inner {
        let mut script = Script::new();
        let mut connection = script.connect(40_001);
        script.packets.clear();
        // The capture begins inside a Produce request, where a segment begins with a record's contents.
        script.send(&mut connection, 0, &request.payload);
        script.send(&mut connection, 1, &encode::reply(9, 77, &ProduceResponse::default()));
        script.now += 2_000_000;
        script.metadata(&mut connection, 1);
        let observed =
            Vec::from_iter(read(&pcap(&script.packets)).inputs.into_iter().filter(|it| it.starts_with("Observed")));
        assert!(matches!(&observed[..], [only] if only.contains("Metadata")), "{observed:#?}");
    }
}

#[test]
fn a_capture_may_begin_at_any_packet_and_end_at_any_byte() {
    let (packets, file) = (seek(), pcap(&seek()));
    for first in 0..packets.len() {
        let outcome = read(&pcap(&packets[first..]));
        assert!(outcome.blind.is_empty() && outcome.kinds.iter().all(|kind| *kind == "position_jump"), "{first}");
    }
    let inside_a_reply = reply(&packets, 1).start + 1;
    assert_shows(&pcap(&packets[inside_a_reply..]), "300 unwatched 700 consumed 900", &[]);
    for end in (24..file.len()).step_by(61) {
        let outcome = read(&file[..end]);
        assert!(outcome.blind.is_empty() && outcome.kinds.iter().all(|kind| *kind == "position_jump"), "{end}");
    }
}

#[test]
fn a_request_is_found_again_however_it_is_split() {
    let mut script = Script::new();
    let mut connection = script.connect(40_001);
    script.packets.clear();
    script.commit(&mut connection, &[(0, 5)]);
    let bytes = script.packets.iter().flat_map(|packet| {
        let byte = |(index, byte): (usize, &u8)| Packet {
            sequence: packet.sequence.wrapping_add(index as u32),
            payload: vec![*byte],
            ..packet.clone()
        };
        packet.payload.iter().enumerate().map(byte)
    });
    assert!(read(&pcap(&Vec::from_iter(bytes))).ranges.contains_key(&0));
}

#[test]
fn tls_is_a_blind_spot_with_or_without_its_handshake() {
    for (first, record) in [(0, [0x16, 3, 1, 0, 9]), (3, [0x17, 3, 3, 0, 9])] {
        let mut script = Script::of_a_seek(1);
        let (mut connection, start) = (script.connect(40_003), script.packets.len() - 3);
        script.packets.drain(start..start + first);
        script.send(&mut connection, 0, &[&record[..], &[0xee; 9]].concat());
        assert_shows(&pcap(&script.packets), SEEK, &["tls"]);
    }
}

#[test]
fn on_one_broker_of_several_a_reader_may_have_gone_on_at_another() {
    assert_shows(&pcap(&Script::of_a_seek(3).packets), "100 consumed 300 unwatched 700 consumed 900", &[]);

    let mut script = Script::new();
    let [mut coordinator, mut leader] = [40_001, 40_002].map(|port| script.connect(port));
    script.metadata(&mut coordinator, 3);
    script.tell(&mut coordinator, 1, 100);
    script.fetch(&mut leader, 100);
    for offset in [200, 300, 400] {
        script.commit(&mut coordinator, &[(0, offset)]);
        script.now += 5_000_000;
    }
    assert_shows(&pcap(&script.packets), "100 consumed 200 unwatched 400", &[]);

    // It had started at another.
    script = Script::new();
    let [mut coordinator, mut leader] = [40_001, 40_002].map(|port| script.connect(port));
    script.tell(&mut coordinator, 1, 100);
    script.fetch(&mut leader, 300);
    script.commit(&mut coordinator, &[(0, 400)]);
    assert_shows(&pcap(&script.packets), "100 unwatched 300 consumed 400", &[]);

    // A client that is seen at two brokers is seen at all.
    let mut packets = Script::of_a_seek(3).packets;
    for packet in packets.iter_mut().filter(|it| [it.from.port(), it.to.port()].contains(&40_002)) {
        *packet = with_addresses(packet, |it| if it.port() == 9092 { ([10, 0, 0, 2], 9092).into() } else { it });
    }
    assert_shows(&pcap(&packets), SEEK, &[]);
}

#[test]
fn on_one_broker_a_listed_offset_is_a_start_only_for_a_reader_that_had_to_reset() {
    let outcome = |asker, timestamp| {
        let mut script = Script::new();
        let [mut coordinator, mut leader, mut asking] = [40_001, 40_002, 40_003].map(|port| script.connect(port));
        asking.client_id = asker;
        script.log_start = if timestamp == EARLIEST { 300 } else { 0 };
        script.heartbeat(&mut coordinator);
        script.tell(&mut coordinator, 1, 100);
        script.list(&mut asking, timestamp, 300);
        script.fetch(&mut leader, 300);
        script.commit(&mut coordinator, &[(0, 400)]);
        let Outcome { kinds, mut ranges, .. } = read(&pcap(&script.packets));
        (Vec::from_iter(kinds), ranges.remove(&0).unwrap())
    };
    for asker in ["lag-tool", "app"] {
        assert_eq!(outcome(asker, LATEST), (vec![], "100 unwatched 300 consumed 400".into()), "{asker}");
    }
    assert_eq!(outcome("app", EARLIEST), (vec!["offset_out_of_range"], "100 deleted 300 consumed 400".into()));
}

/// It reads three partitions in a session, now and then leaves one out as Java does, and commits what it has.
fn healthy_reader(random: &mut fastrand::Rng) -> Vec<Packet> {
    let mut script = Script::new();
    let [mut coordinator, mut leader] = [40_001, 40_002].map(|port| script.connect(port));
    script.metadata(&mut coordinator, 1);
    script.tell(&mut coordinator, 3, 0);
    let (mut positions, mut in_session) = ([0; 3], [None; 3]);
    for _ in 0..20 {
        let (mut listed, mut dropped, mut served) = (Vec::new(), Vec::new(), Vec::new());
        for (partition, (position, known)) in (0..).zip(positions.iter_mut().zip(&mut in_session)) {
            if random.u8(..4) == 0 {
                dropped.extend(known.take().map(|_| partition));
                continue;
            }
            listed.extend((known.replace(*position) != Some(*position)).then_some((partition, *position)));
            if random.bool() {
                served.push((partition, *position));
                *position += 100;
            }
        }
        script.session(&mut leader, &listed, &dropped, &served);
        for _ in 0..random.u8(..3) {
            script.commit(&mut coordinator, &Vec::from_iter((0..).zip(positions)));
            script.now += random.u64(..3_000_000);
        }
    }
    script.packets
}

#[test]
fn whatever_is_lost_a_healthy_reader_has_no_incident() {
    let (mut unwatched, mut consumed) = (0, 0);
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut packets, rate) = (healthy_reader(&mut random), [0.01, 0.05, 0.3][seed as usize % 3]);
        packets.drain(..if random.bool() { random.usize(..packets.len() / 2) } else { 0 });
        let burst = random.usize(..packets.len() - 20);
        packets.drain(burst..burst + random.usize(..20));
        packets.retain(|_| random.f64() > rate);
        for index in 1..packets.len() {
            (random.f64() < rate).then(|| packets[index].cut = random.usize(..=packets[index].payload.len()));
            (random.f64() < rate).then(|| packets.swap(index - 1, index));
        }
        let Outcome { kinds, ranges, .. } = read(&pcap(&packets));
        let ranges = Vec::from_iter(ranges.into_values()).join(", ");
        assert!(kinds.is_empty() && !ranges.contains("skipped"), "seed {seed}: {kinds:?} {ranges}");
        (unwatched, consumed) =
            (unwatched + ranges.matches("unwatched").count(), consumed + ranges.matches("consumed").count());
    }
    assert!(unwatched > 300 && consumed > 300, "{unwatched} {consumed}");
}

#[test]
fn a_full_backlog_hands_on_its_oldest_and_drops_nothing() {
    let mut script = Script::new();
    let mut connection = script.connect(40_001);
    (0..300).for_each(|offset| script.commit(&mut connection, &Vec::from_iter((0..1_000).map(|it| (it, offset)))));
    let (mut capture, mut offsets) = (Capture::new(vec![9092..=9092], Cluster::default()), Vec::new());
    let take = |offsets: &mut Vec<i64>, found: Found| {
        if let Found::Input(Input::Observed { observation: Observation::Commit(commit), .. }) = found {
            offsets.push(commit.attempts[0].data.committed.offset);
        }
    };
    capture.read(&mut &pcap(&script.packets)[..], &mut |_, found| take(&mut offsets, found)).unwrap();
    assert!((30..100).contains(&offsets.len()), "{offsets:?}");
    capture.finish(&[], &mut |_, found| take(&mut offsets, found)).unwrap();
    assert_eq!(offsets, Vec::from_iter(0..300));
}

#[test]
fn a_clock_that_is_set_back_is_a_blind_spot_and_time_goes_on() {
    let mut packets = seek();
    let third = reply(&packets, 2).start - 2;
    packets[third..].iter_mut().for_each(|it| it.at -= 3_600_000_000);
    assert_shows(&pcap(&packets), "100 consumed 300 unwatched 700 consumed 900", &["packet_loss"]);
}

#[test]
fn what_is_no_capture_or_is_damaged_is_named() {
    let error = |mut file: &[u8]| {
        let mut capture = Capture::new(Vec::new(), Cluster::default());
        capture.read(&mut file, &mut |_, _| {}).and_then(|()| capture.finish(file, &mut |_, _| {}))
    };
    let (pcap, mut pcapng) = (pcap(&seek()), pcapng(&seek()));
    assert_eq!([&pcap[..], &pcap[..24], &pcap[..30]].map(error), [Ok(true), Ok(true), Ok(false)]);
    assert_eq!(
        [&b""[..], b"\n", b"topic,partition\n", &pcap[..23]].map(error).map(Result::unwrap_err),
        [Error::Empty, Error::NoCapture, Error::NoCapture, Error::NoCapture]
    );
    assert_eq!(error(b"\x1f\x8b\x08\0\0\0"), Err(Error::Compressed("zcat")));
    assert_eq!(error(&[&pcap[..], &[0x7f; 16]].concat()), Err(Error::Damaged));
    *pcapng.last_mut().unwrap() = 1;
    assert_eq!(error(&pcapng), Err(Error::Damaged));
}
