//! A share group has no runs. Its stored offset is judged as any group's is, and this adds what its members were
//! seen to do.

use super::{Cause, Finding, Scope, Verdict};
use crate::engine::damage::{Damage, Range};
use crate::engine::incident::{Kind, Severity};
use crate::engine::ledger::{Miss, MissedBy, Ranges, Status};

pub fn find<'a>(scope: Scope<'a>, Verdict { books, findings, .. }: &mut Verdict<'a>) {
    let is_current = |topic| [0, scope.topic.tag()].contains(&topic);
    let Some(shares) = scope.account.shares.as_ref().filter(|shares| is_current(shares.topic)) else { return };
    // The log start may pass records that a member holds, and then accepts.
    let not_accepted = |range: Option<Range>| {
        let parts = range?.without(&shares.accepted);
        Range::new(parts.first()?.from(), parts.last()?.to())
    };
    for miss in shares.losses(scope.rule) {
        let is_told = |found: &Finding| found.damage.deleted.is_some_and(|it| it.overlap(miss.range).is_some());
        if !matches!(miss.by, MissedBy::Deletion { .. }) || !findings.iter().any(is_told) {
            let found = finding(miss);
            books.mark_holes(&found.damage);
            findings.push(found);
        }
    }
    findings.retain_mut(|Finding { cause, damage, .. }| {
        if cause.kind() == Kind::OffsetOutOfRange {
            (damage.deleted, damage.at_risk) = (not_accepted(damage.deleted), not_accepted(damage.at_risk));
        }
        cause.kind() != Kind::OffsetOutOfRange || *damage != Damage::default()
    });

    let latest = &shares.accepted[shares.accepted.len().saturating_sub(Ranges::MAX)..];
    latest.iter().for_each(|range| books.ranges.mark(range.from(), range.to(), Status::Consumed));
    let Some((from, to)) = books.ranges.extent() else { return };
    // Beyond the stored offset, what lies between accepted records may still be under way.
    let stored = books.end.max(books.ranges.holes().next_back().map(|hole| hole.to));
    let reach = |end: i64| books.ranges.iter().fold(end, |end, it| if it.from <= end { end.max(it.to) } else { end });
    let end = stored.filter(|_| books.end.is_some()).map_or(to, reach);
    books.ranges.mark(from, end, Status::Unwatched);
    books.ranges.cut(end);
    books.mark_deleted(scope.log.start.map(|start| start.offset));
}

fn finding<'a>(&Miss { range, at, by }: &Miss) -> Finding<'a> {
    let (range, none) = (Some(range), Damage::default());
    let (cause, severity, damage) = match by {
        MissedBy::Rejection => (Cause::Rejected, Severity::Warning, Damage { skipped: range, ..none }),
        MissedBy::Failure(_) => (Cause::DeliveryLimit, Severity::Warning, Damage { skipped: range, ..none }),
        MissedBy::Deletion { is_proven: true } => {
            (Cause::BelowLogStart, Severity::Critical, Damage { deleted: range, ..none })
        }
        MissedBy::Deletion { .. } => (Cause::PassedUnseen, Severity::Warning, Damage { at_risk: range, ..none }),
    };
    Finding { damage, ..Finding::new(cause, severity, range.map(Range::from), at) }
}
