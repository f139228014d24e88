//! Finds out which brokers take no connections, so that the proxy refuses in their place.
//!
//! Clients back off from a refusal. A connection that is accepted and then reset counts with some as a success:
//! kafka-python then redials at once, and raises from `poll`. So the refusals must begin before a client learns
//! that its broker has gone, and from then on only the proxy can notice that it is back.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use dashmap::{DashMap, DashSet};
use futures_util::future::join_all;
use rustix::io::Errno;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};

use super::intercept::own;
use super::{Mode, Shared};
use crate::engine::Input;
use crate::model::HostPort;

/// How long a client may wait for news of its connection's end while the broker is tried.
const HOLD_CLIENT_FOR: Duration = Duration::from_millis(500);
/// A dying process closes its sockets one by one, and its listener may take one more connection before it goes.
const LISTENER_LINGERS_FOR: Duration = Duration::from_millis(50);
const RETRY_EVERY: Duration = Duration::from_millis(250);
/// A broker may be gone for good. If it is still wanted, the next client finds it down again.
const FORGET_AFTER: Duration = Duration::from_secs(3600);
/// In transparent mode clients choose the addresses. Further ones are accepted and reset.
const MAX_DOWN: usize = 1_024;

#[derive(Default)]
pub struct Outages {
    down: DashSet<HostPort>,
    /// All connections to a broker end together, and share one trial.
    trials: DashMap<HostPort, Arc<OnceCell<bool>>>,
}

impl Outages {
    pub fn is_down(&self, broker: &HostPort) -> bool {
        self.down.contains(broker)
    }
}

impl Shared {
    /// Call it before a client learns that `brokers` have ended its connection, or could not be dialled.
    pub(super) async fn suspect(self: &Arc<Self>, brokers: Vec<HostPort>) {
        let shared = self.clone();
        let inquiry = tokio::spawn(async move {
            if join_all(brokers.iter().map(|broker| shared.is_up(broker))).await.contains(&true) {
                return;
            }
            // The client turns to these next. One that is up shows that the cluster is not down as a whole.
            for other in shared.mode.brokers() {
                if shared.is_up(&other).await {
                    break;
                }
            }
        });
        _ = timeout(HOLD_CLIENT_FOR, inquiry).await;
    }

    /// If it is not, clients are refused by the time that this returns.
    async fn is_up(self: &Arc<Self>, broker: &HostPort) -> bool {
        let trial = self.outages.trials.entry(broker.clone()).or_default().clone();
        let run = async || {
            let is_up = !self.outages.is_down(broker) && self.knock(broker).await;
            if !is_up && self.outages.down.len() < MAX_DOWN && self.outages.down.insert(broker.clone()) {
                self.keep_firewall_refusing(broker);
                self.update_ports().await;
                tokio::spawn(self.clone().await_return(broker.clone()));
            }
            self.outages.trials.remove(broker);
            is_up
        };
        *trial.get_or_init(run).await
    }

    async fn await_return(self: Arc<Self>, broker: HostPort) {
        let retry = async {
            loop {
                sleep(RETRY_EVERY).await;
                if self.knock(&broker).await {
                    return self.coverage.dialled(&broker.to_string().into(), None);
                }
            }
        };
        let refuse = async {
            loop {
                sleep(RETRY_EVERY).await;
                self.keep_firewall_refusing(&broker);
            }
        };
        tokio::select! {
            _ = timeout(FORGET_AFTER, retry) => {}
            () = refuse => {}
        }
        self.outages.down.remove(&broker);
        self.ports.changed.notify_one();
    }

    /// Whether `broker` takes a connection. Nothing is sent on it.
    async fn knock(&self, broker: &HostPort) -> bool {
        for _ in 0..2 {
            let deadline = Instant::now() + self.dialler.timeout;
            match self.dialler.unless_failed(broker, deadline, self.dialler.connect(broker)).await {
                Ok((stream, _outgoing)) => {
                    if timeout(LISTENER_LINGERS_FOR, stream.peek(&mut [0])).await.is_err() {
                        break;
                    }
                }
                // It was accepted, and the reset has overtaken the news of that.
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {}
                Err(error) if is_our_own_fault(&error) => break,
                Err(_) => {
                    self.note_unreachable(broker);
                    return false;
                }
            }
        }
        true
    }

    /// Clients that are refused do not get far enough to tell the engine.
    fn note_unreachable(&self, broker: &HostPort) {
        self.mode.gateway().inspect(|gateway| gateway.note_down(broker));
        for path in self.mode.paths_to(broker).into_iter().filter(|_| self.observe) {
            self.queue.send(self.clock.now(), Input::Unreachable { path, broker: broker.to_string().into() });
        }
    }

    /// One listener takes the connections to all brokers, so only the firewall can refuse some.
    fn keep_firewall_refusing(&self, broker: &HostPort) {
        if let (Mode::Transparent(_), Ok(ip)) = (&self.mode, broker.host.parse::<std::net::IpAddr>()) {
            own::refuse_for_a_moment((ip, broker.port).into());
        }
    }
}

fn is_our_own_fault(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM))
}
