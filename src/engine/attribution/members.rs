//! Group members: who is alive, and which partitions each holds.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Attributor, ClientKey, Out, digest};
use crate::conversation::{Departure, Membership, Rebalance};
use crate::engine::event::Event;
use crate::engine::ledger::{Ending, Key, Ledger, MemberId, Partition, Who};
use crate::model::{BlindSpot, Name, Reason, Row, Time, bytes_of};

/// The size of a group under the newer protocols, and for a member whose join was not seen.
const SIZE_NEVER_TOLD: u16 = u16::MAX;
/// Kafka's default, for members whose joining was not seen.
const ASSUMED_SESSION_TIMEOUT: Duration = Duration::from_secs(45);
const EXPECT_FETCH_WITHIN: Duration = Duration::from_secs(10);

pub struct Member {
    pub client: ClientKey,
    pub who: Who,
    connection: u64,
    /// Once that has closed: whether it was the member that closed it.
    has_hung_up: Option<bool>,
    heard_at: Time,
    timeout: Duration,
    /// `max.poll.interval.ms`, and when it was last given partitions.
    poll_interval: Option<Duration>,
    assigned_at: Time,
    generation: i32,
    group_size: u16,
    is_eager: bool,
    lists_owned: bool,
    /// It was reading before it was first heard.
    was_at_work: bool,
    /// Each sorted. It owns some for a while after they are no longer assigned. Where the proxy came too late to
    /// see either, `held` is what its commits and fetches have shown.
    assigned: Option<Vec<Partition>>,
    held: Vec<Partition>,
    /// Those that it has lost. Each has the time from which it must not commit for them, once that has come.
    lost: BTreeMap<Partition, Option<Time>>,
    /// When its fetches were last looked for, until one has been seen.
    awaited_at: Option<Time>,
}

impl Member {
    /// Whether it had let go of the partition before `at`.
    pub fn has_given_up(&self, partition: &Partition, at: Time) -> bool {
        self.lost.get(partition).is_some_and(|since| since.is_some_and(|since| since < at))
    }

    pub fn bytes(&self) -> usize {
        let lists = self.assigned.iter().chain([&self.held]).map(bytes_of).sum::<usize>();
        2 * size_of::<Self>() + lists + self.lost.len() * 100
    }

    pub fn rename(&mut self, named: impl Fn(&Partition) -> Partition) {
        for list in
            self.assigned.iter_mut().chain([&mut self.held]).filter(|list| list.iter().any(|it| it.topic().is_none()))
        {
            *list = sorted(list.iter().map(&named));
        }
        self.lost.retain(|partition, _| self.held.binary_search(partition).is_err());
    }

    fn is_overdue(&self, now: Time) -> bool {
        now.since(self.heard_at) > self.timeout
    }

    fn holds(&self, partition: &Partition) -> bool {
        self.held.binary_search(partition).is_ok()
    }

    /// Tells the ledger that it holds the partition now.
    fn enter(&self, group: &Name, partition: &Partition, out: &mut Out) {
        let is_assigned = self.assigned.as_ref().is_none_or(|assigned| assigned.binary_search(partition).is_ok());
        // The newer protocols do not say how many members there are, but one that holds all of a topic is alone.
        let count = out.ledger.topics.current(&partition.of).partitions as usize;
        let first = self.held.partition_point(|other| other.of < partition.of);
        let last = self.held.get(first + count.max(1) - 1).filter(|last| count > 0 && last.of == partition.of);
        let is_alone = self.group_size == SIZE_NEVER_TOLD && last.is_some();
        // There, a group's first epoch may also be 2.
        let generation = if is_alone && self.generation == 2 { (1, 2) } else { (self.generation, self.generation) };
        let size = if self.group_size == SIZE_NEVER_TOLD { u16::from(is_alone) } else { self.group_size };
        let generation =
            Some(generation).filter(|_| is_assigned && (self.assigned.is_some() || self.group_size == SIZE_NEVER_TOLD));
        out.ledger.enter(&Key::of(group, partition), &self.who, out.now, |entry| entry.assign(generation, size));
    }
}

impl Attributor {
    pub(super) fn member_heard(&mut self, connection: u64, news: Membership, out: &mut Out) {
        let (key, now) = ((news.group.clone(), news.member.clone()), out.now);
        let Some(client) = self.connections.get(&connection).map(|connection| connection.client.clone()) else {
            return;
        };
        let (who, is_new) = (self.who(connection, digest(&news.member)), !self.members.contains_key(&key));
        // A client that was frozen comes back as a new member, sooner than the next sweep would find the old one gone.
        if news.assigned.is_some() {
            let is_overdue = |(own, member): &(&(Name, Name), &Member)| **own != key && member.is_overdue(now);
            let overdue = Vec::from_iter(self.members_of(&client).filter(is_overdue).map(|(key, _)| key.clone()));
            overdue.iter().for_each(|key| self.time_out(key, out));
        }
        if is_new {
            self.clients.entry(client.clone()).or_default().members.insert(key.clone());
        }
        let member = self.members.entry(key).or_insert_with(|| {
            let (has_hung_up, poll_interval, generation, group_size, is_eager, lists_owned, assigned, held, lost) =
                Default::default();
            let (client, who, timeout) = (client.clone(), who.clone(), ASSUMED_SESSION_TIMEOUT);
            let (heard_at, assigned_at, awaited_at) = (now, now, Some(now));
            Member {
                client,
                who,
                connection,
                has_hung_up,
                heard_at,
                timeout,
                poll_interval,
                assigned_at,
                generation,
                group_size,
                is_eager,
                lists_owned,
                was_at_work: false,
                assigned,
                held,
                lost,
                awaited_at,
            }
        });
        let is_back = member.has_hung_up.take().is_some();
        (member.connection, member.heard_at, member.who) = (connection, now, who);
        member.timeout = news.timeout.unwrap_or(member.timeout);
        member.poll_interval = news.poll_interval.or(member.poll_interval);
        // Once its join has been seen, a classic member's heartbeat may still name the generation before.
        let is_told = news.rebalance.is_some() || member.generation == 0 || member.group_size == SIZE_NEVER_TOLD;
        let generation = news.generation.filter(|_| is_told).unwrap_or(member.generation);
        let has_new_epoch =
            std::mem::replace(&mut member.generation, generation) != generation && news.rebalance.is_none();
        match news.rebalance {
            Some(Rebalance::Joined { is_eager, members }) => (member.is_eager, member.group_size) = (is_eager, members),
            _ if has_new_epoch => member.group_size = SIZE_NEVER_TOLD,
            _ => {}
        }
        // Until it says so, or joins again, a member may still be committing what it has to hand over.
        let has_let_go = member.is_eager || news.owned.is_some() || news.rebalance == Some(Rebalance::Joining);
        if news.assigned.is_some() || news.owned.is_some() || news.is_assignment_unknown || has_new_epoch || is_back {
            let resolve = |rows: &Vec<Row>| sorted(rows.iter().filter_map(|row| out.ledger.partition(row)));
            // Under KIP-848 a member owns a partition until it says otherwise. The others never say.
            member.lists_owned |= news.owned.is_some();
            let keeps = member.lists_owned || (news.assigned.is_none() && !news.is_assignment_unknown);
            let owned = news.owned.as_ref().map(resolve).or_else(|| keeps.then(|| member.held.clone()));
            if news.assigned.is_some() || news.is_assignment_unknown {
                (member.assigned, member.assigned_at) = (news.assigned.as_ref().map(resolve), now);
            }
            let held = sorted(member.assigned.iter().flatten().chain(owned.iter().flatten()).cloned());
            for partition in std::mem::replace(&mut member.held, held) {
                if !member.holds(&partition) {
                    // In a cooperative rebalance, nobody has it in the generation that takes it away.
                    if member.group_size != SIZE_NEVER_TOLD && !member.is_eager && member.assigned.is_some() {
                        out.ledger.enter(&Key::of(&news.group, &partition), &member.who, now, |entry| {
                            entry.hold_through(member.generation)
                        });
                    }
                    out.release(&Key::of(&news.group, &partition), &member.who, None, Ending::Revoked);
                    // A partition may be in the new set under a topic id that has no name yet.
                    if member.assigned.is_some() {
                        member.lost.insert(partition, None);
                    }
                }
            }
            member.lost.retain(|partition, _| member.held.binary_search(partition).is_err());
            // If it lost one while its connection went unread, another member has that by now.
            let is_taken = |partition: &Partition| {
                let reader = out.ledger.account(&Key::of(&news.group, partition)).and_then(|account| account.reader());
                news.assigned.is_none()
                    && reader.is_some_and(|run| run.is_live() && ![0, member.who.member].contains(&run.member))
            };
            for partition in Vec::from_iter(member.held.iter().filter(|partition| !is_taken(partition))) {
                member.enter(&news.group, partition, out);
            }
        }
        if has_let_go {
            member.lost.values_mut().for_each(|since| _ = since.get_or_insert(now));
        }
        // It was at work before it was first heard.
        let owns_some = news.owned.as_ref().is_some_and(|owned| !owned.is_empty());
        if is_new && (member.assigned.is_none() || owns_some) && news.rebalance.is_none() {
            member.was_at_work = true;
            self.tie_by_membership(&client, out);
        }
    }

    pub(super) fn member_gone(&mut self, key: &(Name, Name), departure: &Departure, out: &mut Out) {
        let Some(member) = self.members.get(key) else { return };
        let is_overdue = member.poll_interval.is_some_and(|limit| out.now.since(member.assigned_at) >= limit);
        let how = match departure {
            Departure::Left(Some(reason)) if reason.contains("poll timeout") => {
                Ending::PollTimeout(Some(reason.clone()))
            }
            Departure::Left(None) if is_overdue => Ending::PollTimeout(None),
            Departure::Left(reason) => Ending::Left(reason.clone()),
            Departure::Evicted(error) => Ending::Expelled(Some(*error)),
        };
        self.remove_member(key, how, out);
    }

    /// The member that holds the partition for `group` through this client.
    pub(super) fn holder(&self, client: &ClientKey, group: &Name, partition: &Partition) -> Option<MemberId> {
        let holders = self.members_of(client).filter(|((own, _), member)| own == group && member.holds(partition));
        holders.max_by_key(|(_, member)| member.heard_at).map(|(_, member)| member.who.member)
    }

    /// Whether the client's next fetch of a partition that it has not been seen to fetch is really its first.
    pub(super) fn is_watched_from_start(&self, client: &ClientKey) -> bool {
        self.connections_of(client).all(|(id, _)| !self.with_gaps.contains(&id))
            && self.members_of(client).all(|(_, member)| !member.was_at_work && member.assigned.is_some())
    }

    /// The member of this client that has only just lost the partition.
    pub(super) fn last_holder(&self, client: &ClientKey, key: &Key, out: &Out) -> Option<MemberId> {
        let runs = &out.ledger.account(key)?.runs;
        let members = self.members_of(client).filter(|((group, _), _)| Some(group) == key.reader.group());
        let has_lost_it = |id: &MemberId| {
            runs.iter().rfind(|run| run.member == *id && run.is_reader()).is_some_and(|it| it.is_just_revoked(out.now))
        };
        members.map(|(_, member)| member.who.member).find(has_lost_it)
    }

    /// The holder, or else the member whose assignment was not seen, which is now known to hold it.
    pub(super) fn claim(
        &mut self,
        client: &ClientKey,
        group: &Name,
        partition: &Partition,
        out: &mut Out,
    ) -> Option<MemberId> {
        self.holder(client, group, partition).or_else(|| {
            let unseen = self.members_of(client).find(|((own, _), member)| own == group && member.assigned.is_none());
            self.infer(&unseen?.0.clone(), partition, out)
        })
    }

    /// What a member commits or fetches shows what it holds, when its assignment was not seen.
    pub(super) fn infer(&mut self, key: &(Name, Name), partition: &Partition, out: &mut Out) -> Option<MemberId> {
        let member = self.members.get_mut(key)?;
        if let (None, Err(place)) = (&member.assigned, member.held.binary_search(partition)) {
            member.held.insert(place, partition.clone());
            member.enter(&key.0, partition, out);
        }
        Some(member.who.member)
    }

    /// Groups with a member on this client that holds the partition, or has read it before and may.
    pub(super) fn possible_holders(&self, client: &ClientKey, partition: &Partition, ledger: &Ledger) -> Vec<Name> {
        let may_hold = |group: &Name, member: &Member| {
            member.holds(partition)
                || (member.assigned.is_none()
                    && (member.generation == 0 || member.group_size == SIZE_NEVER_TOLD)
                    && ledger.account(&Key::of(group, partition)).is_some())
        };
        let holders = self
            .members_of(client)
            .filter(|((group, _), member)| member.has_hung_up != Some(true) && may_hold(group, member));
        holders.map(|((group, _), _)| group.clone()).collect()
    }

    /// A member that has lost its coordinator's connection still reads while it has one to fetch on.
    pub(super) fn members_disconnected(&mut self, client: &ClientKey, connection: u64, by_client: bool, out: &mut Out) {
        for key in self.clients.get(client).map(|client| client.members.clone()).unwrap_or_default() {
            let Some(member) = self.members.get_mut(&key) else { continue };
            member.has_hung_up = member.has_hung_up.or((member.connection == connection).then_some(by_client));
            let Some((member, has_hung_up)) = self.members.get(&key).and_then(|it| Some((it, it.has_hung_up?))) else {
                continue;
            };
            for partition in &member.held {
                let is_own = |(_, connection, stream): (u64, &super::Connection, &super::Stream)| {
                    connection.closed.is_none() && stream.member == member.who.member
                };
                if !self.streams_of(client, partition).any(is_own) {
                    let how = if has_hung_up { Ending::Vanished } else { Ending::CutOff };
                    out.release(&Key::of(&key.0, partition), &member.who, None, how);
                }
            }
        }
    }

    /// Its members may have been given back what they had lost, or committed where no fetch of theirs was seen.
    pub(super) fn doubt_members(&mut self, client: &ClientKey, connection: u64, out: &mut Out) {
        for key in self.clients.get(client).into_iter().flat_map(|client| &client.members) {
            let Some(member) = self.members.get_mut(key).filter(|it| it.connection == connection) else { continue };
            member.lost.clear();
            member.held.iter().for_each(|partition| out.doubt_waiting_run(&Key::of(&key.0, partition)));
        }
    }

    pub(super) fn review_members(&mut self, out: &mut Out) {
        let now = out.now;
        let is_awaited = |member: &Member| member.awaited_at.is_some_and(|at| now.since(at) >= EXPECT_FETCH_WITHIN);
        let due = self.members.iter().filter(|(_, member)| member.is_overdue(now) || is_awaited(member));
        for key in Vec::from_iter(due.map(|(key, _)| key.clone())) {
            let Some(member) = self.members.get(&key) else { continue };
            if member.is_overdue(now) {
                self.time_out(&key, out);
                continue;
            }
            let has_fetched =
                member.held.iter().any(|partition| self.streams_of(&member.client, partition).next().is_some());
            if !has_fetched
                && !member.held.is_empty()
                && member.has_hung_up.is_none()
                && now.since(member.assigned_at) >= EXPECT_FETCH_WITHIN
            {
                let detail = format!(
                    "a member of group {} has partitions, but none of its fetches has been seen; they go around \
                     offsetwatch, or it is paused",
                    key.0
                );
                out.events.push(Event::Blind(BlindSpot::new(Reason::NoFetches, detail)));
            }
            let client = member.client.clone();
            self.members.entry(key).and_modify(|member| member.awaited_at = (!has_fetched).then_some(now));
            // A fetch that no group has claimed by now may be this member's.
            self.tie_by_membership(&client, out);
        }
    }

    fn time_out(&mut self, key: &(Name, Name), out: &mut Out) {
        // One that lost its connection may have found its coordinator by another way.
        let is_cut_off = self.members.get(key).is_some_and(|member| member.has_hung_up.is_some());
        self.remove_member(key, if is_cut_off { Ending::CutOff } else { Ending::Expelled(None) }, out);
    }

    pub(super) fn remove_member(&mut self, key: &(Name, Name), how: Ending, out: &mut Out) {
        let Some(member) = self.members.remove(key) else { return };
        for partition in &member.held {
            out.release(&Key::of(&key.0, partition), &member.who, None, how.clone());
            out.doubts.extend(how.unknown_group().map(|_| partition.clone().into()));
        }
        let Some(client) = self.clients.get_mut(&member.client) else { return };
        client.members.remove(key);
        for partition in &member.held {
            client
                .starts
                .get_mut(partition)
                .into_iter()
                .for_each(|start| start.offers.retain(|offer| offer.group != key.0));
        }
        if client.connections.is_empty() && client.members.is_empty() {
            self.clients.remove(&member.client);
        }
    }

    pub(super) fn members_of(&self, client: &ClientKey) -> impl Iterator<Item = (&(Name, Name), &Member)> {
        self.clients
            .get(client)
            .into_iter()
            .flat_map(|client| &client.members)
            .filter_map(|key| self.members.get_key_value(key))
    }
}

fn sorted(partitions: impl Iterator<Item = Partition>) -> Vec<Partition> {
    let mut partitions = Vec::from_iter(partitions);
    partitions.sort_unstable();
    partitions.dedup();
    partitions.shrink_to_fit();
    partitions
}
