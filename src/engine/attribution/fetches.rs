//! Posts fetches and their answers to the reader that [`ties`](super::ties) finds for them.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, InconsistentTopicId, UnknownTopicId, UnknownTopicOrPartition};

use super::offers::{Offer, Start};
use super::ties::free_reader;
use super::{Attributor, Connection, Out, Stream};
use crate::conversation::{Fetched, Wanted};
use crate::engine::event::{Counter, Event, Labels, Timed};
use crate::engine::ledger::{Attribution, EpochEnd, Fetch, Key, Ledger, Partition, Reader, Stage};
use crate::model::{Name, Row, Time, TopicRef};

/// A reader that carries on for this long after asking for its stored offset only wanted to know it.
const START_WITHIN: Duration = Duration::from_secs(2);

/// A fetch of one partition, as its request or its answer showed it.
pub(super) struct Request {
    pub connection: u64,
    pub partition: Partition,
    pub offset: i64,
    pub continues: bool,
    pub at: Time,
}

/// Whose a stream is taken to be.
pub(super) struct Owner {
    pub attribution: Attribution,
    /// One, unless it is ambiguous or unknown.
    pub groups: Vec<Name>,
    /// The stream that it carries on, and that one's connection.
    pub earlier: Option<(u64, Stream)>,
}

impl Attributor {
    pub(super) fn requested(&mut self, connection: u64, read_committed: bool, rows: &[Row<Wanted>], out: &mut Out) {
        let count = |attributor: &Self| attributor.connections.get(&connection).map_or(0, |it| it.streams.len());
        let before = count(self);
        for row in rows {
            let (Some(partition), Wanted { offset, continues }) = (out.ledger.partition(row), row.data) else {
                continue;
            };
            self.follow(
                &Request { connection, partition, offset, continues, at: out.now },
                read_committed,
                &row.topic,
                out,
            );
        }
        // A map that is filled in order is left half empty, and one that is built at once is not.
        if count(self) > 2 * before
            && let Some(Connection { streams, .. }) = self.connections.get_mut(&connection)
        {
            *streams = std::mem::take(streams).into_iter().collect();
        }
    }

    pub(super) fn answered(&mut self, id: u64, at: Time, read_committed: bool, rows: &[Row<Fetched>], out: &mut Out) {
        let Some((client, broker)) = self.connections.get(&id).map(|it| (it.client.clone(), it.broker.clone())) else {
            return;
        };
        let uses_followers = self.clients.get_mut(&client).is_some_and(|client| {
            client.uses_followers |= rows.iter().any(|row| row.data.has_rack || row.data.answer.redirected);
            client.uses_followers
        });
        if rows.iter().any(|row| row.data.answer.records.is_some()) {
            out.events.push(Event::Took(Timed::Fetch, out.now.since(at)));
        }
        for row in rows {
            let (Some(partition), Fetched { offset, continues, answer, .. }) = (out.ledger.partition(row), &row.data)
            else {
                continue;
            };
            let error = answer.error.error();
            // Inside a session, this may be the only sign that the partition was asked for.
            let is_seen = self.stream_mut(id, &partition).is_some_and(|stream| stream.asked_at >= at);
            let request =
                |offset| Request { connection: id, partition: partition.clone(), offset, continues: *continues, at };
            match offset.filter(|_| !is_seen) {
                Some(offset) => self.follow(&request(offset), read_committed, &row.topic, out),
                None if !is_seen
                    && error == Some(ResponseError::OffsetOutOfRange)
                    && self.stream_mut(id, &partition).is_none() =>
                {
                    self.follow(&request(-1), read_committed, &row.topic, out)
                }
                None => {}
            }
            let Some(stream) = self.stream_mut(id, &partition).cloned() else { continue };
            let (key, who, now) = (stream.key(&partition), self.who(id, stream.member), out.now);
            let is_outdated = stream.asked_at > at && *offset != Some(stream.asked);
            let (run, is_refused_by_follower) = out.ledger.enter(&key, &who, now, |entry| {
                if answer.redirected || (!uses_followers && error.is_none()) {
                    entry.log.leader.get_or_insert_with(|| broker.clone()).clone_from(&broker);
                }
                // A follower that refuses is left for the leader, so a replica that is asked again is none.
                let is_follower = uses_followers && entry.log.leader.as_ref() != Some(&broker);
                if error.is_none() {
                    entry.log.fetched(answer.bounds, is_follower, now);
                }
                match (error, *offset, answer.diverges_at) {
                    _ if is_outdated => {}
                    (_, _, Some(end)) => {
                        return (entry.cut(Some(stream.run), EpochEnd { epoch: i32::MAX, end }), false);
                    }
                    (None, Some(offset), _) if !answer.redirected => {
                        entry.serve(stream.run, offset, answer.records.as_ref(), answer.bounds.log_start)
                    }
                    (Some(ResponseError::OffsetOutOfRange), ..) if is_follower && !stream.is_refused_by_follower => {
                        entry.account.trouble().refused_by_follower = offset.map(|offset| (now, offset));
                        return (None, true);
                    }
                    (Some(ResponseError::OffsetOutOfRange), ..) => {
                        return (entry.refuse(Some(stream.run), *offset, true), false);
                    }
                    _ => entry.interrupt(),
                }
                (None, false)
            });
            if let Some(stream) = self.stream_mut(id, &partition) {
                (stream.run, stream.is_refused_by_follower) = (run.unwrap_or(stream.run), is_refused_by_follower);
            }
            if error == Some(ResponseError::OffsetOutOfRange) {
                let labels = Labels::of(out.cluster_id, &key);
                out.events.push(Event::Count(labels, Counter::FetchesOutOfRange, 1));
            }
            // A refusal has no bounds, and a reader with no reset policy never asks for them.
            let is_first_refusal = run.is_some_and(|run| {
                out.ledger.account(&key).and_then(|it| it.run(run)?.refusal.as_ref()).is_some_and(|it| it.count == 1)
            });
            if is_first_refusal || matches!(error, Some(UnknownTopicOrPartition | UnknownTopicId | InconsistentTopicId))
            {
                out.doubts.push(partition.into());
            }
        }
    }

    pub(super) fn stream_mut(&mut self, connection: u64, partition: &Partition) -> Option<&mut Stream> {
        self.connections.get_mut(&connection)?.streams.get_mut(partition)
    }

    fn follow(&mut self, request: &Request, read_committed: bool, topic: &TopicRef, out: &mut Out) {
        let Request { connection: id, ref partition, offset, continues, at } = *request;
        let Some(connection) = self.connections.get(&id) else { return };
        let (client, broker, known) =
            (connection.client.clone(), connection.broker.clone(), connection.streams.get(partition).cloned());
        let has_start = self.clients.get(&client).is_some_and(|client| client.starts.contains_key(partition));
        let owner = (known.is_none() || !continues || has_start)
            .then(|| self.owner(&client, request, known.as_ref(), out))
            .flatten();
        // Between groups that are tied, any of their streams may be the one that this carries on.
        let is_tied = |stream: &Stream| {
            stream.reader.group().is_some() && owner.as_ref().is_some_and(|it| it.attribution == Attribution::Ambiguous)
        };
        if let Some((earlier, _)) =
            owner.as_ref().and_then(|owner| owner.earlier.as_ref()).filter(|(_, it)| !is_tied(it))
        {
            self.connections.get_mut(earlier).and_then(|connection| connection.streams.remove(partition));
        }
        let earlier = owner.as_ref().map_or(known.clone(), |owner| owner.earlier.clone().map(|(_, stream)| stream));
        let reader = match (&owner, &earlier) {
            (Some(Owner { groups, attribution, .. }), _)
                if groups.len() == 1 && *attribution != Attribution::Ambiguous =>
            {
                Reader::Group(groups[0].clone())
            }
            (None, Some(earlier)) => earlier.reader.clone(),
            (_, Some(earlier)) if earlier.reader.group().is_none() => earlier.reader.clone(),
            _ => free_reader(&client, partition, out.ledger),
        };
        let earlier = earlier.filter(|earlier| earlier.reader == reader);
        let key = Key { reader: reader.clone(), partition: partition.clone() };
        let member = match (&earlier, reader.group()) {
            (Some(earlier), _) if continues && owner.is_none() && !has_start => earlier.member,
            (_, Some(group)) => {
                let known = self.claim(&client, group, partition, out).or(earlier.as_ref().map(|it| it.member));
                known.or_else(|| self.last_holder(&client, &key, out)).unwrap_or(0)
            }
            (_, None) => 0,
        };
        let groups = reader
            .group()
            .map_or_else(|| owner.as_ref().map(|it| it.groups.clone()).unwrap_or_default(), |it| vec![it.clone()]);
        let position = earlier
            .as_ref()
            .and_then(|it| out.ledger.account(&key)?.run(it.run))
            .filter(|run| run.stage == Stage::Served);
        let is_unmoved = position.is_some_and(|run| run.position == offset && run.end.is_none()) || continues;
        let start =
            self.clients.get_mut(&client).filter(|_| has_start).and_then(|client| client.starts.get_mut(partition));
        let since = earlier.as_ref().map_or(Time::default(), |earlier| earlier.asked_at);
        let is_listed = start.as_ref().is_some_and(|start| start.has_listed(offset, since));
        let has_offers = start.as_ref().is_some_and(|start| !start.offers.is_empty());
        let offer = start.and_then(|start| take_offer(start, &groups, request, is_unmoved, out.ledger));

        // A member keeps its connections while partitions come and go.
        let is_first = !continues && (member != 0 || (known.is_none() && earlier.is_none()));
        let is_unprompted = is_first && !has_offers && self.is_watched_from_start(&client);
        let told = offer.as_ref().map(|offer| (offer.told, offer.at));
        let fetch = Fetch { offset, at, continues, is_listed, is_unprompted, told };
        let run = out.ledger.enter(&key, &self.who(id, member), out.now, |entry| {
            let mut run = earlier.as_ref().map(|earlier| earlier.run);
            // aiokafka resets at a follower's word.
            if let Some(refused) = earlier.as_ref().filter(|earlier| earlier.is_refused_by_follower && is_listed) {
                run = entry.refuse(run, Some(refused.asked), true).or(run);
            }
            let run = entry.fetch(run, &fetch);
            if let Some(offer) = offer {
                entry.start_after(run, offer.epoch_end);
                // Only a leader sends a reader to a follower.
                entry.log.leader = Some(broker);
            }
            let Some(fetches) = &mut entry.account.fetches else { return run };
            (fetches.read_committed, fetches.names_topic_id) = (read_committed, matches!(topic, TopicRef::Id(_)));
            if let Some(Owner { attribution, groups, .. }) = owner {
                entry.is_idle &= std::mem::replace(&mut fetches.attribution, attribution) == attribution;
                entry.account.trouble().candidates =
                    if attribution == Attribution::Ambiguous { groups } else { Vec::new() };
            }
            run
        });
        // Without an id to compare with, it would never show that the topic was created anew.
        if known.is_none() && out.ledger.topics.current(&partition.of).id.is_none() {
            out.doubts.push(key.into());
        }
        // Its group shows only at its first commit, which replaces the offset that says whether others read meanwhile.
        if is_unprompted && reader.group().is_none() && out.ledger.readers_on(partition) > 1 {
            out.doubts.push(partition.clone().into());
        }
        let is_refused_by_follower = earlier.is_some_and(|it| it.is_refused_by_follower && it.asked == offset);
        let stream = Stream { reader, run, member, is_refused_by_follower, asked: offset, asked_at: at };
        match self.stream_mut(id, partition) {
            Some(known) => *known = stream,
            None => _ = self.connections.get_mut(&id).map(|it| it.streams.insert(partition.clone(), stream)),
        }
    }
}

/// The offer that a fetch follows. Between tied groups it is known only if they were told the same.
fn take_offer(
    start: &mut Start,
    groups: &[Name],
    request: &Request,
    is_unmoved: bool,
    ledger: &Ledger,
) -> Option<Offer> {
    let is_open = |offer: &Offer| {
        groups.contains(&offer.group) && offer.at <= request.at && (offer.taken_at.is_none() || groups.len() > 1)
    };
    let first = start.offers.iter().find(|offer| is_open(offer))?.clone();
    let is_followed = !is_unmoved || start.leads_to(&first, request.offset, ledger.log(&request.partition));
    let is_agreed =
        start.offers.iter().filter(|offer| is_open(offer)).all(|offer| offer.told.offset == first.told.offset);
    for offer in start.offers.iter_mut().filter(|offer| is_open(offer)) {
        if is_followed || request.at.since(offer.at) > START_WITHIN {
            offer.taken_at = Some(request.at);
        }
    }
    (is_followed && is_agreed).then_some(first)
}
