//! Copies arrive once and stay, however old or large the records are, and whatever quota there is.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jiff::{SignedDuration, Timestamp};
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, ApiKey, DescribeClientQuotasRequest, DescribeProducersRequest,
};

use crate::replay::{Replay, assert_copied, producer};
use crate::support::guarded::{GUARDED, Operation, Resource};
use crate::support::outcome::Saved;
use crate::support::raw::{Raw, frame, read_frame, text, topic_name};
use crate::support::relay::serve;
use crate::support::{ensure, eventually, unique};

/// One who may copy from `source` to `target`, and may read the settings of neither. Gives the name and the login.
fn copier(source: &str, target: &str) -> (String, Saved) {
    let user = unique("user");
    GUARDED.allow(&user, Operation::Read, Resource::Topic, source);
    GUARDED.allow(&user, Operation::Write, Resource::Topic, target);
    (user.clone(), GUARDED.login_as(&user))
}

fn set_quota(user: &str, key: &str, bytes_per_second: f64) {
    let mut admin = Raw::connect(&GUARDED.kafka.bootstrap(), "admin");
    let entity = EntityData::default().with_entity_type(text("user")).with_entity_name(Some(text(user)));
    let change = OpData::default().with_key(text(key)).with_value(bytes_per_second);
    let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![change]);
    assert_eq!(admin.call(1, &AlterClientQuotasRequest::default().with_entries(vec![entry])).entries[0].error_code, 0);
    let of_user = ComponentData::default().with_entity_type(text("user")).with_match(Some(text(user)));
    let describe = DescribeClientQuotasRequest::default().with_components(vec![of_user]);
    eventually(|| {
        ensure(admin.call(1, &describe).entries.is_some_and(|all| !all.is_empty()), || "no quota yet".into())
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn copies_outlive_a_retention_that_their_originals_are_older_than() {
    let (kafka, started) = (&GUARDED.kafka, Timestamp::now());
    let source = kafka.topic_with(&["retention.ms=-1"]);
    let [known, unknown, control] = [(); 3].map(|()| kafka.topic_with(&["retention.ms=86400000"]));
    let old = (started - SignedDuration::from_hours(30 * 24)).as_millisecond();
    kafka.admin(&format!("produce-batch {source} 0 500 key {old}"));

    let (_, login) = copier(&source, &unknown);
    let replay = Replay::new(&kafka.bootstrap(), &source, 0..500);
    replay.run(&format!("--to-topic {known} --execute")).expect(0, &["keeps them for 24 hours"]);
    let replay = Replay::new(&GUARDED.sasl, &source, 0..500);
    replay.run(&format!("--to-topic {unknown} --execute --command-config {login}")).expect(0, &[]);
    // After the second, retention has been round all topics.
    for end in [1, 2] {
        kafka.admin(&format!("produce-batch {control} 0 1 key {old}"));
        eventually(|| {
            ensure(kafka.admin(&format!("bounds {control} 0")) == format!("{end} {end}"), || "it is kept".into())
        });
    }
    for target in [known, unknown] {
        assert_eq!(assert_copied(kafka, &source, 0..500, &target), 500);
        let time = |(_, copy): (i64, String)| copy.split(':').next().unwrap().parse::<i64>().unwrap();
        let delivery = started.as_millisecond()..=Timestamp::now().as_millisecond();
        assert!(kafka.records(&target, 0, 0..500).into_iter().map(time).all(|time| delivery.contains(&time)));
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_request_that_is_repeated_after_old_producers_have_expired_stores_nothing_twice() {
    static HAS_DROPPED: AtomicBool = AtomicBool::new(false);
    let (kafka, (front, behind)) = (&GUARDED.kafka, &GUARDED.relayed);
    let (source, target) = (kafka.topic(1, 0), kafka.topic(1, 0));
    // These are an hour old, and this broker forgets a producer after half an hour.
    let mut writer = producer("producer", kafka, &source, "");
    writer.ask("send-varied 0 100");
    let (writer, control) = (std::sync::Mutex::new(writer), source.clone());
    serve(front, move |mut client| {
        let mut broker = TcpStream::connect(behind).unwrap();
        while let Ok(request) = read_frame(&mut client) {
            broker.write_all(&frame(&request)).unwrap();
            let reply = read_frame(&mut broker).unwrap();
            if request.starts_with(&(ApiKey::Produce as i16).to_be_bytes()) && !HAS_DROPPED.swap(true, Relaxed) {
                for _ in ["the round under way", "a whole round"] {
                    writer.lock().unwrap().ask("send-varied 0 1");
                    await_no_producer(&control);
                }
                return;
            }
            _ = client.write_all(&frame(&reply));
        }
    });
    Replay::new(front, &source, 0..100).run(&format!("--to-topic {target} --execute")).expect(0, &[]);
    assert_eq!((HAS_DROPPED.load(Relaxed), kafka.end(&target, 0)), (true, 100));
    assert_eq!(assert_copied(kafka, &source, 0..100, &target), 100);
}

fn await_no_producer(topic: &str) {
    let topic = TopicRequest::default().with_name(topic_name(topic)).with_partition_indexes(vec![0]);
    let request = DescribeProducersRequest::default().with_topics(vec![topic]);
    let mut admin = Raw::connect(&GUARDED.kafka.bootstrap(), "admin");
    eventually(|| {
        ensure(admin.call(0, &request).topics[0].partitions[0].active_producers.is_empty(), || "it is known".into())
    });
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn copies_that_the_target_deletes_do_not_pass_for_delivered() {
    let kafka = &GUARDED.kafka;
    let (source, target) = (kafka.topic(1, 100), kafka.topic(1, 10));
    let (replay, deliver) =
        (Replay::new(&kafka.bootstrap(), &source, 0..100), format!("--to-topic {target} --execute"));
    replay.run(&deliver).expect(0, &[]);
    kafka.admin(&format!("delete-records {target} 0 10"));
    replay.run(&deliver).expect(0, &["delivered all of it"]);
    kafka.admin(&format!("delete-records {target} 0 11"));
    replay.run(&deliver).expect(3, &["deleted its offsets 10 to 11", "--resume-from 0"]);
    replay.run(&format!("{deliver} --resume-from 0")).expect(0, &["Delivered 100 records"]);
    replay.run(&deliver).expect(0, &["delivered all of it"]);
    assert_eq!(kafka.end(&target, 0), 210);

    let small = kafka.topic_with(&["retention.bytes=1000"]);
    replay.run(&format!("--to-topic {small} --execute")).expect(3, &["keeps only 1000 (retention.bytes)"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn progress_that_release_0_1_0_stored_is_taken_up() {
    let kafka = &GUARDED.kafka;
    let (source, target) = (kafka.topic(1, 100), kafka.topic(1, 60));
    let (replay, deliver) =
        (Replay::new(&kafka.bootstrap(), &source, 0..100), format!("--to-topic {target} --execute"));
    let [from, to] = [&source, &target].map(|topic| kafka.admin(&format!("topic-id {topic}")));
    let folder = replay.state_home.path().join("offsetwatch");
    let store = |next| std::fs::write(folder.join(format!("replay-{from}-0-0-{to}")), next).unwrap();
    std::fs::create_dir(&folder).unwrap();
    store("00000000000000000060\n");
    replay.run(&deliver).expect(0, &["delivered up to offset 60", "Delivered 40 records"]);
    replay.run(&deliver).expect(0, &["delivered all of it"]);

    store("00000000000000000100\n");
    kafka.admin(&format!("delete-records {target} 0 100"));
    replay.run(&deliver).expect(3, &["deleted its offsets 0 to 100", "--resume-from 0"]);
    assert_eq!(kafka.end(&target, 0), 100);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_record_that_fits_only_in_its_own_codec_or_at_a_high_level_is_copied() {
    let kafka = &GUARDED.kafka;
    let (source, target) = (kafka.topic(1, 0), kafka.topic(1, 0));
    for (level, gap) in [(3, 0), (12, 1_500_000)] {
        let settings = format!("compression.type=zstd compression.zstd.level={level} max.request.size=9000000");
        producer("producer", kafka, &source, &settings).ask(&format!("send-echo 0 800000 {gap}"));
    }
    Replay::new(&kafka.bootstrap(), &source, 0..2).run(&format!("--to-topic {target} --execute")).expect(0, &[]);
    assert_eq!(assert_copied(kafka, &source, 0..2, &target), 2);
}

/// Copies `kilobytes` with these `settings` of the client.
fn assert_a_quota_is_waited_out(key: &str, bytes_per_second: f64, kilobytes: i64, settings: &str) {
    let kafka = &GUARDED.kafka;
    let (source, target) = (kafka.topic(1, 0), kafka.topic(1, 0));
    kafka.admin(&format!("produce {source} 0 {kilobytes} 1000"));
    let (user, login) = copier(&source, &target);
    set_quota(&user, key, bytes_per_second);
    let impatient = Saved::new(std::fs::read_to_string(login.to_string()).unwrap() + "\n" + settings);
    let flags = format!("--to-topic {target} --execute --command-config {impatient}");
    Replay::new(&GUARDED.sasl, &source, 0..kilobytes).run(&flags).expect(0, &[]);
    assert_eq!(assert_copied(kafka, &source, 0..kilobytes, &target) as i64, kilobytes);
}

/// A quota allows ten seconds' worth at once.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_quota_on_reading_is_waited_out() {
    assert_a_quota_is_waited_out("consumer_byte_rate", 50_000.0, 700, "default.api.timeout.ms=1000");
}

/// The first batch earns a pause of ten seconds.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_quota_on_writing_is_waited_out_for_longer_than_a_request_may_take() {
    assert_a_quota_is_waited_out(
        "producer_byte_rate",
        25_000.0,
        500,
        "request.timeout.ms=7000\ndefault.api.timeout.ms=1000",
    );
}
