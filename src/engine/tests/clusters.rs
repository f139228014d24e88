use super::*;
use crate::model::Topic;
use crate::model::TopicId;

fn metadata(cluster_id: &str, topic_id: u8) -> Observation {
    let topics = vec![Topic { name: "orders".into(), id: TopicId([topic_id; 16]), partitions: 4 }];
    Observation::Metadata { cluster_id: Some(cluster_id.into()), topics }
}

fn link(path: &str, others: &[&str], is_complete: bool) -> Input {
    Input::SameCluster {
        path: path.into(),
        others: others.iter().map(|other| (*other).into()).collect(),
        is_complete: Some(is_complete),
    }
}

#[test]
fn two_clusters_with_the_same_names_stay_apart() {
    let mut world = World::with_log(0..1000);
    for (cluster, offset) in [("east", 100), ("west", 700)] {
        let [first, second] = [1, 2].map(|broker| format!("{cluster}-{broker}"));
        let mut app = App {
            coordinator: world.connect(&second, "b"),
            fetcher: world.connect(&first, "b"),
            ..world.app("billing")
        };
        world.observe(&app.fetcher, metadata(cluster, 1));
        world.step(link(&first, &[&first, &second], true));
        world.tell_offset(&app, Some(offset));
        world.fetch(&mut app, offset, 1000);
    }
    let positions: Vec<_> = world
        .all_positions()
        .into_iter()
        .map(|p| (p.cluster_id.unwrap(), p.committed_offset, p.fetch_offset))
        .collect();
    assert_eq!(positions, [("east".into(), Some(100), Some(100)), ("west".into(), Some(700), Some(700))]);
}

#[test]
fn an_unknown_path_joins_a_cluster_only_if_that_has_brokers_unaccounted_for() {
    for (is_complete, expected) in [(true, None), (false, Some("east"))] {
        let mut world = World::with_log(0..1000);
        let (bootstrap, app) = (world.connect("bootstrap", "b"), world.app("billing"));
        world.observe(&bootstrap, metadata("east", 1));
        world.step(link("bootstrap", &[], is_complete));
        world.commit(&app, 5);
        assert_eq!(world.position().cluster_id.as_deref(), expected);
    }
}

#[test]
fn a_topic_id_that_comes_before_its_name_is_named_later() {
    let mut world = World::with_log(400..1000);
    let mut app = App { topic: TopicRef::Id(TopicId([1; 16])), ..world.app("billing") };
    world.assign(&app, true);
    world.fetch(&mut app, 100, 0);
    assert_eq!((&world.incident().topic, world.incident().topic_id), (&None, Some(TopicId([1; 16]))));

    world.observe(&app.fetcher, metadata("east", 1));
    let position = world.position();
    assert_eq!((position.topic.as_deref(), position.assigned), (Some("orders"), true));
}

#[test]
fn the_bounds_of_a_deleted_topic_are_not_those_of_its_successor() {
    let mut world = World::with_log(400..1000);
    let mut app = world.member("billing", Some(500));
    world.observe(&app.fetcher, metadata("east", 1));
    world.fetch(&mut app, 500, 600);
    [2, 1].into_iter().for_each(|id| world.observe(&app.fetcher, metadata("east", id)));
    assert_eq!((world.position().log_start_offset, world.position().topic_id), (None, Some(TopicId([2; 16]))));
}

#[test]
fn a_commit_under_a_bare_topic_id_is_kept_when_the_name_comes() {
    let mut world = World::with_log(0..1000);
    let app = App { topic: TopicRef::Id(TopicId([1; 16])), ..world.app("billing") };
    world.commit(&app, 700);
    world.observe(&app.fetcher, metadata("east", 1));
    let position = world.position();
    assert_eq!((position.topic.as_deref(), position.committed_offset), (Some("orders"), Some(700)));
}

#[test]
fn a_commit_under_the_bare_id_of_a_topic_created_anew_is_kept() {
    let mut world = World::with_log(0..1000);
    let mut app = world.app("billing");
    world.observe(&app.fetcher, metadata("east", 1));
    world.commit(&app, 900);
    app.topic = TopicRef::Id(TopicId([2; 16]));
    world.commit(&app, 700);
    world.observe(&app.fetcher, metadata("east", 2));
    assert_eq!(world.position().committed_offset, Some(700));
}

/// A member whose path is not yet known to lead to `east`, which another path does.
fn member_on_a_second_path(world: &mut World, stored: i64) -> App {
    let app = App {
        coordinator: world.connect("second", "b"),
        fetcher: world.connect("second", "b"),
        ..world.app("billing")
    };
    world.assign(&app, true);
    world.tell_offset(&app, Some(stored));
    app
}

#[test]
fn an_idle_reader_stays_in_sight_when_its_path_joins_a_known_cluster() {
    let mut world = World::with_log(0..1000);
    let first = world.connect("first", "b");
    world.observe(&first, metadata("east", 1));
    let mut app = member_on_a_second_path(&mut world, 900);
    world.fetch(&mut app, 900, 1000);
    world.commit(&app, 1000);
    world.observe(&app.fetcher, metadata("east", 1));

    // Inside a session, only the answer names the partition.
    world.wait(2);
    world.answer(&mut app, 1000, world.now, world.served(1000, 1000));
    let position = world.position();
    assert_eq!((position.cluster_id.as_deref(), position.group.as_deref()), (Some("east"), Some("billing")));
    assert_eq!((position.assigned, position.fetch_offset, position.committed_offset), (true, Some(1000), Some(1000)));
    assert_eq!(world.kinds(), []);
}

#[test]
fn a_lower_offset_that_a_second_path_was_told_is_compared_with_the_commit() {
    let mut world = World::with_log(0..1000);
    let mut before = world.member("billing", Some(400));
    world.observe(&before.fetcher, metadata("east", 1));
    world.fetch(&mut before, 400, 500);
    world.commit(&before, 500);
    world.leave(&before);
    world.wait(100);
    let app = member_on_a_second_path(&mut world, 100);
    world.observe(&app.fetcher, metadata("east", 1));
    world.wait(2);
    assert_eq!((world.incident().kind, world.position().committed_offset), (Kind::CommitRewind, Some(100)));
}

#[test]
fn a_login_counts_after_its_path_has_joined_a_cluster_and_after_its_connection_has_closed() {
    let mut world = World::with_log(0..1000);
    for path in ["first", "second"] {
        let source = world.connect(path, "b");
        let (closed, named) = (Observation::Closed { by_client: true }, || metadata("east", 1));
        [Observation::Authenticating, named(), closed, named()].into_iter().for_each(|it| world.observe(&source, it));
    }
    let app = App { coordinator: world.connect("second", "b"), ..world.app("billing") };
    world.commit(&app, 5);
    [0, 31].into_iter().for_each(|seconds| world.wait(seconds));
    assert!(world.questions.last().unwrap().do_clients_authenticate);
}
