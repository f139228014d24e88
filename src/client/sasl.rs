//! Logs a new connection in.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest, SaslHandshakeResponse};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};
use tokio::time::Instant;

use super::connection::Connection;
use super::iam::{self, Credentials, Form};
use super::oauth::Bearer;
use super::{Error, Settings, text};
use crate::model::{ErrorCode, HostPort};

/// The broker chooses how long SCRAM hashes, on our thread. Kafka itself allows at most 16,384.
const MAX_SCRAM_ITERATIONS: u64 = 100_000;

/// It holds secrets, and so has no `Debug`.
pub enum Login {
    Password { mechanism: &'static str, username: String, password: String },
    Bearer(Bearer),
    Iam(Box<Credentials>),
}

pub async fn log_in(connection: &mut Connection, login: &Login) -> Result<(), Error> {
    match login {
        Login::Password { mechanism, username, password } => {
            choose(connection, mechanism).await?;
            prove_password(connection, mechanism, username, password).await
        }
        Login::Bearer(bearer) => {
            let message = bearer.message(&connection.name).await.map_err(Error::Token)?;
            choose(connection, "OAUTHBEARER").await?;
            // Success is an empty answer. Anything else is the reason for a refusal.
            let objection = exchange(connection, message.into_bytes()).await?;
            if objection.is_empty() {
                return Ok(());
            }
            bearer.forget_token().await;
            Err(refusal(connection, format!("it refuses the token: {:.200}", String::from_utf8_lossy(&objection))))
        }
        Login::Iam(credentials) => {
            let message = credentials.sign(Form::Json, &connection.name).await;
            let message = message.map_err(|cause| refusal(connection, cause))?;
            choose(connection, iam::MECHANISM).await?;
            let outcome = exchange(connection, message.into_bytes()).await;
            if matches!(outcome, Err(Error::Login { .. })) {
                credentials.forget().await;
            }
            outcome.map(drop)
        }
    }
}

/// The error for a listener that wants SASL, if this is one. Only those answer a handshake with their mechanisms.
pub async fn demand_of(broker: &HostPort, settings: &Settings) -> Option<Error> {
    let mut connection = Connection::open(broker, settings).await.ok()?;
    let reply = connection.call(&SaslHandshakeRequest::default()).await.ok()?;
    (!reply.mechanisms.is_empty())
        .then(|| Error::WantsCredentials { broker: broker.clone(), mechanisms: mechanisms(&reply) })
}

async fn choose(connection: &mut Connection, mechanism: &str) -> Result<(), Error> {
    let reply = connection.call(&SaslHandshakeRequest::default().with_mechanism(text(mechanism))).await?;
    let cause = match ErrorCode(reply.error_code).error() {
        None => return Ok(()),
        Some(ResponseError::UnsupportedSaslMechanism) => {
            format!("sasl.mechanism is {mechanism}, but it offers {}", mechanisms(&reply))
        }
        Some(ResponseError::IllegalSaslState) => "this listener has no SASL; see security.protocol".to_owned(),
        Some(_) => ErrorCode(reply.error_code).to_string(),
    };
    Err(refusal(connection, cause))
}

async fn prove_password(connection: &mut Connection, mechanism: &str, user: &str, password: &str) -> Result<(), Error> {
    let name = Mechname::parse(mechanism.as_bytes()).map_err(|error| refusal(connection, error))?;
    let config = SASLConfig::with_credentials(None, user.to_owned(), password.to_owned());
    let session = config.and_then(|config| SASLClient::new(config).start_suggested(&[name]));
    let mut session = session.map_err(|error| refusal(connection, error))?;
    let mut challenge: Option<Bytes> = None;
    loop {
        let mut message = Vec::new();
        let state = session.step(challenge.as_deref(), &mut message).map_err(|error| refusal(connection, error))?;
        if state.has_sent_message() {
            challenge = Some(exchange(connection, message).await?);
        }
        if state.is_finished() {
            return Ok(());
        }
        if challenge.as_deref().is_some_and(asks_too_many_iterations) {
            return Err(refusal(connection, format!("it asks for more than {MAX_SCRAM_ITERATIONS} SCRAM iterations")));
        }
    }
}

fn asks_too_many_iterations(challenge: &[u8]) -> bool {
    let challenge = String::from_utf8_lossy(challenge);
    let mut counts = challenge.split(',').filter_map(|attribute| attribute.strip_prefix("i=")?.parse::<u64>().ok());
    counts.any(|count| count > MAX_SCRAM_ITERATIONS)
}

async fn exchange(connection: &mut Connection, message: Vec<u8>) -> Result<Bytes, Error> {
    let sent_at = Instant::now();
    let reply = connection.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into())).await?;
    if reply.error_code != 0 {
        let code = ErrorCode(reply.error_code).to_string();
        return Err(refusal(connection, format!("{:.200}", reply.error_message.as_deref().unwrap_or(&code))));
    }
    let lifetime = u64::try_from(reply.session_lifetime_ms).ok().filter(|&millis| millis > 0);
    connection.renew_at = lifetime.and_then(|millis| sent_at.checked_add(Duration::from_millis(millis / 5 * 4)));
    Ok(reply.auth_bytes)
}

fn mechanisms(reply: &SaslHandshakeResponse) -> String {
    let mut names: Vec<&str> = reply.mechanisms.iter().map(|name| name.as_str()).collect();
    names.sort_unstable();
    format!("{:.200}", names.join(", "))
}

fn refusal(connection: &Connection, cause: impl ToString) -> Error {
    Error::Login { broker: connection.broker.clone(), cause: cause.to_string() }
}
