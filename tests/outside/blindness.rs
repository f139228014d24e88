//! Blindness that lasts reaches those who get the incidents, and ends when it ends.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::guarded::{GUARDED, Operation, Resource};
use crate::support::history::proxy_to_coordinator;
use crate::support::http::Receiver;
use crate::support::journal::Journal;
use crate::support::kafka::{KAFKA, consumer};
use crate::support::offsetwatch::{Offsetwatch, has_fields};
use crate::support::raw::START_OF_TLS;
use crate::support::relay::Recorder;
use crate::support::{ensure, eventually, free_address, unique};

pub fn telling(url: &str) -> String {
    format!("--instance watcher --set webhook.url={url} --set webhook.blind_after=1s --set probe.interval=200ms")
}

#[track_caller]
fn await_body(receiver: &Receiver, expected: Value) -> Value {
    eventually(|| {
        let bodies = receiver.bodies();
        bodies.iter().find(|body| has_fields(body, &expected)).cloned().ok_or(format!("no {expected} in {bodies:#?}"))
    })
}

#[track_caller]
fn await_gauge(process: &Offsetwatch, name: &str, labels: &[(&str, &str)], holds: impl Fn(f64) -> bool) {
    eventually(|| {
        let value = process.metric(name, labels);
        ensure(value.is_some_and(&holds), || format!("{name} is {value:?}"))
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_hub_that_cannot_reach_its_cluster_or_its_journal_says_so_until_it_can() {
    let (address, receiver, journal) = (free_address(), Receiver::start(&[]), KAFKA.topic(1, 0));
    let hub = Offsetwatch::hub(&format!(
        "--bootstrap {address} --set journal.topic={journal} --set hub.poll_groups={} {} \
         --set webhook.min_severity=critical",
        unique("nobody"),
        telling(&receiver.url)
    ));
    let notice = |reason, state| json!({"type": "blindness", "instance": "watcher", "reason": reason, "state": state});
    for reason in ["probe_failed", "journal"] {
        let told = await_body(&receiver, notice(reason, "open"));
        assert!(told["detail"].as_str().unwrap().contains(&format!("cannot reach {address}")), "{told}");
        assert!(hub.metric("blind_seconds", &[("reason", reason)]) >= Some(1.0));
    }
    assert_eq!(hub.coverage()["probe"]["state"], "failing");

    let _relay = Recorder::start(&address, &KAFKA.bootstrap());
    for reason in ["probe_failed", "journal"] {
        await_body(&receiver, notice(reason, "resolved"));
    }
    assert!(has_fields(&hub.coverage(), &json!({"blindness": [], "probe": {"state": "on"}})), "{}", hub.coverage());
    assert_eq!((hub.metric("blind_seconds", &[]), receiver.bodies().len()), (Some(0.0), 4));
    assert_eq!(hub.metric("consumer_silence_seconds", &[]), None);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_hub_whose_acls_hide_every_group_or_their_topics_is_blind() {
    let (user, group, topic) = (unique("user"), unique("group"), GUARDED.kafka.topic(1, 10));
    GUARDED.kafka.admin(&format!("set-committed {group} {topic} 0 5"));
    let (login, receiver) = (GUARDED.login_as(&user), Receiver::start(&[]));
    let hub =
        Offsetwatch::hub(&format!("--bootstrap {} --command-config {login} {}", GUARDED.sasl, telling(&receiver.url)));
    let told = await_body(&receiver, json!({"reason": "probe_refused", "state": "open"}));
    assert!(told["detail"].as_str().unwrap().ends_with("Describe on group *"), "{told}");
    assert!(has_fields(&hub.coverage()["probe"], &json!({"state": "failing", "answered_at": null})));

    GUARDED.allow(&user, Operation::Describe, Resource::Group, "*");
    eventually(|| {
        let now = hub.coverage()["blindness"].to_string();
        ensure(now.contains("Describe on the groups' topics"), || now)
    });
    // To see some is a choice that an operator may make.
    GUARDED.allow(&user, Operation::Describe, Resource::Topic, &topic);
    hub.await_position(json!({"group": group, "committed_offset": 5}));
    await_body(&receiver, json!({"reason": "probe_refused", "state": "resolved"}));
    assert_eq!(hub.coverage()["probe"]["state"], "on");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_hub_tells_of_a_sidecars_blindness_until_that_has_gone() {
    let (journal, receiver) = (Journal::new(&KAFKA), Receiver::start(&[]));
    let _hub = journal.hub(&telling(&receiver.url));
    let mut pod = journal.sidecar("pod-1", "--set proxy.observe=false --set checkpoint.interval=200ms");
    let told = await_body(&receiver, json!({"reason": "not_observing", "state": "open"}));
    assert!(told["detail"].as_str().unwrap().starts_with("at sidecar pod-1, "), "{told}");
    pod.stop();
    await_body(&receiver, json!({"reason": "not_observing", "state": "resolved"}));
}

#[test]
fn one_connection_that_cannot_be_read_is_blindness_for_as_long_as_it_is_open() {
    let receiver = Receiver::start(&["503 Service Unavailable"]);
    let proxy = proxy_to_coordinator(&format!("{} --set webhook.format=slack", telling(&receiver.url)));
    let mut client = TcpStream::connect(&proxy.address).unwrap();
    client.write_all(&START_OF_TLS).unwrap();
    let bodies = receiver.await_bodies(2);
    assert_eq!(bodies[1]["text"], "🟠 Warning: offsetwatch at watcher has a blind spot (tls)");
    assert!(bodies[0] == bodies[1] && bodies[1].to_string().contains("TLS must end at the proxy"), "{bodies:#?}");
    assert_eq!(proxy.metric("unobserved_total", &[("reason", "tls")]), Some(1.0));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn silence_is_counted_from_the_last_consumer_even_an_idle_one() {
    let (topic, proxy) = (KAFKA.topic(1, 1), Offsetwatch::gateway(&KAFKA.bootstrap(), ""));
    let await_silence = |holds: fn(f64) -> bool| await_gauge(&proxy, "consumer_silence_seconds", &[], holds);
    let mut reader = consumer("java", &proxy.address, &topic, &format!("group={} reset=earliest", unique("group")));
    reader.await_record(0, 0);
    let read_at = std::time::Instant::now();
    await_gauge(&proxy, "consumer_silence_seconds", &[], |silence| silence + 2.0 < read_at.elapsed().as_secs_f64());
    reader.close();
    await_silence(|silence| silence > 2.0);
    assert!(proxy.metric("coordinator_reachable", &[]).is_some(), "the group is still remembered");
}

mod matrix {
    use super::*;
    use crate::support::monitoring::Server;

    #[test]
    #[ignore = "needs Kafka and Alertmanager: run scripts/test --all"]
    fn alertmanager_fires_for_a_blind_hub_and_ends_it() {
        let (address, pager) = (free_address(), Receiver::start(&[]));
        let alertmanager = Server::alertmanager(&pager.url);
        let _hub = Offsetwatch::hub(&format!(
            "--bootstrap {address} --set hub.poll_groups={} --set webhook.format=alertmanager {}",
            unique("nobody"),
            telling(&alertmanager.url)
        ));
        let labels = json!({"alertname": "OffsetwatchBlind", "instance": "watcher", "reason": "probe_failed", "severity": "warning"});
        await_body(&pager, json!({"status": "firing", "commonLabels": labels}));
        let _relay = Recorder::start(&address, &KAFKA.bootstrap());
        await_body(&pager, json!({"status": "resolved", "commonLabels": labels}));
    }
}
