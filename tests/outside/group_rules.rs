//! `[[groups]]` rules, from the file to the metrics and the webhook.

use serde_json::json;

use crate::support::history::{REFUSED, commit_through, proxy_to_coordinator};
use crate::support::http::Receiver;
use crate::support::offsetwatch::has_fields;
use crate::support::outcome::{Outcome, Saved};
use crate::support::scene::assert_mentions;

const RULES: &str = r#"
[[groups]]
name = "*"
labels = { team = "platform", tier = "2" }

[[groups]]
name = "billing-*"
labels = { team = "pay\"ments" }

[[groups]]
name = "scratch-?"
ignore = ["commit_failed"]
"#;

#[test]
fn labels_reach_metrics_and_webhooks_and_an_ignored_kind_is_a_note() {
    let (receiver, file) = (Receiver::start(&[]), Saved::new(RULES));
    let proxy = proxy_to_coordinator(&format!("--config {file} --set webhook.url={}", receiver.url));
    let _ignored = commit_through(&proxy, "scratch-1", REFUSED);
    let note = proxy.await_incident(json!({"group": "scratch-1", "severity": "info", "labels": {"team": "platform"}}));
    assert_mentions(&note, "advice", "a [[groups]] rule ignores this kind");

    let _paged = [1, REFUSED].map(|offset| commit_through(&proxy, "billing-eu", offset));
    let labels = json!({"labels": {"team": "pay\"ments", "tier": "2"}});
    let message = receiver.await_bodies(1).remove(0);
    assert!(has_fields(&message, &labels), "{message:#}");
    for name in ["incidents_open", "incidents_total", "commit_failures_total", "committed_offset"] {
        proxy.await_metric(
            name,
            &[("consumergroup", "billing-eu"), ("team", r#"pay\"ments"#), ("tier", "2")],
            Some(1.0),
        );
    }
}

#[test]
fn a_rule_that_cannot_work_is_refused_with_the_reason() {
    for (rule, reason) in [
        (
            "name = 'a'\nignore = ['commit_stall']",
            "`commit_stall` is no kind of incident; there are offset_out_of_range",
        ),
        ("name = 'a'\nlabels = { 'on-call' = 'x' }", "`on-call` cannot name a label"),
        ("name = 'a'\nlabels = { severity = 'x' }", "the label `severity` is in use"),
        ("name = '^a.*$'", "looks like a regular expression"),
        ("name = 'a-*'\nclient_id = 'b'", "`a-*` cannot be a pattern"),
        ("name = 'a'\ncommit_stalled_after = 5", "groups[0].commit_stalled_after"),
    ] {
        let file = Saved::new(format!("[[groups]]\n{rule}"));
        Outcome::of(&format!("run --bootstrap 127.0.0.1:1 --config {file}")).expect(2, &[reason]);
    }
}
