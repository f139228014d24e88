//! What this process cannot see now, and how old its last word from Kafka is.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use super::docs::linked;
use super::parts::{ROWS_PER_PAGE, ago, number, text};
use crate::coverage::{Coverage, Instance, Stage};
use crate::output::Views;
use crate::report::words::{count, list};
use crate::report::{age, short_duration};

/// A reader's fetches and heartbeats are answered at least every five seconds, unless it is set up otherwise.
const QUIET_AFTER: Duration = Duration::from_secs(10);
/// Clients redial a broker that they need far more often than this.
const BROKER_NEEDED_FOR: SignedDuration = SignedDuration::from_mins(5);
/// After this, a silent pod whose partitions others have taken is only listed.
const SILENCE_MATTERS_FOR: SignedDuration = SignedDuration::from_hours(1);

pub struct Sight {
    /// What is going on now, the latest first.
    pub hindrances: Vec<Hindrance>,
    pub is_catching_up: bool,
    /// When a consumer last got an answer. At a hub, when a pod or a broker was last heard.
    pub heard_at: Option<Timestamp>,
    /// Partitions are assigned, and yet no answer comes.
    pub is_quiet: bool,
}

pub struct Hindrance {
    reason: &'static str,
    detail: String,
    since: Timestamp,
}

impl Sight {
    pub fn of(coverage: &Coverage, views: &Views, now: Timestamp) -> Self {
        let (mut is_read, mut seen_at, mut holders) = (false, None, BTreeSet::new());
        views.each_position(|position| {
            is_read |= position.assigned && position.fetched_at.is_some();
            seen_at = seen_at.max(position.bounds_seen_at).max(position.committed_at);
            holders.extend(position.instance.as_ref().filter(|name| !holders.contains(*name)).cloned());
        });
        let blindness = coverage.blindness().into_iter();
        let mut hindrances =
            Vec::from_iter(blindness.map(|it| Hindrance { reason: it.reason, detail: it.detail, since: it.since }));
        let down = coverage
            .brokers()
            .into_iter()
            .filter(|it| !it.reachable && now.duration_since(it.dialled_at) < BROKER_NEEDED_FOR);
        hindrances.extend(down.map(|broker| Hindrance {
            reason: "broker unreachable",
            detail: format!("{}: {}", broker.address, broker.error.unwrap_or_default()),
            since: broker.dialled_at,
        }));
        let pods = coverage.fleet.instances();
        let is_missed = |pod: &&Instance| {
            pod.state == "silent"
                && (holders.contains(&pod.instance) || now.duration_since(pod.last_heard) < SILENCE_MATTERS_FOR)
        };
        hindrances.extend(pods.iter().flat_map(|pods| pods.iter()).filter(is_missed).map(|pod| Hindrance {
            reason: "pod silent",
            detail: format!(
                "{} has not been heard for {}, and did not say that it was stopping",
                pod.instance,
                age(pod.last_heard)
            ),
            since: pod.last_heard,
        }));
        hindrances.sort_by_key(|hindrance| std::cmp::Reverse(hindrance.since));
        let silence = coverage.consumer_silence();
        let heard_at = match &pods {
            Some(pods) => pods.iter().map(|pod| pod.last_heard).max().max(seen_at),
            None if is_read => now.checked_sub(silence).ok(),
            None => seen_at,
        };
        let is_starting = coverage.fleet.journal().is_some_and(|journal| journal.state == Stage::Connecting);
        Self {
            hindrances,
            is_catching_up: coverage.fleet.is_catching_up() || (pods.is_some() && is_starting),
            heard_at,
            is_quiet: pods.is_none() && is_read && silence > QUIET_AFTER,
        }
    }

    /// Whether finding nothing means that there is nothing.
    pub fn is_clear(&self) -> bool {
        self.hindrances.is_empty() && !self.is_catching_up && !self.is_quiet
    }

    pub fn data_age(&self, now: Timestamp) -> Option<String> {
        self.heard_at.map(|at| short_duration(now.duration_since(at).as_secs()))
    }

    pub fn banner(&self, now: Timestamp) -> Markup {
        let item =
            |Hindrance { reason, detail, .. }: &Hindrance| html! { p { code { (reason) } " " (linked(detail)) } };
        html! {
            @if self.is_catching_up {
                section.notice #behind { h2 { "The hub is still reading its journal: this page is not up to date" } }
            }
            @if let Some(age) = self.data_age(now).filter(|_| self.is_quiet) {
                section.notice #quiet {
                    h2 { "No consumer has had an answer from Kafka for " (age) }
                    p { "A broker may be down, or the consumers may be stuck. The figures here are at least that old." }
                }
            }
            // Only one is spelled out, so that on a phone the incidents stay on the first screen.
            @if let Some((latest, rest)) = self.hindrances.split_first() {
                section.notice #blind {
                    h2 { (count(self.hindrances.len(), "blind spot")) ": this page may not show everything" }
                    (item(latest))
                    @if !rest.is_empty() {
                        details {
                            summary { "Also: " (list(BTreeSet::from_iter(rest.iter().map(|it| it.reason)))) }
                            @for hindrance in rest.iter().take(ROWS_PER_PAGE) { (item(hindrance)) }
                        }
                    }
                }
            }
        }
    }

    /// The blind spots that are over. They no longer colour the page, but explain an `unwatched` range.
    pub fn ended(&self, coverage: &Coverage) -> Markup {
        let mut spots = coverage.blind_spots();
        spots.retain(|spot| self.hindrances.iter().all(|hindrance| hindrance.reason != spot.reason));
        spots.sort_by_key(|spot| std::cmp::Reverse(spot.last_seen));
        html! {
            @if !spots.is_empty() {
                details #ended {
                    summary { (count(spots.len(), "earlier blind spot")) }
                    @for spot in spots.iter().take(ROWS_PER_PAGE) {
                        p { code { (spot.reason) } " " (text(&spot.detail)) " (" (number(spot.count)) "×, last " (ago(spot.last_seen)) ")" }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{BlindSpot, Reason};

    fn shown(coverage: &Coverage) -> (bool, String, String) {
        let now = Timestamp::now();
        let sight = Sight::of(coverage, &Views::default(), now);
        (sight.is_clear(), sight.banner(now).into_string(), sight.ended(coverage).into_string())
    }

    #[test]
    fn a_blind_spot_that_has_ended_leaves_the_banner_for_the_footer() {
        let (coverage, spot) = (Coverage::new(), BlindSpot::new(Reason::Tls, "unread"));
        coverage.report(spot.clone());
        let lapse = coverage.lapse(&spot);
        assert!(matches!(shown(&coverage), (false, banner, ended) if banner.contains("unread") && ended.is_empty()));
        lapse.mend();
        assert!(matches!(shown(&coverage), (true, banner, ended) if banner.is_empty() && ended.contains("unread")));
    }

    #[test]
    fn a_hub_is_not_clear_while_it_catches_up_or_a_pod_has_just_fallen_silent() {
        let coverage = Coverage::new();
        coverage.fleet.open_journal("journal".into());
        coverage.fleet.set_journal(Stage::CatchingUp, None);
        assert!(matches!(shown(&coverage), (false, banner, _) if banner.contains("still reading its journal")));
        coverage.fleet.set_journal(Stage::Current, None);
        for (state, minutes, is_clear) in [("silent", 2, false), ("silent", 90, true), ("stopped", 2, true)] {
            let (last_heard, (blind_spots, blindness)) =
                (Timestamp::now() - SignedDuration::from_mins(minutes), Default::default());
            let pod =
                Instance { instance: "a".into(), state, first_heard: last_heard, last_heard, blind_spots, blindness };
            coverage.fleet.set_instances(vec![pod]);
            assert_eq!(shown(&coverage).0, is_clear, "{state} for {minutes} minutes");
        }
    }
}
