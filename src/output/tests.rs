//! The limits on series.

use metrics_exporter_prometheus::PrometheusBuilder;

use super::{Views, metrics};
use crate::config::Gauges;
use crate::coverage::Coverage;
use crate::engine::{Counter, Labels, Position, PositionKey};
use crate::history::tests::position;
use crate::model::Reason;

/// The lines of lags, margins and commits, for partitions whose lag and margin are their number and 7.
fn gauges(gauges: Gauges, partitions: i32) -> Vec<String> {
    let views = Views::new(Default::default(), gauges, Default::default());
    for partition in 0..partitions {
        let (lag, log_start_offset) = (Some(partition.into()), Some(-i64::from(partition)));
        let position = Position { lag, log_start_offset, ..position(partition, 7, 0) };
        views.set_position(PositionKey::of_group(&partition.to_string()), Some(position.into()));
    }
    let text =
        metrics::render(&PrometheusBuilder::new().build_recorder().handle(), &views, &Coverage::new()).into_text();
    let is_wanted = |line: &&str| ["_lag{", "_margin{", "committed_offset{"].iter().any(|name| line.contains(name));
    text.lines().filter(is_wanted).map(str::to_owned).collect()
}

#[test]
fn gauges_are_summed_up_by_topic_when_that_is_asked_for_or_there_are_too_many() {
    let labels = r#"{cluster_id="cluster",consumergroup="billing",topic="orders"}"#;
    let sums = |lag: i64| [format!("offsetwatch_lag{labels} {lag}"), format!("offsetwatch_retention_margin{labels} 7")];
    assert_eq!(gauges(Gauges::Topic, 4), sums(6));
    assert_eq!(gauges(Gauges::Auto, 4).len(), 12);
    assert_eq!(gauges(Gauges::Auto, 125_001), sums(125_001 * 125_000 / 2));
}

#[test]
fn the_idler_counters_make_room() {
    let views = Views::default();
    let labels = |number: i32| Labels { cluster_id: None, group: Some(number.to_string().into()), topic: None };
    let spots = (0..=45_000).filter_map(|number| views.count(labels(number), Counter::Rebalances, 1).err());
    assert_eq!(Vec::from_iter(spots.map(|spot| spot.reason)), [Reason::Limit]);

    let kept = |number| views.counters().iter().any(|((own, _), _)| *own == labels(number));
    assert_eq!((kept(0), kept(45_000)), (false, true));
}
