//! Past a limit, traffic flows and the loss of sight shows, or the refusal is quick. `scripts/soak floods` goes further.

use std::io::{ErrorKind, Read, Write};

use serde_json::json;

use crate::support::offsetwatch::{Offsetwatch, command, command_after};
use crate::support::raw::Raw;
use crate::support::relay::serve;
use crate::support::{eventually, floods, free_address};

#[test]
fn connections_beyond_the_limit_are_reset_and_leave_descriptors_for_the_probes() {
    let broker = free_address();
    serve(&broker, |stream| _ = std::io::copy(&mut &stream, &mut &stream));
    let echo = |client: &mut Raw| client.stream.write_all(&[0]).and_then(|()| client.stream.read_exact(&mut [0]));
    // Of 600 descriptors, 256 are kept back and the gateway listens on 5.
    let cases = [(command(), "--set proxy.max_connections=3", 3), (command_after("ulimit -n 600"), "", 169)];
    for (command, more, limit) in cases {
        let proxy = Offsetwatch::gateway_with(command, &broker, more);
        let connect = || Raw::try_connect(&proxy.address, "").and_then(|mut client| echo(&mut client).map(|()| client));
        let mut clients: Vec<Raw> = (0..limit).map(|_| connect().unwrap()).collect();
        for _ in 0..300 {
            let refusal = connect().err().map(|error| error.kind());
            assert!(matches!(refusal, Some(ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)), "{refusal:?}");
        }
        proxy.process.await_log(&format!("{limit} are open"));
        proxy.await_blind_spot(json!({"reason": "limit", "count": 300}));
        proxy.await_metric("connections_refused_total", &[], Some(300.0));

        clients.pop();
        clients.iter_mut().for_each(|client| echo(client).unwrap());
        eventually(|| connect().map_err(|error| error.to_string()));
    }
}

#[test]
fn connections_that_come_and_go_leave_nothing_behind() {
    let (proxy, memory) = floods::connections(5_000);
    assert!(floods::is_flat(&memory), "{memory:?}");
    proxy.await_metric("connections", &[], Some(0.0));
}

#[test]
fn groups_beyond_the_limit_push_out_the_idlest_and_no_open_incident() {
    let (proxy, _) = floods::groups(1_500, 1);
    proxy.await_blind_spot(json!({"reason": "limit"}));
    let listed = |group: &str| proxy.list(&format!("positions?group={group}")).len();
    assert_eq!((listed("g0"), listed("g1499")), (0, 1));
    assert!((900..=1_000).contains(&proxy.list("positions?topic=t0").len()));
}
