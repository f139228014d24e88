//! offsetwatch's own client logs in every way, and names the cause when it cannot.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread::JoinHandle;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use crate::command_line::assert_refused;
use crate::support::certificates::Authority;
use crate::support::free_address;
use crate::support::guarded::{GUARDED, Guarded};
use crate::support::kafka::PASSWORD;
use crate::support::namespace::run;
use crate::support::offsetwatch::command;
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;
use crate::support::raw::{frame, read_frame};

/// A whole audit takes most kinds of request.
#[track_caller]
fn assert_gets_in(broker: &str, properties: &str, flags: &str) {
    let file = Saved::new(properties);
    let outcome = Outcome::of(&format!("check --output json --bootstrap {broker} --command-config {file} {flags}"));
    assert_eq!(outcome.json()["unchecked"], serde_json::json!([]), "{properties}");
    assert!(!outcome.stderr.contains("no effect"), "{}", outcome.stderr);
}

#[track_caller]
fn assert_kept_out(broker: &str, properties: &str, named: &[&str]) {
    let file = Saved::new(properties);
    let message = assert_refused(&format!("check --bootstrap {broker} --command-config {file}"), 1, named);
    assert!(!message.contains(PASSWORD), "{message}");
}

fn sasl(mechanism: &str, options: &str) -> String {
    format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism={mechanism}\nsasl.jaas.config=Module required \\\n {options};\n"
    )
}

fn with_password(mechanism: &str, password: &str) -> String {
    sasl(mechanism, &format!("username=\"alice\" password=\"{password}\""))
}

fn with_token_from(url: &str, options: &str) -> String {
    sasl("OAUTHBEARER", options) + &format!("sasl.oauthbearer.token.endpoint.url={url}\n")
}

fn token(expires_in: i64) -> String {
    let now = jiff::Timestamp::now().as_second();
    let claims = format!(r#"{{"sub":"alice","iat":{},"exp":{}}}"#, now - 600, now + expires_in);
    format!("{}.{}.", URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#), URL_SAFE_NO_PAD.encode(claims))
}

/// Answers one HTTP request, and gives it back.
fn issuer(status: &'static str, body: String) -> (String, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    let serve = move || {
        let (mut client, mut request) = (BufReader::new(listener.accept().unwrap().0), String::new());
        while client.read_line(&mut request).unwrap() > 2 {}
        let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        client.by_ref().take(length.parse().unwrap()).read_to_string(&mut request).unwrap();
        write!(client.get_mut(), "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        request
    };
    (url, std::thread::spawn(serve))
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn every_mechanism_gets_in_with_and_without_tls() {
    let Guarded { authority, sasl: plain, sasl_tls, .. } = &*GUARDED;
    let token_file = Saved::new(token(600) + "\r\n");
    let passwords = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].map(|mechanism| with_password(mechanism, PASSWORD));
    let tokens = [
        sasl("OAUTHBEARER", "unsecuredLoginStringClaim_sub=alice"),
        with_token_from(&format!("file://{token_file}"), ""),
    ];
    for properties in passwords.iter().chain(&tokens) {
        assert_gets_in(plain, properties, "");
        assert_gets_in(sasl_tls, properties, &format!("--broker-ca {}", authority.ca));
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_token_is_fetched_once_with_client_credentials() {
    let credentials = format!("clientId=app clientSecret=\"{PASSWORD}\" scope=kafka");
    let (url, served) = issuer("200 OK", format!(r#"{{"access_token":"{}","expires_in":600}}"#, token(600)));
    assert_gets_in(&GUARDED.sasl, &with_token_from(&url, &credentials), "");
    let request = served.join().unwrap();
    assert!(request.contains(&STANDARD.encode(format!("app:{PASSWORD}"))), "{request}");
    assert!(request.ends_with("grant_type=client_credentials&scope=kafka"), "{request}");

    let (url, _) =
        issuer("401 Unauthorized", format!(r#"{{"error":"invalid_client","error_description":"{PASSWORD}"}}"#));
    assert_kept_out(&GUARDED.sasl, &with_token_from(&url, &credentials), &["401", "invalid_client"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_issuer_on_loopback_is_not_asked_through_an_http_proxy() {
    let (url, _) = issuer("200 OK", format!(r#"{{"access_token":"{}"}}"#, token(600)));
    let file = Saved::new(with_token_from(&url, "clientId=app clientSecret=secret"));
    let mut check = command();
    check.env_clear().env("HTTP_PROXY", format!("http://{}", free_address()));
    check.args(["check", "--output=json", "--bootstrap", &GUARDED.sasl, "--command-config", &file.to_string()]);
    assert_eq!(Outcome::awaiting(Process::start(&mut check)).json()["unchecked"], serde_json::json!([]));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn every_form_of_store_gets_in() {
    let Guarded { authority, mutual, .. } = &*GUARDED;
    let (own, ca) = (authority.issue(&["billing"]), &authority.ca);
    let (keystore, truststore) = (authority.path(), authority.path());
    run(&format!("openssl pkcs12 -export -in {} -out {keystore} -passout pass:file:{PASSWORD}", own.both));
    run(&format!("keytool -importcert -noprompt -file {ca} -keystore {truststore} -storepass {PASSWORD}"));
    let [jks, jks_trust] = [(); 2].map(|()| authority.path());
    run(&format!(
        "keytool -importcert -noprompt -file {ca} -keystore {jks_trust} -storetype JKS -storepass {PASSWORD}"
    ));
    run(&format!(
        "keytool -importkeystore -srckeystore {keystore} -srcstorepass file:{PASSWORD} -srcalias 1 \
         -destkeystore {jks} -deststoretype JKS -deststorepass {PASSWORD} -destkeypass own-{PASSWORD}"
    ));
    let in_jks =
        format!("ssl.truststore.location={jks_trust}\nssl.keystore.location={jks}\nssl.keystore.password={PASSWORD}");
    for (more, named) in [("", "ssl.key.password"), ("ssl.truststore.password=wrong", "is not its password")] {
        let file = Saved::new(format!("security.protocol=SSL\n{in_jks}\n{more}"));
        assert_refused(&format!("check --bootstrap {mutual} --command-config {file}"), 2, &[named]);
    }
    let inline = |path: &str| std::fs::read_to_string(path).unwrap().trim().replace('\n', " \\\r\n  ");
    let stores = [
        format!("{in_jks}\nssl.key.password=own-{PASSWORD}\nssl.keystore.type=JKS"),
        format!("ssl.truststore.location={ca}\nssl.keystore.location={}\nssl.keystore.type=PEM", own.both),
        format!("ssl.ca.location={ca}\nssl.certificate.location={}\nssl.key.location={}", own.cert, own.key),
        format!(
            "ssl.truststore.location={truststore}\nssl.truststore.password={PASSWORD}\n\
             ssl.keystore.location={keystore}\nssl.keystore.password=file:{PASSWORD}"
        ),
        format!(
            "ssl.truststore.certificates={}\nssl.keystore.certificate.chain={}\nssl.keystore.key={}",
            inline(ca),
            inline(&own.cert),
            inline(&own.key)
        ),
    ];
    stores.iter().for_each(|stores| assert_gets_in(mutual, &format!("\u{feff}security.protocol=SSL\r\n{stores}"), ""));
    let flags = format!("--broker-ca {ca} --broker-cert {} --broker-key {}", own.cert, own.key);
    assert_gets_in(mutual, "ssl.truststore.location=/the/flags/win", &flags);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn each_way_of_being_kept_out_is_named() {
    let Guarded { kafka, authority, mutual, sasl, .. } = &*GUARDED;
    let trusting = |ca: &str| format!("security.protocol=SSL\nssl.truststore.location={ca}");
    let (wrong, expired) = (format!("{PASSWORD}-not"), Saved::new(token(-300)));
    assert_kept_out(sasl, "", &["wants SASL credentials", "SCRAM-SHA-512", "--command-config"]);
    assert_kept_out(sasl, &with_password("PLAIN", &wrong), &["cannot log in", "Invalid username or password"]);
    assert_kept_out(sasl, &with_password("SCRAM-SHA-512", &wrong), &["cannot log in", "invalid credentials"]);
    assert_kept_out(sasl, &with_token_from(&format!("file://{expired}"), ""), &["refuses the token"]);
    assert_kept_out(sasl, &with_token_from("file:///no/such", ""), &["token", "/no/such"]);
    assert_kept_out(&kafka.bootstrap(), &with_password("PLAIN", PASSWORD), &["has no SASL"]);
    assert_kept_out(&kafka.bootstrap(), &trusting(&authority.ca), &["is this a TLS listener?"]);
    assert_kept_out(mutual, "", &["speaks TLS", "--broker-tls"]);
    assert_kept_out(mutual, &trusting(&Authority::new().ca), &["--broker-ca"]);
    assert_kept_out(mutual, &trusting(&authority.ca), &["--broker-cert"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn dead_and_silent_bootstrap_addresses_are_passed_over() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let addresses = format!("{},{},{}", free_address(), silent.local_addr().unwrap(), GUARDED.kafka.bootstrap());
    // Waiting for the silent one would outlast the test's patience.
    assert_gets_in(&addresses, "request.timeout.ms=600000", "");
}

#[test]
fn a_false_or_missing_reply_is_an_error_and_no_crash() {
    let false_count = frame(&[0, 0, 0, 1, 0, 0, 0x7f, 0xff, 0xff, 0xff]);
    let replies = [
        (false_count, "reaches beyond the end"),
        (frame(&[0, 0, 0, 1, 0, 0, 0, 0, 0, 0]), "no version of Metadata"),
        (frame(&[0, 0, 0, 9, 0, 0, 0, 0, 0, 0]), "answers another request"),
        (frame(&[0]), "answers another request"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(), "is that a Kafka broker?"),
        (Vec::new(), "no answer in 500ms"),
    ];
    for (reply, named) in replies {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let timeout = if reply.is_empty() { "request.timeout.ms=500" } else { "" };
        let broker = std::thread::spawn(move || {
            let (mut client, _) = listener.accept().unwrap();
            let request = read_frame(&mut client).unwrap();
            client.write_all(&reply).unwrap();
            (request, client)
        });
        assert_kept_out(&address, timeout, &[named]);
        assert!(broker.join().unwrap().0.ends_with(b"offsetwatch"), "the client id");
    }
}

#[test]
fn bad_addresses_and_files_are_named() {
    let (nobody, kerberos) = (free_address(), Saved::new("security.protocol=SASL_SSL\nsasl.mechanism=GSSAPI"));
    assert_refused(&format!("check --bootstrap {nobody}"), 1, &[&nobody, "refused"]);
    assert_refused("check --bootstrap kafka", 2, &["--bootstrap", "HOST:PORT"]);
    assert_refused(&format!("check --bootstrap {nobody} --broker-key a"), 2, &["needs --broker-cert"]);
    for command in ["check", "hub"] {
        assert_refused(&format!("{command} --bootstrap {nobody} --command-config /no/such"), 2, &["/no/such"]);
    }
    for command in ["check", "hub", "run"] {
        assert_refused(&format!("{command} --bootstrap {nobody} --command-config {kerberos}"), 2, &["sasl.mechanism"]);
    }
}
