//! Writes the rows of a plan as CSV, for Kafka's own tool.

use super::Row;
use crate::model::Printable;

pub fn write(rows: &[Row]) -> Result<String, String> {
    if let Some(name) = rows.iter().flat_map(|row| [&row.group, &row.topic]).find(|name| !is_safe(name)) {
        return Err(format!("the name `{name}` would not stay text in CSV; use JSON"));
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    for Row { group, topic, partition, offset, .. } in rows {
        writer.serialize((group, topic, partition, offset)).map_err(|error| error.to_string())?;
    }
    Ok(String::from_utf8_lossy(&writer.into_inner().map_err(|error| error.to_string())?).into_owned())
}

/// Whether it would be read back as it is, and is neither a formula nor an escape sequence.
fn is_safe(name: &str) -> bool {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    // A spreadsheet may split at a semicolon, and the rest is then a cell of its own.
    let has_formula = name.split(';').any(|cell| cell.trim_start().starts_with(['=', '+', '-', '@', '#']));
    is_plain || (!has_formula && name.trim() == name && Printable(name).to_string() == name)
}
