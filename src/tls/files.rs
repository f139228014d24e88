//! Reads certificates and keys from PEM, PKCS12 and JKS files. The content decides, not the file's name.

use std::path::{Path, PathBuf};

use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use shell_quote::{Bash, QuoteRefExt};

use super::jks::{self, Jks};
use crate::config::{ConfigError, FileProblem, Secret};
use crate::model::decode_saved_text;

const JCEKS_MAGIC: &[u8] = &[0xce; 4];

/// A file, with the settings that name it and its password.
#[derive(Clone)]
pub struct TlsFile {
    source: Source,
    setting: &'static str,
    password: Option<Secret>,
    password_key: &'static str,
    /// In JKS, the key may have a password of its own.
    key_password: Option<String>,
}

#[derive(Clone)]
enum Source {
    Path(PathBuf),
    /// PEM that stands in the setting itself.
    Inline(String),
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct FileError {
    message: String,
    is_unreadable: bool,
}

impl From<FileError> for FileProblem {
    fn from(FileError { message, is_unreadable }: FileError) -> Self {
        let error = ConfigError::new(message);
        if is_unreadable { Self::Unreadable(error) } else { Self::Malformed(error) }
    }
}

impl FileError {
    fn new(message: String) -> Self {
        Self { message, is_unreadable: false }
    }

    pub fn no_system_roots() -> Self {
        Self::new(
            "--broker-tls: this system has no root certificates; give the brokers' CA with --broker-ca".to_owned(),
        )
    }
}

impl From<rustls::Error> for FileError {
    fn from(error: rustls::Error) -> Self {
        Self::new(format!("cannot set up TLS: {error}"))
    }
}

enum Content {
    Pem(String),
    Pkcs12(KeyStore),
    Jks(Jks),
}

impl TlsFile {
    pub fn new(path: PathBuf, setting: &'static str, password: Option<Secret>, password_key: &'static str) -> Self {
        Self { source: Source::Path(path), setting, password, password_key, key_password: None }
    }

    pub fn with_key_password(self, key_password: Option<String>) -> Self {
        Self { key_password, ..self }
    }

    /// A properties file joins continued lines, so the line breaks that PEM needs are put back.
    pub fn inline(pem: &str, setting: &'static str) -> Self {
        let restore = |(index, part): (usize, &str)| match index % 2 {
            0 => part.split_whitespace().flat_map(|line| [line, "\n"]).collect(),
            _ => format!("-----{part}-----\n"),
        };
        let source = Source::Inline(pem.split("-----").enumerate().map(restore).collect());
        Self { source, setting, password: None, password_key: "", key_password: None }
    }

    pub fn roots(&self) -> Result<RootCertStore, FileError> {
        let certificates = match self.read(Pkcs12ImportPolicy::Raw)? {
            Content::Pem(text) => self.pem_certificates(&text)?,
            Content::Pkcs12(store) => Vec::from_iter(store.entries().filter_map(|(_, entry)| match entry {
                KeyStoreEntry::Certificate(certificate) => Some(certificate.as_der().to_vec().into()),
                _ => None,
            })),
            Content::Jks(store) => store.trusted.into_iter().map(Into::into).collect(),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        if roots.is_empty() { Err(self.error("it holds no usable certificate")) } else { Ok(roots) }
    }

    pub fn chain(&self) -> Result<Vec<CertificateDer<'static>>, FileError> {
        let chain = match self.read(Pkcs12ImportPolicy::Strict)? {
            Content::Pem(text) => self.pem_certificates(&text)?,
            Content::Pkcs12(store) => {
                let certificates = store.private_key_chain().into_iter().flat_map(|(_, entry)| entry.certs());
                certificates.map(|certificate| certificate.as_der().to_vec().into()).collect()
            }
            Content::Jks(store) => store.chain.into_iter().map(Into::into).collect(),
        };
        if chain.is_empty() { Err(self.error("it holds no certificate of its own")) } else { Ok(chain) }
    }

    pub fn key(&self) -> Result<PrivateKeyDer<'static>, FileError> {
        let key = match self.read(Pkcs12ImportPolicy::Strict)? {
            Content::Pem(text) if text.contains("ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") => {
                let command = format!("openssl pkey -in {} -out key.pem", quoted(self.path_in_commands()));
                return Err(self.error(&format!("its key is encrypted; use PKCS12, or decrypt it with: {command}")));
            }
            Content::Pem(text) => PrivateKeyDer::from_pem_slice(text.as_bytes()).ok(),
            Content::Pkcs12(store) => {
                store.private_key_chain().map(|(_, entry)| PrivateKeyDer::Pkcs8(entry.key().as_der().to_vec().into()))
            }
            Content::Jks(store) if store.has_key() => {
                let key = store.key(&self.key_password.clone().or(self.password()?).unwrap_or_default());
                let problem = || format!("its key needs its password, in {} or ssl.key.password", self.password_key);
                Some(PrivateKeyDer::Pkcs8(key.ok_or_else(|| self.error(&problem()))?.into()))
            }
            Content::Jks(_) => None,
        };
        key.ok_or_else(|| self.error("it holds no private key"))
    }

    /// Everything on disk that its content depends on.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.path().into_iter().chain(self.password.as_ref().and_then(Secret::file))
    }

    pub fn error(&self, problem: &str) -> FileError {
        FileError::new(match self.path() {
            Some(path) => format!("cannot use {} ({}): {problem}", path.display(), self.setting),
            None => format!("cannot use {}: {problem}", self.setting),
        })
    }

    fn unreadable(&self, problem: &str) -> FileError {
        FileError { is_unreadable: true, ..self.error(problem) }
    }

    fn path(&self) -> Option<&Path> {
        match &self.source {
            Source::Path(path) => Some(path),
            Source::Inline(_) => None,
        }
    }

    fn path_in_commands(&self) -> &Path {
        self.path().unwrap_or(Path::new("FILE"))
    }

    fn read(&self, policy: Pkcs12ImportPolicy) -> Result<Content, FileError> {
        let path = match &self.source {
            Source::Path(path) => path,
            Source::Inline(pem) => return Ok(Content::Pem(pem.clone())),
        };
        let bytes = std::fs::read(path).map_err(|error| self.unreadable(&error.to_string()))?;
        if bytes.trim_ascii().is_empty() {
            return Err(self.unreadable("it is empty"));
        }
        let key = self.password_key;
        if bytes.starts_with(jks::MAGIC) {
            let store = Jks::parse(&bytes).ok_or_else(|| self.error("its JKS is damaged or cut short"))?;
            return match self.password()? {
                Some(password) if !Jks::is_password_of(&bytes, &password) => {
                    Err(self.error(&format!("{key} is not its password")))
                }
                _ => Ok(Content::Jks(store)),
            };
        }
        if bytes.starts_with(JCEKS_MAGIC) {
            let (from, to) = (quoted(path), quoted(&path.with_extension("converted.p12")));
            let command =
                format!("keytool -importkeystore -srckeystore {from} -destkeystore {to} -deststoretype PKCS12");
            return Err(self.error(&format!("it is a JCEKS keystore; convert it with: {command}")));
        }
        // Text around the PEM blocks need not be UTF-8.
        let text = decode_saved_text(&bytes).unwrap_or_else(|| String::from_utf8_lossy(&bytes).into_owned());
        if text.contains("-----BEGIN ") {
            return Ok(Content::Pem(text.lines().flat_map(|line| [line.trim(), "\n"]).collect()));
        }
        let password = self.password()?;
        KeyStore::from_pkcs12(&bytes, password.as_deref().unwrap_or(""), policy).map(Content::Pkcs12).map_err(|error| {
            self.error(&match error {
                p12_keystore::error::Error::MacError(_) if password.is_none() => {
                    format!("it needs a password; set {key}")
                }
                p12_keystore::error::Error::MacError(_) => format!("{key} is not its password"),
                other => format!("it is neither PEM nor PKCS12 nor JKS that offsetwatch can read ({other})"),
            })
        })
    }

    fn password(&self) -> Result<Option<String>, FileError> {
        let (key, password) = (self.password_key, self.password.as_ref().map(Secret::reveal).transpose());
        password.map_err(|error| self.unreadable(&format!("cannot read the file that {key} names: {error}")))
    }

    fn pem_certificates(&self, text: &str) -> Result<Vec<CertificateDer<'static>>, FileError> {
        let certificates = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>();
        // The parser's own error may quote a line, and that could be part of a key.
        certificates.map_err(|_| self.error("its PEM is damaged or cut short"))
    }
}

fn quoted(path: &Path) -> String {
    path.quoted(Bash)
}
