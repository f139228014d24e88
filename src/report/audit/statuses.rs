//! Joins the ranges that checkpoints gave for one partition, in whatever order they are read.
//!
//! A position has only its latest ranges, and a process that starts with no state has none. So an earlier checkpoint
//! still speaks for the offsets below those of its writer's later ones. Between writers, the status that says more holds.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Span;
use crate::engine::{Position, Ranges, Status};
use crate::model::Name;

/// Past this the oldest go, and their offsets are `unwatched`.
const MAX_LAYERS: usize = 1_024;

#[derive(Default)]
pub struct Statuses {
    /// For each writer, in the order of writing, which is also that of their offsets.
    writers: BTreeMap<Option<Name>, Vec<Layer>>,
}

/// What is left of one checkpoint.
struct Layer {
    rank: i128,
    at: Timestamp,
    from: i64,
    spans: Vec<Span>,
    /// It had as many ranges as a position can, so earlier ones may have been dropped.
    is_full: bool,
}

impl Statuses {
    /// `rank` orders the checkpoints of one writer.
    pub fn add(&mut self, writer: Option<&Name>, rank: i128, at: Timestamp, position: &Position) {
        let spans =
            Vec::from_iter(position.ranges.iter().map(|it| Span { from: it.from, to: it.to, status: it.status }));
        let Some(from) = spans.first().map(|span| span.from).or(position.committed_offset) else { return };
        let layers = self.writers.entry(writer.cloned()).or_default();
        let place = layers.partition_point(|layer| layer.rank <= rank);
        let next = layers.get(place).map_or(i64::MAX, |later| later.from);
        if next <= from {
            return;
        }
        let mut layer = Layer { rank, at, from, is_full: spans.len() >= Ranges::MAX, spans };
        layer.end_at(next);
        let kept = layers[..place].partition_point(|earlier| earlier.from < from);
        layers.splice(kept..place, [layer]);
        if let Some(earlier) = kept.checked_sub(1) {
            layers[earlier].end_at(from);
            if layers[earlier].spans.is_empty() {
                layers.remove(earlier);
            }
        }
        if layers.len() > MAX_LAYERS {
            layers.remove(0);
            layers[0].is_full = true;
        }
    }

    /// The log was cut at `offset`, and what was written before `at` is about other records from there on.
    pub fn truncate(&mut self, at: Timestamp, offset: i64) {
        let last = self.layers().map(|layer| layer.at).max();
        let is_outdated = |layer: &&mut Layer| layer.at < at && Some(layer.at) < last;
        self.writers.values_mut().flatten().filter(is_outdated).for_each(|layer| layer.end_at(offset));
    }

    /// They may overlap, and leave offsets out.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.layers().flat_map(|layer| layer.spans.iter().copied())
    }

    /// Whether there were ranges before the first that is known.
    pub fn has_lost_its_front(&self) -> bool {
        self.layers()
            .filter(|layer| !layer.spans.is_empty())
            .min_by_key(|layer| layer.from)
            .is_some_and(|it| it.is_full)
    }

    fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.writers.values().flatten()
    }
}

impl Layer {
    fn end_at(&mut self, offset: i64) {
        self.spans = self.spans.iter().filter_map(|span| span.within(0, offset)).collect();
    }
}

/// Ranges that touch, from `from` to `to`, with like neighbours joined. What no span covers is `unwatched`.
pub fn flatten(spans: &[Span], from: i64, to: i64) -> Vec<Span> {
    let whole = Span { from, to, status: Status::Unwatched };
    let inside = spans.iter().chain([&whole]).filter_map(|span| span.within(from, to));
    let mut edges = Vec::from_iter(inside.flat_map(|span| [(span.from, span.status, 1), (span.to, span.status, -1)]));
    edges.sort_unstable();
    let (mut covering, mut ranges) = (BTreeMap::<Status, i32>::new(), Vec::<Span>::new());
    for (&(from, status, change), &(to, ..)) in edges.iter().zip(edges.iter().skip(1)) {
        *covering.entry(status).or_default() += change;
        let Some((&status, _)) = covering.iter().rfind(|(_, count)| **count > 0).filter(|_| from < to) else {
            continue;
        };
        match ranges.last_mut() {
            Some(last) if last.status == status => last.to = to,
            _ => ranges.push(Span { from, to, status }),
        }
    }
    ranges
}
