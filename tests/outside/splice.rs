//! Long batches pass through a pipe, unseen, and still arrive as they were sent.
#![cfg(target_os = "linux")]

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::BufMut;
use serde_json::json;
use socket2::SockRef;
use uuid::Uuid;

use crate::support::kafka::{KAFKA, consumer};
use crate::support::offsetwatch::Offsetwatch;
use crate::support::raw::{Raw, fetch, frame, read_frame};
use crate::support::relay::serve;
use crate::support::{free_address, unique};

/// On both sides of where a run is dropped unread, of the first read after that, and of a buffer.
const BATCH_BYTES: [usize; 15] =
    [1 << 20, 61, 4096, 6_200, 6_300, 32_768, 32_900, 100, 130, 300_000, 262_144, 16_384, 70_000, 4 << 20, 40_000];
const ENDS_OF_TWO_PIPES: usize = 4;
/// In the middle of the first batch.
const CUT_AT: usize = 700_001;

/// The reply to a Fetch v4 at `offset`. Each batch has one record, and random bytes after its header.
fn reply(correlation_id: &[u8], offset: i64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(offset as u64);
    let mut reply = [correlation_id, &[0, 0, 0, 0, 0, 0, 0, 1, 0, 6], b"orders", &[0, 0, 0, 1], &[0; 26]].concat();
    reply.put_u32(BATCH_BYTES.iter().sum::<usize>() as u32);
    for (base, length) in (offset..).zip(BATCH_BYTES) {
        reply.put_i64(base);
        reply.put_u32(length as u32 - 12);
        reply.put_slice(&[0, 0, 0, 0, 2]);
        reply.put_bytes(0, 44);
        let header_end = reply.len();
        reply.resize(header_end + length - 61, 0);
        random.fill(&mut reply[header_end..]);
    }
    frame(&reply)
}

/// Both modes, in front of a broker that hands each reply to `send` and hangs up when that says so.
fn proxies(send: fn(&mut TcpStream, &[u8]) -> bool) -> [Offsetwatch; 2] {
    let broker = free_address();
    serve(&broker, move |mut stream| {
        while let Ok(request) = read_frame(&mut stream) {
            let offset = i64::from_be_bytes(request[request.len() - 12..][..8].try_into().unwrap());
            if !send(&mut stream, &reply(&request[4..8], offset)) {
                return;
            }
        }
    });
    let quiet = "--set probe.enabled=false";
    [Offsetwatch::route(&free_address(), &broker, quiet), Offsetwatch::gateway(&broker, quiet)]
}

fn asking(proxy: &Offsetwatch, offset: i64) -> TcpStream {
    let mut client = Raw::connect(&proxy.address, "app");
    client.send(4, &fetch("orders", Uuid::nil(), offset));
    client.stream
}

/// Not with `assert_eq`, which would print megabytes.
#[track_caller]
fn assert_starts_reply(received: &[u8], offset: i64) {
    assert!(reply(&received[4..8], offset).starts_with(received), "the reply at {offset} has changed");
}

/// Ends of pipes. It starts with those of stdin, stdout and stderr.
fn pipes(proxy: &Offsetwatch) -> usize {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", proxy.process.pid())).unwrap().flatten();
    descriptors
        .filter(|fd| std::fs::read_link(fd.path()).is_ok_and(|to| to.to_string_lossy().starts_with("pipe:")))
        .count()
}

#[test]
fn clients_that_read_in_turns_share_the_pipes_and_each_get_their_own_bytes() {
    for proxy in proxies(|stream, reply| stream.write_all(reply).is_ok()) {
        let (pipes_before, length) = (pipes(&proxy), reply(&[0; 4], 0).len());
        let mut clients = [100, 200, 300].map(|offset| (offset, asking(&proxy, offset), Vec::new()));
        let mut random = fastrand::Rng::with_seed(1);
        while clients.iter().any(|(.., received)| received.len() < length) {
            let (_, stream, received) = &mut clients[random.usize(..3)];
            let count = random.usize(1..100_000).min(length - received.len());
            assert_eq!(stream.take(count as u64).read_to_end(received).unwrap(), count);
        }
        clients.iter().for_each(|(offset, _, received)| assert_starts_reply(received, *offset));
        assert_eq!(pipes(&proxy), pipes_before + ENDS_OF_TWO_PIPES);
        proxy.assert_all_is_well();
    }
}

#[test]
fn a_client_that_leaves_in_mid_batch_leaves_nothing_for_the_next() {
    for proxy in proxies(|stream, reply| stream.write_all(reply).is_ok()) {
        asking(&proxy, 100).read_exact(&mut vec![0; CUT_AT]).unwrap();
        proxy.await_metric("connections", &[], Some(0.0));
        let mut next = asking(&proxy, 200);
        assert_starts_reply(&frame(&read_frame(&mut next).unwrap()), 200);
        proxy.await_position(json!({"delivered_offset": 200 + BATCH_BYTES.len()}));
    }
}

#[test]
fn a_brokers_close_in_mid_batch_comes_after_all_that_it_sent() {
    for proxy in proxies(|stream, reply| stream.write_all(&reply[..CUT_AT]).is_err()) {
        let mut received = Vec::new();
        assert_eq!(asking(&proxy, 100).read_to_end(&mut received).unwrap(), CUT_AT);
        assert_starts_reply(&received, 100);
    }
}

#[test]
fn a_brokers_reset_in_mid_batch_reaches_the_client_as_one() {
    let reset_when_told = |stream: &mut TcpStream, reply: &[u8]| {
        stream.write_all(&reply[..CUT_AT]).and_then(|()| stream.read_exact(&mut [0])).unwrap();
        SockRef::from(&*stream).set_linger(Some(Duration::ZERO)).is_err()
    };
    for proxy in proxies(reset_when_told) {
        let (mut client, mut received) = (asking(&proxy, 100), vec![0; CUT_AT]);
        client.read_exact(&mut received).and_then(|()| client.write_all(&[0])).unwrap();
        assert_starts_reply(&received, 100);
        assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn real_clients_find_the_checksums_of_long_batches_right() {
    let (proxy, topic) = (Offsetwatch::gateway(&KAFKA.bootstrap(), ""), KAFKA.topic(1, 0));
    let pipes_before = pipes(&proxy);
    KAFKA.admin(&format!("produce {topic} 0 200 100000 1000000"));
    KAFKA.admin(&format!("produce {topic} 0 2000 4000 16384"));
    for client in ["java check.crcs=true", "librdkafka check.crcs=true"] {
        let group = unique("group");
        let mut reader = consumer(client, &proxy.address, &topic, &format!("group={group} reset=earliest commit=auto"));
        proxy.await_position(json!({"group": group, "delivered_offset": 2200, "committed_offset": 2200}));
        reader.close();
        assert_eq!(reader.records(0), Vec::from_iter(0..2200));
    }
    assert_eq!(pipes(&proxy), pipes_before + ENDS_OF_TWO_PIPES);
    proxy.assert_all_is_well();
}
