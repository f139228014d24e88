//! `capture`: on made-up packets, and on what tcpdump takes from real clients.

#[allow(dead_code, reason = "the unit tests use the rest")]
#[path = "../../src/wire/tests/encode.rs"]
mod encode;
mod matrix;
#[allow(dead_code, reason = "the unit tests use the rest")]
#[path = "../../src/capture/tests/script.rs"]
mod script;
mod tcpdump;

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use script::{Packet, START, Script, pcap, pcap_of};
use serde_json::{Value, json};

use crate::support::alarms::ranges_of;
use crate::support::history::StateDir;
use crate::support::http::{self, Receiver};
use crate::support::offsetwatch::{command, has_fields};
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;
use crate::support::scene::strict;
use crate::support::{ensure, eventually, free_address, throughout};

fn records(outcome: &Outcome, kind: &str) -> Vec<Value> {
    let records = outcome.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    records.filter(|record| record["type"] == kind).collect()
}

/// `$0` is offsetwatch.
fn shell(line: &str) -> Process {
    Process::start(Command::new("sh").args(["-c", line]).arg(command().get_program()))
}

fn capture(bytes: &[u8], flags: &str) -> Outcome {
    let file = Saved::new(bytes);
    Outcome::of(&format!("capture {file} {flags}"))
}

fn seek() -> Saved {
    Saved::new(pcap(&Script::of_a_seek(1).packets))
}

#[test]
fn a_file_gives_incidents_checkpoints_and_the_audit_by_the_packets_times() {
    let (file, folder, receiver) = (seek(), StateDir::new(), Receiver::start(&[]));
    let arguments = format!("capture {file} {} --set webhook.url={}", strict("billing"), receiver.url);
    let outcome = Outcome::of(&format!("{arguments} --state-dir {folder}"))
        .expect(0, &["from 2020-09-13T12:26:40Z to 2020-09-13T12:30:40Z: 2 connections to brokers, 1 incident,"]);
    let incident = &records(&outcome, "incident")[0];
    assert!(has_fields(incident, &json!({"severity": "warning", "damage": {"skipped": {"from": 300, "to": 700}}})));
    assert!(incident["first_seen"].as_str().unwrap().starts_with("2020-09-13T12:28:40."), "{incident}");
    let checkpoints = records(&outcome, "checkpoint");
    for (offset, minutes) in [200, 300, 800, 900].into_iter().zip(0..) {
        let first = checkpoints.iter().find(|it| it["positions"][0]["committed_offset"] == offset).unwrap();
        let at = first["at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
        assert!((0..=31).contains(&(at - START as i64 / 1_000_000 - 60 * minutes)), "{first}");
    }
    assert!(folder.files()[0].to_str().unwrap().ends_with("00000001-20200913T122640Z.jsonl"));
    assert_eq!(receiver.bodies(), [] as [Value; 0]);

    let audit = |flags: &str, status: i32| {
        let audit = Outcome::of(&format!("audit --group billing --state-dir {folder} -o json {flags}"));
        Vec::from_iter(
            ranges_of(&audit.expect(status, &[]).json()["partitions"][0])
                .into_iter()
                .map(|it| format!("{} {}", it.2, it.1)),
        )
    };
    assert_eq!(audit("", 3), ["consumed 300", "skipped 700", "consumed 900"]);
    assert_eq!(audit("--until 2020-09-13T12:28:30Z", 0), ["consumed 300"]);

    Outcome::of(&format!("{arguments} --state-dir {folder}")).expect(1, &["give it a --state-dir of its own"]);
    assert_eq!(Outcome::of(&arguments).stdout, Outcome::of(&arguments).stdout);
}

#[test]
fn the_files_of_one_capture_add_up_in_a_folder() {
    let (packets, folder) = (Script::of_a_seek(1).packets, StateDir::new());
    for part in packets.chunk_by(|a, b| (a.at < START + 100_000_000) == (b.at < START + 100_000_000)) {
        capture(&pcap(part), &format!("--state-dir {folder}")).expect(0, &[]);
    }
    let audit = Outcome::of(&format!("audit --group billing --state-dir {folder} -o json")).json();
    let expected = [(100, 300, "consumed"), (300, 700, "unwatched"), (700, 900, "consumed")];
    assert_eq!(ranges_of(&audit["partitions"][0]), expected.map(|(from, to, status)| (from, to, status.to_owned())));
}

#[test]
fn old_packets_from_a_pipe_keep_their_times() {
    let (file, flags) = (seek(), format!("--admin {} --state-dir", free_address()));
    let lines = [
        format!("\"$0\" capture {file}"),
        format!("\"$0\" capture - < {file}"),
        format!("gzip < {file} | zcat | \"$0\" capture -"),
    ];
    let [from_file, redirected, piped] = lines.map(|line| {
        let outcome = Outcome::awaiting(shell(&format!("{line} {flags} {}", StateDir::new()))).expect(0, &[]);
        Vec::from_iter(records(&outcome, "incident").iter().map(|it| json!([it["id"], it["first_seen"], it["damage"]])))
    });
    assert!(!from_file.is_empty() && from_file == redirected && from_file == piped, "{from_file:?} {piped:?}");
}

#[test]
fn a_pipe_that_falls_silent_shows_what_it_had_and_ends_on_a_signal() {
    let (mut packets, admin) = (Script::of_a_seek(1).packets, free_address());
    packets.retain(|it| it.at < START + 150_000_000);
    let mut capture = command();
    capture
        .args(["capture", "-", "--admin", &admin])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut capture = capture.spawn().unwrap();
    let mut pipe = capture.stdin.take().unwrap();
    pipe.write_all(&pcap(&packets)).unwrap();
    eventually(|| {
        let incidents = http::get(&format!("http://{admin}/api/v1/incidents"))?;
        ensure(incidents["incidents"][0]["kind"] == "position_jump", || incidents.to_string())
    });
    rustix::process::kill_process(rustix::process::Pid::from_child(&capture), rustix::process::Signal::TERM).unwrap();
    let output = capture.wait_with_output().unwrap();
    assert!(output.status.success() && String::from_utf8(output.stdout).unwrap().contains("position_jump"));
}

#[test]
fn a_verdict_needs_a_consumer_and_all_of_its_packets() {
    let (file, mut lossy) = (seek(), Script::of_a_seek(1).packets);
    Outcome::of(&format!("capture {file} --fail-on warning")).expect(0, &["Not counted (below warning)", "passed"]);
    Outcome::of(&format!("capture {file} --fail-on info")).expect(3, &["failed: 1 finding"]);
    Outcome::of(&format!("capture {file} --fail-on info --allow position_jump")).expect(0, &["passed"]);
    Outcome::of(&format!("capture {file} --fail-on info --ports 9093")).expect(1, &["no verdict", "add --ports 9092"]);
    lossy.remove(lossy.iter().position(|it| it.payload.len() > 1_000).unwrap());
    let lossy = Saved::new(pcap(&lossy));
    Outcome::of(&format!("capture {lossy} --fail-on warning"))
        .expect(1, &["packets are missing", "--allow packet_loss"]);
}

#[test]
fn what_cannot_be_read_is_named() {
    let (packets, whole) = (Script::of_a_seek(1).packets, pcap(&Script::of_a_seek(1).packets));
    let of = |bytes: &[u8]| capture(bytes, "");
    let folder = StateDir::new();
    capture(b"a,b\n", &format!("--state-dir {folder}")).expect(1, &["is no packet capture"]);
    assert!(!folder.path().exists());
    Outcome::of("capture /no/such.pcap").expect(1, &["cannot read /no/such.pcap"]);
    of(b"").expect(1, &["is empty"]);
    of(&whole[..24]).expect(0, &["no consumer was seen"]);
    of(&pcap_of(105, u32::to_le_bytes, &packets, Packet::ethernet)).expect(1, &["link type 105"]);
    of(&whole[..whole.len() - 1]).expect(0, &["ends in the middle of a packet", "position_jump"]);
    of(&[&whole[..], &[0x7f; 16]].concat()).expect(1, &["is damaged", "position_jump"]);
    capture(&whole, "--ports 9093-9099").expect(0, &["add --ports 9092"]);
}

/// `run` gives up on its stdout two seconds after its end.
#[test]
fn a_file_waits_for_a_slow_reader_of_stdout() {
    let (mut script, rounds) = (Script::new(), 3);
    let mut connection = script.connect(40_001);
    for round in 1..=rounds {
        script.commit(&mut connection, &Vec::from_iter((0..1_000).map(|partition| (partition, round))));
        script.now += 2_000_000;
    }
    script.close(connection);
    let (file, mut capture) = (Saved::new(pcap(&script.packets)), command());
    capture.args(["capture", &file.to_string(), "--set", "checkpoint.interval=1s"]);
    let mut capture = capture.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    throughout(Duration::from_secs(4), || assert!(capture.try_wait().unwrap().is_none()));
    let lines = BufReader::new(capture.stdout.take().unwrap()).lines().map(Result::unwrap);
    let written: usize = lines.map(|line| line.matches(r#""partition":"#).count()).sum();
    assert!(capture.wait().unwrap().success() && written >= 1_000 * rounds as usize, "{written}");
}

/// 200 MB of segments that all wait for one that never comes, on more connections than are followed.
#[test]
fn memory_is_bounded() {
    let mut script = Script::new();
    script.connect(40_001);
    let (syn, admin) = (script.packets[0].clone(), free_address());
    let mut capture = command();
    capture.args(["capture", "-", "--admin", &admin]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut capture = capture.spawn().unwrap();
    let mut pipe = capture.stdin.take().unwrap();
    pipe.write_all(&pcap(&[])).unwrap();
    let from = |index: u32| ([10, 1, (index >> 15) as u8, 1], 10_000 + (index & 0x7fff) as u16).into();
    for index in 0..120_000 {
        pipe.write_all(&pcap(&[Packet { from: from(index), sequence: index << 22, ..syn.clone() }])[24..]).unwrap();
    }
    let mut segment =
        pcap(&[Packet { flag: '.', acknowledged: Some(1), payload: vec![0xa5; 50_000], ..syn }]).split_off(24);
    for index in 0..4_000u32 {
        // The client's port and the sequence number.
        segment[50..52].copy_from_slice(&(50_000 + index as u16 % 100).to_be_bytes());
        segment[54..58].copy_from_slice(&(index / 100 * 60_000).to_be_bytes());
        pipe.write_all(&segment).unwrap();
    }
    let peak = procfs::process::Process::new(capture.id() as i32).unwrap().status().unwrap().vmhwm.unwrap();
    drop(pipe);
    assert!(capture.wait().unwrap().success() && peak < 250 << 10, "{peak} KiB");
}
