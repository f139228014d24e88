//! Connections that are kept between requests, and the choice of a broker for requests that any can answer.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use super::{Error, Settings, sasl};
use crate::model::HostPort;
use crate::wire::shape::Checked;

const MAX_IDLE_CONNECTIONS: usize = 64;
/// Brokers that are remembered beside the bootstrap addresses.
const MAX_KNOWN_BROKERS: usize = 16;
/// How long one broker may stay silent before the next is asked beside it.
const HEAD_START: Duration = Duration::from_secs(1);

pub struct Pool {
    pub settings: Arc<Settings>,
    bootstrap: Vec<HostPort>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A connection in use is not here, so no request waits for another, and a cancelled one leaves no trace.
    idle: VecDeque<Connection>,
    known: Vec<HostPort>,
    last_to_answer: Option<HostPort>,
}

impl Pool {
    pub fn new(bootstrap: Vec<HostPort>, settings: Arc<Settings>) -> Self {
        Self { settings, bootstrap, state: Mutex::default() }
    }

    /// Lets the client outlive its bootstrap brokers.
    pub fn remember(&self, brokers: impl Iterator<Item = HostPort>) {
        self.state().known = brokers.take(MAX_KNOWN_BROKERS).collect();
    }

    pub fn hang_up(&self) {
        self.state().idle.clear();
    }

    pub async fn call<R: Checked>(&self, broker: &HostPort, request: &R) -> Result<R::Response, Error> {
        self.call_up_to(broker, request, i16::MAX).await
    }

    /// In no version after `newest`.
    pub async fn call_up_to<R: Checked>(
        &self,
        broker: &HostPort,
        request: &R,
        newest: i16,
    ) -> Result<R::Response, Error> {
        if let Some(connection) = self.take_idle(broker) {
            let asked_at = Instant::now();
            match self.call_on(connection, request, newest).await {
                // It was closed while it lay idle, which says nothing about the broker.
                Err(Error::Unreachable { .. }) if asked_at.elapsed() < HEAD_START => {}
                outcome => return outcome,
            }
        }
        let settings = self.settings.complete()?;
        let mut connection = Connection::open(broker, settings).await?;
        if let Some(login) = &settings.login {
            sasl::log_in(&mut connection, login).await?;
            return self.call_on(connection, request, newest).await;
        }
        let asked_at = Instant::now();
        match self.call_on(connection, request, newest).await {
            // A SASL listener hangs up on a stranger without a word.
            Err(error @ Error::Unreachable { .. }) if asked_at.elapsed() < settings.request_timeout => {
                Err(sasl::demand_of(broker, settings).await.unwrap_or(error))
            }
            outcome => outcome,
        }
    }

    /// Asks one broker after another until one answers.
    pub async fn call_any<R: Checked>(&self, request: &R) -> Result<R::Response, Error> {
        let mut candidates = self.candidates().into_iter();
        let mut running = FuturesUnordered::new();
        let mut failure: Option<Error> = None;
        loop {
            if let Some(broker) = candidates.next() {
                running.push(async move { (self.call(&broker, request).await, broker) });
            }
            let finished = tokio::select! {
                () = sleep(HEAD_START), if candidates.len() > 0 => continue,
                finished = running.next() => finished,
            };
            match finished {
                Some((Ok(reply), broker)) => {
                    self.state().last_to_answer = Some(broker);
                    return Ok(reply);
                }
                // Every broker would say the same, and repeated failures can lock an account.
                Some((Err(error @ (Error::Login { .. } | Error::Token(_))), _)) => return Err(error),
                // The caller may have an older form to try, which must not wait for brokers that are down.
                Some((Err(error @ Error::Unsupported { .. }), broker)) => {
                    self.state().last_to_answer = Some(broker);
                    return Err(error);
                }
                // A broker that answered at all says more about the cause than one that is down.
                Some((Err(error), _)) if failure.as_ref().is_none_or(Error::is_retriable) => failure = Some(error),
                Some(_) => {}
                None => {
                    let nobody = || Error::BadRequest { api: R::API.name, cause: "no broker is known".to_owned() };
                    return Err(failure.unwrap_or_else(nobody));
                }
            }
        }
    }

    async fn call_on<R: Checked>(
        &self,
        mut connection: Connection,
        request: &R,
        newest: i16,
    ) -> Result<R::Response, Error> {
        let outcome = connection.call_up_to(request, newest).await;
        if matches!(outcome, Ok(_) | Err(Error::Unsupported { .. })) {
            let mut state = self.state();
            state.idle.push_front(connection);
            state.idle.truncate(MAX_IDLE_CONNECTIONS);
        }
        outcome
    }

    fn take_idle(&self, broker: &HostPort) -> Option<Connection> {
        let mut state = self.state();
        state.idle.retain(Connection::is_reusable);
        let index = state.idle.iter().position(|connection| connection.broker == *broker)?;
        state.idle.remove(index)
    }

    fn candidates(&self) -> Vec<HostPort> {
        let state = self.state();
        let mut candidates = Vec::new();
        for broker in state.last_to_answer.iter().chain(&self.bootstrap).chain(&state.known) {
            if !candidates.contains(broker) {
                candidates.push(broker.clone());
            }
        }
        candidates
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
