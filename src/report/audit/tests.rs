//! Audits of made-up histories.

use serde_json::json;

use super::*;
use crate::engine::{Incident, Kind, Outcome, Position, State};
use crate::history::tests::{checkpoint, incident, position, reported};
use crate::history::{Checkpoint, Occasion, Record, Watch};
use crate::model::TopicId;

/// Far enough back that a period's end is never cut short by the present.
const PAST: i64 = -100_000_000;

fn time(seconds: i64) -> Timestamp {
    crate::history::tests::time(PAST + seconds)
}

/// `ranges` is such as "0 consumed 100 skipped 400".
fn standing(commit: i64, seconds: i64, ranges: &str) -> Position {
    let words = Vec::from_iter(ranges.split(' '));
    let offset = |word: &str| word.parse::<i64>().unwrap();
    let spans =
        words.windows(3).step_by(2).map(|it| json!({"from": offset(it[0]), "status": it[1], "to": offset(it[2])}));
    Position { ranges: serde_json::from_value(spans.collect()).unwrap(), ..position(0, commit, PAST + seconds) }
}

fn written(instance: &str, commit: i64, seconds: i64, ranges: &str) -> Record {
    checkpoint(instance, PAST + seconds, [standing(commit, seconds, ranges)])
}

fn skip(from: i64, to: i64, seconds: i64) -> Incident {
    let damage = serde_json::from_value(json!({"skipped": {"from": from, "to": to}})).unwrap();
    Incident { damage, ..incident(&format!("skip{from}"), 0, from, PAST + seconds) }
}

fn audit(origin: Origin, period: [Option<i64>; 2], records: &[Record]) -> Audit {
    let [since, until] = period.map(|seconds| seconds.map(time));
    let mut collector = Collector::new(Question { since, until, ..Question::of("billing".into()) }, origin);
    records.iter().for_each(|record| collector.add(record));
    collector.finish().unwrap()
}

/// The first partition's ranges, then the gaps. It also holds `complete` to them.
fn told(origin: Origin, period: [Option<i64>; 2], records: &[Record]) -> String {
    let Audit { partitions, gaps, complete, .. } = audit(origin, period, records);
    let ranges = &partitions[0].ranges;
    assert!(ranges.windows(2).all(|pair| pair[0].to == pair[1].from && pair[0].status != pair[1].status));
    assert_eq!(complete, gaps.is_empty() && ranges.iter().all(|span| ["consumed", "recovered"].contains(&span.name())));
    let spans = ranges.iter().map(|span| format!("{} {}", span.name(), span.to));
    let gaps = gaps.iter().map(|gap| format!("!{}", gap.reason));
    Vec::from_iter(ranges.first().map(|first| first.from.to_string()).into_iter().chain(spans).chain(gaps)).join(" ")
}

fn thinned(record: Record) -> Record {
    let Record::Checkpoint(checkpoint) = record else { return record };
    Record::Checkpoint(Checkpoint { reason: Occasion::Thinned, ..checkpoint })
}

#[test]
fn the_logs_of_pods_make_one_account_in_any_order() {
    let mut records = vec![
        written("a", 50, 10, "0 consumed 50"),
        written("a", 100, 20, "0 consumed 100"),
        written("b", 300, 30, "100 consumed 300"),
        written("a", 300, 40, "0 consumed 100 unwatched 300"),
        written("c", 600, 50, "400 skipped 500 consumed 600"),
        written("c", 600, 60, "400 recovered 450 skipped 500 consumed 600"),
        // It has restarted with no state.
        written("c", 800, 70, "700 consumed 800"),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        random.shuffle(&mut records);
        let whole = "0 consumed 300 unwatched 400 recovered 450 skipped 500 consumed 600 unwatched 700 consumed 800";
        assert_eq!(told(Origin::Logs, [None; 2], &records), whole);
    }
}

#[test]
fn a_period_ends_at_known_commits_and_takes_in_a_loss_that_it_cannot_date() {
    let mut records = vec![
        written("a", 100, 10, "0 consumed 100"),
        written("a", 200, 40, "0 consumed 200"),
        written("a", 500, 70, "0 consumed 250 skipped 400 consumed 500"),
        written("a", 600, 100, "0 consumed 250 skipped 400 consumed 600"),
    ];
    let between = |since, until, records: &[Record]| told(Origin::Folder, [Some(since), Some(until)], records);
    assert_eq!(between(20, 30, &records), "");
    assert_eq!(between(20, 50, &records), "100 consumed 250 skipped 400");
    assert_eq!(between(65, 100, &records), "200 consumed 250 skipped 400 consumed 600");
    assert_eq!(between(80, 110, &records), "500 consumed 600");
    records.push(reported(skip(250, 400, 60)));
    assert_eq!(between(20, 50, &records), "100 consumed 200");
    assert_eq!(between(50, 65, &records), "200 consumed 250 skipped 400");
    assert_eq!(between(65, 100, &records), "400 consumed 600");
    // Where history has been thinned, the group may have passed these at any time between the two.
    assert_eq!(between(20, 30, &Vec::from_iter(records.into_iter().map(thinned))), "100 consumed 200");
}

#[test]
fn what_is_read_again_after_a_rewind_lies_in_the_period() {
    let records = [(500, 10), (100, 30), (300, 40)].map(|(commit, at)| written("a", commit, at, "0 consumed 500"));
    assert_eq!(told(Origin::Folder, [Some(20), Some(50)], &records), "100 consumed 300");
}

#[test]
fn a_time_that_history_does_not_reach_is_a_gap() {
    let late = [written("a", 500, 100, "400 consumed 500")];
    assert_eq!(told(Origin::Folder, [None; 2], &late), "400 consumed 500");
    assert_eq!(told(Origin::Folder, [Some(0), Some(110)], &late), "400 consumed 500 !history_begins_later");
    assert_eq!(told(Origin::Folder, [None, Some(50)], &late), "!nothing_seen");
    assert_eq!(told(Origin::Folder, [None, Some(1_000)], &late), "400 consumed 500 !history_ends_earlier");
    assert_eq!(told(Origin::Folder, [Some(110), None], &late), "!history_ends_earlier");
    assert_eq!(told(Origin::Folder, [Some(0), Some(110)], &[written("a", 9, 100, "0 consumed 9")]), "0 consumed 9");

    // A process that ran all along has the ranges, even once it has let go of the commits.
    let (at, since, instance) = (time(200), time(0), "a".into());
    let watch = Record::Coverage(Watch::bare(at, instance, since));
    let (whole, forgetful) = ([watch.clone(), late[0].clone()], [watch, thinned(late[0].clone())]);
    assert_eq!(told(Origin::Process, [Some(50), None], &whole), "400 consumed 500 !history_begins_later");
    assert_eq!(told(Origin::Process, [Some(50), None], &forgetful), "400 consumed 500");
    assert_eq!(told(Origin::Process, [Some(-1), None], &forgetful), "400 consumed 500 !history_begins_later");
}

#[test]
fn ranges_that_a_position_has_dropped_come_from_earlier_checkpoints_or_are_a_gap() {
    let up_to = |end: i64| {
        let spans = (0..end).map(|index| format!(" {} {}", ["consumed", "recovered"][index as usize % 2], index + 1));
        written("a", end, end, &format!("0{}", String::from_iter(spans)))
    };
    let all = audit(Origin::Folder, [None; 2], &Vec::from_iter((1..=100).map(up_to)));
    assert!(all.complete && all.partitions[0].ranges.len() == 100 && all.totals.recovered == 50, "{all:?}");
    assert!(told(Origin::Folder, [None; 2], &[up_to(100)]).ends_with("recovered 100 !ranges_dropped"));
    assert!(
        told(Origin::Folder, [None; 2], &[up_to(1), up_to(100)]).starts_with("0 consumed 1 unwatched 68 consumed 69")
    );
}

#[test]
fn commits_without_ranges_vouch_for_nothing() {
    let mut records = vec![written("a", 100, 10, "")];
    assert_eq!(told(Origin::Folder, [None; 2], &records), "!nothing_seen");
    records.push(written("a", 300, 20, ""));
    assert_eq!(told(Origin::Folder, [None; 2], &records), "100 unwatched 300");
    let damage =
        serde_json::from_value(json!({"deleted": {"from": 300, "to": 400}, "skipped": {"from": 400, "to": 500}}));
    records.push(reported(Incident { damage: damage.unwrap(), ..skip(0, 1, 30) }));
    assert_eq!(told(Origin::Folder, [None; 2], &records), "100 unwatched 300 deleted 400 unwatched 500");
    records.push(written("a", 600, 40, "500 consumed 600"));
    assert_eq!(told(Origin::Folder, [None; 2], &records), "100 unwatched 300 deleted 400 unwatched 500 consumed 600");
}

#[test]
fn partitions_that_a_sidecar_never_had_or_has_lost_sight_of_are_gaps() {
    let own = Position { partition_count: Some(3), ..standing(9, 0, "0 consumed 9") };
    let lost = Position { partition: 1, assigned: false, ..own.clone() };
    let records = [checkpoint("a", PAST, [own.clone(), lost.clone()])];
    assert_eq!(told(Origin::Process, [None; 2], &records), "0 consumed 9 !partition_unseen !read_elsewhere");
    let Audit { partitions, gaps, .. } = audit(Origin::Process, [None; 2], &records);
    assert!(
        partitions[2].ranges.is_empty() && gaps[0].detail.contains("orders/2") && gaps[1].detail.contains("orders/1")
    );

    // A group that has gone around the proxy only seems to stand still.
    let gone = [checkpoint("a", PAST, [Position { partition: 0, partition_count: None, ..lost.clone() }])];
    assert_eq!(told(Origin::Process, [Some(10), None], &gone), "!read_elsewhere");

    let vast = [checkpoint(
        "a",
        PAST,
        [Position { partition_count: Some(u32::MAX), ..own }, Position { lag: Some(0), ..lost }],
    )];
    assert_eq!(told(Origin::Process, [None; 2], &vast), "0 consumed 9 !partition_unseen");
}

#[test]
fn the_offsets_of_an_earlier_log_never_vouch_for_those_of_a_later_one() {
    let of_topic = |id: u128, instance, commit, seconds, ranges| {
        let topic_id: TopicId = serde_json::from_value(json!(format!("{}{id}A", "A".repeat(20)))).unwrap();
        checkpoint(
            instance,
            PAST + seconds,
            [Position { topic_id: Some(topic_id), ..standing(commit, seconds, ranges) }],
        )
    };
    let records = [
        of_topic(1, "a", 900, 10, "0 consumed 900"),
        of_topic(2, "b", 70, 30, "0 skipped 50 consumed 70"),
        of_topic(2, "b", 90, 50, "0 skipped 50 consumed 90"),
    ];
    assert_eq!(told(Origin::Logs, [None; 2], &records), "0 skipped 50 consumed 90 !log_replaced");
    assert_eq!(told(Origin::Logs, [None, Some(20)], &records), "0 consumed 900");
    assert_eq!(told(Origin::Logs, [Some(40), Some(60)], &records), "70 consumed 90");

    let damage = serde_json::from_value(json!({"deleted": {"from": 500, "to": 900}})).unwrap();
    let cut = reported(Incident { kind: Kind::LogTruncated, damage, ..skip(0, 1, 20) });
    let records = [written("a", 900, 10, "0 consumed 900"), cut, written("b", 700, 30, "500 skipped 600 consumed 700")];
    assert_eq!(told(Origin::Logs, [None; 2], &records), "0 consumed 500 skipped 600 consumed 700 !log_replaced");
}

#[test]
fn an_accepted_loss_is_counted_and_is_still_a_loss() {
    let accepted = Incident { state: State::Resolved, outcome: Some(Outcome::Accepted), ..skip(100, 400, 5) };
    let records =
        [reported(accepted), written("a", 2000, 10, "0 consumed 100 deleted 200 recovered 400 consumed 2000")];
    let said = "billing did not get every offset that it passed since it was first seen: 1,700 consumed, 200 recovered, \
                100 deleted. The loss has been accepted.";
    assert_eq!(text::verdict(&audit(Origin::Folder, [None; 2], &records)), said);
}

#[test]
fn an_unknown_group_or_topic_has_no_audit() {
    let refusal = |group: &str, topic: &str| {
        let mut collector =
            Collector::new(Question { topic: Some(topic.into()), ..Question::of(group.into()) }, Origin::Logs);
        collector.add(&written("a", 9, 0, "0 consumed 9"));
        collector.finish().unwrap_err()
    };
    assert_eq!(refusal("biling", "orders"), "no group `biling` was seen, only billing");
    assert_eq!(refusal("billing", "order"), "`billing` was not seen on a topic `order`, only on orders");
}
