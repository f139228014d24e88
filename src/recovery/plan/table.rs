//! Reads the rows of a plan from a table, as people, spreadsheets and other tools save one.
//!
//! No line is ever dropped in silence, and no field is guessed.

mod aligned;
mod columns;
mod delimited;

use columns::Columns;

use super::Row;
use crate::report::words::list;

struct Line<'a> {
    number: usize,
    text: &'a str,
    fields: Vec<String>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Row,
    /// A title or a header. Among the rows, it may be a broken one.
    Words,
    Comment,
}

/// Gives the rows, and a note on each line that is none.
pub fn read(text: &str, group: Option<&str>) -> Result<(Vec<Row>, Vec<String>), String> {
    let text = text.replace(['│', '┃'], "|");
    let mut lines = split(&text)?;
    let first_row = lines.iter().position(|line| line.kind == Kind::Row).unwrap_or(lines.len());
    let header = lines[..first_row].iter().rposition(|line| Columns::named_in(&line.fields).is_some());
    let named = header.and_then(|index| Some(Columns::named_in(&lines[index].fields)?.map_err(lines[index].blame())));
    let named = named.transpose()?;

    let titles = header.unwrap_or_else(|| lines[..first_row].iter().take_while(|line| !line.has_gaps()).count());
    let (mut passed_over, mut data) = (Vec::from_iter(lines.drain(..titles)), Vec::new());
    for line in lines {
        match Columns::named_in(&line.fields) {
            // Files that were joined repeat their header, and so does a table of several groups.
            Some(Ok(again)) if named == Some(again) => {}
            Some(_) if named.is_some() => {
                return Err(line.blame()("its columns are not those of the first header".into()));
            }
            _ if line.kind == Kind::Comment => passed_over.push(line),
            _ => data.push(line),
        }
    }
    let columns = named.unwrap_or_else(|| Columns::by_position(&data));
    let is_foreign_header = |line: &&Line| !line.text.starts_with('#') && line.width() >= columns.width;
    if let Some(line) =
        passed_over[..titles].iter().find(is_foreign_header).filter(|_| named.is_none() && !data.is_empty())
    {
        return Err(line.blame()(
            "if it is a header, call its columns group, topic, partition and offset; if not, put # before it".into(),
        ));
    }

    let (unset, data): (Vec<_>, Vec<_>) = data.iter().partition(|line| columns.shows_no_offset(line));
    let rows = data.iter().map(|line| columns.row(line, group).map_err(line.blame())).collect::<Result<Vec<_>, _>>()?;
    if rows.is_empty() && !unset.is_empty() {
        return Err("none of its rows shows an offset; it may date from after the loss".to_owned());
    }
    let passed_over = passed_over
        .iter()
        .map(|line| format!("line {} is taken as a title or comment: {:.80}", line.number, line.text));
    let unset = list(unset.iter().map(|line| line.number));
    let unset = (!unset.is_empty()).then(|| format!("these lines show no offset, and are left out: {unset}"));
    Ok((rows, passed_over.chain(unset).collect()))
}

/// In whichever way gives more rows.
fn split(text: &str) -> Result<Vec<Line<'_>>, String> {
    let is_frame = |text: &str| text.chars().all(|c| "-+=|:` \t".contains(c) || ('─'..='╿').contains(&c));
    let lines = (1..).zip(text.lines().map(|text| text.trim_start_matches('\u{feff}')));
    let lines = Vec::from_iter(lines.filter(|(_, text)| !is_frame(text)).flat_map(aligned::unjoined));
    let (delimiter, rows) = delimited::best_delimiter(&lines);
    if aligned::count_rows(&lines) > rows { aligned::split(&lines) } else { delimited::split(&lines, delimiter) }
}

/// Also `5.0`, which is refused later. Its line must not pass for a title.
fn is_number(field: &str) -> bool {
    field.parse::<f64>().is_ok_and(f64::is_finite)
}

impl Line<'_> {
    /// Without the empty fields that spreadsheets add at the end.
    fn width(&self) -> usize {
        self.fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1)
    }

    fn field(&self, index: usize) -> &str {
        self.fields.get(index).map_or("", String::as_str)
    }

    /// A row that lacks its numbers, more likely than a title.
    fn has_gaps(&self) -> bool {
        (2..self.fields.len()).contains(&self.width())
    }

    fn blame(&self) -> impl Fn(String) -> String {
        move |problem| format!("line {}: {problem}", self.number)
    }
}
