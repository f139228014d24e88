//! An account where it lies. Only those in use are open, and the rest are [packed](super::packing).

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use super::account::Account;
use super::packing::{Pack, Stream};
use super::run::Sidecar;
use crate::model::{Name, Time, beyond_usual};

/// Room to grow in. If all accounts had to move at once, the holes would be of no use to any.
const SPARE_BYTES: usize = 16;
/// After a restart, a hub adds what it remembers to every account that the journal has filled.
const SPARE_BYTES_IN_HUB: usize = 48;

pub struct Slot {
    open: OnceCell<Box<Account>>,
    packed: Box<[u8]>,
    /// The open account may differ from the bytes.
    has_changed: bool,
    /// Many accounts share these, so they are kept beside the bytes.
    client_id: Option<Name>,
    sidecar: Option<Arc<Sidecar>>,
    /// What is asked of all accounts at once, as it was when they were packed.
    copied_bytes: u32,
    has_been_read: bool,
    /// It is among those that the ledger will pack next.
    pub(super) is_listed: Cell<bool>,
    /// When it is next looked at, whatever happens.
    pub(super) due: Option<Time>,
    pub(super) is_outdated: bool,
}

impl Slot {
    pub(super) fn new(account: Account) -> Self {
        let (packed, client_id, sidecar, copied_bytes, has_been_read, is_listed, due, is_outdated) = Default::default();
        let open = Box::new(account).into();
        Self {
            open,
            packed,
            has_changed: true,
            client_id,
            sidecar,
            copied_bytes,
            has_been_read,
            is_listed,
            due,
            is_outdated,
        }
    }

    /// For a look at many accounts, which must not leave them open.
    pub fn peek<T>(&self, look: impl FnOnce(&Account) -> T) -> T {
        match self.open.get() {
            Some(account) => look(account),
            None => look(&self.unpack()),
        }
    }

    pub fn has_been_read(&self) -> bool {
        self.open.get().map_or(self.has_been_read, |account| account.has_been_read())
    }

    pub fn is_shared(&self) -> bool {
        self.open.get().is_some_and(|account| account.shares.is_some())
    }

    /// The offset that the coordinator was last known to have. It is packed first, so the rest can stay packed.
    pub fn stored(&self) -> Option<i64> {
        let packed = || Pack::unpack(&mut Stream::new(&*self.packed, None, None));
        self.open.get().map_or_else(packed, |account| account.stored()?.1)
    }

    /// With the outputs' copies of what varies in size.
    pub(super) fn bytes(&self) -> usize {
        let copied = || self.copied_bytes as usize + beyond_usual(&self.client_id);
        size_of::<Self>() + self.packed.len() + 16 + self.open.get().map_or_else(copied, |account| account.bytes())
    }

    pub(super) fn account(&self) -> &Account {
        self.open.get_or_init(|| Box::new(self.unpack()))
    }

    pub(super) fn account_mut(&mut self) -> &mut Account {
        self.account();
        self.has_changed = true;
        self.open.get_mut().map_or_else(|| unreachable!("it has just been opened"), |account| &mut **account)
    }

    pub(super) fn into_account(mut self) -> Account {
        std::mem::take(self.account_mut())
    }

    /// Few accounts have trouble, shares or runs of two sidecars, and those stay open.
    pub(super) fn pack(&mut self, buffer: &mut Vec<u8>) {
        if let Some(account) = self.open.get().filter(|_| self.has_changed) {
            let mut sidecars = account.runs.iter().filter_map(|run| run.sidecar.as_ref());
            let sidecar = sidecars.next();
            let is_only = |other| sidecar.is_some_and(|sidecar| Arc::ptr_eq(sidecar, other));
            if account.trouble.is_some() || account.shares.is_some() || !sidecars.all(is_only) {
                return;
            }
            let client_id = account.runs.last().and_then(|run| run.client_id.as_ref()).or(account.client_id.as_ref());
            buffer.clear();
            let mut out = Stream::new(std::mem::take(buffer), client_id, sidecar);
            self.stored().pack(&mut out);
            Account::pack(account, &mut out);
            *buffer = out.bytes;
            let room = if sidecar.is_some() { SPARE_BYTES_IN_HUB } else { SPARE_BYTES };
            if self.packed.len().checked_sub(buffer.len()).is_none_or(|spare| spare > room + 32) {
                // Up to the allocator's next step.
                self.packed = vec![0; (buffer.len() + room + 8).next_multiple_of(16) - 8].into();
            }
            self.packed[..buffer.len()].copy_from_slice(buffer);
            (self.client_id, self.sidecar, self.has_changed) = (client_id.cloned(), sidecar.cloned(), false);
            (self.copied_bytes, self.has_been_read) = (account.copied_bytes() as u32, account.has_been_read());
        }
        self.open.take();
    }

    fn unpack(&self) -> Account {
        let mut input = Stream::new(&*self.packed, self.client_id.as_ref(), self.sidecar.as_ref());
        <(Option<i64>, Account)>::unpack(&mut input).1
    }
}
