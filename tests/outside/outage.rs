//! While brokers are down, applications fare as they would without the proxy.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Mutex;
use std::time::Duration;

use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{MetadataResponse, ResponseHeader};
use kafka_protocol::protocol::Encodable;
use socket2::SockRef;

use crate::forwarding::await_refusal;
use crate::support::offsetwatch::Offsetwatch;
use crate::support::raw::{Raw, frame, read_frame, text};
use crate::support::relay::serve;
use crate::support::{ensure, eventually, free_address, free_ports, port_of, throughout};

/// Connects through `front` until a byte arrives at `broker`. Gives the client's end and the broker's.
fn connect_through(front: &str, broker: &TcpListener) -> (TcpStream, TcpStream) {
    let mut client = eventually(|| Raw::try_connect(front, "").map_err(|error| error.to_string())).stream;
    client.write_all(b"k").unwrap();
    // The proxy's own trials send nothing.
    let served = broker.incoming().flatten().find(|stream| stream.peek(&mut [0]).is_ok_and(|count| count == 1));
    let mut served = served.unwrap();
    served.read_exact(&mut [0]).unwrap();
    (client, served)
}

/// A broker at `address` dies and returns, twice. No client has to find that out for the proxy.
pub fn assert_refused_only_while_down(proxy: &Offsetwatch, front: &str, address: &str) {
    for _ in 0..2 {
        let broker = TcpListener::bind(address).unwrap();
        let (mut client, served) = connect_through(front, &broker);
        let accepted = proxy.metric("connections_total", &[]);
        drop((broker, served));
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
        proxy.await_metric("broker_reachable", &[("broker", address)], Some(0.0));
        // Longer than the firewall of transparent mode remembers on its own.
        throughout(Duration::from_millis(1200), || await_refusal(front));
        assert_eq!(proxy.metric("connections_total", &[]), accepted, "a client was accepted");
    }
}

#[test]
fn a_port_refuses_for_as_long_as_its_broker_does() {
    let [first, second] = [(); 2].map(|()| free_address());
    let (route, gateway) = (Offsetwatch::route(&free_address(), &first, ""), Offsetwatch::gateway(&second, ""));
    assert_refused_only_while_down(&route, &route.address, &first);
    assert_refused_only_while_down(&gateway, &gateway.address, &second);
}

#[test]
fn a_broker_that_hangs_up_but_still_listens_is_not_down() {
    let broker = free_address();
    // A clean close and a reset, by turns.
    let linger = Mutex::new([None, Some(Duration::ZERO)].into_iter().cycle());
    serve(&broker, move |stream| _ = SockRef::from(&stream).set_linger(linger.lock().unwrap().next().unwrap()));
    let proxy = Offsetwatch::route(&free_address(), &broker, "");
    throughout(Duration::from_secs(1), || {
        let outcome = Raw::try_connect(&proxy.address, "").and_then(|mut client| client.stream.read(&mut [0]));
        assert_ne!(outcome.map_err(|error| error.kind()), Err(ErrorKind::ConnectionRefused));
    });
}

#[test]
fn only_the_dead_brokers_port_refuses_and_a_successor_with_a_new_id_gets_it() {
    let [live, dead, successor] = [(); 3].map(|()| free_address());
    let (old, new) = ([(1, live.clone()), (2, dead)], [(3, successor.clone()), (1, live.clone())]);
    // The client id says which list to give.
    serve(&live, move |mut stream| {
        while let Ok(request) = read_frame(&mut stream) {
            let broker = |(node, address): (i32, String)| {
                let broker = MetadataResponseBroker::default().with_node_id(node.into());
                broker.with_host(text("127.0.0.1")).with_port(port_of(&address).into())
            };
            let brokers = if request[10..].starts_with(b"old") { &old } else { &new }.clone().map(broker);
            let mut reply = Vec::new();
            ResponseHeader::default().with_correlation_id(1).encode(&mut reply, 1).unwrap();
            MetadataResponse::default().with_brokers(brokers.into()).encode(&mut reply, 12).unwrap();
            _ = stream.write_all(&frame(&reply));
        }
    });
    let first = free_ports(3);
    let [front, even, odd] = [0, 1, 2].map(|index| format!("127.0.0.1:{}", first + index));
    let ports = format!("--listen {front} --broker-ports {}-{}", first + 1, first + 2);
    let proxy = Offsetwatch::start(&front, &format!("--bootstrap {live} {ports} --set probe.enabled=false"));
    let listed = |at: &str, which: &str| {
        Vec::from_iter(Raw::connect(at, which).metadata().brokers.iter().map(|b| format!("{}:{}", b.host, b.port)))
    };
    assert_eq!(listed(&front, "old"), [&*odd, &even]);
    await_refusal(&even);

    assert_eq!(listed(&odd, "new"), [&*even, &odd]);
    let successor = TcpListener::bind(&successor).unwrap();
    connect_through(&even, &successor);
    assert!(proxy.blind_spots().iter().all(|spot| spot["reason"] != "address_leak"));
}

mod matrix {
    use std::collections::BTreeSet;

    use rustix::process::Signal;
    use serde_json::json;

    use super::*;
    use crate::support::kafka::{Kafka, Listener, consumer};
    use crate::support::namespace::{HOSTS, in_namespace};
    use crate::support::process::Process;

    const LIBRARIES: [&str; 9] = [
        "java",
        "java protocol=consumer",
        "librdkafka",
        "kafka-python",
        "aiokafka",
        "franz-go",
        "sarama",
        "kafka-go",
        "kafkajs",
    ];
    const WAYS: [&str; 4] = ["direct", "gateway", "route", "transparent"];

    #[test]
    #[ignore = "needs a network namespace: run scripts/test --all"]
    fn the_firewall_refuses_for_a_dead_broker_and_for_no_other() {
        in_namespace(|namespace| {
            let proxy = namespace.proxy("");
            namespace.redirect("9092");
            let [four, other, six] =
                [HOSTS[0], HOSTS[1], &format!("[{}]", HOSTS[2])].map(|host| format!("{host}:9092"));
            for broker in [&four, &six] {
                assert_refused_only_while_down(&proxy, broker, broker);
            }
            let accepted = proxy.metric("connections_total", &[]).unwrap();
            connect_through(&other, &TcpListener::bind(&other).unwrap());
            assert_eq!(proxy.metric("connections_total", &[]), Some(accepted + 1.0));
        });
    }

    /// How an application came through.
    #[derive(Debug, PartialEq)]
    struct Fate {
        has_exited: bool,
        missed: usize,
        repeated: usize,
    }

    #[test]
    #[ignore = "needs Kafka, every library and a network namespace: run scripts/test --all"]
    fn every_library_comes_through_a_minute_without_brokers_as_it_does_direct() {
        in_namespace(|namespace| {
            let ([front, behind], redirected) = ([(); 2].map(|()| free_address()), format!("{}:9092", HOSTS[0]));
            let listeners = [
                Listener::advertising("ROUTED", "PLAINTEXT", &behind, &front),
                Listener::advertising("REDIRECTED", "PLAINTEXT", &redirected, &redirected),
            ];
            let mut kafka = Kafka::single("4.4.0", &listeners, "");
            let proxies = [
                Offsetwatch::gateway(&kafka.bootstrap(), ""),
                Offsetwatch::route(&front, &behind, ""),
                namespace.proxy(""),
            ];
            namespace.redirect("9092");
            let (topic, bootstraps) =
                (kafka.topic(1, 20), [kafka.bootstrap(), proxies[0].address.clone(), front, redirected]);
            let mut readers = LIBRARIES.map(|library| {
                let mut readers = [0, 1, 2, 3].map(|way| {
                    let group = format!("{}-{}", library.replace([' ', '='], "-"), WAYS[way]);
                    let settings = format!("group={group} client={group} reset=earliest commit=auto");
                    let reader = consumer(library, &bootstraps[way], &topic, &settings);
                    (group, reader)
                });
                readers.iter_mut().for_each(|(_, reader)| reader.await_record(0, 19));
                readers
            });
            for (group, _) in readers.iter().flatten() {
                eventually(|| {
                    ensure(kafka.committed(group, &topic, 0) == Some(20), || format!("{group} has not committed"))
                });
            }

            kafka.stop_broker(1, Signal::KILL);
            bootstraps.iter().for_each(|bootstrap| await_refusal(bootstrap));
            let accepted = || proxies.each_ref().map(|proxy| proxy.metric("connections_total", &[]));
            let before = accepted();
            throughout(Duration::from_secs(60), || assert_eq!(accepted(), before, "a client was accepted"));
            kafka.start_broker(1);
            kafka.produce(&topic, 0, 20);

            let fates = readers.each_mut().map(|ways| ways.each_mut().map(|(group, reader)| fate_of(group, reader)));
            for (library, [direct, proxied @ ..]) in LIBRARIES.iter().zip(&fates) {
                for (way, fate) in WAYS[1..].iter().zip(proxied) {
                    assert_eq!(fate, direct, "{library}, {way}");
                }
            }
            for ((group, _), proxy) in readers.iter().flat_map(|ways| ways[1..].iter().zip(&proxies)) {
                proxy.await_position(json!({"group": group, "committed_offset": 40}));
            }
        });
    }

    fn fate_of(group: &str, reader: &mut Process) -> Fate {
        eventually(|| ensure(reader.has_exited() || reader.records(0).contains(&39), || format!("{group} is stuck")));
        let records = reader.records(0);
        let distinct = BTreeSet::from_iter(&records).len();
        Fate { has_exited: reader.has_exited(), missed: 40 - distinct, repeated: records.len() - distinct }
    }
}
