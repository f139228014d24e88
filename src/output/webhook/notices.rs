//! What the webhook has yet to hear of lasting blindness. Without it, a blind process is as quiet as a healthy one.

use std::time::Duration;

use crate::coverage::Blindness;
use crate::engine::State;
use crate::model::{Name, Printable, Reason};

pub const RUNBOOK: &str = "docs/alerts.md#offsetwatchblind";

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub instance: Name,
    pub blindness: Blindness,
    pub state: State,
}

pub struct Notices {
    instance: Name,
    blind_after: Duration,
    open: Vec<Blindness>,
    /// The reasons whose beginning has been told, and not yet their end.
    told: Vec<Blindness>,
}

impl Notices {
    pub fn new(instance: Name, blind_after: Duration) -> Self {
        Self { instance, blind_after, open: Vec::new(), told: Vec::new() }
    }

    /// `now` is all that is going on.
    pub fn update(&mut self, mut now: Vec<Blindness>) {
        // The webhook's own failures could be told only once they were over.
        now.retain(|each| each.lasted >= self.blind_after && each.reason != Reason::Webhook.label());
        self.open = now;
    }

    /// It stays the next until it is [told](Self::mark_told).
    pub fn next(&self) -> Option<Notice> {
        let first_missing = |of: &[Blindness], from: &[Blindness]| {
            of.iter().find(|each| from.iter().all(|other| other.reason != each.reason)).cloned()
        };
        let begun = first_missing(&self.open, &self.told).map(|blindness| self.notice(blindness, State::Open));
        begun.or_else(|| Some(self.notice(first_missing(&self.told, &self.open)?, State::Resolved)))
    }

    pub fn mark_told(&mut self, Notice { blindness, state, .. }: Notice) {
        self.told.retain(|told| told.reason != blindness.reason);
        self.told.extend((state == State::Open).then_some(blindness));
    }

    pub fn open(&self) -> impl Iterator<Item = Notice> {
        self.open.iter().map(|blindness| self.notice(blindness.clone(), State::Open))
    }

    fn notice(&self, blindness: Blindness, state: State) -> Notice {
        Notice { instance: self.instance.clone(), blindness, state }
    }
}

impl Notice {
    pub fn headline(&self) -> String {
        let has = if self.state == State::Open { "has" } else { "no longer has" };
        format!("offsetwatch at {} {has} a blind spot ({})", Printable(&self.instance), self.blindness.reason)
    }

    pub fn description(&self) -> String {
        let Blindness { detail, since, .. } = &self.blindness;
        let may_be = if self.state == State::Open { "may be" } else { "may have been" };
        format!("Since {since:.0}, records {may_be} lost without an alert: {}", Printable(detail))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tell(notices: &mut Notices, now: &[(Reason, u64)]) -> Vec<(&'static str, State)> {
        let blindness = |&(reason, seconds): &(Reason, u64)| Blindness {
            reason: reason.label(),
            detail: format!("after {seconds} s"),
            since: Default::default(),
            lasted: Duration::from_secs(seconds),
        };
        notices.update(now.iter().map(blindness).collect());
        let told = std::iter::from_fn(|| notices.next().inspect(|notice| notices.mark_told(notice.clone())));
        told.map(|notice| (notice.blindness.reason, notice.state)).collect()
    }

    #[test]
    fn only_what_lasts_is_told_once_as_it_begins_and_once_as_it_ends() {
        let notices = &mut Notices::new("hub".into(), Duration::from_secs(120));
        assert_eq!(tell(notices, &[(Reason::Tls, 119), (Reason::ProbeFailed, 60), (Reason::Webhook, 999)]), []);
        assert_eq!(tell(notices, &[(Reason::ProbeFailed, 120)]), [("probe_failed", State::Open)]);
        assert_eq!(tell(notices, &[(Reason::ProbeFailed, 9_000)]), []);
        assert_eq!(tell(notices, &[(Reason::Tls, 120)]), [("tls", State::Open), ("probe_failed", State::Resolved)]);
    }
}
