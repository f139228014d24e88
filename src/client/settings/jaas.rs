//! The value of `sasl.jaas.config`: `MODULE FLAG key="value" ... ;`, with Java's comments.

use std::str::Chars;

use super::properties::Properties;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];
const FORM: &str = "sasl.jaas.config must read: MODULE required key=\"value\" ...; \
                    with a \\ at the end of each line that is continued";

enum Token {
    Text(String),
    Equals,
    Semicolon,
}

/// Gives the options. The module is not needed, since `sasl.mechanism` says the same.
pub fn options(line: &str) -> Result<Properties, String> {
    let tokens = tokens(line).ok_or("sasl.jaas.config has a quote or a comment that is not closed")?;
    let (mut rest, mut options) = match tokens.as_slice() {
        [Token::Text(_), Token::Text(flag), rest @ ..] if FLAGS.contains(&flag.to_lowercase().as_str()) => {
            (rest, Vec::new())
        }
        _ => return Err(FORM.to_owned()),
    };
    loop {
        match rest {
            [] | [Token::Semicolon] => return Ok(Properties::from_iter(options)),
            [Token::Text(key), Token::Equals, Token::Text(value), more @ ..] => {
                options.push((key.clone(), value.clone()));
                rest = more;
            }
            _ => return Err(FORM.to_owned()),
        }
    }
}

fn tokens(line: &str) -> Option<Vec<Token>> {
    let (mut rest, mut tokens) = (line.trim_start(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let mut after = rest[first.len_utf8()..].chars();
        rest = if let Some(comment) = rest.strip_prefix("/*") {
            comment.split_once("*/")?.1
        } else if rest.starts_with("//") {
            rest.trim_start_matches(|c| !"\r\n".contains(c))
        } else if "=;\"'".contains(first) {
            tokens.push(match first {
                '=' => Token::Equals,
                ';' => Token::Semicolon,
                quote => Token::Text(quoted(&mut after, quote)?),
            });
            after.as_str()
        } else {
            // It may hold `//`, as a URL does.
            let word = rest.split(|c: char| c.is_whitespace() || "=;\"'".contains(c)).next()?.split("/*").next()?;
            tokens.push(Token::Text(word.to_owned()));
            &rest[word.len()..]
        }
        .trim_start();
    }
    Some(tokens)
}

/// With the escapes of Java's `StreamTokenizer`.
fn quoted(chars: &mut Chars, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            end if end == quote => return Some(text),
            '\\' => match chars.next()? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => octal(first, chars)?,
                other => other,
            },
            other => other,
        });
    }
}

/// It takes as many digits as fit a byte, up to three.
fn octal(first: char, chars: &mut Chars) -> Option<char> {
    let mut code = first.to_digit(8)?;
    for _ in 0..if first <= '3' { 2 } else { 1 } {
        let Some(digit) = chars.clone().next().and_then(|next| next.to_digit(8)) else { break };
        chars.next();
        code = code * 8 + digit;
    }
    char::from_u32(code)
}
