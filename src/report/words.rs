//! Small pieces of sentences.

use std::fmt::Display;
use std::time::Duration;

use crate::model::{Printable, bash_quoted};

/// A longer list is cut short.
const MAX_LISTED: usize = 10;

pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// For amounts. Offsets stay plain, to be pasted into commands.
pub fn number(amount: impl ToString) -> String {
    let digits = amount.to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        let starts_group = index > 0 && (digits.len() - index).is_multiple_of(3);
        grouped.extend(starts_group.then_some(',').into_iter().chain([digit]));
    }
    grouped
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(MAX_LISTED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// In the largest unit of which there are at least two.
pub fn roughly(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let unit = [(86_400, "day"), (3_600, "hour"), (60, "minute")].into_iter().find(|(size, _)| seconds >= 2 * size);
    let (size, name) = unit.unwrap_or((1, "second"));
    count((seconds + size / 2) / size, name)
}

pub fn capitalised(words: &str) -> String {
    let mut letters = words.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// One word of a shell command, whatever it holds.
pub fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-:,/".contains(c));
    if is_plain { word.to_owned() } else { bash_quoted(word) }
}

/// `--name value`. A value that starts with a dash would otherwise be read as an option.
pub fn option(name: &str, value: &str) -> String {
    format!("--{name}{}{}", if value.starts_with('-') { '=' } else { ' ' }, quoted(value))
}

/// `label` begins the first line, and the others are indented as far.
pub fn wrapped(label: &str, text: &str, width: usize) -> String {
    let indent = " ".repeat(label.len());
    let options = textwrap::Options::new(width).initial_indent(label).subsequent_indent(&indent);
    let options = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&Printable(text).to_string(), options)
}
