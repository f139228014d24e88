//! Readers that keep their own offsets, over more time than a test with real clients has.

use super::*;

fn world_with(rule: Rule) -> World {
    let rules = Rules { entries: vec![(Subject::Groups(wildmatch::WildMatch::new("fl*")), rule)], clients: Vec::new() };
    World::with(Settings { rules: rules.into(), ..Settings::default() }, 0..1_000_000)
}

/// Reads ten records a second, and gives where it has got to.
fn read_for(world: &mut World, job: &mut App, seconds: i64) -> i64 {
    for _ in 0..seconds {
        let from = job.next.unwrap_or(0);
        world.fetch(job, from, from + 10);
        world.wait(1);
    }
    job.next.unwrap()
}

fn checkpoint_after(world: &mut World, job: &mut App, seconds: i64) {
    let offset = read_for(world, job, seconds);
    world.attempt(job, offset, Some(0), false);
}

#[test]
fn a_job_is_stalled_only_by_its_own_rhythm() {
    let mut world = world_with(Rule::default());
    let mut job = world.app("flink");
    // The first checkpoint comes at random, and a savepoint between two others.
    [7, 360, 360, 20, 340, 360, 720, 360]
        .into_iter()
        .for_each(|seconds| checkpoint_after(&mut world, &mut job, seconds));
    assert_eq!(world.kinds(), []);
    read_for(&mut world, &mut job, 1_090);
    assert_eq!(world.kinds(), [(Kind::CommitStalled, Severity::Warning)]);
}

#[test]
fn one_long_stall_does_not_hide_the_next() {
    let mut world = world_with(Rule::default());
    let mut member = world.member("billing", Some(0));
    let (group, timeout) = (member.group.clone(), Some(Duration::from_secs(86_400)));
    let patient = Membership { group, member: member.member(), timeout, ..Membership::default() };
    world.observe(&member.coordinator, Observation::Membership(patient));
    for seconds in [5, 5, 5, 3_600] {
        let offset = read_for(&mut world, &mut member, seconds);
        world.commit(&member, offset);
    }
    read_for(&mut world, &mut member, 310);
    assert_eq!(world.kinds(), [(Kind::CommitStalled, Severity::Warning); 2]);
}

#[test]
fn a_rule_sets_the_threshold_of_the_groups_that_it_matches() {
    for (group, kinds) in [("flink", vec![(Kind::CommitStalled, Severity::Warning)]), ("billing", vec![])] {
        let mut world = world_with(Rule { commit_stalled_after: Some(Duration::from_secs(60)), ..Rule::default() });
        let mut job = world.app(group);
        [5, 5].into_iter().for_each(|seconds| checkpoint_after(&mut world, &mut job, seconds));
        read_for(&mut world, &mut job, 70);
        assert_eq!(world.kinds(), kinds);
    }
}

#[test]
fn a_restart_further_on_is_a_loss_unless_the_start_may_have_gone_unseen() {
    for (has_gap, skipped) in [(false, Range::new(50, 400)), (true, None)] {
        let mut world = world_with(Rule::default());
        let mut job = world.app("flink");
        checkpoint_after(&mut world, &mut job, 5);
        world.crash(&job);
        world.wait(86_400);
        let mut job = world.app("flink");
        if has_gap {
            world.gap(&job, false);
        }
        world.fetch(&mut job, 400, 410);
        checkpoint_after(&mut world, &mut job, 5);
        world.wait(1);
        assert_eq!(world.incidents.iter().find_map(|incident| incident.damage.skipped), skipped);
    }
}

#[test]
fn readers_that_take_turns_under_one_name_stand_where_the_furthest_does() {
    let rules = Rules { entries: Vec::new(), clients: vec![(wildmatch::WildMatch::new("rd*"), "spark".into())] };
    let mut world = World::with(Settings { rules: rules.into(), ..Settings::default() }, 0..1000);
    let (mut first, mut second) = (world.app("spark"), world.app("spark"));
    world.fetch(&mut first, 0, 500);
    world.fetch(&mut second, 300, 600);
    world.fetch(&mut first, 500, 900);
    [&first, &second].into_iter().for_each(|executor| world.crash(executor));
    assert_eq!((world.position().read_offset, world.position().lag), (Some(900), Some(100)));
    let mut next = world.app("spark");
    world.fetch(&mut next, 900, 1000);
    world.wait(1);
    assert_eq!(world.kinds(), []);
}

#[test]
fn a_start_at_a_lower_offset_takes_back_what_was_only_sent() {
    let rules = Rules { entries: Vec::new(), clients: vec![(wildmatch::WildMatch::new("rd*"), "export".into())] };
    let mut world = World::with(Settings { rules: rules.into(), ..Settings::default() }, 0..2000);
    for (from, to) in [(0, 1000), (500, 600), (1200, 1300)] {
        let mut job = world.app("export");
        world.fetch(&mut job, from, to);
        world.crash(&job);
        world.wait(1);
    }
    assert_eq!(world.incident().damage, damage([0..0, 600..1200, 0..0, 0..0]));
}
