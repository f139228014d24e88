use std::collections::BTreeSet;

use jiff::Timestamp;

use super::*;

#[test]
fn what_the_wire_did_not_show_is_null() {
    let mut world = World::with_log(400..1000);
    let mut app = world.member("billing", None);
    world.fetch(&mut app, 100, 0);
    let Position { committed_offset, delivered_offset, log_start_offset, high_watermark, lag, bounds_seen_at, .. } =
        world.position();
    assert_eq!(
        ([committed_offset, delivered_offset, log_start_offset, high_watermark, lag], bounds_seen_at),
        ([None; 5], None)
    );
}

#[test]
fn lag_in_seconds_is_the_age_of_the_batch_at_the_commit() {
    let mut world = World::with_log(0..1000);
    let mut app = world.member("billing", Some(100));
    world.fetch(&mut app, 100, 200);
    world.fetch(&mut app, 200, 300);
    for (commit, expected) in [(150, Some(4900.0)), (250, Some(4800.0)), (300, None), (1000, Some(0.0))] {
        world.commit(&app, commit);
        assert_eq!(world.position().lag_seconds(Timestamp::from_second(5000).unwrap()), expected, "{commit}");
    }
}

#[test]
fn a_high_watermark_below_the_commit_is_no_negative_lag() {
    let mut world = World::with_log(0..1000);
    let mut app = world.member("billing", Some(1000));
    world.log.end = 990;
    let at = world.request(&app, 1000);
    world.answer(&mut app, 1000, at, world.served(1000, 1000));
    assert_eq!((world.position().lag, world.incidents.len()), (Some(0), 0));
}

#[test]
fn a_position_outlives_its_reader_for_as_long_as_history_is_kept() {
    let mut world = World::with_log(0..1000);
    let mut app = world.member("billing", Some(100));
    world.fetch(&mut app, 100, 200);
    assert!(world.position().assigned);
    world.crash(&app);
    assert!(!world.position().assigned);
    world.wait(60);
    world.wait((14 * 24 - 1) * 3600);
    assert_eq!(world.position().delivered_offset, Some(200));
    world.wait(3600);
    assert_eq!(world.all_positions(), []);
}

#[test]
fn a_slow_reader_that_sends_no_fetch_stays_assigned() {
    let mut world = World::with_log(0..1000);
    let mut app = world.member("billing", Some(100));
    world.fetch(&mut app, 100, 1000);
    for offset in 101..150 {
        world.wait(30);
        world.commit(&app, offset);
    }
    assert_eq!((world.position().assigned, world.position().fetch_offset), (true, Some(100)));
}

#[test]
fn a_member_is_a_blind_spot_only_while_none_of_its_fetches_has_been_seen() {
    let mut world = World::with_log(0..1000);
    let mut app = world.member("billing", Some(100));
    world.wait(9);
    assert_eq!(world.blind, []);
    world.wait(1);
    world.fetch(&mut app, 100, 200);
    world.reconnect(&mut app, "a broker that is down");
    world.wait(20);
    assert_eq!(world.blind, [Reason::NoFetches]);
}

#[test]
fn a_partition_keeps_a_limited_number_of_groups() {
    let mut world = World::with_log(0..1000);
    for number in 0..1_050 {
        let app = world.app(&format!("group-{number:04}"));
        world.attempt(&app, 5, Some(0), false);
    }
    let positions = world.all_positions();
    assert_eq!((positions.len(), positions[0].group.as_deref()), (949, Some("group-0101")));
    assert_eq!(world.blind, [Reason::Limit]);
}

#[test]
fn positions_beyond_one_ticks_share_come_with_the_next_and_none_is_starved() {
    let mut world = World::with_log(0..1000);
    let apps = ["a", "b", "c"].map(|topic| App { topic: TopicRef::Name(topic.into()), ..world.app("billing") });
    let mut commits_after_a_tick = |offset| {
        apps.iter().for_each(|app| world.commit(app, offset));
        world.step(Input::TickReporting(2));
        let mut positions = Vec::from_iter(world.positions.values());
        positions.sort_by_key(|position| position.topic.clone());
        Vec::from_iter(positions.iter().filter_map(|position| position.committed_offset))
    };
    assert_eq!(commits_after_a_tick(1), [1, 1]);
    assert_eq!(commits_after_a_tick(2), [2, 1, 2]);
    assert_eq!(commits_after_a_tick(3), [3, 3, 2]);
}

#[test]
fn a_commit_that_has_waited_its_turn_is_reported_before_one_that_takes_it_back() {
    let mut world = World::with_log(0..1000);
    let app = world.app("billing");
    [100, 200, 0].into_iter().for_each(|offset| world.commit(&app, offset));
    let commits = world.engine.step(world.now, Input::Tick).into_iter().filter_map(|event| match event {
        Event::Position(_, position) => position?.committed_offset,
        _ => None,
    });
    assert_eq!(Vec::from_iter(commits), [200, 0]);
}

#[test]
fn an_idle_reader_is_reported_seldom_and_anything_new_at_once() {
    let mut world = World::with_log(0..100);
    let mut app = world.member("billing", Some(0));
    world.fetch(&mut app, 0, 100);
    world.commit(&app, 100);
    let mut shown = BTreeSet::new();
    for _ in 0..35 {
        world.fetch(&mut app, 100, 100);
        world.wait(1);
        shown.extend(world.position().fetched_at);
    }
    assert!((4..=6).contains(&shown.len()), "{shown:?}");

    world.log.end = 150;
    world.fetch(&mut app, 100, 150);
    let Position { delivered_offset, lag, .. } = world.position();
    assert_eq!((delivered_offset, lag), (Some(150), Some(50)));
}

#[test]
fn a_tools_commit_has_the_probe_ask_about_its_own_group_alone() {
    let mut world = World::with_log(0..1000);
    let mut other = world.member("audit", Some(0));
    world.fetch(&mut other, 0, 100);
    world.commit(&other, 100);
    world.wait(2);
    world.questions.clear();
    let tool = world.app("billing");
    world.attempt(&tool, 500, Some(0), false);
    world.wait(2);
    let [asked] = &world.questions[..] else { panic!("{:?}", world.questions) };
    assert_eq!((Vec::from_iter(asked.commits.keys()), asked.bounds.len()), (vec![&"billing".into()], 1));
}
