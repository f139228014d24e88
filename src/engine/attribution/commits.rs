//! Finds the run that a commit belongs to.

use kafka_protocol::ResponseError::{CoordinatorNotAvailable, RequestTimedOut};

use super::{Attributor, ClientKey, Out, digest};
use crate::conversation::{self, Attempt, Membership};
use crate::engine::event::{Counter, Event, Labels, Timed};
use crate::engine::ledger::{Commit, Ending, Fetch, Key, Reader, Run, RunId, Sight, Stage, Who};
use crate::model::{Name, Row};
use crate::wire::transaction::Transaction;

impl Attributor {
    pub(super) fn committed(&mut self, id: u64, commit: conversation::Commit, out: &mut Out) {
        if commit.attempts.iter().any(|row| row.data.answer.is_some()) {
            out.events.push(Event::Took(Timed::Commit, out.now.since(commit.requested_at)));
        }
        let is_accepted = commit.attempts.iter().any(|row| row.data.is_accepted());
        match (&commit.transaction, &commit.member) {
            (Some(transaction), _) => {
                self.connections.entry(id).and_modify(|connection| connection.has_transactions = true);
                self.transactions.add(id, transaction, &commit, out);
            }
            (None, Some(member)) if is_accepted => {
                // It may be older than what a heartbeat has shown, and is better than none.
                let (group, member) = (commit.group.clone(), member.clone());
                let generation =
                    commit.generation.filter(|_| !self.members.contains_key(&(group.clone(), member.clone())));
                let alive = Membership { group, member, generation, ..Membership::default() };
                self.member_heard(id, alive, out);
            }
            _ => {}
        }
        commit.attempts.iter().for_each(|row| self.attempted(id, &commit, row, commit.transaction.is_some(), out));
    }

    pub(super) fn transaction_ended(&mut self, id: u64, transaction: &Transaction, is_committed: bool, out: &mut Out) {
        for commit in self.transactions.end(transaction).iter().filter(|_| is_committed) {
            commit.attempts.iter().for_each(|row| self.attempted(id, commit, row, false, out));
        }
    }

    /// With no `rows`, the whole group was deleted.
    pub(super) fn offsets_deleted(&mut self, id: u64, group: &Name, rows: Option<Vec<Row>>, out: &mut Out) {
        let all = || {
            out.ledger
                .group(&Reader::Group(group.clone()))
                .into_iter()
                .flat_map(|it| it.accounts.keys().cloned())
                .collect()
        };
        let partitions: Vec<_> =
            rows.map_or_else(all, |rows| rows.iter().filter_map(|row| out.ledger.partition(row)).collect());
        for key in partitions.iter().map(|partition| Key::of(group, partition)) {
            if out.ledger.account(&key).is_some() {
                out.ledger.enter(&key, &self.who(id, 0), out.now, |entry| {
                    let run = entry.commit(None, Commit::of((-1).into(), out.now));
                    entry.release(Some(run), Ending::Revoked);
                });
            }
        }
    }

    /// One that `is_pending` counts only when its transaction commits.
    fn attempted(
        &mut self,
        id: u64,
        commit: &conversation::Commit,
        row: &Row<Attempt>,
        is_pending: bool,
        out: &mut Out,
    ) {
        let (Some(partition), Attempt { committed, answer }) = (out.ledger.partition(row), &row.data) else { return };
        let Some((client, broker)) = self.connections.get(&id).map(|it| (it.client.clone(), it.broker.clone())) else {
            return;
        };
        let (key, offset, now) = (Key::of(&commit.group, &partition), committed.offset, out.now);
        // A producer commits for a consumer with another client id, which the member id leads to.
        let member_key = commit.member.clone().map(|member| (commit.group.clone(), member));
        let member = member_key.as_ref().and_then(|key| self.members.get(key));
        let is_former_owner = member.is_some_and(|member| member.has_given_up(&partition, commit.requested_at));
        let own = || (client.clone(), self.who(id, commit.member.as_deref().map_or(0, digest)));
        let (client, mut who) = member.map_or_else(own, |member| (member.client.clone(), member.who.clone()));
        if is_pending && row.data.is_accepted() && out.ledger.account(&key).is_none() {
            return;
        }
        let is_stored = row.data.is_accepted() && !is_pending;
        if is_stored && !is_former_owner {
            member_key.inspect(|member| _ = self.infer(member, &partition, out));
            self.tie_by_commit(&client, &key, who.member, offset, out);
            self.start_by_commit(&client, &key, &who, offset, out);
        }
        let reader = out.ledger.account(&key).and_then(|account| account.reader());
        if let Some(run) = reader.filter(|run| commit.transaction.is_some() && who.member == 0 && run.is_live()) {
            who = Who { client_id: run.client_id.clone(), member: run.member, ..who };
        }
        let (coordinator, retention) =
            (if commit.transaction.is_some() { 0 } else { digest(&broker) }, commit.retention);
        let retention_seconds = retention.map_or(0, |time| time.as_secs().clamp(1, u32::MAX.into()) as u32);
        let stored = Commit { coordinator, retention_seconds, ..Commit::of(committed.clone(), now) };
        let is_reader = who.member != 0 || commit.transaction.is_some();
        let tool_run = out.ledger.enter(&key, &who, now, |entry| {
            // A reader that is no member says goodbye by a commit, which may pass its closing connections.
            let is_current =
                |run: &Run| is_reader || run.end.as_ref().is_none_or(|end| now.since(end.at).as_secs() < 2);
            let run = entry.own_run_id().filter(|id| entry.account.run(*id).is_some_and(is_current));
            // A write that timed out may still be stored.
            let is_in_doubt = answer
                .is_none_or(|code| matches!(code.error(), None | Some(RequestTimedOut | CoordinatorNotAvailable)));
            match run {
                Some(run) if !is_stored && is_in_doubt => entry.lose_sight(run, Sight::LacksCommit),
                _ if !is_stored => {}
                _ if is_former_owner => entry.commit_as_former_owner(stored),
                None if !is_reader => return Some(entry.commit(None, stored)),
                run => {
                    let run = run.unwrap_or_else(|| entry.begin_unseen());
                    entry.commit(Some(run), stored);
                }
            }
            if !row.data.is_accepted() {
                entry.fail(offset, *answer);
            }
            None
        });
        self.note_tool_run(id, &key, tool_run, out);
        if !row.data.is_accepted() {
            let error = answer.map_or_else(|| "NO_RESPONSE".to_owned(), |code| code.to_string());
            out.events.push(Event::Count(Labels::of(out.cluster_id, &key), Counter::CommitFailures { error }, 1));
        }
    }

    fn note_tool_run(&mut self, id: u64, key: &Key, run: Option<RunId>, out: &mut Out) {
        let Some((run, connection)) = run.zip(self.connections.get_mut(&id)) else { return };
        // The log may not even reach that far.
        out.doubts.push(key.clone().into());
        if !connection.tool_runs.iter().rev().take(1_000).any(|(_, own)| *own == run) {
            crate::model::make_room(&mut connection.tool_runs);
            connection.tool_runs.push((key.clone(), run));
        }
    }

    /// Java may commit the place that its reset policy gave it before it fetches there, or as it hands over.
    fn start_by_commit(&mut self, client: &ClientKey, key: &Key, who: &Who, offset: i64, out: &mut Out) {
        let Some(start) = self.clients.get(client).and_then(|client| client.starts.get(&key.partition)) else { return };
        let run = out
            .ledger
            .account(key)
            .and_then(|account| account.runs.iter().rfind(|run| run.is_reader() && run.member == who.member));
        let Some(run) = run.filter(|run| run.can_resume() && (who.member != 0 || run.client_id == who.client_id))
        else {
            return;
        };
        let is_elsewhere = if run.stage == Stage::Waiting {
            run.told().is_some_and(|it| it.offset != offset) || run.refusal.is_some()
        } else {
            offset > run.sent
        };
        if is_elsewhere && start.has_listed(offset, run.began_at) {
            let (id, fetch) = (
                run.id,
                Fetch { offset, at: out.now, continues: false, told: None, is_listed: true, is_unprompted: false },
            );
            out.ledger.enter(key, who, out.now, |entry| entry.fetch(Some(id), &fetch));
        }
    }
}
