//! An incident drawn on its log: the damaged ranges, and the commit and the ends as they were last seen.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::parts::damage_class;
use crate::engine::{Incident, Kind, Position};
use crate::report::damage::{Harm, harms, in_words, since};

/// In pixels: the least that a drawing gets on a phone, and elsewhere. Labels are laid out for each.
const WIDTHS: [(&str, f64); 2] = [("narrow", 260.0), ("wide", 620.0)];
/// Generous for 12px text.
const LETTER_WIDTH: f64 = 7.4;
const ROW_HEIGHT: usize = 17;
const BAR_HEIGHT: usize = 30;
/// In percent. Three lost offsets must show in a log of a billion.
const LEAST_STRETCH: f64 = 7.0;

/// Where each offset that matters lies, in percent.
struct Scale {
    places: BTreeMap<i64, f64>,
    is_true: bool,
}

struct Label {
    x: f64,
    text: String,
    /// Counted away from the bar.
    row: usize,
    anchor: &'static str,
}

pub fn on_log(incident: &Incident, position: Option<&Position>) -> Markup {
    // What has happened since lies on top. More ranges than these would leave no room for their labels.
    let harms = Vec::from_iter(since(incident).into_iter().take(3).chain(harms(incident)));
    let now = |read: fn(&Position) -> Option<i64>| position.and_then(read);
    let (start, end) = (now(|p| p.log_start_offset), now(|p| p.high_watermark));
    let role = match incident.kind {
        Kind::OffsetOutOfRange => Some("asked for"),
        Kind::CommitFailed => Some("attempted"),
        Kind::OffsetLost => Some("lost commit"),
        _ => None,
    };
    let named = [("log start", start), ("commit now", now(|p| p.committed_offset)), ("log end", end)];
    let mut marks: BTreeMap<i64, Vec<&str>> = BTreeMap::new();
    for (name, offset) in role.map(|role| (role, incident.offset)).into_iter().chain(named) {
        offset.filter(|offset| *offset >= 0).into_iter().for_each(|offset| marks.entry(offset).or_default().push(name));
    }
    let scale = Scale::of(harms.iter().flat_map(|harm| [harm.from, harm.to]).chain(marks.keys().copied()));
    if scale.places.len() < 2 {
        return html! {};
    }
    let log = start.zip(end).filter(|(start, end)| (0..*end).contains(start));
    html! {
        figure.log {
            @for (class, width) in WIDTHS { (draw(&scale, &harms, &marks, log, (class, width))) }
            @if !scale.is_true { figcaption { "not to scale" } }
        }
    }
}

fn draw(
    scale: &Scale,
    harms: &[Harm],
    marks: &BTreeMap<i64, Vec<&str>>,
    log: Option<(i64, i64)>,
    (class, width): (&str, f64),
) -> Markup {
    let above = lay_out(marks.iter().map(|(offset, names)| (scale.at(*offset), names.join(", "))), width);
    let below = lay_out(scale.places.iter().map(|(offset, x)| (*x, offset.to_string())), width);
    let height = |labels: &[Label]| labels.iter().map(|label| (label.row + 1) * ROW_HEIGHT + 6).max().unwrap_or(0);
    let (top, bottom) = (height(&above), height(&above) + BAR_HEIGHT);
    let percent = |x: f64| format!("{x:.2}%");
    let stretch = |class: &str, from: i64, to: i64| {
        let (x, size) = (scale.at(from), scale.at(to) - scale.at(from));
        html! { rect.(class) x=(percent(x)) y=(top) width=(percent(size)) height=(BAR_HEIGHT) {} }
    };
    let description = in_words(harms.iter().map(|harm| (harm.name, harm.count()))).unwrap_or("no damage".to_owned());
    html! {
        svg.(class) width="100%" height=(bottom + height(&below)) role="img" aria-label={ "The log: " (description) } {
            rect.outside x="0" y=(top + 1) width="100%" height=(BAR_HEIGHT - 2) {}
            @if let Some((start, end)) = log { (stretch("kept", start, end)) }
            // Where ranges overlap, the worse one lies on top.
            @for (index, harm) in harms.iter().enumerate().rev() {
                (stretch(&damage_class(harm.name), harm.from, harm.to))
                @let (from, to) = (scale.at(harm.from), scale.at(harm.to));
                @let is_covered = harms[..index].iter().any(|over| over.from < harm.to && harm.from < over.to);
                @if text_width(harm.name, width) < to - from && !is_covered {
                    text.range x=(percent((from + to) / 2.0)) y=(top + 19) text-anchor="middle" { (harm.name) }
                }
            }
            @for label in &above {
                line.mark x1=(percent(label.x)) x2=(percent(label.x)) y1=(top - 5 - label.row * ROW_HEIGHT) y2=(bottom) {}
            }
            @for label in &below {
                line x1=(percent(label.x)) x2=(percent(label.x)) y1=(bottom) y2=(bottom + 5 + label.row * ROW_HEIGHT) {}
            }
            @for label in &above {
                text.name x=(percent(label.x)) y=(top - 10 - label.row * ROW_HEIGHT) text-anchor=(label.anchor) { (label.text) }
            }
            @for label in &below {
                text.offset x=(percent(label.x)) y=(bottom + 18 + label.row * ROW_HEIGHT) text-anchor=(label.anchor) { (label.text) }
            }
        }
    }
}

/// Puts each label, from left to right, into the first row where it covers neither another nor the line to one.
fn lay_out(labels: impl Iterator<Item = (f64, String)>, width: f64) -> Vec<Label> {
    let mut placed: Vec<(Label, f64)> = Vec::new();
    for (x, text) in labels {
        let size = text_width(&text, width);
        let (anchor, left) = match x - size / 2.0 {
            ..0.0 => ("start", x),
            left if left + size > 100.0 => ("end", x - size),
            left => ("middle", left),
        };
        let is_in_the_way =
            |row, (other, end): &(Label, f64)| (other.row == row && *end > left) || (other.row > row && other.x > left);
        let row = (0..placed.len()).find(|row| !placed.iter().any(|other| is_in_the_way(*row, other)));
        placed.push((Label { x, text, row: row.unwrap_or(placed.len()), anchor }, left + size));
    }
    placed.into_iter().map(|(label, _)| label).collect()
}

/// In percent, with room to breathe.
fn text_width(text: &str, width: f64) -> f64 {
    (text.len() + 1) as f64 * LETTER_WIDTH / width * 100.0
}

impl Scale {
    fn of(offsets: impl Iterator<Item = i64>) -> Self {
        let mut offsets: Vec<i64> = offsets.collect();
        offsets.sort_unstable();
        offsets.dedup();
        let gaps: Vec<f64> = offsets.windows(2).map(|pair| pair[1].abs_diff(pair[0]) as f64).collect();
        let span: f64 = gaps.iter().sum();
        let is_true = gaps.iter().all(|gap| gap / span * 100.0 >= LEAST_STRETCH);
        let least = if is_true { 0.0 } else { LEAST_STRETCH };
        let free = 100.0 - least * gaps.len() as f64;
        let later = gaps.iter().scan(0.0, |x, gap| {
            *x += least + gap / span * free;
            Some(*x)
        });
        Self { places: offsets.iter().copied().zip([0.0].into_iter().chain(later)).collect(), is_true }
    }

    fn at(&self, offset: i64) -> f64 {
        self.places.get(&offset).copied().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scale_is_true_unless_that_would_hide_a_range() {
        let plain = Scale::of([100, 400, 400, 1100].into_iter());
        assert!(plain.is_true && [100, 400, 1100].map(|offset| plain.at(offset).round()) == [0.0, 30.0, 100.0]);
        let vast = Scale::of([0, 500, 503, i64::MAX].into_iter());
        assert!(
            !vast.is_true
                && (vast.at(503) - vast.at(500)).round() == LEAST_STRETCH
                && vast.at(i64::MAX).round() == 100.0
        );
    }

    #[test]
    fn labels_that_would_collide_take_another_row_and_none_leaves_the_drawing() {
        let labels = [0.0, 7.0, 60.0, 100.0].map(|x| (x, "123456789".to_owned()));
        let placed: Vec<_> = lay_out(labels.into_iter(), 260.0).iter().map(|label| (label.row, label.anchor)).collect();
        assert_eq!(placed, [(0, "start"), (1, "start"), (0, "middle"), (1, "end")]);
    }
}
