use super::ledger::Attribution::{self, *};
use super::*;

/// Each position's group, attribution and fetch offset.
fn readers(world: &mut World) -> Vec<(Option<String>, Attribution, Option<i64>)> {
    world.all_positions().iter().map(|p| (p.group.as_deref().map(Into::into), p.attribution, p.fetch_offset)).collect()
}

fn of(
    group: &str,
    attribution: Attribution,
    offset: impl Into<Option<i64>>,
) -> (Option<String>, Attribution, Option<i64>) {
    (Some(group.into()), attribution, offset.into())
}

#[test]
fn a_seek_is_probable_until_a_commit_confirms_it() {
    let mut world = World::with_log(0..1000);
    let mut app = world.member("a", Some(100));
    world.fetch(&mut app, 500, 600);
    assert_eq!(readers(&mut world), [of("a", Probable, 500)]);
    world.commit(&app, 600);
    assert_eq!(readers(&mut world), [of("a", Confirmed, 500)]);
}

#[test]
fn two_groups_at_one_offset_are_a_tie_until_their_commits_differ() {
    let mut world = World::with_log(0..1000);
    let (mut a, mut b) = (world.member("a", Some(100)), world.member("b", Some(100)));
    world.fetch(&mut a, 100, 200);
    world.fetch(&mut b, 100, 200);
    world.commit(&a, 200);
    assert_eq!(readers(&mut world), [of("a", Confirmed, None), of("b", Confirmed, None), (None, Ambiguous, Some(100))]);
    assert_eq!(world.all_positions()[2].candidates, ["a", "b"]);

    world.fetch(&mut b, 200, 300);
    world.commit(&b, 300);
    assert_eq!(readers(&mut world), [of("a", Confirmed, 100), of("b", Confirmed, 200)]);
}

#[test]
fn a_stream_that_began_before_a_group_was_told_its_offset_is_not_that_groups() {
    let mut world = World::with_log(0..1000);
    let mut a = world.member("a", Some(100));
    world.fetch(&mut a, 100, 200);
    let mut b = world.member("b", Some(100));
    world.fetch(&mut b, 100, 150);
    world.fetch(&mut a, 200, 300);
    world.leave(&a);
    world.fetch(&mut b, 150, 160);
    assert_eq!(readers(&mut world), [of("a", Confirmed, 200), of("b", Confirmed, 150)]);
}

#[test]
fn a_tied_incident_is_raised_at_once_and_named_when_the_tie_breaks() {
    let mut world = World::with_log(400..1000);
    let (mut a, mut b) = (world.member("a", Some(100)), world.member("b", Some(100)));
    world.fetch(&mut a, 100, 0);
    world.fetch(&mut b, 100, 0);
    assert!(world.incidents.iter().all(|incident| incident.group.is_none() && incident.advice.contains("a or b")));

    world.reset(&mut a, ListedAs::LogStart);
    world.reset(&mut b, ListedAs::HighWatermark);
    world.commit(&a, 1000);
    let named: Vec<_> =
        world.incidents.iter().map(|incident| (incident.group.as_deref(), incident.damage.skipped)).collect();
    assert_eq!(named, [(Some("a"), None), (Some("b"), Range::new(400, 1000))]);
}

#[test]
fn a_reader_with_no_group_that_starts_with_a_member_is_not_named() {
    let mut world = World::with_log(0..1000);
    let (mut member, mut loner) = (world.member("a", Some(100)), world.app("none"));
    world.fetch(&mut loner, 100, 150);
    world.fetch(&mut member, 100, 200);
    assert_eq!(readers(&mut world), [of("a", Confirmed, None), (None, Ambiguous, Some(100))]);
    world.commit(&member, 200);
    assert_eq!(readers(&mut world), [of("a", Confirmed, 100), (None, Unknown, Some(100))]);
}

#[test]
fn a_reader_with_no_group_is_not_named_before_or_after_a_member() {
    let mut world = World::with_log(0..1000);
    let mut before = world.app("none");
    world.fetch(&mut before, 7, 8);
    let mut member = world.member("a", Some(100));
    assert_eq!(readers(&mut world), [of("a", Confirmed, None), (None, Unknown, Some(7))]);
    world.crash(&before);
    world.fetch(&mut member, 100, 1000);
    world.leave(&member);

    let mut after = world.app("none");
    world.fetch(&mut after, 1000, 1000);
    assert_eq!(readers(&mut world), [of("a", Confirmed, 100), (None, Unknown, Some(1000))]);
}

#[test]
fn a_tool_that_asks_for_offsets_takes_no_stream() {
    let mut world = World::with_log(0..1000);
    let (mut member, mut loner, tool) = (world.member("a", Some(1000)), world.app("none"), world.app("b"));
    world.fetch(&mut loner, 990, 1000);
    world.fetch(&mut member, 1000, 1000);
    world.tell_offset(&tool, Some(1000));
    world.tell_offset(&App { group: "a".into(), ..tool }, Some(1000));
    world.fetch(&mut loner, 1000, 1000);
    world.fetch(&mut member, 1000, 1000);
    assert_eq!(readers(&mut world), [of("a", Confirmed, 1000), of("b", Confirmed, None), (None, Unknown, Some(1000))]);
    assert!(!world.all_positions()[1].assigned);
}

#[test]
fn a_reader_keeps_its_group_through_reconnections_and_leader_moves() {
    let mut world = World::with_log(0..1000);
    let (mut a, mut b) = (world.member("a", Some(100)), world.member("b", Some(500)));
    world.fetch(&mut a, 100, 200);
    world.fetch(&mut b, 500, 600);
    world.wait(20);
    world.reconnect(&mut a, "kafka-1:9092");
    world.fetch(&mut a, 200, 210);
    let first_leader = b.clone();
    world.move_to(&mut b, "kafka-2:9092");
    world.fetch(&mut b, 600, 600);
    b = first_leader;
    world.fetch(&mut b, 600, 610);
    assert_eq!(readers(&mut world), [of("a", Confirmed, 200), of("b", Confirmed, 600)]);
}

#[test]
fn two_groups_that_reconnect_at_one_offset_are_a_tie() {
    let mut world = World::with_log(0..1000);
    let (mut a, mut b) = (world.member("a", Some(100)), world.member("b", Some(500)));
    world.fetch(&mut a, 100, 1000);
    world.fetch(&mut b, 500, 1000);
    world.wait(20);
    [&mut a, &mut b].into_iter().for_each(|app| world.reconnect(app, "kafka-1:9092"));
    [&mut a, &mut b].into_iter().for_each(|app| world.fetch(app, 1000, 1000));
    assert_eq!(readers(&mut world), [of("a", Confirmed, 100), of("b", Confirmed, 500), (None, Ambiguous, Some(1000))]);
}

#[test]
fn a_partition_moves_between_two_members_with_one_client_id() {
    let mut world = World::with_log(0..1000);
    let mut first = world.member("a", Some(100));
    world.fetch(&mut first, 100, 200);
    let long_poll = world.request(&first, 200);
    world.assign(&first, false);
    let mut second = world.member("a", Some(200));
    world.fetch(&mut second, 200, 250);
    world.answer(&mut first, 200, long_poll, world.served(200, 900));
    assert_eq!(readers(&mut world), [of("a", Confirmed, 200)]);
    assert_eq!(world.position().delivered_offset, Some(250));
}

#[test]
fn a_member_whose_start_was_missed_is_found_by_its_commit() {
    let mut world = World::with_log(0..1000);
    let mut app = world.app("a");
    world.fetch(&mut app, 1000, 1000);
    assert_eq!(readers(&mut world), [(None, Unknown, Some(1000))]);
    world.commit(&app, 1000);
    assert_eq!(readers(&mut world), [of("a", Probable, 1000)]);
}
