//! What became of each offset, and what it takes to prove a hole.

use ListedAs::HighWatermark as Latest;

use super::*;
use crate::conversation::Rebalance;
use crate::engine::Status::{self, *};
use crate::model::Committed;

/// The group's only member, which has joined in `generation` and reads from its stored offset up to `until`.
fn read(world: &mut World, generation: i32, stored: i64, until: i64) -> App {
    let mut app = world.app("billing");
    let (group, member, rebalance) =
        (app.group.clone(), app.member(), Rebalance::Joined { is_eager: true, members: 1 });
    let joined =
        Membership { group, member, generation: Some(generation), rebalance: Some(rebalance), ..Membership::default() };
    world.observe(&app.coordinator, Observation::Membership(joined));
    world.assign(&app, true);
    world.tell_offset(&app, Some(stored));
    world.fetch(&mut app, stored, until);
    world.commit(&app, until);
    world.wait(1);
    app
}

fn ranges(world: &mut World) -> Vec<(i64, i64, Status)> {
    world.position().ranges.iter().map(|span| (span.from, span.to, span.status)).collect()
}

fn alarms(world: &World) -> Vec<(Kind, Option<Range>)> {
    let alarms = world.incidents.iter().filter(|incident| incident.severity > Severity::Info);
    alarms.map(|incident| (incident.kind, incident.damage.skipped)).collect()
}

fn probe(world: &mut World, app: &App, offset: i64) {
    let commits = vec![(app.group.clone(), vec![app.row(Some(Committed::from(offset)))])];
    world.step(Input::Probed(Box::new(Answers {
        path: "path".into(),
        requested_at: world.now,
        commits,
        ..Answers::default()
    })));
    world.wait(1);
}

#[test]
fn a_healthy_group_has_one_range_however_often_it_restarts() {
    let mut world = World::with_log(0..1000);
    for restart in 0..100 {
        let app = read(&mut world, 1 + 2 * restart, 10 * i64::from(restart), 10 * i64::from(restart + 1));
        world.leave(&app);
    }
    assert_eq!((ranges(&mut world), world.kinds()), (vec![(0, 1000, Consumed)], vec![]));
}

#[test]
fn an_offset_that_moved_on_is_a_hole_only_if_no_member_came_between() {
    for (generation, status, expected) in
        [(3, Skipped, vec![(Kind::CommitAhead, Range::new(200, 500))]), (5, Unwatched, vec![])]
    {
        let mut world = World::with_log(0..1000);
        let first = read(&mut world, 1, 0, 200);
        world.leave(&first);
        read(&mut world, generation, 500, 600);
        assert_eq!(ranges(&mut world), [(0, 200, Consumed), (200, 500, status), (500, 600, Consumed)]);
        assert_eq!(alarms(&world), expected);
    }
}

#[test]
fn a_reset_that_the_probe_saw_days_before_the_next_reader_is_still_proven() {
    let mut world = World::with_log(0..1000);
    let first = read(&mut world, 1, 0, 200);
    world.leave(&first);
    for offset in [200, 500, 500] {
        world.wait(86_400);
        probe(&mut world, &first, offset);
    }
    read(&mut world, 3, 500, 600);
    assert_eq!(alarms(&world), [(Kind::CommitAhead, Range::new(200, 500))]);
}

#[test]
fn a_commit_that_could_not_be_read_leaves_its_range_unwatched() {
    let mut world = World::with_log(0..1000);
    let first = read(&mut world, 1, 0, 200);
    world.step(Input::Gap { source: first.coordinator.clone(), client_id: None, is_routine: false });
    world.leave(&first);
    read(&mut world, 3, 500, 600);
    assert_eq!(ranges(&mut world), [(0, 200, Consumed), (200, 500, Unwatched), (500, 600, Consumed)]);
    assert_eq!(alarms(&world), []);
}

#[test]
fn a_gap_on_one_connection_hides_no_loss_on_another() {
    let mut world = World::with_log(0..1000);
    let first = read(&mut world, 1, 0, 200);
    world.leave(&first);
    let other = world.connect("path", "kafka-1:9092");
    world.step(Input::Gap { source: other, client_id: Some("other".into()), is_routine: false });
    let mut next = world.member("billing", None);
    world.reset(&mut next, Latest);
    world.wait(1);
    assert_eq!(alarms(&world), [(Kind::OffsetLost, Range::new(200, 1000))]);
}

#[test]
fn a_rewind_fills_a_hole() {
    let mut world = World::with_log(0..1000);
    for (generation, stored, until) in [(1, 0, 200), (3, 500, 600), (5, 200, 700)] {
        let app = read(&mut world, generation, stored, until);
        world.leave(&app);
    }
    assert_eq!(ranges(&mut world), [(0, 700, Consumed)]);
}
