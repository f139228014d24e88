//! What only serves watching is missing or slow at the start. Traffic flows, and it is taken up once it is there.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command_line::assert_refused;
use crate::support::certificates::Authority;
use crate::support::history::{REFUSED, StateDir, commit_through, proxy_to_coordinator};
use crate::support::http::{self, Receiver, SECRET};
use crate::support::offsetwatch::{Offsetwatch, command};
use crate::support::outcome::Saved;
use crate::support::process::Process;
use crate::support::raw::Raw;
use crate::support::relay::serve;
use crate::support::{PATIENCE, ensure, eventually, free_address, throughout};

/// A path at which nothing is yet.
fn absent() -> (TempDir, String) {
    let folder = TempDir::with_prefix("offsetwatch-").unwrap();
    let path = format!("{}/late", folder.path().display());
    (folder, path)
}

#[track_caller]
fn await_said(proxy: &Offsetwatch, reason: &str, words: &str) {
    let is_it = |spot: &Value| spot["reason"] == reason && spot["detail"].as_str().unwrap().contains(words);
    eventually(|| ensure(proxy.blind_spots().iter().any(is_it), || format!("no `{words}` in {}", proxy.coverage())));
}

#[test]
fn a_webhook_is_told_of_what_happened_before_its_file_came() {
    let ((_folder, file), receiver) = (absent(), Receiver::start(&[]));
    let proxy = proxy_to_coordinator(&format!("--set webhook.url=file:{file}"));
    await_said(&proxy, "webhook", "cannot read its file");
    let _member = commit_through(&proxy, "billing", 5);
    let _failure = commit_through(&proxy, "billing", REFUSED);
    await_said(&proxy, "webhook", "it will be tried again");

    fs::write(&file, &receiver.url).unwrap();
    assert_eq!(receiver.await_bodies(1)[0]["kind"], "commit_failed");
    assert!(!proxy.process.stderr().contains(SECRET));
}

#[test]
fn the_api_is_closed_until_there_is_a_token() {
    let (_folder, file) = absent();
    let proxy = proxy_to_coordinator(&format!("--set admin.token_file={file}"));
    commit_through(&proxy, "billing", 5);
    proxy.process.await_log("closed until it holds a token");
    let status = |token: &str| {
        let request = http::agent().get(format!("http://{}/api/v1/positions", proxy.admin));
        request.header("authorization", format!("Bearer {token}")).call().unwrap().status().as_u16()
    };
    assert_eq!((proxy.request("/").unwrap().0, status(""), status("late")), (401, 401, 401));
    fs::write(&file, "").unwrap();
    assert_eq!((proxy.request("/").unwrap().0, status(""), status("late")), (401, 401, 401));
    fs::write(&file, "late").unwrap();
    assert_eq!((proxy.request("/").unwrap().0, status(""), status("late")), (401, 401, 200));
}

#[test]
fn a_state_folder_that_opens_late_gets_what_happened_meanwhile() {
    let folder = StateDir::new();
    fs::write(folder.path(), "a file is in the way").unwrap();
    let proxy = proxy_to_coordinator(&format!("--state-dir {folder}"));
    await_said(&proxy, "state_dir", "cannot create the folder");
    let _member = commit_through(&proxy, "billing", 5);
    commit_through(&proxy, "billing", REFUSED);
    proxy.await_incident(json!({"kind": "commit_failed"}));

    fs::remove_file(folder.path()).unwrap();
    proxy.process.await_log("history is kept in");
    folder.await_written(json!({"type": "incident", "kind": "commit_failed"}));
    folder.await_written(json!({"group": "billing", "committed_offset": 5}));
}

#[test]
fn traffic_flows_while_the_state_folder_is_read_and_the_api_waits_for_it() {
    let folder = StateDir::copy_of(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1"));
    // Opening a pipe to write waits for its reader, as opening a file waits for a slow disk.
    let lock = folder.path().join("lock");
    mkfifoat(CWD, &lock, Mode::RWXU).unwrap();
    let proxy = proxy_to_coordinator(&format!("--state-dir {folder} --set history.max_age=36500d"));
    commit_through(&proxy, "shipping", 5);

    std::thread::scope(|scope| {
        let asking = scope.spawn(|| proxy.get("/api/v1/incidents"));
        proxy.get("/metrics");
        throughout(Duration::from_millis(300), || assert!(!asking.is_finished()));
        fs::File::open(&lock).unwrap();
    });
    proxy.await_incident(json!({"id": "7d82f585afc5"}));
    proxy.await_position(json!({"group": "billing", "committed_offset": 1000}));
    proxy.await_position(json!({"group": "shipping", "committed_offset": 5}));
}

#[test]
fn a_busy_admin_port_is_taken_once_it_is_free() {
    let [listen, broker, admin] = [(); 3].map(|()| free_address());
    let holder = TcpListener::bind(&admin).unwrap();
    serve(&broker, |mut stream| _ = stream.write_all(b"k"));
    let proxy = Process::start(command().args(["run", "--route", &format!("{listen}={broker}"), "--admin", &admin]));
    proxy.await_log(&format!("cannot listen on {admin} (--admin)"));
    Raw::connect(&listen, "").stream.read_exact(&mut [0]).unwrap();

    drop(holder);
    let coverage = eventually(|| http::get(&format!("http://{admin}/api/v1/coverage")));
    assert_eq!(coverage["blind_spots"][0]["reason"], "output_blocked");
}

#[test]
fn own_connections_wait_for_their_settings_and_for_the_files_that_those_name() {
    let (journal, (sender, first_bytes)) = (free_address(), std::sync::mpsc::channel());
    serve(&journal, move |mut stream| {
        let mut first = [0];
        _ = stream.read_exact(&mut first).map(|()| sender.send(first[0]));
    });
    let ((_folder, settings), (_other, ca)) = (absent(), absent());
    let proxy = proxy_to_coordinator(&format!("--command-config {settings} --set journal.bootstrap={journal}"));
    commit_through(&proxy, "billing", 5);
    await_said(&proxy, "journal", &settings);
    fs::write(&settings, format!("security.protocol=SSL\nssl.truststore.location={ca}")).unwrap();
    await_said(&proxy, "journal", &ca);
    let second = Offsetwatch::route(&free_address(), &free_address(), &format!("--command-config {settings}"));
    await_said(&second, "probe_failed", &ca);

    fs::copy(&Authority::new().ca, &ca).unwrap();
    const TLS_HANDSHAKE: u8 = 0x16;
    assert_eq!(first_bytes.recv_timeout(PATIENCE), Ok(TLS_HANDSHAKE), "it spoke without its settings");

    let malformed = Saved::new("security.protocol=TLS");
    assert_refused(&format!("run --bootstrap k:1 --command-config {malformed}"), 2, &["security.protocol"]);
}
