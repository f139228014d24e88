//! The token that guards the API and the page.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use subtle::ConstantTimeEq;

use super::{ConfigError, FileProblem};
use crate::model::decode_saved_text;

/// It must fit into a request's head, also as a Basic password.
const MAX_TOKEN_BYTES: usize = 4_096;
const EMPTY: &str = "it is empty; `openssl rand -hex 32` makes a token";

/// It has no `Debug` or `Display`, so that it cannot end up in a message.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// `setting` is the flag or key that named the file.
    pub fn read(path: &Path, setting: &str) -> Result<Self, FileProblem> {
        let refuse = |problem: &dyn std::fmt::Display| ConfigError(format!("{setting}: {}: {problem}", path.display()));
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(4 * MAX_TOKEN_BYTES as u64).read_to_end(&mut bytes));
        read.map_err(|error| FileProblem::Unreadable(refuse(&error)))?;
        Self::parse(&bytes).map_err(|problem| match problem {
            EMPTY => FileProblem::Unreadable(refuse(&problem)),
            _ => FileProblem::Malformed(refuse(&problem)),
        })
    }

    fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        let text = decode_saved_text(bytes).ok_or("it is not text")?;
        // `echo "token" > file` keeps the quotes on Windows.
        let unquoted = |quote| text.trim().strip_prefix(quote)?.strip_suffix(quote);
        match unquoted('"').or(unquoted('\'')).unwrap_or(text.trim()) {
            "" => Err(EMPTY),
            token if token.len() > MAX_TOKEN_BYTES => Err("it is too long for a token"),
            token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Self(token.to_owned())),
            _ => Err("it must hold only the token: one word of ASCII"),
        }
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Takes as long for a near miss as for a far one.
    pub fn is(&self, offered: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(offered).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_reads_the_same_however_it_was_saved() {
        let utf16: Vec<u8> = "\u{feff}s3cret\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [&b"s3cret"[..], b"\n s3cret\r\n\r\n", b"\xef\xbb\xbfs3cret\n", b"\"s3cret\" \r\n", &utf16] {
            assert_eq!(Token::parse(saved).unwrap().reveal(), "s3cret");
        }
        for wrong in [&b" \n"[..], b"\"\"", b"one\ntwo", b"Bearer s3cret", b"\xff", &[b'x'; MAX_TOKEN_BYTES + 1]] {
            assert!(Token::parse(wrong).is_err());
        }
    }
}
