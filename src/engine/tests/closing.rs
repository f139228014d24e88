//! A loss that has missed records closes for a reason, and never by its age alone.

use super::*;

const DAY: u64 = 86_400;

/// The group had got to `commit`, the log now holds 400 to 1000, and its reader goes on at the end.
fn skipping(settings: Settings, commit: i64) -> (World, App) {
    let mut world = World::with(settings, 400..1000);
    let mut app = world.member("billing", Some(commit));
    world.fetch(&mut app, commit, commit);
    world.reset(&mut app, ListedAs::HighWatermark);
    world.log.end = 1100;
    world.fetch(&mut app, 1000, 1100);
    world.commit(&app, 1100);
    world.wait(1);
    (world, app)
}

/// Nothing was deleted unread: its offset vanished at 400.
fn skipping_only() -> (World, App) {
    let mut world = World::with_log(0..1000);
    let mut first = world.member("billing", Some(0));
    world.fetch(&mut first, 0, 400);
    world.commit(&first, 400);
    world.leave(&first);
    let mut app = world.member("billing", None);
    world.reset(&mut app, ListedAs::HighWatermark);
    world.commit(&app, 1000);
    world.wait(1);
    world.wait(1);
    (world, app)
}

impl World {
    fn loss(&self) -> Arc<Incident> {
        self.incidents.iter().find(|it| it.severity > Severity::Info).unwrap().clone()
    }

    fn copied(&self, from: i64, to: i64) -> Arc<Recovery> {
        let target = Target { topic: "retry".into(), partition: 3, topic_id: None, offset: Some(50) };
        let copies = vec![Copied { at: self.now.wall(), range: Range::new(from, to).unwrap(), target }];
        Arc::new(Recovery { place: Place::of_incident(&self.loss()), copies, ..Recovery::default() })
    }

    fn accepted(&self) -> Arc<Recovery> {
        Arc::new(Recovery::accepting(&self.loss(), "test data".into(), self.now.wall()))
    }

    fn learn(&mut self, recovery: Arc<Recovery>) -> Option<Outcome> {
        self.step(Input::Recovered(vec![recovery]));
        self.loss().outcome
    }

    fn statuses(&mut self) -> Vec<(i64, Status)> {
        self.position().ranges.iter().map(|span| (span.from, span.status)).collect()
    }
}

#[test]
fn it_stays_open_for_good_unless_it_is_given_a_time_and_then_it_only_expires() {
    let hour = Some(Duration::from_secs(3600));
    for (missed_open_for, outcome) in [(None, None), (hour, Some(Outcome::Expired))] {
        let (mut world, app) = skipping(Settings { missed_open_for, ..Settings::default() }, 100);
        world.leave(&app);
        (0..30).for_each(|_| world.wait(DAY));
        assert_eq!((world.loss().outcome, world.loss().state == State::Open), (outcome, outcome.is_none()));
    }
}

#[test]
fn copies_in_any_order_and_any_number_of_times_recover_it() {
    for order in [[0, 1, 2, 1], [2, 2, 0, 1]] {
        let (mut world, _) = skipping_only();
        let copies = [world.copied(400, 500), world.copied(400, 700), world.copied(700, 1000)];
        assert_eq!(world.learn(copies[order[0]].clone()), None);
        order[1..].iter().for_each(|index| _ = world.learn(copies[*index].clone()));
        let loss = world.loss();
        assert_eq!((loss.outcome, loss.outcome_at), (Some(Outcome::Recovered), Some(copies[0].copies[0].at)));
        assert_eq!((loss.damage.skipped, &loss.remedies[..]), (Range::new(400, 1000), &[][..]));
        assert!(!loss.advice.contains("replay"), "{}", loss.advice);
        assert_eq!(world.statuses(), [(0, Status::Consumed), (400, Status::Recovered)]);
        assert_eq!(world.counts[&Counter::RecoveredOffsets], 600);
        assert_eq!(world.counts[&Counter::Closed(Kind::OffsetLost, Outcome::Recovered)], 1);
    }
}

#[test]
fn what_was_deleted_keeps_it_open_until_it_is_accepted_and_a_restart_changes_neither() {
    let (mut world, _) = skipping(Settings::default(), 100);
    let (copied, accepted) = (world.copied(400, 1000), world.accepted());
    assert_eq!(world.learn(copied.clone()), None);
    assert!(world.loss().advice.contains("offsetwatch accept"));

    let restart = |loss: &Incident, facts| {
        let mut next = World::with_log(0..0);
        next.step(Input::Recovered(facts));
        next.step(Input::remembered(Vec::new(), vec![loss.clone()]));
        next.wait(30 * DAY);
        Incident::clone(&next.loss())
    };
    assert_eq!(restart(&world.loss(), vec![copied.clone()]), *world.loss());
    let before = world.loss();
    assert_eq!(world.learn(accepted.clone()), Some(Outcome::Accepted));
    assert_eq!(world.loss().outcome_reason.as_deref(), Some("test data"));
    assert_eq!(restart(&world.loss(), Vec::new()), *world.loss());
    assert_eq!(restart(&before, vec![accepted, copied]), *world.loss());
}

#[test]
fn a_loss_that_grows_past_its_acceptance_opens_again() {
    let mut world = World::with_log(400..1000);
    for (end, outcome) in [(1000, Some(Outcome::Accepted)), (1000, Some(Outcome::Accepted)), (1200, None)] {
        world.log.end = end;
        let mut app = world.member("billing", Some(100));
        world.fetch(&mut app, 100, 100);
        world.reset(&mut app, ListedAs::HighWatermark);
        world.leave(&app);
        if world.loss().count == 1 {
            world.learn(world.accepted());
        }
        world.wait(1);
        assert_eq!(world.of_kind(Kind::OffsetOutOfRange).outcome, outcome);
    }
}

#[test]
fn a_rewind_recovers_it_once_the_group_has_committed_past_the_hole_and_pages_nobody() {
    let (mut world, app) = skipping_only();
    world.leave(&app);
    let tool = world.app("billing");
    world.attempt(&tool, 400, Some(0), false);
    let mut app = world.member("billing", Some(400));
    world.fetch(&mut app, 400, 1000);
    for (commit, outcome) in [(700, None), (1000, Some(Outcome::Recovered))] {
        world.commit(&app, commit);
        world.wait(1);
        assert_eq!((world.loss().outcome, &world.loss().recovered[..]), (outcome, Range::new(400, commit).as_slice()));
    }
    assert_eq!(world.incidents.iter().filter(|it| it.severity > Severity::Info).count(), 1);

    // A process that saw only the loss comes to the same.
    let (mut other, _) = skipping_only();
    assert_eq!(other.learn(world.rereads[0].clone()), Some(Outcome::Recovered));
    assert_eq!(other.statuses(), [(0, Status::Consumed)]);
}

#[test]
fn advice_follows_retention_long_after_the_loss() {
    let (mut world, mut app) = skipping(Settings::default(), 100);
    (0..3).for_each(|_| world.wait(DAY));
    world.log.start = 600;
    world.fetch(&mut app, 1100, 1100);
    world.wait(1);
    let loss = world.loss();
    assert_eq!((loss.deleted_since, loss.recoverable()), (Range::new(400, 600), Vec::from_iter(Range::new(600, 1000))));
    assert!(!loss.summary.contains("still in the log") && loss.advice.contains("--to-offset 600"), "{loss:#?}");
}

#[test]
fn a_group_that_first_starts_past_copies_has_a_loss_unless_another_had_read_them() {
    for (has_been_read, severity) in [(false, Severity::Warning), (true, Severity::Info)] {
        let (mut world, _) = skipping_only();
        world.learn(world.copied(400, 1000));
        world.log = 0..650;
        let start = |world: &mut World, group, at| {
            let mut app = App { topic: TopicRef::Name("retry".into()), ..world.app(group) };
            world.assign(&app, true);
            world.tell_offset(&app, None);
            world.reset(&mut app, at);
            world.commit(&app, 650);
            world.wait(1);
        };
        if has_been_read {
            start(&mut world, "repair", ListedAs::LogStart);
        }
        start(&mut world, "late", ListedAs::HighWatermark);
        let late = world.incidents.iter().find(|it| it.group.as_deref() == Some("late")).unwrap();
        assert_eq!(late.severity, severity);
        if !has_been_read {
            assert_eq!((&*late.cause, late.damage.skipped), ("past_copies", Range::new(50, 650)));
        }
    }
}

#[test]
fn losses_that_nobody_closes_give_way_to_a_new_one() {
    let (mut world, _) = skipping(Settings::default(), 100);
    let (model, mut engine) = (world.loss(), Engine::new(Settings::default()));
    let old = (0..40_000).map(|partition| Incident {
        id: format!("old-{partition}").into(),
        group: Some(format!("g{:06}", partition % 4_000).into()),
        partition: 10 + partition,
        first_seen: model.first_seen - Duration::from_secs(DAY - partition as u64),
        evidence: Vec::new(),
        ..Incident::clone(&model)
    });
    let events = engine.step(world.now, Input::remembered(Vec::new(), old.collect()));
    let is_open = |it: &&Arc<Incident>| it.state == State::Open;
    let remembered =
        events.iter().filter_map(|it| if let Event::Incident { incident, .. } = it { Some(incident) } else { None });
    let open = Vec::from_iter(remembered.filter(is_open).map(|it| it.partition));
    let oldest = *open.iter().min().unwrap();
    assert!(open.len() > 10_000 && oldest + open.len() as i32 == 40_010, "{} from {oldest}", open.len());
    (world.engine, world.incidents) = (engine, Vec::new());
    let mut app = world.member("billing", Some(100));
    world.fetch(&mut app, 100, 100);
    world.reset(&mut app, ListedAs::HighWatermark);
    let mut newcomer = world.member("audit", None);
    world.reset(&mut newcomer, ListedAs::HighWatermark);
    world.wait(1);
    let listed = Vec::from_iter(world.incidents.iter().map(|it| (it.partition, it.severity, it.outcome)));
    assert_eq!(listed, [(3, Severity::Critical, None), (3, Severity::Info, None)]);
}
