//! Runs a test in network and mount namespaces of its own, where it may set firewall rules and host names.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::offsetwatch::{Offsetwatch, command};

const INSIDE: &str = "OFFSETWATCH_TEST_IN_NAMESPACE";
/// The proxy runs as another user than the applications, as in a pod.
pub const PROXY_UID: u32 = 1337;
/// Addresses that are reserved for documentation. They exist only on the namespace's loopback device.
pub const HOSTS: [&str; 3] = ["192.0.2.1", "192.0.2.2", "2001:db8::1"];

pub struct Namespace {
    directory: TempDir,
}

/// Starts this test binary again inside the namespaces, for the calling test alone.
pub fn in_namespace(test: impl FnOnce(&Namespace)) {
    if std::env::var_os(INSIDE).is_some() {
        return test(&Namespace::set_up());
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let as_root = if rustix::process::geteuid().is_root() { &[][..] } else { &["--map-root-user", "--map-auto"] };
    let mut unshare = Command::new("unshare");
    unshare.args(["--net", "--mount"]).args(as_root).arg(std::env::current_exe().unwrap());
    let output = unshare.args(["--exact", &name, "--ignored"]).env(INSIDE, "1").output().unwrap();
    let said = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).concat();
    assert!(
        said.contains("test result: ok. 1 passed"),
        "the test failed inside its namespace, which needs root or subordinate user ids:\n{said}"
    );
}

impl Namespace {
    fn set_up() -> Self {
        run("ip link set lo up");
        HOSTS.iter().for_each(|host| _ = run(&format!("ip address add {host} dev lo")));
        let namespace = Self { directory: TempDir::with_prefix("offsetwatch-namespace-").unwrap() };
        let (directory, binary) = (namespace.directory.path(), namespace.directory.path().join("offsetwatch"));
        // The checkout may be closed to other users.
        std::fs::copy(command().get_program(), &binary).unwrap();
        namespace.name_hosts(&[]);
        [directory, &binary, &directory.join("hosts")].into_iter().for_each(open_to_all);
        run(&format!("mount --bind {}/hosts /etc/hosts", directory.display()));
        namespace
    }

    /// Makes each name resolve to its address.
    pub fn name_hosts(&self, hosts: &[(&str, &str)]) {
        let own_name = run("uname -n");
        let lines = hosts.iter().map(|(name, address)| format!("{address} {name}\n"));
        let hosts = format!("127.0.0.1 localhost {own_name}\n{}", lines.collect::<String>());
        std::fs::write(self.directory.path().join("hosts"), hosts).unwrap();
    }

    /// A transparent proxy on its default port.
    pub fn proxy(&self, more: &str) -> Offsetwatch {
        let mut command = Command::new(self.directory.path().join("offsetwatch"));
        command.uid(PROXY_UID).gid(PROXY_UID).current_dir("/");
        Offsetwatch::start_with(command, "127.0.0.1:19092", &format!("--transparent {more}"))
    }

    /// One that installs its own rule. It starts as a container does: as root, with the test's own user id, and with
    /// `capabilities` alone.
    pub fn intercepting_proxy(&self, capabilities: &str, ports: &str, more: &str) -> Offsetwatch {
        let arguments = format!("--transparent --intercept-ports {ports} {more}");
        Offsetwatch::start_with(self.command_with(capabilities), "127.0.0.1:19092", &arguments)
    }

    /// `capabilities` are as in `+net_admin,+setuid`.
    pub fn command_with(&self, capabilities: &str) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--bounding-set", &format!("-all,{capabilities}"), "--inh-caps=-all"]).current_dir("/");
        command.arg(self.directory.path().join("offsetwatch"));
        command
    }

    pub fn intercept(&self, arguments: &str) -> String {
        run(&format!("{}/offsetwatch intercept {arguments}", self.directory.path().display()))
    }

    pub fn redirect(&self, ports: &str) -> String {
        self.intercept(&format!("install --ports {ports} --to-port 19092 --exempt-uid {PROXY_UID}"))
    }
}

/// Gives the output of a command that must succeed.
#[track_caller]
pub fn run(line: &str) -> String {
    let mut words = line.split_whitespace();
    let output = Command::new(words.next().unwrap()).args(words).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn open_to_all(path: &Path) {
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
}
