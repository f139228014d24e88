//! Which column holds what, and the row that a line then gives.

use std::str::FromStr;

use super::{Line, is_number};
use crate::model::Name;
use crate::recovery::plan::Row;
use crate::report::words::{count, list};

const FORM: &str = "a row should read group,topic,partition,offset, or stand under a header that names its columns";

// Titles in lower case, with only their letters and digits.
const GROUP: &[&str] = &["group", "groupid", "groupname", "consumergroup", "consumergroupid", "consumergroupname"];
const TOPIC: &[&str] = &["topic", "topicname"];
const PARTITION: &[&str] = &["partition", "partitionid", "partitionindex", "partitionnumber", "partitionno"];
/// Where the group is to be. A lag or an end of the log is also a number of offsets, and is never that.
const TARGET: &[&str] = &["target", "targetoffset", "newoffset", "resetoffset", "restoreoffset"];
const OFFSET: &[&str] = &["offset", "nextoffset"];
/// Where the group was when the table was made.
const STORED: &[&str] =
    &["current", "currentoffset", "committed", "committedoffset", "commitoffset", "consumeroffset", "groupoffset"];

/// Where each value stands.
#[derive(Clone, Copy, PartialEq)]
pub struct Columns {
    group: Option<usize>,
    topic: usize,
    partition: usize,
    offset: usize,
    /// The table reports what the broker had, which for some partitions is nothing.
    is_report: bool,
    pub width: usize,
}

impl Columns {
    /// `None` unless the fields are a header, which is when they name a topic and a partition.
    pub fn named_in(fields: &[String]) -> Option<Result<Self, String>> {
        let plain = |field: &String| field.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let titles = Vec::from_iter(fields.iter().map(plain));
        let find = |names: &[&str]| {
            let mut found =
                (0..titles.len()).filter(|&index| names.contains(&titles[index].trim_start_matches("kafka")));
            found.next().map(|first| match found.next() {
                None => Ok(first),
                Some(other) => {
                    Err(format!("`{:.40}` and `{:.40}` mean the same; keep one", fields[first], fields[other]))
                }
            })
        };
        let (topic, partition) = (find(TOPIC)?, find(PARTITION)?);
        let columns = || {
            let group = find(GROUP).transpose()?;
            // Otherwise --group would get the offsets of every group in the table.
            let doubtful = titles.iter().position(|title| title.contains("group") && !title.ends_with("offset"));
            if let (None, Some(doubtful)) = (group, doubtful) {
                return Err(format!(
                    "if `{:.40}` holds the group, call it `group`; if not, remove it",
                    fields[doubtful]
                ));
            }
            let wanted = find(TARGET).or_else(|| find(OFFSET));
            let is_report = wanted.is_none();
            let offset = wanted.or_else(|| find(STORED)).ok_or_else(|| {
                let all = list(fields.iter().filter(|field| !field.is_empty()).map(|field| format!("`{field:.40}`")));
                format!("none of {all} means the offset to commit; if a column holds that, call it `offset`")
            })??;
            let width = fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1);
            Ok(Self { group, topic: topic?, partition: partition?, offset, is_report, width })
        };
        (!fields.iter().any(|field| is_number(field))).then(columns)
    }

    /// The first row decides. Three columns have the partition second, and no group.
    pub fn by_position(rows: &[Line]) -> Self {
        let margin =
            rows.iter().map(|row| row.fields.iter().take_while(|field| field.is_empty()).count()).min().unwrap_or(0);
        let has_group = rows.first().is_some_and(|row| {
            row.width() > margin + 3 || (row.fields.len() > margin + 3 && !is_number(row.field(margin + 1)))
        });
        let topic = margin + usize::from(has_group);
        let group = has_group.then_some(margin);
        Self { group, topic, partition: topic + 1, offset: topic + 2, is_report: false, width: topic + 3 }
    }

    pub fn last_used(self) -> usize {
        self.offset.max(self.partition).max(self.topic).max(self.group.unwrap_or(0))
    }

    pub fn shows_no_offset(self, line: &Line) -> bool {
        self.is_report && line.field(self.offset) == "-"
    }

    pub fn row(self, line: &Line, group: Option<&str>) -> Result<Row, String> {
        if line.width() > self.width || line.fields.len() <= self.offset.max(self.partition) {
            return Err(format!("it has {} where {} are expected; {FORM}", count(line.width(), "field"), self.width));
        }
        let (partition, offset) =
            (number(line.field(self.partition), "partition")?, number(line.field(self.offset), "offset")?);
        let group =
            self.group.map(|index| line.field(index)).or(group).ok_or("it names no group; give one with --group")?;
        let (group, topic) = (name(group, "group")?, name(line.field(self.topic), "topic")?);
        Ok(Row { group, topic, topic_id: None, partition, offset, leader_epoch: None, metadata: None })
    }
}

/// Any name makes a valid group, so one that a terminal has coloured would get the offsets of the one meant.
fn name(field: &str, what: &str) -> Result<Name, String> {
    match field {
        "" => Err(format!("its {what} is empty")),
        _ if field.contains(char::is_control) => Err(format!("its {what} (`{field:.80}`) holds a control character")),
        _ => Ok(field.into()),
    }
}

fn number<T: FromStr>(field: &str, what: &str) -> Result<T, String> {
    match field {
        "" => Err(format!("its {what} is empty")),
        _ if field.starts_with('-') && is_number(field) => Err(format!("its {what} is negative ({field})")),
        _ => field.parse().map_err(|_| format!("its {what} (`{field:.40}`) is not a whole number in plain digits")),
    }
}
