//! The real binary, and what it says over HTTP.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::process::Process;
use super::{ensure, eventually, free_address, free_ports, throughout};

/// Lab clusters have node ids up to 3.
const BROKER_PORTS: u16 = 4;

/// Some rules wait a second for an explanation, and those about time are reviewed once a second.
const RULES_DELAY: Duration = Duration::from_millis(1500);

/// Arguments with which the probe, and every rule about time, act within a test's patience.
pub const IMPATIENT: &str = "--set detect.commit_stalled_after=2s --set detect.abandoned_after=2s \
                             --set detect.transaction_blocked_after=2s --set probe.interval=1s";

pub struct Offsetwatch {
    pub process: Process,
    /// Where clients connect.
    pub address: String,
    pub admin: String,
    command: Command,
}

/// `scripts/check-install` names another binary, which must do without the checkout.
pub fn command() -> Command {
    let Some(installed) = std::env::var_os("OFFSETWATCH_UNDER_TEST") else {
        return Command::new(env!("CARGO_BIN_EXE_offsetwatch"));
    };
    let mut command = Command::new(installed);
    command.current_dir(std::env::temp_dir());
    command
}

/// The same, after a line of shell such as `ulimit -n 9`.
pub fn command_after(setup: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{setup} && exec \"$0\" \"$@\"")]).arg(command().get_program());
    shell
}

/// The same, with a wall clock that libfaketime's variables can move.
pub fn command_with_fake_clock() -> Command {
    // The wrapper would stand between the test and the process's signals, so it only names its library.
    let library = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
    let library = String::from_utf8(library.expect("faketime is missing: run scripts/test").stdout).unwrap();
    let mut command = command();
    command.env("LD_PRELOAD", library.trim()).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    command
}

impl Offsetwatch {
    /// `more` are further arguments, split at spaces.
    pub fn gateway(bootstrap: &str, more: &str) -> Self {
        Self::gateway_with(command(), bootstrap, more)
    }

    pub fn gateway_with(command: Command, bootstrap: &str, more: &str) -> Self {
        let port = free_ports(1 + BROKER_PORTS);
        let (address, first, last) = (format!("127.0.0.1:{port}"), port + 1, port + BROKER_PORTS);
        Self::start_with(
            command,
            &address,
            &format!("--bootstrap {bootstrap} --listen {address} --broker-ports {first}-{last} {more}"),
        )
    }

    pub fn route(listen: &str, broker: &str, more: &str) -> Self {
        Self::start(listen, &format!("--route {listen}={broker} {more}"))
    }

    pub fn start(address: &str, arguments: &str) -> Self {
        Self::start_with(command(), address, arguments)
    }

    pub fn hub(arguments: &str) -> Self {
        Self::hub_with(command(), arguments)
    }

    /// Its stdout is thrown away.
    #[allow(dead_code, reason = "the benchmarks use it")]
    pub fn hub_on_one_core(arguments: &str) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"exec taskset -c 0 "$0" "$@" >/dev/null"#]).arg(command().get_program());
        Self::hub_with(shell, arguments)
    }

    pub fn hub_with(command: Command, arguments: &str) -> Self {
        Self::launch(command, "hub", "", arguments)
    }

    pub fn start_with(command: Command, address: &str, arguments: &str) -> Self {
        Self::launch(command, "run", address, arguments)
    }

    /// `arguments` have an `--admin` of their own, which is reached at `admin`.
    pub fn start_with_admin(admin: &str, arguments: &str) -> Self {
        Self::spawn(command(), "", admin.to_owned(), &format!("run {arguments}"))
    }

    fn launch(command: Command, verb: &str, address: &str, arguments: &str) -> Self {
        let admin = free_address();
        Self::spawn(command, address, admin.clone(), &format!("{verb} --admin {admin} {arguments}"))
    }

    fn spawn(mut command: Command, address: &str, admin: String, arguments: &str) -> Self {
        let process = Process::start(command.args(arguments.split_whitespace()));
        let mut offsetwatch = Self { process, address: address.to_owned(), admin, command };
        offsetwatch.await_ready();
        offsetwatch
    }

    pub fn kill_and_restart(&mut self) {
        self.process.kill();
        self.process = Process::start(&mut self.command);
        self.await_ready();
    }

    /// The status and the body.
    pub fn request(&self, path: &str) -> Result<(u16, String), String> {
        let request =
            ureq::get(format!("http://{}{path}", self.admin)).config().http_status_as_error(false).proxy(None);
        let mut reply = request.build().call().map_err(|error| error.to_string())?;
        Ok((reply.status().as_u16(), reply.body_mut().read_to_string().unwrap()))
    }

    pub fn get(&self, path: &str) -> String {
        let (status, body) = self.request(path).unwrap();
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    /// `what` is `positions` or `incidents`, with a query if wanted.
    pub fn list(&self, what: &str) -> Vec<Value> {
        let reply: Value = serde_json::from_str(&self.get(&format!("/api/v1/{what}"))).unwrap();
        reply[what.split('?').next().unwrap()].as_array().unwrap().clone()
    }

    pub fn coverage(&self) -> Value {
        serde_json::from_str(&self.get("/api/v1/coverage")).unwrap()
    }

    pub fn blind_spots(&self) -> Vec<Value> {
        self.coverage()["blind_spots"].as_array().unwrap().clone()
    }

    /// Waits for a position that has at least the fields of `expected`.
    #[track_caller]
    pub fn await_position(&self, expected: Value) -> Value {
        eventually(|| find(self.list("positions"), &expected))
    }

    /// A position shows the fetches of the reader before until the new one's first.
    #[track_caller]
    pub fn await_fetch_since(&self, since: Timestamp, expected: Value) {
        eventually(|| {
            let position = find(self.list("positions"), &expected)?;
            let fetched_at = position["fetched_at"].as_str().unwrap().parse().unwrap();
            ensure(since < fetched_at, || format!("there is no fetch since {since} in {position}"))
        });
    }

    #[track_caller]
    pub fn await_incident(&self, expected: Value) -> Value {
        eventually(|| find(self.list("incidents"), &expected))
    }

    #[track_caller]
    pub fn await_blind_spot(&self, expected: Value) -> Value {
        eventually(|| find(self.blind_spots(), &expected))
    }

    /// The incidents above `info`.
    pub fn alarms(&self) -> Vec<Value> {
        self.list("incidents").into_iter().filter(|incident| incident["severity"] != "info").collect()
    }

    /// These are the only incidents above `info`, and stay so for as long as a rule may hold one back.
    pub fn assert_only_alarms(&self, expected: &[&Value]) {
        self.assert_only_alarms_for(RULES_DELAY, expected);
    }

    /// Nothing is above `info`, although the thresholds of [`IMPATIENT`] pass.
    pub fn assert_stays_quiet(&self) {
        self.assert_only_alarms_for(Duration::from_secs(2) + RULES_DELAY, &[]);
        assert_eq!(self.blind_spots(), [] as [Value; 0]);
    }

    fn assert_only_alarms_for(&self, span: Duration, expected: &[&Value]) {
        let ids = |incidents: &[&Value]| BTreeSet::from_iter(incidents.iter().map(|each| each["id"].to_string()));
        throughout(span, || {
            let alarms = self.alarms();
            assert!(ids(&Vec::from_iter(&alarms)) == ids(expected), "the alarms are {:#}", Value::from(alarms));
        });
    }

    #[track_caller]
    pub fn assert_all_is_well(&self) {
        assert_eq!(self.alarms(), [] as [Value; 0]);
        assert_eq!(self.blind_spots(), [] as [Value; 0]);
    }

    /// The sum of the series called `offsetwatch_NAME` that have all of `labels`, if there are any.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let name = format!("offsetwatch_{name}");
        let text = self.get("/metrics");
        let series = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(&name));
        let matching =
            series.filter(|line| labels.iter().all(|(label, value)| line.contains(&format!("{label}=\"{value}\""))));
        matching.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|a, b| a + b)
    }

    #[track_caller]
    pub fn await_metric(&self, name: &str, labels: &[(&str, &str)], expected: Option<f64>) {
        eventually(|| {
            let value = self.metric(name, labels);
            ensure(value == expected, || format!("{name} {labels:?} is {value:?}, not {expected:?}"))
        });
    }

    fn await_ready(&mut self) {
        let is_ready =
            eventually(|| if self.process.has_exited() { Ok(false) } else { self.request("/readyz").map(|_| true) });
        assert!(is_ready, "offsetwatch did not start");
    }
}

pub fn has_fields(actual: &Value, expected: &Value) -> bool {
    match expected.as_object() {
        Some(fields) => {
            fields.iter().all(|(key, value)| actual.get(key).is_some_and(|actual| has_fields(actual, value)))
        }
        None => actual == expected,
    }
}

fn find(list: Vec<Value>, expected: &Value) -> Result<Value, String> {
    let found = list.iter().find(|actual| has_fields(actual, expected)).cloned();
    found.ok_or_else(|| format!("no {expected} in {:#}", Value::from(list)))
}
