//! A sorted map from a position's [`Key`]. It keeps one key for many neighbouring partitions, which halves its size.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::key::{Key, Reader};
use crate::model::make_room;

const PARTITIONS_A_BLOCK: i32 = 64;

pub struct Table<V> {
    /// Each is sorted by partition, and none is empty.
    blocks: BTreeMap<Key, Vec<(i32, V)>>,
    len: usize,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { blocks: BTreeMap::new(), len: 0 }
    }
}

impl<V> Table<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, key: &Key) -> Option<&V> {
        let block = self.blocks.get(&block_of(key))?;
        Some(&block[search(block, key).ok()?].1)
    }

    pub fn get_mut(&mut self, key: &Key) -> Option<&mut V> {
        let block = self.blocks.get_mut(&block_of(key))?;
        let index = search(block, key).ok()?;
        Some(&mut block[index].1)
    }

    pub fn insert(&mut self, key: &Key, value: V) {
        let block = self.blocks.entry(block_of(key)).or_default();
        match search(block, key) {
            Ok(index) => block[index].1 = value,
            Err(index) => {
                make_room(block);
                block.insert(index, (key.partition, value));
                self.len += 1;
            }
        }
    }

    pub fn remove(&mut self, key: &Key) {
        let Some(block) = self.blocks.get_mut(&block_of(key)) else { return };
        let Ok(index) = search(block, key) else { return };
        block.remove(index);
        self.len -= 1;
        if block.is_empty() {
            self.blocks.remove(&block_of(key));
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.blocks.values().flatten().map(|(_, value)| value)
    }

    /// Those in the blocks from `first` on, each with the key of its block.
    pub fn blocks_from(&mut self, first: Option<&Key>) -> impl Iterator<Item = (&Key, impl Iterator<Item = &mut V>)> {
        let blocks = self.blocks.range_mut((first.map_or(Bound::Unbounded, Bound::Included), Bound::Unbounded));
        blocks.map(|(key, block)| (key, block.iter_mut().map(|(_, value)| value)))
    }

    pub fn into_values(self) -> impl Iterator<Item = V> {
        self.blocks.into_values().flatten().map(|(_, value)| value)
    }

    pub fn of_reader(&mut self, reader: Reader) -> impl Iterator<Item = &mut V> {
        let own =
            self.blocks.range_mut(Key::first_of(reader.clone())..).take_while(move |(key, _)| key.reader == reader);
        own.flat_map(|(_, block)| block).map(|(_, value)| value)
    }
}

fn block_of(key: &Key) -> Key {
    Key { partition: key.partition.div_euclid(PARTITIONS_A_BLOCK), ..key.clone() }
}

fn search<V>(block: &[(i32, V)], key: &Key) -> Result<usize, usize> {
    block.binary_search_by_key(&key.partition, |(partition, _)| *partition)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Position;

    #[test]
    fn it_behaves_as_a_plain_sorted_map() {
        let (mut random, mut table, mut plain) = (fastrand::Rng::with_seed(1), Table::default(), BTreeMap::new());
        for value in 0..5_000 {
            let group = Some(["a", "b", "c"][random.usize(..3)].into());
            let key = Key::of(&Position { group, partition: random.i32(-70..200), ..Position::default() });
            assert_eq!(table.get(&key), plain.get(&key));
            if random.bool() {
                table.insert(&key, value);
                plain.insert(key, value);
            } else {
                table.remove(&key);
                plain.remove(&key);
            }
        }
        assert_eq!((table.len(), Vec::from_iter(table.values())), (plain.len(), Vec::from_iter(plain.values())));
        plain.retain(|key, _| key.reader == Reader::Group("b".into()));
        assert!(table.of_reader(Reader::Group("b".into())).eq(plain.values_mut()));
    }
}
