//! The limits on series.

use metrics_exporter_prometheus::PrometheusBuilder;

use super::{Views, metrics};
use crate::coverage::Coverage;
use crate::engine::{Counter, Labels, PositionKey};
use crate::history::tests::position;
use crate::model::Reason;

#[test]
fn gauges_end_at_their_limit_and_the_scrape_says_so() {
    let (views, coverage) = (Views::default(), Coverage::new());
    for partition in 0..125_001 {
        views.set_position(PositionKey::of_group(&partition.to_string()), Some(position(partition, 7, 0).into()));
    }
    let text = metrics::render(&PrometheusBuilder::new().build_recorder().handle(), &views, &coverage).into_text();
    assert_eq!(text.matches("offsetwatch_committed_offset{").count(), 125_000);
    assert!(text.contains("offsetwatch_unobserved_total{reason=\"limit\"} 1\n"));
}

#[test]
fn the_idler_counters_make_room() {
    let views = Views::default();
    let labels = |number: i32| Labels { cluster_id: None, group: Some(number.to_string().into()), topic: None };
    let spots = (0..=50_000).filter_map(|number| views.count(labels(number), Counter::Rebalances, 1).err());
    assert_eq!(Vec::from_iter(spots.map(|spot| spot.reason)), [Reason::Limit]);

    let kept = |number| views.counters().iter().any(|((own, _), _)| *own == labels(number));
    assert_eq!((kept(0), kept(50_000)), (false, true));
}
