//! Goes through an account's facts in order, posts each to the [`Books`], and collects the findings.
//!
//! Between runs the stored offset may come apart from the books' end: it vanishes, a tool moves it, the log start
//! passes it. That is an *open* finding with nothing but a risk, and it takes the damage of the next start. A
//! finding stays open until a reader commits past it, since each restart before that falls into the same hole.

use std::time::Duration;

use super::books::Books;
use super::stored::Word;
use super::{Cause, Finding, Life, Scope};
use crate::engine::damage::{Damage, Range};
use crate::engine::incident::{Kind, Severity};
use crate::engine::ledger::{Fact, Origin, Ranges, Report, Run, Stage, Status, TopicTag};
use crate::model::Time;

/// Deleting a topic takes its partitions from their members, who get them back if it is soon created anew.
const AWAITS_NEW_TOPIC_FOR: Duration = Duration::from_secs(600);

pub fn find(scope: Scope<'_>) -> (Books<'_>, Vec<Finding<'_>>) {
    let (open, closed, holder, last_report, is_moved_unseen, lowest_stored, may_have_strangers, repeats) =
        Default::default();
    let books = Books::new(&scope.account.settled);
    let mut walk = Walk {
        scope,
        books,
        open,
        closed,
        holder,
        last_report,
        is_moved_unseen,
        lowest_stored,
        may_have_strangers,
        repeats,
    };
    for fact in scope.account.facts() {
        match fact {
            Fact::Recalled(it) if walk.enter_topic(it.topic, it.at) => walk.recall(&it.ranges),
            Fact::Run(run) if walk.enter_topic(run.topic, run.began_at) => walk.post_run(run),
            Fact::Report(report) if walk.enter_topic(report.topic, report.at) => walk.post_report(report),
            _ => {}
        }
    }
    walk.enter_topic(scope.topic.tag(), scope.topic.since);
    walk.finish()
}

pub(super) struct Walk<'a> {
    pub scope: Scope<'a>,
    pub books: Books<'a>,
    /// With where the reader that it hurt went on, once one has.
    pub open: Option<(Finding<'a>, Option<i64>)>,
    pub closed: Vec<Finding<'a>>,
    /// The last run of a reader, whether it fetched or not, and the last report since.
    pub holder: Option<&'a Run>,
    pub last_report: Option<&'a Report>,
    /// The stored offset has moved, and no run explains it.
    pub is_moved_unseen: bool,
    /// The lowest that it has been since a watched reader started, so an unwatched one may have started there.
    pub lowest_stored: Option<i64>,
    /// A reader that was not watched may have had the partition since the books last moved.
    pub may_have_strangers: bool,
    /// Starts in a row at one offset, not counting the first.
    pub repeats: u64,
}

impl<'a> Walk<'a> {
    fn post_run(&mut self, run: &'a Run) {
        if !run.is_reader() {
            let commit = run.commit.clone().filter(|_| !run.is_voided);
            return self.hear(commit, Word::of_run(run, run.acted_at()));
        }
        // Whoever came between two readers matters only if the stored offset has moved meanwhile.
        let told = run.told().map(|told| told.offset).filter(|told| *told >= 0);
        let left_at = self.holder.and_then(|earlier| earlier.committed().or(earlier.told().map(|told| told.offset)));
        self.may_have_strangers |= told.is_none_or(|told| Some(told) != left_at) && !self.follows_without_gap(run);
        let is_unexplained = run.origin == Origin::Unseen && self.predecessor(run).is_none();
        let expected = self.expected_start(run);
        self.start(run, expected);
        if is_unexplained && run.stage >= Stage::Located {
            self.doubt_holes_before(run);
        }
        self.books.read(run, expected);
        (self.holder, self.last_report) = (Some(run), None);
        self.lowest_stored.take_if(|_| run.stage >= Stage::Located);
        self.may_have_strangers &= told.is_none_or(|told| Some(told) != self.books.end)
            && (run.stage < Stage::Located || (run.told().is_some() && self.is_moved_unseen));
        self.post_commit(run);
        self.post_end(run);
    }

    /// Adds what a start has cost to the open finding, if that is the same hole, or else as a new one.
    pub(super) fn record(&mut self, mut found: Finding<'a>, went_on_at: Option<i64>, run: &Run) {
        let kind = found.cause.kind();
        let is_same_hole = |(open, landed): &mut (Finding, Option<i64>)| {
            open.cause.kind() == kind
                && (run.told().is_some() || landed.is_none_or(|landed| found.offset < Some(landed)))
        };
        if let Some((open, landed)) = self.open.take_if(is_same_hole) {
            let is_hole_own = matches!(kind, Kind::OffsetOutOfRange | Kind::LogTruncated);
            let is_counted = landed.is_some() || (is_hole_own && open.run.is_some());
            if went_on_at.is_none() && landed.is_some() {
                found.damage = Damage { deleted: found.damage.deleted.or(open.damage.deleted), ..open.damage };
            } else if kind == Kind::LogTruncated {
                found.damage.deleted =
                    open.damage.deleted.into_iter().chain(found.damage.deleted).max_by_key(|it| it.count());
            }
            found.offset = match kind {
                Kind::OffsetOutOfRange if open.run.is_none() => found.offset.or(open.offset),
                Kind::OffsetOutOfRange => open.offset.into_iter().chain(found.offset).min(),
                _ => open.offset,
            };
            found.count += if is_counted { open.count } else { 0 };
            found.is_unproven = open.is_unproven;
            found.earlier = if kind == Kind::OffsetLost { open.earlier } else { found.earlier };
            (found.severity, found.first_at) = (found.severity.max(open.severity), open.first_at);
            (found.report, found.commit) = (open.report, open.commit);
            self.open = Some((found, went_on_at.or(landed)));
        } else if run.is_settled {
            // It has been reported.
        } else if kind == Kind::PositionJump || found.is_unproven && kind != Kind::OffsetOutOfRange {
            // A reader that commits where it is about to seek to has made no wrong commit.
            if self
                .open
                .take_if(|(open, landed)| {
                    landed.is_none()
                        && matches!(open.cause, Cause::WentBack | Cause::BeyondDelivered | Cause::CommitBeyondLog)
                })
                .is_some()
            {
                self.books.stored_offset().into_iter().for_each(|stored| self.books.pass(stored.min(run.from)));
            }
            self.close(found);
        } else if kind != Kind::CommitAhead || found.damage.is_loss() {
            self.close_open();
            self.open = Some((found, went_on_at));
        }
    }

    fn findings(&mut self) -> impl Iterator<Item = &mut Finding<'a>> {
        self.closed.iter_mut().chain(self.open.as_mut().map(|(open, _)| open))
    }

    /// Nobody can read a record after its deletion. So the group had got it before the journal's first run.
    fn recall(&mut self, ranges: &Ranges) {
        for Finding { damage, cause, .. } in self.findings() {
            let Some(deleted) = damage.deleted.filter(|_| cause.kind() != Kind::LogTruncated) else { continue };
            let had = ranges.with_status(Status::Consumed).find(|it| (it.from()..it.to()).contains(&deleted.from()));
            let rest = |range: Range| Range::new(range.from().max(had.map_or(0, Range::to)), range.to());
            (damage.deleted, damage.skipped) = (rest(deleted), damage.skipped.and_then(rest));
        }
        self.books.recall(ranges);
    }

    /// Returns false for a fact about a topic that has since been created anew.
    fn enter_topic(&mut self, topic: TopicTag, at: Time) -> bool {
        let known = self.books.topic;
        if topic == 0 || known == topic || known == self.scope.topic.tag() && known != 0 {
            return topic == 0 || known == topic;
        }
        if known != 0 && (self.books.end.is_some() || self.holder.is_some()) {
            let is_waiting = |run: &Run| {
                run.end.as_ref().is_none_or(|end| !end.how.is_departure() && at.since(end.at) < AWAITS_NEW_TOPIC_FOR)
            };
            let severity = if self.holder.is_some_and(is_waiting) { Severity::Critical } else { Severity::Info };
            let position =
                self.books.reader.filter(|_| severity == Severity::Critical).map(|run| run.position).or(self.books.end);
            let found = Finding { earlier: self.holder, ..Finding::new(Cause::TopicIdChanged, severity, position, at) };
            self.close_open();
            // An offset goes with its topic, and the new topic is owed from its beginning.
            self.books = Books::default();
            self.books.pass(0);
            self.open = Some((found, None)).filter(|_| self.holder.is_some());
            (self.is_moved_unseen, self.repeats, self.last_report) = (self.holder.is_none(), 0, None);
        }
        self.books.topic = topic;
        true
    }

    fn finish(mut self) -> (Books<'a>, Vec<Finding<'a>>) {
        let (stored, end) = (self.books.stored_offset(), self.books.end);
        let may_be_proven = self.is_moved_unseen && self.holder.is_some_and(Run::is_complete);
        let is_starting = self.holder.is_some_and(|run| run.is_live() && run.stage < Stage::Served);
        self.books.is_provisional = self.open.is_some() || may_be_proven || is_starting;
        if let Some((mut found, landed)) = self.open.take() {
            self.is_moved_unseen &= landed.is_none();
            let gap = stored.zip(end).and_then(|(stored, end)| Range::new(stored.min(end), stored.max(end)));
            found.damage.at_risk = match found.cause.kind() {
                // Its application may still be working through what it had prefetched.
                Kind::OffsetOutOfRange if found.cause != Cause::BeyondLogEnd => {
                    end.zip(found.offset).filter(|_| stored.is_some()).and_then(|(end, to)| Range::new(end, to))
                }
                Kind::CommitAhead | Kind::CommitRewind | Kind::OffsetLost if landed.is_none() => gap,
                _ => found.damage.at_risk,
            };
            if found.cause.kind() != Kind::LogTruncated && !found.is_unproven {
                self.books.mark_holes(&found.damage);
            }
            if found.cause.kind() == Kind::OffsetOutOfRange && landed.is_some() && found.damage == Damage::default() {
                found.life = Life::Over;
            }
            let is_withdrawn =
                self.is_moved_unseen && landed.is_none() && is_only_risk(found.cause) && found.cause != Cause::SetAhead;
            if !is_withdrawn && (landed.is_some() || found.cause != Cause::DeletedByTool) {
                self.closed.push(found);
            }
        }
        self.accept_stored();
        self.books.close(self.does_commit(), self.scope.log.start.map(|start| start.offset));
        let furthest = self.books.reader.and_then(|run| self.beside(run).map(|other| other.position).max());
        self.books.read_to = self.books.read_to.and(self.books.read_to.max(furthest));
        (self.books, self.closed)
    }

    /// The group has got to the stored offset where that could not be seen.
    pub(super) fn accept_stored(&mut self) {
        let Some(stored) = self.books.stored.as_ref().filter(|_| std::mem::take(&mut self.is_moved_unseen)) else {
            return;
        };
        // A reader's commit has an epoch, and a tool's has none.
        let (offset, is_readers) = (stored.offset, stored.epoch >= 0);
        if self.books.reader.is_some_and(|run| run.is_live() || (is_readers && !run.is_complete())) {
            self.books.consume(offset);
        }
        if self.open.as_ref().is_none_or(|(open, landed)| landed.is_none() || open.cause == Cause::SetBack) {
            let from = self.books.end.into_iter().chain(self.lowest_stored.take()).min();
            self.books.ranges.doubt_holes(from.unwrap_or(offset), offset);
        }
        match self.open.take() {
            Some((found, None)) if is_only_risk(found.cause) => {}
            Some((found, _)) => self.close(Finding { life: moved_on(&found, self.books.stored_at), ..found }),
            None => {}
        }
        self.books.pass(offset);
    }

    /// Nothing shows how this run got to its start.
    fn doubt_holes_before(&mut self, run: &Run) {
        let earlier = self.holder.filter(|earlier| earlier.stage >= Stage::Located);
        if earlier.is_some_and(|earlier| run.from < earlier.from) {
            self.close_landed();
            let hole = self.books.ranges.iter().find(|span| span.from < run.from && run.from < span.to).copied();
            hole.into_iter().for_each(|hole| self.books.ranges.doubt_holes(hole.from, hole.to));
        }
        let reached = earlier.map(|earlier| earlier.position).or(self.books.stored_offset());
        reached
            .filter(|reached| *reached < run.from)
            .into_iter()
            .for_each(|it| self.books.ranges.doubt_holes(it, run.from));
    }

    /// The log ends at `end`, so what was skipped beyond that is no longer there to be read.
    pub(super) fn cut(&mut self, end: i64) {
        for Finding { damage, severity, .. } in self.findings() {
            let Some(skipped) = damage.skipped else { continue };
            damage.skipped = Range::new(skipped.from(), skipped.to().min(end));
            *severity = if damage.is_loss() { *severity } else { Severity::Info };
        }
        self.books.cut(end);
    }

    /// The group has got past the hole, so no later start can widen it.
    pub(super) fn close_landed(&mut self) {
        if self.open.as_ref().is_some_and(|(found, landed)| landed.is_some() && found.cause.kind() != Kind::ReplayLoop)
        {
            self.close_open();
        }
    }

    /// Another finding takes its place. If it has hurt nobody, nothing is left of it.
    pub(super) fn close_open(&mut self) {
        if let Some((found, _)) = self.open.take().filter(|(found, landed)| {
            landed.is_some() || found.damage.is_loss() || found.cause == Cause::TopicIdChanged
        }) {
            self.close(Finding { life: moved_on(&found, found.last_at), ..found });
        }
    }

    pub(super) fn close(&mut self, mut found: Finding<'a>) {
        if !found.is_unproven {
            let deleted = found.damage.deleted.filter(|_| found.cause.kind() != Kind::LogTruncated);
            self.books.mark_holes(&Damage { deleted, ..found.damage });
        }
        let is_harmless = !found.damage.is_loss() && found.run.is_some_and(|run| run.stage >= Stage::Located);
        if is_harmless && found.cause != Cause::TopicIdChanged {
            found.life = Life::Over;
        }
        self.closed.push(found);
    }

    pub(super) fn is_pending(&self, kind: Kind) -> bool {
        self.open.as_ref().is_some_and(|(open, landed)| open.cause.kind() == kind && landed.is_none())
    }
}

/// Nothing is left of such a finding once the group has moved on unseen.
fn is_only_risk(cause: Cause) -> bool {
    matches!(cause, Cause::WentBack | Cause::NotOwner | Cause::SetAhead | Cause::DeletedByTool)
        || cause.kind() == Kind::UncommittedExit
}

pub(super) fn moved_on(found: &Finding, at: Time) -> Life {
    if found.life == Life::Ongoing { Life::MovedOn(at) } else { found.life }
}
