use std::fs;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::coverage::Coverage;
use crate::history::folder::{Folder, Limits, Segment, Writer};
use crate::history::outlet::Batch;
use crate::history::record::Watch;
use crate::history::{Reach, Source};

const DAY: i64 = 86_400;
const IDLE: i64 = 7;

/// Files of an hour each. Partition 0 commits its time every 30 s, and partition 1 never moves.
fn write_hours(folder: &Path, hours: i64) {
    for hour in 0..hours {
        let start = hour * 3600;
        let mut records = vec![
            checkpoint("a", start, [position(0, start, start), position(1, IDLE, 0)]),
            reported(incident("open", 1, IDLE, 0)),
            Record::Coverage(Watch {
                bookmark: None,
                at: time(start),
                instance: "a".into(),
                since: time(0),
                blind_spots: vec![],
                blindness: [].into(),
            }),
        ];
        for second in (start + 30..start + 3600).step_by(30) {
            let reason = if second == 90 { Occasion::BeforeTrouble } else { Occasion::Interval };
            let positions = [Arc::new(position(0, second, second))];
            records.extend(Record::checkpoints(time(second), &"a".into(), reason, &positions));
        }
        let name = format!("{:08}-{}.jsonl", hour + 1, time(start).strftime("%Y%m%dT%H%M%SZ"));
        fs::write(folder.join(name), records.iter().map(|record| line(record) + "\n").collect::<String>()).unwrap();
    }
}

/// Returns the commits of partition 0 that are left.
fn tidy(folder: &Path, max_bytes: u64, days: u64, now: i64) -> Vec<i64> {
    let (coverage, limits) = (Coverage::new(), Limits { max_bytes, max_age: Duration::from_secs(days * DAY as u64) });
    let (_, _, upkeep) = Writer::new(Folder::open(folder, &coverage).unwrap().0, limits, coverage);
    upkeep.tidy(time(now)).unwrap();

    let source = Source::folder(folder.into());
    for reach in [Reach::Latest, Reach::Incidents] {
        let latest = source.latest(reach).unwrap();
        assert_eq!((offsets(&latest)[1], latest.incidents().len(), latest.watches().count()), (IDLE, 1, 1));
    }
    let mut commits = Vec::new();
    let mut collect = |record| {
        let Record::Checkpoint(checkpoint) = record else { return };
        commits.extend(checkpoint.positions.iter().filter(|p| p.partition == 0).filter_map(|p| p.committed_offset));
    };
    source.read(Reach::Incidents, &mut collect).unwrap();
    assert!(commits.is_sorted(), "{commits:?}");
    commits
}

#[test]
fn older_checkpoints_are_thinned_but_not_those_before_trouble() {
    let folder = TempDir::new().unwrap();
    write_hours(folder.path(), 60);
    let commits = tidy(folder.path(), u64::MAX, 3, 60 * 3600);
    let in_hour = |hour: i64| commits.iter().filter(|second| *second / 3600 == hour).count();
    assert_eq!([in_hour(5), in_hour(30), in_hour(55)], [1, 12, 120]);
    assert_eq!(commits[..2], [90, 3570]);
    assert!(Segment::list(folder.path()).unwrap().len() < 15);
}

#[test]
fn size_and_age_cost_the_oldest_history_and_never_the_latest_state() {
    let folder = TempDir::new().unwrap();
    let bytes = || Segment::list(folder.path()).unwrap().iter().map(|segment| segment.bytes).sum::<u64>();
    write_hours(folder.path(), 72);
    assert_eq!(tidy(folder.path(), 1 << 20, 14, 3 * DAY)[0], 90);
    assert!(bytes() <= 1 << 20);

    let commits = tidy(folder.path(), 1 << 20, 1, 3 * DAY);
    assert!((DAY..=2 * DAY).contains(&commits[0]), "{commits:?}");
    assert_eq!(tidy(folder.path(), 1, 14, 3 * DAY).len(), 120);
    assert_eq!(tidy(folder.path(), 1 << 20, 1, 1000 * DAY).last(), Some(&(3 * DAY - 30)));
}

#[test]
fn a_clock_that_jumps_ahead_neither_deletes_nor_thins() {
    let folder = TempDir::new().unwrap();
    write_hours(folder.path(), 4);
    let all = tidy(folder.path(), u64::MAX, 14, 4 * 3600);
    assert_eq!(tidy(folder.path(), u64::MAX, 14, 400 * DAY), all);

    // A file begins while the clock is wrong, and it is then put right.
    let newest = Segment::list(folder.path()).unwrap().pop().unwrap();
    let name = format!("00000004-{}.jsonl", time(400 * DAY).strftime("%Y%m%dT%H%M%SZ"));
    fs::rename(newest.path, folder.path().join(name)).unwrap();
    for now in [400 * DAY + 60, 4 * 3600] {
        assert_eq!(tidy(folder.path(), u64::MAX, 14, now), all);
    }
}

#[test]
fn the_folder_is_never_over_its_size_although_thinning_does_not_keep_up() {
    const MAX_BYTES: u64 = 1 << 20;
    let state =
        |count, second| Vec::from_iter((0..count).map(|partition| Arc::new(position(partition, second, second))));
    let each = line(&checkpoint("a", 0, [position(0, 0, 0), position(1, 0, 0)])).len() as u64 / 2;
    for percent in [2, 20, 45] {
        let (folder, coverage, count) =
            (TempDir::new().unwrap(), Coverage::new(), (MAX_BYTES * percent / 100 / each) as i32);
        let limits = Limits { max_bytes: MAX_BYTES, max_age: Duration::from_secs(DAY as u64) };
        let (outlet, writer, _) = Writer::new(Folder::open(folder.path(), &coverage).unwrap().0, limits, coverage);
        let writer = std::thread::spawn(|| writer.run());
        let rounds = 100 / percent as i64 / 3 + 3;
        for round in 0..rounds {
            let records =
                |reason, offset| Record::checkpoints(time(offset), &"a".into(), reason, &state(count, offset));
            let (snapshot, id) = (records(Occasion::Snapshot, round), format!("late-{round}"));
            let snapshot_bytes: u64 = snapshot.iter().map(|record| line(record).len() as u64 + 1).sum();
            outlet.send(Batch { is_snapshot: true, ..Batch::of(snapshot) });
            let late = vec![reported(incident(&id, 0, 0, round))];
            for records in [records(Occasion::Interval, round), records(Occasion::Revoked, round + 1), late] {
                outlet.send(Batch::of(records));
            }
            let has_incident = |newest: &Segment| fs::read_to_string(&newest.path).is_ok_and(|text| text.contains(&id));
            let mut looks = (0..9000).inspect(|_| std::thread::sleep(Duration::from_millis(10)));
            assert!(looks.any(|_| Segment::list(folder.path()).unwrap().last().is_some_and(has_incident)));

            let sizes = Vec::from_iter(Segment::list(folder.path()).unwrap().iter().map(|segment| segment.bytes));
            let beside_next_snapshot = sizes[sizes.len() - 1] + snapshot_bytes;
            assert!(sizes.iter().sum::<u64>().max(beside_next_snapshot) <= MAX_BYTES, "{percent}%: {sizes:?}");
        }
        drop(outlet);
        writer.join().unwrap();
        assert_eq!(
            offsets(&Source::folder(folder.path().into()).latest(Reach::Latest).unwrap()),
            vec![rounds; count as usize]
        );
    }
}

#[test]
fn a_snapshot_that_was_cut_short_is_made_up_for_by_the_file_before() {
    let folder = TempDir::new().unwrap();
    write_hours(folder.path(), 2);
    let newest = Segment::list(folder.path()).unwrap().pop().unwrap();
    fs::File::options().write(true).open(newest.path).unwrap().set_len(100).unwrap();
    let coverage = Coverage::new();
    let (_, latest) = Folder::open(folder.path(), &coverage).unwrap();
    assert_eq!((offsets(&latest), latest.incidents().len()), (vec![3570, IDLE], 1));
    assert!(coverage.blind_spots()[0].detail.ends_with(".jsonl, line 1"));
}
