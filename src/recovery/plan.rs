//! A plan: the offsets that groups should have. `export` writes one, and `restore` carries one out.

mod csv_rows;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::client::TopicPartition;
use crate::model::{Name, TopicId, decode_saved_text};

const FORMAT: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    format: u64,
    pub cluster_id: Option<Name>,
    pub offsets: Vec<Row>,
    /// Partitions that are to have no offset. A plan that undoes a first commit needs this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remove: Vec<Removal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub group: Name,
    pub topic: Name,
    pub topic_id: Option<TopicId>,
    pub partition: i32,
    pub offset: i64,
    pub leader_epoch: Option<i32>,
    pub metadata: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Removal {
    pub group: Name,
    pub topic: Name,
    pub topic_id: Option<TopicId>,
    pub partition: i32,
}

impl Plan {
    pub fn new(cluster_id: Option<Name>, offsets: Vec<Row>) -> Self {
        Self { format: FORMAT, cluster_id, offsets, remove: Vec::new() }
    }

    /// Reads JSON or a table, and gives a note on everything that it passed over. `group` is the group of rows
    /// that name none, and leaves out the rows of any other.
    pub fn parse(bytes: &[u8], group: Option<&str>) -> Result<(Self, Vec<String>), String> {
        let text = decode_saved_text(bytes).filter(|text| !text.contains('\0'));
        let text = text.ok_or("it is not text; save it as CSV or JSON, in UTF-8")?;
        let (mut plan, mut notes) = match text.trim_start().starts_with('{') || text.contains("\"format\":") {
            true => (Self::from_json(&text)?, Vec::new()),
            false => table::read(&text, group).map(|(rows, notes)| (Self::new(None, rows), notes))?,
        };
        let rows = plan.targets().count();
        if let Some(group) = group {
            plan.offsets.retain(|row| &*row.group == group);
            plan.remove.retain(|row| &*row.group == group);
        }
        match plan.targets().count() {
            0 if rows > 0 => return Err("none of its rows is for the group that --group names".to_owned()),
            0 => return Err("it has no rows; each should read group,topic,partition,offset".to_owned()),
            kept if kept < rows => {
                notes.push(format!("{} of its rows are for other groups, and left out", rows - kept))
            }
            _ => {}
        }
        plan.check()?;
        Ok((plan, notes))
    }

    /// Each group and partition, with its row, or `None` where the offset is to be removed.
    pub fn targets(&self) -> impl Iterator<Item = ((Name, TopicPartition), Option<&Row>)> {
        let key = |group: &Name, topic: &Name, partition| (group.clone(), TopicPartition::new(topic, partition));
        let set = self.offsets.iter().map(move |row| (key(&row.group, &row.topic, row.partition), Some(row)));
        set.chain(self.remove.iter().map(move |row| (key(&row.group, &row.topic, row.partition), None)))
    }

    /// The topic of each row, and the id that it must have.
    pub fn topics(&self) -> impl Iterator<Item = (&Name, Option<TopicId>)> {
        let set = self.offsets.iter().map(|row| (&row.topic, row.topic_id));
        set.chain(self.remove.iter().map(|row| (&row.topic, row.topic_id)))
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string_pretty(self).map(|text| text + "\n")
    }

    /// `group,topic,partition,offset` with no header, as Kafka's `--reset-offsets --from-file` reads it.
    ///
    /// That tool undoes no escape, so a name that a spreadsheet or a terminal would act on is refused.
    pub fn to_csv(&self) -> Result<String, String> {
        if !self.remove.is_empty() {
            return Err("CSV cannot say that an offset is to be removed; use JSON".to_owned());
        }
        csv_rows::write(&self.offsets)
    }

    fn from_json(text: &str) -> Result<Self, String> {
        // The format first: a newer one may have any other field.
        let document: serde_json::Value =
            serde_json::from_str(text).map_err(|error| format!("it is not valid JSON: {error}"))?;
        match document["format"].as_u64() {
            Some(FORMAT) => {}
            Some(other) => {
                return Err(format!("it has format {other}, and this offsetwatch reads only format {FORMAT}"));
            }
            None => return Err(format!("it is no plan: \"format\" must be the number {FORMAT}")),
        }
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
            .map_err(|error| error.to_string())
    }

    /// The broker would take a negative offset, and the later of two rows.
    fn check(&self) -> Result<(), String> {
        let mut seen = BTreeMap::new();
        for ((group, partition), row) in self.targets() {
            let shown = |row: Option<&Row>| row.map_or("none".to_owned(), |row| row.offset.to_string());
            let problem = match seen.insert((group.clone(), partition.clone()), row) {
                _ if group.is_empty() || partition.topic.is_empty() => "lacks its group or its topic".to_owned(),
                _ if row.is_some_and(|row| row.offset < 0) => format!("has a negative offset ({})", shown(row)),
                Some(other) if other != row => {
                    format!("has rows that contradict each other (offsets {} and {})", shown(other), shown(row))
                }
                _ => continue,
            };
            return Err(format!("{group} on {partition} {problem}"));
        }
        Ok(())
    }
}
