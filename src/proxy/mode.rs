//! The three ways onto the path, and what each knows about which paths lead to one cluster.

use std::net::{SocketAddr, TcpListener};

use super::Shared;
use super::gateway::{self, Gateway};
use super::route::{self, Route};
use super::socket::{self, ListenError};
use super::transparent::{self, Directory};
use crate::config::{self, ProxyConfig};
use crate::engine::Input;
use crate::model::{HostPort, Name, Time};

pub enum Mode {
    Gateway(Gateway),
    /// In the order of the listeners.
    Routes(Vec<Route>),
    Transparent(Directory),
}

impl Mode {
    pub fn bind(
        config: &ProxyConfig,
        mode: config::Mode,
    ) -> Result<(Self, Vec<(TcpListener, SocketAddr)>), ListenError> {
        match mode {
            config::Mode::Gateway(bootstrap) => {
                let ports = config.broker_ports.clone().map(|ports| ports.0);
                let advertise = config.advertise.clone().map(|host| host.0);
                let (gateway, listeners) = Gateway::bind(bootstrap, &config.listen(), ports, advertise)?;
                Ok((Self::Gateway(gateway), listeners))
            }
            config::Mode::Routes(pairs) => {
                let listeners: Vec<_> =
                    pairs.iter().map(|pair| socket::listen(&pair.listen, "--route")).collect::<Result<_, _>>()?;
                let routes = pairs.into_iter().zip(&listeners).map(|(pair, (_, listener))| {
                    tracing::info!("route from {listener} to {}", pair.broker);
                    Route { listener: *listener, broker: pair.broker }
                });
                Ok((Self::Routes(routes.collect()), listeners))
            }
            config::Mode::Transparent(bootstrap) => {
                Ok((Self::Transparent(Directory::new(bootstrap)), transparent::bind(&config.listen())?))
            }
        }
    }

    /// Where connections to a listener may go. `None` where clients choose.
    pub fn brokers_behind(&self, listener: usize, port: u16) -> Option<Vec<HostPort>> {
        match self {
            Self::Gateway(gateway) => Some(gateway.destination(port).candidates),
            Self::Routes(routes) => Some(vec![routes[listener].broker.clone()]),
            Self::Transparent(_) => None,
        }
    }

    /// All that are known, as they are dialled.
    pub fn brokers(&self) -> Vec<HostPort> {
        match self {
            Self::Gateway(gateway) => gateway.brokers(),
            Self::Routes(routes) => routes.iter().map(|route| route.broker.clone()).collect(),
            Self::Transparent(directory) => directory.addresses().into_iter().map(HostPort::from).collect(),
        }
    }

    pub fn paths_to(&self, broker: &HostPort) -> Vec<Name> {
        match self {
            Self::Gateway(_) => vec![gateway::PATH.into()],
            Self::Routes(routes) => routes.iter().filter(|route| route.broker == *broker).map(Route::path).collect(),
            Self::Transparent(_) => vec![broker.to_string().into()],
        }
    }

    pub fn gateway(&self) -> Option<&Gateway> {
        match self {
            Self::Gateway(gateway) => Some(gateway),
            _ => None,
        }
    }
}

impl Shared {
    /// Tells the engine which paths lead to the `brokers` that a reply on `path` has named.
    /// `are_all` says that they are all the brokers of their cluster.
    pub(super) fn link(&self, now: Time, path: &Name, brokers: Vec<HostPort>, are_all: bool) {
        let path = path.clone();
        let link = move |others, is_complete| Input::SameCluster {
            path: path.clone(),
            others,
            is_complete: are_all.then_some(is_complete),
        };
        match &self.mode {
            // It has only the one path.
            Mode::Gateway(_) => {}
            Mode::Routes(routes) => {
                let others: Vec<Name> =
                    brokers.iter().filter_map(|broker| route::advertised(routes, broker, &self.coverage)).collect();
                let is_complete = others.len() == brokers.len();
                self.queue.send(now, link(others, is_complete));
            }
            Mode::Transparent(directory) => {
                let needs_lookup = directory.note_listed(&brokers);
                let link_known = move |directory: &Directory, brokers: &[HostPort]| {
                    let (addresses, is_complete) = directory.addresses_of(brokers);
                    link(addresses.into_iter().map(transparent::path).collect(), is_complete)
                };
                self.queue.send(now, link_known(directory, &brokers));
                if needs_lookup {
                    let (directory, queue, clock) = (directory.clone(), self.queue.clone(), self.clock);
                    tokio::spawn(async move {
                        directory.refresh(&brokers).await;
                        queue.send(clock.now(), link_known(&directory, &brokers));
                    });
                }
            }
        }
    }
}
