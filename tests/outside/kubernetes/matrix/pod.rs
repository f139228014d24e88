//! Runs a pod's containers as the API server describes them: command, variables, files, user and capabilities.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use serde_json::Value;
use tempfile::TempDir;

use super::cluster::{Cluster, items};
use crate::support::namespace::{open_to_all, run};
use crate::support::outcome::Outcome;
use crate::support::process::{Process, lab_command};
use crate::support::{ensure, eventually, http, offsetwatch};

const KAFKA_TOPICS: &str = "/opt/kafka/bin/kafka-topics.sh";

pub struct Pod {
    object: Value,
    pub address: String,
    /// It holds the pod's network namespace.
    network: Option<Process>,
    /// A folder for each volume, and the binary.
    files: TempDir,
}

impl Pod {
    /// In the test's own network, where it reaches the test's servers on loopback.
    pub fn beside_the_test(cluster: &Cluster, object: Value) -> Self {
        let files = TempDir::with_prefix("offsetwatch-pod-").unwrap();
        open_to_all(files.path());
        // The checkout may be closed to other users.
        fs::copy(offsetwatch::command().get_program(), files.path().join("offsetwatch")).unwrap();
        open_to_all(&files.path().join("offsetwatch"));
        for volume in items(&object["spec"]["volumes"]) {
            let (folder, secret) = (files.path().join(text(&volume["name"])), &volume["secret"]);
            fs::create_dir(&folder).unwrap();
            fs::set_permissions(&folder, Permissions::from_mode(if secret.is_null() { 0o777 } else { 0o755 })).unwrap();
            let Some(name) = secret["secretName"].as_str() else { continue };
            let found = cluster.secret(text(&object["metadata"]["namespace"]), name);
            assert!(found.is_some() || secret["optional"] == true, "the pod would wait for the Secret {name}");
            for (key, content) in found.unwrap_or_default() {
                let mode = Permissions::from_mode(secret["defaultMode"].as_u64().unwrap() as u32);
                fs::write(folder.join(&key), content)
                    .and_then(|()| fs::set_permissions(folder.join(key), mode))
                    .unwrap();
            }
        }
        Self { object, address: "127.0.0.1".to_owned(), network: None, files }
    }

    /// In a network of its own, from which the test's addresses other than loopback can be reached.
    pub fn new(cluster: &Cluster, object: Value) -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(0);
        let first = NEXT.fetch_add(4, Relaxed);
        let [gateway, address] = [1, 2].map(|host| format!("198.51.100.{}", first + host));
        let mut holder = Process::start(Command::new("unshare").args(["--net", "sh", "-c", "echo ready; exec cat"]));
        holder.await_line("ready");
        let inside = format!("nsenter --net --target {}", holder.pid());
        for line in [
            format!("ip link add pod{first} up type veth peer name eth0 netns {}", holder.pid()),
            format!("ip address add {gateway}/30 dev pod{first}"),
            format!("{inside} ip address add {address}/30 dev eth0"),
            format!("{inside} ip link set lo up"),
            format!("{inside} ip link set eth0 up"),
            format!("{inside} ip route add default via {gateway}"),
        ] {
            run(&line);
        }
        Self { address, network: Some(holder), ..Self::beside_the_test(cluster, object) }
    }

    /// Starts the container `offsetwatch`, and waits for its probes.
    pub fn start(&self) -> Process {
        let container = self.container("offsetwatch");
        let mut process = Process::start(self.offsetwatch().args(self.words(container, "args")));
        for (_, probe) in container.as_object().unwrap().iter().filter(|(key, _)| key.ends_with("Probe")) {
            let url =
                format!("http://{}:{}{}", self.address, probe["httpGet"]["port"], text(&probe["httpGet"]["path"]));
            eventually(|| {
                assert!(!process.has_exited(), "offsetwatch did not start");
                let status = request(&url, "")?.0;
                ensure(status == 200, || format!("{url} answers {status}"))
            });
        }
        process
    }

    /// As `kubectl exec POD -- offsetwatch ARGUMENTS`.
    pub fn exec(&self, arguments: &str) -> Outcome {
        Outcome::awaiting(Process::start(self.offsetwatch().args(arguments.split(' '))))
    }

    /// The lab's Kafka stands in for the job's image. It needs the checkout, and so runs as the test's user.
    pub fn run_job(&self) -> Outcome {
        let container = self.container("create-topic");
        let tool = format!("{:?} tool TopicCommand", lab_command().get_program());
        let words = [self.words(container, "command"), self.words(container, "args")].concat();
        let mut command = self.command(&words[0]);
        command.args(words[1..].iter().map(|word| word.replace(KAFKA_TOPICS, &tool)));
        command.current_dir(self.with_own_paths(container, text(&container["workingDir"])));
        Outcome::awaiting(Process::start(command.envs(self.variables(container))))
    }

    /// A lab consumer, in place of the container `app`.
    pub fn consumer(&self, arguments: &str) -> Process {
        let mut command = self.command(lab_command().get_program().to_str().unwrap());
        Process::start(command.arg("consumer").args(arguments.split(' ')))
    }

    pub fn variable(&self, container: &str, name: &str) -> String {
        self.variables(self.container(container)).remove(name).unwrap()
    }

    pub fn can_connect_to(&self, host: &str, port: u16) -> bool {
        let mut command = self.command("bash");
        Outcome::awaiting(Process::start(command.args(["-c", &format!(": </dev/tcp/{host}/{port}")]))).status == Some(0)
    }

    fn command(&self, program: &str) -> Command {
        let Some(holder) = &self.network else { return Command::new(program) };
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &holder.pid().to_string(), program]);
        command
    }

    fn offsetwatch(&self) -> Command {
        let container = self.container("offsetwatch");
        let context = &container["securityContext"];
        let user = context.get("runAsUser").unwrap_or(&self.object["spec"]["securityContext"]["runAsUser"]);
        assert!(context["capabilities"]["drop"][0] == "ALL" && context["allowPrivilegeEscalation"] == false);
        let added =
            items(&context["capabilities"]["add"]).iter().map(|name| format!(",+{}", text(name).to_lowercase()));
        let mut command = self.command("setpriv");
        command.env_clear().env("PATH", "/usr/bin:/bin").envs(self.variables(container)).current_dir("/");
        command.args([format!("--reuid={user}"), format!("--regid={user}")]).args(["--clear-groups", "--no-new-privs"]);
        command.arg(format!("--bounding-set=-all{}", added.collect::<String>()));
        command.arg(self.files.path().join("offsetwatch"));
        command
    }

    fn container(&self, name: &str) -> &Value {
        let mut all = ["initContainers", "containers"].iter().flat_map(|kind| items(&self.object["spec"][kind]));
        all.find(|container| container["name"] == name).unwrap_or_else(|| panic!("no {name} in {:#}", self.object))
    }

    fn variables(&self, container: &Value) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for variable in items(&container["env"]) {
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some(path) => text(path.split('.').fold(&self.object, |object, key| &object[key])).to_owned(),
                None => self.with_own_paths(container, &expand(text(&variable["value"]), &variables)),
            };
            variables.insert(text(&variable["name"]).to_owned(), value);
        }
        variables
    }

    fn words(&self, container: &Value, key: &str) -> Vec<String> {
        let variables = self.variables(container);
        items(&container[key])
            .iter()
            .map(|word| self.with_own_paths(container, &expand(text(word), &variables)))
            .collect()
    }

    /// Each volume is a folder here, instead of being mounted.
    fn with_own_paths(&self, container: &Value, words: &str) -> String {
        let relative = items(&container["volumeMounts"]).iter().fold(words.to_owned(), |words, mount| {
            words.replace(text(&mount["mountPath"]), &format!("\0/{}", text(&mount["name"])))
        });
        relative.replace('\0', self.files.path().to_str().unwrap())
    }
}

/// The status and the body.
pub fn request(url: &str, token: &str) -> Result<(u16, String), String> {
    let request = http::agent().get(url);
    let request = if token.is_empty() { request } else { request.header("Authorization", format!("Bearer {token}")) };
    let mut reply = request.call().map_err(|error| error.to_string())?;
    Ok((reply.status().as_u16(), reply.body_mut().read_to_string().map_err(|error| error.to_string())?))
}

/// As a node does: `$(NAME)` is a variable, and `$$` is `$`.
fn expand(words: &str, variables: &BTreeMap<String, String>) -> String {
    let expand = |part: &str| {
        variables.iter().fold(part.to_owned(), |part, (name, value)| part.replace(&format!("$({name})"), value))
    };
    Vec::from_iter(words.split("$$").map(expand)).join("$")
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
