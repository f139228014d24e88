//! Whether two accounts of trouble tell of the same thing, so that it is listed once and keeps its id.

use jiff::SignedDuration;

use super::{Entry, Incidents};
use crate::engine::damage::Range;
use crate::engine::incident::{Finder, Incident, Kind, Outcome, State};
use crate::model::Name;

/// A sidecar's probe finds a loss some time after a reader did.
const ECHOES_FOR: SignedDuration = SignedDuration::from_secs(60);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    Likely,
    Certain,
}

impl Incidents {
    /// The listed incident that tells of the same thing as `new`. Among equals, the latest.
    pub(super) fn find(&self, new: &Incident, is_eligible: impl Fn(&Entry) -> bool) -> Option<Name> {
        let listed = self.near(new).filter(|entry| is_eligible(entry)).map(|entry| &entry.incident);
        let matches = listed.filter_map(|old| Some((compare(old, new, self.is_muted)?, old)));
        matches.max_by(|a, b| a.0.cmp(&b.0)).map(|(_, old)| old.id.clone())
    }
}

/// A hub that `is_rereading` its journal finds again all that it found before, at much the same times.
fn compare(old: &Incident, new: &Incident, is_rereading: bool) -> Option<Match> {
    let overlaps = span(old).zip(span(new)).is_some_and(|(a, b)| a.overlap(b).is_some());
    let is_same_reader = match (&old.group, &new.group) {
        (None, None) => old.client_id == new.client_id,
        (Some(own), Some(other)) => own == other,
        // A reader whose group is not known has fallen into the hole that polling found before a group.
        _ => {
            overlaps
                && [old, new].iter().any(|it| it.found_by == Some(Finder::Polling))
                && old.client_id.as_ref().zip(new.client_id.as_ref()).is_none_or(|(a, b)| a == b)
        }
    };
    if old.kind != new.kind || !is_same_reader || old.topic_id.zip(new.topic_id).is_some_and(|(a, b)| a != b) {
        return None;
    }
    let (is_open, has_missed) = (old.state == State::Open, old.damage.missed_span().is_some());
    let is_in_same_place = old.offset == new.offset || overlaps;
    let is_elsewhere = has_missed && !is_in_same_place && old.kind != Kind::TopicRecreated;
    let (gap, is_closed) = (
        new.first_seen.duration_since(old.last_seen),
        matches!(old.outcome, Some(Outcome::Recovered | Outcome::Accepted)),
    );
    let is_current = is_open
        || (is_closed && has_missed && overlaps && old.kind != Kind::LogTruncated)
        || gap < if old.is_loss() { ECHOES_FOR } else { SignedDuration::ZERO };
    let began_together = new.first_seen.duration_since(old.first_seen).abs() < ECHOES_FOR;
    let is_alike = match old.kind {
        _ if old.run.is_some() && old.run == new.run && !is_elsewhere => return Some(Match::Certain),
        _ if old.id == new.id && gap < ECHOES_FOR => return Some(Match::Certain),
        _ if is_rereading && is_in_same_place && (began_together || (has_missed && is_current)) => {
            return Some(Match::Certain);
        }
        _ if is_rereading && !old.is_loss() && began_together => true,
        _ if !is_current || (is_rereading && is_elsewhere) => false,
        Kind::OffsetOutOfRange | Kind::LogTruncated | Kind::RecordsDropped => is_in_same_place,
        // Each sidecar knows only the last commit that it saw.
        Kind::OffsetLost => old.offset == new.offset || (is_open && !(old.damage.is_loss() && old.offset < new.offset)),
        Kind::TopicRecreated => old.topic_id == new.topic_id,
        Kind::ReplayLoop | Kind::StartedWithoutOffset | Kind::PositionJump => {
            let has_same_start = old.damage.skipped.map(Range::from) == new.damage.skipped.map(Range::from);
            old.offset == new.offset
                && (old.run.is_none()
                    || new.run.is_none()
                    || old.kind == Kind::ReplayLoop
                    || (has_same_start && old.kind != Kind::PositionJump))
        }
        _ => is_open && !old.damage.is_loss(),
    };
    is_alike.then_some(Match::Likely)
}

/// A reader that has only been refused so far has an offset and no range.
fn span(incident: &Incident) -> Option<Range> {
    incident.damage.missed_span().or_else(|| Range::new(incident.offset?, incident.offset?.saturating_add(1)))
}
