//! Traffic first: whatever is sent arrives, and a broker that is down looks down.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use bytes::BufMut;
use kafka_protocol::messages::ApiKey;
use rustix::process::Signal;
use serde_json::json;
use socket2::{Domain, SockRef, Socket, Type};
use uuid::Uuid;

use crate::support::offsetwatch::Offsetwatch;
use crate::support::raw::{Raw, commit, fetch, frame, read_frame};
use crate::support::relay::serve;
use crate::support::{ensure, eventually, free_address};

fn in_both_modes(broker: &str, more: &str) -> [Offsetwatch; 2] {
    [Offsetwatch::route(&free_address(), broker, more), Offsetwatch::gateway(broker, more)]
}

/// It answers only after the client's half-close, so every use of it tests that too.
fn echo_server() -> String {
    let address = free_address();
    serve(&address, |mut stream| {
        let mut all = Vec::new();
        _ = stream.read_to_end(&mut all).and_then(|_| stream.write_all(&all));
    });
    address
}

fn connect(address: &str) -> TcpStream {
    Raw::connect(address, "").stream
}

fn echo(mut stream: TcpStream, bytes: &[u8]) -> Vec<u8> {
    stream.write_all(bytes).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).unwrap();
    reply
}

fn request(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    frame(&[&key.to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 1, 0xff, 0xff], body].concat())
}

#[track_caller]
fn assert_is_reset(address: &str) {
    let outcome = Raw::try_connect(address, "").and_then(|mut client| client.stream.read(&mut [0]));
    assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
}

#[track_caller]
pub fn await_refusal(address: &str) {
    let is_refused = || TcpStream::connect(address).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused);
    eventually(|| ensure(is_refused(), || format!("{address} is not refused")));
}

#[test]
fn what_cannot_be_read_is_forwarded_counted_and_logged_once() {
    let wrong_count = [&[0, 1, b'g', 0, 0, 0, 1, 0, 0][..], &i32::MAX.to_be_bytes()].concat();
    let cases = [
        ("tls", "a client speaks TLS", b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc".to_vec()),
        ("not_kafka", "probably HTTP", b"GET /metrics HTTP/1.1\r\n\r\n".to_vec()),
        ("unknown_api", "API key 999", request(999, 0, b"anything")),
        ("unknown_version", "OffsetCommit version 99", request(8, 99, b"anything")),
        ("malformed", "request of OffsetCommit version 5", request(8, 5, &wrong_count)),
        ("malformed", "a client sent a frame of an impossible size", vec![0xff; 30]),
    ];
    for mut proxy in in_both_modes(&echo_server(), "") {
        for (reason, cause, bytes) in &cases {
            (0..2).for_each(|_| assert_eq!(&echo(connect(&proxy.address), bytes), bytes));
            let spots = proxy.blind_spots();
            let spot = spots.iter().find(|spot| spot["detail"].as_str().unwrap().contains(cause)).expect(cause);
            assert_eq!((&spot["reason"], &spot["count"]), (&json!(reason), &json!(2)));
            assert!(proxy.metric("unobserved_total", &[("reason", reason)]) >= Some(2.0));
        }
        proxy.process.signal(Signal::TERM);
        assert!(proxy.process.await_exit().success());
        cases.iter().for_each(|(_, cause, _)| assert_eq!(proxy.process.stderr().matches(cause).count(), 1, "{cause}"));
    }
}

#[test]
fn a_broker_that_refuses_gives_the_first_client_a_reset_and_the_next_a_refusal() {
    let broker = free_address();
    for proxy in in_both_modes(&broker, "") {
        assert_is_reset(&proxy.address);
        await_refusal(&proxy.address);
        assert_eq!(proxy.metric("broker_reachable", &[("broker", &broker)]), Some(0.0));
        proxy.process.await_log(&format!("cannot reach broker {broker}"));
        assert_eq!(proxy.get("/readyz"), "ok\n");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_broker_that_stays_silent_gives_the_client_a_reset() {
    // Linux ignores new connections while a listener's queue is full.
    let (broker, silent) = (free_address(), Socket::new(Domain::IPV4, Type::STREAM, None).unwrap());
    silent.bind(&broker.parse::<std::net::SocketAddr>().unwrap().into()).and_then(|()| silent.listen(0)).unwrap();
    let _queued = connect(&broker);
    for proxy in in_both_modes(&broker, "--set proxy.connect_timeout=200ms") {
        assert_is_reset(&proxy.address);
        proxy.process.await_log("no answer in 200ms");
    }
}

#[test]
fn a_brokers_reset_reaches_the_client_as_one() {
    let broker = free_address();
    serve(&broker, |mut stream| {
        _ = read_frame(&mut stream);
        SockRef::from(&stream).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    });
    for proxy in in_both_modes(&broker, "") {
        let mut client = Raw::connect(&proxy.address, "app");
        client.send(8, &commit("billing", "orders", 1));
        assert_eq!(client.stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}

#[test]
fn a_route_back_to_the_proxy_is_not_followed() {
    let listen = free_address();
    let proxy = Offsetwatch::route(&listen, &listen.replace("127.0.0.1", "localhost"), "");
    assert_is_reset(&listen);
    proxy.process.await_log("the connection would loop");
    assert_eq!(proxy.metric("connections_total", &[]), Some(1.0));
}

#[test]
#[cfg(target_os = "linux")]
fn frames_of_100_mb_pass_in_the_memory_of_small_ones() {
    let broker = free_address();
    serve(&broker, |mut stream| {
        while let Ok(request) = read_frame(&mut stream) {
            let offset = i64::from_be_bytes(request[request.len() - 12..][..8].try_into().unwrap());
            if request[..2] == (ApiKey::Fetch as i16).to_be_bytes() {
                stream.write_all(&fetch_reply_v4(&request[4..8], offset)).unwrap();
            }
        }
    });
    for proxy in in_both_modes(&broker, "") {
        let mut client = Raw::connect(&proxy.address, "app");
        let mut pass = |megabytes: i64| {
            let produce = [&[0xff, 0xff, 0, 0][..], &vec![0; (megabytes as usize) << 20]].concat();
            client.send_body(ApiKey::Produce as i16, 3, 1, &produce).unwrap();
            client.send(4, &fetch("orders", Uuid::nil(), megabytes));
            assert!(client.receive().len() as i64 > megabytes << 20);
            proxy.await_position(json!({"delivered_offset": 2 * megabytes}));
            proxy.process.peak_memory_bytes()
        };
        let (small, large) = (pass(1), pass(100));
        assert!(large < small + (2 << 20), "{small} bytes grew to {large}");
        proxy.assert_all_is_well();
    }
}

/// As many batches of one record and one megabyte as the offset that was asked for.
fn fetch_reply_v4(correlation_id: &[u8], offset: i64) -> Vec<u8> {
    let mut reply = [correlation_id, &[0, 0, 0, 0, 0, 0, 0, 1, 0, 6], b"orders", &[0, 0, 0, 1], &[0; 26]].concat();
    reply.put_u32((offset as u32) << 20);
    for base in offset..2 * offset {
        reply.put_i64(base);
        reply.put_u32((1 << 20) - 12);
        reply.put_slice(&[0, 0, 0, 0, 2]);
        reply.put_bytes(0, (1 << 20) - 17);
    }
    frame(&reply)
}

#[test]
fn after_sigterm_it_serves_until_its_clients_have_gone() {
    let mut proxy = Offsetwatch::route(&free_address(), &echo_server(), "--set proxy.drain_timeout=1h");
    let early = connect(&proxy.address);
    proxy.await_metric("connections", &[], Some(1.0));
    proxy.process.signal(Signal::TERM);
    proxy.process.await_log("stopping once 1 client");

    assert_eq!(echo(connect(&proxy.address), b"new"), b"new");
    assert_eq!(echo(early, b"old"), b"old");
    assert!(proxy.process.await_exit().success());
}

#[test]
fn after_sigterm_it_waits_no_longer_than_its_limit() {
    let mut proxy = Offsetwatch::route(&free_address(), &echo_server(), "--set proxy.drain_timeout=100ms");
    let mut lingering = connect(&proxy.address);
    proxy.await_metric("connections", &[], Some(1.0));
    proxy.process.signal(Signal::TERM);
    assert!(proxy.process.await_exit().success());
    assert_eq!(lingering.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}
