//! For each cause: what happened, and how to prevent it.

use std::time::Duration;

use super::{Telling, commit_failed, in_advice, span};
use crate::conversation::Library;
use crate::engine::detect::Cause::*;
use crate::engine::incident::Severity;
use crate::engine::ledger::{Origin, Stage};
use crate::model::{Name, Printable};

/// The default of `offsets.retention.minutes`.
const OFFSETS_EXPIRE_AFTER: Duration = Duration::from_secs(7 * 86_400);

impl Telling<'_> {
    /// The summary, and the advice that follows the remedies.
    pub(super) fn cause(&self, forerunner: Option<(Name, i64)>) -> (String, Vec<String>) {
        let (found, damage, scope) = (self.found, self.incident.damage, self.around.scope);
        let (reader, place, offset) = (self.reader(), self.place(), found.offset.unwrap_or(-1));
        let (log_end, lasted) = (scope.log.end.map_or(0, |end| end.offset), span(scope.now.since(found.first_at)));
        let started = found.run.filter(|run| run.stage >= Stage::Located);
        // "…, because …" once damage is done, and `otherwise` until then.
        let because = |why: String, otherwise: String| {
            self.losses().map_or(otherwise, |losses| format!("{reader} {losses}, because {why}."))
        };
        let earliest =
            self.setting("auto.offset.reset=earliest", "auto.offset.reset=earliest", "a reset policy of earliest");
        let one = |advice: &str| vec![advice.to_owned()];
        match found.cause {
            BelowLogStart | PassedUnseen if scope.account.shares.is_some() => self.share_overtaken(),
            Rejected | DeliveryLimit => self.dropped(),
            BelowLogStart | BeyondLogEnd | WithinLog | OutOfRange => self.out_of_range(earliest),
            RefusedByFollower => (
                format!(
                    "A follower refused {reader}'s fetch at offset {offset} of {place}, so it had to ask the leader."
                ),
                one("Nothing is lost. If it recurs, look for a replica that lags, or whose retention is shorter."),
            ),
            PassedUnseen => (
                format!(
                    "The log start of {place} passed {reader}'s last known commit ({offset}) between two polls, so {} \
                     cannot be vouched for.",
                    damage.at_risk.map_or_else(String::new, |range| self.offsets(range, None))
                ),
                one(
                    "Look in the application's log for a reset. If it went to the end of the log, it has skipped more. A sidecar would have told.",
                ),
            ),
            Missing | Regressed => {
                let stored = damage
                    .at_risk
                    .map(|range| range.from())
                    .or(found.run.and_then(|run| run.told()).map(|told| told.offset));
                let loss = stored
                    .filter(|_| found.cause == Regressed)
                    .map_or(format!("({offset}) vanished"), |stored| format!("went back from {offset} to {stored}"));
                let (has_expired, why) = self.why_lost();
                let loss = if has_expired { format!("({offset}) expired") } else { loss };
                (
                    because(
                        format!("its stored offset {loss}"),
                        format!("{reader}'s stored offset for {place} {loss}{}.", self.risk("repeat")),
                    ),
                    why,
                )
            }
            TopicIdChanged => {
                let why = format!("was deleted and created anew while {reader} stood at offset {offset}");
                let went_on = started.map_or_else(String::new, |run| format!(", and it went on at {}", run.from));
                (
                    because(format!("the topic {why}"), format!("The topic of {place} {why}{went_on}.")),
                    one(
                        "Whatever it had not read of the old topic is gone. Stop a topic's readers before it is deleted, or give the new topic another name.",
                    ),
                )
            }
            EpochEndedEarly => {
                let (end, gone) = damage.deleted.map_or((offset, String::new()), |it| {
                    (it.from(), self.offsets(it, self.incident.record_times.deleted))
                });
                let effect = self.losses().map_or_else(String::new, |losses| format!(" It then {losses}."));
                (
                    format!(
                        "The log of {place} was cut back to {end}, which removed {gone} that {reader} had read.{effect}"
                    ),
                    vec![format!(
                        "The group has had those records, but no other reader will. New records take the offsets from {end} on, so \
                         offsets that are stored elsewhere now name other records. Look for an unclean leader election or a broker \
                         that lost its disk. To prevent it, produce with acks=all, and set min.insync.replicas=2 and \
                         unclean.leader.election.enable=false."
                    )],
                )
            }
            StaleEpoch => {
                let why = format!("its commit ({offset}) names a leader epoch that had ended before that offset");
                (
                    because(why.clone(), format!("{reader} went back on {place}, because {why}.")),
                    one(
                        "Nothing shows that the log was cut. Commit each record's own leader epoch, or -1 for none, and never 0 in its place.",
                    ),
                )
            }
            SetBack | SetAhead => {
                let (by, verb) = (
                    if found.run.is_some_and(|run| run.origin == Origin::Tool) {
                        "a tool"
                    } else {
                        "a tool, or a member elsewhere,"
                    },
                    if found.cause == SetBack { "repeat" } else { "skip" },
                );
                let by = if found.cause == SetAhead { "a tool" } else { by };
                (
                    because(
                        format!("{by} set its offset to {offset}"),
                        format!(
                            "{reader}'s offset for {place} was set to {offset} by {}{}.",
                            by.trim_end_matches(','),
                            self.risk(verb)
                        ),
                    ),
                    one("Nothing to do if this was meant."),
                )
            }
            WentBack | NotOwner => {
                let (what, prevention) = match found.cause {
                    WentBack => (
                        format!("committed {offset} for {place}, below an earlier commit"),
                        "Look for commits from several threads, or for an asynchronous commit that is retried after a later one.",
                    ),
                    _ => (
                        format!("committed {offset} for {place} from a member that no longer owns it"),
                        "When partitions are revoked, finish or drop their work, and remove them from the offsets to commit.",
                    ),
                };
                (because(format!("it {what}"), format!("{reader} {what}{}.", self.risk("repeat"))), one(prevention))
            }
            BeyondDelivered | CommitBeyondLog => {
                let beyond =
                    if found.cause == BeyondDelivered { "what it had been sent" } else { "the end of the log" };
                let what = format!("offset for {place} was committed as {offset}, beyond {beyond}");
                let mut advice =
                    one("Commit the offset of the last processed record plus one, and for its own partition.");
                if log_end < offset && started.is_none_or(|run| run.from != offset) {
                    advice.push(format!("If the log has not grown that far by the next start, the reader goes out of range, and {earliest} then replays all of the log."));
                }
                (because(format!("its {what}"), format!("{reader}'s {what}{}.", self.risk("skip"))), advice)
            }
            NewGroup | NewPartition | NeverCommitted | DeletedByTool => {
                let (why, prevention) = match found.cause {
                    NewGroup => ("the group is new", "Nothing to do if the group is meant to be new.".to_owned()),
                    NewPartition if found.is_unproven => (
                        "the group has never committed there",
                        "Nothing to do unless the partition was added since the group began.".to_owned(),
                    ),
                    NewPartition if self.around.is_past_copies(found) => (
                        "it started past the copies that a replay had put there",
                        "Before a group first reads such a topic, set its start with replay's --set-start.".to_owned(),
                    ),
                    NewPartition => (
                        "the partition is new to the group",
                        format!(
                            "Whatever is written before the group notices a new partition is skipped, unless it has {earliest}."
                        ),
                    ),
                    NeverCommitted => (
                        "the group has read there before without committing",
                        format!("Commit the position once a partition is assigned, or use {earliest}."),
                    ),
                    _ => ("a tool had deleted its offset", "Nothing to do if this was meant.".to_owned()),
                };
                let what = self
                    .losses()
                    .unwrap_or_else(|| format!("started {place} at offset {}", started.map_or(offset, |run| run.from)));
                let earlier = forerunner
                    .as_ref()
                    .map(|(group, offset)| format!("; the same client read it as {} up to {offset}", Printable(group)));
                let renamed = forerunner.map(|(group, _)| {
                    format!("If the group's id was changed from {} by mistake, change it back.", in_advice(&group))
                });
                (
                    format!("{reader} {what}, with no stored offset because {why}{}.", earlier.unwrap_or_default()),
                    renamed.into_iter().chain([prevention]).collect(),
                )
            }
            JumpedForward | JumpedBack => {
                let why = format!("it jumped to {offset}");
                (
                    because(why.clone(), format!("{reader} moved in {place}: {why}.")),
                    one(match found.cause == JumpedBack && self.incident.ignores_commits {
                        true => {
                            "Nothing to do if it was meant to go back, as after a restore from an older checkpoint."
                        }
                        false => "Nothing to do if the application meant to seek there.",
                    }),
                )
            }
            RestartedAhead => {
                let why = format!("it restarted at offset {offset}, further on than it had got");
                let uncommitted = found.earlier.and_then(|run| Some((run.committed()?, run.records_end)));
                let uncommitted = uncommitted.filter(|(committed, sent)| committed < sent).map(|(committed, sent)| {
                    format!(
                        "The reader before was also sent offsets {committed} to {sent}, and did not commit them. If its \
                         output counts only at a checkpoint, replay those too."
                    )
                });
                let prevention = "Look for a deploy without the job's state, or for offsets that the application has \
                                  lost. If it is meant to start at the end each time, have a [[groups]] rule ignore \
                                  position_jump.";
                (
                    because(why.clone(), format!("{reader} moved in {place}: {why}.")),
                    uncommitted.into_iter().chain([prevention.to_owned()]).collect(),
                )
            }
            LeftGroup | ConnectionsClosed | Expelled => {
                let (how, prevention) = match found.cause {
                    Expelled => ("was expelled from", self.on_expulsion()),
                    cause => (if cause == LeftGroup { "left" } else { "dropped out of" }, "To have fewer duplicates, handle SIGTERM, and commit and close the consumer before the process ends.".to_owned()),
                };
                let again = damage.replayed.map(|it| {
                    format!(
                        ", and the next is being sent {} again",
                        self.offsets(it, self.incident.record_times.replayed)
                    )
                });
                (
                    format!(
                        "A reader of {reader} {how} {place} with its commit at {offset}{}.",
                        again.unwrap_or_else(|| self.risk("repeat"))
                    ),
                    vec![
                        "The range is an upper bound, since clients fetch ahead of their application.".to_owned(),
                        prevention,
                    ],
                )
            }
            Crashing | LeavingGroup | ExpelledAgain => {
                let sent = damage.replayed.map_or_else(
                    || "the same records".to_owned(),
                    |it| self.offsets(it, self.incident.record_times.replayed),
                );
                let advice = match found.cause {
                    Crashing => format!(
                        "The reader ends before it commits. Look at the record at offset {offset} and those after it, and in the application's log for what they do to it."
                    ),
                    ExpelledAgain => self.on_expulsion(),
                    _ => format!(
                        "Processing one poll takes too long: {}.",
                        self.setting(
                            "lower max.poll.records, or raise max.poll.interval.ms",
                            "poll more often, or raise max.poll.interval.ms",
                            "take fewer records at a time, or allow it more time"
                        )
                    ),
                };
                (
                    format!(
                        "{reader} has started {place} at offset {offset} {} times without committing, and is sent {sent} each time.",
                        found.count + 2
                    ),
                    vec![advice],
                )
            }
            CommitRefused => {
                self.around.failure(found).map(|failure| commit_failed::tell(self, failure)).unwrap_or_default()
            }
            NotAdvancing | Retrying => (
                match found.cause {
                    Retrying => format!(
                        "{reader} has gone back to offset {offset} of {place} again and again for {lasted}, and gets no further."
                    ),
                    _ => format!(
                        "{reader} has fetched {place} for {lasted} with its commit stuck at {offset}{}.",
                        self.risk("repeat")
                    ),
                },
                vec![format!(
                    "Look at what the application does with the record at offset {offset}: its processing may hang or fail, or the \
                     code that commits may have died. Do not restart it before you know that it can take the duplicates."
                )],
            ),
            OffByOne => (
                format!(
                    "{reader} has read all of {place} and committed {offset}, the last record's own offset, so every restart repeats one record."
                ),
                one(
                    "Commit the offset of the last processed record plus one. An application that is stuck on its last record looks the same.",
                ),
            ),
            NotFetched => (
                format!(
                    "{reader} holds {place} but has not read it for {lasted}, and stands at {offset} with the log end at {log_end}."
                ),
                one(
                    "Nothing to do if the application has paused it on purpose. Otherwise look for a pause() with no resume(), or for a worker that hangs or has died. Restarting the member clears both.",
                ),
            ),
            OpenTransaction => (
                format!(
                    "{reader} cannot read {place} beyond offset {offset}, because a transaction has been open there for {lasted} or more; the log goes on to {log_end}."
                ),
                vec![format!(
                    "Nothing is lost. Find the producer whose transaction starts at {offset}: `{}`. Restarting it ends the transaction, \
                     and so does its transaction.timeout.ms. One that outlasts that is hanging, and the same tool can abort it.",
                    self.advice.producers(self.incident)
                )],
            ),
            UnstableOffset => {
                let id = scope.account.trouble.as_ref().and_then(|trouble| trouble.unstable.as_ref()?.1.as_ref());
                let transaction = id.map_or_else(
                    || "an open transaction".to_owned(),
                    |id| format!("the open transaction {}", Printable(id)),
                );
                (
                    format!(
                        "{reader} has been unable to start on {place} for {lasted}, because its offset hangs in {transaction} (UNSTABLE_OFFSET_COMMIT)."
                    ),
                    vec![format!(
                        "Nothing is lost. Restarting the producer that commits this group's offsets ends the transaction, and so does its \
                         transaction.timeout.ms. To find it: `{}`.",
                        self.advice.transactions()
                    )],
                )
            }
            LogStartApproaching => {
                let start = scope.log.start.map_or(0, |start| start.offset);
                let outlook = match found.time_left {
                    _ if offset < start => "has overtaken it".to_owned(),
                    Some((soonest, latest)) => format!(
                        "will overtake it in {} to {} at this pace",
                        span(soonest),
                        span(latest.max(Duration::from_secs(1)))
                    ),
                    None => "may overtake it with its next step; there is too little history to say when".to_owned(),
                };
                (
                    format!("{reader} stands at offset {offset} of {place}, and the log start ({start}) {outlook}."),
                    one(
                        "Raise retention.ms or retention.bytes of the topic now, which buys time at once. Then start the reader, or make it faster.",
                    ),
                )
            }
        }
    }

    pub(super) fn on_expulsion(&self) -> String {
        let timeout = self.setting("session.timeout.ms", "session.timeout.ms", "its session timeout");
        format!(
            "The member was expelled from the group, and its successor repeats all since the last commit. Look for a process that was frozen, starved or cut off for longer than {timeout}."
        )
    }

    fn out_of_range(&self, earliest: &str) -> (String, Vec<String>) {
        let (found, damage, log) = (self.found, self.incident.damage, self.around.scope.log);
        let started = found.run.filter(|run| run.stage >= Stage::Located);
        let (start, end) =
            started.map_or((log.start.map_or(0, |it| it.offset), log.end.map_or(0, |it| it.offset)), |run| run.log);
        let position = found.offset.map_or_else(|| "position".to_owned(), |offset| format!("position ({offset})"));
        let purger = log
            .purge
            .as_deref()
            .filter(|(_, to)| Some(*to) > found.offset)
            .map(|(client, _)| in_advice(client.as_deref().unwrap_or("with no id")));
        let (why, prevention) = match (found.cause, purger) {
            (BelowLogStart, Some(client)) => (
                format!("client {client} purged the log with DeleteRecords past its {position}, up to {start}"),
                format!("To prevent it, have client {client} purge with DeleteRecords only what every group has committed."),
            ),
            (BelowLogStart, _) => (
                format!("its {position} had fallen below the log start ({start})"),
                match damage.skipped {
                    _ if self.incident.severity == Severity::Info && !damage.is_loss() => "Nothing that the group still needed is gone.".to_owned(),
                    Some(_) => format!("To prevent it, keep retention longer than the reader's longest outage, and use {earliest}, which skips nothing that is left."),
                    None => "To prevent it, keep retention longer than the reader's longest outage.".to_owned(),
                },
            ),
            (BeyondLogEnd, _) => (
                format!("its {position} was beyond the log end ({end})"),
                "Look for a commit or seek that was too high, a topic that was created anew, or a log that was truncated; records before the new position may not have been read.".to_owned(),
            ),
            (cause, _) => (
                format!("the broker refused its {position} as out of range"),
                if cause == WithinLog { "The offset is in the log now; check whether its replica was behind or truncated.".to_owned() } else { format!("Most often, retention has overtaken the reader. See where the log starts: `{}`.", self.advice.bounds(self.incident)) },
            ),
        };
        let what = self.losses().unwrap_or_else(|| {
            started.map_or(format!("cannot read {}", self.place()), |run| {
                format!("moved to offset {} of {}", run.from, self.place())
            })
        });
        let stuck = started.is_none().then(|| "A client with no reset policy stays stuck until you move it, and one that resets to the end skips the rest.".to_owned());
        (format!("{} {what}, because {why}.", self.reader()), stuck.into_iter().chain([prevention]).collect())
    }

    /// Whether the offset's age fits expiry, and what to look into.
    fn why_lost(&self) -> (bool, Vec<String>) {
        let Some(commit) = &self.found.commit else { return (false, Vec::new()) };
        let (age, own_limit) =
            (self.found.first_at.since(commit.at), Duration::from_secs(commit.retention_seconds.into()));
        let is_missing = self.found.cause == Missing;
        if is_missing && !own_limit.is_zero() && age >= own_limit {
            return (
                true,
                vec![format!(
                    "That is expiry: the client's commit itself asked to be kept for only {}. Have it leave the retention time to the broker.",
                    span(own_limit)
                )],
            );
        } else if is_missing && age >= OFFSETS_EXPIRE_AFTER {
            return (
                true,
                vec![format!(
                    "It had been known for {}, which fits expiry (offsets.retention.minutes, 7 days by default). Raise that above the group's longest stop.",
                    span(age)
                )],
            );
        }
        let is_after_failover = self.found.report.is_some_and(|it| it.is_after_failover)
            || self.found.run.and_then(|run| run.told()).is_some_and(|it| it.is_after_failover);
        let coordinator = match is_after_failover || !is_missing {
            true => {
                "Its coordinator restarted or changed first, so check the replicas and elections of __consumer_offsets."
            }
            false => {
                "No restart or change of its coordinator was seen first. A deletion by a tool that goes around offsetwatch looks the same."
            }
        };
        let expiry = format!(
            "The offset had been known for {}, too short a time for expiry unless offsets.retention.minutes is far below its default of 7 days.",
            span(age)
        );
        (false, vec![coordinator.to_owned(), expiry])
    }

    /// Advice names a setting only if the reader's library has it.
    fn setting(&self, java: &'static str, librdkafka: &'static str, other: &'static str) -> &'static str {
        match self.found.run.or(self.found.earlier).or(self.around.scope.account.reader()).map(|run| run.library) {
            Some(Library::Java) => java,
            Some(Library::Librdkafka) => librdkafka,
            _ => other,
        }
    }
}
