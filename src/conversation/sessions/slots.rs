//! What a connection has last asked and heard of each partition. Sorted lists take half the memory of a hash table.

use std::collections::BTreeMap;

use crate::model::{Row, TopicRef, bytes_of, name_bytes};

/// With its place in the map.
const TOPIC_BYTES: usize = 128;

#[derive(Default)]
pub struct Slots {
    topics: BTreeMap<TopicRef, Vec<Slot>>,
    len: usize,
    bytes: usize,
}

#[derive(Default)]
pub struct Slot {
    pub partition: i32,
    pub session: u32,
    pub is_forgotten: bool,
    pub last_reply: u32,
    pub offset: i64,
    /// From the last answer, unless that was an error. An end that it lacked is -1.
    pub bounds: [i64; 3],
    pub has_bounds: bool,
    pub next_offset: i64,
    /// An answer has come since the offset last jumped.
    pub settled: bool,
}

impl Slot {
    pub fn is_in(&self, session: u32) -> bool {
        self.session == session && !self.is_forgotten
    }

    pub fn continues_at(&self, offset: i64) -> bool {
        self.settled && self.next_offset == offset
    }
}

impl Slots {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get<T>(&self, row: &Row<T>) -> Option<&Slot> {
        let slots = self.topics.get(&row.topic)?;
        slots.get(slots.binary_search_by_key(&row.partition, |slot| slot.partition).ok()?)
    }

    pub fn get_mut<T>(&mut self, row: &Row<T>) -> Option<&mut Slot> {
        let slots = self.topics.get_mut(&row.topic)?;
        let index = slots.binary_search_by_key(&row.partition, |slot| slot.partition).ok()?;
        slots.get_mut(index)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&TopicRef, &mut Slot)> {
        self.topics.iter_mut().flat_map(|(topic, slots)| slots.iter_mut().map(move |slot| (topic, slot)))
    }

    /// Those that have no slot yet. A list is sorted once, in whatever order a client names its partitions.
    pub fn add<T>(&mut self, rows: &[Row<T>]) {
        let mut new = Vec::from_iter(rows.iter().filter(|row| self.get(row).is_none()).map(Row::key));
        new.sort_unstable();
        new.dedup();
        for rows in new.chunk_by(|a, b| a.topic == b.topic) {
            let Some(Row { topic, .. }) = rows.first() else { continue };
            self.bytes -= self.topics.get(topic).map_or(0, |slots| topic_bytes(topic, slots));
            let slots = self.topics.entry(topic.clone()).or_default();
            slots.reserve_exact(rows.len());
            slots.extend(rows.iter().map(|row| Slot { partition: row.partition, ..Slot::default() }));
            slots.sort_by_key(|slot| slot.partition);
            (self.len, self.bytes) = (self.len + rows.len(), self.bytes + topic_bytes(topic, slots));
        }
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Slot) -> bool) {
        self.topics.values_mut().for_each(|slots| slots.retain(&is_kept));
        self.topics.retain(|_, slots| !slots.is_empty());
        self.len = self.topics.values().map(Vec::len).sum();
        self.bytes = self.topics.iter().map(|(topic, slots)| topic_bytes(topic, slots)).sum();
    }
}

fn topic_bytes(topic: &TopicRef, slots: &Vec<Slot>) -> usize {
    TOPIC_BYTES + name_bytes(topic.name()) + bytes_of(slots)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_partition_has_one_slot_in_whatever_order_it_is_named() {
        let (mut random, mut slots, mut named) = (fastrand::Rng::with_seed(1), Slots::default(), BTreeSet::new());
        for round in 0..200 {
            let topic = |random: &mut fastrand::Rng| TopicRef::Name(["a", "b", "c"][random.usize(..3)].into());
            let row = |_| Row { topic: topic(&mut random), partition: random.i32(-5..300), data: () };
            let rows = Vec::from_iter((0..20).map(row));
            slots.add(&rows);
            named.extend(rows);
            if round % 50 == 0 {
                slots.retain(|slot| slot.partition % 2 == 0);
                named.retain(|row| row.partition % 2 == 0);
            }
            assert_eq!(slots.len(), named.len());
            assert!(named.iter().all(|row| slots.get(row).is_some_and(|slot| slot.partition == row.partition)));
        }
        assert!(slots.bytes() >= named.len() * size_of::<Slot>());
        slots.retain(|_| false);
        assert_eq!((slots.len(), slots.bytes()), (0, 0));
    }
}
