//! What a client learns just before it starts to read: the stored offset, the ends of the log, the end of an epoch.

use std::time::Duration;

use super::{Attributor, ClientKey, Out, digest};
use crate::conversation::{self, Listed, ListedAs, StoredOffsets};
use crate::engine::ledger::{Commit, EpochEnd, Key, Log, Partition, Reader, Report, Told, Who};
use crate::model::{Name, Row, Time, bytes_of, make_room};

/// Both ends of the log, for each of a few consumers that start together.
const MAX_LISTED: usize = 6;
/// Groups that one client has asked about on one partition.
const MAX_OFFERS: usize = 32;
/// After one stream has started at an offered offset, another that does so this soon is its rival.
const RIVAL_WINDOW: Duration = Duration::from_secs(10);
/// A client that is no member and has not started by then only wanted to know.
const KEPT_FOR: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Start {
    pub offers: Vec<Offer>,
    listed: Vec<(i64, Time)>,
}

/// An OffsetFetch answer: where a reader of the group would start.
#[derive(Clone)]
pub struct Offer {
    pub group: Name,
    pub told: Told,
    pub at: Time,
    pub epoch_end: Option<Box<EpochEnd>>,
    pub is_for_member: bool,
    /// When a stream began where this leads.
    pub taken_at: Option<Time>,
    connection: u64,
}

impl Start {
    /// Whether the client has asked the log for `offset` after `since`.
    pub fn has_listed(&self, offset: i64, since: Time) -> bool {
        self.listed.iter().any(|(listed, at)| *listed == offset && *at >= since)
    }

    /// Whether a reader that got this offer would start at `offset`.
    pub fn leads_to(&self, offer: &Offer, offset: i64, log: Option<&Log>) -> bool {
        let (stored, is_listed) = (offer.told.offset, self.has_listed(offset, offer.at));
        let is_outside = log.is_some_and(|log| log.starts_after(stored) || log.ends_before(stored, offer.at));
        match &offer.epoch_end {
            // librdkafka may remember the log start, and then does not ask for it.
            _ if stored < 0 => is_listed || log.and_then(|log| log.start).is_some_and(|start| start.offset == offset),
            Some(cut) if cut.end == offset => true,
            _ => stored == offset || (is_listed && is_outside),
        }
    }

    /// With its place in the table, and a partition that nobody else names.
    pub fn bytes(&self) -> usize {
        let names = self.offers.iter().map(|offer| offer.group.len().saturating_sub(64)).sum::<usize>();
        2 * size_of::<Self>() + bytes_of(&self.offers) + bytes_of(&self.listed) + names + 64
    }

    /// Forgets what is too old. Returns whether anything is left.
    pub fn is_current(&mut self, now: Time) -> bool {
        self.offers.retain(|offer| match offer.taken_at {
            Some(at) => now.since(at) < RIVAL_WINDOW,
            None => offer.is_for_member || now.since(offer.at) < KEPT_FOR,
        });
        self.listed.retain(|(_, at)| now.since(*at) < KEPT_FOR || !self.offers.is_empty());
        !self.offers.is_empty() || !self.listed.is_empty()
    }
}

impl Attributor {
    pub(super) fn offsets_fetched(&mut self, id: u64, stored: StoredOffsets, out: &mut Out) {
        let StoredOffsets { group, requested_at, names_partitions, offsets, unstable, .. } = stored;
        let Some((client, broker)) = self.connections.get(&id).map(|it| (it.client.clone(), it.broker.clone())) else {
            return;
        };
        let failover_at = out.ledger.group(&Reader::Group(group.clone())).and_then(|group| group.failover_at);
        for row in &unstable {
            let Some(partition) = out.ledger.partition(row) else { continue };
            let (key, transaction) =
                (Key::of(&group, &partition), self.transactions.holding(&group, &partition, out.ledger));
            let member = self.holder(&client, &group, &partition).unwrap_or(0);
            out.ledger.enter(&key, &self.who(id, member), out.now, |entry| {
                entry.account.trouble().unstable.get_or_insert((requested_at, transaction));
            });
        }
        for row in offsets {
            let Some(partition) = out.ledger.partition(&row) else { continue };
            let (key, offset) = (Key::of(&group, &partition), row.data.as_ref().map(|stored| stored.offset));
            let account = out.ledger.account(&key);
            let (known_at, known) = account.and_then(|account| account.stored()).unwrap_or_default();
            let told = Told {
                offset: offset.unwrap_or(-1),
                has_epoch: row.data.as_ref().is_some_and(|stored| stored.leader_epoch.is_some()),
                coordinator: digest(&broker),
                is_after_failover: failover_at.is_some_and(|at| account.is_some_and(|it| at > it.confirmed_at)),
            };
            // A lower answer may be a new coordinator's stale one, or have gone with its topic. It counts once the
            // probe confirms it, or a reader starts from it.
            let is_lower = offset < known && known_at <= requested_at;
            out.doubts.extend(is_lower.then(|| partition.clone().into()));
            let (member, is_known) = (self.holder(&client, &group, &partition), account.is_some());
            let topic = out.ledger.topics.current(&partition.of).tag();
            let commit = row.data.map(|stored| Commit { is_undated: true, ..Commit::of(stored, requested_at) });
            if is_known || commit.is_some() {
                out.ledger.enter(&key, &self.who(id, member.unwrap_or(0)), out.now, |entry| {
                    if offset > known {
                        entry.account.report(Report { commit, at: requested_at, topic, ..Report::default() });
                    }
                    entry.account.trouble.iter_mut().for_each(|trouble| trouble.unstable = None);
                    if member.is_some() && names_partitions {
                        entry.tell(told);
                    }
                });
            }
            let Some(start) = self.start_of(&client, &partition).filter(|_| names_partitions) else { continue };
            start.offers.retain(|offer| offer.group != group);
            start.offers.drain(..start.offers.len().saturating_sub(MAX_OFFERS - 1));
            let (at, is_for_member, group) = (out.now, member.is_some(), group.clone());
            make_room(&mut start.offers);
            start.offers.push(Offer {
                group,
                told,
                at,
                epoch_end: None,
                is_for_member,
                taken_at: None,
                connection: id,
            });
        }
    }

    pub(super) fn listed(&mut self, id: u64, rows: &[Row<Listed>], out: &mut Out) {
        let Some((client, broker)) = self.connections.get(&id).map(|it| (it.client.clone(), it.broker.clone())) else {
            return;
        };
        for row in rows {
            let Some(partition) = out.ledger.partition(row) else { continue };
            let (now, Listed { what, offset }) = (out.now, row.data);
            out.ledger.change_log(&partition, now, |log| {
                log.listed(row.data, now);
                log.leader = Some(broker.clone());
            });
            if what == ListedAs::HighWatermark {
                out.ledger.note_log_end(&out.ledger.keys_on(&partition), offset, now);
            }
            // Otherwise it is a tool, or a reader with no group, whose start proves nothing.
            let is_starting = self.clients.get(&client).is_some_and(|client| client.starts.contains_key(&partition));
            let is_reading = is_starting
                || self.streams_of(&client, &partition).next().is_some()
                || !self.possible_holders(&client, &partition, out.ledger).is_empty();
            let Some(start) = is_reading.then(|| self.start_of(&client, &partition)).flatten() else { continue };
            start.listed.retain(|(listed, _)| *listed != offset);
            start.listed.drain(..start.listed.len().saturating_sub(MAX_LISTED - 1));
            start.listed.push((offset, now));
            // kafka-go never fetches while its stored offset is beyond the end: it only keeps asking for the end.
            let is_stranded = |offer: &&Offer| {
                what == ListedAs::HighWatermark && offer.taken_at.is_none() && offset < offer.told.offset
            };
            for Offer { group, told, .. } in Vec::from_iter(start.offers.iter().filter(is_stranded).cloned()) {
                let Some(member) = self.holder(&client, &group, &partition) else { continue };
                let key = Key::of(&group, &partition);
                out.ledger
                    .enter(&key, &self.who(id, member), now, |entry| entry.refuse(None, Some(told.offset), false));
            }
        }
    }

    /// A client asks this about its position, or about a stored offset that it has just been told.
    pub(super) fn epochs_ended(&mut self, id: u64, rows: &[Row<conversation::EpochEnd>], out: &mut Out) {
        let Some((client, broker)) = self.connections.get(&id).map(|it| (it.client.clone(), it.broker.clone())) else {
            return;
        };
        for row in rows {
            let Some(partition) = out.ledger.partition(row) else { continue };
            let cut = EpochEnd { epoch: row.data.epoch, end: row.data.end };
            out.ledger.change_log(&partition, out.now, |log| log.leader = Some(broker.clone()));
            let start = self.clients.get_mut(&client).and_then(|client| client.starts.get_mut(&partition));
            let mut offers =
                Vec::from_iter(start.into_iter().flat_map(|it| &mut it.offers).filter(|it| it.taken_at.is_none()));
            let mut told = None;
            if let [offer] = &mut offers[..] {
                offer.epoch_end = (cut.end < offer.told.offset).then(|| cut.clone().into());
                told = offer.epoch_end.is_some().then(|| offer.group.clone());
            }
            // After a restart of the proxy, it may ask before it has been seen to fetch.
            let is_unseen = offers.is_empty() && self.streams_of(&client, &partition).next().is_none();
            if let ([group], true) = (&self.possible_holders(&client, &partition, out.ledger)[..], is_unseen) {
                let member = self.claim(&client, group, &partition, out).unwrap_or(0);
                out.ledger.enter(&Key::of(group, &partition), &self.who(id, member), out.now, |entry| {
                    let run =
                        entry.own_run_id().filter(|id| entry.account.run(*id).is_some_and(|run| run.is_cut_by(&cut)));
                    run.and_then(|run| entry.cut(Some(run), cut.clone()))
                });
            }
            if let Some((member, group)) =
                told.and_then(|group| Some((self.holder(&client, &group, &partition)?, group)))
            {
                let key = Key::of(&group, &partition);
                out.ledger.enter(&key, &self.who(id, member), out.now, |entry| entry.cut(None, cut.clone()));
            }
            let streams =
                Vec::from_iter(self.streams_of(&client, &partition).map(|(id, _, stream)| (id, stream.clone())));
            for (id, stream) in streams {
                let key = stream.key(&partition);
                let run = out.ledger.account(&key).and_then(|account| account.run(stream.run));
                let is_cut = run.is_some_and(|run| run.is_cut_by(&cut));
                let who = self.who(id, stream.member);
                let run = is_cut
                    .then(|| out.ledger.enter(&key, &who, out.now, |entry| entry.cut(Some(stream.run), cut.clone())));
                if let Some((run, stream)) = run.flatten().zip(self.stream_mut(id, &partition)) {
                    (stream.run, stream.asked) = (run, cut.end);
                }
            }
        }
    }

    /// Each row has the log's new start.
    pub(super) fn records_deleted(&self, id: u64, rows: &[Row<i64>], out: &mut Out) {
        let (Who { client_id, .. }, now) = (self.who(id, 0), out.now);
        for row in rows {
            let Some(partition) = out.ledger.partition(row) else { continue };
            out.ledger.change_log(&partition, now, |log| {
                log.purge = Some(Box::new((client_id.clone(), row.data)));
                log.listed(Listed { what: ListedAs::LogStart, offset: row.data }, now);
            });
            out.doubts.push(partition.into());
        }
    }

    /// The client may have started unseen, so its next fetch says nothing about where it did.
    pub(super) fn doubt_offers(&mut self, client: &ClientKey, out: &mut Out) {
        for (partition, start) in self.clients.get_mut(client).into_iter().flat_map(|client| &mut client.starts) {
            for offer in start.offers.extract_if(.., |offer| offer.taken_at.is_none()) {
                out.doubt_waiting_run(&Key::of(&offer.group, partition));
            }
        }
    }

    /// A member keeps what it was told, whatever becomes of the connection.
    pub(super) fn withdraw_offers(&mut self, client: &ClientKey, connection: u64) {
        for start in self.clients.get_mut(client).into_iter().flat_map(|client| client.starts.values_mut()) {
            start.offers.retain(|offer| offer.connection != connection || offer.is_for_member);
        }
    }

    fn start_of(&mut self, client: &ClientKey, partition: &Partition) -> Option<&mut Start> {
        Some(self.clients.get_mut(client)?.starts.entry(partition.clone()).or_default())
    }
}
