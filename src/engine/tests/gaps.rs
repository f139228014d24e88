//! Whatever falls into a gap, or comes before the first thing seen, leads to no false verdict.

use super::*;
use crate::model::{Topic, TopicId};

fn lose_commits(world: &mut World, app: &App) {
    world.step(Input::Gap { source: app.coordinator.clone(), client_id: None, is_routine: false });
}

fn name_topic(world: &mut World, app: &App, id: u8) {
    let topics = vec![Topic { name: "orders".into(), id: TopicId([id; 16]), partitions: 4 }];
    world.observe(&app.coordinator, Observation::Metadata { cluster_id: None, topics });
}

#[test]
fn a_start_that_falls_into_a_gap_is_no_seek_and_no_reset() {
    for is_reset in [false, true] {
        let mut world = World::with_log(0..1000);
        let mut app = world.member("billing", Some(100));
        world.list(&app, ListedAs::HighWatermark);
        world.gap(&app, false);
        world.log.start = 700;
        match is_reset {
            true => world.reset(&mut app, ListedAs::LogStart),
            false => world.fetch(&mut app, 800, 1000),
        }
        world.wait(5);
        assert_eq!(world.kinds(), []);
    }
}

#[test]
fn a_reset_that_falls_into_a_gap_skips_nothing_that_was_not_seen() {
    for reads_on in [false, true] {
        let mut world = World::with_log(400..1000);
        let mut app = world.app("billing");
        world.assign(&app, true);
        world.fetch(&mut app, 100, 0);
        let end = world.list(&app, ListedAs::HighWatermark);
        world.request(&app, end);
        world.gap(&app, false);
        world.log.end = 3000;
        reads_on.then(|| world.fetch(&mut app, 2000, 3000));
        world.leave(&app);
        world.wait(5);
        assert_eq!((world.incident().kind, world.incident().damage.skipped), (Kind::OffsetOutOfRange, None));
    }
}

#[test]
fn a_commit_that_may_have_been_followed_by_another_is_not_one_short_and_at_no_risk() {
    for (committed, log_start, kind) in [(999, 0, Kind::CommitOffByOne), (500, 450, Kind::RetentionRisk)] {
        for has_gap in [false, true] {
            let mut world = World::with_log(0..1000);
            let mut app = world.member("billing", Some(0));
            world.fetch(&mut app, 0, 1000);
            world.commit(&app, committed);
            has_gap.then(|| lose_commits(&mut world, &app));
            world.log.start = log_start;
            for _ in 0..10 {
                world.fetch(&mut app, 1000, 1000);
                world.wait(1);
            }
            let kinds = Vec::from_iter(world.incidents.iter().map(|incident| incident.kind));
            assert_eq!(kinds, Vec::from_iter((!has_gap).then_some(kind)));
        }
    }
}

#[test]
fn a_member_may_have_been_given_its_partition_back() {
    for has_gap in [false, true] {
        let mut world = World::with_log(0..1000);
        let mut app = world.member("billing", Some(0));
        world.fetch(&mut app, 0, 1000);
        world.commit(&app, 1000);
        world.assign(&app, false);
        let (group, member) = (app.group.clone(), app.member());
        let membership = Membership { group, member, owned: Some(Vec::new()), ..Membership::default() };
        world.observe(&app.coordinator, Observation::Membership(membership));
        has_gap.then(|| lose_commits(&mut world, &app));
        world.wait(1);
        world.commit(&app, 300);
        world.wait(5);
        assert_eq!(world.incidents.iter().any(|incident| &*incident.cause == "not_owner"), !has_gap);
    }
}

#[test]
fn a_reader_that_is_first_seen_as_its_topic_is_created_anew_has_no_damage_made_up() {
    for (new_end, by_id) in [(300, false), (1500, false), (1500, true)] {
        let mut world = World::with_log(0..1000);
        let mut app = world.member("billing", Some(0));
        name_topic(&mut world, &app, 1);
        world.fetch(&mut app, 0, 1000);
        world.commit(&app, 1000);
        world.gap(&app, false);
        let named = |id| if by_id { TopicRef::Id(TopicId([id; 16])) } else { TopicRef::Name("orders".into()) };
        let before = App { next: None, topic: named(1), ..app.clone() };
        // It goes on in a run of which nothing has been served.
        let mut asked_at = world.request(&before, 1100);
        name_topic(&mut world, &app, 2);
        app.topic = named(2);
        by_id.then(|| asked_at = world.request(&app, 1100));
        world.log = 0..new_end;
        if new_end < 1100 {
            world.answer(&mut app, 1100, asked_at, refused());
            world.reset(&mut app, ListedAs::LogStart);
        } else {
            world.answer(&mut app, 1100, asked_at, world.served(1100, new_end));
            world.fetch(&mut app, new_end, new_end);
        }
        world.wait(5);
        let Damage { skipped, replayed, .. } = world.of_kind(Kind::TopicRecreated).damage;
        assert!(replayed.is_none() && skipped.is_none_or(|it| it.to() <= 1100), "{skipped:?} {replayed:?}");
    }
}
