//! Shows what a plan would change.

use comfy_table::{CellAlignment, Table, presets};

use super::{Preview, Step, offset};
use crate::model::Printable;
use crate::report::or_unknown;
use crate::report::words::{count, list};

const NAMES: [&str; 2] = ["GROUP", "TOPIC"];
const NUMBERS: [&str; 7] = ["PARTITION", "LOG START", "LOG END", "CURRENT", "TARGET", "REPLAYED", "SKIPPED"];

impl Preview {
    pub fn table(&self) -> String {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header([&NAMES[..], &NUMBERS].concat());
        for (group, partition, step) in self.steps() {
            let names = [group, &partition.topic].map(|name| Printable(name).to_string());
            let place = [partition.partition.into(), step.log.log_start, step.log.high_watermark]
                .map(|number| number.to_string());
            let offsets = [&step.current, &step.target]
                .map(|commit| commit.as_ref().map_or("none".into(), |commit| commit.offset.to_string()));
            let effect = step.effect().map(or_unknown);
            table.add_row([&names[..], &place, &offsets, &effect].concat());
        }
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            column.set_cell_alignment(if index < NAMES.len() { CellAlignment::Left } else { CellAlignment::Right });
        }
        table.trim_fmt()
    }

    /// What the table does not say by itself.
    pub fn remarks(&self) -> Vec<String> {
        let unknown = self.unknown_groups.iter().map(|group| {
            format!(
                "The group {group} is unknown to this cluster, which has no offset of it on any topic. That is as \
                 expected after a loss; otherwise check its name and the cluster, since any name can be committed to."
            )
        });
        let is_blind_skip = |step: &Step| step.current.is_none() && step.effect()[1].is_some_and(|skipped| skipped > 0);
        let skips =
            Vec::from_iter(self.steps().filter(|(_, _, step)| is_blind_skip(step)).map(|(_, partition, _)| partition));
        let skips = (!skips.is_empty()).then(|| {
            format!(
                "On {} with no offset now ({}), SKIPPED counts from the log start. The group will not get those \
                 records, which is right only if it has had them.",
                count(skips.len(), "partition"),
                list(&skips)
            )
        });
        unknown.chain(skips).collect()
    }
}

impl Step {
    /// How many offsets of the log would be replayed, and how many skipped. Where there is no offset, nothing
    /// shows that the group has read any. Without a target, it is up to the consumer's `auto.offset.reset`.
    fn effect(&self) -> [Option<i64>; 2] {
        let in_log = |offset: i64| offset.max(self.log.log_start).min(self.log.high_watermark);
        match [&self.current, &self.target].map(|commit| offset(commit.as_ref()).map(in_log)) {
            [Some(current), Some(target)] => [Some((current - target).max(0)), Some((target - current).max(0))],
            [None, Some(target)] => [None, Some(target - self.log.log_start)],
            [_, None] => [None, None],
        }
    }
}
