use super::*;

fn reader() -> (World, App) {
    let mut world = World::with_log(0..1000);
    let mut app = world.member("billing", Some(100));
    world.fetch(&mut app, 100, 1000);
    (world, app)
}

#[test]
fn the_error_decides_between_info_and_warning() {
    let passing = [7, 14, 15, 16, 22, 25, 27, 113].map(|code| (Some(code), true, Severity::Info));
    let lasting = [3, 12, 28, 29, 30, 69, 82, 100, 9999].map(|code| (Some(code), true, Severity::Warning));
    let others = [(None, true, Severity::Info), (Some(25), false, Severity::Warning)];
    for (error, as_member, severity) in passing.into_iter().chain(lasting).chain(others) {
        let (mut world, app) = reader();
        world.attempt(&app, 600, error, as_member);
        let incident = world.incident();
        assert_eq!((incident.severity, incident.damage), (severity, damage([0..0, 0..0, 0..0, 100..600])), "{error:?}");
        assert_eq!(world.position().committed_offset, Some(100));
    }
}

#[test]
fn an_acknowledgement_that_meets_a_change_of_leader_is_a_note() {
    use crate::conversation::{ShareExchange, Shared};
    let passing = [3, 5, 6, 74, 100, 122, 123, 124].map(|code| (code, Severity::Info, "session_lost"));
    for (code, severity, cause) in passing.into_iter().chain([(29, Severity::Warning, "not_authorized")]) {
        let mut world = World::with_log(0..1000);
        let (app, acknowledged) = (world.app("billing"), vec![(0..10, crate::wire::share::Acknowledged::Accept)]);
        let partitions = vec![app.row(Shared { acknowledged, answer: Some(ErrorCode(code)), acquired: Vec::new() })];
        let exchange = ShareExchange { group: app.group.clone(), is_last: false, lock: Duration::ZERO, partitions };
        world.observe(&app.fetcher, Observation::Shared(exchange));
        assert_eq!((world.incident().severity, &*world.incident().cause), (severity, cause), "{code}");
    }
}

#[test]
fn it_turns_critical_only_on_another_failure_past_the_threshold() {
    let (mut world, app) = reader();
    world.attempt(&app, 600, Some(16), true);
    world.wait(29);
    world.attempt(&app, 600, Some(14), true);
    world.wait(10);
    assert_eq!(world.incident().severity, Severity::Info);
    world.attempt(&app, 700, Some(15), true);
    assert_eq!((world.incident().severity, world.incident().count), (Severity::Critical, 3));
    assert_eq!(world.counts.iter().filter(|(counter, _)| matches!(counter, Counter::Incidents(..))).count(), 2);
}

#[test]
fn it_ends_with_a_success_a_revocation_or_the_member() {
    let endings: [fn(&mut World, &App); 4] = [
        |world, app| world.commit(app, 600),
        |world, app| world.assign(app, false),
        |world, app| world.leave(app),
        |world, _| world.wait(46),
    ];
    for end in endings {
        let (mut world, app) = reader();
        world.attempt(&app, 600, Some(12), true);
        end(&mut world, &app);
        assert_eq!(world.incident().state, State::Resolved);
    }
}

#[test]
fn an_outsider_beside_healthy_members_does_not_flap() {
    let (mut world, member) = reader();
    let outsider = world.app("billing");
    for offset in 200..210 {
        world.attempt(&outsider, 1000, Some(25), false);
        world.commit(&member, offset);
        world.wait(5);
    }
    let summary: Vec<_> =
        world.incidents.iter().map(|incident| (incident.state, incident.severity, incident.count)).collect();
    assert_eq!(summary, [(State::Resolved, Severity::Warning, 1), (State::Open, Severity::Critical, 10)]);
    world.wait(600);
    assert_eq!(world.incidents[1].state, State::Resolved);
}

#[test]
fn rebalances_never_push_a_warning_off_the_list() {
    let (mut world, app) = reader();
    for error in std::iter::once(12).chain([27; 2_100]) {
        world.attempt(&app, 600, Some(error), true);
        world.commit(&app, 600);
    }
    assert_eq!((world.incidents.len(), world.incidents[0].severity), (2_001, Severity::Warning));
}
