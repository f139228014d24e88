//! The trust store and the key store, under Java's names and librdkafka's.

use super::properties::Properties;
use crate::config::Secret;
use crate::tls::{ConnectorFiles, TlsFile};

/// Adds what the flags have left open.
pub fn read(properties: &mut Properties, flags: ConnectorFiles) -> Result<ConnectorFiles, String> {
    properties.refuse_class("ssl.engine.factory.class")?;
    properties.accept("ssl.endpoint.identification.algorithm", "https");
    properties.accept("enable.ssl.certificate.verification", "true");
    let (ca, identity) = (trust(properties)?, identity(properties)?);
    Ok(ConnectorFiles { ca: flags.ca.or(ca), identity: flags.identity.or(identity) })
}

pub fn trust(properties: &mut Properties) -> Result<Option<TlsFile>, String> {
    const PASSWORD: &str = "ssl.truststore.password";
    let password = properties.take(PASSWORD)?.map(Secret::Given);
    let inline = inline(properties, &["ssl.truststore.certificates", "ssl.ca.pem"])?;
    let file = properties.take_any(&["ssl.truststore.location", "ssl.ca.location"])?;
    // With `probe`, librdkafka looks for the system's roots.
    let file = file.filter(|(_, path)| path != "probe");
    Ok(inline.or(file.map(|(key, path)| TlsFile::new(path.into(), key, password, PASSWORD))))
}

fn identity(properties: &mut Properties) -> Result<Option<(TlsFile, TlsFile)>, String> {
    const PASSWORD: &str = "ssl.keystore.password";
    const KEY_PASSWORD: &str = "ssl.key.password";
    let key_password = properties.take(KEY_PASSWORD)?;
    // PKCS12 has one password for the store and its key.
    let password = properties.take(PASSWORD)?.or(key_password.clone()).map(Secret::Given);
    let file = |(key, path): (&'static str, String)| {
        TlsFile::new(path.into(), key, password.clone(), PASSWORD).with_key_password(key_password.clone())
    };
    let store = properties.take_any(&["ssl.keystore.location", "ssl.certificate.location"])?.map(file);
    let key_file = properties.take_any(&["ssl.key.location"])?.map(file);
    let chain = inline(properties, &["ssl.keystore.certificate.chain", "ssl.certificate.pem"])?.or(store.clone());
    let key = inline(properties, &["ssl.keystore.key", "ssl.key.pem"])?.or(key_file).or(store);
    match (chain, key) {
        (None, Some(_)) => Err("it gives a key but no certificate; set ssl.keystore.certificate.chain".to_owned()),
        (Some(_), None) => Err("it gives a certificate but no key; set ssl.keystore.key".to_owned()),
        (chain, key) => Ok(chain.zip(key)),
    }
}

fn inline(properties: &mut Properties, keys: &[&'static str]) -> Result<Option<TlsFile>, String> {
    Ok(properties.take_any(keys)?.map(|(key, pem)| TlsFile::inline(&pem, key)))
}
