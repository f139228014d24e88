//! TLS towards brokers and from clients.

use std::sync::LazyLock;

use kafka_protocol::messages::MetadataRequest;
use serde_json::json;

use crate::command_line::assert_refused;
use crate::for_clients;
use crate::out_of_range::assert_exact_damage;
use crate::support::certificates::{Authority, Identity};
use crate::support::kafka::{KAFKA, Kafka, Listener, consumer, sasl_settings, with_sasl};
use crate::support::namespace::run;
use crate::support::offsetwatch::{Offsetwatch, command};
use crate::support::raw::{Raw, read_frame};
use crate::support::scene::damage;
use crate::support::{ensure, eventually, free_address, unique};

/// A broker whose certificate is for `localhost` alone.
struct Secured {
    kafka: Kafka,
    authority: Authority,
    tls: String,
    mutual: String,
    sasl: String,
    /// What a further TLS listener advertises, and where it listens.
    routed: (String, String),
}

static SECURED: LazyLock<Secured> = LazyLock::new(|| {
    let authority = Authority::new();
    let listeners = [("TLS", "SSL"), ("MUTUAL", "SSL"), ("SASL", "SASL_SSL")]
        .map(|(name, protocol)| Listener::direct(name, protocol, 1));
    let settings = authority.broker_settings(&["localhost"])
        + &sasl_settings("SASL")
        + "listener.name.mutual.ssl.client.auth=required";
    let [tls, mutual, sasl] = listeners.each_ref().map(|listener| listener.advertised().remove(0));
    let (route, behind) = (free_address(), free_address());
    let mut listeners = Vec::from(listeners);
    listeners.push(Listener::advertising("ROUTED", "SSL", &behind, &route));
    let kafka = Kafka::single("4.4.0", &listeners, &settings);
    Secured { kafka, authority, tls, mutual, sasl, routed: (route, behind.replace("127.0.0.1", "localhost")) }
});

/// `library`, set up for TLS.
fn with_tls(library: &str, ca: &str, own: Option<&Identity>) -> String {
    let identity = |own: &Identity| match library {
        "java" => format!("ssl.keystore.type=PEM ssl.keystore.location={}", own.both),
        _ => format!("ssl.certificate.location={} ssl.key.location={}", own.cert, own.key),
    };
    let trust = if library == "java" { "ssl.truststore.type=PEM ssl.truststore.location" } else { "ssl.ca.location" };
    format!("{library} security.protocol=SSL {trust}={ca} {}", own.map(identity).unwrap_or_default())
}

fn gets_an_answer(proxy: &Offsetwatch) -> bool {
    let Ok(mut client) = Raw::try_connect(&proxy.address, "app") else { return false };
    client.try_send(1, &MetadataRequest::default()).and_then(|()| read_frame(&mut client.stream)).is_ok()
}

for_clients!(a_plaintext_client_reaches_brokers_that_want_more: java = "java", librdkafka = "librdkafka",);
fn a_plaintext_client_reaches_brokers_that_want_more(library: &str) {
    let Secured { kafka, authority, mutual, sasl, .. } = &*SECURED;
    let Identity { cert, key, .. } = authority.issue(&["billing"]);
    for (broker, identity, client) in [
        (mutual, format!("--broker-cert {cert} --broker-key {key}"), library.to_owned()),
        (sasl, String::new(), with_sasl(library, "PLAIN")),
    ] {
        let proxy = Offsetwatch::gateway(broker, &format!("--broker-tls --broker-ca {} {identity}", authority.ca));
        assert_exact_damage(kafka, &proxy, &proxy.address, &client, "latest");
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_probe_goes_around_a_route_that_adds_tls() {
    let Secured { kafka, authority, routed: (route, broker), .. } = &*SECURED;
    let proxy = Offsetwatch::route(route, broker, &format!("--broker-ca {}", authority.ca));
    let (topic, group) = kafka.overtaken_group();
    // It never asks for the log start, so only the probe can give its damage.
    let _stuck = consumer("librdkafka", route, &topic, &format!("group={group} reset=none"));
    proxy.await_incident(json!({"group": group, "damage": damage(&[("deleted", 100..400)])}));
    assert_eq!(proxy.blind_spots(), [] as [serde_json::Value; 0]);
}

for_clients!(tls_on_both_sides_ends_at_the_proxy: java = "java", librdkafka = "librdkafka",);
fn tls_on_both_sides_ends_at_the_proxy(library: &str) {
    let (Secured { kafka, authority, tls, .. }, own) = (&*SECURED, Authority::new());
    let Identity { cert, key, .. } = own.issue(&["localhost"]);
    let flags = format!("--broker-ca {} --tls-cert {cert} --tls-key {key} --tls-client-ca {}", authority.ca, own.ca);
    let proxy = Offsetwatch::gateway(tls, &flags);
    let address = proxy.address.replace("127.0.0.1", "localhost");
    let (incident, _reader) = assert_exact_damage(
        kafka,
        &proxy,
        &address,
        &with_tls(library, &own.ca, Some(&own.issue(&["billing"]))),
        "latest",
    );

    let topic = incident["topic"].as_str().unwrap();
    let strangers = [
        (with_tls(library, &own.ca, None), "--tls-client-ca requires one"),
        (with_tls(library, &authority.ca, None), "does not trust --tls-cert"),
        (library.to_owned(), "seems to speak plaintext"),
    ];
    for (client, cause) in strangers {
        let stranger = consumer(&client, &address, topic, "assign=0 start=400");
        proxy.process.await_log(cause);
        assert_eq!(stranger.records(0), [] as [i64; 0]);
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn tls_that_does_not_end_at_the_proxy_is_relayed_and_counted() {
    let Secured { kafka, authority, tls, .. } = &*SECURED;
    let topic = kafka.topic(1, 10);
    for flags in [String::new(), format!("--broker-ca {}", authority.ca)] {
        let proxy = Offsetwatch::route(&free_address(), tls, &flags);
        let address = proxy.address.replace("127.0.0.1", "localhost");
        consumer(&with_tls("librdkafka", &authority.ca, None), &address, &topic, "assign=0 start=0").await_record(0, 9);
        proxy.await_blind_spot(json!({"reason": "tls"}));
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_systems_roots_are_the_default() {
    let mut with_roots = command();
    with_roots.env("SSL_CERT_FILE", &SECURED.authority.ca);
    let listen = free_address();
    assert!(gets_an_answer(&Offsetwatch::start_with(
        with_roots,
        &listen,
        &format!("--route {listen}={} --broker-tls", SECURED.tls)
    )));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_failed_handshake_with_a_broker_is_logged_with_its_cause() {
    let (Secured { authority, tls, mutual, .. }, other) = (&*SECURED, Authority::new());
    let cases = [
        (tls.clone(), &other.ca, "give the CA that signed it"),
        (tls.replace("localhost", "127.0.0.1"), &authority.ca, "not valid for name \"127.0.0.1\""),
        (mutual.clone(), &authority.ca, "wants a client certificate"),
        (KAFKA.brokers[0].clone(), &authority.ca, "is this a TLS listener?"),
    ];
    for (broker, ca, cause) in cases {
        let proxy = Offsetwatch::route(&free_address(), &broker, &format!("--broker-ca {ca}"));
        assert!(!gets_an_answer(&proxy));
        proxy.process.await_log(cause);
    }
}

#[test]
#[ignore = "needs Kafka, openssl and keytool: run scripts/test"]
fn pkcs12_and_jks_are_read_and_jceks_gets_its_command() {
    let Secured { authority, mutual, .. } = &*SECURED;
    let (Identity { cert, key, .. }, ca) = (authority.issue(&["billing"]), &authority.ca);
    let [keystore, truststore, jks, jceks] = [(); 4].map(|()| authority.path());
    run(&format!(
        "openssl pkcs12 -export -in {cert} -inkey {key} -certfile {ca} -out {keystore} -passout pass:key-secret"
    ));
    let import = format!("keytool -importcert -noprompt -file {ca} -storepass ca-secret");
    run(&format!("{import} -keystore {truststore} -storetype PKCS12"));
    run(&format!("{import} -keystore {jks} -storetype JKS"));
    run(&format!("{import} -keystore {jceks} -storetype JCEKS"));
    let password_file = authority.save("\u{feff}key-secret\r\n");
    let flags = |ca: &str| format!("--broker-ca {ca} --set broker_tls.ca_password=ca-secret --broker-cert {keystore}");
    let works = |ca| {
        gets_an_answer(&Offsetwatch::gateway(
            mutual,
            &format!("{} --set broker_tls.password=file:{password_file}", flags(ca)),
        ))
    };
    assert!(works(&truststore) && works(&jks));

    let start = format!("run --bootstrap {mutual}");
    assert_refused(&format!("{start} {}", flags(&truststore)), 2, &[&keystore, "set broker_tls.password"]);
    assert_refused(
        &format!("{start} {} --set broker_tls.password=no", flags(&truststore)),
        2,
        &["is not its password"],
    );
    let refusal = assert_refused(&format!("{start} {}", flags(&jceks)), 2, &["JCEKS", "keytool -importkeystore"]);
    run(&format!("{} -srcstorepass ca-secret -deststorepass ca-secret", refusal.split("with: ").nth(1).unwrap()));
    assert!(works(&format!("{jceks}.converted.p12")));
}

#[test]
fn bad_pem_files_are_named_and_untidy_ones_are_read() {
    let authority = Authority::new();
    let (own, other) = (authority.issue(&["a"]), authority.issue(&["b"]));
    let pem = std::fs::read_to_string(&own.both).unwrap();
    let refused = |flags: String, named: &[&str]| assert_refused(&format!("run --bootstrap k:1 {flags}"), 2, named);
    refused(format!("--tls-cert {} --tls-key {}", own.cert, other.key), &[&other.key, "does not belong"]);
    refused(format!("--tls-cert {}", own.cert), &[&own.cert, "no private key"]);
    refused(format!("--tls-key {}", own.key), &["needs --tls-cert"]);
    refused(format!("--broker-ca {}", own.key), &[&own.key, "--broker-ca", "no usable certificate"]);
    refused(format!("--broker-ca {}", authority.save("hello")), &["neither PEM nor PKCS12"]);
    refused(format!("--broker-ca {}", authority.save("\n")), &["it is empty"]);
    refused(
        format!("--broker-cert {}", authority.save(pem.replace("PRIVATE", "ENCRYPTED PRIVATE"))),
        &["openssl pkey"],
    );

    let untidy = format!(
        "\u{feff}{}\r\n\r\n",
        pem.replace('\n', " \r\n  ").replace("-----BEGIN CERT", "a comment\r\n-----BEGIN CERT")
    );
    Offsetwatch::gateway("k:1", &format!("--tls-cert {}", authority.save(untidy)));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn certificates_reload_without_dropping_a_connection() {
    let (Secured { kafka, authority, mutual, .. }, old, new) = (&*SECURED, Authority::new(), Authority::new());
    let (shown, identity) = (old.issue(&["127.0.0.1"]).both, authority.issue(&["billing"]).both);
    let proxy = Offsetwatch::gateway(
        mutual,
        &format!("--tls-cert {shown} --broker-ca {} --broker-cert {identity}", authority.ca),
    );
    let (topic, group) = (kafka.topic(1, 10), unique("group"));
    let trusting = |authority: &Authority, settings: &str| {
        consumer(&with_tls("librdkafka", &authority.ca, None), &proxy.address, &topic, settings)
    };
    let mut first = trusting(&old, &format!("group={group} reset=earliest commit=auto"));
    first.await_record(0, 9);

    std::fs::write(&shown, "-----BEGIN CERTIFICATE-----\ncut short").unwrap();
    proxy.process.await_log("stay in use");
    trusting(&old, "assign=0 start=0").await_record(0, 9);

    std::fs::rename(new.issue(&["127.0.0.1"]).both, &shown).unwrap();
    proxy.process.await_log(&format!("reloaded {shown}"));
    trusting(&new, "assign=0 start=0").await_record(0, 9);

    std::fs::rename(new.issue(&["a stranger to the broker"]).both, &identity).unwrap();
    proxy.process.await_log(&format!("reloaded {}", authority.ca));
    let _refused = trusting(&new, "assign=0 start=0");
    proxy.process.await_log("wants a client certificate");

    // It could make no new connection now, on either side.
    kafka.produce(&topic, 0, 10);
    eventually(|| ensure(kafka.committed(&group, &topic, 0) == Some(20), || "the first reader has stopped".into()));
    assert!(!first.stdout().iter().any(|line| line.starts_with("error")));
}
