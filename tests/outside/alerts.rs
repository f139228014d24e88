//! The alert rules and the dashboard under `deploy/`.

use std::process::Command;

use crate::support::monitoring::DEPLOY;
use crate::support::outcome::Outcome;
use crate::support::process::Process;

#[test]
#[ignore = "needs promtool: run scripts/test"]
fn the_rules_pass_their_own_tests() {
    let tests = format!("{DEPLOY}/prometheus/alerts.test.yaml");
    Outcome::awaiting(Process::start(Command::new("promtool").args(["test", "rules", &tests]))).expect(0, &["SUCCESS"]);
}

#[test]
fn every_alert_has_a_runbook() {
    let read = |path: &str| std::fs::read_to_string(format!("{DEPLOY}/../{path}")).unwrap();
    let rules = read("deploy/prometheus/alerts.yaml");
    let links: Vec<_> = rules.lines().filter_map(|line| line.split_once("runbook_url: ")?.1.split_once('#')).collect();
    // The two on incidents share theirs.
    assert_eq!(links.len() + 1, rules.matches("- alert:").count());
    for (path, anchor) in links.into_iter().filter(|(_, anchor)| *anchor != "{{ $labels.kind }}") {
        assert!(read(path).to_lowercase().contains(&format!("# {anchor}\n")), "no {anchor} in {path}");
    }
}

mod matrix {
    use std::io::Write;
    use std::net::TcpStream;

    use serde_json::{Value, json};

    use super::*;
    use crate::support::kafka::{KAFKA, consumer};
    use crate::support::monitoring::Server;
    use crate::support::offsetwatch::{Offsetwatch, has_fields};
    use crate::support::raw::START_OF_TLS;
    use crate::support::{ensure, eventually, http};

    #[test]
    #[ignore = "needs Kafka and Prometheus: run scripts/test --all"]
    fn a_real_loss_fires_its_alert_and_answers_every_query_of_the_dashboard() {
        let (topic, group) = KAFKA.overtaken_group();
        let proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), "");
        let prometheus = Server::prometheus(&proxy.admin);
        let join = || consumer("librdkafka", &proxy.address, &topic, &format!("group={group} reset=latest"));
        let mut reader = join();
        proxy.await_incident(json!({"damage": {"skipped": {"from": 400, "to": 1000}}}));
        KAFKA.produce(&topic, 0, 50);
        reader.await_record(0, 1049);
        reader.ask("commit 0 1010");
        // A rate takes a sample from before.
        eventually(|| ensure(!prometheus.query("offsetwatch_lag == 40").is_empty(), || "not scraped".into()));
        reader.close();
        let mut reader = join();
        reader.await_record(0, 1049);
        reader.ask("commit 0 1020");
        reader.try_ask("commit 0 1030 5000").unwrap_err();
        TcpStream::connect(&proxy.address).unwrap().write_all(&START_OF_TLS).unwrap();

        let alerts = eventually(|| {
            let alerts = http::get(&format!("{}/api/v1/alerts", prometheus.url))?["data"]["alerts"].take();
            let firing = alerts.as_array().unwrap().iter().filter(|alert| alert["state"] == "firing");
            let mut firing: Vec<Value> = firing.cloned().collect();
            firing.sort_by_key(|alert| alert["labels"]["alertname"].to_string());
            // Past a gateway, TLS that it cannot read also gives away the brokers' addresses.
            firing.retain(|alert| alert["labels"]["reason"] != "address_leak");
            <[Value; 3]>::try_from(firing).map_err(|firing| format!("{firing:#?}"))
        });
        let about =
            |name, kind| json!({"labels": {"alertname": name, "consumergroup": group, "topic": topic, "kind": kind}});
        assert!(has_fields(&alerts[0], &json!({"labels": {"alertname": "OffsetwatchBlind", "reason": "tls"}})));
        assert!(has_fields(&alerts[1], &about("OffsetwatchCritical", "offset_out_of_range")), "{alerts:#?}");
        assert!(has_fields(&alerts[2], &about("OffsetwatchWarning", "commit_failed")), "{alerts:#?}");
        let description = alerts[1]["annotations"]["description"].as_str().unwrap();
        let link = description.split(' ').find_map(|word| word.strip_prefix(&format!("http://{}", proxy.admin)));
        assert!(proxy.get(link.unwrap()).contains("Offset out of range"), "{description}");

        let dashboard = std::fs::read_to_string(format!("{DEPLOY}/grafana/offsetwatch.json")).unwrap();
        let values =
            [("$cluster", ".*"), ("$group", &group), ("$topic", ".*"), ("$__range", "1h"), ("$__rate_interval", "1m")];
        let dashboard = values.iter().fold(dashboard, |text, (variable, value)| text.replace(variable, value));
        let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
        let answer = |query: &str| {
            eventually(|| {
                let value = prometheus.query(query).first().map(|series| series["value"][1].clone());
                value.filter(|value| value != "NaN").ok_or(format!("nothing for {query}"))
            })
        };
        let mut stats = json!({});
        for panel in dashboard["panels"].as_array().unwrap() {
            for target in panel["targets"].as_array().unwrap() {
                let value = answer(target["expr"].as_str().unwrap());
                if panel["type"] == "stat" {
                    stats[panel["title"].as_str().unwrap()] = value;
                }
            }
        }
        let expected = json!({
            "Open incidents": "2", "Offsets deleted": "300", "Offsets skipped": "600", "Offsets replayed": "0",
            "Partitions watched": "1", "Blind spots": "2",
        });
        assert_eq!(stats, expected);
        for variable in &dashboard["templating"]["list"].as_array().unwrap()[1..] {
            let query = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
            let (series, label) = query.trim_end_matches(')').rsplit_once(", ").unwrap();
            assert!(prometheus.query(series)[0]["metric"][label].is_string(), "{variable}");
        }
    }
}
