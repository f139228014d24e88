//! What only looks like a reader that went without committing.

use super::*;
use crate::conversation::EpochEnd;

/// It has committed 100, and been sent 200.
fn reader_with_work(world: &mut World) -> App {
    let mut app = world.member("billing", Some(0));
    world.fetch(&mut app, 0, 100);
    world.commit(&app, 100);
    world.fetch(&mut app, 100, 200);
    app
}

fn start_again(world: &mut World) -> App {
    let mut app = world.member("billing", Some(100));
    world.fetch(&mut app, 100, 200);
    app
}

/// It closes every connection, and is the same member on new ones.
fn renew_connections(world: &mut World, app: &mut App) {
    world.crash(app);
    let membership = Membership { group: app.group.clone(), member: app.member(), ..Membership::default() };
    app.coordinator = world.connect("path", "kafka-2:9092");
    world.move_to(app, "kafka-2:9092");
    world.observe(&app.coordinator, Observation::Membership(membership));
}

fn has_loop(world: &mut World) -> bool {
    world.wait(1);
    world.kinds().contains(&(Kind::ReplayLoop, Severity::Warning))
}

#[test]
fn a_member_that_is_heard_again_has_not_dropped_out() {
    let mut world = World::with_log(0..1000);
    let mut app = reader_with_work(&mut world);
    renew_connections(&mut world, &mut app);
    world.wait(5);
    assert_eq!(world.kinds(), []);
}

#[test]
fn only_readers_that_stay_away_make_a_replay_loop() {
    for comes_back in [false, true] {
        let mut world = World::with_log(0..1000);
        let first = reader_with_work(&mut world);
        world.crash(&first);
        let second = start_again(&mut world);
        world.crash(&second);
        let mut third = start_again(&mut world);
        if comes_back {
            renew_connections(&mut world, &mut third);
            world.tell_offset(&third, Some(100));
            world.fetch(&mut third, 100, 200);
        } else {
            world.crash(&third);
            start_again(&mut world);
        }
        assert_eq!(has_loop(&mut world), !comes_back);
    }
}

#[test]
fn a_reader_outside_the_group_that_reads_on_has_not_crashed() {
    let mut world = World::with_log(0..1000);
    let start = |world: &mut World| {
        let mut app = world.app("billing");
        world.tell_offset(&app, Some(100));
        world.fetch(&mut app, 100, 200);
        app
    };
    let first = start(&mut world);
    world.crash(&first);
    let mut second = start(&mut world);
    world.reconnect(&mut second, "kafka-1:9092");
    world.fetch(&mut second, 200, 300);
    world.tell_offset(&second, Some(100));
    world.fetch(&mut second, 100, 200);
    assert!(!has_loop(&mut world));

    world.crash(&second);
    start(&mut world);
    assert!(has_loop(&mut world));
}

#[test]
fn nothing_is_repeated_when_a_follower_refuses_the_next_reader_and_it_resets() {
    let mut world = World::with_log(0..1000);
    let first = reader_with_work(&mut world);
    world.crash(&first);
    world.log.start = 150;
    let mut next = world.member("billing", Some(100));
    let requested_at = world.request(&next, 100);
    let answers = vec![next.row(Fetched { offset: Some(100), continues: false, has_rack: true, answer: refused() })];
    world.observe(&next.fetcher, Observation::FetchAnswered { requested_at, read_committed: false, answers });
    world.gap(&next, true);
    world.reset(&mut next, ListedAs::HighWatermark);
    world.wait(5);
    assert_eq!(world.incident().damage, damage([100..150, 150..1000, 0..0, 0..0]));
}

#[test]
fn records_that_a_truncation_removed_are_not_left_uncommitted_by_an_earlier_reader() {
    let mut world = World::with_log(0..1000);
    let earlier = reader_with_work(&mut world);
    world.commit(&earlier, 200);
    world.assign(&earlier, false);

    let mut later = world.app("billing");
    for source in [&mut later.coordinator, &mut later.fetcher] {
        Arc::get_mut(source).unwrap().client_ip = [10, 0, 0, 2].into();
    }
    world.assign(&later, true);
    world.tell_offset(&later, Some(200));
    world.fetch(&mut later, 200, 300);
    world.observe(&later.fetcher, Observation::EpochsEnded(vec![later.row(EpochEnd { epoch: 0, end: 150 })]));
    world.commit(&later, 150);
    world.leave(&later);

    world.assign(&earlier, true);
    world.tell_offset(&earlier, Some(150));
    world.crash(&earlier);
    world.wait(5);
    assert_eq!(world.kinds(), [(Kind::LogTruncated, Severity::Critical)]);
}
