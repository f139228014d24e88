//! Install, upgrade and uninstall, and two releases side by side.

use std::process::Command;

use serde_json::{Value, json};

use super::cluster::{APPS, CHART, Cluster, PLATFORM, PRIVILEGED, application, has_argument, items, overlay, sidecar};
use crate::support::monitoring::DEPLOY;
use crate::support::namespace::in_namespace;
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;

const KINDS: &str = "statefulsets,deployments,jobs,services,secrets,configmaps,serviceaccounts,poddisruptionbudgets,\
                     networkpolicies,podmonitors,prometheusrules";

fn everything(bootstrap: &str) -> Value {
    json!({
        "bootstrap": bootstrap, "clientSecret": "login", "tls": {"caSecret": "ca"}, "journal": {"createTopic": true},
        "webhook": {"url": "http://alertmanager:9093", "format": "alertmanager"}, "injection": {"enabled": true},
        "hop": {"enabled": true}, "prometheusRule": {"enabled": true}, "dashboard": {"enabled": true},
        "image": {"pullSecrets": ["registry"]}, "pods": {"serviceAccount": {"annotations": {"role": "reader"}}},
    })
}

fn selects(selector: &Value, pod: &Value) -> bool {
    selector.as_object().unwrap().iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value)
}

#[test]
#[ignore = "needs an API server and a network namespace: run scripts/test --all"]
fn a_release_keeps_its_token_meets_the_restricted_level_and_leaves_nothing_behind() {
    in_namespace(|namespace| {
        let cluster = Cluster::start(namespace, &[]);
        cluster.helm(&format!("install east {CHART} --set bootstrap=kafka:9092")).expect(0, &["port-forward"]);
        let token = cluster.token("east");
        assert!(token.len() >= 32, "{token}");

        cluster.define_monitoring();
        let mut values = everything("kafka:9092");
        cluster
            .deploy("east", &values)
            .expect(1, &["does not serve MutatingAdmissionPolicy", "injection.policy=false"]);
        values["injection"]["policy"] = false.into();
        cluster.deploy("east", &values).expect(0, &["kubectl patch"]);
        let first_job = cluster.names("jobs");
        overlay(&mut values, json!({"image": {"tag": "next"}, "journal": {"topic": "other"}}));
        cluster.deploy("east", &values).expect(0, &[]);
        assert_eq!(cluster.token("east"), token);
        let jobs = cluster.names("jobs");
        assert!(jobs.len() == 1 && jobs != first_job, "{jobs:?}");

        let pods = ["statefulset/offsetwatch-east-hub", "deployment/offsetwatch-east", &jobs[0]]
            .map(|workload| cluster.create_pod_of(workload));
        assert_eq!(pods[0]["spec"]["containers"][0]["image"], "offsetwatch:next");
        for (what, selector, expected) in [
            ("service/offsetwatch-east-hub", "/spec/selector", [true, false, false]),
            ("podmonitor/offsetwatch-east-hub", "/spec/selector/matchLabels", [true, false, false]),
            ("service/offsetwatch-east", "/spec/selector", [false, true, false]),
            ("podmonitor/offsetwatch-east-hop", "/spec/selector/matchLabels", [false, true, false]),
            ("poddisruptionbudget/offsetwatch-east", "/spec/selector/matchLabels", [false, true, false]),
            ("networkpolicy/offsetwatch-east", "/spec/podSelector/matchLabels", [false, true, false]),
        ] {
            let object = cluster.get(what);
            assert_eq!(pods.each_ref().map(|pod| selects(object.pointer(selector).unwrap(), pod)), expected, "{what}");
        }
        let policy = cluster.get("networkpolicy/offsetwatch-east");
        let open = items(&policy["spec"]["ingress"]).iter().flat_map(|rule| items(&rule["ports"]));
        let open = open.flat_map(|open| {
            open["port"].as_u64().unwrap()..=open.get("endPort").unwrap_or(&open["port"]).as_u64().unwrap()
        });
        let served = cluster.get("service/offsetwatch-east");
        let served = items(&served["spec"]["ports"]).iter().map(|port| port["port"].as_u64().unwrap());
        assert_eq!(std::collections::BTreeSet::from_iter(open), served.collect());

        // What a cluster without the policy does instead.
        let template = application("billing", json!({"metadata": {"name": null}}));
        let spec = json!({"selector": {"matchLabels": template["metadata"]["labels"]}, "template": {"metadata": template["metadata"], "spec": template["spec"]}});
        cluster.create(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "billing", "namespace": APPS}, "spec": spec}), "");
        let patch =
            Saved::new(cluster.kubectl("get configmap offsetwatch-east-sidecar -o jsonpath={.data.gateway}").stdout);
        cluster.kubectl(&format!("patch deployment billing -n {APPS} --patch-file {patch}")).expect(0, &[]);
        let patched = cluster.create_pod_of(&format!("deployment/billing -n {APPS}"));
        assert!(has_argument(&patched, "--bootstrap=kafka.platform.svc:9092"), "{patched:#}");
        assert!(selects(
            &cluster.get("podmonitor/offsetwatch-east-sidecar")["spec"]["selector"]["matchLabels"],
            &patched
        ));

        cluster.helm("rollback east 1").expect(0, &[]);
        assert_eq!((cluster.token("east"), cluster.names("deployments,jobs")), (token, Vec::new()));
        cluster.deploy("east", &values).expect(0, &[]);
        cluster.helm("uninstall east").expect(0, &[]);
        assert_eq!(cluster.names(KINDS), [""; 0]);

        for (file, workload, namespace) in [
            ("hub", "statefulset/offsetwatch-hub", PLATFORM),
            ("shared-hop", "deployment/offsetwatch", PLATFORM),
            ("sidecar-gateway", "deployment/billing", PLATFORM),
            ("sidecar-transparent", "deployment/billing", PRIVILEGED),
        ] {
            cluster.kubectl(&format!("apply -n {namespace} --filename {DEPLOY}/kubernetes/{file}.yaml")).expect(0, &[]);
            cluster.create_pod_of(&format!("{workload} -n {namespace}"));
        }
        // The level is really enforced here.
        let root = application("root", json!({"spec": {"containers": [{"name": "app", "securityContext": {}}]}}));
        let root = Saved::new(root.to_string());
        cluster.kubectl(&format!("create --filename {root}")).expect(1, &["violates PodSecurity"]);
    });
}

#[test]
#[ignore = "needs an API server and a network namespace: run scripts/test --all"]
fn two_releases_share_no_pod_no_token_and_no_alert() {
    in_namespace(|namespace| {
        let cluster = Cluster::with_policies(namespace);
        cluster.define_monitoring();
        let (east, mut west) = (everything("east.test:9092"), everything("west.test:9092"));
        west["pageUrl"] = "https://west.example/watch/".into();
        cluster.deploy("east", &east).expect(0, &["offsetwatch/inject=true"]);
        cluster.deploy("west", &west).expect(0, &["offsetwatch/inject=west"]);
        let greedy = json!({"bootstrap": "north.test:9092", "injection": {"enabled": true, "label": true}});
        cluster.deploy("north", &greedy).expect(1, &["platform/east already injects for offsetwatch/inject=true"]);
        assert_ne!(cluster.token("east"), cluster.token("west"));

        let labelled =
            |value: &str| application("billing", json!({"metadata": {"labels": {"offsetwatch/inject": value}}}));
        let monitors =
            ["east", "west"].map(|release| cluster.get(&format!("podmonitor/offsetwatch-{release}-sidecar")));
        for (label, release, scraped) in [("true", "east", [true, false]), ("west", "west", [false, true])] {
            let bootstrap = format!("--bootstrap={release}.test:9092");
            let pod = cluster.await_admission(&labelled(label), |pod| has_argument(pod, &bootstrap));
            assert_eq!(items(&pod["spec"]["initContainers"]).len(), 1);
            assert_eq!(monitors.each_ref().map(|it| selects(&it["spec"]["selector"]["matchLabels"], &pod)), scraped);
        }
        assert_one_alert_for_one_loss(&cluster);

        // The pods that were east's must not be led to west's cluster.
        cluster.helm("uninstall east").expect(0, &[]);
        cluster.deploy("west", &west).expect(0, &["offsetwatch/inject=west"]);
        cluster.await_admission(&labelled("true"), |pod| sidecar(pod).is_none());
        cluster.await_admission(&labelled("west"), |pod| sidecar(pod).is_some());
        cluster.helm("uninstall west").expect(0, &[]);
        assert_eq!(
            cluster.names(&format!("{KINDS},mutatingadmissionpolicies,mutatingadmissionpolicybindings")),
            [""; 0]
        );
    });
}

/// West's hub and its sidecar both have the loss, and east's hub is gone.
fn assert_one_alert_for_one_loss(cluster: &Cluster) {
    let rules = ["east", "west"]
        .map(|release| Saved::new(cluster.get(&format!("prometheusrule/offsetwatch-{release}"))["spec"].to_string()));
    let dashboards = ["east", "west"].map(|release| {
        let map = cluster.get(&format!("configmap/offsetwatch-{release}-dashboard"));
        let text = map["data"].as_object().unwrap().values().next().unwrap().as_str().unwrap().to_owned();
        let variables = ["$cluster", "$group", "$topic"].iter().fold(text, |text, name| text.replace(name, ".*"));
        serde_json::from_str::<Value>(&variables.replace("$__range", "1h").replace("$__rate_interval", "1m")).unwrap()
    });
    assert_ne!(dashboards[0]["uid"], dashboards[1]["uid"]);
    let queries = items(&dashboards[1]["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let queries = Value::from_iter(
        queries.enumerate().map(|(at, query)| json!({"record": format!("panel{at}"), "expr": query["expr"]})),
    );
    let panels = Saved::new(json!({"groups": [{"name": "panels", "rules": queries}]}).to_string());

    let job = |role: &str| format!("platform/offsetwatch-west-{role}");
    let loss = r#"consumergroup="billing",topic="orders",kind="offset_lost",severity="critical",team="payments""#;
    let series = ["hub", "sidecar"].into_iter().flat_map(|role| {
        let target = format!(r#"job="{}",instance="{role}:9640""#, job(role));
        [format!("offsetwatch_incidents_open{{{target},{loss}}}"), format!("offsetwatch_build_info{{{target}}}")]
    });
    let page = "https://west.example/watch";
    let alert = json!({
        "exp_labels": {
            "job": job("hub"), "instance": "hub:9640", "consumergroup": "billing", "topic": "orders",
            "kind": "offset_lost", "severity": "critical", "team": "payments",
        },
        "exp_annotations": {
            "summary": r#"Group "billing" has offset_lost on topic "orders""#,
            "description": format!(
                "For which records, why, and how to get them back, open {page}/?group=billing or run: offsetwatch incidents --url {page}"
            ),
            "runbook_url": format!("{page}/?doc=incidents#offset_lost"),
        },
    });
    let is = |expr: &str, value: u8| json!({"expr": expr, "eval_time": "8m", "exp_samples": [{"labels": "{}", "value": value}]});
    let tests = json!({
        "rule_files": [rules[0].to_string(), rules[1].to_string(), panels.to_string()],
        "tests": [{
            "interval": "1m",
            "input_series": Value::from_iter(series.map(|series| json!({"series": series, "values": "1x10"}))),
            "alert_rule_test": [{"eval_time": "8m", "alertname": "OffsetwatchCritical", "exp_alerts": [alert]}],
            "promql_expr_test": [
                is("count(ALERTS)", 2),
                is("count(ALERTS{alertname='OffsetwatchGone',job='platform/offsetwatch-east-hub'})", 1),
                is("sum(panel0)", 1),
            ],
        }],
    });
    let tests = Saved::new(tests.to_string());
    let mut promtool = Command::new("promtool");
    Outcome::awaiting(Process::start(promtool.args(["test", "rules", &tests.to_string()]))).expect(0, &["SUCCESS"]);
}
