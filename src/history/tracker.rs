//! Every position as it last stood, and which of them the next checkpoint must hold.

use std::collections::BTreeSet;

use super::key::{Key, Reader};
use super::recent::{Commit, Recent};
use super::table::Table;
use crate::engine::{Advance, PackedPosition, Position};
use crate::model::Name;

pub type Positions = Vec<PackedPosition>;

#[derive(Default)]
pub struct Tracker {
    entries: Table<Entry>,
    /// Those that must not wait for the interval.
    revoked: BTreeSet<Key>,
    /// Those with runs that have news, which a process may not live to write later.
    news: BTreeSet<Key>,
    gone_back: BTreeSet<Key>,
    recent: Recent,
    /// Where a checkpoint that is taken in parts goes on.
    next_block: Option<Key>,
    pub has_journal: bool,
}

/// What a checkpoint has beyond the positions that have changed.
#[derive(Clone, Copy, Default)]
pub struct Repeats {
    /// Those that are assigned and idle.
    pub idle: bool,
    /// For the journal alone: all that are assigned, and whole.
    pub whole: bool,
}

/// Some of a checkpoint.
#[derive(Default)]
pub struct Part {
    pub positions: Positions,
    /// What the journal gets instead.
    pub whole: Positions,
    pub advanced: Positions,
}

struct Entry {
    position: PackedPosition,
    has_changed: bool,
    /// It has only advanced since the journal had all of it.
    is_steady: bool,
    /// As of its last checkpoint, if that was of the same topic.
    written: Option<Commit>,
}

impl Tracker {
    /// Takes on what an earlier run wrote.
    pub fn remember(&mut self, position: &Position) -> PackedPosition {
        let entry =
            Entry { written: Commit::of(position), position: position.into(), has_changed: false, is_steady: false };
        let packed = entry.position.clone();
        self.entries.insert(&Key::of(position), entry);
        packed
    }

    /// Takes a position, and what it was `before`. If its commit is going back or vanishing, returns it as it was.
    pub fn update(
        &mut self,
        before: Option<&PackedPosition>,
        new: Option<(&Position, PackedPosition)>,
    ) -> Option<PackedPosition> {
        let names = |it: &PackedPosition| [&it.cluster_id, &it.group, &it.topic, &it.client_id].map(Clone::clone);
        let key = new.as_ref().map(|(position, _)| Key::of(position));
        let renamed = before.filter(|before| new.as_ref().is_none_or(|(_, packed)| names(before) != names(packed)));
        if let Some(earlier) = renamed.map(|it| Key::of(&it.unpack())).filter(|it| Some(it) != key.as_ref()) {
            self.entries.remove(&earlier);
        }
        let (position, packed) = new?;
        self.set(&key?, position, packed)
    }

    /// Those whose commit has gone back or whose holes have changed, and the other news.
    pub fn take_news(&mut self) -> [Positions; 2] {
        self.news.retain(|key| !self.gone_back.contains(key));
        [&mut self.gone_back, &mut self.news].map(|keys| {
            let take = |key: Key| self.entries.get_mut(&key).map(|it| (it.is_steady = true, it.position.clone()).1);
            std::mem::take(keys).into_iter().filter_map(take).collect()
        })
    }

    pub fn take_revoked(&mut self) -> Positions {
        let take = |key: Key| Some(self.entries.get_mut(&key)?.take(&mut self.recent));
        std::mem::take(&mut self.revoked).into_iter().filter_map(take).collect()
    }

    pub fn take_changed(&mut self) -> Positions {
        self.next_block = None;
        self.revoked.clear();
        self.take_part(Repeats::default(), usize::MAX).positions
    }

    /// The same, about `most` at a time.
    pub fn take_part(&mut self, repeats: Repeats, most: usize) -> Part {
        let mut part = Part::default();
        for (key, block) in self.entries.blocks_from(self.next_block.take().as_ref()) {
            if part.positions.len().max(part.whole.len()) >= most {
                self.next_block = Some(key.clone());
                break;
            }
            for entry in block {
                let is_assigned = entry.position.assigned;
                let is_due = entry.has_changed || (repeats.idle && is_assigned);
                part.positions.extend(is_due.then(|| entry.take(&mut self.recent)));
                if self.has_journal && (is_due || (repeats.whole && is_assigned)) {
                    let is_steady = std::mem::replace(&mut entry.is_steady, true) && !repeats.whole;
                    let list = if is_steady && Advance::of(&entry.position.unpack()).is_some() {
                        &mut part.advanced
                    } else {
                        &mut part.whole
                    };
                    list.push(entry.position.clone());
                }
            }
        }
        part
    }

    pub fn mark_all_changed(&mut self) {
        self.next_block = None;
        self.entries.blocks_from(None).flat_map(|(_, block)| block).for_each(|entry| entry.has_changed = true);
    }

    /// Whether [`Self::take_part`] has more to look at.
    pub fn is_midway(&self) -> bool {
        self.next_block.is_some()
    }

    /// A group's commits, changed or not: all, or those on one partition.
    pub fn take_commits(&mut self, group: &Name, only: Option<(&Option<Name>, i32)>) -> Positions {
        let own = self.entries.of_reader(Reader::Group(group.clone()));
        let due = own.filter(|Entry { position, .. }| {
            only.is_none_or(|(topic, partition)| partition == position.partition && *topic == position.topic)
                && position.unpack().committed_offset.is_some()
        });
        due.map(|entry| entry.take(&mut self.recent)).collect()
    }

    pub fn last_of(&self, position: &Position) -> Option<Position> {
        self.entries.get(&Key::of(position)).map(|entry| entry.position.unpack())
    }

    pub fn all(&self) -> Positions {
        self.entries.values().map(|entry| entry.position.clone()).collect()
    }

    /// Every commit of `group` that is still in memory; on each partition, oldest first. Then the positions of a
    /// client with that id and no group.
    pub fn past_of(&mut self, group: &Name) -> Positions {
        let mut past: Positions = self.recent.of(group).map(Into::into).collect();
        for Entry { position, written, .. } in self.entries.of_reader(Reader::Group(group.clone())) {
            let now = position.unpack();
            past.extend(written.clone().map(|it| it.into_position(&Key::of(&now), group, now.topic_id).into()));
            past.push(position.clone());
        }
        past.extend(self.entries.of_reader(Reader::Client(Some(group.clone()))).map(|entry| entry.position.clone()));
        past
    }

    /// Whether older commits have had to make room.
    pub fn has_dropped(&self) -> bool {
        self.recent.has_dropped
    }

    /// Returns the position as it was, if its commit is being undone.
    fn set(&mut self, key: &Key, new: &Position, packed: PackedPosition) -> Option<PackedPosition> {
        let known = self.entries.get_mut(key).map(|entry| (entry.position.unpack(), entry));
        self.news.extend(new.is_news_after(known.as_ref().map(|(old, _)| old)).then(|| key.clone()));
        let Some((old, entry)) = known else {
            Key::earlier_names(new).for_each(|earlier| self.entries.remove(&earlier));
            self.revoked.extend((!new.assigned && new.committed_offset.is_some()).then(|| key.clone()));
            self.entries.insert(key, Entry { position: packed, has_changed: true, is_steady: false, written: None });
            return None;
        };
        let undone = (new.committed_offset < old.committed_offset).then(|| entry.take(&mut self.recent));
        if let Some(written) = entry.written.take_if(|_| old.topic_id.is_some() && old.topic_id != new.topic_id) {
            self.recent.push(key.clone(), old.topic_id, written);
        }
        let has_other_holes = old.topic_id != new.topic_id || !old.ranges.holes().eq(new.ranges.holes());
        // Without a commit, only this tells a later process that the reader did not stay where it had stopped.
        let is_back = new.read_offset.is_some() && new.assigned && !old.assigned;
        self.gone_back.extend((undone.is_some() || is_back || has_other_holes).then(|| key.clone()));
        // A reader can come, commit and go between two reports.
        if !new.assigned && (old.assigned || new.committed_offset != old.committed_offset) {
            self.revoked.insert(key.clone());
        }
        // Both as they are stored, which leaves out some of a run.
        entry.is_steady = entry.is_steady && self.has_journal && Advance::leads(&old, &packed.unpack());
        entry.position = packed;
        entry.has_changed = entry.has_changed || without_times(old) != without_times(new.clone());
        undone
    }
}

impl Entry {
    /// The position, for a checkpoint.
    fn take(&mut self, recent: &mut Recent) -> PackedPosition {
        self.has_changed = false;
        let position = self.position.unpack();
        // A repeat of a commit keeps the first time, which says since when the offset has held.
        if self.written.as_ref().map(|commit| commit.offset) != position.committed_offset
            && let Some(replaced) = std::mem::replace(&mut self.written, Commit::of(&position))
        {
            recent.push(Key::of(&position), position.topic_id, replaced);
        }
        self.position.clone()
    }
}

/// An idle reader keeps fetching and committing the same offset, which is no change.
fn without_times(position: Position) -> Position {
    Position { fetched_at: None, committed_at: None, bounds_seen_at: None, runs: Vec::new(), ..position }
}
