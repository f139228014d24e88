//! What the policy makes of a pod.

use serde_json::{Value, json};

use super::cluster::{APPS, Cluster, PLATFORM, PRIVILEGED, application, has_argument, items, list, overlay, sidecar};
use crate::support::eventually;
use crate::support::namespace::in_namespace;
use crate::support::outcome::Saved;

#[test]
#[ignore = "needs an API server and a network namespace: run scripts/test --all"]
fn a_labelled_pod_gets_a_sidecar_or_starts_as_it_was() {
    in_namespace(|namespace| {
        let cluster = Cluster::with_policies(namespace);
        let values = json!({
            "bootstrap": ["kafka:9092", "kafka-2.example:9093"], "injection": {"enabled": true},
            "image": {"pullSecrets": ["registry", "mirror"]}, "groups": [{"name": "a \"b\" \\ $(c) é", "strict": true}],
        });
        cluster.deploy("east", &values).expect(0, &[]);
        cluster.await_admission(&application("first", json!({})), |pod| sidecar(pod).is_some());
        assert_annotations_choose(&cluster);
        assert_the_rest_is_kept(&cluster);
        assert_left_alone(&cluster);
        assert_the_patches_agree(&cluster);
        assert_a_quota_on_limits_is_met(&cluster);
    });
}

fn admit(cluster: &Cluster, more: Value) -> Value {
    cluster.create(&application("billing", more), "--dry-run=server").remove(0)
}

/// In the namespace that allows either mode.
fn annotated(annotations: &[(&str, &str)]) -> Value {
    let annotations = Value::from_iter(annotations.iter().map(|(key, value)| (format!("offsetwatch/{key}"), *value)));
    json!({"metadata": {"namespace": PRIVILEGED, "annotations": annotations}})
}

fn names(list: &Value) -> Vec<&str> {
    items(list).iter().map(|item| item["name"].as_str().unwrap()).collect()
}

fn assert_annotations_choose(cluster: &Cluster) {
    let elsewhere = admit(cluster, json!({}));
    assert!(has_argument(&elsewhere, "--bootstrap=kafka.platform.svc:9092,kafka-2.example:9093"), "{elsewhere:#}");
    assert_eq!(sidecar(&elsewhere).unwrap()["restartPolicy"], "Always");
    let beside = admit(cluster, json!({"metadata": {"namespace": PLATFORM, "name": null, "generateName": "billing-"}}));
    assert!(has_argument(&beside, "--bootstrap=kafka:9092,kafka-2.example:9093"), "{beside:#}");
    assert_eq!(beside["spec"]["volumes"], Value::Null, "it must not get the hub's Secrets");

    assert!(has_argument(&admit(cluster, annotated(&[("mode", "transparent")])), "--intercept-ports=9092,9093"));
    let chosen =
        [("mode", "transparent"), ("ports", "9092,9100-9110"), ("ca-secret", "trust"), ("client-secret", "login")];
    let chosen = admit(cluster, annotated(&chosen));
    assert!(has_argument(&chosen, "--intercept-ports=9092,9100-9110"), "{chosen:#}");
    let secrets = items(&chosen["spec"]["volumes"]).iter().map(|volume| &volume["secret"]);
    let secrets = Value::from_iter(secrets.map(|secret| json!([secret["secretName"], secret["optional"]])));
    assert_eq!(secrets, json!([["trust", false], ["login", true]]));
}

fn assert_the_rest_is_kept(cluster: &Cluster) {
    let from_map = json!({"name": "BROKERS", "valueFrom": {"configMapKeyRef": {"name": "kafka", "key": "brokers"}}});
    let (other, redirected) =
        (json!({"name": "URL", "value": "$(BROKERS)"}), json!({"name": "BROKERS", "value": "127.0.0.1:19092"}));
    let mut more = annotated(&[("bootstrap-variable", "BROKERS"), ("token-secret", "token")]);
    more["spec"] = json!({
        "initContainers": [{"name": "migrate"}],
        "containers": [{"name": "a"}, {"name": "b", "env": [other]}, {"name": "c", "env": [other, from_map]}],
        "volumes": [{"name": "cache", "emptyDir": {}}], "imagePullSecrets": [{"name": "mirror"}],
        // Less than the sidecar asks for.
        "resources": {"requests": {"cpu": "50m"}, "limits": {"memory": "100Mi"}},
    });
    let spec = &admit(cluster, more)["spec"];
    assert_eq!(names(&spec["initContainers"]), ["offsetwatch", "migrate"]);
    assert_eq!(names(&spec["volumes"]), ["cache", "offsetwatch-token"]);
    assert_eq!(names(&spec["imagePullSecrets"]), ["mirror", "registry"]);
    let variables = Value::from_iter(items(&spec["containers"]).iter().map(|container| container["env"].clone()));
    assert_eq!(variables, json!([[redirected], [redirected, other], [other, redirected]]));
}

fn assert_left_alone(cluster: &Cluster) {
    let with_spec = |spec: Value| {
        let mut more = annotated(&[("bootstrap-variable", "BROKERS"), ("ca-secret", "ca")]);
        more["spec"] = spec;
        more
    };
    let on_port = |port: u16| with_spec(json!({"containers": [{"name": "app", "ports": [{"containerPort": port}]}]}));
    let intercepting = |ports| annotated(&[("mode", "transparent"), ("ports", ports)]);
    let cases = [
        (json!({"metadata": {"labels": {"offsetwatch/inject": "false"}}}), ""),
        (json!({"metadata": {"labels": null}}), ""),
        (json!({"spec": {"containers": [{"name": "offsetwatch"}]}}), ""),
        (json!({"spec": {"initContainers": [{"name": "offsetwatch"}]}}), ""),
        (json!({"metadata": {"annotations": {"offsetwatch/mode": "transparent"}}}), "Pod Security"),
        (json!({"metadata": {"namespace": PRIVILEGED}, "spec": {"hostNetwork": true}}), "node's network"),
        (annotated(&[("mode", "Transparent")]), "offsetwatch/mode"),
        (annotated(&[("ca-secrets", "ca")]), "offsetwatch/ca-secrets is not"),
        (annotated(&[("ca-secret", "My CA")]), "name of a Secret"),
        (annotated(&[("bootstrap-variable", "A=B")]), "name of a variable"),
        (intercepting("9092, 9093"), "offsetwatch/ports"),
        (intercepting("9093-9092"), "offsetwatch/ports"),
        (intercepting("70000"), "offsetwatch/ports"),
        (intercepting("19000-20000"), "offsetwatch/ports"),
        (on_port(9640), "sidecar's ports"),
        (on_port(19094), "sidecar's ports"),
        (with_spec(json!({"nodeSelector": {"kubernetes.io/os": "windows"}})), "Windows"),
        (
            with_spec(json!({"os": {"name": "windows"}, "containers": [{"name": "app", "securityContext": {}}]})),
            "Windows",
        ),
        (with_spec(json!({"volumes": [{"name": "offsetwatch-ca", "emptyDir": {}}]})), "volume"),
    ];
    let admit_all = |change: Value| {
        let pods = cases.iter().map(|(more, _)| {
            let mut pod = application("billing", more.clone());
            overlay(&mut pod, change.clone());
            pod
        });
        cluster.create(&list(pods), "--dry-run=server")
    };
    let (admitted, unlabelled) = (admit_all(json!({})), admit_all(json!({"metadata": {"labels": null}})));
    assert_eq!(admitted.len(), cases.len());
    for (((more, reason), pod), unlabelled) in cases.iter().zip(admitted).zip(unlabelled) {
        assert_eq!(pod["spec"], unlabelled["spec"], "{more}");
        let said = pod["metadata"]["annotations"]["offsetwatch/skipped"].as_str().unwrap_or_default();
        assert!(said.contains(reason) && said.is_empty() == reason.is_empty(), "`{said}` for {more}");
    }
}

fn assert_the_patches_agree(cluster: &Cluster) {
    let patches = cluster.get("configmap/offsetwatch-east-sidecar");
    for mode in ["gateway", "transparent"] {
        let pod = application(
            "billing",
            json!({"metadata": {"labels": null}, "spec": {"initContainers": [{"name": "migrate"}]}}),
        );
        let template = json!({"metadata": {"labels": {"app": mode}}, "spec": pod["spec"]});
        let spec = json!({"selector": {"matchLabels": {"app": mode}}, "template": template});
        let metadata = json!({"name": mode, "namespace": PRIVILEGED});
        cluster.create(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}), "");
        let patch = Saved::new(patches["data"][mode].as_str().unwrap());
        cluster.kubectl(&format!("patch deployment {mode} -n {PRIVILEGED} --patch-file {patch}")).expect(0, &[]);
        let mut more = annotated(&[("mode", mode)]);
        more["spec"] = pod["spec"].clone();
        let mut pods = [cluster.create_pod_of(&format!("deployment/{mode} -n {PRIVILEGED}")), admit(cluster, more)];
        for pod in &mut pods {
            pod["spec"]["initContainers"][0]["env"].as_array_mut().unwrap().sort_by_key(Value::to_string);
        }
        assert_eq!(pods[0]["spec"], pods[1]["spec"]);
    }
}

fn assert_a_quota_on_limits_is_met(cluster: &Cluster) {
    cluster.kubectl(&format!("create quota cpu -n {APPS} --hard limits.cpu=10")).expect(0, &[]);
    // A controller would write this.
    let status = json!({"status": {"hard": {"limits.cpu": "10"}, "used": {"limits.cpu": "0"}}});
    cluster.kubectl(&format!("patch quota cpu -n {APPS} --subresource status --patch {status}")).expect(0, &[]);
    let unlimited = Saved::new(application("billing", json!({})).to_string());
    eventually(|| {
        let refusal = cluster.kubectl(&format!("create --filename {unlimited} --dry-run=server")).stderr;
        refusal.find("must specify limits.cpu").ok_or(refusal)
    });
    for (own, sidecars) in [("2", "2"), ("500m", "500m"), ("10m", "70m")] {
        let pod =
            admit(cluster, json!({"spec": {"containers": [{"name": "app", "resources": {"limits": {"cpu": own}}}]}}));
        assert_eq!(sidecar(&pod).unwrap()["resources"]["limits"]["cpu"], sidecars);
    }
}
