//! The password of a PKCS12 or JKS file, or a webhook's URL.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::model::decode_saved_text;

/// A setting gives the secret itself, or `file:PATH` as OpenSSL has it.
#[derive(Clone, Deserialize)]
#[serde(from = "String")]
pub enum Secret {
    Given(String),
    InFile(PathBuf),
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        text.strip_prefix("file:").map(|path| Self::InFile(path.into())).unwrap_or(Self::Given(text))
    }
}

impl Secret {
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::Given(_) => None,
            Self::InFile(path) => Some(path),
        }
    }

    /// Of a file, the first line that is not empty.
    pub fn reveal(&self) -> std::io::Result<String> {
        let text = self.reveal_all()?;
        Ok(match self {
            Self::Given(_) => text,
            Self::InFile(_) => text.lines().find(|line| !line.is_empty()).unwrap_or_default().to_owned(),
        })
    }

    pub fn reveal_all(&self) -> std::io::Result<String> {
        match self {
            Self::Given(secret) => Ok(secret.clone()),
            Self::InFile(path) => Ok(decode_saved_text(&std::fs::read(path)?).ok_or(std::io::ErrorKind::InvalidData)?),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Secret(..)")
    }
}
