//! Finds records in the lines of a log, among other lines and inside whatever a collector put around them.

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use super::dump::Readers;
use crate::history::Error;
use crate::history::lines::{self, MAX_LINE_BYTES, Skipped, Visit};
use crate::history::record::{Flaw, Record};

/// How every line that offsetwatch writes begins.
const START: &str = r#"{"format":"#;
/// A collector's JSON around a runtime's JSON around ours, and some to spare.
const MAX_WRAPPINGS: usize = 6;
/// A prefix has few braces, and a line full of them must not take quadratic time.
const MAX_BRACES_TRIED: usize = 16;

pub struct Unwrapper<'a> {
    name: &'a str,
    skipped: &'a mut Skipped,
    visit: Visit<'a>,
    /// The pieces so far of a line that a container runtime split.
    pieces: String,
    number: u64,
    readers: Readers,
}

impl<'a> Unwrapper<'a> {
    pub fn new(name: &'a str, skipped: &'a mut Skipped, visit: Visit<'a>) -> Self {
        Self { name, skipped, visit, pieces: String::new(), number: 0, readers: Readers::default() }
    }

    pub fn add(&mut self, line: &str, number: u64) -> Result<(), Error> {
        self.number = number;
        let Some((piece, is_last)) = cri_piece(line).or_else(|| docker_piece(line)) else {
            return self.search(line, 0);
        };
        self.pieces += &piece;
        if is_last || self.pieces.len() > MAX_LINE_BYTES { self.finish() } else { Ok(()) }
    }

    pub fn finish(&mut self) -> Result<(), Error> {
        let whole = std::mem::take(&mut self.pieces);
        self.search(&whole, 0)
    }

    fn search(&mut self, text: &str, depth: usize) -> Result<(), Error> {
        if depth > MAX_WRAPPINGS || !text.contains("format") {
            return Ok(());
        }
        // A cell of a CSV export doubles its quotes.
        if text.contains(r#"{""format"":"#) {
            return self.search(&text.replace(r#""""#, "\""), depth + 1);
        }
        let (mut rest, mut misses) = (text, 0);
        while let Some(start) = if misses < MAX_BRACES_TRIED { rest.find('{') } else { None } {
            rest = &rest[start..];
            let mut values = Deserializer::from_str(rest).into_iter::<IgnoredAny>();
            if let Some(Ok(_)) = values.next() {
                let (object, after) = rest.split_at(values.byte_offset());
                self.take(object, depth)?;
                rest = after;
            } else if begins_as_ours(rest) {
                // After a crash, the next run's first line follows the torn one with no break between them.
                self.skipped.note(self.name, self.number);
                rest = rest[1..].find(START).map_or("", |next| &rest[1 + next..]);
                misses += 1;
            } else {
                (rest, misses) = (&rest[1..], misses + 1);
            }
        }
        Ok(())
    }

    fn take(&mut self, object: &str, depth: usize) -> Result<(), Error> {
        let flaw = match Record::parse(object).map(|record| record.or_else(|| self.readers.advance(object))) {
            Ok(Some(record)) => {
                self.readers.note(&record);
                (self.visit)(record);
                return Ok(());
            }
            Ok(None) => return Ok(()),
            Err(flaw) => flaw,
        };
        let value: Value = serde_json::from_str(object).unwrap_or_default();
        // Another program's lines may have a `format` too.
        let is_ours = value["type"].as_str().is_some_and(Record::is_known_type);
        match flaw {
            Flaw::Newer(found) if is_ours => Err(lines::newer_format(self.name, self.number, found)),
            Flaw::Damaged => {
                self.skipped.note(self.name, self.number);
                Ok(())
            }
            Flaw::Newer(_) | Flaw::Foreign => self.search_within(&value, depth + 1),
        }
    }

    fn search_within(&mut self, wrapping: &Value, depth: usize) -> Result<(), Error> {
        let mut search = |value: &Value| match value {
            Value::String(text) => self.search(text, depth),
            Value::Object(fields) if fields.contains_key("format") => self.search(&value.to_string(), depth),
            _ => self.search_within(value, depth),
        };
        match wrapping {
            Value::Object(fields) => fields.values().try_for_each(&mut search),
            Value::Array(items) => items.iter().try_for_each(&mut search),
            _ => Ok(()),
        }
    }
}

fn begins_as_ours(text: &str) -> bool {
    let after_number = text.strip_prefix(START).map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
    after_number.is_some_and(|rest| rest.starts_with(r#","type":"#) || r#","type":"#.starts_with(rest))
}

/// Kubernetes' own files: `TIME stdout P PIECE`, and `F` for the last piece.
fn cri_piece(line: &str) -> Option<(String, bool)> {
    match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
        [_, "stdout", tag @ ("P" | "F"), piece] => Some((piece.to_owned(), tag == "F")),
        _ => None,
    }
}

/// Docker's own files: `{"log":"PIECE","stream":"stdout",...}`, the last piece ending in a newline.
fn docker_piece(line: &str) -> Option<(String, bool)> {
    let entry: Value = line.starts_with(r#"{"log":"#).then(|| serde_json::from_str(line).ok())??;
    let piece = entry["log"].as_str().filter(|_| entry["stream"] == "stdout")?;
    // Some collectors keep the shape, and drop the newline.
    let is_last = piece.ends_with('\n') || serde_json::from_str::<IgnoredAny>(piece).is_ok();
    Some((piece.to_owned(), is_last))
}
