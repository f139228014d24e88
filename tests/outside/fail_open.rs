//! A transparent proxy that owns its firewall rule: clients go on without it, unless it adds TLS.

use crate::command_line::assert_refused;

#[test]
fn settings_that_would_redirect_to_nowhere_are_refused() {
    for (arguments, named) in [
        ("--bootstrap k:1 --intercept-ports 9092", "needs --transparent"),
        ("--transparent --intercept-ports 9092,19000-20000", "must not include the port of --listen"),
        ("--transparent --intercept-ports 9094-9092", "`9094-9092`"),
        ("--transparent --intercept-ports 9092 --listen 192.0.2.1:19092", "127.0.0.1"),
        ("--transparent --intercept-ports 9092 --listen 0", "fixed port"),
        ("--transparent --intercept-ports 9092 --run-as 0", "--run-as"),
        ("--transparent --intercept-ports 9092 --run-as 4294967295", "--run-as"),
        ("--transparent --run-as 7", "only for --intercept-ports"),
    ] {
        assert_refused(&format!("run {arguments}"), 2, &[named]);
    }
}

mod matrix {
    use std::collections::BTreeSet;
    use std::io::{ErrorKind, Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::process::ExitStatusExt;
    use std::sync::{Arc, Mutex};
    use std::time::Duration;

    use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
    use serde_json::json;

    use crate::faults::Readers;
    use crate::out_of_range::assert_exact_damage;
    use crate::outage::assert_refused_only_while_down;
    use crate::support::certificates::Authority;
    use crate::support::history::StateDir;
    use crate::support::http::Receiver;
    use crate::support::journal::Journal;
    use crate::support::kafka::{Kafka, Listener, consumer};
    use crate::support::namespace::{HOSTS, Namespace, PROXY_UID, in_namespace, run};
    use crate::support::offsetwatch::Offsetwatch;
    use crate::support::outcome::Outcome;
    use crate::support::process::Process;
    use crate::support::raw::Raw;
    use crate::support::relay::serve;
    use crate::support::{ensure, eventually, free_address, port_of, throughout, unique};

    const NET_ADMIN: &str = "+net_admin";
    const BROKERS: [&str; 2] = ["192.0.2.1:9092", "[2001:db8::1]:9093"];
    const CLIENTS: [&str; 3] = ["java", "librdkafka", "franz-go"];
    /// The promise. The kernel's timer keeps it, so a slow machine only makes a test look later.
    const GIVES_WAY_WITHIN: Duration = Duration::from_secs(5);

    /// Stand-ins that tell each client the port from which it came.
    fn serve_brokers() {
        for broker in BROKERS {
            serve(broker, |mut stream| {
                _ = stream.peer_addr().and_then(|peer| stream.write_all(&peer.port().to_be_bytes()));
                _ = std::io::copy(&mut stream, &mut std::io::sink());
            });
        }
    }

    /// A connection, and whether it reached the broker itself.
    fn connect(broker: &str) -> (TcpStream, bool) {
        let (mut stream, mut port) = (Raw::connect(broker, "").stream, [0; 2]);
        stream.read_exact(&mut port).unwrap();
        let is_direct = stream.local_addr().unwrap().port() == u16::from_be_bytes(port);
        (stream, is_direct)
    }

    fn are_direct() -> [bool; 2] {
        BROKERS.map(|broker| connect(broker).1)
    }

    fn freeze(proxy: &Offsetwatch) {
        proxy.process.signal(Signal::STOP);
        throughout(GIVES_WAY_WITHIN, || {});
    }

    fn await_blindness(proxy: &Offsetwatch, is_going_on: bool) {
        eventually(|| {
            let blindness = proxy.coverage()["blindness"].take();
            let has_it = blindness.as_array().unwrap().iter().any(|it| it["reason"] == "direct");
            ensure(has_it == is_going_on, || format!("the blindness is {blindness}"))
        });
    }

    fn fail_to_start(namespace: &Namespace, capabilities: &str, more: &str) -> Outcome {
        let arguments = format!("run --transparent --intercept-ports 9092 --admin {} {more}", free_address());
        Outcome::awaiting(Process::start(namespace.command_with(capabilities).args(arguments.split_whitespace())))
    }

    /// Takes all memory that the process has not got yet, and has it ask for more.
    fn run_out_of_memory(proxy: &mut Offsetwatch) {
        let (pid, none) = (Pid::from_raw(proxy.process.pid() as i32), Rlimit { current: Some(0), maximum: Some(0) });
        [Resource::Core, Resource::As].into_iter().for_each(|resource| _ = prlimit(pid, resource, none).unwrap());
        let mut open = Vec::new();
        eventually(|| {
            open.extend(
                (0..20).filter(|_| open.len() < 400).flat_map(|_| TcpStream::connect(BROKERS[0])).collect::<Vec<_>>(),
            );
            ensure(proxy.process.has_exited(), || "it has memory left".into())
        });
        assert!(proxy.process.await_exit().signal().is_some());
    }

    #[test]
    #[ignore = "needs a network namespace: run scripts/test --all"]
    fn however_the_process_ends_its_rule_goes_and_idle_clients_are_told() {
        in_namespace(|namespace| {
            serve_brokers();
            run("nft add table inet other");
            let ends: [fn(&mut Offsetwatch); 3] = [|proxy| proxy.process.kill(), Offsetwatch::stop, run_out_of_memory];
            for end in ends {
                let mut proxy = namespace.intercepting_proxy(NET_ADMIN, "9092-9093", "--set proxy.drain_timeout=10ms");
                let open = Vec::from_iter(BROKERS.iter().cycle().take(20).map(|broker| connect(broker)));
                assert_eq!(proxy.metric("connections_total", &[]), Some(20.0));
                proxy.assert_all_is_well();

                end(&mut proxy);
                assert_eq!((run("nft list tables").trim(), are_direct()), ("table inet other", [true; 2]));
                // A client that waits for a reply sends nothing, so only the proxy's reset can wake it.
                for (mut stream, is_direct) in open {
                    assert_eq!(
                        (is_direct, stream.read(&mut [0]).unwrap_err().kind()),
                        (false, ErrorKind::ConnectionReset)
                    );
                }
            }
        });
    }

    #[test]
    #[ignore = "needs a network namespace: run scripts/test --all"]
    fn no_thread_keeps_a_privilege_and_no_user_is_exempt() {
        in_namespace(|namespace| {
            serve_brokers();
            let as_user = ("+net_admin,+setuid,+setgid", format!("--run-as {PROXY_UID}"), PROXY_UID);
            for (capabilities, more, uid) in [(NET_ADMIN, String::new(), 0), as_user] {
                let proxy = namespace.intercepting_proxy(capabilities, "9092,9093", &more);
                let process = procfs::process::Process::new(proxy.process.pid() as i32).unwrap();
                // The thread that installed the rule has returned, and the kernel may list it for a moment more.
                eventually(|| {
                    let threads = process.tasks().unwrap().filter_map(|thread| thread.ok()?.status().ok());
                    let rights = BTreeSet::from_iter(threads.map(|it| {
                        ([it.ruid, it.euid, it.suid, it.rgid, it.egid, it.sgid], it.capprm, it.capeff, it.nonewprivs)
                    }));
                    ensure(rights == [([uid; 6], 0, 0, Some(1))].into(), || format!("the threads have {rights:?}"))
                });
                // User ids belong to a thread, so this one alone becomes the proxy's user.
                let as_same_user = std::thread::spawn(move || {
                    rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(uid)).unwrap();
                    are_direct()
                });
                assert_eq!([as_same_user.join().unwrap(), are_direct()], [[false; 2]; 2]);
                proxy.assert_all_is_well();
            }
        });
    }

    #[test]
    #[ignore = "needs a network namespace: run scripts/test --all"]
    fn a_frozen_proxy_gives_way_and_then_counts_what_went_around_it() {
        in_namespace(|namespace| {
            serve_brokers();
            let proxy = namespace.intercepting_proxy(NET_ADMIN, "9092-9093", "");
            // The heartbeat outlasts its first note.
            throughout(GIVES_WAY_WITHIN, || assert_eq!(are_direct(), [false; 2]));
            let _through = BROKERS.map(connect);
            freeze(&proxy);
            let [first, second] = BROKERS.map(connect);
            assert!(first.1 && second.1);

            proxy.process.signal(Signal::CONT);
            proxy.await_metric("unobserved_total", &[("reason", "direct")], Some(2.0));
            let details =
                Vec::from_iter(proxy.blind_spots().into_iter().map(|mut spot| spot["detail"].take().to_string()));
            assert!(BROKERS.iter().all(|broker| details.iter().any(|it| it.contains(broker))), "{details:?}");
            await_blindness(&proxy, true);
            assert_eq!(are_direct(), [false; 2]);
            drop((first, second));
            await_blindness(&proxy, false);
            assert_eq!(proxy.metric("unobserved_total", &[("reason", "direct")]), Some(2.0));
        });
    }

    #[test]
    #[ignore = "needs a network namespace: run scripts/test --all"]
    fn a_broker_that_is_down_is_refused_for() {
        in_namespace(|namespace| {
            let proxy = namespace.intercepting_proxy(NET_ADMIN, "9092-9093", "");
            BROKERS.into_iter().for_each(|broker| assert_refused_only_while_down(&proxy, broker, broker));
        });
    }

    #[test]
    #[ignore = "needs a network namespace: run scripts/test --all"]
    fn a_full_proxy_gives_way_too() {
        in_namespace(|namespace| {
            serve_brokers();
            let proxy = namespace.intercepting_proxy(NET_ADMIN, "9092-9093", "--set proxy.max_connections=1");
            let (only, _) = connect(BROKERS[0]);
            throughout(GIVES_WAY_WITHIN, || {});
            let (_next, is_direct) = connect(BROKERS[0]);
            assert!(is_direct);
            proxy.await_blind_spot(json!({"reason": "limit"}));
            drop(only);
            await_blindness(&proxy, true);
            assert!(!connect(BROKERS[1]).1);
        });
    }

    #[test]
    #[ignore = "needs a network namespace: run scripts/test --all"]
    fn where_the_proxy_adds_tls_no_plaintext_ever_goes_out() {
        in_namespace(|namespace| {
            const TLS_HANDSHAKE: u8 = 0x16;
            let first_bytes = Arc::new(Mutex::new(Vec::new()));
            for broker in BROKERS {
                let first_bytes = first_bytes.clone();
                serve(broker, move |mut stream| {
                    let mut first = [0];
                    _ = stream.read_exact(&mut first).map(|()| first_bytes.lock().unwrap().push(first[0]));
                });
            }
            let send =
                || BROKERS.map(|to| TcpStream::connect(to).and_then(|mut it| it.write_all(b"\0secret").map(|()| it)));
            let are_refused =
                || send().iter().all(|it| it.as_ref().is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused));
            let authority = Authority::new();
            let tls = format!(
                "--bootstrap {} --broker-ca {} --set proxy.drain_timeout=10ms",
                BROKERS.join(","),
                authority.ca
            );

            let mut proxy = namespace.intercepting_proxy(NET_ADMIN, "9092-9093", &tls);
            proxy.process.await_log("stays closed");
            fail_to_start(namespace, NET_ADMIN, "--listen 19093").expect(1, &["another offsetwatch"]);
            freeze(&proxy);
            let _waiting = send();
            proxy.process.signal(Signal::CONT);
            eventually(|| ensure(first_bytes.lock().unwrap().len() >= 2, || "the brokers have had nothing".into()));
            proxy.process.kill();
            throughout(GIVES_WAY_WITHIN, || assert!(are_refused()));
            proxy.kill_and_restart();
            proxy.stop();
            assert!(are_refused());
            fail_to_start(namespace, NET_ADMIN, "--broker-ca /no/such").expect(2, &["/no/such"]);
            assert!(are_refused());
            assert!(first_bytes.lock().unwrap().iter().all(|first| *first == TLS_HANDSHAKE), "{first_bytes:?}");

            proxy.kill_and_restart();
            namespace.intercept("remove");
            assert_eq!(run("nft list ruleset"), "");
            let spot = proxy.await_blind_spot(json!({"reason": "direct"}));
            assert!(spot["detail"].as_str().unwrap().contains("has been removed"), "{spot}");
        });
    }

    #[test]
    #[ignore = "needs a network namespace: run scripts/test --all"]
    fn a_start_that_fails_says_why_and_leaves_the_rules_alone() {
        in_namespace(|namespace| {
            serve_brokers();
            namespace.redirect("9092-9093");
            let (before, taken) = (run("nft list ruleset"), TcpListener::bind("127.0.0.1:19092").unwrap());
            fail_to_start(namespace, "+setuid", "").expect(1, &["CAP_NET_ADMIN"]);
            fail_to_start(namespace, NET_ADMIN, "--run-as 7").expect(1, &["--run-as", "CAP_SETUID"]);
            fail_to_start(namespace, NET_ADMIN, "").expect(1, &["cannot listen"]);
            assert_eq!(run("nft list ruleset"), before);

            drop(taken);
            let mut proxy = namespace.intercepting_proxy(NET_ADMIN, "9092-9093", "");
            let mut remove = namespace.command_with(NET_ADMIN);
            Outcome::awaiting(Process::start(remove.args(["intercept", "remove"])))
                .expect(1, &["a running offsetwatch"]);
            assert_eq!(are_direct(), [false; 2]);
            proxy.process.kill();
            assert_eq!(run("nft list ruleset"), "");
        });
    }

    #[test]
    #[ignore = "needs a network namespace: run scripts/test --all"]
    fn a_webhook_on_a_brokers_port_is_not_redirected() {
        in_namespace(|namespace| {
            let receiver = Receiver::start(&[]);
            let port = port_of(receiver.url.split('/').nth(2).unwrap()).to_string();
            let more = format!("--set proxy.observe=false {}", crate::blindness::telling(&receiver.url));
            let proxy = namespace.intercepting_proxy(NET_ADMIN, &port, &more);
            receiver.await_bodies(1);
            assert_eq!(proxy.metric("connections_total", &[]), Some(0.0));
        });
    }

    fn kafka() -> Kafka {
        Kafka::single("4.4.0", &[Listener::advertising("CLIENTS", "PLAINTEXT", BROKERS[0], BROKERS[0])], "")
    }

    fn groups_of(readers: &Readers) -> Vec<String> {
        readers.all.iter().map(|(group, _)| group.clone()).collect()
    }

    fn next_reader(client: &str, topic: &str, group: &str) -> Process {
        consumer(client, BROKERS[0], topic, &format!("group={group} client={group} commit=auto"))
    }

    /// A count would not tell, since a client may open a connection at any time, as franz-go does for metadata.
    fn assert_own_connections_are_direct(proxy: &Offsetwatch) {
        let ports = |filter: &str, column: usize| {
            let listed = run(&format!("ss --tcp --numeric --processes --no-header {filter}"));
            let own = listed.lines().filter(|line| line.contains(&format!("pid={},", proxy.process.pid())));
            Vec::from_iter(own.map(|line| port_of(line.split_whitespace().nth(column).unwrap())))
        };
        let (dialled_from, accepted_from) = (ports(&format!("dst {}", BROKERS[0]), 3), ports("sport 19092", 4));
        assert!(!dialled_from.is_empty() && dialled_from.iter().all(|port| !accepted_from.contains(port)));
    }

    fn await_commits(kafka: &Kafka, readers: &Readers, offset: i64) {
        for (group, _) in &readers.all {
            eventually(|| ensure(kafka.committed(group, &readers.topic, 0) == Some(offset), || group.clone()));
        }
    }

    #[test]
    #[ignore = "needs Kafka and a network namespace: run scripts/test --all"]
    fn after_kill_9_clients_go_on_direct_and_what_they_read_so_is_unwatched() {
        in_namespace(|namespace| {
            let (kafka, folder) = (kafka(), StateDir::new());
            let (journal, mut readers) = (Journal::new(&kafka), Readers::of(&kafka, 1));
            let more = format!(
                "--state-dir {folder} --set checkpoint.interval=100ms --set probe.interval=500ms \
                 --set journal.bootstrap={} --set journal.topic={}",
                BROKERS[0], journal.topic
            );
            let mut proxy = namespace.intercepting_proxy(NET_ADMIN, "9092", &more);
            proxy.await_journal("current");
            assert_eq!(proxy.metric("connections_total", &[]), Some(0.0));
            CLIENTS.into_iter().for_each(|client| readers.add(client, BROKERS[0], unique(client)));
            readers.assert_carrying_on(&kafka, &[&proxy]);
            let (groups, topic) = (groups_of(&readers), readers.topic.clone());
            groups.iter().for_each(|group| folder.await_written(json!({"group": group, "committed_offset": 20})));
            proxy.assert_all_is_well();

            proxy.process.kill();
            readers.assert_carrying_on_unseen(&kafka);
            await_commits(&kafka, &readers, 40);

            proxy.kill_and_restart();
            await_blindness(&proxy, true);
            readers.assert_carrying_on_unseen(&kafka);
            for group in &groups {
                proxy.await_ranges(group, &topic, &[(0, 20, "consumed"), (20, 60, "unwatched")]);
            }
            assert_own_connections_are_direct(&proxy);
            // Those that do pass the proxy meanwhile are watched as ever.
            let losses = CLIENTS
                .map(|client| json!({"id": assert_exact_damage(&kafka, &proxy, BROKERS[0], client, "latest").0["id"]}));

            readers.all.iter_mut().for_each(|(_, reader)| reader.close());
            await_blindness(&proxy, false);
            kafka.produce(&topic, 0, 20);
            let _next =
                Vec::from_iter(CLIENTS.iter().zip(&groups).map(|(client, group)| next_reader(client, &topic, group)));
            for group in &groups {
                proxy.await_ranges(group, &topic, &[(0, 20, "consumed"), (20, 60, "unwatched"), (60, 80, "consumed")]);
            }
            proxy.assert_alarms(losses);
        });
    }

    #[test]
    #[ignore = "needs Kafka and a network namespace: run scripts/test --all"]
    fn a_kill_in_the_midst_of_traffic_loses_no_record() {
        in_namespace(|namespace| {
            let kafka = kafka();
            let (mut proxy, mut readers) =
                (namespace.intercepting_proxy(NET_ADMIN, "9092", ""), Readers::of(&kafka, 2));
            for client in CLIENTS.into_iter().chain(["java protocol=consumer", "librdkafka protocol=consumer"]) {
                readers.add(client, BROKERS[0], unique("group"));
            }
            let mut producer = Process::lab(&format!("producer bootstrap={} topic={}", BROKERS[0], readers.topic));
            readers.assert_carrying_on(&kafka, &[&proxy]);
            let topic = readers.topic.clone();
            let await_more = || {
                let end = kafka.end(&topic, 0) + 50;
                eventually(|| ensure(kafka.end(&topic, 0) >= end, || "the producer is stuck".into()));
            };
            readers.keep_busy_during(&mut producer, || {
                await_more();
                proxy.process.kill();
                await_more();
            });
            readers.assert_carrying_on_unseen(&kafka);
        });
    }

    #[derive(Clone, Copy, PartialEq)]
    enum Those {
        ForFetches,
        Others,
        All,
    }

    /// As if they had timed out. The connection on which `reader` has been sent the most is the one for its fetches.
    fn reset_connections(reader: &Process, those: Those) {
        let listed = run(&format!("ss --tcp --numeric --info --processes --oneline --no-header dst {}", HOSTS[0]));
        let own = listed.lines().filter(|line| line.contains(&format!("pid={},", reader.pid())));
        let mut connections = Vec::from_iter(own.map(|line| {
            let words = Vec::from_iter(line.split_whitespace());
            (words.iter().find_map(|word| word.strip_prefix("bytes_received:")?.parse::<u64>().ok()), port_of(words[3]))
        }));
        connections.sort();
        let is_chosen = |rank: usize| those == Those::All || (rank == 0) == (those == Those::ForFetches);
        for (_, (_, port)) in connections.iter().rev().enumerate().filter(|(rank, _)| is_chosen(*rank)) {
            run(&format!("ss --tcp --kill sport {port} dst {}", HOSTS[0]));
        }
    }

    #[test]
    #[ignore = "needs Kafka and a network namespace: run scripts/test --all"]
    fn readers_that_a_freeze_leaves_partly_or_wholly_direct_raise_no_alarm() {
        in_namespace(|namespace| {
            let (kafka, more) = (kafka(), "--set probe.interval=500ms");
            let (proxy, mut readers) = (namespace.intercepting_proxy(NET_ADMIN, "9092", more), Readers::of(&kafka, 1));
            let cases = [
                ("librdkafka", Those::ForFetches),
                ("franz-go", Those::ForFetches),
                ("librdkafka", Those::Others),
                ("franz-go", Those::Others),
                // To the proxy, its session will seem to have timed out.
                ("java session.timeout.ms=9000 heartbeat.interval.ms=500", Those::All),
            ];
            cases.iter().for_each(|(client, _)| readers.add(client, BROKERS[0], unique("group")));
            let (groups, topic) = (groups_of(&readers), readers.topic.clone());
            let await_commits_of = |offset: i64| {
                groups
                    .iter()
                    .for_each(|group| _ = proxy.await_position(json!({"group": group, "committed_offset": offset})));
            };
            // Large enough to tell the connections for fetches from the others.
            kafka.admin(&format!("produce {topic} 0 20 10000"));
            await_commits_of(20);

            freeze(&proxy);
            readers.all.iter().zip(cases).for_each(|((_, reader), (_, those))| reset_connections(reader, those));
            throughout(GIVES_WAY_WITHIN, || {});
            kafka.produce(&topic, 0, 20);
            let fetching_direct = readers.all.iter_mut().zip(cases).filter(|(_, (_, those))| *those != Those::Others);
            fetching_direct.for_each(|((_, reader), _)| reader.await_record(0, 20));

            proxy.process.signal(Signal::CONT);
            await_blindness(&proxy, true);
            await_commits_of(40);
            kafka.produce(&topic, 0, 20);
            await_commits_of(60);
            for ((group, reader), (_, those)) in readers.all.iter_mut().zip(cases) {
                assert_eq!(reader.records(0), Vec::from_iter(0..60), "{group}");
                if those != Those::Others {
                    proxy.await_ranges(group, &topic, &[(0, 20, "consumed"), (20, 60, "unwatched")]);
                }
                reader.close();
            }

            kafka.produce(&topic, 0, 20);
            let _next = Vec::from_iter(groups.iter().map(|group| next_reader("librdkafka", &topic, group)));
            await_commits_of(80);
            proxy.assert_alarms([]);
            for ranges in groups.iter().map(|group| proxy.ranges(group, &topic, 0)) {
                assert!(ranges.iter().all(|(.., status)| status == "consumed" || status == "unwatched"), "{ranges:?}");
            }
        });
    }
}
