//! Past a limit the engine says so and goes on, and what has gone stale is dropped.

use super::*;
use crate::coverage::Coverage;
use crate::model::{Budget, Part, Topic, TopicId};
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
    let mut world = within(64, 400..1000);
    let noisy = world.app("noisy");
    assert!(matches!(fail_commits(&mut world, &noisy, 2_000), (500..1_000, true)));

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

fn within(mib: usize, log: std::ops::Range<i64>) -> World {
    World::with(Settings { budget: Budget::within(Some(mib << 20), false), ..Settings::default() }, log)
}

/// The `number`th observation of each way to fill the engine. Each takes some 50 kB of it.
const FLOODS: [fn(&World, &App, usize) -> Observation; 8] = [
    |world, app, number| Observation::Commit(commit_many(world, app, format!("g{number}").into(), 40, ErrorCode(0))),
    |world, app, number| {
        Observation::Commit(commit_many(world, app, format!("{number:01000}").into(), 20, ErrorCode(0)))
    },
    |world, app, number| Observation::Commit(commit_many(world, app, format!("g{number}").into(), 10, ErrorCode(12))),
    |world, app, number| {
        let transaction = Some(Transaction { id: number.to_string().into(), producer_id: 1, producer_epoch: 0 });
        Observation::Commit(Commit { transaction, ..commit_many(world, app, "one".into(), 300, ErrorCode(0)) })
    },
    |_, app, number| {
        let assigned = Some(Vec::from_iter((100..160).map(|partition| Row { partition, ..app.row(()) })));
        let (group, timeout) = (format!("g{number}").into(), Some(Duration::from_secs(600)));
        Observation::Membership(Membership { group, member: "m".into(), timeout, assigned, ..Membership::default() })
    },
    |world, app, number| {
        let offsets =
            (0..200).map(|index| Row { partition: 100 + 200 * number as i32 + index, ..app.row(None) }).collect();
        let (group, requested_at, unstable) = ("one".into(), world.now, Vec::new());
        Observation::OffsetsFetched(StoredOffsets { group, requested_at, names_partitions: true, offsets, unstable })
    },
    |_, _, number| {
        let topic =
            |id: usize| Topic { name: id.to_string().into(), id: TopicId((id as u128).to_be_bytes()), partitions: 1 };
        Observation::Metadata { cluster_id: None, topics: (120 * number..120 * (number + 1)).map(topic).collect() }
    },
    // In the name of the very group whose loss must be found.
    |world, app, number| {
        let mut commit = commit_many(world, app, "billing".into(), 40, ErrorCode(3));
        commit.attempts.iter_mut().for_each(|row| row.partition += 40 * number as i32);
        Observation::Commit(commit)
    },
];

#[test]
fn no_flood_outgrows_the_budget_or_hides_the_loss_of_a_stopped_group() {
    for (kind, has_many_names) in (0..FLOODS.len()).flat_map(|kind| [(kind, false), (kind, true)]) {
        let mut world = within(32, 0..1000);
        let mut app = world.member("billing", Some(0));
        world.fetch(&mut app, 0, 100);
        world.wait(1);
        world.commit(&app, 100);
        world.leave(&app);
        let mut flooder = world.app("flood");
        for number in 0..400 {
            let client_id = Some(if has_many_names { format!("flood-{number}").into() } else { "flood".into() });
            let (source, observation) = (flooder.coordinator.clone(), FLOODS[kind](&world, &flooder, number));
            world.step(Input::Observed { source, client_id, observation });
            if has_many_names {
                world.crash(&std::mem::replace(&mut flooder, app.clone()));
                flooder = world.app("flood");
            }
        }
        let bytes = world.engine.clusters.each().map(|it| it.bytes()).sum::<usize>() + world.engine.incidents.bytes();
        assert!(bytes <= Budget::within(Some(32 << 20), false).of(Part::Engine), "flood {kind}: {bytes}");
        assert!(world.blind.contains(&Reason::Limit) || (kind, has_many_names) == (5, true), "flood {kind}");

        world.wait(1);
        let mut next = world.member("billing", None);
        world.reset(&mut next, ListedAs::HighWatermark);
        world.wait(1);
        assert_eq!(world.of_kind(Kind::OffsetLost).damage.skipped, Range::new(100, 1000), "flood {kind}");
    }
}

#[test]
fn a_reader_that_was_let_go_of_goes_on_without_a_false_alarm() {
    let mut world = within(32, 0..1000);
    let mut app = world.member("billing", Some(0));
    world.fetch(&mut app, 0, 100);
    world.commit(&app, 100);
    for _ in 0..3 {
        // It holds far more than its share itself.
        let assigned = Some(Vec::from_iter((0..15_000).map(|partition| Row { partition, ..app.row(()) })));
        let member = Membership { group: app.group.clone(), member: app.member(), assigned, ..Membership::default() };
        world.observe(&app.coordinator, Observation::Membership(member));
    }
    (1..300).for_each(|number| world.observe(&app.coordinator, FLOODS[5](&world, &app, number)));
    world.wait(1);
    assert_eq!((world.all_positions(), world.blind.contains(&Reason::Limit)), (vec![], true));

    world.fetch(&mut app, 100, 300);
    world.commit(&app, 300);
    (0..3).for_each(|_| world.wait(1));
    assert_eq!((world.position().committed_offset, world.kinds()), (Some(300), vec![]));
}

/// The reader seeks back and commits 50. Unless that is seen, a new coordinator's 50 looks like a loss.
#[test]
fn what_a_full_queue_drops_raises_no_false_alarm() {
    for (passes_queue, expected) in [(true, vec![]), (false, vec![(Kind::OffsetLost, Severity::Critical)])] {
        let mut world = World::with_log(0..1000);
        let mut app = world.member("billing", Some(0));
        world.fetch(&mut app, 0, 1000);
        world.commit(&app, 600);

        let mut coverage = Coverage::new();
        coverage.budget = Budget::within(Some(32 << 20), false);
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
        let backlog = || {
            Observation::EpochsEnded(vec![
                Row::<()>::default().with(crate::conversation::EpochEnd { epoch: 0, end: 0 });
                1
            ])
        };
        while coverage.count(Reason::QueueFull) == 0 {
            sender.observe(world.now, &app.fetcher, &None, backlog(), &mut queue::Gap::Anything);
        }
        sender.observe(world.now, &app.coordinator, &None, Observation::Commit(commit), &mut queue::Gap::None);
        assert_eq!(coverage.count(Reason::QueueFull), 2);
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
        world.step(Input::Remembered {
            positions: (0..clusters).map(in_cluster).map(Into::into).collect(),
            incidents: Vec::new(),
        });
        assert_eq!((world.all_positions().len(), world.blind), (1_000, blind));
    }
}
