//! How fast `capture` reads what tcpdump took from real Kafka, beside tshark.
//! `scripts/bench capture` runs it; `docs/performance.md` has the figures. It needs root, for a network namespace.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/outside/support/mod.rs"]
mod support;
#[path = "../tests/outside/capture/tcpdump.rs"]
mod tcpdump;

use std::process::{Command, ExitCode, Stdio};

use support::kafka::Kafka;
use support::namespace::run;
use support::offsetwatch::command;
use support::port_of;
use tcpdump::Tcpdump;

const RECORDS: u64 = 500_000;
const RECORD_BYTES: u64 = 1_000;
const ROUNDS: usize = 20;
const INSIDE: &str = "OFFSETWATCH_BENCH_IN_NAMESPACE";
const LEAST_GB_A_SECOND: f64 = 1.0;
const LEAST_TIMES_TSHARK: f64 = 20.0;

fn main() -> ExitCode {
    if std::env::var_os(INSIDE).is_none() {
        let inside =
            Command::new("unshare").arg("--net").arg(std::env::current_exe().unwrap()).env(INSIDE, "1").status();
        return ExitCode::from(u8::from(!inside.unwrap().success()));
    }
    run("ip link set lo up");
    let kafka = Kafka::single("4.4.0", &[], "");
    let (topic, port, mut is_met) = (kafka.topic(1, 0), port_of(&kafka.bootstrap()), true);
    kafka.admin(&format!("produce {topic} 0 {RECORDS} {RECORD_BYTES} 16384"));
    println!(
        "| packets | file, GB | offsetwatch, GB a CPU second | tshark | times as fast | |\n|---|---|---|---|---|---|"
    );
    for (packets, link) in [("up to 64 KiB", "mtu 65536"), ("1,500 bytes", "mtu 1500 gso_max_segs 1")] {
        run(&format!("ip link set lo {link}"));
        // A buffer for all of it, since tcpdump cannot keep up.
        let dump = Tcpdump::start("-i lo -B 2000000", &port.to_string());
        run(&format!("kcat -b {} -C -t {topic} -o beginning -e -q -f %o\\n", kafka.bootstrap()));
        let file = dump.finish();
        let gigabytes = std::fs::metadata(file.to_string()).unwrap().len() as f64 / 1e9;

        let rounds = Vec::from_iter((0..ROUNDS).map(|_| {
            let (seconds, said) =
                cpu_seconds(command().args(["capture", &file.to_string(), "--ports", &port.to_string()]));
            assert!(
                said.contains(&format!("\"delivered_offset\":{RECORDS}")) && !said.contains("packet_loss"),
                "{said}"
            );
            seconds
        }));
        // The kernel counts in hundredths of a second, which is too coarse for one round.
        let own = rounds.iter().sum::<f64>() / ROUNDS as f64;
        // It prints the offset of each batch, which is what offsetwatch reads of them.
        let arguments = format!(
            "-n -r {file} -d tcp.port=={port},kafka -Y kafka.batch_crc -T fields -e kafka.offset -E occurrence=l"
        );
        let (peer, said) = cpu_seconds(Command::new("tshark").args(arguments.split(' ')));
        assert!(said.lines().any(|line| line == (RECORDS - 1).to_string()), "tshark did not decode the last record");

        let (speed, times) = (gigabytes / own, peer / own);
        let verdict = if speed >= LEAST_GB_A_SECOND && times >= LEAST_TIMES_TSHARK { "met" } else { "MISSED" };
        println!("| {packets} | {gigabytes:.2} | {speed:.2} | {:.3} | {times:.0} | {verdict} |", gigabytes / peer);
        is_met &= verdict == "met";
    }
    ExitCode::from(u8::from(!is_met))
}

/// User and system time of all its threads, and its stdout.
fn cpu_seconds(command: &mut Command) -> (f64, String) {
    let of_children = || {
        let stat = procfs::process::Process::myself().unwrap().stat().unwrap();
        (stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64
    };
    let before = of_children();
    let output = command.stderr(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{command:?}");
    (of_children() - before, String::from_utf8(output.stdout).unwrap())
}
