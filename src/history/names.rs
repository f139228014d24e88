//! One copy of each name, where every record brings its own.

use std::collections::HashSet;

use crate::engine::Position;
use crate::model::Name;

/// Past this it starts afresh, and names that are in use get a second copy.
const MAX_NAMES: usize = 100_000;

#[derive(Default)]
pub struct Names(HashSet<Name>);

impl Names {
    pub fn share_in(&mut self, position: &mut Position) {
        let Position { cluster_id, group, topic, client_id, instance, broker, .. } = position;
        [cluster_id, group, topic, client_id, instance, broker].into_iter().flatten().for_each(|name| self.share(name));
    }

    fn share(&mut self, name: &mut Name) {
        if self.0.len() >= MAX_NAMES {
            self.0.clear();
        }
        match self.0.get(name) {
            Some(known) => name.clone_from(known),
            None => _ = self.0.insert(name.clone()),
        }
    }
}
