//! Ties a connection's fetches of a partition to a group.
//!
//! Three things are evidence: they start where the group was just told to start; they carry on from a stream that
//! was tied to it; or the group's commits advance inside what they were sent, and inside no rival's. A tie is never
//! broken by timing or by the text of a client id.

use super::fetches::{Owner, Request};
use super::offers::Offer;
use super::{Attributor, ClientKey, Out, Stream};
use crate::engine::ledger::{
    Attribution, Key, Ledger, MemberId, Origin, Partition, Reader, Run, Sight, Stage, StartedBy, Who,
};
use crate::model::Name;

impl Attributor {
    /// `None` if a stream that is `known` stays whose it was.
    pub(super) fn owner(
        &mut self,
        client: &ClientKey,
        request: &Request,
        known: Option<&Stream>,
        out: &mut Out,
    ) -> Option<Owner> {
        let Request { connection: id, ref partition, offset, continues, at } = *request;
        let (ledger, broker) = (&*out.ledger, &self.connections.get(&id)?.broker);
        let run_of = |stream: &Stream| ledger.account(&stream.key(partition))?.run(stream.run);
        let start = self.clients.get(client)?.starts.get(partition);
        let leads_here = |offer: &&Offer| {
            offer.at <= at && start.is_some_and(|it| it.leads_to(offer, offset, ledger.log(partition)))
        };
        let offers = || start.into_iter().flat_map(|start| &start.offers).filter(leads_here);
        // A tool may ask for any group's offsets, and a reader that just carries on proves nothing then.
        let has_reader = |group: &Name| {
            self.live_streams(client, partition, ledger).any(|(_, it, _)| it.reader.group() == Some(group))
        };
        let is_open = |offer: &&Offer| {
            (offer.taken_at.is_none() || !has_reader(&offer.group))
                && (!continues || (offer.is_for_member && !has_reader(&offer.group)))
        };
        let offered = Vec::from_iter(offers().filter(is_open).map(|offer| offer.group.clone()));

        // A client has one fetching connection to a broker. The last answer may have been lost, or used only in part.
        let could_go_on = |(other, connection, stream): &(u64, &super::Connection, &Stream)| {
            let Some(run) = run_of(stream).filter(|run| run.can_resume() && *other != id) else { return false };
            let is_reset = (run.stage == Stage::Waiting || stream.is_refused_by_follower)
                && start.is_some_and(|it| it.has_listed(offset, stream.asked_at));
            let reached = if run.sight == Sight::Whole { run.position } else { i64::MAX };
            let lowest = if stream.reader.group().is_some() && offered.is_empty() {
                run.from.min(stream.asked)
            } else {
                stream.asked
            };
            // A group that was just told to start here outweighs a reader that has hung up.
            let is_outweighed = run.end.is_some()
                && !offered.is_empty()
                && stream.reader.group().is_none_or(|it| !offered.contains(it));
            (connection.closed.is_some() || connection.broker != *broker)
                && ((lowest..=reached.max(stream.asked)).contains(&offset) || is_reset)
                && !is_outweighed
                && known.is_none_or(|known| known.asked_at < stream.asked_at)
        };
        let earlier =
            Vec::from_iter(self.streams_of(client, partition).filter(could_go_on).map(|(id, _, it)| (id, it.clone())));
        let earlier = match known {
            // A connection belongs to one consumer, so what it proved earlier still holds.
            Some(known) if known.reader.group().is_some() || offered.is_empty() => {
                let moved = earlier.into_iter().find(|(_, stream)| stream.reader == known.reader)?;
                vec![moved]
            }
            Some(known) => vec![(id, known.clone())],
            None => earlier,
        };
        let mut groups = offered.clone();
        let mut attribution = Attribution::Confirmed;
        for key in earlier.iter().map(|(_, stream)| stream.key(partition)) {
            groups.extend(key.reader.group().cloned().into_iter().chain(candidates_of(&key, ledger)));
            let inherited = ledger.account(&key).and_then(|account| account.fetches.as_ref()).map(|it| it.attribution);
            attribution = inherited.filter(|_| offered.is_empty()).unwrap_or(attribution);
        }
        if groups.is_empty() && earlier.is_empty() {
            (groups, attribution) = (self.groups_without_reader(client, partition, ledger), Attribution::Probable);
        }
        groups.sort();
        groups.dedup();
        let configured = client.1.as_ref().and_then(|id| out.settings.rules.group_of_client(id));
        let (attribution, groups) = match (configured, groups.len()) {
            (Some(group), _) => (Attribution::Configured, vec![group.clone()]),
            (None, 0) => (Attribution::Unknown, groups),
            (None, 1) if earlier.len() < 2 || earlier.iter().all(|(_, it)| it.reader == earlier[0].1.reader) => {
                (attribution, groups)
            }
            (None, _) => (Attribution::Ambiguous, groups),
        };
        // A group has one reader. If a second starts just like the first, the evidence is worth nothing to either.
        let rival = offers()
            .find(|offer| groups.is_empty() && known.is_none() && earlier.is_empty() && has_reader(&offer.group));
        if let Some(group) = rival.map(|offer| offer.group.clone()) {
            let attribution = self.contest(client, &Key::of(&group, partition), out);
            return Some(Owner { attribution, groups: vec![group], earlier: None });
        }
        Some(Owner { attribution, groups, earlier: earlier.into_iter().max_by_key(|(_, stream)| stream.asked_at) })
    }

    /// A commit of `offset` by this client shows which of its streams is the group's, if only one has got there.
    pub(super) fn tie_by_commit(
        &mut self,
        client: &ClientKey,
        key: &Key,
        member: MemberId,
        offset: i64,
        out: &mut Out,
    ) {
        // Flink commits at each checkpoint, even if it has read nothing yet.
        let is_idle = |run: &Run| member == 0 && run.started_by == StartedBy::OwnOffset && run.from == offset;
        let has_reached =
            |run: &Run| (run.stage == Stage::Served && run.from < offset && offset <= run.sent) || is_idle(run);
        let own =
            self.live_streams(client, &key.partition, out.ledger).find(|(_, stream, _)| stream.reader == key.reader);
        let rivals = self
            .live_streams(client, &key.partition, out.ledger)
            .filter(|(_, stream, run)| stream.reader != key.reader && has_reached(run));
        let rivals = Vec::from_iter(rivals.map(|(id, stream, _)| (id, stream.key(&key.partition))));
        let Some(group) = key.reader.group() else { return };
        if let Some((run, is_reached, is_short)) = own.map(|(_, _, run)| (run.id, has_reached(run), run.sent < offset))
        {
            return out.ledger.enter(key, &self.who(u64::MAX, member), out.now, |entry| {
                match &mut entry.account.fetches {
                    // Only another stream has got that far, so the two may have been mistaken for each other.
                    _ if is_short && !rivals.is_empty() => entry.lose_sight(run, Sight::LacksAnything),
                    Some(fetches) if is_reached && fetches.attribution == Attribution::Probable => {
                        fetches.attribution = Attribution::Confirmed
                    }
                    _ => {}
                }
            });
        }
        let is_free = |(_, rival): &&(u64, Key)| {
            let candidates = candidates_of(rival, out.ledger);
            rival.reader.group().is_none() && (candidates.is_empty() || candidates.contains(group))
        };
        let [(id, _)] = Vec::from_iter(rivals.iter().filter(is_free))[..] else {
            return self.tie_if_alone(client, &key.partition, |run| (run.from..=run.sent).contains(&offset), out);
        };
        self.hand_to(*id, key, member, Attribution::Confirmed, out);
        // The others that were tied with it have one candidate fewer.
        let others = self
            .live_streams(client, &key.partition, out.ledger)
            .map(|(id, stream, _)| (id, stream.key(&key.partition)));
        for (id, other) in Vec::from_iter(others) {
            let mut candidates = candidates_of(&other, out.ledger);
            candidates.retain(|candidate| candidate != group);
            if let [only] = &candidates[..] {
                let member = self.holder(client, only, &key.partition).unwrap_or(0);
                self.hand_to(id, &Key::of(only, &key.partition), member, Attribution::Confirmed, out);
            } else if other.reader.group().is_none() {
                out.ledger.enter(&other, &Who::default(), out.now, |entry| {
                    entry
                        .account
                        .fetches
                        .iter_mut()
                        .filter(|_| candidates.is_empty())
                        .for_each(|it| it.attribution = Attribution::Unknown);
                    entry.account.trouble().candidates = candidates;
                });
            }
        }
    }

    /// A member has shown whose assignment was not seen. A stream that has no group may be its own.
    pub(super) fn tie_by_membership(&mut self, client: &ClientKey, out: &mut Out) {
        let open = self.connections_of(client).filter(|(_, connection)| connection.closed.is_none());
        let streams =
            open.flat_map(|(_, connection)| &connection.streams).filter(|(_, it)| it.reader.group().is_none());
        for partition in Vec::from_iter(streams.map(|(partition, _)| partition.clone())) {
            self.tie_if_alone(client, &partition, |_| true, out);
        }
    }

    /// One stream lacks a group, and one group a stream.
    fn tie_if_alone(&mut self, client: &ClientKey, partition: &Partition, fits: impl Fn(&Run) -> bool, out: &mut Out) {
        let free = self.live_streams(client, partition, out.ledger).filter(|(_, it, _)| it.reader.group().is_none());
        let [(id, true)] = Vec::from_iter(free.map(|(id, _, run)| (id, fits(run))))[..] else { return };
        if let [group] = &self.groups_without_reader(client, partition, out.ledger)[..] {
            let member = self.claim(client, group, partition, out).unwrap_or(0);
            self.hand_to(id, &Key::of(group, partition), member, Attribution::Probable, out);
        }
    }

    /// The group's stream on this client is no longer known to be its own. Gives how sure it is that the rival is.
    fn contest(&mut self, client: &ClientKey, key: &Key, out: &mut Out) -> Attribution {
        let own =
            self.live_streams(client, &key.partition, out.ledger).find(|(_, stream, _)| stream.reader == key.reader);
        let groupless =
            Key { reader: free_reader(client, &key.partition, out.ledger), partition: key.partition.clone() };
        let own = own.map(|(id, _, run)| (id, run.id)).zip(out.ledger.account_mut(key));
        let Some((id, run, fetches)) = own.and_then(|((id, run), it)| Some((id, it.disown(run)?, it.fetches.take())))
        else {
            return Attribution::Ambiguous;
        };
        out.ledger.touch(key);
        let was_guess = fetches.as_ref().is_some_and(|fetches| fetches.attribution == Attribution::Probable);
        let start =
            self.clients.get_mut(client).and_then(|client| client.starts.get_mut(&key.partition)).filter(|_| was_guess);
        start.into_iter().flat_map(|start| &mut start.offers).for_each(|offer| offer.taken_at = None);
        let run = Run { origin: if was_guess { Origin::Unseen } else { run.origin }, ..run };
        let run =
            out.ledger.enter(&groupless, &self.who(id, 0), out.now, |entry| {
                entry.account.fetches = fetches;
                entry.account.fetches.iter_mut().for_each(|it| {
                    it.attribution = if was_guess { Attribution::Unknown } else { Attribution::Ambiguous }
                });
                entry.account.trouble().candidates = Vec::from_iter(key.reader.group().filter(|_| !was_guess).cloned());
                entry.adopt(run)
            });
        if let Some(stream) = self.stream_mut(id, &key.partition) {
            (stream.reader, stream.run, stream.member) = (groupless.reader, run, 0);
        }
        if was_guess { Attribution::Confirmed } else { Attribution::Ambiguous }
    }

    /// A stream that had no group proves to be this one's, and so does all that it has done.
    fn hand_to(&mut self, id: u64, key: &Key, member: MemberId, attribution: Attribution, out: &mut Out) {
        let Some(from) = self.stream_mut(id, &key.partition).map(|stream| stream.key(&key.partition)) else { return };
        let Some(mut account) = out.ledger.account_mut(&from).map(std::mem::take) else { return };
        // The client's earlier readers may have been others.
        let own = account.runs.iter().rposition(|run| !matches!(run.origin, Origin::Position(_)));
        let run = out.ledger.enter(key, &self.who(id, member), out.now, |entry| {
            entry.account.fetches = account.fetches;
            entry.account.fetches.iter_mut().for_each(|fetches| fetches.attribution = attribution);
            account.runs.drain(own.unwrap_or(0)..).map(|run| entry.adopt(run)).last()
        });
        out.ledger.remove(&from);
        out.moves.push((from, key.clone()));
        if let Some((stream, run)) = self.stream_mut(id, &key.partition).zip(run) {
            (stream.reader, stream.run, stream.member) = (key.reader.clone(), run, member);
        }
    }

    /// Those on open connections whose runs go on.
    pub(super) fn live_streams<'a>(
        &'a self,
        client: &ClientKey,
        partition: &'a Partition,
        ledger: &'a Ledger,
    ) -> impl Iterator<Item = (u64, &'a Stream, &'a Run)> {
        self.streams_of(client, partition).filter(|(_, connection, _)| connection.closed.is_none()).filter_map(
            |(id, _, stream)| {
                Some((
                    id,
                    stream,
                    ledger.account(&stream.key(partition))?.run(stream.run).filter(|run| run.end.is_none())?,
                ))
            },
        )
    }

    fn groups_without_reader(&self, client: &ClientKey, partition: &Partition, ledger: &Ledger) -> Vec<Name> {
        let mut groups = self.possible_holders(client, partition, ledger);
        groups.retain(|group| {
            !self.live_streams(client, partition, ledger).any(|(_, it, _)| it.reader.group() == Some(group))
        });
        groups
    }
}

fn candidates_of(key: &Key, ledger: &Ledger) -> Vec<Name> {
    ledger.account(key).and_then(|account| account.trouble.as_ref()).map(|it| it.candidates.clone()).unwrap_or_default()
}

/// The first account of the client's that nobody is reading into.
pub(super) fn free_reader(client: &ClientKey, partition: &Partition, ledger: &Ledger) -> Reader {
    let reader = |number| Reader::client(client.1.clone(), number);
    let is_taken = |number: &u32| {
        let account = ledger.account(&Key { reader: reader(*number), partition: partition.clone() });
        account.and_then(|account| account.reader()).is_some_and(Run::is_live)
    };
    reader((0..u32::MAX).find(|number| !is_taken(number)).unwrap_or(0))
}
