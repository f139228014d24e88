//! The memory that the process may take, the parts of it, and each client's share of a part.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Name;

/// For the program itself, and for the few buffers whose size is fixed.
const RESERVED_BYTES: usize = 32 << 20;
/// A client, and an address, may have so many times what is still free. Alone, a client has four fifths.
const TIMES_WHAT_IS_FREE: [usize; 2] = [4, 16];
/// Holders are counted in so many slots. Two that meet in one have a share between them.
const SLOTS: usize = 1_024;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub bytes: usize,
    /// A container or the operator has set it. A mere default is no reason to turn a client away.
    pub is_set: bool,
    pub is_for_hub: bool,
}

#[derive(Clone, Copy, Debug, strum::VariantArray)]
pub enum Part {
    /// Sockets and TLS, with what they cost the kernel.
    Connections,
    /// Bytes that have been read and not yet passed on.
    Buffers,
    /// What is kept of messages under way, and of fetch sessions.
    Messages,
    /// Observations that wait for the engine.
    Queue,
    /// Positions, members and incidents, with the outputs' copies of them.
    Engine,
    /// Records that wait for stdout, the state folder or the journal.
    Records,
    /// The admin server's replies that are on their way out.
    Replies,
    Counters,
    Trends,
}

impl Default for Budget {
    fn default() -> Self {
        Self::within(None, false)
    }
}

impl Budget {
    pub fn within(limit: Option<usize>, is_for_hub: bool) -> Self {
        Self { bytes: limit.unwrap_or(if is_for_hub { 2 << 30 } else { 1 << 30 }), is_set: limit.is_some(), is_for_hub }
    }

    /// No part lends to another, since memory that one thread has freed may be of no use to the next.
    pub fn of(self, part: Part) -> usize {
        let [in_proxy, in_hub] = match part {
            Part::Connections => [19, 0],
            Part::Buffers => [2, 0],
            Part::Messages => [7, 0],
            Part::Queue => [5, 0],
            Part::Engine => [60, 90],
            Part::Records => [3, 4],
            Part::Replies => [2, 2],
            Part::Counters | Part::Trends => [1, 2],
        };
        let usable = self.bytes.saturating_sub(RESERVED_BYTES).max(self.bytes / 2);
        usable / 100 * if self.is_for_hub { in_hub } else { in_proxy }
    }
}

/// Whose share something counts against: digests of an address, and of a client id at that address. 0 is nobody.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder {
    pub address: u32,
    pub client: u32,
}

impl Holder {
    pub fn of(address: IpAddr, client_id: Option<&Name>) -> Self {
        let address = match address {
            IpAddr::V4(address) => crc32c::crc32c(&address.octets()),
            IpAddr::V6(address) => crc32c::crc32c(&address.octets()),
        };
        Self::at(address, client_id)
    }

    pub fn at(address: u32, client_id: Option<&Name>) -> Self {
        let client = crc32c::crc32c_append(address, client_id.map_or(&[], |id| id.as_bytes()));
        Self { address: address.max(1), client: client.max(1) }
    }
}

/// A part that is refused to those who hold too much of it, rather than taken back from them.
pub struct Quota {
    size: usize,
    taken: AtomicUsize,
    /// By client, and by address.
    by_holder: [Box<[AtomicUsize]>; 2],
}

impl Quota {
    pub fn new(size: usize) -> Self {
        Self {
            size,
            taken: AtomicUsize::new(0),
            by_holder: [(); 2].map(|()| (0..SLOTS).map(|_| AtomicUsize::new(0)).collect()),
        }
    }

    pub fn taken(&self) -> usize {
        self.taken.load(Relaxed)
    }

    /// By its client, and by its address.
    pub fn held_by(&self, holder: Holder) -> [usize; 2] {
        self.slots(holder).map(|held| held.load(Relaxed))
    }

    /// Whether `holder` may have `bytes` more, if only so many `percent` of the quota are open to it.
    pub fn allows(&self, holder: Holder, bytes: usize, percent: usize) -> bool {
        let free = (self.size / 100).saturating_mul(percent).saturating_sub(self.taken() + bytes);
        let mut shares = self.slots(holder).into_iter().zip(TIMES_WHAT_IS_FREE);
        shares.all(|(held, times)| held.load(Relaxed) + bytes <= free.saturating_mul(times))
    }

    pub fn take(&self, holder: Holder, bytes: usize) {
        self.slots(holder).into_iter().chain([&self.taken]).for_each(|count| _ = count.fetch_add(bytes, Relaxed));
    }

    pub fn give_back(&self, holder: Holder, bytes: usize) {
        self.slots(holder).into_iter().chain([&self.taken]).for_each(|count| _ = count.fetch_sub(bytes, Relaxed));
    }

    fn slots(&self, Holder { client, address }: Holder) -> [&AtomicUsize; 2] {
        [&self.by_holder[0][client as usize % SLOTS], &self.by_holder[1][address as usize % SLOTS]]
    }
}

/// Some of a quota, which goes back when this is dropped.
pub struct Lease {
    quota: Arc<Quota>,
    holder: Holder,
    bytes: usize,
}

impl Lease {
    pub fn of(quota: &Arc<Quota>) -> Self {
        Self { quota: quota.clone(), holder: Holder::default(), bytes: 0 }
    }

    /// Gives false, and stays as it was, if that is more than before and more than `holder` may have.
    #[must_use]
    pub fn resize(&mut self, holder: Holder, bytes: usize) -> bool {
        if bytes > self.bytes && !self.quota.allows(holder, bytes - self.bytes, 100) {
            return false;
        } else if (holder, bytes) != (self.holder, self.bytes) {
            self.quota.take(holder, bytes);
            self.quota
                .give_back(std::mem::replace(&mut self.holder, holder), std::mem::replace(&mut self.bytes, bytes));
        }
        true
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.quota.give_back(self.holder, self.bytes);
    }
}

/// What a list takes of the heap, with the allocator's own overhead.
pub fn bytes_of<T>(list: &Vec<T>) -> usize {
    if list.capacity() == 0 { 0 } else { list.capacity() * size_of::<T>() + 16 }
}

pub fn name_bytes<'a>(names: impl IntoIterator<Item = &'a Name>) -> usize {
    names.into_iter().map(|name| name.len()).sum()
}

/// For a name that many holders usually share, and whose cost is then part of theirs.
pub fn beyond_usual<'a>(names: impl IntoIterator<Item = &'a Name>) -> usize {
    names.into_iter().map(|name| name.len().saturating_sub(64)).sum()
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn the_parts_leave_room_for_the_program() {
        for (mib, is_for_hub) in [(32, false), (320, false), (512, true), (65_536, true)] {
            let budget = Budget::within(Some(mib << 20), is_for_hub);
            let left = budget.bytes - Part::VARIANTS.iter().map(|part| budget.of(*part)).sum::<usize>();
            assert_eq!(left >> 20, 32.min(mib / 2));
        }
    }

    #[test]
    fn those_who_take_all_that_they_can_leave_some_for_the_next() {
        let quota = Arc::new(Quota::new(1_000_000));
        let greedy = |(address, client)| {
            let (holder, mut lease) = (Holder { address, client }, Lease::of(&quota));
            assert!((0..).step_by(100).any(|bytes| !lease.resize(holder, bytes)));
            lease
        };
        let leases = [(1, 1), (1, 2), (1, 3), (2, 4)].map(greedy);
        assert_eq!(leases.each_ref().map(|lease| lease.bytes), [800_000, 141_100, 0, 47_100]);
        assert!(Lease::of(&quota).resize(Holder { address: 3, client: 5 }, 5_000));
        drop(leases);
        assert_eq!(quota.taken(), 0);
    }
}
