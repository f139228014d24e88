//! Starts offsetwatch, real brokers and real clients, and waits for what they say.

pub mod alarms;
pub mod browser;
pub mod certificates;
pub mod clock;
pub mod deployment;
pub mod floods;
pub mod guarded;
pub mod history;
pub mod http;
pub mod journal;
pub mod kafka;
pub mod monitoring;
pub mod namespace;
pub mod offsetwatch;
pub mod outcome;
pub mod process;
pub mod raw;
pub mod relay;
pub mod scene;
pub mod topics;

use std::net::{SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Only a failing test waits this long. The soak has a dozen programs running while a broker starts.
pub const PATIENCE: Duration =
    Duration::from_secs(if matches!(env!("CARGO_CRATE_NAME").as_bytes(), b"soak") { 300 } else { 90 });

/// Polls until `check` succeeds, and fails the test with its last complaint if it never does.
#[track_caller]
pub fn eventually<T>(mut check: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match check() {
            Ok(value) => return value,
            Err(complaint) if Instant::now() > deadline => panic!("gave up waiting: {complaint}"),
            Err(_) => std::thread::sleep(Duration::from_millis(25)),
        }
    }
}

/// Polls for all of `span`. That something does not happen is the one thing that only time can show.
pub fn throughout(span: Duration, mut assert: impl FnMut()) {
    let end = Instant::now() + span;
    while Instant::now() < end {
        assert();
        std::thread::sleep(Duration::from_millis(100));
    }
    assert();
}

/// For [`eventually`].
pub fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint()) }
}

/// The first of `count` free ports in a row. They lie below the kernel's range for outgoing connections,
/// and are handed out only once, so they stay free until their user binds them.
pub fn free_ports(count: u16) -> u16 {
    static LEFT: Mutex<Range<u16>> = Mutex::new(0..0);
    let mut left = LEFT.lock().unwrap();
    loop {
        if left.len() < count.into() {
            *left = claim_ports();
        }
        let first = left.start;
        left.start += count;
        if (first..first + count).all(is_free) {
            return first;
        }
    }
}

/// It does not listen, since a process that another test is starting has a copy of the socket for a moment.
fn is_free(port: u16) -> bool {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], port)).into()).is_ok()
}

/// A broker binds its ports seconds after it was given them, and another run of the tests must not take
/// them meanwhile. So a process owns a whole block, for as long as it holds the UDP port at its start.
fn claim_ports() -> Range<u16> {
    const BLOCK: u16 = 300;
    let claim = |first| UdpSocket::bind(("127.0.0.1", first)).map(std::mem::forget).map(|()| first..first + BLOCK).ok();
    (20_000..32_000).step_by(BLOCK.into()).find_map(claim).expect("other runs of the tests hold every port")
}

pub fn free_address() -> String {
    format!("127.0.0.1:{}", free_ports(1))
}

pub fn port_of(address: &str) -> u16 {
    address.rsplit(':').next().unwrap().parse().unwrap()
}

/// Tests share a broker, so each takes topics and groups of its own.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}-{}", NEXT.fetch_add(1, Relaxed))
}
