//! What is kept of each client, and how it is let go of.

use super::{Attributor, ClientKey, Connection, Out, Stream};
use crate::engine::ledger::{Ending, Partition, Sight};
use crate::engine::room::{Holding, Standing, Worth, magnitude};
use crate::model::{Holder, bytes_of, name_bytes};

/// With their places in the tables.
const CLIENT_BYTES: usize = 500;
const CONNECTION_BYTES: usize = 2 * size_of::<Connection>();
const STREAM_BYTES: usize = size_of::<(Partition, Stream)>() * 3 / 2;

impl Attributor {
    pub fn holdings(&self) -> impl Iterator<Item = Holding<&ClientKey>> {
        let pending = self.transactions.bytes_by_connection();
        self.clients.iter().map(move |(key, client)| {
            let mut size =
                CLIENT_BYTES + name_bytes(&key.1) + client.starts.values().map(|it| it.bytes()).sum::<usize>();
            size +=
                self.members_of(key).map(|((group, id), it)| 2 * name_bytes([group, id]) + it.bytes()).sum::<usize>();
            let (mut standing, mut active_at) = (Standing::Unread, client.since);
            for (id, Connection { streams, groups, tool_runs, closed, .. }) in self.connections_of(key) {
                let name = streams.values().next().map_or(0, |stream| name_bytes(stream.reader.name()));
                size +=
                    CONNECTION_BYTES + name_bytes(groups) + streams.len() * (STREAM_BYTES + name.saturating_sub(64));
                size += bytes_of(tool_runs) + pending.get(&id).unwrap_or(&0) + self.shares.bytes_of(id);
                if closed.is_none() && !(streams.is_empty() && client.members.is_empty()) {
                    standing = Standing::IsRead;
                }
                active_at = active_at.max(closed.map_or(self.swept_at, |(at, _)| at));
            }
            let worth = Worth { standing, lasted: magnitude(active_at.since(client.since)), active_at };
            Holding { worth, holder: Holder::of(key.0, key.1.as_ref()), size, what: key }
        })
    }

    /// Its runs are cut off. If it goes on, it is like a client whose beginning was not seen.
    pub fn let_go(&mut self, key: &ClientKey, out: &mut Out) {
        let Some(client) = self.clients.get(key) else { return };
        let (connections, members) = (client.connections.clone(), client.members.clone());
        connections.iter().for_each(|id| self.taint(*id, Sight::LacksAnything, out));
        self.transactions.forget_those_of(&connections);
        members.iter().for_each(|member| self.remove_member(member, Ending::CutOff, out));
        for id in connections {
            let is_open = self.connections.get(&id).is_some_and(|connection| connection.closed.is_none());
            self.close(id, false, out);
            self.forget(id);
            self.with_gaps.extend(is_open.then_some(id));
        }
        self.clients.remove(key);
    }
}
