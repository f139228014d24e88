//! TLS from clients and towards brokers. To the pump, each is just another stream.

mod failure;
mod files;
mod jks;
mod reloading;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

pub use failure::{cause, explain_broker_failure, explain_client_failure, names_presented};
pub use files::{FileError, TlsFile};
use reloading::Reloading;
use rustls::client::{WantsClientCert, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{Accept, TlsAcceptor, TlsConnector, client};

use crate::config::{BrokerTlsConfig, ClientTlsConfig};
use crate::model::Name;

pub type Acceptor = Reloading<(Arc<ServerConfig>, CertificateDer<'static>)>;
pub type Connector = Reloading<ClientConfig>;

impl Acceptor {
    pub fn load(config: &ClientTlsConfig) -> Result<Option<Self>, FileError> {
        let own = |path, flag| TlsFile::new(path, flag, config.password.clone(), "tls.password");
        let Some(cert) = config.cert.clone().map(|path| own(path, "--tls-cert")) else { return Ok(None) };
        let key = config.key.clone().map_or_else(|| cert.clone(), |path| own(path, "--tls-key"));
        let client_ca = config.client_ca.clone();
        let client_ca =
            client_ca.map(|path| TlsFile::new(path, "--tls-client-ca", config.ca_password.clone(), "tls.ca_password"));
        let files = [cert.clone(), key.clone()].into_iter().chain(client_ca.clone()).collect();
        let build = move || {
            let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
            let builder = match &client_ca {
                None => builder.with_no_client_auth(),
                Some(ca) => {
                    let verifier = WebPkiClientVerifier::builder_with_provider(ca.roots()?.into(), provider()).build();
                    builder.with_client_cert_verifier(verifier.map_err(|error| ca.error(&error.to_string()))?)
                }
            };
            let chain = cert.chain()?;
            let own = chain[0].clone();
            let config = builder.with_single_cert(chain, key.key()?).map_err(|error| key_error(&key, &error))?;
            Ok((Arc::new(config), own))
        };
        Self::follow(files, build).map(Some)
    }

    pub fn accept<S: AsyncRead + AsyncWrite + Unpin>(&self, client: S) -> Accept<S> {
        TlsAcceptor::from(self.current().0.clone()).accept(client)
    }

    /// The name that a client without SNI must have dialled, if our certificate is not valid for `local`.
    /// Java sends no SNI for a name without a dot, such as `localhost` or a Kubernetes service.
    pub fn name_without_sni(&self, local: IpAddr) -> Option<Name> {
        let current = self.current();
        let error = verify_server_name(&ParsedCertificate::try_from(&current.1).ok()?, &local.into()).err()?;
        let is_plausible = |name: &&str| !name.contains('.') && (*name != "localhost" || local.is_loopback());
        names_presented(&error)?.into_iter().find(is_plausible).map(Name::from)
    }
}

/// What a [`Connector`] trusts and shows.
#[derive(Default)]
pub struct ConnectorFiles {
    /// The system's roots otherwise.
    pub ca: Option<TlsFile>,
    /// A certificate and its key.
    pub identity: Option<(TlsFile, TlsFile)>,
}

impl From<&BrokerTlsConfig> for ConnectorFiles {
    fn from(config: &BrokerTlsConfig) -> Self {
        let own = |path, flag| TlsFile::new(path, flag, config.password.clone(), "broker_tls.password");
        let ca = |path| TlsFile::new(path, "--broker-ca", config.ca_password.clone(), "broker_tls.ca_password");
        let cert = config.cert.clone().map(|path| own(path, "--broker-cert"));
        let key = config.key.clone().map(|path| own(path, "--broker-key")).or_else(|| cert.clone());
        Self { ca: config.ca.clone().map(ca), identity: cert.zip(key) }
    }
}

impl Connector {
    pub fn load(config: &BrokerTlsConfig) -> Result<Option<Self>, FileError> {
        config.is_enabled().then(|| Self::from_files(config.into())).transpose()
    }

    pub fn from_files(ConnectorFiles { ca, identity }: ConnectorFiles) -> Result<Self, FileError> {
        let files = ca.iter().chain(identity.iter().flat_map(|(cert, key)| [cert, key])).cloned().collect();
        let build = move || {
            let builder = trusting(ca.as_ref().map_or_else(system_roots, TlsFile::roots)?)?;
            match &identity {
                None => Ok(builder.with_no_client_auth()),
                Some((cert, key)) => {
                    builder.with_client_auth_cert(cert.chain()?, key.key()?).map_err(|error| key_error(key, &error))
                }
            }
        };
        Self::follow(files, build)
    }

    /// `name` is sent as SNI, and the broker's certificate must be valid for it.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        name: &str,
        broker: S,
    ) -> io::Result<client::TlsStream<S>> {
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        TlsConnector::from(self.current()).connect(name, broker).await
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is small and quick to build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn trusting(roots: RootCertStore) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, FileError> {
    Ok(ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots))
}

/// For HTTP clients. Their URL may be plain `http`, so a system without roots is no error here.
pub fn for_https(ca: Option<&TlsFile>) -> Result<ClientConfig, FileError> {
    let roots = ca.map(TlsFile::roots).transpose()?.or_else(|| system_roots().ok());
    Ok(trusting(roots.unwrap_or_else(RootCertStore::empty))?.with_no_client_auth())
}

fn system_roots() -> Result<RootCertStore, FileError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() { Err(FileError::no_system_roots()) } else { Ok(roots) }
}

fn key_error(key: &TlsFile, error: &rustls::Error) -> FileError {
    match error {
        rustls::Error::InconsistentKeys(_) => key.error("its key does not belong to the certificate"),
        other => key.error(&other.to_string()),
    }
}
