//! Splits CSV, and its like with semicolons, tabs or bars.

use super::{Kind, Line, is_number};

/// The last wins a tie.
const DELIMITERS: [u8; 4] = *b"|\t;,";

/// The one that gives the most rows, and their number.
pub fn best_delimiter(lines: &[(usize, &str)]) -> (u8, usize) {
    let count_rows = |delimiter| {
        let all = lines.iter().map(|(_, text)| fields(text, delimiter));
        (delimiter, all.filter(|fields| fields.len() >= 3 && fields.iter().any(|field| is_number(field))).count())
    };
    DELIMITERS.map(count_rows).into_iter().max_by_key(|(_, rows)| *rows).unwrap_or_default()
}

/// Line by line, so that a stray quote cannot swallow the rows after it. Empty lines are left out.
pub fn split<'a>(lines: &[(usize, &'a str)], delimiter: u8) -> Result<Vec<Line<'a>>, String> {
    let line = |&(number, text): &(usize, &'a str)| {
        let (fields, text) = (fields(text, delimiter), text.trim());
        let line = Line { number, text, kind: kind(text, &fields), fields };
        match text.matches('"').count() % 2 {
            0 => Ok((line.width() > 0).then_some(line)),
            _ => Err(line.blame()("a quote is not closed".to_owned())),
        }
    };
    lines.iter().map(line).filter_map(Result::transpose).collect()
}

fn fields(text: &str, delimiter: u8) -> Vec<String> {
    // A reader is costly to make.
    if !text.contains('"') {
        return text.split(char::from(delimiter)).map(unwrapped).collect();
    }
    let mut reader = csv::ReaderBuilder::new().has_headers(false).delimiter(delimiter).from_reader(text.as_bytes());
    reader.records().next().and_then(Result::ok).unwrap_or_default().iter().map(unwrapped).collect()
}

/// Quotes that follow a space are not seen as such by the CSV reader.
fn unwrapped(field: &str) -> String {
    let bare = field.trim();
    let unquoted = bare.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).filter(|_| field.starts_with(' '));
    unquoted.unwrap_or(bare).to_owned()
}

/// A row counts as one even if it is split in another way than the rest, so that it is refused.
fn kind(text: &str, fields: &[String]) -> Kind {
    let has_numbers = |delimiter: &u8| text.split(char::from(*delimiter)).skip(2).any(|field| is_number(field.trim()));
    match text {
        _ if text.starts_with('#') => Kind::Comment,
        _ if fields.iter().any(|field| is_number(field)) || DELIMITERS.iter().any(has_numbers) => Kind::Row,
        _ if super::aligned::has_numbers_side_by_side(text) => Kind::Row,
        _ => Kind::Words,
    }
}
