use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use super::backlog::{Backlog, MAX_BYTES};
use super::entry::{Draft, Envelope};
use super::{Content, Entry, Unusable};
use crate::engine::{Advance, Commit, Position, Run, Stage};
use crate::history::{Occasion, PackedRecord, Record};

fn position(group: &str, run: Option<Run>) -> Arc<Position> {
    let (cluster_id, group, topic) = (Some("c".into()), Some(group.into()), Some("orders".into()));
    Arc::new(Position { cluster_id, group, topic, runs: Vec::from_iter(run), ..Position::default() })
}

#[test]
fn a_checkpoint_is_split_by_group_and_reads_back_as_an_entry_and_as_history() {
    let run = Run { generations: (7, 8), ..Run::default() };
    let positions = [position("a\"}", Some(run.clone())), position("b", Some(run)), position("only probed", None)];
    let record = Record::checkpoints(Timestamp::UNIX_EPOCH, &"pod".into(), Occasion::Progress, &positions).remove(0);
    let drafts = Draft::all_of(&record);
    assert_eq!(Vec::from_iter(drafts.iter().map(|draft| &*draft.key)), ["c/a\"}", "c/b"]);

    let json = drafts[0].seal(&Envelope { boot: 5, sequence: 6, waited_ms: 1500, interval_ms: 30_000, is_last: false });
    let Entry { boot, sequence, waited, content, .. } = Entry::parse(&json).unwrap();
    assert_eq!((boot, sequence, waited), (5, 6, Duration::from_millis(1500)));
    assert!(matches!(content, Content::Positions(read) if read == [(*positions[0]).clone()]));
    assert!(matches!(Record::parse(str::from_utf8(&json).unwrap()), Ok(Some(Record::Checkpoint(_)))));
}

#[test]
fn advances_read_back_as_they_were_and_damaged_ones_are_refused() {
    let (at, mut random) = (Timestamp::from_second(1_800_000_000).unwrap(), fastrand::Rng::with_seed(1));
    let reading = |partition: i32| {
        let mut offset = || random.i64(0..1 << 60);
        let commit = (partition % 2 == 0).then(|| Commit { offset: offset(), at: at.into(), ..Commit::default() });
        let (id, stage) = (offset() as u64, Stage::Served);
        let run = Run { id, stage, position: offset(), records_end: offset(), commit, ..Run::default() };
        let [fetch_offset, high_watermark, last_stable_offset, lag] = [(); 4].map(|()| Some(offset()));
        let [fetched_at, bounds_seen_at] = [Some(at), Some(Timestamp::UNIX_EPOCH)];
        let names = Position::clone(&position("a", Some(run)));
        Position {
            partition,
            fetch_offset,
            high_watermark,
            last_stable_offset,
            lag,
            fetched_at,
            bounds_seen_at,
            ..names
        }
    };
    let positions = [7, 2, 3, i32::MAX].map(reading);
    let record = PackedRecord::advances(at, &"pod".into(), &positions.each_ref().map(Into::into)).remove(0);
    let envelope = Envelope { boot: 5, sequence: 6, waited_ms: 0, interval_ms: 30_000, is_last: false };
    let json = Draft::all_of_packed(record)[0].seal(&envelope);
    let Content::Advances(names, read) = Entry::parse(&json).unwrap().content else { panic!() };
    assert_eq!((names.group.as_deref(), read), (Some("a"), Vec::from_iter(positions.iter().filter_map(Advance::of))));

    for (column, values) in [(2, json!([-1, 0, 0, 0])), (2, json!([0])), (8, json!([i64::MIN, 0, 0, 0]))] {
        let mut damaged: serde_json::Value = serde_json::from_slice(&json).unwrap();
        damaged["columns"][column] = values;
        assert_eq!(Entry::parse(damaged.to_string().as_bytes()).err(), Some(Unusable::Malformed));
    }
}

#[test]
fn a_full_backlog_drops_what_is_routine_first_and_stays_in_order_and_in_bounds() {
    let drain = |backlog: &mut Backlog| {
        let mut kept = Vec::new();
        while !backlog.is_empty() {
            let batch = Vec::from_iter(backlog.batch(0, 1).iter().map(|waiting| waiting.sequence));
            backlog.remove(&batch);
            kept.extend(batch);
        }
        kept
    };
    let fill = |is_routine: fn(u64) -> bool| {
        let mut backlog = Backlog::default();
        let draft =
            |sequence| Draft { key: "k".into(), is_routine: is_routine(sequence), json: vec![0; MAX_BYTES / 100] };
        let drops = (1..=1000).filter(|sequence| backlog.push(draft(*sequence), Instant::now(), false)).count();
        let kept = drain(&mut backlog);
        assert!(drops > 0 && kept.is_sorted() && kept.len() <= 100 && kept.last() == Some(&1000), "{kept:?}");
        kept
    };
    assert_eq!(fill(|sequence| sequence % 50 != 1)[..3], [1, 51, 101]);
    assert!(fill(|_| false)[0] > 900);
}
