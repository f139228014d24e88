use super::*;
use crate::history::tracker::{Positions, Repeats, Tracker};

fn commits(positions: Positions) -> Vec<i64> {
    positions.iter().filter_map(|position| position.unpack().committed_offset).collect()
}

fn report(tracker: &mut Tracker, position: Position) -> Vec<i64> {
    let before = tracker.all().into_iter().find(|known| known.partition == position.partition);
    commits(Vec::from_iter(tracker.update(before.as_ref(), Some((&position, (&position).into())))))
}

#[test]
fn only_changes_are_due_and_a_revocation_is_due_at_once() {
    let mut tracker = Tracker::default();
    report(&mut tracker, position(0, 10, 0));
    report(&mut tracker, position(1, 20, 0));
    assert_eq!((commits(tracker.take_revoked()), commits(tracker.take_changed())), (vec![], vec![10, 20]));

    report(&mut tracker, position(0, 10, 5));
    report(&mut tracker, Position { assigned: false, ..position(1, 21, 5) });
    assert_eq!((commits(tracker.take_revoked()), commits(tracker.take_changed())), (vec![21], vec![]));
    assert_eq!(commits(tracker.take_part(Repeats { idle: true, whole: false }, 9).positions), [10]);
}

#[test]
fn a_commit_is_written_before_it_goes_back_and_can_be_looked_up_later() {
    let mut tracker = Tracker::default();
    report(&mut tracker, position(0, 10, 0));
    tracker.take_changed();
    assert_eq!(report(&mut tracker, position(0, 900, 1)), [] as [i64; 0]);
    assert_eq!(report(&mut tracker, position(0, 300, 2)), [900]);
    assert_eq!(commits(tracker.past_of(&"billing".into())), [10, 900, 300]);
}

#[test]
fn a_commit_is_kept_under_one_name_until_the_engine_forgets_it() {
    let mut tracker = Tracker::default();
    report(&mut tracker, Position { cluster_id: None, ..position(0, 10, 0) });
    report(&mut tracker, position(0, 11, 1));
    assert_eq!(tracker.all(), [position(0, 11, 1).into()]);
    tracker.update(Some(&position(0, 11, 1).into()), None);
    assert_eq!(tracker.all(), []);
}

#[test]
fn a_checkpoint_in_parts_has_each_change_once() {
    let mut tracker = Tracker::default();
    (0..150).for_each(|partition| _ = report(&mut tracker, position(partition, partition.into(), 0)));
    let first = commits(tracker.take_part(Repeats::default(), 100).positions);
    assert!(tracker.is_midway());
    report(&mut tracker, position(0, 1000, 1));
    assert_eq!([first, commits(tracker.take_part(Repeats::default(), 100).positions)].concat(), Vec::from_iter(0..150));
    assert_eq!(
        (tracker.is_midway(), commits(tracker.take_part(Repeats::default(), 100).positions)),
        (false, vec![1000])
    );
}
