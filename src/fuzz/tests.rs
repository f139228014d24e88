//! The quick part of fuzzing: each target on its seeds and on seeded mutations of them, and on all past findings.
//!
//! The seeds are left in `target/fuzz/seeds`, where `scripts/fuzz` starts from them.

use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, TestRunner};
use serde_json::{Value, json};

use super::*;
use crate::capture::tests::script::{Script, pcap, pcapng};
use crate::history::Record;
use crate::history::tests::{checkpoint, incident, position, time};
use crate::wire::addresses::CARRIERS;
use crate::wire::tests::seeded;
use crate::wire::tests::spec::{Filling, Spec};
use crate::wire::{OBSERVED, shape};

const CUTS: [u8; 2] = [2, 40];

fn shake(name: &str, seeds: Vec<Vec<u8>>) {
    let target = TARGETS.iter().find(|(known, _)| *known == name).unwrap().1;
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/fuzz/seeds").join(name);
    fs::create_dir_all(&folder).unwrap();
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(folder.join(index.to_string()), seed).unwrap();
        target(seed);
    }
    seeds.iter().filter(|seed| seed.is_ascii()).flat_map(|seed| with_extremes(seed)).for_each(|input| target(&input));
    // At a place, some bytes give way to others.
    let byte = prop_oneof![0..3u8, Just(0xff), Just(0x7f), b'0'..=b'9', any::<u8>()];
    let edit = (any::<Index>(), 0..3usize, prop::collection::vec(byte, 0..3));
    let mutation = (any::<Index>(), prop::collection::vec(edit, 1..4));
    let outcome = TestRunner::new(Config { cases: 1_500, ..seeded() }).run(&mutation, |(seed, edits)| {
        let mut input = seed.get(&seeds).clone();
        for (place, removed, added) in edits {
            let at = place.index(input.len());
            input.splice(at..input.len().min(at + removed), added);
        }
        target(&input);
        Ok(())
    });
    outcome.unwrap();
}

/// `text` with each of its numbers in turn at each end of its range.
fn with_extremes(text: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let starts = (1..text.len()).filter(|at| b":,".contains(&text[at - 1]) && text[*at].is_ascii_digit());
    starts.flat_map(|at| {
        let end = at + text[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let extremes = [i64::MIN.into(), i32::MAX.into(), i64::MAX.into(), i128::from(u64::MAX)];
        extremes.map(|extreme| [&text[..at], extreme.to_string().as_bytes(), &text[end..]].concat())
    })
}

#[test]
fn what_the_fuzzer_once_found_stays_fixed() {
    let findings: Vec<_> = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/findings")).unwrap().collect();
    assert!(!findings.is_empty());
    for finding in findings.into_iter().flatten() {
        let name = finding.file_name().into_string().unwrap();
        println!("{name}");
        let (_, target) = TARGETS.iter().find(|(target, _)| name.starts_with(target)).unwrap();
        target(&fs::read(finding.path()).unwrap());
    }
}

#[test]
fn captures() {
    let mut script = Script::new();
    let mut connection = script.connect(40_001);
    script.metadata(&mut connection, 1);
    script.tell(&mut connection, 1, 100);
    script.session(&mut connection, &[(0, 100)], &[], &[]);
    script.commit(&mut connection, &[(0, 100)]);
    script.close(connection);
    let files = [pcap(&script.packets), pcap(&script.packets[5..]), pcapng(&script.packets)];
    shake("capture", files.map(|file| [&[200, 90], &file[..]].concat()).into());
}

#[test]
fn segments() {
    let seed = |seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        let segment =
            |_| [random.u8(..), random.u8(..), random.u8(..40), random.u8(..40).saturating_sub(30), random.u8(..)];
        (0..40).flat_map(segment).collect()
    };
    shake("reassembly", (0..20).map(seed).collect());
}

#[test]
fn plans() {
    let texts = [
        "billing,orders,0,100\nbilling,orders,1,200\n",
        "\u{feff}sep=;\r\nGroup;Topic;Partition;Offset\r\n\"bill;ing\";orders;0;100\r\n\r\n# note\r\n",
        "orders\t0\t100\n",
        r#"{"format":1,"cluster_id":"c","offsets":[{"group":"billing","topic":"orders","topic_id":null,"partition":0,
           "offset":100,"leader_epoch":2,"metadata":"m"}],"remove":[{"group":"g","topic":"t","partition":1}]}"#,
    ];
    shake("plan", texts.iter().flat_map(|text| [0, 1].map(|flag| [&[flag, 0], text.as_bytes()].concat())).collect());
}

#[test]
fn state_files_and_logs() {
    let mut damaged = incident("1", 0, 100, 5);
    damaged.damage.skipped = serde_json::from_str(r#"{"from":100,"to":400}"#).unwrap();
    let records =
        [checkpoint("a", 1, [position(0, 100, 1)]), Record::Incident { at: time(5), incident: damaged.into() }];
    let mut lines = Vec::new();
    records.iter().for_each(|record| record.write_line(&mut lines).unwrap());
    let lines = String::from_utf8(lines).unwrap();
    let wrappings: [fn(&str) -> String; 4] = [
        |line| format!("{line}\n"),
        |line| format!("2027-01-01T00:00:00Z stdout P {}\n2027-01-01T00:00:00Z stdout F {}\n", &line[..9], &line[9..]),
        |line| format!("{{\"log\":{},\"stream\":\"stdout\"}}\n", json!(line)),
        |line| format!("pod,\"{}\"\r\n", line.replace('"', "\"\"")),
    ];
    let texts = wrappings.map(|wrap| lines.lines().map(wrap).collect::<String>());
    shake("state", texts.iter().flat_map(|text| [6, 7].map(|cut| [&[cut, 90], text.as_bytes()].concat())).collect());
}

/// One sidecar commits 600 and leaves. The next finds no offset, skips to 1000, and says so. Both write as
/// release 0.1.0 did, and a third as today.
#[test]
fn journal_records() {
    let line = |boot: u64, sequence: u64, mut record: Value| {
        let envelope = json!({
            "format": 1, "boot": boot, "sequence": sequence, "waited_ms": 5, "interval_ms": 30_000, "is_last": false,
            "instance": format!("pod-{boot}"), "at": time(sequence as i64),
        });
        record.as_object_mut().unwrap().extend(envelope.as_object().unwrap().clone());
        assert!(crate::journal::Entry::parse(record.to_string().as_bytes()).is_ok(), "{record}");
        format!("\x01{record}\n")
    };
    let holding = |offset: i64, generation: i32, start: Value, has_ended: bool| {
        let mut position = json!(position(0, offset, generation.into()));
        for field in ["fetch_offset", "delivered_offset", "high_watermark"] {
            position[field] = json!(offset);
        }
        position["turn"] = json!({
            "began_at": time(generation.into()), "generation": generation, "start": start, "first_served": offset - 100,
            "records_end": offset, "commit": {"offset": offset, "at": time(generation.into())}, "has_ended": has_ended,
        });
        json!({"type": "checkpoint", "reason": "interval", "positions": [position]})
    };
    let mut with_runs = json!(position(0, 1200, 6));
    with_runs["runs"] = json!([{
        "id": 3, "version": 9, "began_at": time(6), "member": 3, "generations": [3, 4], "group_size": 1,
        "origin": {"stored": {"offset": 1100}}, "refusal": {"offset": 1100, "at": time(6), "count": 1},
        "epoch_end": {"epoch": 0, "end": 1050}, "stage": "served", "from": 1150, "is_reset": true, "log": [1150, 1300],
        "position": 1300, "sent": 1300, "records_end": 1300, "epoch": 1, "highest_commit": 1200,
        "commit": {"offset": 1200, "at": time(7), "epoch": 1}, "end": {"at": time(8), "how": "vanished"},
    }]);
    let lost = Record::Incident { at: time(5), incident: incident("1", 0, 600, 5).into() };
    let lines = [
        line(1, 1, holding(600, 1, json!({"stored": 500, "offset": 500}), true)),
        line(2, 2, holding(1100, 2, json!({"stored": null, "offset": 1000, "is_reset": true}), false)),
        line(2, 3, json!(lost)),
        line(2, 4, json!({"type": "coverage", "since": time(0), "blind_spots": []})),
        line(3, 9, json!({"type": "checkpoint", "reason": "progress", "positions": [with_runs]})),
    ];
    shake("journal", lines.iter().cloned().chain([lines[..2].concat(), lines.concat()]).map(Vec::from).collect());
}

/// Their seeds are made from Kafka's specifications.
mod matrix {
    use super::*;

    /// Each API that any decoder reads, in each version.
    fn versions() -> Vec<(i16, i16)> {
        let apis = OBSERVED.iter().map(|observed| observed.api).chain(CARRIERS.iter().map(|carrier| carrier.api));
        let apis = apis.chain(shape::ALL_CHECKED.iter().map(|(api, _)| api));
        let all = apis.flat_map(|api| api.versions.clone().map(|version| (api.key, version)));
        Vec::from_iter(std::collections::BTreeSet::from_iter(all.chain([(17, 0), (18, 3)])))
    }

    fn message(key: i16, version: i16, side: Side, filling: &Filling) -> Vec<u8> {
        Spec::find(key, side, version).unwrap().encode(version, filling).bytes
    }

    /// A request of a consumer, and a reply without an error.
    fn exchange((key, version): (i16, i16)) -> Vec<u8> {
        let [request, reply] = [Side::Request, Side::Reply].map(|side| {
            let paths = Spec::find(key, side, version).unwrap().encode(version, &Filling::of(1)).paths;
            let filling = paths.iter().fold(Filling::of(1), |filling, path| match path.rsplit('.').next() {
                Some("ErrorCode" | "ThrottleTimeMs") => filling.with(path, 0),
                Some("ReplicaId" | "PreferredReadReplica" | "EndOffset") => filling.with(path, -1),
                Some("MaxVersion") => filling.with(path, 99),
                _ => filling,
            });
            message(key, version, side, &filling)
        });
        let head = [key.to_be_bytes(), version.to_be_bytes()].concat();
        let id = [0, 0, 0, 1];
        [&[LACKS_SIZE][..], &head, &id, &request, TURN, &[LACKS_SIZE | FROM_BROKER | 0x10], &id, &reply, TURN].concat()
    }

    fn connections() -> Vec<Vec<u8>> {
        let classic = [(3, 9), (14, 3), (9, 7), (2, 5), (1, 11), (8, 7), (1, 11), (23, 3), (8, 7), (9, 7), (13, 3)];
        let newer = [(3, 13), (68, 1), (9, 10), (1, 18), (8, 10), (1, 18), (28, 6), (26, 5), (9, 10), (68, 1)];
        let single = versions().into_iter().map(|api| vec![api]);
        let stories = single.chain([classic.to_vec(), newer.to_vec()]);
        stories.map(|story| CUTS.into_iter().chain(story.into_iter().flat_map(exchange)).collect()).collect()
    }

    #[test]
    #[ignore = "needs Kafka 4.4 and 3.9: run scripts/test --all"]
    fn messages() {
        let seed = |(key, version): (i16, i16), side| {
            [&CUTS[..], &[key as u8, version as u8], &message(key, version, side, &Filling::of(2))].concat()
        };
        let seeds = versions().into_iter().flat_map(|api| [seed(api, Side::Request), seed(api, Side::Reply)]);
        shake("scanner", seeds.collect());
    }

    #[test]
    #[ignore = "needs Kafka 4.4 and 3.9: run scripts/test --all"]
    fn conversations() {
        ["conversation", "rewriter"].into_iter().for_each(|name| shake(name, connections()));
    }
}
