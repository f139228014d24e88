//! Lag over time, as a chart and as a sparkline. Time without a sample stays blank.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use jiff::Timestamp;
use maud::{Markup, html};

use super::Scene;
use super::parts::{number, title};
use super::trends::{KEPT_SECONDS, SAMPLE_EVERY, Sample};
use crate::engine::{Incident, Severity};
use crate::report::groups::Group;

const LEAST_SPAN_SECONDS: i64 = 60;

/// Maps time and lag to a square of 100 by 100, which the browser stretches.
struct Plot {
    samples: Vec<Sample>,
    from: i64,
    to: i64,
    top: f64,
}

pub fn sparkline(scene: &Scene, group: &Group) -> Markup {
    html! { @if let Some(plot) = Plot::new(scene, group) { (plot.draw("spark", 60, html! {})) } }
}

pub fn over_time<'a>(scene: &Scene, group: &Group, incidents: impl Iterator<Item = &'a Arc<Incident>>) -> Markup {
    let Some(plot) = Plot::new(scene, group) else {
        return html! { p.quiet { "No lag has been recorded. That takes a group, its commit and the end of a log." } };
    };
    // One line stands for all that would be drawn in the same place.
    let alarms = incidents.filter(|i| i.severity > Severity::Info && i.first_seen.as_second() >= plot.from);
    let lines: BTreeMap<_, _> = alarms.map(|i| ((plot.x(i.first_seen.as_second()) as u32, i.severity), i)).collect();
    let marks = html! {
        @for y in [0, 50, 100] { line.grid x1="0" x2="100" y1=(y) y2=(y) {} }
        @for incident in lines.values() {
            @let x = format!("{:.1}", plot.x(incident.first_seen.as_second()));
            line.began.(<&str>::from(incident.severity)) x1=(x) x2=(x) y1="0" y2="100" { title { (title(incident.kind)) } }
        }
    };
    let clock = |second| Timestamp::from_second(second).unwrap_or_default().strftime("%H:%M:%S").to_string();
    html! {
        figure.chart {
            div.y { @for share in [1.0, 0.5, 0.0] { span { (number((plot.top * share) as u64)) } } }
            (plot.draw("plot", 360, marks))
            div.x { @for second in [plot.from, plot.from.midpoint(plot.to), plot.to] { span { (clock(second)) } } }
            @if !lines.is_empty() { figcaption { "A dashed line is the start of an incident." } }
        }
    }
}

impl Plot {
    /// All groups share one stretch of time, so that their lines can be compared.
    fn new(scene: &Scene, group: &Group) -> Option<Self> {
        let samples = Some(scene.page.trends.of(group)).filter(|samples| !samples.is_empty())?;
        let to = scene.now.as_second();
        let from =
            scene.page.admin.coverage.since.as_second().clamp(to - i64::from(KEPT_SECONDS), to - LEAST_SPAN_SECONDS);
        let highest = samples.iter().map(|sample| f64::from(sample.lag)).fold(10.0, f64::max);
        // A round number whose half is one too.
        let step = 10_f64.powf(highest.log10().floor());
        Some(Self { samples, from, to, top: (highest / step).ceil() * step })
    }

    fn x(&self, second: i64) -> f64 {
        ((second - self.from) as f64 / (self.to - self.from) as f64 * 100.0).clamp(0.0, 100.0)
    }

    fn draw(&self, class: &str, max_points: usize, beneath: Markup) -> Markup {
        let (mut line, mut area) = (String::new(), String::new());
        let is_unbroken =
            |a: &Sample, b: &Sample| u64::from(b.unix_seconds.abs_diff(a.unix_seconds)) <= 3 * SAMPLE_EVERY.as_secs();
        for run in self.samples.chunk_by(is_unbroken) {
            // Thinning keeps the peaks.
            let peaks = run.chunks(self.samples.len().div_ceil(max_points));
            let peaks = peaks.filter_map(|near| near.iter().max_by(|a, b| a.lag.total_cmp(&b.lag)));
            let points: Vec<_> =
                peaks.map(|s| (self.x(s.unix_seconds.into()), 100.0 - f64::from(s.lag) / self.top * 100.0)).collect();
            let Some(((left, _), (right, _))) = points.first().zip(points.last()) else { continue };
            let path = points.iter().map(|(x, y)| format!("{x:.1} {y:.1}")).collect::<Vec<_>>().join(" ");
            // The last stroke makes a lone sample a dot.
            _ = write!(line, "M{path}h0");
            _ = write!(area, "M{left:.1} 100 {path} {right:.1} 100z");
        }
        html! {
            svg.(class) viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="Lag over time" {
                (beneath) path.area d=(area) {} path.line d=(line) {}
            }
        }
    }
}
