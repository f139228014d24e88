//! Values that the chart must refuse, since a pod that is given them would not come up.

use serde_json::{Value, json};

use super::cluster::{CHART, overlay, tool};
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;

fn template(release: &str, more: Value) -> Outcome {
    let mut values = json!({"bootstrap": "kafka:9092", "injection": {"enabled": true}, "hop": {"enabled": true}});
    overlay(&mut values, more);
    let values = Saved::new(values.to_string());
    Outcome::awaiting(Process::start(tool("helm").args(["template", release, CHART, "--values", &values.to_string()])))
}

#[test]
#[ignore = "needs helm: run scripts/test --all"]
fn wrong_values_are_refused_by_name() {
    let many = Value::from_iter((0..3000).map(|number| json!({"name": format!("a-group-with-the-number-{number}")})));
    for (more, said) in [
        (json!({"bootstrap": ""}), "bootstrap is missing"),
        (json!({"bootstrap": "kafka"}), "\"kafka\" is not HOST:PORT"),
        (json!({"bootstrap": "SASL_SSL://kafka:9092"}), "is not HOST:PORT"),
        (json!({"journal": {"bootstrap": ["ops:99999"]}}), "journal.bootstrap: \"ops:99999\""),
        (json!({"boostrap": "kafka:9092"}), "'boostrap' not allowed"),
        (json!({"injection": {"mode": "route"}}), "/injection/mode"),
        (json!({"injection": {"resources": {"limits": {"memory": "1GB"}}}}), "/injection/resources/limits/memory"),
        (json!({"injection": {"resources": {"requests": {"memory": "0.5Gi"}}}}), "memory is above its limit"),
        (json!({"settings": {"detect": {"stalled_after": "5m"}}}), "detect.stalled_after is not a setting"),
        (json!({"injection": {"settings": {"probe": {"interval": 30}}}}), "probe.interval: 30 is not a duration"),
        (json!({"settings": {"log": {"level": "verbose"}}}), "/settings/log/level"),
        (json!({"settings": {"admin": {"listen": ":80"}}}), "the chart sets admin.listen"),
        (json!({"groups": [{"name": "billing", "strickt": true}]}), "groups.strickt is not a setting"),
        (json!({"groups": [{"strict": true}]}), "a rule has no name"),
        (json!({"groups": many}), "groups is longer than 64 KiB"),
        (json!({"webhook": {"url": "http://a", "secret": "b"}}), "give one"),
        (json!({"tls": {"certSecret": "hub"}}), "hop.certSecret is missing"),
        (json!({"hop": {"certSecret": "hop"}}), "anyone who reaches the hop"),
        (json!({"hop": {"networkPolicy": {"clients": []}}}), "/hop/networkPolicy/clients"),
    ] {
        template("east", more).expect(1, &[said]);
    }
}

#[test]
#[ignore = "needs helm: run scripts/test --all"]
fn any_name_of_a_release_makes_names_that_kubernetes_takes() {
    for release in ["1.2".to_owned(), "x".repeat(53)] {
        let text = template(&release, json!({"journal": {"createTopic": true}})).expect(0, &[]).stdout;
        let names = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("  name: ")));
        let is_label = |name: &&str| name.starts_with('o') && name.len() <= 63 && !name.contains('.');
        assert!(names.len() > 5 && names.iter().all(is_label), "{names:?}");
        // A StatefulSet adds eleven characters for a label of its pods.
        assert!(names.iter().any(|name| name.ends_with("-hub") && name.len() <= 52), "{names:?}");
    }
}
