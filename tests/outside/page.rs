//! The web page.

use serde_json::json;

use crate::support::history::{REFUSED, commit_on, commit_through, proxy_to_coordinator};

#[test]
fn it_never_looks_healthy_without_cause_and_a_stale_link_says_why() {
    let proxy = proxy_to_coordinator("");
    assert!(proxy.get("/").contains("<h1>Nothing is being watched</h1>"));
    let client = commit_through(&proxy, "billing", 5);
    proxy.await_position(json!({"assigned": true}));
    assert!(proxy.get("/?group=&utm_source=chat").contains("<h1>No open incidents</h1>"));
    drop(client);

    for (query, said) in
        [("incident=abc", "lists no incident abc"), ("group=x", "has not seen x"), ("page=x", "damaged")]
    {
        let (status, page) = proxy.request(&format!("/?{query}")).unwrap();
        assert!(status == 404 && page.contains(said), "{page}");
    }
    let blind = proxy_to_coordinator("--set proxy.observe=false");
    assert!(blind.get("/").contains("1 blind spot: this page may not show everything"));
}

#[test]
fn ten_thousand_partitions_in_trouble_are_one_entry_and_small_pages() {
    let proxy = proxy_to_coordinator("");
    let _clients = [1, REFUSED].map(|offset| commit_on(&proxy, "billing", 0..10_000, offset));
    proxy.await_metric("incidents_open", &[], Some(10_000.0));
    // Positions show a moment after incidents.
    proxy.await_metric("committed_offset", &[], Some(10_000.0));
    let overview = proxy.get("/");
    assert!(overview.matches("<article").count() == 1 && overview.contains("10000 partitions of orders"), "{overview}");
    let id = &overview.split_once("?incident=").unwrap().1[..12];
    let last = |view: &str| proxy.get(&format!("/?{view}&page=9999"));
    let [group, incident] = [last("group=billing"), last(&format!("incident={id}"))];
    assert!([&group, &incident].iter().all(|page| page.contains("9,951 to 10,000 of 10,000")));
    assert!([overview, group, incident].iter().all(|page| page.len() < 40_000));
}

mod matrix {
    use std::io::Write;
    use std::net::TcpStream;

    use rustix::process::Signal;

    use super::*;
    use crate::support::browser::Browser;
    use crate::support::history::StateDir;
    use crate::support::journal::Journal;
    use crate::support::kafka::{KAFKA, consumer};
    use crate::support::offsetwatch::Offsetwatch;
    use crate::support::offsetwatch::command;
    use crate::support::outcome::Outcome;
    use crate::support::outcome::Saved;
    use crate::support::process::Process;
    use crate::support::unique;
    use crate::support::{ensure, eventually};

    /// Ctrl-V, as WebDriver spells it.
    const PASTE: &str = "\u{e009}v";

    #[test]
    #[ignore = "needs Kafka and Chromium: run scripts/test --all"]
    fn a_loss_appears_by_itself_and_leads_to_its_remedy() {
        let ((topic, group), token, browser) =
            (KAFKA.overtaken_group(), Saved::new("0123456789abcdef"), Browser::start());
        let mut proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), &format!("--set admin.token_file={token}"));
        browser.emulate(1200, "light");
        browser.open(&format!("http://me:0123456789abcdef@{}/", proxy.admin));
        browser.await_text("h1", "Nothing is being watched");
        let mut reader = consumer("librdkafka", &proxy.address, &topic, &format!("group={group} reset=latest"));
        browser.await_text(".totals .skipped", "600");
        assert_eq!(browser.evaluate("document.title"), "Records were lost · offsetwatch");
        browser.type_into("input", &topic);
        KAFKA.produce(&topic, 0, 100);
        reader.await_record(0, 1099);
        reader.ask("commit 0 1000");
        browser.await_text("#groups td.n", "100");
        assert_eq!(browser.evaluate("document.activeElement.value"), topic, "a refresh disturbed the search");

        browser.click("#open .more");
        let shared = browser.evaluate("location.href");
        assert_eq!(browser.texts(".log .offset"), ["100", "400", "1000", "1100"]);
        assert_eq!(browser.texts(".log .name"), ["asked for", "log start", "commit now", "log end"]);
        let share = |class| {
            let width = |selector| format!("document.querySelector('.wide {selector}').getBBox().width");
            browser.evaluate(&format!("Math.round(100 * {} / {})", width(class), width(".outside")))
        };
        assert_eq!([".deleted", ".skipped", ".kept"].map(share), [30, 60, 70]);
        browser.await_text("#advice code", "offsetwatch replay --incident");
        browser.click("#advice button");
        let copied = browser.evaluate("document.querySelector('#advice code').textContent");

        browser.click(".crumbs a + a");
        let group_view = browser.evaluate("location.href");
        browser.await_text("tbody tr", &format!("{topic}/0"));
        eventually(|| {
            let is_drawn = browser.evaluate("!!document.querySelector('.plot .line')?.getAttribute('d')") == true;
            ensure(is_drawn, || "no lag is drawn".into())
        });

        browser.click(".brand");
        browser.type_into("input", PASTE);
        assert_eq!(browser.evaluate("document.activeElement.value"), copied);

        // To the proxy, this is as if the broker had stopped answering.
        reader.signal(Signal::STOP);
        let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
        let light = background();
        browser.emulate(320, "dark");
        assert_ne!(background(), light);
        for view in [group_view, browser.evaluate("location.href"), shared] {
            browser.open(view.as_str().unwrap());
            assert_fits(&browser);
            let loaded = "performance.getEntriesByType('resource').map(each => new URL(each.name).host)";
            assert_eq!(browser.evaluate(&format!("[...new Set({loaded})]")), json!([proxy.admin]));
        }
        browser.await_text("h1", "Offset out of range");
        assert_eq!(browser.complaints(), json!([]));

        browser.await_text("#quiet", "No consumer has had an answer from Kafka for");
        browser.await_text(".clock.warning #age", "s old");

        std::fs::write(token.to_string(), "fedcba9876543210").unwrap();
        browser.await_text("#stale", "The token is no longer accepted");
        browser.open(&format!("http://me:fedcba9876543210@{}/", proxy.admin));
        proxy.process.kill();
        browser.await_text("#stale", "not answering");
    }

    #[test]
    #[ignore = "needs Kafka and Chromium: run scripts/test --all"]
    fn a_hub_shows_an_event_whole_and_leads_through_to_its_closing() {
        let (topic, retry, group) = (KAFKA.topic(3, 1000), KAFKA.topic(1, 0), unique("group"));
        // The worst partition has nothing left to replay.
        for (partition, commit, log_start) in [(0, 0, 1000), (1, 100, 400), (2, 300, 400)] {
            KAFKA.admin(&format!("set-committed {group} {topic} {partition} {commit}"));
            KAFKA.admin(&format!("delete-records {topic} {partition} {log_start}"));
        }
        let (journal, folder, browser) = (Journal::new(&KAFKA), StateDir::new(), Browser::start());
        let polling =
            format!("--bootstrap {} --set hub.poll_groups={group} --set probe.interval=1s", KAFKA.bootstrap());
        let [pod, blind, mut dead] =
            ["reading", "blind", "dead"].map(|name| journal.sidecar(name, "--set checkpoint.interval=500ms"));
        let _reader = consumer("librdkafka", &pod.address, &topic, &format!("group={group} reset=latest"));
        let reported = pod.await_incident(json!({"partition": 1, "damage": {"skipped": {"from": 400, "to": 1000}}}));
        let hub = journal.hub(&format!("{polling} --state-dir {folder}"));
        hub.await_instance("dead", "running");
        dead.process.kill();
        let mut encrypted = TcpStream::connect(&blind.address).unwrap();
        encrypted.write_all(b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03").unwrap();

        let open = |query: &str| browser.open(&format!("http://{}/{query}", hub.admin));
        let await_texts = |selector: &str, expected: &[&str]| {
            eventually(|| {
                ensure(browser.texts(selector) == expected, || format!("{selector} is {:?}", browser.texts(selector)))
            });
        };
        browser.emulate(1200, "light");
        open(&format!("?incident={}", reported["id"].as_str().unwrap()));
        browser.await_text("#partition", &format!("{topic}/1"));
        open("");
        await_texts(".totals dt + dd", &["1,400", "1,200", "0", "0"]);
        browser.click("#open .more");
        browser.await_text("#partition", &format!("{topic}/0"));
        await_texts("#event dt + dd", &["1,400", "1,200", "0", "0"]);
        browser.await_text("#left", "Retention may begin to delete skipped records in about 7 days");
        KAFKA.admin(&format!("delete-records {topic} 2 500"));
        await_texts("#recovery dd", &["0", "1,100", "1,500"]);

        let copied = browser.texts("#advice pre").remove(0);
        let (url, broker) = (&hub.admin, KAFKA.bootstrap());
        assert_eq!(
            copied,
            format!("offsetwatch replay --group {group} --url http://{url} --bootstrap {broker} --execute")
        );
        Outcome::awaiting(Process::start(command().args(copied.split(' ').skip(1)).args(["--to-topic", &retry])));
        await_texts("#recovery dd", &["1,100", "0", "1,500"]);
        assert_eq!(KAFKA.end(&retry, 0), 1100);

        browser.emulate(320, "dark");
        assert_fits(&browser);
        browser.type_into("#accept input", "<b>asked</b> the producer\n");
        browser.await_text("#event .reason", "<b>asked</b> the producer");
        await_texts("h1 .badge", &["ACCEPTED"]);
        browser.click(".crumbs a + a");
        await_texts(".bars li:last-child .key", &["deleted 300 to 500", "recovered 500 to 1000"]);
        let width = "e => Math.round(100 * e.getBBox().width / e.parentNode.clientWidth)";
        assert_eq!(
            browser.evaluate(&format!("[...document.querySelectorAll('.bars li:last-child rect')].map({width})")),
            json!([29, 71])
        );
        assert_fits(&browser);

        open("");
        browser.await_text("h1", "No open incidents in what could be seen");
        eventually(|| {
            let rows = browser.texts("#pods tr");
            let is_blind =
                |row: &String| row.starts_with("blind RUNNING\n") && row.contains("\ntls a client speaks TLS");
            ensure(rows.iter().any(is_blind), || format!("the pods are {rows:?}"))
        });
        browser.await_text("#pods tr", "dead SILENT");
        browser.type_into("input", &format!("{topic}\n"));
        browser.await_text("#groups mark", &topic);
        eventually(|| ensure(browser.evaluate("scrollY > 0") == true, || "the search has jumped to the top".into()));
        assert_fits(&browser);

        open(&format!(
            "?incident={}",
            hub.await_incident(json!({"partition": 2, "outcome": "accepted"}))["id"].as_str().unwrap()
        ));
        assert!(!browser.texts("main")[0].contains("still in the log"));
        browser.click("#advice a");
        browser.await_text(":target", "offset_out_of_range");
        assert_fits(&browser);
    }

    #[track_caller]
    fn assert_fits(browser: &Browser) {
        let all = "[document.documentElement, ...document.querySelectorAll('.scroll')]";
        let wider = browser.evaluate(&format!("{all}.filter(e => e.scrollWidth > e.clientWidth).length"));
        assert_eq!(wider, 0, "{} is wider than the screen", browser.evaluate("location.href"));
    }
}
