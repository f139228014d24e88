//! Files what crosses the wire under the right reader. All that knows of connections and client ids is here.
//!
//! A commit names its group, and a fetch names only a client id. [`ties`] pairs the two, on evidence alone.

mod commits;
mod fetches;
mod holdings;
mod members;
mod offers;
mod shares;
mod ties;
mod transactions;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use members::Member;
use offers::Start;
use shares::ShareSessions;
use transactions::Transactions;

use super::event::Event;
use super::ledger::{Doubt, Ending, Key, Ledger, MemberId, Partition, Reader, RunId, Sight, Stage, Who};
use super::settings::Settings;
use crate::conversation::{Library, Observation};
use crate::model::{Holder, Name, Time};

/// How long after its connection closed a reader is recognised on a new one.
const RECONNECT_WINDOW: Duration = Duration::from_secs(120);
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// The connection on which something was seen.
#[derive(Debug)]
pub struct Source {
    pub connection: u64,
    pub client_ip: IpAddr,
    /// The way to the cluster. Connections on one path reach the same cluster.
    pub path: Name,
    /// `host:port`, as the proxy dialled it.
    pub broker: Name,
    /// What a command gives to reach the same cluster. Under TLS that is a name, also where an IP address was dialled.
    pub bootstrap: Name,
}

impl Source {
    pub fn new(connection: u64, client_ip: IpAddr, path: Name, broker: Name) -> Self {
        Self { connection, client_ip, path, bootstrap: broker.clone(), broker }
    }
}

#[derive(Default)]
pub struct Attributor {
    connections: HashMap<u64, Connection>,
    clients: HashMap<ClientKey, Client>,
    /// By group and member id.
    members: BTreeMap<(Name, Name), Member>,
    transactions: Transactions,
    shares: ShareSessions,
    /// Open connections on which a reader's start may have gone unseen.
    with_gaps: HashSet<u64>,
    swept_at: Time,
}

/// Where an observation's consequences go.
pub struct Out<'a> {
    pub ledger: &'a mut Ledger,
    pub settings: &'a Settings,
    pub now: Time,
    pub events: &'a mut Vec<Event>,
    pub cluster_id: Option<&'a Name>,
    pub doubts: &'a mut Vec<Doubt>,
    /// Accounts whose facts now lie under the second key.
    pub moves: &'a mut Vec<(Key, Key)>,
}

/// All that the wire shows of who a client is. Several consumers may share it.
pub type ClientKey = (IpAddr, Option<Name>);

#[derive(Default)]
struct Client {
    connections: Vec<u64>,
    members: BTreeSet<(Name, Name)>,
    starts: HashMap<Partition, Start>,
    uses_followers: bool,
    since: Time,
}

struct Connection {
    client: ClientKey,
    holder: Holder,
    broker: Name,
    bootstrap: Name,
    library: Library,
    streams: BTreeMap<Partition, Stream>,
    /// The groups that it has spoken for, and the runs that it has committed for as a tool.
    groups: Vec<Name>,
    tool_runs: Vec<(Key, RunId)>,
    /// Their bytes count as its own, so it is kept for as long as they are.
    has_transactions: bool,
    /// What has been lost since its last observation.
    gap: Option<Sight>,
    /// When, and whether it was the client that closed it.
    closed: Option<(Time, bool)>,
}

/// One connection's fetches of one partition.
#[derive(Clone)]
struct Stream {
    reader: Reader,
    run: RunId,
    member: MemberId,
    is_refused_by_follower: bool,
    asked: i64,
    asked_at: Time,
}

impl Attributor {
    pub fn is_empty(&self) -> bool {
        self.connections.is_empty() && self.members.is_empty()
    }

    pub fn observe(&mut self, source: &Source, client_id: Option<Name>, observation: Observation, out: &mut Out) {
        let id = self.open(source, client_id, out.now);
        self.end_gap(id, out);
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let group = observation.group().filter(|group| !connection.groups.contains(group));
        // A lag tool asks about every group there is.
        connection.groups.extend(group.filter(|_| connection.groups.len() < 16).cloned());
        match observation {
            Observation::Software(library) => connection.library = library,
            // An answer that comes after the client has gone is delivered to nobody.
            Observation::FetchAnswered { .. } if connection.closed.is_some() => {}
            Observation::FetchRequested { read_committed, wanted } => self.requested(id, read_committed, &wanted, out),
            Observation::FetchAnswered { requested_at, read_committed, answers } => {
                self.answered(id, requested_at, read_committed, &answers, out)
            }
            Observation::OffsetsListed(rows) => self.listed(id, &rows, out),
            Observation::EpochsEnded(rows) => self.epochs_ended(id, &rows, out),
            Observation::RecordsDeleted(rows) => self.records_deleted(id, &rows, out),
            Observation::OffsetsFetched(stored) => self.offsets_fetched(id, stored, out),
            Observation::OffsetsDeleted { group, partitions } => self.offsets_deleted(id, &group, partitions, out),
            Observation::Commit(commit) => self.committed(id, commit, out),
            Observation::TransactionEnded { transaction, is_committed } => {
                self.transaction_ended(id, &transaction, is_committed, out)
            }
            Observation::Shared(exchange) => {
                let who = self.who(id, 0);
                self.shares.exchange(id, &who, exchange, out)
            }
            Observation::Membership(news) => self.member_heard(id, news, out),
            Observation::MemberGone { group, member, departure } => self.member_gone(&(group, member), &departure, out),
            Observation::Metadata { .. }
            | Observation::CoordinatorUnavailable { .. }
            | Observation::Authenticating
            | Observation::Closed { .. } => {}
        }
    }

    /// Only the first word says who ended it.
    pub fn close(&mut self, id: u64, by_client: bool, out: &mut Out) {
        self.end_gap(id, out);
        self.with_gaps.remove(&id);
        self.shares.close(id, out);
        let Some(connection) = self.connections.get_mut(&id).filter(|it| it.closed.is_none()) else { return };
        connection.closed = Some((out.now, by_client));
        let has_transactions = connection.has_transactions;
        let (client, tool_runs) = (connection.client.clone(), std::mem::take(&mut connection.tool_runs));
        let streams = Vec::from_iter(connection.streams.iter().map(|(partition, it)| (it.key(partition), it.clone())));
        for (key, run) in tool_runs {
            out.release(&key, &self.who(id, 0), Some(run), Ending::Revoked);
        }
        for (key, stream) in streams.iter().filter(|(_, stream)| stream.member == 0) {
            let how = if by_client { Ending::Vanished } else { Ending::CutOff };
            out.release(key, &self.who(id, 0), Some(stream.run), how);
        }
        self.members_disconnected(&client, id, by_client, out);
        self.withdraw_offers(&client, id);
        if streams.is_empty() && !has_transactions {
            self.forget(id);
        }
    }

    /// Observations of one connection have been lost, and may be until its next one.
    pub fn gap(&mut self, source: &Source, client_id: Option<Name>, sight: Sight, out: &mut Out) {
        let id = if client_id.is_some() { self.open(source, client_id, out.now) } else { source.connection };
        if sight == Sight::LacksAnything {
            self.with_gaps.insert(id);
        }
        self.connections.entry(id).and_modify(|connection| connection.gap = connection.gap.max(Some(sight)));
        self.taint(id, sight, out);
    }

    pub fn tick(&mut self, out: &mut Out) {
        let now = out.now;
        if now.since(self.swept_at) < SWEEP_EVERY {
            return;
        }
        self.swept_at = now;
        self.review_members(out);
        self.transactions.expire(now);
        self.shares.expire_locks(out);
        self.clients.values_mut().for_each(|client| client.starts.retain(|_, start| start.is_current(now)));
        self.clients.values_mut().filter(|client| client.starts.is_empty()).for_each(|it| it.starts.shrink_to_fit());
        let is_old =
            |connection: &Connection| connection.closed.is_some_and(|(at, _)| now.since(at) > RECONNECT_WINDOW);
        let pending = self.transactions.connections();
        let old = self.connections.iter().filter(|(id, it)| is_old(it) && !pending.contains(id));
        let old = Vec::from_iter(old.map(|(id, _)| *id));
        old.into_iter().for_each(|id| self.forget(id));
    }

    /// Takes on the connections of a path that has proved to lead to the same cluster.
    pub fn absorb(&mut self, other: Self) {
        self.connections.extend(other.connections);
        self.members.extend(other.members);
        self.transactions.absorb(other.transactions);
        self.shares.absorb(other.shares);
        self.with_gaps.extend(other.with_gaps);
        for (key, client) in other.clients {
            let own = self.clients.entry(key).or_default();
            own.connections.extend(client.connections);
            own.members.extend(client.members);
            own.starts.extend(client.starts);
        }
    }

    /// Files under a topic's name what was filed under its bare id.
    pub fn rename(&mut self, ledger: &Ledger) {
        let named = |partition: &Partition| ledger.partition(&partition.row()).unwrap_or_else(|| partition.clone());
        let is_bare = |partition: &Partition| partition.topic().is_none();
        for connection in self.connections.values_mut().filter(|it| it.streams.keys().any(is_bare)) {
            connection.streams =
                std::mem::take(&mut connection.streams).into_iter().map(|(p, it)| (named(&p), it)).collect();
        }
        for client in self.clients.values_mut().filter(|client| client.starts.keys().any(is_bare)) {
            client.starts = client.starts.drain().map(|(partition, start)| (named(&partition), start)).collect();
        }
        self.members.values_mut().for_each(|member| member.rename(named));
        self.shares.rename(named);
    }

    fn open(&mut self, source: &Source, client_id: Option<Name>, since: Time) -> u64 {
        self.connections.entry(source.connection).or_insert_with(|| {
            let (client, broker) = ((source.client_ip, client_id), source.broker.clone());
            let known = self.clients.entry(client.clone()).or_insert_with(|| Client { since, ..Client::default() });
            known.connections.push(source.connection);
            let (library, streams, groups, tool_runs, has_transactions, closed) = Default::default();
            // A gap may have come before it was known whose the connection is.
            let gap = self.with_gaps.contains(&source.connection).then_some(Sight::LacksAnything);
            let (bootstrap, holder) = (source.bootstrap.clone(), Holder::of(client.0, client.1.as_ref()));
            Connection {
                client,
                holder,
                broker,
                bootstrap,
                library,
                streams,
                groups,
                tool_runs,
                has_transactions,
                gap,
                closed,
            }
        });
        source.connection
    }

    fn end_gap(&mut self, id: u64, out: &mut Out) {
        if let Some(sight) = self.connections.get_mut(&id).and_then(|connection| connection.gap.take()) {
            self.taint(id, sight, out);
        }
    }

    /// A connection that fetches taints its own runs. Any other may have carried its client's commits.
    fn taint(&mut self, id: u64, sight: Sight, out: &mut Out) {
        self.shares.lose_sight(id);
        let Some(connection) = self.connections.get(&id) else { return };
        let is_for_commits =
            sight == Sight::LacksAnything && (connection.streams.is_empty() || !connection.groups.is_empty());
        let is_spoken_for = |group: &Name| connection.groups.is_empty() || connection.groups.contains(group);
        for (other, theirs) in self.connections_of(&connection.client) {
            for (partition, stream) in &theirs.streams {
                let key = stream.key(partition);
                let is_tainted = other == id || (is_for_commits && stream.reader.group().is_some_and(is_spoken_for));
                if is_tainted
                    && out.ledger.account(&key).is_some_and(|it| it.run(stream.run).is_some_and(|run| run.can_resume()))
                {
                    out.ledger.enter(&key, &Who::default(), out.now, |entry| entry.lose_sight(stream.run, sight));
                }
            }
        }
        let client = connection.client.clone();
        if sight == Sight::LacksAnything {
            self.doubt_offers(&client, out);
        }
        if is_for_commits {
            self.withdraw_offers(&client, id);
            self.doubt_members(&client, id, out);
            self.transactions.forget_those_of(self.clients.get(&client).map_or(&[], |client| &client.connections));
        }
    }

    fn forget(&mut self, id: u64) {
        let Some(Connection { client: key, .. }) = self.connections.remove(&id) else { return };
        let Some(client) = self.clients.get_mut(&key) else { return };
        client.connections.retain(|other| *other != id);
        if client.connections.is_empty() && client.members.is_empty() {
            self.clients.remove(&key);
        }
    }

    fn connections_of(&self, client: &ClientKey) -> impl Iterator<Item = (u64, &Connection)> {
        let ids = self.clients.get(client).into_iter().flat_map(|client| &client.connections);
        ids.filter_map(|id| Some((*id, self.connections.get(id)?)))
    }

    fn streams_of<'a>(
        &'a self,
        client: &ClientKey,
        partition: &'a Partition,
    ) -> impl Iterator<Item = (u64, &'a Connection, &'a Stream)> {
        self.connections_of(client)
            .filter_map(|(id, connection)| Some((id, connection, connection.streams.get(partition)?)))
    }

    fn who(&self, connection: u64, member: MemberId) -> Who {
        let Some(Connection { client, holder, bootstrap, library, .. }) = self.connections.get(&connection) else {
            return Who { member, ..Who::default() };
        };
        Who {
            client_id: client.1.clone(),
            library: *library,
            member,
            broker: Some(bootstrap.clone()),
            holder: Some(*holder),
        }
    }
}

impl Stream {
    fn key(&self, partition: &Partition) -> Key {
        Key { reader: self.reader.clone(), partition: partition.clone() }
    }
}

impl Out<'_> {
    fn doubt_waiting_run(&mut self, key: &Key) {
        let run = self
            .ledger
            .account(key)
            .and_then(|it| it.reader())
            .filter(|run| run.stage == Stage::Waiting && run.is_live());
        if let Some(run) = run.map(|run| run.id) {
            self.ledger.enter(key, &Who::default(), self.now, |entry| entry.lose_sight(run, Sight::LacksAnything));
        }
    }

    fn release(&mut self, key: &Key, who: &Who, run: Option<RunId>, how: Ending) {
        if self.ledger.account(key).is_some() {
            self.ledger.enter(key, who, self.now, |entry| entry.release(run, how));
        }
    }
}

/// Never 0, which stands for none.
fn digest(text: &str) -> u32 {
    crc32c::crc32c(text.as_bytes()).max(1)
}
