//! Pieces of a Markdown document, in which names stay text.

use crate::model::Printable;

pub fn table<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let head = [format!("| {} |", titles.join(" | ")), format!("|{}", "---|".repeat(N))];
    let rows = rows.into_iter().map(|row| format!("| {} |", row.map(|cell| text(&cell)).join(" | ")));
    head.into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}

/// Escapes whatever could start markup, a link, a list or a table cell, and leaves `snake_case` readable.
pub fn text(raw: &str) -> String {
    let printable = Printable(raw.trim()).to_string();
    let mut escaped = String::new();
    for (index, c) in printable.char_indices() {
        let (before, after) = (&printable[..index], &printable[index + c.len_utf8()..]);
        let is_markup = match c {
            '\\' | '`' | '*' | '[' | ']' | '|' | '#' | '~' | '$' | '@' => true,
            '_' => !(before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric)),
            ':' => after.starts_with("//"),
            '-' | '+' | '=' => before.is_empty(),
            '.' | ')' => before.ends_with("www") || before.bytes().all(|byte| byte.is_ascii_digit()),
            _ => false,
        };
        match c {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            c if is_markup => escaped.extend(['\\', c]),
            c => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_becomes_text() {
        assert_eq!(text("offset_lost on a.b-c/3 (x)"), "offset_lost on a.b-c/3 (x)");
        assert_eq!(text("1. <b>_a_|\n![x](http://y) `z`"), r"1\. &lt;b&gt;\_a\_\|\\n!\[x\](http\://y) \`z\`");
    }
}
