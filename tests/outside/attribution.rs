//! Fetches are tied to groups by evidence, and only by evidence.

use serde_json::json;

use crate::for_clients;
use crate::support::kafka::{KAFKA, consumer};
use crate::support::offsetwatch::Offsetwatch;
use crate::support::unique;

for_clients!(two_groups_with_one_client_id_are_told_apart: java = "java client=shared", librdkafka = "librdkafka",);
fn two_groups_with_one_client_id_are_told_apart(client: &str) {
    let ((topic, overtaken), healthy) = (KAFKA.overtaken_group(), unique("group"));
    KAFKA.admin(&format!("set-committed {healthy} {topic} 0 500"));
    let proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), "");
    let _readers = [&overtaken, &healthy]
        .map(|group| consumer(client, &proxy.address, &topic, &format!("group={group} reset=latest")));

    proxy.await_incident(
        json!({"group": overtaken, "attribution": "confirmed", "damage": {"skipped": {"from": 400, "to": 1000}}}),
    );
    for (group, committed, delivered) in [(&overtaken, 100, None), (&healthy, 500, Some(1000))] {
        proxy.await_position(json!({
            "group": group, "attribution": "confirmed", "fetch_offset": 1000, "committed_offset": committed, "delivered_offset": delivered,
        }));
    }
    assert_eq!((proxy.alarms().len(), proxy.list("positions").len()), (1, 2));
}

for_clients!(a_reader_with_no_group_does_not_get_its_neighbours: java = "java client=shared", librdkafka = "librdkafka",);
fn a_reader_with_no_group_does_not_get_its_neighbours(client: &str) {
    let ((topic, _), group) = (KAFKA.overtaken_group(), unique("group"));
    let proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), "");
    let mut member = consumer(client, &proxy.address, &topic, &format!("group={group} reset=earliest commit=auto"));
    member.await_record(0, 999);
    let _loner = consumer(client, &proxy.address, &topic, "assign=0 start=7 reset=latest");

    let damage = json!({"deleted": {"from": 7, "to": 400}, "skipped": {"from": 400, "to": 1000}});
    proxy.await_incident(json!({"group": null, "attribution": "unknown", "damage": damage}));
    proxy.await_position(json!({"group": null, "attribution": "unknown", "fetch_offset": 1000, "assigned": true}));
    proxy.await_position(json!({"group": group, "attribution": "confirmed", "committed_offset": 1000}));
    assert_eq!(proxy.metric("fetch_out_of_range_total", &[("consumergroup", "")]), Some(1.0));
    assert_eq!(proxy.metric("fetch_offset", &[("consumergroup", "")]), Some(1000.0));
}

for_clients!(an_assigned_reader_is_tied_to_the_group_whose_offset_it_starts_at: java = "java", librdkafka = "librdkafka",);
fn an_assigned_reader_is_tied_to_the_group_whose_offset_it_starts_at(client: &str) {
    let (topic, group) = KAFKA.overtaken_group();
    let proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), "");
    let mut reader =
        consumer(client, &proxy.address, &topic, &format!("group={group} assign=0 reset=earliest commit=auto"));

    proxy.await_incident(
        json!({"group": group, "attribution": "confirmed", "damage": {"deleted": {"from": 100, "to": 400}}}),
    );
    proxy.await_position(json!({"group": group, "assigned": true, "committed_offset": 1000, "lag": 0}));
    reader.close();
    proxy.await_position(json!({"group": group, "assigned": false}));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_operator_can_name_the_group() {
    let topic = KAFKA.topic(1, 10);
    let proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), r#"--set groups=[{name="ledger",client_id="job-7"}]"#);
    let _reader = consumer("java", &proxy.address, &topic, "client=job-7 assign=0 start=3");
    proxy.await_position(
        json!({"group": "ledger", "attribution": "configured", "delivered_offset": 10, "committed_offset": null}),
    );
}
