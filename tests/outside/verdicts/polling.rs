//! A hub with no sidecar neither excuses a loss on a guess, nor vouches for what it did not see.

use jiff::{SignedDuration, Timestamp};
use kafka_protocol::messages::DeleteGroupsRequest;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{App, PROBING};
use crate::support::clock::Clock;
use crate::support::kafka::KAFKA;
use crate::support::offsetwatch::Offsetwatch;
use crate::support::raw::{Raw, text};
use crate::support::scene::damage;
use crate::support::{ensure, eventually, unique};

fn deleted(app: &App, from: i64, to: i64) -> Value {
    app.own(json!({
        "kind": "offset_out_of_range", "cause": "below_log_start", "severity": "critical", "offset": from,
        "damage": damage(&[("deleted", from..to)]),
    }))
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_reset_cannot_be_told_from_a_short_job_and_is_unwatched() {
    let app = App::new(1, 500);
    app.consume(&KAFKA.bootstrap(), "librdkafka", 0..200);
    let hub = Offsetwatch::hub(&app.polled());
    hub.await_position(app.own(json!({"committed_offset": 200})));
    app.admin("set-committed GROUP TOPIC 0 500");
    hub.await_position(app.own(json!({"committed_offset": 500})));

    hub.assert_alarms([]);
    hub.await_ranges(&app.group, &app.topic, &[(200, 500, "unwatched")]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_group_that_stopped_far_back_in_an_old_log_is_not_taken_for_dormant() {
    let app = App::on(KAFKA.topic_with(&["retention.ms=-1"]));
    for days in (0..=6).rev() {
        let written = Timestamp::now() - SignedDuration::from_hours(24 * days);
        app.admin(&format!("produce-batch TOPIC 0 100 key {}", written.as_millisecond()));
    }
    app.consume(&KAFKA.bootstrap(), "librdkafka", 0..50);
    let hub = Offsetwatch::hub(&app.polled());
    hub.await_position(app.own(json!({"committed_offset": 50, "log_start_offset": 0})));
    app.admin("delete-records TOPIC 0 200");
    hub.await_incident(app.own(json!({"kind": "offset_out_of_range"})));
    app.admin("delete-group GROUP");

    let lost = app.own(json!({"kind": "offset_lost", "cause": "missing", "severity": "warning", "offset": 50}));
    hub.assert_alarms([deleted(&app, 50, 200), lost]);
}

#[test]
#[ignore = "needs Kafka and faketime: run scripts/test"]
fn four_idle_days_do_not_excuse_a_loss() {
    let (app, clock) = (App::new(1, 1000), Clock::new());
    app.admin("set-committed GROUP TOPIC 0 100");
    let hub = Offsetwatch::hub_with(clock.command(), &app.polled());
    hub.await_position(app.own(json!({"committed_offset": 100, "log_start_offset": 0})));
    clock.set_hours_ahead(4 * 24);
    app.admin("produce TOPIC 0 1");
    hub.await_position(app.own(json!({"high_watermark": 1001})));
    app.admin("delete-records TOPIC 0 400");

    hub.assert_alarms([deleted(&app, 100, 400)]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_group_that_is_overtaken_and_restarts_between_two_polls_is_not_vouched_for() {
    let app = App::new(1, 1000);
    app.admin("set-committed GROUP TOPIC 0 100");
    let hub = Offsetwatch::hub(&app.polled());
    hub.await_position(app.own(json!({"committed_offset": 100, "log_start_offset": 0})));
    hub.process.signal(Signal::STOP);
    app.admin("delete-records TOPIC 0 400");
    let mut reader = app.reader(&KAFKA.bootstrap(), "librdkafka", "reset=latest commit=auto");
    // Nothing shows when its reset is done, but that it gets a new record.
    eventually(|| {
        app.admin("produce TOPIC 0 1");
        ensure(!reader.records(0).is_empty(), || "the reader has got nothing".into())
    });
    app.stop(&mut reader);
    let end = reader.records(0).last().unwrap() + 1;
    assert!(reader.records(0)[0] >= 1000);
    hub.process.signal(Signal::CONT);
    hub.await_position(app.own(json!({"committed_offset": end, "log_start_offset": 400})));

    // A reader that had kept ahead of the deletion would look the same, so this may be only a note.
    hub.await_incident(app.own(json!({"kind": "offset_out_of_range", "offset": 100})));
    eventually(|| {
        let (ranges, range) =
            (hub.ranges(&app.group, &app.topic, 0), |from, to, status: &str| (from, to, status.into()));
        let is_honest = ranges == [range(100, end, "unwatched")]
            || ranges == [range(100, 400, "deleted"), range(400, end, "unwatched")];
        ensure(is_honest, || format!("the ranges are {ranges:?}"))
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn many_groups_that_vanish_at_once_are_critical() {
    let (team, topic) = (unique("team"), KAFKA.topic(1, 1000));
    let groups: [String; 10] = std::array::from_fn(|index| format!("{team}.{index}"));
    groups.iter().for_each(|group| _ = KAFKA.admin(&format!("set-committed {group} {topic} 0 600")));
    let hub = Offsetwatch::hub(&format!("--bootstrap {} --set hub.poll_groups={team}.* {PROBING}", KAFKA.bootstrap()));
    groups.iter().for_each(|group| _ = hub.await_position(json!({"group": group, "committed_offset": 600})));
    let all = DeleteGroupsRequest::default().with_groups_names(groups.iter().map(|group| text(group).into()).collect());
    let deletion = Raw::connect(&KAFKA.bootstrap(), "tool").call(2, &all);
    assert!(deletion.results.iter().all(|result| result.error_code == 0));

    hub.assert_alarms(groups.map(
        |group| json!({"kind": "offset_lost", "cause": "missing", "severity": "critical", "group": group, "offset": 600}),
    ));
}
