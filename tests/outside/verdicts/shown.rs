//! Figures say no more than was seen.

use jiff::Timestamp;
use kafka_protocol::messages::SaslHandshakeRequest;
use serde_json::{Value, json};

use super::{App, PROBING, proxy, with_proxy_on_a_clock};
use crate::for_clients;
use crate::support::history::StateDir;
use crate::support::kafka::KAFKA;
use crate::support::offsetwatch::Offsetwatch;
use crate::support::outcome::Outcome;
use crate::support::raw::{Raw, text};
use crate::support::{ensure, eventually};

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str().map(|text| text.parse().unwrap())
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_new_hub_does_not_date_an_old_commit_by_its_own_start() {
    let app = App::new(1, 1000);
    app.consume(&KAFKA.bootstrap(), "librdkafka", 0..600);
    let dead_since = Timestamp::now();
    let hub = Offsetwatch::hub(&app.polled());
    let found = hub.await_position(app.own(json!({"committed_offset": 600})));
    app.consume(&KAFKA.bootstrap(), "librdkafka", 600..700);
    let moved = hub.await_position(app.own(json!({"committed_offset": 700})));

    assert!(time(&found["committed_at"]).is_none_or(|at| at <= dead_since), "{found:#}");
    assert!(time(&moved["committed_at"]).is_some_and(|at| at > dead_since), "{moved:#}");
}

for_clients!(an_idle_member_is_one_assigned_row_after_the_proxy_restarts:
    classic = "librdkafka heartbeat.interval.ms=500 reconnect.backoff.max.ms=500",
    kip_848 = "java protocol=consumer",
);
fn an_idle_member_is_one_assigned_row_after_the_proxy_restarts(client: &str) {
    let (app, state) = (App::new(1, 1000), StateDir::new());
    let mut proxy = proxy(&format!("--state-dir {state} --set proxy.drain_timeout=0s"));
    let _reader = app.reader(&proxy.address, client, "commit=auto");
    proxy.await_position(app.own(json!({"committed_offset": 1000, "fetch_offset": 1000})));
    proxy.stop();
    let restarted = Timestamp::now();
    proxy.kill_and_restart();

    eventually(|| {
        let positions = proxy.list("positions");
        let is_reading = |only: &Value| {
            only["group"] == app.group && only["assigned"] == true && time(&only["fetched_at"]) > Some(restarted)
        };
        ensure(matches!(&positions[..], [only] if is_reading(only)), || format!("{:#}", Value::from(&positions[..])))
    });
    proxy.assert_alarms([]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_sidecar_does_not_show_its_part_of_the_lag_as_the_whole() {
    let app = App::new(2, 1000);
    app.admin("set-committed GROUP TOPIC 1 100");
    let sidecar = proxy("");
    let _reader = app.reader(&sidecar.address, "librdkafka", "assign=0 limit=100 commit=auto");
    sidecar.await_position(app.own(json!({"partition": 0, "partition_count": 2, "lag": 900})));

    let table = Outcome::of(&format!("groups --url http://{}", sidecar.admin)).expect(0, &[]).stdout;
    let cells =
        |start: &str| Vec::from_iter(table.lines().find(|line| line.starts_with(start)).unwrap().split_whitespace());
    let lag = cells(&app.group)[cells("GROUP").iter().position(|title| *title == "LAG").unwrap()];
    assert!(["900+", "1800"].contains(&lag), "{table}");
}

#[test]
#[ignore = "needs Kafka and faketime: run scripts/test"]
fn the_lag_of_a_stopped_group_is_unknown_without_the_probe() {
    let app = App::new(1, 1000);
    with_proxy_on_a_clock("--set probe.enabled=false", |proxy, clock| {
        app.consume(&proxy.address, "librdkafka", 0..1000);
        proxy.await_position(app.own(json!({"committed_offset": 1000, "assigned": false})));
        app.admin("produce TOPIC 0 500");
        clock.set_hours_ahead(1);

        proxy.await_position(app.own(json!({"committed_offset": 1000, "lag": null, "lag_seconds": null})));
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn one_stray_sasl_handshake_does_not_end_the_probe() {
    let (app, proxy) = (App::new(1, 1000), proxy(PROBING));
    let mut stray = Raw::connect(&proxy.address, "stray");
    stray.metadata();
    assert_ne!(stray.call(1, &SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))).error_code, 0);
    app.consume(&proxy.address, "librdkafka", 0..1000);
    app.admin("produce TOPIC 0 500");

    eventually(|| {
        let is_probed = proxy.list("positions").iter().any(|position| position["high_watermark"] == 1500);
        ensure(is_probed, || format!("{:#}", proxy.coverage()))
    });
}
