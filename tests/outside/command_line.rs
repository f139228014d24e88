//! Mistakes at the start get one clear line and the right exit status.

use std::net::TcpListener;

use serde_json::Value;

use crate::support::offsetwatch::{Offsetwatch, command};
use crate::support::process::Process;
use crate::support::{free_address, free_ports};

/// Gives the message.
#[track_caller]
pub fn assert_refused(arguments: &str, status: i32, named: &[&str]) -> String {
    let mut process = Process::start(command().args(arguments.split_whitespace()));
    assert_eq!(process.await_exit().code(), Some(status), "{arguments}");
    let message = process.stderr();
    assert!(message.lines().count() == 1 && named.iter().all(|name| message.contains(name)), "{arguments}: {message}");
    message
}

#[test]
fn bad_settings_are_named() {
    assert_refused("run", 2, &["--bootstrap", "--route"]);
    assert_refused("run --set proxy.routes=1=a:1 --set proxy.routes=2=b:1", 2, &["proxy.routes is given twice"]);
    assert_refused("hub --bootstrap a:1 --set hub.bootstrap=b:1", 2, &["twice, by --set and by --bootstrap"]);
    assert_refused("run --bootstrap kafka", 2, &["--bootstrap", "`kafka` is not HOST:PORT"]);
    assert_refused("run --bootstrap k:1 --route 2=k:1", 2, &["different modes"]);
    assert_refused("run --route 2=k:1 --advertise proxy", 2, &["--advertise", "only for gateway mode"]);
    assert_refused("run --bootstrap k:1 --set detect.los_open_for=1h", 2, &["detect.los_open_for", "unknown key"]);
    assert_refused("run --bootstrap k:1 --config /no/such.toml", 2, &["/no/such.toml"]);
}

#[test]
fn a_busy_port_is_named() {
    let (busy, free, admin) = (free_ports(1), free_address(), free_address());
    let _holder = TcpListener::bind(("127.0.0.1", busy)).unwrap();
    let address = format!("127.0.0.1:{busy}");
    for (flag, arguments) in [
        ("--listen", format!("--bootstrap k:1 --admin {admin} --listen {busy}")),
        ("--broker-ports", format!("--bootstrap k:1 --admin {admin} --listen {free} --broker-ports {busy}-{busy}")),
        ("--route", format!("--route {busy}=k:1 --admin {admin}")),
        ("--admin", format!("--bootstrap {free} --admin {address} --fail-on warning -- true")),
    ] {
        assert_refused(&format!("run {arguments}"), 1, &[flag, &address, "in use"]);
    }
    assert_refused(&format!("hub --bootstrap {free} --admin {address}"), 1, &["--admin", &address, "in use"]);
}

#[test]
fn a_busy_port_among_the_default_broker_ports_is_left_out() {
    let listen = free_ports(257);
    let _holder = TcpListener::bind(("127.0.0.1", listen + 200)).unwrap();
    let proxy = Offsetwatch::start("", &format!("--bootstrap k:1 --listen {listen} --instance pod-1"));
    proxy.process.await_log(&format!("1 broker port(s) are busy and left out, from {}", listen + 200));
    assert_eq!(serde_json::from_str::<Value>(&proxy.get("/api/v1/coverage")).unwrap()["instance"], "pod-1");
}
