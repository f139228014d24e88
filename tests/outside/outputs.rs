//! Metrics, the API and stdout.

use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::free_address;
use crate::support::kafka::{KAFKA, consumer};
use crate::support::offsetwatch::{Offsetwatch, has_fields};
use crate::support::raw::{Raw, commit, read_frame};
use crate::support::relay::serve;

const HOSTILE: &str = "a\"} 1\n\\b\u{1b}[2J `$(reboot)` <i>é";

/// A proxy that has seen an unanswered commit from each of `groups`.
fn after_failed_commits(groups: &[&str], more: &str) -> Offsetwatch {
    let broker = free_address();
    serve(&broker, |mut stream| drop(read_frame(&mut stream)));
    let proxy = Offsetwatch::route(&free_address(), &broker, more);
    for group in groups {
        Raw::connect(&proxy.address, "app").send(8, &commit(group, "orders", 42));
        proxy.await_incident(json!({"group": group}));
    }
    proxy
}

fn stdout_at_exit(mut proxy: Offsetwatch) -> Vec<String> {
    proxy.process.signal(Signal::TERM);
    proxy.process.await_exit();
    proxy.process.stdout()
}

#[test]
fn filters_select_and_mistakes_in_them_are_refused() {
    let proxy = after_failed_commits(&["billing", "audit log"], "");
    let count = |query: &str| proxy.list(&format!("incidents?{query}")).len();
    let queries = [
        "group=&topic=&kind=&state=",
        "group=audit%20log",
        "topic=other",
        "kind=offset_out_of_range",
        "state=open",
        "state=resolved",
    ];
    assert_eq!(queries.map(count), [2, 1, 0, 0, 2, 0]);
    for (path, status, named) in
        [("incidents?state=opne", 400, "opne"), ("positions?grop=x", 400, "grop"), ("nothing", 404, "no such route")]
    {
        let (actual, body) = proxy.request(&format!("/api/v1/{path}")).unwrap();
        assert!(actual == status && body.contains(named), "{path}: {actual} {body}");
    }
    assert_eq!(proxy.get("/healthz"), "ok\n");
}

#[test]
fn stdout_has_one_versioned_json_line_for_each_change() {
    let proxy = after_failed_commits(&[HOSTILE], "");
    let incident = proxy.list("incidents").remove(0);
    let mut lines: Vec<Value> = stdout_at_exit(proxy).iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    lines.retain(|line| !has_fields(line, &json!({"format": 1, "type": "checkpoint"})));
    assert_eq!(lines.len(), 1);
    assert!(
        has_fields(&lines[0], &json!({"format": 1, "type": "incident"})) && has_fields(&lines[0], &incident),
        "{lines:?}"
    );
}

#[test]
fn names_cannot_control_a_terminal() {
    let lines = stdout_at_exit(after_failed_commits(&[HOSTILE], "--set stdout.format=text"));
    assert!(lines[0].contains(" INFO commit_failed "), "{lines:?}");
    assert!(lines[1].starts_with(r#"  a"} 1\n\b\u{1b}[2J `$(reboot)` <i>é may have failed"#), "{lines:?}");
}

#[test]
#[ignore = "needs Kafka and promtool: run scripts/test"]
fn promtool_finds_nothing_wrong_and_every_metric_is_documented() {
    let (topic, group) = KAFKA.overtaken_group();
    let proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), "");
    let mut reader = consumer("java", &proxy.address, &topic, &format!("group={group} reset=earliest"));
    reader.await_record(0, 999);
    reader.ask("commit 0 500");
    reader.try_ask("commit 0 600 5000").unwrap_err();
    let mut hostile = Raw::connect(&proxy.address, HOSTILE);
    hostile.call(8, &commit(HOSTILE, &topic, 450));
    proxy.await_position(json!({"group": HOSTILE, "assigned": true, "lag": 550}));
    let metrics = proxy.get("/metrics");

    let mut promtool = Command::new("promtool");
    let mut promtool =
        promtool.args(["check", "metrics"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(metrics.as_bytes()).unwrap();
    let verdict = promtool.wait_with_output().unwrap();
    assert!(verdict.status.success(), "{}\n{metrics}", String::from_utf8_lossy(&verdict.stderr));

    let docs = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md")).unwrap();
    let families = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE offsetwatch_")?.split(' ').next());
    assert_eq!(families.filter(|name| !docs.contains(&format!("`{name}`"))).collect::<Vec<_>>(), [] as [&str; 0]);
}
