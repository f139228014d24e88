//! The normal deployment on the soak's brokers: its sidecars and its hub use TLS, and its topic has transactions.

use std::path::PathBuf;
use std::time::Duration;

use crate::support::deployment::{Deployment, Library, Loss, PARTITIONS, PODS, Pace, Protocol, Setup};
use crate::support::kafka::Kafka;
use crate::world::World;

/// Well beyond the time for which a killed broker holds up heartbeats.
const SESSION: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Roll,
    ApplicationKill,
    PodKill,
    ScaleToZero,
    LossesAtZero,
    GroupsDeletedAtZero,
    LossAfterKillingAll,
}

impl Event {
    pub const ALL: [Self; 7] = [
        Self::Roll,
        Self::ApplicationKill,
        Self::PodKill,
        Self::ScaleToZero,
        Self::LossesAtZero,
        Self::GroupsDeletedAtZero,
        Self::LossAfterKillingAll,
    ];
}

/// `tls` are the brokers' TLS addresses, and `ca` what to trust there.
pub fn start(kafka: &Kafka, program: PathBuf, tls: &[String], ca: &str, random: &mut fastrand::Rng) -> Deployment {
    let mut libraries = [Library::Java, Library::Java, Library::Librdkafka, Library::Librdkafka];
    random.shuffle(&mut libraries);
    let protocols = [Protocol::Classic, Protocol::Cooperative, Protocol::Static, Protocol::Kip848];
    let setup = Setup {
        clients: libraries.into_iter().zip(protocols).collect(),
        pace: Pace::CaughtUp,
        program,
        bootstrap: tls.join(","),
        // Every loss is judged at the end, however long the run.
        flags: format!("--broker-tls --broker-ca {ca} --set detect.loss_open_for=30d"),
        session: SESSION,
        has_transactions: true,
    };
    let mut fleet = Deployment::new(kafka, setup);
    fleet.scale_up();
    fleet
}

pub fn undergo(World { fleet, kafka, random, .. }: &mut World, event: Event) {
    let (slot, mut partitions) = (random.usize(..PODS), Vec::from_iter(0..PARTITIONS));
    random.shuffle(&mut partitions);
    let losses = match event {
        Event::LossesAtZero => {
            vec![
                Loss::RecordsDeleted(partitions[0]),
                Loss::OffsetDeleted(partitions[1]),
                Loss::ResetToLatest(partitions[2]),
            ]
        }
        Event::GroupsDeletedAtZero => vec![Loss::GroupsDeleted],
        Event::LossAfterKillingAll => vec![Loss::RecordsDeleted(partitions[0])],
        _ => Vec::new(),
    };
    if !losses.is_empty() {
        fleet.await_commits(kafka);
    }
    match event {
        Event::Roll => fleet.roll(),
        Event::ApplicationKill => fleet.kill_application(slot),
        Event::PodKill => fleet.kill_pod(slot),
        Event::ScaleToZero | Event::LossesAtZero | Event::GroupsDeletedAtZero => fleet.scale_to_zero(kafka),
        Event::LossAfterKillingAll => (0..PODS).for_each(|slot| fleet.kill_pod(slot)),
    }
    losses.into_iter().for_each(|loss| fleet.plant(kafka, loss));
    fleet.scale_up();
}

pub fn verdict(World { fleet, kafka, .. }: &mut World) -> Vec<String> {
    let mut complaints = fleet.finish(kafka);
    let groups = Vec::from_iter(fleet.groups.iter().map(|group| group.client));
    println!("the fleet of {groups:?}: {} losses, {} complaints", fleet.planted(), complaints.len());
    for spot in fleet.hub.blind_spots() {
        println!("blind spot at the hub: {} x {}", spot["count"], spot["detail"]);
        // Neither works while its broker is down.
        let is_expected = spot["reason"] == "probe_failed" || spot["reason"] == "journal";
        complaints.extend((!is_expected).then(|| format!("a blind spot at the hub: {spot}")));
    }
    complaints
}
