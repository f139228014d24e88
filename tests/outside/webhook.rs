//! The webhook, in its three formats.

use std::time::Instant;

use rustix::process::Signal;
use serde_json::json;

use crate::support::eventually;
use crate::support::history::{REFUSED, commit_on, commit_through, proxy_to_coordinator};
use crate::support::http::{Receiver, SECRET, SILENCE};
use crate::support::journal::Journal;
use crate::support::kafka::{KAFKA, consumer};
use crate::support::offsetwatch::{Offsetwatch, has_fields};
use crate::support::outcome::{Outcome, Saved};

fn stop(proxy: &mut Offsetwatch) {
    proxy.process.signal(Signal::INT);
    assert!(proxy.process.await_exit().success());
}

#[test]
fn an_event_on_200_partitions_is_one_message_and_so_is_its_end() {
    let receiver = Receiver::start(&[]);
    let file = Saved::new(format!("\u{feff}\r\n\"{}\" \r\n", receiver.url));
    let mut proxy =
        proxy_to_coordinator(&format!("--set webhook.url=file:{file} --set webhook.page_url=https://example.org/a/"));
    let _member = commit_on(&proxy, "billing", 0..200, 666_000);
    let _failures: Vec<_> = (0..4).map(|n| commit_on(&proxy, "billing", n * 50..n * 50 + 50, REFUSED)).collect();
    let message = receiver.await_bodies(1).remove(0);
    let expected = json!({
        "format": 1, "kind": "commit_failed", "severity": "warning", "state": "open", "group": "billing",
        "topics": ["orders"], "partitions": 200, "omitted": 0, "totals": {"at_risk": 200 * 666, "skipped": 0},
        "summary": "billing: commit_failed on 200 partitions of orders; offsets: 133200 at risk",
        "url": format!("https://example.org/a/?incident={}", message["incidents"][0]["id"].as_str().unwrap()),
    });
    assert!(has_fields(&message, &expected), "{:.2000}", message.to_string());
    assert_eq!(message["incidents"].as_array().unwrap().len(), 200);

    // This one is still gathering at the exit.
    let _success = commit_on(&proxy, "billing", 0..200, REFUSED + 1);
    proxy.await_incident(json!({"partition": 199, "state": "resolved"}));
    stop(&mut proxy);
    let messages = receiver.bodies();
    assert!(messages.len() == 2 && has_fields(&messages[1], &json!({"state": "resolved", "partitions": 200})));
}

#[test]
fn it_tries_again_after_silence_and_errors_and_never_shows_the_url() {
    let receiver = Receiver::start(&[SILENCE, "429 Too Many Requests\r\nretry-after: 5"]);
    let settings = format!("--set webhook.url={} --set webhook.timeout=300ms --set log.level=trace", receiver.url);
    let mut proxy = proxy_to_coordinator(&settings);
    let _client = commit_through(&proxy, "billing", REFUSED);
    receiver.await_bodies(1);
    let first_at = Instant::now();
    let _other = commit_through(&proxy, "audit", 5);
    proxy.await_position(json!({"group": "audit", "committed_offset": 5}));
    let bodies = receiver.await_bodies(3);
    assert!(bodies[0] == bodies[2] && first_at.elapsed().as_secs() >= 5, "it did not wait as it was asked to");

    let shown = [proxy.get("/"), proxy.get("/metrics"), proxy.coverage().to_string()].concat();
    assert!(["no answer within webhook.timeout", "it answered 429"].iter().all(|why| shown.contains(why)), "{shown}");
    stop(&mut proxy);
    let shown = [shown, proxy.process.stderr(), proxy.process.stdout().concat()].concat();
    let address = receiver.url.split('/').nth(2).unwrap();
    assert!(!shown.contains(SECRET) && !shown.contains(address), "{shown}");
    assert_eq!(receiver.bodies().len(), 3);
}

#[test]
fn a_refusal_is_final_and_a_silent_receiver_does_not_hold_up_the_exit() {
    for (answers, said) in [(&["404 Not Found"], "the message was dropped"), (&[SILENCE], "has not been told")] {
        let receiver = Receiver::start(answers);
        let mut proxy = proxy_to_coordinator(&format!("--set webhook.url={} --set webhook.timeout=1h", receiver.url));
        let _client = commit_through(&proxy, "billing", REFUSED);
        proxy.await_incident(json!({"group": "billing"}));
        stop(&mut proxy);
        assert!(proxy.process.stderr().contains(said) && receiver.bodies().len() == 1, "{}", proxy.process.stderr());
    }
}

#[test]
fn what_is_below_the_least_severity_is_not_sent() {
    let receiver = Receiver::start(&[]);
    let mut proxy =
        proxy_to_coordinator(&format!("--set webhook.url={} --set webhook.min_severity=critical", receiver.url));
    let _client = commit_through(&proxy, "billing", REFUSED);
    proxy.await_incident(json!({"severity": "warning"}));
    stop(&mut proxy);
    assert!(receiver.bodies().is_empty());
}

#[test]
fn a_mistake_in_the_settings_is_named_without_the_url() {
    let malformed = Saved::new(format!("hooks.example/{SECRET}"));
    let mistakes = [
        (format!("webhook.url=hooks.example/{SECRET}"), "webhook.url: not a URL"),
        (format!("webhook.url=file:{malformed}"), "webhook.url: not a URL"),
        (format!("webhook.uri=https://hooks.example/{SECRET}"), "unknown key"),
        (format!("webhook=https://hooks.example/{SECRET}"), "webhook"),
        (format!("webhook.url:https://hooks.example/{SECRET}"), "KEY=VALUE"),
        (format!("webhook.format=https://hooks.example/{SECRET}"), "`slack`"),
    ];
    for (setting, said) in mistakes {
        let outcome = Outcome::of(&format!("run --bootstrap 127.0.0.1:1 --set {setting}")).expect(2, &[said]);
        assert!(!outcome.stderr.contains(SECRET), "{outcome:?}");
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_hub_tells_of_a_sidecars_loss_links_its_own_page_and_tells_again_after_a_restart() {
    let ((topic, group), journal, receiver) = (KAFKA.overtaken_group(), Journal::new(&KAFKA), Receiver::start(&[]));
    let settings = format!("--set webhook.url={} --set webhook.page_url=http://hub/", receiver.url);
    let (mut hub, sidecar) = (journal.hub(&settings), journal.sidecar("pod-1", ""));
    let _reader = consumer("librdkafka", &sidecar.address, &topic, &format!("group={group} reset=latest"));
    let loss = json!({"group": group, "instance": "pod-1", "totals": {"deleted": 300, "skipped": 600}});
    let message =
        eventually(|| receiver.bodies().into_iter().find(|body| has_fields(body, &loss)).ok_or("no loss".into()));
    let page = hub.get(message["url"].as_str().unwrap().strip_prefix("http://hub").unwrap());
    assert!(page.contains("600 offsets, 400 to 1000") && page.contains("by pod-1"), "{page}");
    stop(&mut hub);

    // It cannot know whether the first one got that far.
    let (told, mut again) = (receiver.bodies().len(), journal.hub(&settings));
    again.await_incident(json!({"group": group}));
    stop(&mut again);
    assert!(receiver.bodies().len() > told);
}

mod matrix {
    use super::*;
    use crate::support::monitoring::Server;

    #[test]
    #[ignore = "needs Alertmanager: run scripts/test --all"]
    fn every_replica_is_told_although_one_is_down() {
        let pagers = [(); 2].map(|()| Receiver::start(&[]));
        let [first, second] = pagers.each_ref().map(|pager| Server::alertmanager(&pager.url));
        let urls = format!("{},http://{}/{SECRET},{}", first.url, crate::support::free_address(), second.url);
        let proxy = proxy_to_coordinator(&format!("--set webhook.url={urls} --set webhook.format=alertmanager"));
        let _failure = commit_through(&proxy, "billing", REFUSED);
        pagers.iter().for_each(|pager| assert_eq!(pager.await_bodies(1)[0]["status"], "firing"));
        let _success = commit_through(&proxy, "billing", 5);
        pagers.iter().for_each(|pager| assert_eq!(pager.await_bodies(2)[1]["status"], "resolved"));
        let detail = proxy.await_blind_spot(json!({"reason": "webhook"}))["detail"].to_string();
        assert!(detail.contains("URL 2 of 3") && !detail.contains(SECRET), "{detail}");
    }

    #[test]
    #[ignore = "needs Alertmanager: run scripts/test --all"]
    fn alertmanager_fires_one_alert_for_an_event_and_ends_it_when_it_worsens_or_resolves() {
        let pager = Receiver::start(&[]);
        let alertmanager = Server::alertmanager(&pager.url);
        let proxy = proxy_to_coordinator(&format!(
            "--set webhook.url={} --set webhook.format=alertmanager --set detect.commit_failing_after=1s",
            alertmanager.url
        ));
        let await_page = |count: usize, severity: &str, status: &str| {
            let labels =
                json!({"kind": "commit_failed", "consumergroup": "billing", "topic": "orders", "severity": severity});
            let pages = pager.await_bodies(count);
            let is_it =
                |page: &&serde_json::Value| has_fields(page, &json!({"status": status, "commonLabels": labels}));
            pages.iter().find(is_it).unwrap_or_else(|| panic!("no {status} {severity} in {pages:#?}"))["alerts"].clone()
        };
        let _first = commit_on(&proxy, "billing", 0..200, REFUSED);
        let alerts = await_page(1, "warning", "firing");
        let annotations = json!({
            "summary": "billing: commit_failed on 200 partitions of orders",
            "runbook_url": "docs/incidents.md#commit_failed",
        });
        assert!(alerts[1].is_null() && has_fields(&alerts[0]["annotations"], &annotations), "{alerts:#}");

        let _second = commit_on(&proxy, "billing", 0..200, REFUSED);
        await_page(3, "critical", "firing");
        await_page(3, "warning", "resolved");
        let _success = commit_on(&proxy, "billing", 0..200, 5);
        await_page(4, "critical", "resolved");
        proxy.await_metric("unobserved_total", &[], Some(0.0));
    }
}
