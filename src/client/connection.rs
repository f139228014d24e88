//! One connection to one broker, with one request under way at a time.

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::{Error, Settings, text};
use crate::model::{ErrorCode, HostPort, Name, OWN_CLIENT_ID};
use crate::proxy::intercept::own;
use crate::tls;
use crate::wire::shape::Checked;

const MAX_REPLY_BYTES: usize = 16 << 20;
/// A Fetch brings its first batch whole, however little was asked for.
const MAX_FETCH_REPLY_BYTES: usize = 64 << 20;
/// More than this is allocated only as it arrives.
const MAX_RESERVED_BYTES: usize = 2 << 20;
/// Brokers close an idle connection after ten minutes, and some load balancers after four.
const MAX_IDLE: Duration = Duration::from_secs(200);
/// A TLS alert begins with these bytes.
const TLS_ALERT: [u8; 2] = [0x15, 0x03];

pub struct Connection {
    pub broker: HostPort,
    /// The broker's real name. Behind a route or a redirect, `broker` has another.
    pub name: Name,
    /// When its SASL session is about to end. The broker would then close it, so it is replaced instead.
    pub renew_at: Option<Instant>,
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    versions: HashMap<i16, RangeInclusive<i16>>,
    correlation_id: i32,
    timeout: Duration,
    used_at: Instant,
}

impl Connection {
    /// Connects and learns the broker's versions, but does not log in.
    pub async fn open(broker: &HostPort, settings: &Settings) -> Result<Self, Error> {
        let address = settings.address_of(broker);
        let name = settings.name_of(address);
        let dial = async {
            let tcp = own::dial(&address.host, address.port).await?;
            _ = tcp.set_nodelay(true);
            let Some(connector) = &settings.tls else { return Ok(Either::Left(tcp)) };
            match connector.connect(&name, tcp).await {
                Ok(secured) => Ok(Either::Right(Box::new(secured))),
                Err(error) if tls::cause(&error).is_some() => Err(error),
                Err(error) => Err(io::Error::other(tls::explain_broker_failure(&error))),
            }
        };
        let mut connection = Self {
            stream: within(settings.request_timeout, dial).await.map_err(|error| lost(broker, &error))?,
            broker: broker.clone(),
            name,
            renew_at: None,
            versions: HashMap::from([(ApiKey::ApiVersions as i16, ApiVersionsRequest::API.versions)]),
            correlation_id: 0,
            timeout: settings.request_timeout,
            used_at: Instant::now(),
        };
        let reply = connection.call(&ApiVersionsRequest::default()).await?;
        if reply.error_code != 0 {
            return Err(Error::Refused { api: ApiVersionsRequest::API.name, code: ErrorCode(reply.error_code) });
        }
        connection.versions.extend(reply.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)));
        Ok(connection)
    }

    pub fn is_reusable(&self) -> bool {
        self.used_at.elapsed() < MAX_IDLE && self.renew_at.is_none_or(|renew_at| Instant::now() < renew_at)
    }

    pub async fn call<R: Checked>(&mut self, request: &R) -> Result<R::Response, Error> {
        self.call_up_to(request, i16::MAX).await
    }

    /// After any error but [`Error::Unsupported`] the connection may be in the middle of a frame, and must be dropped.
    pub async fn call_up_to<R: Checked>(&mut self, request: &R, newest: i16) -> Result<R::Response, Error> {
        let api = R::API.name;
        let version =
            self.version(request, newest).ok_or_else(|| Error::Unsupported { broker: self.broker.clone(), api })?;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let frame = encode(request, version, self.correlation_id).map_err(|cause| Error::BadRequest { api, cause })?;
        let outcome = within(self.timeout, self.exchange::<R>(frame)).await;
        let reply = outcome.map_err(|error| lost(&self.broker, &error))??;
        self.used_at = Instant::now();
        decode::<R>(reply, version, self.correlation_id).map_err(|cause| Error::BadReply { api, cause })
    }

    /// The highest that both sides speak, and that has every field which the request sets.
    fn version<R: Checked>(&self, request: &R, newest: i16) -> Option<i16> {
        let theirs = self.versions.get(&R::KEY)?;
        R::API
            .versions
            .rev()
            .find(|version| *version <= newest && theirs.contains(version) && request.compute_size(*version).is_ok())
    }

    async fn exchange<R: Checked>(&mut self, frame: Vec<u8>) -> io::Result<Result<Bytes, Error>> {
        self.stream.write_all(&frame).await?;
        self.stream.flush().await?;
        drop(frame);
        let size = self.stream.read_u32().await?;
        if size.to_be_bytes().starts_with(&TLS_ALERT) {
            return Ok(Err(Error::WantsTls { broker: self.broker.clone() }));
        }
        let limit = if R::KEY == ApiKey::Fetch as i16 { MAX_FETCH_REPLY_BYTES } else { MAX_REPLY_BYTES };
        if size as usize > limit {
            let guess = if R::KEY == ApiKey::ApiVersions as i16 { "; is that a Kafka broker?" } else { "" };
            let cause = format!("{} announces {size} bytes, and the limit is {limit}{guess}", self.broker);
            return Ok(Err(Error::BadReply { api: R::API.name, cause }));
        }
        let mut reply = Vec::with_capacity(MAX_RESERVED_BYTES.min(size as usize));
        if (&mut self.stream).take(size.into()).read_to_end(&mut reply).await? < size as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Ok(reply.into()))
    }
}

fn encode<R: Checked>(request: &R, version: i16, correlation_id: i32) -> Result<Vec<u8>, String> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(text(OWN_CLIENT_ID)));
    let mut frame = vec![0; 4];
    let encoded = header.encode(&mut frame, R::header_version(version));
    encoded.and_then(|()| request.encode(&mut frame, version)).map_err(|error| error.to_string())?;
    let size = i32::try_from(frame.len() - 4).map_err(|_| "the request is too large")?;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    Ok(frame)
}

fn decode<R: Checked>(mut reply: Bytes, version: i16, correlation_id: i32) -> Result<R::Response, String> {
    let body = reply.strip_prefix(&correlation_id.to_be_bytes()).ok_or("it answers another request")?;
    R::check_reply(version, body).map_err(|fault| fault.to_string())?;
    let header = ResponseHeader::decode(&mut reply, R::Response::header_version(version));
    header.and_then(|_| R::Response::decode(&mut reply, version)).map_err(|error| error.to_string())
}

async fn within<T>(limit: Duration, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let timed_out = |_| Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {limit:?}")));
    timeout(limit, step).await.unwrap_or_else(timed_out)
}

fn lost(broker: &HostPort, error: &io::Error) -> Error {
    let broker = broker.clone();
    match error.kind() {
        // With TLS 1.3, a refused client certificate shows only at the first read.
        _ if tls::cause(error).is_some() => Error::Tls { broker, cause: tls::explain_broker_failure(error) },
        io::ErrorKind::UnexpectedEof => Error::Unreachable { broker, cause: "it closed the connection".to_owned() },
        _ => Error::Unreachable { broker, cause: error.to_string() },
    }
}
