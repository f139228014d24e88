//! Turns notes into the engine's inputs, and tells the engine wherever a capture sees less than a proxy would.
//!
//! The engine trusts a run again once it commits within what it was sent. Here a reader may still have gone on unseen:
//! - After a loss, a fetch session says nothing of a partition's offset until a request lists it again.
//! - A capture on a broker's host sees nothing of a partition while another broker leads it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::reader::Note;
use super::starts::Starts;
use super::{Cluster, Found};
use crate::conversation::Observation;
use crate::engine::{Input, Source};
use crate::model::{Holder, Name, Reason, Row, TopicRef};

const MAX_PARTITIONS: usize = 100_000;
const MAX_BROKERS: usize = 10_000;

type Sink<'a> = &'a mut dyn FnMut(Found);

#[derive(Default)]
pub struct Gaps {
    cluster: Cluster,
    hosts: HashMap<IpAddr, Host>,
    /// Connections with a gap before their first observation.
    late: HashSet<u64>,
    /// Brokers whose Metadata has named no other.
    alone: HashSet<Name>,
    starts: Starts,
}

#[derive(Default)]
struct Host {
    client_ids: HashMap<u64, Option<Name>>,
    connections: BTreeMap<(Option<Name>, u64), Connection>,
    /// The one broker that it has been seen to talk to, as long as there is no second.
    only_broker: Option<Name>,
}

struct Connection {
    source: Arc<Source>,
    /// The partitions that it has asked for since its last gap, and those that it had asked for only before.
    fetched: HashSet<Row>,
    stale: HashSet<Row>,
    is_in_gap: bool,
    is_last_seen: bool,
    has_transactions: bool,
}

impl Gaps {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, ..Self::default() }
    }

    pub fn pass(&mut self, source: Arc<Source>, note: Note, sink: Sink) {
        match note {
            Note::Observed(_, Observation::Closed { by_client }) => self.closed(source, by_client, sink),
            Note::Observed(client_id, observation) => self.observed(source, client_id, observation, sink),
            Note::Brokers(brokers, are_all) => {
                if are_all && brokers.len() == 1 && self.alone.len() < MAX_BROKERS {
                    self.alone.insert(source.broker.clone());
                } else if are_all {
                    self.alone.remove(&source.broker);
                }
                let addresses = brokers.iter().map(ToString::to_string).filter(|it| it.parse::<SocketAddr>().is_ok());
                sink(same_cluster(&source, addresses.map(Name::from).collect()));
            }
            Note::Blind(spot) => {
                if matches!(spot.reason, Reason::Panic | Reason::Malformed | Reason::UnknownVersion | Reason::Limit) {
                    self.lost(&source, sink);
                }
                sink(Found::Blind(spot));
            }
            Note::Gap => self.lost(&source, sink),
            Note::LastSeen => self.connection(&source).into_iter().for_each(|it| it.is_last_seen = true),
            Note::Refused => {
                sink(Found::Input(Input::Unreachable { path: source.path.clone(), broker: source.broker.clone() }))
            }
        }
    }

    fn observed(&mut self, source: Arc<Source>, client_id: Option<Name>, observation: Observation, sink: Sink) {
        let host = self
            .hosts
            .entry(source.client_ip)
            .or_insert_with(|| Host { only_broker: Some(source.broker.clone()), ..Host::default() });
        let own_id = host.client_ids.entry(source.connection).or_default();
        // A SASL handshake comes without the client's id.
        if own_id.is_none() && client_id.is_some() {
            let unnamed = host.connections.remove(&(None, source.connection));
            host.connections.extend(unnamed.map(|it| ((client_id.clone(), source.connection), it)));
            own_id.clone_from(&client_id);
        }
        let own_id = own_id.clone();
        let connection = host.connections.entry((own_id.clone(), source.connection)).or_insert_with(|| {
            host.only_broker.take_if(|only| *only != source.broker);
            sink(same_cluster(&source, Vec::new()));
            let (fetched, stale, is_in_gap, is_last_seen, has_transactions) = Default::default();
            Connection { source: source.clone(), fetched, stale, is_in_gap, is_last_seen, has_transactions }
        });
        if self.late.remove(&source.connection) {
            sink(Found::Input(Input::Gap { source: source.clone(), client_id: client_id.clone(), is_routine: false }));
        }
        connection.is_in_gap = false;
        let is_partial = is_partial(&host.only_broker, &self.alone, &self.cluster);
        let holder = Holder::of(source.client_ip, own_id.as_ref());
        let (mut is_commit, mut is_coordinator_gone) = (false, false);
        match &observation {
            Observation::FetchRequested { wanted, .. } => {
                let (mut has_jumped, mut may_be_anywhere) = (false, false);
                let has_stale = !connection.stale.is_empty();
                for row in wanted.iter().filter(|row| !row.data.continues || has_stale) {
                    let was_stale = connection.stale.remove(&row.key());
                    let is_start = self.starts.note_fetch(holder, row.partition, row.data.offset);
                    has_jumped |= !row.data.continues;
                    may_be_anywhere |= !row.data.continues && (was_stale || (is_partial && !is_start));
                    let has_room = connection.fetched.len() + connection.stale.len() < MAX_PARTITIONS;
                    connection.fetched.extend(has_room.then(|| row.key()));
                    name_topic(&self.cluster, &row.topic, &source, sink);
                }
                (may_be_anywhere || (has_jumped && is_partial)).then(|| sink(gap(&source, !may_be_anywhere)));
            }
            Observation::OffsetsFetched(stored) if is_partial => {
                let told = stored.offsets.iter().filter_map(|row| Some((row.partition, row.data.as_ref()?.offset)));
                told.for_each(|(partition, offset)| self.starts.note_stored(holder, partition, offset));
            }
            Observation::OffsetsListed(rows) if is_partial => {
                rows.iter().for_each(|row| self.starts.note_listed(holder, row.partition, row.data));
            }
            Observation::Commit(commit) => {
                commit
                    .attempts
                    .chunk_by(|a, b| a.topic == b.topic)
                    .for_each(|rows| name_topic(&self.cluster, &rows[0].topic, &source, sink));
                is_coordinator_gone =
                    commit.attempts.iter().any(|row| row.data.answer.is_some_and(|it| it.is_coordinator_unavailable()));
                (is_commit, connection.has_transactions) =
                    (true, connection.has_transactions || commit.transaction.is_some());
            }
            Observation::TransactionEnded { .. } => (is_commit, connection.has_transactions) = (true, true),
            Observation::CoordinatorUnavailable { .. } => is_coordinator_gone = true,
            _ => {}
        }
        // A producer commits for a consumer with another client id.
        let readers = match connection.has_transactions {
            true => host.connections.range(..),
            false => host.connections.range((own_id.clone(), 0)..=(own_id, u64::MAX)),
        };
        sink(Found::Input(Input::Observed { source: source.clone(), client_id, observation }));
        for reader in
            readers.take_while(|_| is_commit).map(|(_, it)| it).filter(|it| it.fetched.len() + it.stale.len() > 0)
        {
            let is_unsure = is_partial || reader.is_last_seen || !reader.stale.is_empty();
            is_unsure.then(|| sink(gap(&reader.source, !reader.is_in_gap)));
        }
        (is_coordinator_gone && is_partial).then(|| sink(gap(&source, false)));
    }

    fn closed(&mut self, source: Arc<Source>, by_client: bool, sink: Sink) {
        self.late.remove(&source.connection);
        let Some(host) = self.hosts.get_mut(&source.client_ip) else { return };
        let Some(client_id) = host.client_ids.get(&source.connection).cloned() else { return };
        if !by_client {
            is_partial(&host.only_broker, &self.alone, &self.cluster).then(|| sink(gap(&source, true)));
            // Whoever began to close, this is the last note.
            host.client_ids.remove(&source.connection);
            host.connections.remove(&(client_id, source.connection));
        }
        if host.connections.is_empty() {
            self.hosts.remove(&source.client_ip);
        }
        sink(Found::Input(Input::Observed { source, client_id: None, observation: Observation::Closed { by_client } }));
    }

    fn lost(&mut self, source: &Arc<Source>, sink: Sink) {
        let Some(connection) = self.connection(source) else { return self.late.extend([source.connection]) };
        if std::mem::replace(&mut connection.is_in_gap, true) {
            return;
        }
        connection.stale.extend(connection.fetched.drain());
        sink(gap(source, false));
        if connection.has_transactions {
            let all = self.hosts.get(&source.client_ip).into_iter().flat_map(|host| host.connections.values());
            all.filter(|it| it.fetched.len() + it.stale.len() > 0).for_each(|reader| sink(gap(&reader.source, false)));
        }
    }

    fn connection(&mut self, source: &Source) -> Option<&mut Connection> {
        let host = self.hosts.get_mut(&source.client_ip)?;
        host.connections.get_mut(&(host.client_ids.get(&source.connection)?.clone(), source.connection))
    }
}

/// Whether a client may be talking to other brokers, out of the capture's sight.
fn is_partial(only_broker: &Option<Name>, alone: &HashSet<Name>, cluster: &Cluster) -> bool {
    only_broker.as_ref().is_some_and(|only| !alone.contains(only) && !cluster.has_one_broker)
}

/// Only an id that the capture uses is named. The cluster's others may belong to topics that were created later.
fn name_topic(cluster: &Cluster, topic: &TopicRef, source: &Arc<Source>, sink: Sink) {
    if let TopicRef::Id(id) = topic
        && let Some(topic) = cluster.topics.get(id)
    {
        let observation = Observation::Metadata { cluster_id: cluster.id.clone(), topics: vec![topic.clone()] };
        sink(Found::Input(Input::Observed { source: source.clone(), client_id: None, observation }));
    }
}

/// Names cannot be resolved as the clients did, so any further broker may be of this cluster too.
fn same_cluster(source: &Source, others: Vec<Name>) -> Found {
    Found::Input(Input::SameCluster { path: source.path.clone(), others, is_complete: Some(false) })
}

fn gap(source: &Arc<Source>, is_routine: bool) -> Found {
    Found::Input(Input::Gap { source: source.clone(), client_id: None, is_routine })
}
