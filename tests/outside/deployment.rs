//! Three pods with a sidecar each, and a hub, under every group protocol. They roll, scale to zero and get killed.

use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;

use crate::support::deployment::Library::{self, Java, Librdkafka};
use crate::support::deployment::Protocol::{self, Classic, Cooperative, Kip848, Static};
use crate::support::deployment::{Deployment, Loss, PODS, Pace, Setup};
use crate::support::kafka::Kafka;
use crate::support::offsetwatch::command;

/// A killed or static member holds its partitions for this long. A healthy one on a busy machine must not miss it.
const SESSION: Duration = Duration::from_secs(8);

static BROKER: LazyLock<Kafka> = LazyLock::new(|| {
    let millis = SESSION.as_millis();
    let settings =
        format!("group.consumer.session.timeout.ms={millis}\ngroup.consumer.min.session.timeout.ms={millis}");
    Kafka::single("4.4.0", &[], &settings)
});

/// Each has every protocol. Together they have every protocol in both libraries.
type Clients = [(Library, Protocol); 4];
const SOME: Clients = [(Java, Classic), (Librdkafka, Cooperative), (Librdkafka, Static), (Java, Kip848)];
const OTHERS: Clients = [(Librdkafka, Classic), (Java, Cooperative), (Java, Static), (Librdkafka, Kip848)];

fn start(clients: Clients, pace: Pace) -> Deployment {
    let setup = Setup {
        clients: clients.into(),
        pace,
        program: command().get_program().into(),
        bootstrap: BROKER.bootstrap(),
        flags: String::new(),
        session: SESSION,
        has_transactions: false,
    };
    let mut deployment = Deployment::new(&BROKER, setup);
    deployment.scale_up();
    deployment
}

fn assert_true_to_the_end(mut deployment: Deployment) {
    let complaints = deployment.finish(&BROKER);
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
    let losses = deployment.hub.alarms().into_iter().filter(|alarm| alarm["kind"] != "retention_risk");
    assert_eq!(losses.count(), deployment.planted());
    assert_eq!(deployment.hub.blind_spots(), [] as [Value; 0]);
}

fn stays_healthy(clients: Clients, pace: Pace) {
    let mut deployment = start(clients, pace);
    deployment.roll();
    deployment.scale_to_zero(&BROKER);
    deployment.scale_up();
    deployment.kill_application(0);
    deployment.kill_pod(1);
    deployment.scale_up();
    assert_true_to_the_end(deployment);
}

fn tells_each_loss_once(clients: Clients, pace: Pace) {
    let mut deployment = start(clients, pace);
    let come_back_to = |deployment: &mut Deployment, losses: &[Loss]| {
        losses.iter().for_each(|loss| deployment.plant(&BROKER, *loss));
        deployment.scale_up();
        deployment.catch_up();
        deployment.make_progress();
    };
    deployment.await_commits(&BROKER);
    deployment.scale_to_zero(&BROKER);
    come_back_to(&mut deployment, &[Loss::RecordsDeleted(0), Loss::OffsetDeleted(2), Loss::ResetToLatest(4)]);
    deployment.await_commits(&BROKER);
    deployment.scale_to_zero(&BROKER);
    come_back_to(&mut deployment, &[Loss::GroupsDeleted]);
    deployment.await_commits(&BROKER);
    (0..PODS).for_each(|slot| deployment.kill_pod(slot));
    come_back_to(&mut deployment, &[Loss::RecordsDeleted(1)]);
    assert_true_to_the_end(deployment);
}

macro_rules! fleets {
    ($first:ident, $second:ident) => {
        #[test]
        #[ignore = "needs Kafka: run scripts/test"]
        fn a_healthy_fleet_that_is_caught_up_pages_nobody() {
            stays_healthy($first, Pace::CaughtUp);
        }

        #[test]
        #[ignore = "needs Kafka: run scripts/test"]
        fn a_healthy_fleet_that_is_far_behind_pages_nobody() {
            stays_healthy($second, Pace::FarBehind);
        }

        #[test]
        #[ignore = "needs Kafka: run scripts/test"]
        fn each_loss_of_a_fleet_that_is_caught_up_is_one_exact_incident() {
            tells_each_loss_once($second, Pace::CaughtUp);
        }

        #[test]
        #[ignore = "needs Kafka: run scripts/test"]
        fn each_loss_of_a_fleet_that_is_far_behind_is_one_exact_incident() {
            tells_each_loss_once($first, Pace::FarBehind);
        }
    };
}

fleets!(SOME, OTHERS);

mod matrix {
    use super::*;

    fleets!(OTHERS, SOME);
}
