//! The pods of a release and the sidecars that it injects, on real Kafka.

use std::fs::read_to_string;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::cluster::{APPS, CHART, Cluster, PLATFORM, PRIVILEGED, application, items, sidecar};
use super::pod::{Pod, request};
use crate::support::certificates::{Authority, Identity};
use crate::support::http::Receiver;
use crate::support::kafka::{Kafka, Listener, PASSWORD, consumer, sasl_settings, with_sasl};
use crate::support::namespace::{HOSTS, in_namespace};
use crate::support::offsetwatch::has_fields;
use crate::support::process::Process;
use crate::support::{ensure, eventually};

const BROKER: &str = "kafka.platform.svc";
const HUB: &str = "offsetwatch-east-hub.platform.svc";
const HOP: &str = "offsetwatch-east.platform.svc";
const NAMES: [(&str, &str); 3] = [("kafka", HOSTS[0]), (BROKER, HOSTS[0]), (HUB, HOSTS[0])];

struct Hub {
    _process: Process,
    pod: Pod,
    token: String,
}

impl Hub {
    fn start(cluster: &Cluster) -> Self {
        let pod = Pod::beside_the_test(cluster, cluster.create_pod_of("statefulset/offsetwatch-east-hub"));
        Self { _process: pod.start(), pod, token: cluster.token("east") }
    }

    #[track_caller]
    fn open(&self, url: &str) -> String {
        let (status, body) = request(url, &self.token).unwrap();
        assert_eq!(status, 200, "{url}: {body}");
        body
    }

    fn api(&self, what: &str) -> Value {
        serde_json::from_str(&self.open(&format!("http://{HUB}:9640/api/v1/{what}"))).unwrap()
    }

    /// `what` is `positions` or `incidents`.
    #[track_caller]
    fn await_among(&self, what: &str, expected: Value) -> Value {
        eventually(|| {
            let all = self.api(what);
            let found = items(&all[what]).iter().find(|each| has_fields(each, &expected));
            found.cloned().ok_or_else(|| format!("no {expected} in {all:#}"))
        })
    }
}

/// The first pod commits 600 and ends. The group is then deleted, and the second pod starts at the end of the log.
fn assert_a_loss_between_two_pods_is_caught(
    (cluster, kafka, hub): (&Cluster, &Kafka, &Hub),
    more: &Value,
    client: impl Fn(&Pod) -> String,
) -> (Pod, Process, Process, String) {
    let topic = kafka.topic(1, 1000);
    let start = |name: &str, settings: &str| {
        cluster.await_admission(&application(name, more.clone()), |pod| sidecar(pod).is_some());
        let pod = Pod::new(cluster, cluster.create(&application(name, more.clone()), "").remove(0));
        let sidecar = pod.start();
        let reader = pod.consumer(&format!("{} topic={topic} group=billing {settings}", client(&pod)));
        (pod, sidecar, reader)
    };
    let (_first, mut sidecar, mut reader) = start("billing-a", "reset=earliest limit=600");
    reader.await_record(0, 599);
    reader.ask("commit 0 600");
    reader.close();
    sidecar.signal(Signal::TERM);
    assert!(sidecar.await_exit().success());
    eventually(|| ensure(kafka.admin("members billing") == "0", || "it has members".into()));
    kafka.admin("delete-group billing");

    let (second, sidecar, mut reader) = start("billing-b", "reset=latest");
    let damage = json!({"skipped": {"from": 600, "to": 1000}});
    let loss = json!({"kind": "offset_lost", "group": "billing", "instance": "billing-b", "damage": damage});
    let loss = hub.await_among("incidents", loss);
    assert!(loss["evidence"].to_string().contains("billing-a"), "{loss:#}");
    kafka.produce(&topic, 0, 1);
    reader.await_record(0, 1000);
    assert_eq!(reader.records(0), [1000]);
    hub.pod.exec("incidents").expect(0, &[loss["id"].as_str().unwrap()]);

    // With no token of its own, a sidecar shows the network its metrics alone, and that is no blind spot.
    let ask = |path: &str, token| request(&format!("http://{}:9640{path}", second.address), token).unwrap();
    assert_eq!([ask("/api/v1/incidents", "").0, ask("/", &hub.token).0], [401, 401]);
    let metrics = ask("/metrics", "").1;
    assert!(metrics.contains("offsetwatch_unobserved_total{reason=\"output_blocked\"} 0\n"), "{metrics}");
    (second, sidecar, reader, topic)
}

#[test]
#[ignore = "needs Kafka, an API server and a network namespace: run scripts/test --all"]
fn gateway_sidecars_a_hop_the_job_and_the_hub_work_with_tls_and_sasl_from_secrets() {
    in_namespace(|namespace| {
        namespace.name_hosts(&NAMES);
        let (authority, receiver) = (Authority::new(), Receiver::start(&[]));
        let listener = Listener::advertising("SASL", "SASL_SSL", "kafka:9093", &format!("{BROKER}:9093"));
        let settings = authority.broker_settings(&["kafka", BROKER]) + &sasl_settings("SASL");
        let kafka = Kafka::single("4.4.0", &[listener], &(settings + "listener.name.sasl.ssl.client.auth=required"));
        let cluster = Cluster::with_policies(namespace);
        cluster.define_monitoring();
        let identity = authority.issue(&["client"]);
        let [ca, cert, key] = [&authority.ca, &identity.cert, &identity.key].map(|path| read_to_string(path).unwrap());
        let login = format!(
            "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.jaas.config=org.apache.kafka.common.security.plain.\
             PlainLoginModule required username=\"alice\" password=\"{PASSWORD}\";"
        );
        for namespace in [PLATFORM, APPS] {
            cluster.create_secret(namespace, "trust", &[("ca.crt", &ca)]);
            cluster.create_secret(namespace, "identity", &[("user.crt", &cert), ("user.key", &key)]);
            cluster.create_secret(namespace, "login", &[("client.properties", &login)]);
        }
        let listener = read_to_string(authority.issue(&[HOP]).both).unwrap();
        cluster.create_secret(PLATFORM, "listener", &[("tls.crt", &listener), ("tls.key", &listener)]);
        let odd_group = r#"a "b" \ $(POD_NAMESPACE) $$ é"#;
        let values = json!({
            "bootstrap": "kafka:9093", "clientSecret": "login",
            "tls": {"caSecret": "trust", "certSecret": "identity", "keys": {"cert": "user.crt", "key": "user.key"}},
            "journal": {"createTopic": true, "job": {"partitions": 2}}, "injection": {"enabled": true},
            "hop": {"enabled": true, "certSecret": "identity", "listenerSecret": "listener", "clientCaSecret": "trust"},
            "webhook": {"url": receiver.url}, "prometheusRule": {"enabled": true},
            "groups": [{"name": odd_group, "client_id": "flink", "strict": true}],
            "settings": {"checkpoint": {"interval": "1s"}, "proxy": {"max_connections": 1_000_000}},
        });
        cluster.deploy("east", &values).expect(0, &[]);

        let job = Pod::beside_the_test(&cluster, cluster.create_pod_of(&cluster.names("jobs")[0]));
        job.run_job().expect(0, &["Created topic offsetwatch-journal"]);
        job.run_job().expect(0, &[]);
        let hub = Hub::start(&cluster);
        let annotations = json!({
            "offsetwatch/cert-secret": "identity", "offsetwatch/client-secret": "login",
            "offsetwatch/bootstrap-variable": "BROKERS",
        });
        let client = with_sasl("librdkafka", "PLAIN");
        let (.., topic) = assert_a_loss_between_two_pods_is_caught(
            (&cluster, &kafka, &hub),
            &json!({"metadata": {"annotations": annotations}}),
            |pod| format!("{client} bootstrap={}", pod.variable("app", "BROKERS")),
        );
        // The hub has this figure only if the job has set LogAppendTime.
        assert!(hub.open(&format!("http://{HUB}:9640/metrics")).contains("\noffsetwatch_journal_delay_seconds "));

        let message = eventually(|| {
            let found = receiver.bodies().into_iter().find(|body| body["kind"] == "offset_lost");
            found.ok_or(format!("{:?}", receiver.bodies()))
        });
        assert!(hub.open(message["url"].as_str().unwrap()).contains("billing"));
        for rule in items(&cluster.get("prometheusrule/offsetwatch-east")["spec"]["groups"][0]["rules"]) {
            let link =
                rule["annotations"]["runbook_url"].as_str().unwrap().replace("{{ $labels.kind }}", "offset_lost");
            let (url, anchor) = link.split_once('#').unwrap();
            assert!(hub.open(url).contains(&format!("id=\"{anchor}\"")), "{link}");
        }

        let hop = Pod::new(&cluster, cluster.create_pod_of("deployment/offsetwatch-east"));
        let _hop = hop.start();
        namespace.name_hosts(&[&NAMES[..], &[(HOP, &hop.address)]].concat());
        let (client, Identity { cert, key, .. }) = (client.replace("SASL_PLAINTEXT", "SASL_SSL"), identity);
        let tls = format!("ssl.ca.location={} ssl.certificate.location={cert} ssl.key.location={key}", authority.ca);
        let mut reader =
            consumer(&client, &format!("{HOP}:19092"), &topic, &format!("client=flink assign=0 start=0 {tls}"));
        reader.await_record(0, 1000);
        hub.await_among("positions", json!({"group": odd_group, "topic": topic}));
    });
}

#[test]
#[ignore = "needs Kafka, an API server and a network namespace: run scripts/test --all"]
fn a_bare_release_polls_and_its_transparent_sidecars_fail_open_unless_they_add_tls() {
    in_namespace(|namespace| {
        namespace.name_hosts(&NAMES);
        let listener = Listener::advertising("PODS", "PLAINTEXT", "kafka:9092", &format!("{BROKER}:9092"));
        let kafka = Kafka::single("4.4.0", &[listener], "");
        let (_, overtaken) = kafka.overtaken_group();
        let cluster = Cluster::with_policies(namespace);
        cluster.helm(&format!("install east {CHART} --set bootstrap=kafka:9092")).expect(0, &[]);
        let hub = Hub::start(&cluster);
        hub.await_among("incidents", json!({"kind": "offset_out_of_range", "group": overtaken, "found_by": "polling"}));
        let page = format!("http://{HUB}:9640/");
        assert!(hub.open(&page).contains(&overtaken));
        assert_eq!(request(&page, "").unwrap().0, 401);
        assert!(!hub.api("coverage")["blind_spots"].to_string().contains("journal"));
        drop(hub);

        kafka.admin("create offsetwatch-journal 1");
        cluster.kubectl("delete pod offsetwatch-east-hub-0").expect(0, &[]);
        cluster.helm(&format!("upgrade east {CHART} --reuse-values --set injection.enabled=true")).expect(0, &[]);
        let hub = Hub::start(&cluster);
        let mut more =
            json!({"metadata": {"namespace": PRIVILEGED, "annotations": {"offsetwatch/mode": "transparent"}}});
        let unchanged = |_: &Pod| format!("librdkafka bootstrap={BROKER}:9092");
        let (_pod, mut sidecar, mut reader, topic) =
            assert_a_loss_between_two_pods_is_caught((&cluster, &kafka, &hub), &more, unchanged);
        let status = procfs::process::Process::new(sidecar.pid() as i32).unwrap().status().unwrap();
        assert_eq!((status.euid, status.capprm), (19092, 0));
        sidecar.kill();
        kafka.produce(&topic, 0, 1);
        reader.await_record(0, 1001);

        cluster.create_secret(PRIVILEGED, "trust", &[("ca.crt", &read_to_string(&Authority::new().ca).unwrap())]);
        more["metadata"]["annotations"]["offsetwatch/ca-secret"] = "trust".into();
        let with_tls = Pod::new(&cluster, cluster.create(&application("billing-c", more), "").remove(0));
        assert!(with_tls.can_connect_to(BROKER, 9092));
        with_tls.start().kill();
        assert!(!with_tls.can_connect_to(BROKER, 9092));
    });
}
