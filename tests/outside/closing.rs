//! From a loss to its end: one replay for a whole group, an application that gets the copies, and an outcome.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::http::{Receiver, agent};
use crate::support::journal::Journal;
use crate::support::kafka::{KAFKA, consumer};
use crate::support::offsetwatch::{Offsetwatch, command};
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;
use crate::support::{ensure, eventually, free_ports, unique};

/// As on a machine that has never run it.
fn elsewhere(arguments: &str) -> impl FnOnce() -> Outcome + use<> {
    let home = TempDir::new().unwrap();
    let process = Process::start(command().env("XDG_STATE_HOME", home.path()).args(arguments.split_whitespace()));
    move || (Outcome::awaiting(process), home).0
}

/// On each partition, the group reads 0 to 100 of 1000, loses its offset, and starts again at the end.
fn skip(proxy: &Offsetwatch, partitions: i32) -> (String, String) {
    let (topic, group) = (KAFKA.topic(partitions, 100), unique("group"));
    let start = |reset| consumer("librdkafka", &proxy.address, &topic, &format!("group={group} reset={reset}"));
    let mut first = start("earliest");
    for partition in 0..partitions {
        first.await_record(partition, 99);
        first.ask(&format!("commit {partition} 100"));
    }
    first.close();
    (0..partitions).for_each(|partition| KAFKA.produce(&topic, partition, 900));
    eventually(|| ensure(KAFKA.admin(&format!("members {group}")) == "0", || "it has members".into()));
    KAFKA.admin(&format!("delete-group {group}"));
    let mut second = start("latest");
    for partition in 0..partitions {
        let skipped = json!({"from": 100, "to": 1000});
        proxy.await_incident(json!({"group": group, "partition": partition, "damage": {"skipped": skipped}}));
        second.ask(&format!("commit {partition} 1000"));
        proxy.await_position(json!({"group": group, "partition": partition, "committed_offset": 1000}));
    }
    second.close();
    (topic, group)
}

#[track_caller]
fn await_outcome(watcher: &Offsetwatch, topic: &str, partition: i32, outcome: Value) -> Value {
    watcher.await_incident(json!({"topic": topic, "partition": partition, "kind": "offset_lost", "outcome": outcome}))
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn one_command_gets_a_group_its_records_once_and_the_rest_is_accepted() {
    let (folder, slack) = (TempDir::new().unwrap(), Receiver::start(&[]));
    let state = format!("--state-dir {}", folder.path().display());
    let settings =
        format!("{state} --set probe.interval=1s --set webhook.format=slack --set webhook.url={}", slack.url);
    let mut proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), &settings);
    let ((topic, group), target) = (skip(&proxy, 3), KAFKA.topic(3, 5));
    KAFKA.admin(&format!("delete-records {topic} 2 300"));
    proxy.await_incident(json!({"partition": 2, "state": "open", "deleted_since": {"from": 100, "to": 300}}));
    let url = format!("--url {}", proxy.admin);
    let replay = format!("replay --group {group} --bootstrap {} --to-topic {target}", KAFKA.bootstrap());
    let run = |more: &str| elsewhere(&format!("{replay} {more}"))();
    run(&url).expect(0, &["2500 offsets to get back on 3 partitions", "No group reads", "Nothing was delivered"]);
    elsewhere(&format!("{} {url}", replay.replace(&group, "nobody")))().expect(1, &["knows no group"]);

    // Two machines at once, and later a third that has only the folder.
    let both = [(); 2].map(|()| elsewhere(&format!("{replay} {url} --set-start {group} --execute"))).map(|run| run());
    let (delivering, waiting): (Vec<_>, Vec<_>) =
        both.into_iter().partition(|it| it.stderr.contains("Delivered 2500 records"));
    assert_eq!((delivering.len(), waiting.len()), (1, 1), "{delivering:#?} {waiting:#?}");
    delivering
        .into_iter()
        .for_each(|it| _ = it.expect(3, &["200 offsets", "is set to start at", "so it gets the copies"]));
    assert!(waiting[0].status != Some(0) && !waiting[0].stderr.contains("Delivered"), "{waiting:#?}");
    let recovered = [0, 1].map(|partition| await_outcome(&proxy, &topic, partition, json!("recovered")));
    let rest = await_outcome(&proxy, &topic, 2, Value::Null);
    assert_eq!(rest["recovered"], json!([{"from": 300, "to": 1000}]));
    assert_eq!(proxy.metric("missing_offsets", &[("status", "deleted")]), Some(200.0));
    assert_eq!(proxy.metric("recovered_offsets_total", &[]), Some(2500.0));

    let mut app = consumer("java", &proxy.address, &target, &format!("group={group} reset=latest commit=auto"));
    for (partition, end) in [(0, 905), (1, 905), (2, 705)] {
        app.await_record(partition, end - 1);
        assert_eq!((app.records(partition), KAFKA.end(&target, partition)), (Vec::from_iter(5..end), end));
    }
    app.close();

    let reason = "<!channel>\u{1b}[2J";
    let accepted =
        Outcome::of(&format!("accept --group {group} {url} --reason {reason}")).expect(0, &["200 offsets missing"]);
    assert!(!accepted.stdout.contains('\u{1b}'));
    let accepted = await_outcome(&proxy, &topic, 2, json!("accepted"));
    assert_eq!(accepted["outcome_reason"], reason);
    assert_eq!(proxy.metric("incidents_closed_total", &[("outcome", "accepted")]), Some(1.0));
    let told = eventually(|| {
        let told = Value::from(slack.bodies()).to_string();
        ensure(told.contains("Recovered") && told.contains("&lt;!channel&gt;"), || told.clone()).map(|()| told)
    });
    assert!(!told.contains("Resolved") && !told.contains("<!channel>"), "{told}");

    proxy.kill_and_restart();
    for before in recovered.iter().chain([&accepted]) {
        let fields = ["id", "state", "outcome", "outcome_at", "outcome_reason", "damage", "recovered"];
        proxy.await_incident(Value::from_iter(fields.map(|field| (field, before[field].clone()))));
    }
    let ranges =
        json!([{"from": 0, "to": 100, "status": "consumed"}, {"from": 100, "to": 1000, "status": "recovered"}]);
    proxy.await_position(json!({"topic": topic, "partition": 0, "ranges": ranges}));
    run(&format!("{state} --execute")).expect(0, &["Nothing is left to deliver"]);
    assert_eq!((KAFKA.end(&target, 2), proxy.alarms().len()), (705, 3));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_fleet_agrees_on_every_outcome_and_copies_are_owed() {
    let (journal, folder) = (Journal::new(&KAFKA), TempDir::new().unwrap());
    let state = format!("--state-dir {}", folder.path().display());
    let (hub, pod, next_pod) = (journal.hub(""), journal.sidecar("a", &state), journal.sidecar("b", ""));
    let ((topic, group), target, late) = (skip(&pod, 3), KAFKA.topic(1, 0), unique("late"));
    let id =
        |watcher, partition| await_outcome(watcher, &topic, partition, Value::Null)["id"].as_str().unwrap().to_owned();
    let bootstrap = format!("--bootstrap {} --to-topic {target} --execute", KAFKA.bootstrap());

    // Copied through the pod's folder, accepted at the hub, and read after a rewind in another pod.
    elsewhere(&format!("replay --incident {} {state} {bootstrap}", id(&pod, 0)))().expect(0, &["Delivered 900"]);
    Outcome::of(&format!("accept {} --reason resent --url {}", id(&hub, 1), hub.admin)).expect(0, &["is accepted"]);
    eventually(|| ensure(KAFKA.admin(&format!("members {group}")) == "0", || "it has members".into()));
    KAFKA.admin(&format!("set-committed {group} {topic} 2 100"));
    let mut rewound = consumer("librdkafka", &next_pod.address, &topic, &format!("group={group} commit=auto"));
    rewound.await_record(2, 999);
    eventually(|| ensure(KAFKA.committed(&group, &topic, 2) == Some(1000), || "it has not committed".into()));
    rewound.close();
    let outcomes = |watcher: &Offsetwatch| {
        [(0, "recovered"), (1, "accepted"), (2, "recovered")].map(|(partition, outcome)| {
            let loss = await_outcome(watcher, &topic, partition, json!(outcome));
            [loss["outcome_at"].clone(), loss["outcome_reason"].clone()]
        })
    };
    assert_eq!(outcomes(&pod), outcomes(&hub));
    assert_eq!(outcomes(&journal.hub("")), outcomes(&hub));
    assert_eq!((hub.alarms().len(), hub.coverage()["instances"].as_array().unwrap().len()), (3, 2));
    let again = format!(
        "replay --incident {} --url {} {bootstrap}",
        hub.alarms().iter().find(|it| it["partition"] == 0).unwrap()["id"].as_str().unwrap(),
        hub.admin
    );
    elsewhere(&again)().expect(0, &["delivered all of it"]);

    let start = || consumer("librdkafka", &pod.address, &target, &format!("group={late} reset=latest commit=auto"));
    let mut app = start();
    let loss = json!({"group": late, "cause": "past_copies", "severity": "warning", "damage": {"skipped": {"from": 0, "to": 900}}});
    for watcher in [&pod, &hub] {
        watcher.await_incident(loss.clone());
    }
    elsewhere(&format!("{again} --set-start {late}"))().expect(1, &["has members"]);
    app.close();
    eventually(|| ensure(KAFKA.admin(&format!("members {late}")) == "0", || "it has members".into()));
    elsewhere(&format!("{again} --set-start {late}"))().expect(0, &["is set to start at"]);
    let mut app = start();
    app.await_record(0, 899);
    pod.await_incident(json!({"group": late, "cause": "past_copies", "outcome": "recovered"}));
    assert_eq!((app.records(0), KAFKA.end(&target, 0)), (Vec::from_iter(0..900), 900));
}

#[test]
fn writing_needs_the_token_beyond_loopback_and_is_refused_to_other_sites() {
    let (token, nowhere) = (Saved::new("a-token-of-some-length"), free_ports(4));
    let start = |host: &str, more: &str| {
        let [listen, admin] = [free_ports(1), free_ports(1)];
        let route = format!("--route 127.0.0.1:{listen}=127.0.0.1:{nowhere}");
        Offsetwatch::start_with_admin(&format!("127.0.0.1:{admin}"), &format!("{route} --admin {host}:{admin} {more}"))
    };
    let (local, open) = (start("127.0.0.1", ""), start("0.0.0.0", ""));
    let guarded = start("0.0.0.0", &format!("--set admin.token_file={token}"));
    let (json, bearer) = (("content-type", "application/json"), ("authorization", "Bearer a-token-of-some-length"));
    let own_origin = format!("http://{}", local.admin);
    let cases: [(_, &[_], _); 9] = [
        (&local, &[json], None),
        (&local, &[json, ("origin", &own_origin)], None),
        (&local, &[json, ("origin", "http://other.example")], Some(403)),
        (&local, &[json, ("origin", "null")], Some(403)),
        (&local, &[("content-type", "text/plain")], Some(415)),
        (&open, &[json], Some(403)),
        (&guarded, &[json], Some(401)),
        (&guarded, &[json, bearer], None),
        (&guarded, &[json, bearer, ("sec-fetch-site", "same-site")], Some(403)),
    ];
    let routes =
        [("accept", json!({"group": "g", "reason": "r"}), 404), ("copies", json!({"replay": 1, "groups": []}), 200)];
    for (watcher, headers, refusal) in cases {
        for (route, body, usual) in &routes {
            let request = agent().post(format!("http://{}/api/v1/{route}", watcher.admin));
            let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
            assert_eq!(
                request.send(body.to_string()).unwrap().status(),
                refusal.unwrap_or(*usual),
                "{route} {headers:?}"
            );
        }
    }
    Outcome::of(&format!("accept --group g --reason r --url {}", open.admin)).expect(1, &["admin.token_file"]);
    Outcome::of(&format!("accept --group g --reason r --url {}", local.admin)).expect(1, &["has no open loss"]);
    Outcome::of("accept --group g --reason=").expect(2, &["say why"]);
}
