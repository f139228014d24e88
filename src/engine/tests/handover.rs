use super::*;
use crate::conversation::Rebalance;

fn join(world: &mut World, app: &App, generation: i32, is_assigned: bool) {
    let (group, member) = (app.group.clone(), app.member());
    let assigned = Some(Vec::from_iter(is_assigned.then(|| app.row(()))));
    let (generation, rebalance) = (Some(generation), Some(Rebalance::Joined { is_eager: true, members: 1 }));
    let membership = Membership { group, member, assigned, generation, rebalance, ..Membership::default() };
    world.observe(&app.coordinator, Observation::Membership(membership));
}

#[test]
fn a_dead_members_timeout_does_not_end_its_successors_incident() {
    let mut world = World::with_log(0..1000);
    let dead = world.member("billing", Some(0));
    world.crash(&dead);
    let mut successor = world.member("billing", Some(0));
    world.fetch(&mut successor, 0, 1000);
    world.attempt(&successor, 1000, Some(12), true);
    for _ in 0..6 {
        world.wait(10);
        world.assign(&successor, true);
    }
    assert_eq!(world.incident().state, State::Open);

    world.leave(&successor);
    assert_eq!(world.of_kind(Kind::CommitFailed).state, State::Resolved);
}

#[test]
fn an_answer_after_the_client_has_closed_is_not_delivered() {
    let mut world = World::with_log(0..1000);
    let mut app = world.member("billing", Some(0));
    world.fetch(&mut app, 0, 500);
    let requested_at = world.request(&app, 500);
    world.leave(&app);
    world.answer(&mut app, 500, requested_at, world.served(500, 1000));
    assert_eq!(world.position().delivered_offset, Some(500));
}

#[test]
fn after_a_commit_beyond_the_log_the_damage_counts_from_what_was_really_read() {
    let mut world = World::with_log(0..1000);
    let mut first = world.member("billing", Some(0));
    world.fetch(&mut first, 0, 1000);
    world.commit(&first, 2000);
    world.leave(&first);
    world.log.end = 1300;
    let mut second = world.member("billing", Some(2000));
    world.fetch(&mut second, 2000, 0);
    world.reset(&mut second, ListedAs::HighWatermark);
    assert_eq!(world.of_kind(Kind::OffsetOutOfRange).damage, damage([0..0, 1000..1300, 0..0, 0..0]));
}

#[test]
fn an_offset_told_before_an_earlier_rebalance_does_not_make_a_commit_a_start() {
    let mut world = World::with_log(0..1000);
    let mut app = world.member("billing", Some(0));
    world.assign(&app, false);
    world.assign(&app, true);
    world.tell_offset(&app, Some(0));
    world.list(&app, ListedAs::HighWatermark);
    world.fetch(&mut app, 0, 500);
    world.commit(&app, 500);
    world.fetch(&mut app, 500, 1000);
    world.commit(&app, 1000);
    world.fetch(&mut app, 1000, 1000);
    world.wait(5);
    assert_eq!(world.kinds(), []);
}

#[test]
fn a_reader_that_started_during_a_gap_loses_only_what_it_had_not_read() {
    let mut world = World::with_log(0..1000);
    let mut app = world.member("billing", Some(0));
    world.fetch(&mut app, 0, 100);
    world.commit(&app, 100);
    world.tell_offset(&app, Some(100));
    world.gap(&app, true);
    (app.next, world.log.start) = (Some(200), 300);
    world.fetch(&mut app, 200, 0);
    world.reset(&mut app, ListedAs::LogStart);
    assert_eq!(world.incident().damage.deleted, Range::new(200, 300));
}

#[test]
fn a_second_reset_after_a_rebalance_skips_what_the_first_was_sent() {
    let mut world = World::with_log(0..100);
    let mut first = world.member("billing", Some(0));
    world.fetch(&mut first, 0, 100);
    world.commit(&first, 100);
    world.leave(&first);
    let mut second = world.app("billing");
    for (generation, end) in [(1, 200), (2, 205)] {
        join(&mut world, &second, generation, true);
        world.tell_offset(&second, None);
        world.log.end = end;
        let offset = world.list(&second, ListedAs::HighWatermark);
        world.log.end += 5;
        world.fetch(&mut second, offset, end + 5);
    }
    world.commit(&second, 210);
    world.wait(5);
    assert_eq!(world.incident().damage, damage([0..0, 100..205, 0..0, 0..0]));
}

#[test]
fn a_member_that_keeps_fetching_a_lost_partition_begins_no_run() {
    for has_fetched in [true, false] {
        let mut world = World::with(Settings { exports_runs: true, ..Settings::default() }, 400..1000);
        let mut app = world.app("billing");
        join(&mut world, &app, 1, true);
        world.tell_offset(&app, Some(100));
        if has_fetched {
            world.fetch(&mut app, 100, 0);
        }
        join(&mut world, &app, 2, false);
        if !has_fetched {
            world.fetch(&mut app, 100, 0);
        }
        world.reset(&mut app, ListedAs::HighWatermark);
        for _ in 0..10 {
            world.wait(1);
            world.fetch(&mut app, 1000, 1000);
        }
        let position = world.position();
        assert_eq!((position.runs.len(), position.runs[0].generations, position.assigned), (1, (1, 1), false));
    }
}

#[test]
fn a_tools_reset_shows_where_the_reader_before_committed_only_elsewhere() {
    for (leader_epoch, expected) in [(Some(0), vec![(Kind::CommitAhead, Severity::Warning)]), (None, vec![])] {
        let mut world = World::with_log(0..1000);
        let arrive = |world: &mut World, epoch: i32, stored: i64| {
            let app = world.app("billing");
            let other = App { topic: TopicRef::Name("refunds".into()), ..app.clone() };
            let (group, member, assigned) = (app.group.clone(), app.member(), Some(vec![app.row(()), other.row(())]));
            let membership = Membership { group, member, assigned, generation: Some(epoch), ..Membership::default() };
            world.observe(&app.coordinator, Observation::Membership(membership));
            world.tell_offset(&app, Some(stored));
            (app, other)
        };
        let (mut first, mut other) = arrive(&mut world, 5, 0);
        world.fetch(&mut first, 0, 100);
        world.tell_offset(&other, Some(0));
        world.fetch(&mut other, 0, 100);
        let committed = crate::model::Committed { leader_epoch, ..100.into() };
        let attempts = vec![other.row(Attempt { committed, answer: Some(ErrorCode(0)) })];
        let (group, member, requested_at) = (other.group.clone(), Some(other.member()), world.now);
        let (transaction, generation, retention) = Default::default();
        let commit = Commit { group, member, transaction, generation, retention, requested_at, attempts };
        world.observe(&other.coordinator, Observation::Commit(commit));
        world.leave(&first);
        world.wait(5);

        // Where readers commit no epochs, one that was not watched may have got this far.
        let (mut second, _) = arrive(&mut world, 7, 900);
        world.fetch(&mut second, 900, 1000);
        world.wait(5);
        assert_eq!(Vec::from_iter(world.kinds().into_iter().filter(|it| it.1 > Severity::Info)), expected);
        if !expected.is_empty() {
            assert_eq!(world.of_kind(Kind::CommitAhead).damage, damage([0..0, 0..900, 0..0, 0..0]));
        }
    }
}
