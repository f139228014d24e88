use super::*;
use crate::history::tests::{checkpoint, incident, position, reported, time};
use crate::model::TopicId;

fn export(records: &[Record], moment: Moment) -> Result<Export, Refusal> {
    let mut collector = Collector::new("billing".into(), None, moment, Order::ByTime);
    records.iter().cloned().for_each(|record| collector.add(record));
    collector.finish()
}

fn offsets(records: &[Record], moment: Moment) -> Vec<i64> {
    export(records, moment).unwrap().plan.offsets.iter().map(|row| row.offset).collect()
}

fn before(records: &[Record], id: &str) -> Moment {
    let mut latest = Latest::default();
    records.iter().cloned().for_each(|record| latest.add(record));
    Moment::Before(latest.event_of(&latest.incident(id).unwrap().1))
}

#[test]
fn a_commit_counts_from_when_it_was_seen() {
    let records = [checkpoint("a", 30, [position(0, 100, 10)]), checkpoint("a", 60, [position(0, 200, 40)])];
    let at = |seconds| offsets(&records, Moment::At(time(seconds)));
    assert_eq!([at(10), at(39), at(40), offsets(&records, Moment::Now)], [[100], [100], [200], [200]]);
    assert_eq!(export(&records, Moment::At(time(9))).err(), Some(Refusal::TooEarly(time(10))));
}

#[test]
fn a_zombie_that_still_fetches_does_not_outvote_the_later_commit() {
    let zombie = Position { fetched_at: Some(time(50)), ..position(0, 100, 10) };
    assert_eq!(
        offsets(&[checkpoint("b", 30, [position(0, 200, 20)]), checkpoint("a", 60, [zombie])], Moment::Now),
        [200]
    );
}

#[test]
fn before_a_loss_means_the_lost_offsets_of_that_event_alone() {
    let with_epoch = |position| Position { committed_leader_epoch: Some(4), ..position };
    let records = [
        checkpoint("a", 0, [position(0, 100, 0), position(1, 110, 0), position(2, 120, 0)].map(with_epoch)),
        reported(incident("first-0", 0, 600, 20)),
        checkpoint("a", 22, [position(0, 1000, 21), position(2, 130, 21)]),
        reported(incident("first-1", 1, 110, 25)),
        reported(incident("second-1", 1, 2100, 100)),
        reported(incident("second-0", 0, 2000, 101)),
    ];
    for (id, expected) in [("first-0", [600, 110, 120]), ("first-1", [600, 110, 120]), ("second-0", [2000, 2100, 130])]
    {
        assert_eq!(offsets(&records, before(&records, id)), expected, "{id}");
    }
    let rows = export(&records, before(&records, "first-0")).unwrap().plan.offsets;
    assert_eq!([rows[0].leader_epoch, rows[1].leader_epoch], [None, Some(4)]);
    assert!(export(&records, Moment::Now).unwrap().warnings.concat().contains("--before-incident second-0"));
}

#[test]
fn negative_offsets_and_those_of_a_deleted_topic_are_left_out_and_named_as_missing() {
    let of_topic = |id, position| Position { topic_id: Some(TopicId([id; 16])), partition_count: Some(4), ..position };
    let positions = [of_topic(1, position(0, 900, 0)), of_topic(2, position(1, 5, 9)), of_topic(2, position(2, -1, 9))];
    let Export { plan, gaps, .. } = export(&[checkpoint("a", 10, positions)], Moment::Now).unwrap();
    assert_eq!(plan.to_csv().unwrap(), "billing,orders,1,5\n");
    assert!(gaps[0].contains("only 1 of 4 partitions of orders, and lacks 0, 2, 3;"), "{gaps:?}");
}

#[test]
fn clusters_are_never_mixed() {
    let elsewhere = Position { cluster_id: Some("other".into()), ..position(1, 5, 0) };
    let refusal = export(&[checkpoint("a", 0, [position(0, 1, 0), elsewhere])], Moment::Now).err();
    assert_eq!(refusal, Some(Refusal::SeveralClusters("cluster, other".into())));
}
