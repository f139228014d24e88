use ListedAs::{HighWatermark as Latest, LogStart as Earliest};

use super::*;

/// Its commit, 100, has been refused by a log of 400 to 1000.
fn overtaken() -> (World, App) {
    let mut world = World::with_log(400..1000);
    let mut app = world.member("billing", Some(100));
    world.fetch(&mut app, 100, 0);
    (world, app)
}

#[test]
fn it_opens_at_the_refusal_and_the_damage_follows() {
    let (mut world, mut app) = overtaken();
    assert_eq!((&*world.incident().cause, world.incident().severity), ("unknown", Severity::Critical));
    assert_eq!(world.incident().damage, Damage::default());

    world.reset(&mut app, Latest);
    assert_eq!(world.incident().damage, damage([100..400, 400..1000, 0..0, 0..0]));
    assert_eq!(
        world.incident().summary,
        "billing lost 300 offsets (100 to 400) to deletion and skipped 600 offsets (400 to 1000) still in the log \
         on orders/3, because its position (100) had fallen below the log start (400)."
    );
    assert_eq!(world.news, 2);
}

#[test]
fn a_loss_stays_open_and_later_deletions_do_not_change_it() {
    let (mut world, mut app) = overtaken();
    world.reset(&mut app, Latest);
    world.log = 900..1100;
    world.fetch(&mut app, 1000, 1100);
    world.leave(&app);
    world.wait(3599);
    assert_eq!(world.incident().state, State::Open);
    world.wait(86_400);
    assert_eq!(
        (world.incident().state, world.incident().damage),
        (State::Open, damage([100..400, 400..1000, 0..0, 0..0]))
    );
}

#[test]
fn a_stuck_reader_stays_open_and_learns_its_damage_from_others() {
    let (mut world, mut app) = overtaken();
    (0..50).for_each(|_| world.fetch(&mut app, 100, 0));
    assert_eq!((world.incident().count, world.incident().evidence.len(), world.news), (51, 2, 1));

    let mut other = world.app("none");
    world.fetch(&mut other, 1000, 1000);
    for _ in 0..500 {
        world.assign(&app, true);
        world.wait(40);
    }
    assert_eq!((world.incident().state, world.incident().damage), (State::Open, damage([100..400, 0..0, 0..0, 0..0])));
}

#[test]
fn a_dropped_prefetch_widens_the_same_incident() {
    let mut world = World::with_log(0..20_000);
    let mut app = world.member("billing", Some(0));
    world.fetch(&mut app, 0, 6000);
    world.commit(&app, 1500);
    world.log.start = 19_000;
    world.fetch(&mut app, 6000, 0);
    world.reset(&mut app, Earliest);
    world.commit(&app, 1700);
    assert_eq!(world.incident().damage, damage([6000..19_000, 0..0, 0..0, 1700..6000]));

    world.leave(&app);
    let mut app = world.member("billing", Some(1700));
    world.fetch(&mut app, 1700, 0);
    world.reset(&mut app, Earliest);
    assert_eq!((world.incident().count, world.incident().damage), (2, damage([1700..19_000, 0..0, 0..0, 0..0])));
    assert_eq!(world.counts[&Counter::DamagedOffsets("deleted")], 17_300);
}

#[test]
fn being_overtaken_again_after_reading_on_is_another_incident() {
    let (mut world, mut app) = overtaken();
    world.reset(&mut app, Earliest);
    world.commit(&app, 1000);
    world.log = 1500..2000;
    world.fetch(&mut app, 1000, 0);
    world.reset(&mut app, Earliest);
    let deleted: Vec<_> = world.incidents.iter().map(|incident| incident.damage.deleted).collect();
    assert_eq!(deleted, [Range::new(100, 400), Range::new(1000, 1500)]);
}

#[test]
fn a_log_start_that_moves_during_the_reset_extends_the_loss() {
    let (mut world, mut app) = overtaken();
    world.list(&app, Earliest);
    world.log.start = 450;
    world.fetch(&mut app, 400, 0);
    world.reset(&mut app, Earliest);
    assert_eq!(world.incident().damage, damage([100..450, 0..0, 0..0, 0..0]));
}

#[test]
fn an_old_log_start_does_not_inflate_the_skipped_count() {
    let mut world = World::with_log(300..1000);
    let mut app = world.member("billing", Some(100));
    world.list(&app, Earliest);
    world.log.start = 400;
    world.fetch(&mut app, 100, 0);
    world.reset(&mut app, Latest);
    assert_eq!(["deleted", "skipped"].map(|name| world.counts[&Counter::DamagedOffsets(name)]), [300, 600]);
}

#[test]
fn beyond_the_end_with_latest_loses_nothing_that_the_wire_shows() {
    let mut world = World::with_log(0..1000);
    let mut app = world.member("billing", Some(1001));
    world.fetch(&mut app, 1001, 0);
    world.reset(&mut app, Latest);
    let incident = world.incident();
    assert_eq!(
        (&*incident.cause, incident.state, incident.damage),
        ("beyond_log_end", State::Resolved, Damage::default())
    );
}

#[test]
fn a_log_that_grew_past_the_offset_before_the_reset_skips_the_difference() {
    let mut world = World::with_log(0..1000);
    let mut app = world.member("billing", Some(1001));
    world.fetch(&mut app, 1001, 0);
    world.log.end = 1005;
    world.reset(&mut app, Latest);
    assert_eq!(
        (&*world.incident().cause, world.incident().damage),
        ("within_log", damage([0..0, 1001..1005, 0..0, 0..0]))
    );
}

#[test]
fn a_reset_with_no_error_on_the_wire_is_the_same_incident() {
    for ends in [&[Earliest, Latest][..], &[Latest]] {
        let mut world = World::with_log(400..1000);
        let mut app = world.member("billing", Some(100));
        ends.iter().for_each(|end| _ = world.list(&app, *end));
        world.fetch(&mut app, 1000, 1000);
        world.wait(1);
        let incident = world.incident();
        assert_eq!((&incident.error, incident.count, incident.group.as_deref()), (&None, 1, Some("billing")));
        assert_eq!(incident.damage, damage([100..400, 400..1000, 0..0, 0..0]));
    }
}

#[test]
fn the_damage_does_not_wait_for_a_long_poll_when_both_ends_were_listed() {
    let (mut world, app) = overtaken();
    [Earliest, Latest].into_iter().for_each(|end| _ = world.list(&app, end));
    world.request(&app, 1000);
    assert_eq!(world.incident().damage, damage([100..400, 400..1000, 0..0, 0..0]));
}

#[test]
fn a_reader_that_never_fetches_its_offset_beyond_the_end_is_stuck() {
    let mut world = World::with_log(0..1000);
    let app = world.member("billing", Some(5000));
    (0..3).for_each(|_| _ = world.list(&app, Latest));
    assert_eq!(
        (&*world.incident().cause, world.incident().offset, world.incident().count),
        ("beyond_log_end", Some(5000), 1)
    );
}

#[test]
fn seeks_and_stale_commits_of_healthy_readers_are_only_noted() {
    let mut world = World::with_log(400..1000);
    let mut seeker = world.member("seeks-to-the-end", Some(500));
    world.reset(&mut seeker, Latest);
    let mut external = world.member("keeps-offsets-elsewhere", Some(100));
    world.list(&external, Earliest);
    world.fetch(&mut external, 700, 1000);
    // It looks at its own lag, and is later moved by its operator.
    world.tell_offset(&external, Some(100));
    world.list(&external, Latest);
    world.fetch(&mut external, 1000, 1000);
    world.wait(20);
    world.reset(&mut external, Earliest);
    assert_eq!(world.kinds(), [(Kind::PositionJump, Severity::Info)]);
}

#[test]
fn a_negative_commit_is_part_of_the_reset() {
    let (mut world, mut app) = overtaken();
    world.commit(&app, -1);
    world.tell_offset(&app, None);
    world.reset(&mut app, Latest);
    assert_eq!(world.incident().damage, damage([100..400, 400..1000, 0..0, 0..0]));
    assert_eq!(world.position().committed_offset, Some(100));
}

#[test]
fn a_follower_that_refuses_is_critical_only_if_the_reader_resets() {
    for resets in [false, true] {
        let mut world = World::with_log(0..1000);
        let mut app = world.member("billing", Some(900));
        let (leader, at) = (app.fetcher.clone(), world.request(&app, 900));
        world.answer(&mut app, 900, at, Answer { redirected: true, ..world.served(900, 900) });
        world.move_to(&mut app, "kafka-2:9092");
        let at = world.request(&app, 900);
        world.answer(&mut app, 900, at, refused());
        app.fetcher = leader;
        if resets {
            world.reset(&mut app, Latest)
        } else {
            world.fetch(&mut app, 900, 1000)
        }
        let found = Vec::from_iter(world.incidents.iter().map(|incident| (incident.severity, incident.damage.skipped)));
        assert_eq!(found, Vec::from_iter(resets.then_some((Severity::Critical, Range::new(900, 1000)))));
    }
}

#[test]
fn after_a_gap_it_does_not_guess_where_the_reader_went() {
    let (mut world, mut app) = overtaken();
    world.gap(&app, false);
    app.next = Some(700);
    world.fetch(&mut app, 700, 1000);
    assert_eq!((world.incident().state, world.incident().damage), (State::Open, damage([100..400, 0..0, 0..0, 0..0])));
}

#[test]
fn names_in_advised_commands_cannot_run_anything() {
    let mut world = World::with_log(400..1000);
    let mut app = world.member("-x; rm `ls` '\n", Some(100));
    world.fetch(&mut app, 100, 0);
    let advice = &world.incident().advice;
    let command = advice.split('`').find(|part| part.starts_with("kafka-consumer-groups.sh")).unwrap();
    let script = format!("kafka-consumer-groups.sh() {{ printf %s \"$3\"; }}; {command}");
    let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "--group=-x; rm `ls` '\n");
}

#[test]
fn a_loss_is_last_seen_when_its_reader_resets_however_long_after_the_refusal() {
    let mut world = World::with_log(400..1000);
    let mut app = world.member("billing", Some(100));
    world.fetch(&mut app, 100, 0);
    world.wait(10);
    let polled_at = world.now.wall();
    world.reset(&mut app, ListedAs::HighWatermark);
    assert!(world.incident().first_seen < polled_at && polled_at <= world.incident().last_seen);
}
