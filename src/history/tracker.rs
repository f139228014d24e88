//! Every position as it last stood, and which of them the next checkpoint must hold.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::key::{Key, Reader};
use super::recent::{Commit, Recent};
use super::table::Table;
use crate::engine::Position;
use crate::model::Name;

pub type Positions = Vec<Arc<Position>>;

#[derive(Default)]
pub struct Tracker {
    entries: Table<Entry>,
    /// Those that must not wait for the interval.
    revoked: BTreeSet<Key>,
    /// Those with runs that have news, which a process may not live to write later.
    news: BTreeSet<Key>,
    gone_back: BTreeSet<Key>,
    recent: Recent,
}

struct Entry {
    position: Arc<Position>,
    has_changed: bool,
    /// As of its last checkpoint.
    written: Option<Commit>,
}

impl Tracker {
    /// Takes on what an earlier run wrote.
    pub fn remember(&mut self, position: Arc<Position>) {
        self.entries
            .insert(&Key::of(&position), Entry { written: Commit::of(&position), position, has_changed: false });
    }

    /// Takes a position, and what it was `before`. If its commit is going back or vanishing, returns it as it was.
    pub fn update(&mut self, before: Option<&Position>, new: Option<Arc<Position>>) -> Option<Arc<Position>> {
        let key = new.as_deref().map(Key::of);
        if let Some(earlier) = before.map(Key::of).filter(|earlier| Some(earlier) != key.as_ref()) {
            self.entries.remove(&earlier);
        }
        self.set(&key?, &new?)
    }

    /// Those whose commit has gone back or whose holes have changed, and the other news.
    pub fn take_news(&mut self) -> [Positions; 2] {
        self.news.retain(|key| !self.gone_back.contains(key));
        [&mut self.gone_back, &mut self.news].map(|keys| {
            std::mem::take(keys).iter().filter_map(|key| Some(self.entries.get(key)?.position.clone())).collect()
        })
    }

    pub fn take_revoked(&mut self) -> Positions {
        let take = |key: Key| Some(self.entries.get_mut(&key)?.take(&mut self.recent));
        std::mem::take(&mut self.revoked).into_iter().filter_map(take).collect()
    }

    /// `with_idle` adds those that are assigned and have not changed.
    pub fn take_changed(&mut self, with_idle: bool) -> Positions {
        self.revoked.clear();
        let due = self.entries.values_mut().filter(|entry| entry.has_changed || (with_idle && entry.position.assigned));
        due.map(|entry| entry.take(&mut self.recent)).collect()
    }

    /// A group's commits for which `is_wanted` holds, changed or not.
    pub fn take_commits(&mut self, group: &Name, is_wanted: impl Fn(&Position) -> bool) -> Positions {
        let own = self.entries.of_reader(Reader::Group(group.clone()));
        let due = own.filter(|entry| entry.position.committed_offset.is_some() && is_wanted(&entry.position));
        due.map(|entry| entry.take(&mut self.recent)).collect()
    }

    pub fn last_of(&self, position: &Position) -> Option<&Position> {
        self.entries.get(&Key::of(position)).map(|entry| &*entry.position)
    }

    pub fn all(&self) -> Positions {
        self.entries.values().map(|entry| entry.position.clone()).collect()
    }

    /// Every commit of `group` that is still in memory; on each partition, oldest first. Then the positions of a
    /// client with that id and no group.
    pub fn past_of(&mut self, group: &Name) -> Positions {
        let mut past: Positions = self.recent.of(group).map(Arc::new).collect();
        for Entry { position, written, .. } in self.entries.of_reader(Reader::Group(group.clone())) {
            past.extend(written.clone().map(|commit| Arc::new(commit.into_position(&Key::of(position), group))));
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
    fn set(&mut self, key: &Key, new: &Arc<Position>) -> Option<Arc<Position>> {
        let entry = self.entries.get_mut(key);
        self.news.extend(new.is_news_after(entry.as_ref().map(|entry| &*entry.position)).then(|| key.clone()));
        let Some(entry) = entry else {
            Key::earlier_names(new).for_each(|earlier| self.entries.remove(&earlier));
            self.revoked.extend((!new.assigned && new.committed_offset.is_some()).then(|| key.clone()));
            self.entries.insert(key, Entry { position: new.clone(), has_changed: true, written: None });
            return None;
        };
        let undone = (new.committed_offset < entry.position.committed_offset).then(|| entry.take(&mut self.recent));
        let holes = |it: &Position| (it.topic_id, Vec::from_iter(it.ranges.holes().copied()));
        // Without a commit, only this tells a later process that the reader did not stay where it had stopped.
        let is_back = new.read_offset.is_some() && new.assigned && !entry.position.assigned;
        self.gone_back
            .extend((undone.is_some() || is_back || holes(&entry.position) != holes(new)).then(|| key.clone()));
        let old = std::mem::replace(&mut entry.position, new.clone());
        entry.has_changed = entry.has_changed || without_times(&old) != without_times(new);
        // A reader can come, commit and go between two reports.
        if !new.assigned && (old.assigned || new.committed_offset != old.committed_offset) {
            self.revoked.insert(key.clone());
        }
        undone
    }
}

impl Entry {
    /// The position, for a checkpoint.
    fn take(&mut self, recent: &mut Recent) -> Arc<Position> {
        self.has_changed = false;
        // A repeat of a commit keeps the first time, which says since when the offset has held.
        if self.written.as_ref().map(|commit| commit.offset) != self.position.committed_offset
            && let Some(replaced) = std::mem::replace(&mut self.written, Commit::of(&self.position))
        {
            recent.push(Key::of(&self.position), replaced);
        }
        self.position.clone()
    }
}

/// An idle reader keeps fetching and committing the same offset, which is no change.
fn without_times(position: &Position) -> Position {
    Position { fetched_at: None, committed_at: None, bounds_seen_at: None, runs: Vec::new(), ..position.clone() }
}
