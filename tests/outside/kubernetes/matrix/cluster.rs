//! etcd and kube-apiserver, with helm and kubectl to talk to them.

use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::KeyPair;
use serde_json::{Value, json};

use crate::support::certificates::Authority;
use crate::support::namespace::Namespace;
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;
use crate::support::{ensure, eventually};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/offsetwatch");
/// Where releases are installed. It enforces the level `restricted`, and so does [`APPS`].
pub const PLATFORM: &str = "platform";
pub const APPS: &str = "apps";
pub const PRIVILEGED: &str = "privileged";

pub struct Cluster {
    _processes: [Process; 2],
    kubeconfig: String,
    files: Authority,
}

/// It knows of no cluster, whichever one the user's own configuration names.
pub fn tool(name: &str) -> Command {
    let path = format!("{}/target/lab/kubernetes/bin/{name}", env!("CARGO_MANIFEST_DIR"));
    assert!(Path::new(&path).exists(), "{name} is missing: run scripts/setup kubernetes");
    let mut command = Command::new(path);
    command.env_clear().env("HOME", "/nonexistent");
    command
}

impl Cluster {
    pub fn with_policies(namespace: &Namespace) -> Self {
        let api = "--runtime-config=admissionregistration.k8s.io/v1beta1=true";
        Self::start(namespace, &["--feature-gates=MutatingAdmissionPolicy=true", api])
    }

    /// Its ports are fixed, so it takes a network namespace.
    pub fn start(_: &Namespace, flags: &[&str]) -> Self {
        let (files, accounts) = (Authority::new(), KeyPair::generate().unwrap());
        let serving = files.issue(&["127.0.0.1"]);
        let etcd = Process::start(tool("etcd").args(["--data-dir", &files.path()]));
        let server = Process::start(tool("kube-apiserver").args(flags).args([
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=203.0.113.0/24",
            // No controller makes the accounts that it would ask for.
            "--disable-admission-plugins=ServiceAccount",
            "--service-account-issuer=test",
            &format!("--service-account-key-file={}", files.save(accounts.public_key_pem())),
            &format!("--service-account-signing-key-file={}", files.save(accounts.serialize_pem())),
            &format!("--token-auth-file={}", files.save("token,admin,1,system:masters")),
            &format!("--tls-cert-file={}", serving.cert),
            &format!("--tls-private-key-file={}", serving.key),
        ]));
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority": files.ca}}],
            "users": [{"name": "test", "user": {"token": "token"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": PLATFORM}}],
        });
        eventually(|| std::net::TcpStream::connect("127.0.0.1:6443").map_err(|error| error.to_string()));
        let cluster = Self { _processes: [etcd, server], kubeconfig: files.save(kubeconfig.to_string()), files };
        eventually(|| {
            let outcome = cluster.kubectl("get --raw /readyz");
            ensure(outcome.status == Some(0), || outcome.stderr)
        });
        let namespaces =
            [(PLATFORM, "restricted"), (APPS, "restricted"), (PRIVILEGED, "privileged")].map(|(name, level)| {
                let labels = json!({"pod-security.kubernetes.io/enforce": level});
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
            });
        cluster.create(&list(namespaces), "");
        cluster
    }

    /// `arguments` are split at spaces.
    pub fn kubectl(&self, arguments: &str) -> Outcome {
        self.run("kubectl", arguments)
    }

    pub fn helm(&self, arguments: &str) -> Outcome {
        self.run("helm", arguments)
    }

    /// Installs or upgrades.
    pub fn deploy(&self, release: &str, values: &Value) -> Outcome {
        let file = Saved::new(values.to_string());
        self.helm(&format!("upgrade --install {release} {CHART} --values {file}"))
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        self.kubectl(&format!("get {what} --output json")).expect(0, &[]).json()
    }

    /// As KIND/NAME.
    pub fn names(&self, what: &str) -> Vec<String> {
        self.kubectl(&format!("get {what} --output name")).expect(0, &[]).stdout.lines().map(Into::into).collect()
    }

    /// Gives the objects as the server has made them.
    #[track_caller]
    pub fn create(&self, object: &Value, flags: &str) -> Vec<Value> {
        let file = Saved::new(object.to_string());
        let made = self.kubectl(&format!("create --filename {file} --output json {flags}")).expect(0, &[]).stdout;
        serde_json::Deserializer::from_str(&made).into_iter().map(Result::unwrap).collect()
    }

    pub fn create_secret(&self, namespace: &str, name: &str, files: &[(&str, &str)]) {
        let data = Value::from_iter(files.iter().map(|(key, text)| (*key, *text)));
        let metadata = json!({"name": name, "namespace": namespace});
        self.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}), "");
    }

    /// Its files, if it exists.
    pub fn secret(&self, namespace: &str, name: &str) -> Option<Vec<(String, String)>> {
        let found = self.kubectl(&format!("get secret {name} -n {namespace} --ignore-not-found --output json"));
        let secret: Value = serde_json::from_str(&found.expect(0, &[]).stdout).ok()?;
        let text = |data: &Value| String::from_utf8(STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap();
        Some(secret["data"].as_object().unwrap().iter().map(|(key, data)| (key.clone(), text(data))).collect())
    }

    pub fn token(&self, release: &str) -> String {
        self.secret(PLATFORM, &format!("offsetwatch-{release}-token")).unwrap().remove(0).1
    }

    /// Does what the workload's controller would. Pod Security judges only pods.
    #[track_caller]
    pub fn create_pod_of(&self, workload: &str) -> Value {
        let workload = self.get(workload);
        let mut pod = workload["spec"]["template"].clone();
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        pod["metadata"]["name"] = format!("{}-0", workload["metadata"]["name"].as_str().unwrap()).into();
        pod["metadata"]["namespace"] = workload["metadata"]["namespace"].clone();
        for claim in items(&workload["spec"]["volumeClaimTemplates"]) {
            let name = &claim["metadata"]["name"];
            let volume = json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
            pod["spec"]["volumes"].as_array_mut().unwrap().push(volume);
        }
        self.create(&pod, "").remove(0)
    }

    /// The server takes up a new policy within a second or so. Just after its start, it may ask to try again.
    #[track_caller]
    pub fn await_admission(&self, pod: &Value, is_right: impl Fn(&Value) -> bool) -> Value {
        let file = Saved::new(pod.to_string());
        eventually(|| {
            let outcome = self.kubectl(&format!("create --filename {file} --output json --dry-run=server"));
            serde_json::from_str(&outcome.stdout).ok().filter(&is_right).ok_or(outcome.stdout + &outcome.stderr)
        })
    }

    /// The kinds of the Prometheus Operator, without their schemas.
    pub fn define_monitoring(&self) {
        let kinds = ["PodMonitor", "PrometheusRule"].map(|kind| {
            let plural = format!("{}s", kind.to_lowercase());
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            json!({
                "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
                "spec": {
                    "group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                    "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
                },
            })
        });
        self.create(&list(kinds), "");
        eventually(|| {
            let outcome = self.kubectl("get podmonitors,prometheusrules");
            ensure(outcome.status == Some(0), || outcome.stderr)
        });
    }

    fn run(&self, program: &str, arguments: &str) -> Outcome {
        let mut command = tool(program);
        command.env("KUBECONFIG", &self.kubeconfig).env("HOME", Path::new(&self.files.ca).parent().unwrap());
        Outcome::awaiting(Process::start(command.args(arguments.split_whitespace())))
    }
}

pub fn list(objects: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(objects)})
}

/// Of a list that may be missing.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A pod that asks for a sidecar and meets the level `restricted`, with `more` laid over it.
pub fn application(name: &str, more: Value) -> Value {
    let context = json!({
        "runAsNonRoot": true, "runAsUser": 1000, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": APPS, "labels": {"offsetwatch/inject": "true"}},
        "spec": {"containers": [{"name": "app"}]},
    });
    overlay(&mut pod, more);
    for kind in ["containers", "initContainers"] {
        for container in pod["spec"].get_mut(kind).and_then(Value::as_array_mut).into_iter().flatten() {
            container["image"] = "app".into();
            container.as_object_mut().unwrap().entry("securityContext").or_insert(context.clone());
        }
    }
    pod
}

pub fn overlay(base: &mut Value, more: Value) {
    match more {
        Value::Object(fields) if base.is_object() => {
            fields.into_iter().for_each(|(key, value)| overlay(&mut base[key], value));
        }
        other => *base = other,
    }
}

pub fn sidecar(pod: &Value) -> Option<&Value> {
    items(&pod["spec"]["initContainers"]).iter().find(|container| container["name"] == "offsetwatch")
}

pub fn has_argument(pod: &Value, argument: &str) -> bool {
    sidecar(pod).is_some_and(|sidecar| items(&sidecar["args"]).contains(&argument.into()))
}
