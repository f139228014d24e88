//! What a cluster keeps in memory, what each piece is worth, and how it is let go of.

use super::{Cluster, Context};
use crate::engine::attribution::ClientKey;
use crate::engine::event::Event;
use crate::engine::ledger::{Account, Group, Key, Partition, Reader, Run};
use crate::engine::room::{Holding, Standing, Worth, least_worth, magnitude};
use crate::model::{Holder, Name};

/// Not for memory's sake: whenever a log changes, each of its readers is looked at.
const MAX_READERS_A_PARTITION: usize = 1_000;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Piece {
    /// Its accounts that have been read, or the others, to which anybody may have added.
    Accounts {
        reader: Reader,
        are_read: bool,
    },
    Client(ClientKey),
    Coordinator(Name),
    UnreadTopics,
}

impl Cluster {
    pub fn bytes(&self) -> usize {
        let groups = self.ledger.groups().flat_map(|(reader, group)| self.ledger.bytes_of(reader, group));
        let others = self.attributor.holdings().map(|it| it.size).chain(self.health.holdings().map(|it| it.size));
        groups.chain(others).sum::<usize>() + self.ledger.topics.bytes()
    }

    /// At least as much as it has grown by since the last call.
    pub fn take_growth(&mut self) -> usize {
        std::mem::take(&mut self.ledger.growth) + std::mem::take(&mut self.growth)
    }

    /// All but the topics that are read, which go with their readers.
    pub fn holdings(&self, context: &Context) -> impl Iterator<Item = Holding<Piece>> {
        let part = move |reader: &Reader, group: &Group, are_read: bool| {
            let key = |partition: &Partition| Key { reader: reader.clone(), partition: partition.clone() };
            let own = group.accounts.iter().filter(|(_, slot)| slot.has_been_read() == are_read);
            let worth =
                own.map(|(it, slot)| slot.peek(|account| self.worth(&key(it), group, account, context))).max()?;
            let size = self.ledger.bytes_of(reader, group)[usize::from(are_read)];
            let (holder, what) = (group.holder(are_read), Piece::Accounts { reader: reader.clone(), are_read });
            Some(Holding { worth, holder, size, what })
        };
        let groups =
            self.ledger.groups().flat_map(move |(reader, group)| [false, true].map(|it| part(reader, group, it)));
        // A reader that is just starting needs its topic's name, so they go last of all that is unread.
        let worth = Worth { lasted: u32::MAX, ..Worth::default() };
        let topics = Holding {
            worth,
            holder: Holder::default(),
            size: self.ledger.unread_topic_bytes(),
            what: Piece::UnreadTopics,
        };
        let clients = self.attributor.holdings().map(|it| it.map(|key| Piece::Client(key.clone())));
        let coordinators = self.health.holdings().map(|it| it.map(|name| Piece::Coordinator(name.clone())));
        groups.flatten().chain(clients).chain(coordinators).chain([topics])
    }

    pub fn let_go(&mut self, piece: Piece, context: &mut Context) {
        match piece {
            Piece::Accounts { reader, are_read } => {
                let mut keys = self.ledger.keys_of(&reader);
                keys.retain(|key| self.ledger.slot(key).is_some_and(|it| it.has_been_read() == are_read));
                keys.iter().for_each(|key| self.drop_account(key, context));
            }
            Piece::Client(client) => self.attribute(context, |attributor, out| attributor.let_go(&client, out)),
            Piece::Coordinator(group) => self.health.forget(&group, &mut context.step()),
            Piece::UnreadTopics => self.ledger.forget_unread_topics(),
        }
    }

    pub(super) fn limit_readers(&mut self, partition: &Partition, context: &mut Context) {
        if self.ledger.readers_on(partition) <= MAX_READERS_A_PARTITION {
            return;
        }
        let holding = |key: Key| {
            let (group, account) = self.ledger.group(&key.reader).zip(self.ledger.account(&key))?;
            Some(Holding {
                worth: self.worth(&key, group, account, context),
                holder: group.holder(account.has_been_read()),
                size: 1,
                what: key,
            })
        };
        let all = self.ledger.keys_on(partition).into_iter().filter_map(holding).collect();
        least_worth(all, MAX_READERS_A_PARTITION).iter().for_each(|key| self.drop_account(key, context));
        let detail =
            format!("a partition has more than {MAX_READERS_A_PARTITION} groups or readers; some were dropped");
        context.events.push(Event::limit(detail));
    }

    fn worth(&self, key: &Key, group: &Group, account: &Account, context: &Context) -> Worth {
        let is_live = account.reader().is_some_and(Run::is_live) || account.shares.iter().any(|it| it.sessions > 0);
        let standing = match account.has_been_read() {
            _ if context.incidents.is_following_loss(&self.position_key(key)) => Standing::HasLoss,
            true if is_live => Standing::IsRead,
            true => Standing::WasRead,
            false => Standing::Unread,
        };
        Worth { standing, lasted: magnitude(account.active_at.since(group.since)), active_at: account.active_at }
    }
}
