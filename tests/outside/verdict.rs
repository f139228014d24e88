//! `run --fail-on SEVERITY -- CMD`.

use std::io::Write;
use std::net::TcpStream;

use rustix::process::Signal;

use crate::support::kafka::KAFKA;
use crate::support::offsetwatch::command;
use crate::support::outcome::Outcome;
use crate::support::process::Process;
use crate::support::raw::START_OF_TLS;
use crate::support::{free_address, unique};

fn trial(bootstrap: &str, flags: &str, script: &str) -> Process {
    let mut command = command();
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args(["run", "--bootstrap", bootstrap]);
    Process::start(command.args(flags.split(' ')).args(["--", "sh", "-c", script]))
}

/// A team's test: it reads up to offset 999, commits `offset` and leaves.
fn consuming((topic, group): (String, String), flags: &str, offset: i64) -> Process {
    let settings = format!("bootstrap=$KAFKA_BOOTSTRAP_SERVERS topic={topic} group={group} reset=earliest");
    let mut test = trial(&KAFKA.bootstrap(), flags, &format!("exec lab/run consumer librdkafka {settings}"));
    test.await_record(0, 999);
    test.ask(&format!("commit 0 {offset}"));
    test
}

fn verdict_on(mut test: Process) -> Outcome {
    test.close();
    Outcome::awaiting(test)
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_loss_fails_the_run_unless_its_kind_is_allowed() {
    let flags = ["--fail-on warning", "--fail-on warning --allow position_jump,offset_out_of_range"];
    let [counted, allowed] = flags.map(|flags| consuming(KAFKA.overtaken_group(), flags, 1000));
    let found = verdict_on(counted).expect(3, &["CRITICAL", "300 deleted", "(100 to 400", "failed: 1 finding"]);
    assert!(found.stdout.contains("record 0 999") && !found.stdout.contains("\"format\""), "{found:?}");
    verdict_on(allowed).expect(0, &["Not counted (allowed)", "offset_out_of_range", "passed"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn strict_groups_fail_on_a_habit_at_the_very_end_and_a_good_consumer_passes() {
    let topic = KAFKA.topic(1, 1000);
    let start = |flags, offset| {
        let group = unique("group");
        KAFKA.admin(&format!("set-committed {group} {topic} 0 0"));
        consuming((topic.clone(), group), flags, offset)
    };
    let (lax, strict) = ("--fail-on warning", "--fail-on warning --strict");
    let [good, noted, caught] = [start(strict, 1000), start(lax, 999), start(strict, 999)];
    verdict_on(good).expect(0, &["passed: 0 findings", "readers on 1 partition"]);
    verdict_on(noted).expect(0, &["Not counted (below warning)", "commit_off_by_one"]);
    verdict_on(caught).expect(3, &["WARNING", "commit_off_by_one", "plus one"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn unread_traffic_beside_a_good_consumer_is_no_pass_unless_it_is_allowed() {
    let topic = KAFKA.topic(1, 1000);
    let start = |(flags, stranger): (&str, &[u8])| {
        let (group, address) = (unique("group"), free_address());
        KAFKA.admin(&format!("set-committed {group} {topic} 0 0"));
        let ports = free_address().replace("127.0.0.1:", "");
        let flags = format!("--listen {address} --broker-ports {ports} --fail-on warning{flags}");
        let test = consuming((topic.clone(), group), &flags, 1000);
        let mut client = TcpStream::connect(&address).unwrap();
        client.write_all(stranger).unwrap();
        // The broker hangs up on it, so it has been through the proxy.
        _ = std::io::Read::read(&mut client, &mut [0]);
        test
    };
    let runs = [("", &START_OF_TLS[..]), (" --allow tls,address_leak", &START_OF_TLS), ("", b"GET / HTTP/1.1\r\n\r\n")];
    let [unread, allowed, scanned] = runs.map(start);
    verdict_on(unread).expect(1, &["blind spot (tls)", "no verdict", "--allow tls,address_leak"]);
    verdict_on(allowed).expect(0, &["blind spot (tls)", "passed"]);
    verdict_on(scanned).expect(0, &["blind spot (not_kafka)", "passed"]);
}

#[test]
fn the_commands_own_failure_comes_first_and_no_consumer_is_no_pass() {
    let cases = [
        ("exit 42", 42, "the command exited with 42"),
        ("kill -KILL $$", 137, "ended by signal 9"),
        ("true", 1, "no consumer was seen: does the command take its brokers from KAFKA_BOOTSTRAP_SERVERS?"),
        (concat!("'", env!("CARGO_BIN_EXE_offsetwatch"), "' groups"), 1, "Nothing was being watched"),
    ];
    // All at once, on ports that each finds for itself.
    let runs = cases.map(|(script, status, said)| (trial(&free_address(), "--fail-on info", script), status, said));
    runs.into_iter().for_each(|(run, status, said)| _ = Outcome::awaiting(run).expect(status, &[said]));
}

#[test]
fn signals_reach_the_command_and_the_proxy_waits_for_it() {
    let script = "trap 'exit 7' TERM; trap 'exit 8' HUP; echo ready; while sleep 0.1; do :; done";
    let runs = [(Signal::TERM, 7), (Signal::HUP, 8)].map(|(signal, status)| {
        let mut run = trial(&free_address(), "--fail-on warning", script);
        run.await_line("ready");
        run.signal(signal);
        (run, status)
    });
    runs.into_iter().for_each(|(run, status)| _ = Outcome::awaiting(run).expect(status, &[]));
}

#[test]
fn mistakes_are_refused_before_the_command_runs() {
    let mistakes = [
        ("--fail-on warning", 2, "<CMD>"),
        ("-- true", 2, "--fail-on"),
        ("--fail-on error -- true", 2, "info, warning, critical"),
        ("--fail-on info --allow position_jmp -- true", 2, "position_jump"),
        ("--fail-on info --set history.state_dir=x -- true", 2, "judges one run"),
        ("--fail-on info -- ./no-such-program", 127, "cannot run `./no-such-program`"),
    ];
    for (arguments, status, said) in mistakes {
        Outcome::of(&format!("run --bootstrap {} {arguments}", free_address())).expect(status, &[said]);
    }
}
