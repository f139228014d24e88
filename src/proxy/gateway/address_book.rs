//! Which of the gateway's ports leads to which broker.
//!
//! A broker's port is the first port plus its node id, wrapping round, so it is the same after a restart.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use crate::model::{HostPort, Printable};

pub struct AddressBook {
    ports: RangeInclusive<u16>,
    /// Ports that another program holds.
    busy: Vec<u16>,
    entries: Mutex<BTreeMap<u16, Broker>>,
    reassigned: Notify,
}

struct Broker {
    node: i32,
    address: HostPort,
    /// The latest list of all brokers has left it out, or it has been found down since. It keeps its port
    /// until the ports run out, since it may only be restarting.
    is_gone: bool,
}

impl AddressBook {
    pub fn new(ports: RangeInclusive<u16>, busy: Vec<u16>) -> Self {
        Self { ports, busy, entries: Mutex::default(), reassigned: Notify::new() }
    }

    /// `nodes` are all the brokers that the cluster has now. Call it before asking for their ports.
    pub fn note_cluster(&self, nodes: &HashSet<i32>) {
        self.entries().values_mut().for_each(|broker| broker.is_gone = !nodes.contains(&broker.node));
    }

    pub fn note_down(&self, address: &HostPort) {
        self.entries()
            .values_mut()
            .filter(|broker| broker.address == *address)
            .for_each(|broker| broker.is_gone = true);
    }

    /// Notes a broker's current address, and gives its port unless live brokers have them all.
    pub fn port_for(&self, node: i32, address: HostPort) -> Option<u16> {
        let mut entries = self.entries();
        let home = node.unsigned_abs() as usize % self.ports.len();
        let mut candidates = self.ports.clone().skip(home).chain(self.ports.clone().take(home));
        let own = entries.iter().find(|(_, broker)| broker.node == node).map(|(port, _)| *port);
        let port = own
            .or_else(|| candidates.clone().find(|port| !entries.contains_key(port) && !self.busy.contains(port)))
            .or_else(|| candidates.find(|port| entries.get(port).is_some_and(|broker| broker.is_gone)))?;
        if own.is_none() {
            let is_home = usize::from(port - self.ports.start()) == home;
            let caveat = if is_home { "" } else { "; its usual port is taken, so a restart may change this" };
            tracing::info!("port {port} leads to broker {node} at {}{caveat}", Printable(&address.to_string()));
        }
        let before = entries.insert(port, Broker { node, address: address.clone(), is_gone: false });
        if before.is_none_or(|before| before.address != address) {
            self.reassigned.notify_waiters();
        }
        Some(port)
    }

    pub fn covers(&self, port: u16) -> bool {
        self.ports.contains(&port)
    }

    pub fn broker_at(&self, port: u16) -> Option<HostPort> {
        self.entries().get(&port).map(|broker| broker.address.clone())
    }

    pub fn reassigned(&self) -> impl Future<Output = ()> {
        self.reassigned.notified()
    }

    pub async fn await_broker_at(&self, port: u16) -> HostPort {
        loop {
            let reassigned = self.reassigned();
            match self.broker_at(port) {
                Some(broker) => return broker,
                None => reassigned.await,
            }
        }
    }

    pub fn brokers(&self) -> Vec<HostPort> {
        self.entries().values().map(|broker| broker.address.clone()).collect()
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<u16, Broker>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
