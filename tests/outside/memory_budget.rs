//! Floods through a proxy with little memory. It stays within that, and still finds another group's loss.

use std::io::Write;
use std::net::SocketAddr;

use kafka_protocol::messages::{ApiVersionsRequest, OffsetCommitRequest};
use kafka_protocol::protocol::Encodable;
use serde_json::json;
use socket2::{Domain, Socket, Type};

use crate::support::history::StateDir;
use crate::support::kafka::{Kafka, consumer};
use crate::support::offsetwatch::Offsetwatch;
use crate::support::raw::{Raw, commit, frame, text};

/// `FLOOD_MIB=320` repeats it at the size of a sidecar's limit.
fn budget_mib() -> usize {
    std::env::var("FLOOD_MIB").map_or(64, |mib| mib.parse().unwrap())
}

fn commit_on(group: &str, topic: &str, partitions: i32, metadata: &str) -> OffsetCommitRequest {
    let mut request = commit(group, topic, 1);
    let all = &mut request.topics[0].partitions;
    let first = all.remove(0).with_committed_metadata(Some(text(metadata)));
    all.extend((0..partitions).map(|index| first.clone().with_partition_index(index)));
    request
}

/// Each flood is several times what the budget has room for.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn no_flood_outgrows_it_or_hides_a_loss() {
    // Its offsets topic would slow down other tests.
    let (kafka, folder, mib) = (Kafka::single("4.4.0", &[], ""), StateDir::new(), budget_mib());
    // Fewer groups than one partition may have must fill the budget.
    let width = mib as i32;
    let more = format!("--set memory_budget={mib}MiB --state-dir {folder} --set stdout.format=off");
    let (proxy, topic, wide) =
        (Offsetwatch::gateway(&kafka.bootstrap(), &more), kafka.topic(1, 100), kafka.topic(width, 0));
    let read = |reset: &str| {
        consumer("librdkafka", &proxy.address, &topic, &format!("group=billing reset={reset} commit=auto"))
    };
    let mut reader = read("earliest");
    proxy.await_position(json!({"group": "billing", "committed_offset": 100}));
    reader.close();
    let at_rest = proxy.process.peak_memory_bytes();
    let assert_within = |flood: &str| {
        // With pages, since they hold a copy of much of it.
        for path in ["", "metrics"] {
            let reply = ureq::get(format!("http://{}/{path}", proxy.admin)).config().proxy(None).build().call();
            std::io::copy(&mut reply.unwrap().into_body().into_reader(), &mut std::io::sink()).unwrap();
        }
        let grown = (proxy.process.peak_memory_bytes() - at_rest) as usize >> 20;
        println!("{flood}: {grown} MiB");
        assert!(grown < mib - 20, "{flood} took {grown} MiB");
    };

    let mut one = Raw::connect(&proxy.address, "flood");
    (0..900).for_each(|number| _ = one.call(8, &commit_on(&format!("g{number}"), &wide, width, "")));
    assert_within("groups");
    for name in (0..300).map(|number| format!("{number:01000}")) {
        Raw::connect(&proxy.address, &name).call(8, &commit_on(&name, &wide, width, ""));
    }
    assert_within("long names, each from another client");
    (0..100).for_each(|number| _ = one.call(8, &commit_on(&format!("m{number}"), &wide, width, &"m".repeat(4_000))));
    assert_within("long metadata");
    (0..6).for_each(|number| _ = one.call(8, &commit_on(&format!("h{number}"), &wide, 50 * mib as i32, "")));
    assert_within("huge commits that fail");

    let mut body = vec![0, 8, 0, 2, 0, 0, 0, 1, 0, 1, b'c'];
    commit_on("unfinished", &wide, 20_000, "").encode(&mut body, 2).unwrap();
    let unfinished = Vec::from_iter((0..mib).map(|_| {
        let mut client = Raw::connect(&proxy.address, "");
        client.stream.write_all(&frame(&body)[..body.len()]).unwrap();
        client
    }));
    proxy.process.await_log("whose messages take too much");
    assert_within("commits that never end");

    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let from_elsewhere = |_| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 2], 0)).into()).unwrap();
        socket.connect(&proxy.address.parse::<SocketAddr>().unwrap().into()).ok()?;
        let mut client = Raw::over(socket.into(), "idle");
        client
            .try_send(0, &ApiVersionsRequest::default())
            .and_then(|()| client.stream.peek(&mut [0]))
            .ok()
            .map(|_| client)
    };
    let idle = Vec::from_iter((0..mib * 16).map_while(from_elsewhere));
    proxy.process.await_log("all that the memory budget has room for");
    assert_within("connections");

    kafka.produce(&topic, 0, 50);
    kafka.admin("delete-group billing");
    let _reader = read("latest");
    let skipped = json!({"skipped": {"from": 100, "to": 150}});
    proxy.await_incident(json!({"group": "billing", "kind": "offset_lost", "severity": "critical", "damage": skipped}));
    drop((unfinished, idle));
}
