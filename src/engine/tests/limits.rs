//! Past a limit the engine says so and goes on, and what has gone stale is dropped.

use super::*;
use crate::coverage::Coverage;
use crate::model::{Topic, TopicId};
use crate::queue;
use crate::wire::transaction::Transaction;

/// By no member, on `count` partitions that nobody reads.
fn commit_many(world: &World, app: &App, group: Name, count: i32, answer: ErrorCode) -> Commit {
    let attempt = app.row(Attempt { committed: 5.into(), answer: Some(answer) });
    let attempts = (100..100 + count).map(|partition| Row { partition, ..attempt.clone() }).collect();
    Commit {
        group,
        member: None,
        transaction: None,
        generation: None,
        retention: None,
        requested_at: world.now,
        attempts,
    }
}

/// Refused commits of `count` partitions. Gives the incidents that they open, and whether any was left out.
fn fail_commits(world: &mut World, app: &App, count: i32) -> (usize, bool) {
    let commit = commit_many(world, app, app.group.clone(), count, ErrorCode(12));
    let input =
        Input::Observed { source: app.coordinator.clone(), client_id: None, observation: Observation::Commit(commit) };
    let events = world.engine.step(world.now, input);
    let opened = events.iter().filter(|event| matches!(event, Event::Incident { .. })).count();
    (opened, events.iter().any(|event| matches!(event, Event::Blind(spot) if spot.reason == Reason::Limit)))
}

#[test]
fn a_storm_of_warnings_keeps_out_no_loss() {
    let mut world = World::with_log(400..1000);
    let noisy = world.app("noisy");
    assert_eq!(fail_commits(&mut world, &noisy, 20_001), (15_000, true));

    let mut app = world.member("billing", Some(100));
    world.fetch(&mut app, 100, 1000);
    assert_eq!(world.kinds(), [(Kind::OffsetOutOfRange, Severity::Critical)]);
}

#[test]
fn a_flood_of_groups_leaves_a_loss_open_and_is_gone_with_its_history() {
    let mut world = World::with_log(400..1000);
    let mut app = world.member("billing", Some(100));
    world.fetch(&mut app, 100, 1000);
    world.reset(&mut app, ListedAs::HighWatermark);
    world.leave(&app);
    for number in 0..1_100 {
        let brief = world.app(&format!("brief-{number}"));
        world.attempt(&brief, 500, Some(0), false);
        world.crash(&brief);
    }
    assert!(world.blind.contains(&Reason::Limit));
    assert!(world.all_positions().len() <= 1_001);
    assert_eq!(
        (world.incident().state, world.incident().damage),
        (State::Open, damage([100..400, 400..1000, 0..0, 0..0]))
    );

    let accepted = Recovery::accepting(world.incident(), "test data".into(), world.now.wall());
    world.step(Input::Recovered(vec![accepted.into()]));
    [25 * 3600, 1, 14 * 86_400].into_iter().for_each(|seconds| world.wait(seconds));
    assert_eq!((world.all_positions(), world.incident().state), (vec![], State::Resolved));
}

#[test]
fn members_beyond_the_limit_are_left_out_until_others_fall_silent() {
    let mut world = World::with_log(0..1000);
    let source = world.connect("path", "kafka-1:9092");
    for number in 0..=100_000 {
        let timeout = Some(Duration::from_secs(600));
        let member =
            Membership { group: "crowd".into(), member: number.to_string().into(), timeout, ..Membership::default() };
        world.observe(&source, Observation::Membership(member));
    }
    assert_eq!(world.blind, [Reason::Limit]);

    world.wait(601);
    world.member("billing", Some(100));
    assert!(world.position().assigned);
}

#[test]
fn coordinators_beyond_the_limit_are_not_followed_until_others_fall_silent() {
    let mut world = World::with_log(0..1000);
    let (first, second) = (world.connect("path", "kafka-1:9092"), world.connect("path", "kafka-2:9092"));
    let hear = |world: &mut World, source, group: usize| {
        let member = Membership { group: group.to_string().into(), member: "only".into(), ..Membership::default() };
        world.observe(source, Observation::Membership(member));
    };
    let changes_after_a_move = |world: &mut World, group| {
        hear(world, &first, group);
        hear(world, &second, group);
        world.counts.remove(&Counter::CoordinatorChanges)
    };
    (0..20_000).for_each(|group| hear(&mut world, &first, group));
    assert_eq!((changes_after_a_move(&mut world, 0), &world.blind[..]), (Some(1), &[][..]));
    assert_eq!((changes_after_a_move(&mut world, 20_000), &world.blind[..]), (None, &[Reason::Limit; 2][..]));

    world.wait(3601);
    assert_eq!(changes_after_a_move(&mut world, 20_000), Some(1));
}

#[test]
fn offsets_in_transactions_beyond_the_limit_go_unseen_until_others_time_out() {
    let mut world = World::with_log(0..1000);
    let app = world.member("billing", Some(100));
    let offer = |world: &mut World, id: &str, partitions: std::ops::Range<i32>| {
        let transaction = Transaction { id: id.into(), producer_id: 1, producer_epoch: 0 };
        let attempt = app.row(Attempt { committed: 500.into(), answer: Some(ErrorCode(0)) });
        let commit = Commit {
            group: app.group.clone(),
            member: Some(app.member()),
            transaction: Some(transaction.clone()),
            generation: None,
            retention: None,
            requested_at: world.now,
            attempts: partitions.map(|partition| Row { partition, ..attempt.clone() }).collect(),
        };
        world.observe(&app.coordinator, Observation::Commit(commit));
        transaction
    };
    let offset_after_a_transaction = |world: &mut World| {
        let transaction = offer(world, "brief", 3..4);
        world.observe(&app.coordinator, Observation::TransactionEnded { transaction, is_committed: true });
        world.position().committed_offset
    };
    offer(&mut world, "hanging", 0..200_000);
    assert_eq!(world.blind, []);
    assert_eq!((offset_after_a_transaction(&mut world), &world.blind[..]), (Some(100), &[Reason::Limit][..]));

    world.wait(901);
    assert_eq!(offset_after_a_transaction(&mut world), Some(500));
}

#[test]
fn topic_ids_beyond_the_limit_give_way_to_those_that_are_read() {
    let mut world = World::with_log(0..1000);
    let id = |number: u128| TopicId(number.to_be_bytes());
    let topic = |name: &str, number| Topic { name: name.into(), id: id(number), partitions: 4 };
    let app = world.member("billing", Some(100));
    let unread = (2..=200_000).map(|number| topic(&number.to_string(), number));
    for topics in [vec![topic("orders", 1)], unread.collect(), vec![topic("late", 200_001)]] {
        world.observe(&app.fetcher, Observation::Metadata { cluster_id: None, topics });
    }
    assert_eq!(world.blind, [Reason::Limit]);
    assert_eq!(world.position().topic_id, Some(id(1)));
}

/// The reader seeks back and commits 50. Unless that is seen, a new coordinator's 50 looks like a loss.
#[test]
fn what_a_full_queue_drops_raises_no_false_alarm() {
    for (passes_queue, expected) in [(true, vec![]), (false, vec![(Kind::OffsetLost, Severity::Critical)])] {
        let mut world = World::with_log(0..1000);
        let mut app = world.member("billing", Some(0));
        world.fetch(&mut app, 0, 1000);
        world.commit(&app, 600);

        let coverage = Coverage::new();
        let (sender, receiver) = queue::channel(coverage.clone());
        let attempts = vec![app.row(Attempt { committed: 50.into(), answer: Some(ErrorCode(0)) })];
        let commit = Commit {
            group: app.group.clone(),
            member: Some(app.member()),
            transaction: None,
            generation: None,
            retention: None,
            requested_at: world.now,
            attempts,
        };
        let backlog = Observation::EpochsEnded(vec![
            Row::<()>::default()
                .with(crate::conversation::EpochEnd { epoch: 0, end: 0 });
            200_000
        ]);
        for observation in [backlog, Observation::Commit(commit)] {
            sender.observe(world.now, &app.coordinator, &None, observation, &mut queue::Gap::None);
        }
        assert_eq!(coverage.count(Reason::QueueFull), 1);
        while let Some((_, input)) = receiver.next().ok().filter(|_| passes_queue) {
            world.step(input);
        }

        world.leave(&app);
        let mut next = App { coordinator: world.connect("path", "kafka-2:9092"), ..world.app("billing") };
        world.assign(&next, true);
        world.tell_offset(&next, Some(50));
        world.fetch(&mut next, 50, 1000);
        (0..5).for_each(|_| world.wait(1));
        assert_eq!(
            Vec::from_iter(world.kinds().into_iter().filter(|(_, severity)| *severity > Severity::Info)),
            expected
        );
    }
}

#[test]
fn the_probe_spares_commits_that_a_connected_client_keeps_fresh() {
    let interval = Duration::from_secs(30);
    let mut world = World::with(Settings { probe_interval: interval, ..Settings::default() }, 0..10);
    let mut apps = ["running", "gone", "silent"].map(|group| world.app(group));
    for (app, end) in apps.iter_mut().zip(1..) {
        world.fetch(app, 0, end);
        world.attempt(app, end, Some(0), false);
    }
    world.wait(0);
    world.wait(interval.as_secs() - 1);
    world.attempt(&apps[0], 1, Some(0), false);
    world.attempt(&apps[1], 2, Some(0), false);
    world.crash(&apps[1]);
    world.wait(1);
    assert_eq!(Vec::from_iter(world.questions.last().unwrap().commits.keys()), ["gone", "silent"]);
}

#[test]
fn past_the_limit_on_positions_idle_ones_go_and_a_loss_is_still_found() {
    let mut world = World::with(Settings { max_positions: 10_001, ..Settings::default() }, 0..1000);
    let mut app = world.member("billing", Some(100));
    for number in 0..10 {
        let commit = commit_many(&world, &app, format!("idle-{number}").into(), 1_000, ErrorCode(0));
        world.observe(&app.coordinator, Observation::Commit(commit));
    }
    assert_eq!(world.blind, []);

    world.fetch(&mut app, 100, 1000);
    let one_more = world.app("one-more");
    world.attempt(&one_more, 5, Some(0), false);
    world.leave(&app);
    (0..3).for_each(|_| world.wait(1));
    assert_eq!((world.all_positions().len(), &world.blind[..]), (9_001, &[Reason::Limit][..]));

    world.log.start = 1000;
    let mut next = world.member("billing", None);
    world.reset(&mut next, ListedAs::HighWatermark);
    world.wait(1);
    assert_eq!(world.of_kind(Kind::OffsetLost).damage.deleted, Range::new(100, 1000));
}

#[test]
fn past_the_limit_on_broker_addresses_a_cluster_is_recognised_again() {
    let mut world = World::with_log(0..1000);
    let metadata = || Observation::Metadata { cluster_id: Some("east".into()), topics: Vec::new() };
    let app = world.member("billing", Some(100));
    world.observe(&app.coordinator, metadata());
    let link = |others: std::ops::Range<u32>| Input::SameCluster {
        path: "path".into(),
        others: others.map(|number| number.to_string().into()).collect(),
        is_complete: None,
    };
    world.step(link(1..10_000));
    assert_eq!(world.blind, []);
    world.step(link(10_000..10_001));
    assert_eq!(world.blind, [Reason::Limit]);

    world.commit(&app, 500);
    world.observe(&app.coordinator, metadata());
    let position = world.position();
    assert_eq!((position.cluster_id.as_deref(), position.committed_offset), (Some("east"), Some(500)));
}

#[test]
fn clusters_beyond_the_limit_are_not_remembered() {
    let mut earlier = World::with_log(0..1000);
    earlier.member("billing", Some(100));
    let stored = earlier.position();
    for (clusters, blind) in [(1_000, vec![]), (1_001, vec![Reason::Limit])] {
        let mut world = World::with_log(0..1000);
        let in_cluster = |number: u32| Position { cluster_id: Some(number.to_string().into()), ..stored.clone() };
        world.step(Input::Remembered { positions: (0..clusters).map(in_cluster).collect(), incidents: Vec::new() });
        assert_eq!((world.all_positions().len(), world.blind), (1_000, blind));
    }
}
