//! Splits a table whose columns are set off by spaces, as `kafka-consumer-groups` and most other tools print one.

use std::ops::Range;

use super::{Columns, Kind, Line, is_number};

/// Some words of a line, and the columns of the screen that they take.
#[derive(Clone, Default)]
struct Cell {
    text: String,
    place: Range<usize>,
}

pub fn count_rows(lines: &[(usize, &str)]) -> usize {
    let is_row =
        |text: &str| text.split_whitespace().skip(1).filter(|word| is_number(word) || *word == "-").count() >= 2;
    lines.iter().filter(|(_, text)| !text.trim_start().starts_with('#') && is_row(text)).count()
}

/// Kafka 3.9 prints the whole table of `--reset-offsets` on one line.
pub fn unjoined((number, text): (usize, &str)) -> Vec<(usize, &str)> {
    const HEADER: [&str; 4] = ["GROUP", "TOPIC", "PARTITION", "NEW-OFFSET"];
    let (mut rest, mut lines) = (text, Vec::new());
    if text.split_whitespace().take(HEADER.len()).eq(HEADER)
        && text.split_whitespace().nth(HEADER.len() + 2).is_some_and(is_number)
    {
        while let Some(next) = rest.split_whitespace().nth(HEADER.len()) {
            let (line, after) = rest.split_at(next.as_ptr().addr() - rest.as_ptr().addr());
            lines.push((number, line));
            rest = after;
        }
    }
    lines.push((number, rest));
    lines
}

/// As a partition and its offset are.
pub fn has_numbers_side_by_side(text: &str) -> bool {
    Vec::from_iter(text.split_whitespace().skip(1).map(is_number)).windows(2).any(|pair| pair == [true, true])
}

/// Tools print sentences above, between and below their tables, so a line without a number is a comment.
pub fn split<'a>(lines: &[(usize, &'a str)]) -> Result<Vec<Line<'a>>, String> {
    let has_header = lines.iter().any(|(_, text)| as_header(text).is_some());
    let (mut header, mut split) = (None, Vec::new());
    for &(number, whole) in lines {
        let (words, text) = (cells(whole, 1), whole.trim());
        let mut line = Line { number, text, fields: texts(&words), kind: Kind::Comment };
        let is_row = match header {
            _ if text.starts_with('#') => false,
            None if has_header => has_numbers_side_by_side(text),
            _ => text.split([' ', '\t', ',', ';', '|']).any(is_number),
        };
        if let Some(titles) = as_header(whole) {
            line.fields = texts(&titles);
            header = Some(titles);
        } else if is_row {
            line.kind = Kind::Row;
            if let Some(titles) = header.as_ref().filter(|titles| titles.len() != words.len()) {
                let cut =
                    || line.blame()("it does not line up with its header; is it cut short or broken in two?".into());
                line.fields = under(titles, words).ok_or_else(cut)?;
            }
        }
        split.push(line);
    }
    Ok(split)
}

/// A title may have a space in it, unless single spaces are all that the line has left.
fn as_header(text: &str) -> Option<Vec<Cell>> {
    [2, 1].into_iter().map(|gap| cells(text, gap)).find(|titles| Columns::named_in(&texts(titles)).is_some())
}

/// For a row with an empty cell, or with spaces in one. Each word belongs to the title under which it ends.
fn under(titles: &[Cell], words: Vec<Cell>) -> Option<Vec<String>> {
    let mut row = vec![Cell::default(); titles.len()];
    for word in words {
        row[titles.iter().rposition(|title| title.place.start < word.place.end)?].extend(word);
    }
    // A header that is of no use is refused later, with the reason.
    let Ok(columns) = Columns::named_in(&texts(titles))? else { return Some(texts(&row)) };
    let is_flush = |(cell, title): (&Cell, &Cell)| {
        !cell.text.is_empty() && (cell.place.start == title.place.start || cell.place.end == title.place.end)
    };
    // With the cell after those that count, which shows that the last of them is whole.
    row.iter().zip(titles).take(columns.last_used() + 2).all(is_flush).then(|| texts(&row))
}

/// Split wherever there are `gap` spaces or more.
fn cells(text: &str, gap: usize) -> Vec<Cell> {
    let (mut cells, mut at) = (Vec::<Cell>::new(), 0);
    for word in text.split(char::is_whitespace) {
        let cell = Cell { text: word.to_owned(), place: at..at + word.chars().count() };
        at = cell.place.end + 1;
        match cells.last_mut() {
            _ if word.is_empty() => {}
            Some(last) if cell.place.start - last.place.end < gap => last.extend(cell),
            _ => cells.push(cell),
        }
    }
    cells
}

fn texts(cells: &[Cell]) -> Vec<String> {
    cells.iter().map(|cell| cell.text.clone()).collect()
}

impl Cell {
    fn extend(&mut self, word: Self) {
        if self.text.is_empty() {
            return *self = word;
        }
        self.text += &" ".repeat(word.place.start - self.place.end);
        self.text += &word.text;
        self.place.end = word.place.end;
    }
}
