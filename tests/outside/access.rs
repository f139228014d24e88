//! Who may read the admin address, and what readers and clients cannot make the proxy do.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use kafka_protocol::messages::SaslHandshakeRequest;
use rustix::process::Signal;

use crate::command_line::assert_refused;
use crate::support::certificates::Authority;
use crate::support::kafka::KAFKA;
use crate::support::offsetwatch::{Offsetwatch, command};
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;
use crate::support::raw::{Raw, frame, text};
use crate::support::{free_address, free_ports, port_of, throughout};

fn idle_proxy(more: &str) -> Offsetwatch {
    Offsetwatch::route(&free_address(), &free_address(), more)
}

/// The whole reply, with its head.
fn http(proxy: &Offsetwatch, path: &str, header: &str) -> String {
    let (mut stream, mut reply) = (Raw::connect(&proxy.admin, "").stream, String::new());
    _ = stream.write_all(format!("GET {path} HTTP/1.1\r\n{header}\r\n\r\n").as_bytes());
    _ = stream.read_to_string(&mut reply);
    reply
}

fn status(proxy: &Offsetwatch, path: &str, authorization: &str) -> u16 {
    http(proxy, path, &format!("Authorization: {authorization}"))[9..12].parse().unwrap()
}

#[test]
fn the_token_guards_all_but_probes_and_metrics() {
    let file = Saved::new("\u{feff}open:sesame\r\n");
    let proxy = idle_proxy(&format!("--set admin.token_file={file}"));
    ["/healthz", "/readyz", "/metrics"].into_iter().for_each(|path| _ = proxy.get(path));
    // In Base64: `me:open:sesame`, `:open:sesame`, and then `open:sesame`, whose password is only `sesame`.
    let right = ["Bearer open:sesame", "bearer  open:sesame", "Basic bWU6b3BlbjpzZXNhbWU=", "Basic Om9wZW46c2VzYW1l"];
    let wrong = ["Basic b3BlbjpzZXNhbWU=", "Bearer open", "Bearer open:sesame!", "Bearer ", "open:sesame", "Basic ?"];
    for path in ["/", "/api/v1/positions", "/api/v1/incidents", "/api/v1/coverage", "/api/v1/history?group=g"] {
        assert_eq!(right.map(|offer| status(&proxy, path, offer)), [200; 4], "{path}");
        assert_eq!(wrong.map(|offer| status(&proxy, path, offer)), [401; 6], "{path}");
        assert!(http(&proxy, path, "Accept: */*").contains("www-authenticate: Basic realm="), "{path}");
    }
    assert_eq!(status(&proxy, "/metrics/../api/v1/coverage", "none"), 401);
}

#[test]
fn a_new_token_needs_no_restart_and_an_emptied_file_opens_nothing() {
    let file = Saved::new("old");
    let proxy = idle_proxy(&format!("--set admin.token_file={file}"));
    for content in ["new", ""] {
        std::fs::write(file.to_string(), content).unwrap();
        assert_eq!(["Bearer old", "Bearer new", "Bearer "].map(|offer| status(&proxy, "/", offer)), [401, 200, 401]);
    }
    std::fs::write(file.to_string(), "two words").unwrap();
    Outcome::of(&format!("run --route 0={} --admin 0 --set admin.token_file={file}", free_address()))
        .expect(2, &["admin.token_file", "only the token"]);
}

fn status_as(proxy: &Offsetwatch, path: &str, host: &str) -> u16 {
    http(proxy, path, &format!("Host: {host}"))[9..12].parse().unwrap()
}

#[test]
fn a_name_that_a_web_page_could_have_is_refused() {
    let names = "--set admin.hosts=Watch.Example,*.pods.example --set webhook.page_url=https://page.example/a/";
    let on_loopback = idle_proxy(names);
    let admin = free_address();
    let everywhere = format!("--route 0={} --admin :{} {names}", free_address(), port_of(&admin));
    let on_network = Offsetwatch::start_with_admin(&admin, &everywhere);

    let own = [
        "127.0.0.1:9640",
        "[::1]:80",
        "192.0.2.7",
        "LocalHost:1",
        "watch.example.",
        "a.pods.example:1",
        "page.example",
    ];
    let private = ["offsetwatch:9640", "hub.kafka.svc", "hub.kafka.svc.cluster.local:9640", "ip-10-0-0-1.ec2.internal"];
    let foreign = ["site.example", "127.0.0.1.site.example", "localhost.site.example", "a.svc.example", "com.", "a b"];
    for path in ["/", "/metrics", "/api/v1/positions", "/api/v1/incidents", "/api/v1/coverage"] {
        for (hosts, expected) in [(&own[..], [200, 200]), (&private, [403, 200]), (&foreign, [403, 403])] {
            for host in hosts {
                assert_eq!(
                    [&on_loopback, &on_network].map(|proxy| status_as(proxy, path, host)),
                    expected,
                    "{host}{path}"
                );
            }
        }
    }
    assert_eq!(["/healthz", "/readyz"].map(|path| status_as(&on_loopback, path, "site.example")), [200; 2]);
    assert_refused("run --bootstrap k:1 --set admin.hosts=watch.example:9640", 2, &["admin.hosts", "the port"]);
}

#[test]
fn whoever_has_the_token_may_use_any_name() {
    let file = Saved::new("right");
    let proxy = idle_proxy(&format!("--set admin.token_file={file}"));
    for (path, without) in [("/", 401), ("/metrics", 403)] {
        let offers = ["", "\r\nAuthorization: Bearer wrong", "\r\nAuthorization: Bearer right"];
        assert_eq!(offers.map(|offer| status_as(&proxy, path, &format!("site.example{offer}"))), [without, 401, 200]);
    }
}

#[test]
fn the_brokers_certificate_is_not_lent_to_the_network_unless_that_is_meant() {
    let (authority, broker) = (Authority::new(), free_address());
    let identity = authority.issue(&["localhost"]).both;
    let common = format!("--broker-ca {} --broker-cert {identity}", authority.ca);
    let [first, second] = [(); 2].map(|()| free_ports(1));
    for open in [
        format!("--bootstrap {broker} --listen :{first}"),
        format!("--bootstrap {broker} --listen [::]:{first} --tls-cert {identity}"),
        format!("--route {second}={broker} --route :{first}={broker}"),
        format!("--transparent --listen :{first}"),
    ] {
        let named = ["--broker-cert", &first.to_string(), "--tls-client-ca", "--allow-unverified-clients"];
        assert_refused(&format!("run {open} {common}"), 2, &named);
    }
    for safe_or_meant in [
        format!("--route localhost:{first}={broker}"),
        format!("--route :{first}={broker} --tls-cert {identity} --tls-client-ca {}", authority.ca),
        format!("--route :{first}={broker} --allow-unverified-clients"),
    ] {
        assert_eq!(Offsetwatch::start("", &format!("{safe_or_meant} {common}")).get("/readyz"), "ok\n");
    }
}

#[test]
fn commands_send_the_token() {
    let (right, wrong) = (Saved::new("right\n"), Saved::new("wrong"));
    let proxy = idle_proxy(&format!("--set admin.token_file={right}"));
    let incidents = |more: &str| Outcome::of(&format!("incidents --url {} {more}", proxy.admin));
    incidents(&format!("--token-file {right}")).expect(0, &[]);
    incidents(&format!("--token-file {wrong}")).expect(1, &["refused the token"]);
    incidents("").expect(1, &["needs a token", "--token-file"]);

    let variables =
        [("OFFSETWATCH__ADMIN__LISTEN", &proxy.admin), ("OFFSETWATCH__ADMIN__TOKEN_FILE", &right.to_string())];
    Outcome::awaiting(Process::start(command().arg("groups").envs(variables))).expect(0, &[]);
}

#[test]
fn a_public_address_without_a_token_warns() {
    let file = Saved::new("token");
    let guarded = format!("--set admin.token_file={file}");
    for (host, more, warns) in [(":", "", true), (":", &guarded, false), ("", "", false)] {
        let port = free_ports(1);
        let arguments = format!("run --route 0={} --admin {host}{port} {more}", free_address());
        let mut process = Process::start(command().args(arguments.split_whitespace()));
        process.await_log("the API are on");
        let mut probe = Raw::connect(&format!("127.0.0.1:{port}"), "").stream;
        probe.write_all(b"GET /readyz HTTP/1.1\r\n\r\n").and_then(|()| probe.read_exact(&mut [0])).unwrap();
        process.signal(Signal::INT);
        process.await_exit();
        assert_eq!(process.stderr().contains("anyone who can reach"), warns, "{arguments}");
    }
}

#[test]
fn idle_connections_and_long_requests_keep_no_probe_out() {
    let proxy = idle_proxy("");
    let before = proxy.process.descriptors();
    let _idle: Vec<TcpStream> = (0..300).map(|_| TcpStream::connect(&proxy.admin).unwrap()).collect();
    assert!(!http(&proxy, "/healthz", &format!("Cookie: {}", "x".repeat(100_000))).contains("200 OK"));
    assert!(http(&proxy, "/healthz", &format!("Cookie: {}", "x".repeat(30_000))).contains("200 OK"));
    assert!(proxy.process.descriptors() <= before + 65);
}

/// The broker echoes a group's name. Were that reply paired with a Metadata request of the same correlation
/// id, the name would read as a broker's address.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_client_cannot_plant_an_address_for_the_gateway_to_dial() {
    // The name must be UTF-8.
    let port = std::iter::repeat_with(|| free_ports(1)).find(|port| port.to_be_bytes().is_ascii()).unwrap();
    let decoy = TcpListener::bind(("127.0.0.1", port)).unwrap();
    decoy.set_nonblocking(true).unwrap();
    let request = |key: u8, version: u8, rest: &[u8]| frame(&[&[0, key, 0, version, 0, 0, 0, 7], rest].concat());
    let echo = request(15, 0, &[b"\0\0\0\0\0\x01\0\x0f\0\x09127.0.0.1\0\0", &port.to_be_bytes()[..]].concat());
    let metadata = request(3, 0, &[0; 6]);
    // With acks=0 it gets no reply. Its client id has the length -2, which Kafka takes for null.
    let produce = request(0, 3, &[0xff, 0xfe, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);

    // After a handshake, even a refused one, the first request could be taken for a token.
    for (has_handshake, requests) in
        [(true, [&echo[..], &metadata].concat()), (false, [produce, metadata.clone(), echo.clone()].concat())]
    {
        let proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), "");
        let mut client = Raw::connect(&proxy.address, "app");
        if has_handshake {
            assert_ne!(client.call(0, &SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))).error_code, 0);
        }
        client.stream.write_all(&requests).unwrap();
        (0..2).for_each(|_| _ = client.receive());
        for broker_port in (1..=4).map(|index| port_of(&proxy.address) + index) {
            _ = TcpStream::connect(("127.0.0.1", broker_port));
        }
        proxy.await_metric("connections_total", &[], Some(5.0));
        throughout(Duration::from_millis(300), || assert!(decoy.accept().is_err(), "it was dialled"));
    }
}
