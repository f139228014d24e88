//! Writes Prometheus text for the series whose labels come from the wire.
//!
//! The exporter cannot do this: it never removes a series, and its escaping merges label values that
//! differ only in backslashes.

use std::fmt::Display;
use std::io::Write;

use super::compressed::Compressed;

pub struct Family {
    pub name: &'static str,
    pub help: &'static str,
}

pub struct Exposition {
    pub text: Compressed,
    current: &'static str,
}

impl Exposition {
    pub fn after(earlier: &str) -> Self {
        let mut text = Compressed::default();
        _ = text.write_all(earlier.as_bytes());
        Self { text, current: "" }
    }

    /// A family's samples must be written together. A name that ends in `_total` is a counter.
    pub fn sample(&mut self, family: &Family, labels: &[(&str, &str)], value: impl Display) {
        self.introduce(family);
        _ = match labels {
            [] => writeln!(self.text, "{} {value}", family.name),
            _ => writeln!(self.text, "{} {value}", open_series(family, labels) + "}"),
        };
    }

    /// The same for many samples that differ only in one more label, a number.
    pub fn samples(
        &mut self,
        family: &Family,
        (labels, last): (&[(&str, &str)], &str),
        samples: impl Iterator<Item = (i32, impl Display)>,
    ) {
        let start = format!("{},{last}=\"", open_series(family, labels));
        for (number, value) in samples {
            self.introduce(family);
            _ = self.text.write_all(start.as_bytes());
            _ = writeln!(self.text, "{number}\"}} {value}");
        }
    }

    fn introduce(&mut self, &Family { name, help }: &Family) {
        if std::mem::replace(&mut self.current, name) != name {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            _ = write!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}\n");
        }
    }
}

/// All but the closing brace.
fn open_series(family: &Family, labels: &[(&str, &str)]) -> String {
    let mut text = family.name.to_owned();
    for (index, (label, value)) in labels.iter().enumerate() {
        text.extend([if index == 0 { "{" } else { "," }, label, "=\""]);
        for c in value.chars() {
            match c {
                '\\' => text.push_str(r"\\"),
                '"' => text.push_str(r#"\""#),
                '\n' => text.push_str(r"\n"),
                c => text.push(c),
            }
        }
        text.push('"');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_values_stay_text_and_stay_distinct() {
        let family = Family { name: "x_total", help: "X." };
        let mut out = Exposition::after("");
        ["a\\b", "a\\\\b", "\"} 1\ny"].iter().for_each(|group| out.sample(&family, &[("g", group)], 1));
        let expected = r#"# HELP x_total X.
# TYPE x_total counter
x_total{g="a\\b"} 1
x_total{g="a\\\\b"} 1
x_total{g="\"} 1\ny"} 1
"#;
        assert_eq!(out.text.into_text(), expected);
    }
}
