//! Transparent mode and its firewall rules.

use crate::command_line::assert_refused;
use crate::support::namespace::run;
use crate::support::offsetwatch::command;

#[test]
fn the_rules_can_be_printed_and_bad_ports_are_refused() {
    let binary = command().get_program().display().to_string();
    let rules = run(&format!("{binary} intercept install --ports 9092,9100-9110 --exempt-uid 7 --print"));
    assert!(
        ["skuid 7 return", "dport 9092 ", "dport 9100-9110 ", "redirect to :19092"]
            .iter()
            .all(|part| rules.contains(part)),
        "{rules}"
    );
    assert_refused("intercept install --ports 19000-20000 --exempt-uid 7 --print", 2, &["--ports", "--to-port"]);
}

mod matrix {
    use std::io::{Read, Write};
    use std::net::TcpStream;
    use std::time::Duration;

    use crate::faults::{Readers, assert_kept_apart};
    use crate::out_of_range::assert_exact_damage;
    use crate::support::certificates::Authority;
    use crate::support::kafka::{Kafka, Listener, sasl_settings, with_sasl};
    use crate::support::namespace::{HOSTS, in_namespace, run};
    use crate::support::offsetwatch::Offsetwatch;
    use crate::support::outcome::Saved;
    use crate::support::raw::Raw;
    use crate::support::relay::serve;
    use crate::support::{ensure, eventually, free_address, throughout, unique};

    /// Answers each byte with `name`.
    fn serve_name(address: &str, name: u8) {
        serve(
            address,
            move |mut stream| while stream.read_exact(&mut [0]).and_then(|()| stream.write_all(&[name])).is_ok() {},
        );
    }

    fn ask(mut stream: &TcpStream) -> Option<u8> {
        let mut name = [0];
        stream.write_all(&[0]).and_then(|()| stream.read_exact(&mut name)).ok().map(|()| name[0])
    }

    fn ask_at(address: &str) -> Option<u8> {
        ask(&Raw::try_connect(address, "").ok()?.stream)
    }

    #[test]
    #[ignore = "needs Kafka and a network namespace: run scripts/test --all"]
    fn unchanged_clients_are_followed_over_ipv4_and_ipv6_and_past_kill_9() {
        in_namespace(|namespace| {
            let addresses = [format!("{}:9092", HOSTS[0]), format!("[{}]:9093", HOSTS[2])];
            let listeners = [("FOUR", &addresses[0]), ("SIX", &addresses[1])]
                .map(|(name, at)| Listener::advertising(name, "PLAINTEXT", at, at));
            let kafka = Kafka::single("4.4.0", &listeners, "");
            let (mut proxy, mut readers) = (namespace.proxy(""), Readers::of(&kafka, 2));
            namespace.redirect("9092-9093");
            for (address, client) in
                addresses.iter().flat_map(|address| ["java", "librdkafka", "franz-go"].map(|client| (address, client)))
            {
                assert_exact_damage(&kafka, &proxy, address, client, "latest");
                readers.add(client, address, unique(client));
            }
            readers.assert_carrying_on(&kafka, &[&proxy]);

            proxy.kill_and_restart();
            (0..2).for_each(|_| readers.assert_carrying_on(&kafka, &[&proxy]));
            proxy.assert_all_is_well();
        });
    }

    #[test]
    #[ignore = "needs Kafka and a network namespace: run scripts/test --all"]
    fn tls_uses_the_brokers_real_name_also_after_kill_9() {
        in_namespace(|namespace| {
            // As with a Kubernetes service, the bootstrap name has an address that is no broker's own.
            namespace.name_hosts(&[("bootstrap.test", HOSTS[0]), ("kafka-1.test", HOSTS[1])]);
            let authority = Authority::new();
            let listener = Listener::advertising("SASL", "SASL_SSL", "0.0.0.0:9093", "kafka-1.test:9093");
            let settings = authority.broker_settings(&["bootstrap.test", "kafka-1.test"]) + &sasl_settings("SASL");
            let kafka = Kafka::single("4.4.0", &[listener], &settings);
            let mut proxy = namespace.proxy(&format!("--bootstrap bootstrap.test:9093 --broker-ca {}", authority.ca));
            namespace.redirect("9093");
            let mut readers = Readers::of(&kafka, 1);
            // Neither may go back to its bootstrap address, as older versions never do.
            for client in
                ["java", "librdkafka"].map(|library| with_sasl(library, "PLAIN") + " metadata.recovery.strategy=none")
            {
                let (loss, _reader) = assert_exact_damage(&kafka, &proxy, "bootstrap.test:9093", &client, "latest");
                let advice = loss["advice"].as_str().unwrap();
                assert!(advice.contains(".test:9093") && !HOSTS.iter().any(|ip| advice.contains(ip)), "{advice}");
                readers.add(&client, "bootstrap.test:9093", unique("group"));
            }
            readers.assert_carrying_on(&kafka, &[&proxy]);

            namespace.name_hosts(&[("kafka-1.test", HOSTS[1])]);
            proxy.kill_and_restart();
            (0..2).for_each(|_| readers.assert_carrying_on(&kafka, &[&proxy]));
            proxy.assert_all_is_well();
        });
    }

    #[test]
    #[ignore = "needs Kafka and a network namespace: run scripts/test --all"]
    fn two_clusters_on_one_port_are_kept_apart() {
        in_namespace(|namespace| {
            namespace.name_hosts(&[("east.test", HOSTS[0]), ("west.test", HOSTS[1])]);
            let [east, west] = [(0, "east.test:9092"), (1, "west.test:9092")].map(|(index, name)| {
                let listener = Listener::advertising("CLIENTS", "PLAINTEXT", name, name);
                (Kafka::single("4.4.0", &[listener], &format!("cluster.id=Y2x1c3Rlci1udW1iZXI{index}AA")), name)
            });
            let proxy = namespace.proxy("");
            namespace.redirect("9092");
            assert_kept_apart(&proxy, [(&east.0, east.1), (&west.0, west.1)]);
        });
    }

    #[test]
    #[ignore = "needs a network namespace: run scripts/test --all"]
    fn install_and_remove_can_be_repeated_and_leave_the_rest_alone() {
        in_namespace(|namespace| {
            let broker = format!("{}:9092", HOSTS[0]);
            serve_name(&broker, b'a');
            run("nft add table inet other");
            let proxy = namespace.proxy("");
            let early = TcpStream::connect(&broker).unwrap();
            let is_listed = |report: &str, stream: &TcpStream| {
                report.contains(&format!("{} -> {broker}", stream.local_addr().unwrap()))
            };

            assert!(is_listed(&namespace.redirect("9092"), &early));
            let (rules, redirected) = (run("nft list ruleset"), TcpStream::connect(&broker).unwrap());
            assert_eq!(ask(&redirected), Some(b'a'));
            let report = namespace.redirect("9092");
            assert!(is_listed(&report, &early) && report.contains("1 connection(s)"), "{report}");
            assert_eq!((run("nft list ruleset"), ask(&early), ask(&redirected)), (rules, Some(b'a'), Some(b'a')));

            (0..2).for_each(|_| _ = namespace.intercept("remove"));
            assert_eq!(
                (run("nft list tables").trim(), ask_at(&broker), ask(&early)),
                ("table inet other", Some(b'a'), Some(b'a'))
            );
            assert_eq!(proxy.metric("connections_total", &[]), Some(1.0));
        });
    }

    #[test]
    #[ignore = "needs a network namespace: run scripts/test --all"]
    fn the_rules_that_are_installed_are_those_that_nft_makes_of_the_printed_ones() {
        in_namespace(|namespace| {
            let install = "install --ports 9092,9100-9110 --exempt-uid 7";
            let script = Saved::new(namespace.intercept(&format!("{install} --print")));
            run(&format!("nft -f {script}"));
            let printed = run("nft list ruleset");
            namespace.intercept("remove");
            assert_eq!(run("nft list ruleset"), "");
            namespace.intercept(install);
            assert_eq!(run("nft list ruleset"), printed);
        });
    }

    #[test]
    #[ignore = "needs a network namespace: run scripts/test --all"]
    fn connections_that_were_not_redirected_or_would_loop_are_refused() {
        in_namespace(|namespace| {
            let broker = format!("{}:9092", HOSTS[0]);
            serve_name(&broker, b'a');
            let proxy = namespace.proxy("");
            assert_eq!(ask_at(&proxy.address), None);
            namespace.intercept("install --ports 9092 --exempt-uid 4242");
            assert_eq!([&proxy.address, "[::1]:19092", &broker].map(ask_at), [None; 3]);

            ["it was not redirected", "would loop; --exempt-uid"]
                .into_iter()
                .for_each(|cause| proxy.process.await_log(cause));
            // Besides these, the proxy makes a few to see whether the broker is down. They must not loop either.
            throughout(Duration::from_millis(500), || {
                let [all, refused] =
                    ["connections_total", "connections_refused_total"].map(|name| proxy.metric(name, &[]).unwrap());
                assert!((5.0..=12.0).contains(&all) && refused >= 4.0, "{refused} of {all} were refused");
            });
        });
    }

    #[test]
    #[ignore = "needs a network namespace: run scripts/test --all"]
    fn a_broker_name_that_moves_is_followed() {
        in_namespace(|namespace| {
            (0..2).for_each(|index| serve_name(&format!("{}:9092", HOSTS[index]), index as u8));
            let proxies = [
                Offsetwatch::route(&free_address(), "kafka.test:9092", ""),
                Offsetwatch::gateway("kafka.test:9092", ""),
            ];
            for index in [0, 1] {
                namespace.name_hosts(&[("kafka.test", HOSTS[index])]);
                assert_eq!(proxies.each_ref().map(|proxy| ask_at(&proxy.address)), [Some(index as u8); 2]);
            }
        });
    }

    #[test]
    #[ignore = "needs Kafka and a network namespace: run scripts/test --all"]
    fn brokers_that_share_an_address_under_tls_are_refused() {
        in_namespace(|namespace| {
            let names = ["kafka-1.test", "kafka-2.test", "kafka-3.test"];
            namespace
                .name_hosts(&[names.map(|name| (name, HOSTS[1])).as_slice(), &[("bootstrap.test", HOSTS[0])]].concat());
            let authority = Authority::new();
            let mut listener = Listener::direct("TLS", "SSL", 3);
            listener
                .addresses
                .iter_mut()
                .zip(names)
                .for_each(|((_, advertised), name)| *advertised = format!("{name}:9093"));
            listener.addresses[0].0 = "0.0.0.0:9093".to_owned();
            let _kafka = Kafka::three(&[listener], &authority.broker_settings(&["*.test", "bootstrap.test"]));
            let proxy = namespace.proxy(&format!("--bootstrap bootstrap.test:9093 --broker-ca {}", authority.ca));
            namespace.redirect("9093");

            let mut client = Raw::connect("bootstrap.test:9093", "app");
            eventually(|| ensure(client.metadata().brokers.len() == 3, || "a broker is missing".into()));
            assert_eq!(ask_at("kafka-2.test:9093"), None);
            proxy.process.await_log("told apart by SNI, which needs gateway mode");
        });
    }
}
