//! A properties file. Settings are taken out as they are used, so that the rest can be named.
//!
//! No message quotes a value: a line that was continued by mistake can put a secret into any of them.

use std::collections::BTreeMap;
use std::time::Duration;

use java_properties::PropertiesIter;

use crate::model::decode_saved_text;

/// Other settings are for producers and consumers, and do not matter here.
const SECURITY_PREFIXES: [&str; 4] = ["security.", "ssl.", "sasl.", "enable.ssl."];
/// These change nothing about whom we trust or who we are.
const HARMLESS_PREFIXES: [&str; 11] = [
    "ssl.keystore.type",
    "ssl.truststore.type",
    "ssl.protocol",
    "ssl.provider",
    "ssl.keymanager.",
    "ssl.trustmanager.",
    "ssl.secure.random.",
    "sasl.kerberos.",
    "sasl.login.refresh.",
    "sasl.login.retry.",
    "sasl.oauthbearer.method",
];
const SECRET_WORDS: [&str; 3] = ["password", "secret", "jaas.config"];
/// Only librdkafka has these, and its tools take a backslash as it stands.
const LIBRDKAFKA_KEYS: [&str; 8] = [
    "sasl.mechanisms",
    "sasl.username",
    "sasl.password",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
];
/// Both have these, so the rest of the file says whose they are.
const SHARED_KEYS: [&str; 3] = ["ssl.key.password", "ssl.keystore.location", "ssl.keystore.password"];
const JAVA_PREFIXES: [&str; 4] = ["sasl.jaas.config", "ssl.truststore.", "ssl.keystore.type", "ssl.keystore.key"];

#[derive(Default)]
pub struct Properties {
    values: BTreeMap<String, String>,
    has_providers: bool,
}

impl FromIterator<(String, String)> for Properties {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        let values = BTreeMap::from_iter(pairs);
        Self { has_providers: values.contains_key("config.providers"), values }
    }
}

impl Properties {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        // What is not Unicode is Latin-1, as Java has it.
        let text = decode_saved_text(bytes).unwrap_or_else(|| bytes.iter().copied().map(char::from).collect());
        if text.contains('\0') {
            return Err("it is not a text file".to_owned());
        }
        let (text, mut pairs) = (in_javas_escapes(&text), Vec::new());
        let read = PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
            .read_into(|key, value| pairs.push((key.trim().to_owned(), value.trim().to_owned())));
        let line = |error: java_properties::PropertiesError| error.line_number().unwrap_or_default();
        read.map_err(|error| {
            format!("line {} has a \\u that is no Unicode escape; write a backslash as \\\\", line(error))
        })?;
        Ok(Self::from_iter(pairs))
    }

    /// An empty value counts as none.
    pub fn take(&mut self, key: &str) -> Result<Option<String>, String> {
        match self.values.remove(key) {
            Some(value) if self.has_providers && value.contains("${") => {
                Err(format!("{key} refers to a config provider, which offsetwatch cannot ask; give the value itself"))
            }
            value => Ok(value.filter(|value| !value.is_empty())),
        }
    }

    /// For a setting with several names. Gives the first that is set, with its value.
    pub fn take_any(&mut self, keys: &[&'static str]) -> Result<Option<(&'static str, String)>, String> {
        let mut first = None;
        for &key in keys {
            first = first.or(self.take(key)?.map(|value| (key, value)));
        }
        Ok(first)
    }

    pub fn take_millis(&mut self, key: &str) -> Result<Option<Duration>, String> {
        let parse = |text: String| {
            text.parse::<std::num::NonZeroU32>().map(|millis| Duration::from_millis(millis.get().into()))
        };
        self.take(key)?.map(parse).transpose().map_err(|_| format!("{key} must be a number of milliseconds above 0"))
    }

    /// Keyed by what follows the prefix.
    pub fn take_prefixed(&mut self, prefix: &str) -> BTreeMap<String, String> {
        let matching = |(key, value): (&String, &String)| Some((key.strip_prefix(prefix)?.to_owned(), value.clone()));
        let taken = self.values.iter().filter_map(matching).collect();
        self.values.retain(|key, _| !key.starts_with(prefix));
        taken
    }

    /// Takes a setting that says what offsetwatch does anyway. Any other value stays, to be named.
    pub fn accept(&mut self, key: &str, value: &str) {
        self.take_if(key, |given| given.eq_ignore_ascii_case(value));
    }

    pub fn take_if(&mut self, key: &str, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.values.get(key).is_some_and(|given| is_wanted(given)) && self.values.remove(key).is_some()
    }

    /// For settings that name Java code to run.
    pub fn refuse_class(&mut self, key: &str) -> Result<(), String> {
        self.take(key)?.map_or(Ok(()), |_| Err(format!("{key} names a Java class, which offsetwatch cannot run")))
    }

    pub fn unused(&self) -> impl Iterator<Item = String> {
        let starts_with_any = |key: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| key.starts_with(prefix));
        let matters = move |key: &&String| {
            starts_with_any(&key.to_lowercase(), &SECURITY_PREFIXES) && !starts_with_any(key, &HARMLESS_PREFIXES)
        };
        self.values.keys().filter(matters).map(|key| {
            let why = match key.as_str() {
                "ssl.endpoint.identification.algorithm" | "enable.ssl.certificate.verification" => {
                    "a broker's certificate and name are always checked"
                }
                "ssl.enabled.protocols" | "ssl.cipher.suites" => {
                    "TLS 1.2 and 1.3 are offered, with the ciphers of rustls"
                }
                _ => "offsetwatch does not know it, or security.protocol and sasl.mechanism have no use for it",
            };
            // Where the `=` is missing, a secret may have run into the key.
            let secret_at = SECRET_WORDS.iter().filter_map(|word| Some(key.find(word)? + word.len())).min();
            let name = &key[..secret_at.unwrap_or(key.len())];
            format!("{name} has no effect: {why}")
        })
    }
}

/// Doubles the backslashes on librdkafka's lines, so that one parser reads both kinds of file.
fn in_javas_escapes(text: &str) -> String {
    fn key(line: &str) -> &str {
        line.trim_start().split(|c: char| c.is_whitespace() || "=:".contains(c)).next().unwrap_or_default()
    }
    let keys = || text.lines().map(key);
    let is_librdkafkas = keys().any(|key| LIBRDKAFKA_KEYS.contains(&key))
        && !keys().any(|key| JAVA_PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
    let is_literal = |key: &str| LIBRDKAFKA_KEYS.contains(&key) || (is_librdkafkas && SHARED_KEYS.contains(&key));
    let escaped = |line: &str| if is_literal(key(line)) { line.replace('\\', "\\\\") } else { line.to_owned() };
    text.split_inclusive('\n').map(escaped).collect()
}
