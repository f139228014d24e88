//! Followers and leader epochs that make a whole log look cut.

mod matrix {
    use jiff::{SignedDuration, Timestamp};
    use rustix::process::Signal;
    use serde_json::json;

    use crate::support::journal::Journal;
    use crate::support::kafka::{Kafka, consumer};
    use crate::support::offsetwatch::Offsetwatch;
    use crate::support::raw::{Raw, commit, fetch, text};
    use crate::support::scene::damage;
    use crate::support::{ensure, eventually, unique};
    use crate::verdicts::{PROBING, commit_by_hand};

    const RACK_AWARE: &str = "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";

    #[test]
    #[ignore = "slow: run scripts/test --all"]
    fn a_follower_whose_log_starts_later_than_the_leaders_loses_nothing() {
        let forgetful = format!("{RACK_AWARE}\nbroker.rack=near\nlog.retention.ms=3600000");
        let ordinary = format!("{RACK_AWARE}\nbroker.rack=far");
        let (kafka, topic) = (Kafka::three_that_differ(&[], [&ordinary, &forgetful, &ordinary]), unique("topic"));
        // The old records get a segment of their own, which only the follower finds too old.
        kafka.admin(&format!("create-on {topic} 1,2 segment.ms=60000"));
        let write = |count, time: Timestamp| {
            kafka.admin(&format!("produce-batch {topic} 0 {count} key {}", time.as_millisecond()));
        };
        write(400, Timestamp::now() - SignedDuration::from_hours(2));
        [300, 300].into_iter().for_each(|count| write(count, Timestamp::now()));
        let from_near = fetch(&topic, uuid::Uuid::nil(), 900).with_rack_id(text("near"));
        let ask = |broker: &str| Raw::connect(broker, "test").call(12, &from_near).responses[0].partitions[0].clone();
        eventually(|| {
            let (leader, follower) = (ask(&kafka.brokers[0]), ask(&kafka.brokers[1]));
            let seen = (leader.preferred_read_replica.0, leader.log_start_offset, follower.log_start_offset);
            ensure(seen == (2, 0, 400), || format!("the preferred replica and the log starts are {seen:?}"))
        });

        let journal = Journal::new(&kafka);
        let hub = journal.hub(&format!("--bootstrap {} {PROBING}", kafka.bootstrap()));
        let proxy = journal.sidecar("a", &format!("{PROBING} --set checkpoint.interval=500ms"));
        let [behind, ahead] = [100, 900].map(|offset| {
            let group = unique("group");
            kafka.admin(&format!("set-committed {group} {topic} 0 {offset}"));
            group
        });
        let start = |client, group: &str, more| {
            let settings = format!("group={group} client={group} client.rack=near reset=latest commit=auto {more}");
            consumer(client, &proxy.address, &topic, &settings)
        };
        let mut stopped = start("librdkafka", &behind, "limit=100");
        proxy.await_position(json!({"group": behind, "committed_offset": 200}));
        stopped.close();
        let mut near = start("java", &ahead, "");
        near.await_record(0, 999);
        let mut resumed = start("librdkafka", &behind, "");
        resumed.await_record(0, 999);
        // The follower refuses this, and the client asks the leader.
        near.ask("seek 0 100");
        eventually(|| ensure(near.records(0).len() == 1000, || "it has not read the log again".into()));
        assert_eq!([stopped.records(0), resumed.records(0)].concat(), Vec::from_iter(100..1000));
        assert_eq!(near.records(0), Vec::from_iter((900..1000).chain(100..1000)));

        for watcher in [&hub, &proxy] {
            watcher.assert_alarms([]);
            let positions = watcher.list("positions");
            assert_eq!(Vec::from_iter(positions.iter().map(|each| each["log_start_offset"].clone())), [0, 0]);
        }
    }

    #[test]
    #[ignore = "needs franz-go: run scripts/test --all"]
    fn a_commit_with_a_stale_leader_epoch_is_a_replay_and_no_cut() {
        let mut kafka = Kafka::single("4.4.0", &[], "");
        let (topic, group) = (kafka.topic(1, 600), unique("group"));
        kafka.stop_broker(1, Signal::TERM);
        kafka.start_broker(1);
        kafka.produce(&topic, 0, 400);
        // A reader that is no member does not wait for the coordinator to load.
        kafka.admin(&format!("members {group}"));
        let proxy = Offsetwatch::gateway(&kafka.bootstrap(), "");
        let settings = format!("group={group} client=app reset=earliest");
        let mut first = consumer("librdkafka", &proxy.address, &topic, &format!("{settings} assign=0"));
        first.await_record(0, 999);
        // As from a library that leaves the field at zero.
        let mut stale = commit(&group, &topic, 1000);
        stale.topics[0].partitions[0].committed_leader_epoch = 0;
        commit_by_hand(&proxy, "app", 8, &stale);
        first.close();
        let mut second = consumer("franz-go", &proxy.address, &topic, &settings);
        second.await_record(0, 999);
        assert_eq!(second.records(0), Vec::from_iter(600..1000));

        proxy.assert_alarms([json!({
            "kind": "log_truncated", "severity": "warning", "group": group, "damage": damage(&[("replayed", 600..1000)]),
        })]);
    }
}
