//! Which turn comes after which.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::engine::Kind;

/// A pod, how long its turn lasts, and how long each of its two records takes to get to the journal.
type Step = (usize, i64, [i64; 2]);

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let delay = || prop_oneof![4 => 0..400_i64, 1 => 0..120_000_i64];
    prop::collection::vec((0..3_usize, 100..20_000_i64, [delay(), delay()]), 20)
}

/// Gives the time by which all of it is in the journal, the last commit and the highest.
fn rebalance(fleet: &mut Fleet, steps: &[Step]) -> (i64, i64, i64) {
    let mut pods = [Pod::new(1, -7), Pod::new(2, 0), Pod::new(3, 9)];
    let (mut now, mut stored, mut sent_until, mut journal) = (0, None, [0; 3], Vec::new());
    let mut highest = 0;
    for (generation, &(index, lasts, delays)) in (1..).zip(steps) {
        let start = pods[index].start(now, generation, stored, 0);
        // Now and then an application seeks back, and commits there.
        let offset = if lasts % 7 == 0 { stored.unwrap_or(0) / 2 } else { stored.unwrap_or(0) + 20 };
        let is_prompt = delays.iter().all(|delay| *delay < 400) && sent_until[index] <= now;
        let offset = if is_prompt { offset } else { offset.max(stored.unwrap_or(0)) };
        (now, stored, highest) = (now + lasts, Some(offset), highest.max(offset));
        for (record, delay) in [start, pods[index].commit_and_let_go(now, offset)].into_iter().zip(delays) {
            sent_until[index] = sent_until[index].max(record.0 + delay);
            journal.push((sent_until[index], record));
        }
    }
    journal.sort_by_key(|(taken_at, _)| *taken_at);
    journal.into_iter().for_each(|(taken_at, record)| fleet.write(taken_at, record));
    let end = sent_until.into_iter().max().unwrap() + 10_000;
    fleet.wait_until(end);
    (end, stored.unwrap(), highest)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn rebalances_raise_nothing_and_a_loss_after_them_is_exact(steps in steps()) {
        let mut fleet = Fleet::new();
        let (now, last_commit, highest) = rebalance(&mut fleet, &steps);
        prop_assert_eq!(fleet.alarms(), []);
        prop_assert_eq!(fleet.position.as_ref().and_then(|position| position.committed_offset), Some(last_commit));

        fleet.write_at_once(Pod::new(4, -20).start(now, 1, None, 1000));
        fleet.wait_until(now + 5000);
        let found = Vec::from_iter(fleet.alarms().iter().map(|i| (i.kind, i.damage.skipped.map(|range| (range.from(), range.to())))));
        prop_assert_eq!(found, [(Kind::OffsetLost, Some((highest, 1000)))]);
    }
}

#[test]
fn a_start_waits_for_the_last_word_of_the_pod_before() {
    let (mut fleet, mut a, mut b) = (Fleet::new(), Pod::new(1, 5), Pod::new(2, -5));
    fleet.write_at_once(a.start(0, 7, Some(100), 0));
    fleet.write_at_once(b.start(60_000, 1, None, 1000));
    fleet.write(61_000, a.commit_and_let_go(59_000, 600));
    fleet.wait_until(70_000);
    assert_eq!(Vec::from_iter(fleet.alarms().iter().map(|incident| incident.offset)), [Some(600)]);
}

#[test]
fn without_times_the_journals_order_holds_whatever_each_record_briefly_waited() {
    for (a_lasts, a_waits, b_waits) in [(300, 0, 40), (300, 40, 0), (300, 5, 1500), (1200, 5, 900), (60_000, 5, 40)] {
        let (mut fleet, mut a) = (Fleet::new(), Pod::new(1, 9));
        fleet.wait_until(0);
        fleet.read(a_waits, a.start(0, 3, Some(100), 0), None);
        fleet.read(a_lasts + a_waits, a.commit_and_let_go(a_lasts, 600), None);
        fleet.read(70_000 + b_waits, Pod::new(2, -7).start(70_000, 1, None, 1000), None);
        fleet.wait_until(10_000);
        let offsets = Vec::from_iter(fleet.alarms().iter().map(|incident| incident.offset));
        assert_eq!(offsets, [Some(600)], "{a_lasts} {a_waits} {b_waits}");
    }
}

#[test]
fn without_times_a_start_that_was_long_held_up_is_still_known_to_be_old() {
    let (mut fleet, mut a, mut b) = (Fleet::new(), Pod::new(1, 9), Pod::new(2, -7));
    fleet.wait_until(0);
    fleet.read(10_000, b.start(10_000, 2, Some(100), 0), None);
    fleet.read(20_000, b.commit_and_let_go(20_000, 600), None);
    fleet.read(30_000, a.start(0, 1, None, 0), None);
    fleet.wait_until(10_000);
    assert_eq!(fleet.alarms(), []);
}

#[test]
fn a_commit_from_just_before_the_hubs_start_comes_after_a_past_without_times() {
    let (mut fleet, mut a, mut b) = (Fleet::new(), Pod::new(1, 9), Pod::new(2, -7));
    fleet.wait_until(60_000);
    fleet.read(0, a.start(0, 3, Some(100), 0), None);
    fleet.read(10_000, b.start(10_000, 4, Some(600), 0), None);
    fleet.read(10_100, a.commit_and_let_go(9_900, 600), None);
    fleet.read(20_000, b.commit(20_000, 700), None);
    fleet.write(60_200, b.commit(59_900, 800));
    fleet.wait_until(70_000);
    assert_eq!(fleet.position.unwrap().committed_offset, Some(800));
}

#[test]
fn a_commit_that_the_next_member_started_from_comes_before_that_members_first() {
    let (mut fleet, mut a, mut b) = (Fleet::new(), Pod::new(1, 9), Pod::new(2, -7));
    fleet.wait_until(60_000);
    fleet.read(0, a.start(0, 3, Some(100), 0), None);
    fleet.read(10_000, b.start(10_000, 4, Some(600), 0), None);
    fleet.read(10_100, a.commit_and_let_go(9_900, 600), None);
    fleet.write(60_200, b.commit(59_900, 800));
    fleet.wait_until(70_000);
    assert_eq!(fleet.position.unwrap().committed_offset, Some(800));
}

#[test]
fn a_late_record_from_before_a_loss_does_not_bring_the_lost_offset_back() {
    let (mut fleet, mut a, mut b, mut c) = (Fleet::new(), Pod::new(1, 5), Pod::new(2, -5), Pod::new(3, 0));
    fleet.write_at_once(a.start(0, 7, Some(500), 0));
    fleet.write_at_once(b.start(60_000, 1, None, 0));
    fleet.write_at_once(b.commit_and_let_go(70_000, 200));
    fleet.write(80_000, a.commit(30_000, 600));
    fleet.write_at_once(c.start(90_000, 2, Some(200), 0));
    fleet.wait_until(100_000);
    assert_eq!(Vec::from_iter(fleet.alarms().iter().map(|incident| incident.cause.clone())), ["missing"]);
}

#[test]
fn an_offset_that_went_back_between_two_pods_with_no_failover_is_a_note() {
    let (mut fleet, mut a) = (Fleet::new(), Pod::new(1, 5));
    fleet.write_at_once(a.start(0, 7, Some(100), 0));
    fleet.write_at_once(a.commit_and_let_go(10_000, 900));
    fleet.write_at_once(Pod::new(2, -5).start(11_000, 8, Some(300), 0));
    fleet.wait_until(20_000);
    let [loss] = Vec::from_iter(fleet.incidents.values())[..] else { panic!("{:#?}", fleet.incidents) };
    assert_eq!(
        (loss.severity, loss.damage.replayed.map(|range| (range.from(), range.to()))),
        (Severity::Info, Some((300, 900)))
    );
}

#[test]
fn a_pod_that_falls_silent_no_longer_holds_its_partition_unless_the_journal_was_down() {
    let mut fleet = Fleet::new();
    fleet.write_at_once(Pod::new(1, 0).start(0, 1, Some(100), 0));
    fleet.hub.roster.note_deafness(at(90_000));
    for (millis, state) in [(150_000, "running"), (200_000, "silent")] {
        fleet.wait_until(millis);
        let is_assigned = fleet.position.as_ref().unwrap().assigned;
        assert_eq!((fleet.hub.roster.instances()[0].state, is_assigned), (state, state == "running"));
    }
}

#[test]
fn a_loss_widens_when_the_next_pod_skips_more_before_any_commit() {
    let (mut fleet, mut a) = (Fleet::new(), Pod::new(1, 5));
    fleet.write_at_once(a.start(0, 7, Some(100), 0));
    fleet.write_at_once(a.commit_and_let_go(10_000, 600));
    fleet.write_at_once(Pod::new(2, 0).start(20_000, 1, None, 800));
    fleet.write_at_once(Pod::new(3, 0).start(40_000, 2, None, 1000));
    fleet.wait_until(50_000);
    let skipped = |incident: &Arc<Incident>| incident.damage.skipped.map(|range| (range.from(), range.to()));
    assert_eq!(Vec::from_iter(fleet.alarms().iter().map(skipped)), [Some((600, 1000))]);
}
