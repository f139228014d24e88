use ListedAs::HighWatermark as Latest;

use super::*;
use crate::model::TopicId;

/// It has committed 600 of 1000, and left.
fn stopped() -> World {
    let mut world = World::with_log(0..1000);
    let mut app = world.member("billing", Some(0));
    world.fetch(&mut app, 0, 600);
    world.commit(&app, 600);
    world.leave(&app);
    world
}

/// The answer to a question that did not ask for stable offsets.
fn tell_unstable(world: &mut World, app: &App, offset: i64) {
    let (group, requested_at, offsets) = (app.group.clone(), world.now, vec![app.row(Some(offset.into()))]);
    let told = StoredOffsets { group, requested_at, names_partitions: true, unstable: Vec::new(), offsets };
    world.observe(&app.coordinator, Observation::OffsetsFetched(told));
}

#[test]
fn a_new_coordinators_old_answer_is_a_loss_only_if_a_reader_starts_from_it() {
    let mut world = stopped();
    let tool = world.app("billing");
    tell_unstable(&mut world, &tool, 599);
    world.wait(5);
    assert_eq!((world.kinds(), world.position().committed_offset), (vec![], Some(600)));

    let mut app = App { coordinator: world.connect("path", "kafka-2:9092"), ..world.app("billing") };
    world.assign(&app, true);
    tell_unstable(&mut world, &app, 500);
    world.fetch(&mut app, 500, 1000);
    world.wait(1);
    assert_eq!(world.of_kind(Kind::OffsetLost).damage, damage([0..0, 0..0, 500..600, 0..0]));
}

#[test]
fn a_commit_of_the_reset_position_before_any_fetch_does_not_hide_the_skip() {
    let mut world = stopped();
    let mut app = world.member("billing", None);
    world.list(&app, Latest);
    world.commit(&app, 1000);
    world.fetch(&mut app, 1000, 1000);
    world.wait(1);
    assert_eq!(world.incident().damage, damage([0..0, 600..1000, 0..0, 0..0]));
}

#[test]
fn each_restart_before_a_commit_widens_the_one_incident() {
    let mut world = stopped();
    for end in [600, 1000, 1200] {
        world.log.end = end;
        let mut app = world.member("billing", None);
        world.reset(&mut app, Latest);
        world.wait(1);
        world.leave(&app);
    }
    assert_eq!((world.incident().count, world.incident().damage), (3, damage([0..0, 600..1200, 0..0, 0..0])));
}

#[test]
fn what_an_earlier_run_knew_is_missed_like_anything_else() {
    let remembered = Position { cluster_id: Some("east".into()), ..stopped().position() };
    let mut world = World::with_log(0..1000);
    world.step(Input::Remembered { positions: vec![remembered.into()], incidents: Vec::new() });
    let source = world.connect("path", "kafka-1:9092");
    world.observe(&source, Observation::Metadata { cluster_id: Some("east".into()), topics: Vec::new() });
    let mut app = world.member("billing", None);
    world.reset(&mut app, Latest);
    world.wait(1);
    assert_eq!(world.of_kind(Kind::OffsetLost).damage, damage([0..0, 600..1000, 0..0, 0..0]));
}

#[test]
fn of_remembered_positions_only_those_in_the_latest_topic_of_a_name_count() {
    let known = Position { cluster_id: Some("east".into()), fetched_at: None, ..stopped().position() };
    let in_topic = |id: u8| Position {
        group: Some(format!("group-{id}").into()),
        topic_id: Some(TopicId([id; 16])),
        committed_at: jiff::Timestamp::from_second(1_799_999_000 + i64::from(id)).ok(),
        ..known.clone()
    };
    for order in [[1, 2], [2, 1]] {
        let mut world = World::with_log(0..1000);
        world.step(Input::Remembered { positions: order.map(in_topic).map(Into::into).into(), incidents: Vec::new() });
        assert_eq!((world.kinds(), world.position().group), (vec![], Some("group-2".into())));
    }
}

#[test]
fn a_lower_member_epoch_shows_a_lost_group_only_if_it_is_far_behind() {
    for (later_epoch, is_lost) in [(19, false), (3, true)] {
        let mut world = World::with_log(0..1000);
        for (epoch, from, to) in [(20, 500, 600), (later_epoch, 500, 550)] {
            let mut app = world.app("billing");
            let (group, member, assigned) = (app.group.clone(), app.member(), Some(vec![app.row(())]));
            let membership = Membership { group, member, assigned, generation: Some(epoch), ..Membership::default() };
            world.observe(&app.coordinator, Observation::Membership(membership));
            world.tell_offset(&app, Some(from));
            world.fetch(&mut app, from, to);
            world.commit(&app, to);
            world.leave(&app);
        }
        world.wait(5);
        assert_eq!(world.kinds().contains(&(Kind::OffsetLost, Severity::Critical)), is_lost, "{:?}", world.kinds());
    }
}
