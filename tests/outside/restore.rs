//! `restore` shows, refuses, commits and undoes.

use kafka_protocol::messages::OffsetFetchRequest;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::check::group_at;
use crate::command_line::assert_refused;
use crate::for_clients;
use crate::support::guarded::{GUARDED, Operation, Resource};
use crate::support::kafka::{Kafka, consumer};
use crate::support::offsetwatch::command;
use crate::support::outcome::Outcome;
use crate::support::process::Process;
use crate::support::raw::{Raw, text};
use crate::support::{PATIENCE, free_address, unique};

/// In a folder of its own, which also takes the undo plans.
pub struct Plan(TempDir);

impl Plan {
    pub fn new(content: impl ToString) -> Self {
        let plan = Self(TempDir::with_prefix("offsetwatch-plan-").unwrap());
        std::fs::write(plan.0.path().join("plan"), content.to_string()).unwrap();
        plan
    }

    pub fn command(&self, bootstrap: &str, more: &str) -> String {
        format!("restore {}/plan --bootstrap {bootstrap} {more}", self.0.path().display())
    }

    fn restore(&self, kafka: &Kafka, more: &str) -> Outcome {
        Outcome::of(&self.command(&kafka.bootstrap(), more))
    }

    fn has_undo_plan(&self) -> bool {
        self.0.path().read_dir().unwrap().count() > 1
    }
}

fn json_plan(kafka: &Kafka, group: &str, topic: &str, offset: i64) -> Value {
    let id = kafka.admin(&format!("topic-id {topic}"));
    let row = json!({"group": group, "topic": topic, "topic_id": id, "partition": 0, "offset": offset,
                     "leader_epoch": 0, "metadata": "kept"});
    json!({"format": 1, "cluster_id": kafka.admin("cluster-id"), "offsets": [row]})
}

fn undo(done: &Outcome) {
    let command = done.stdout.lines().find_map(|line| line.strip_prefix("To undo this: offsetwatch ")).unwrap();
    Outcome::of(command).expect(0, &["Committed and read back"]);
}

fn assert_shown_committed_and_undone(kafka: &Kafka) {
    let (topic, group) = (kafka.topic(4, 1000), unique("group"));
    for (partition, offset) in [(0, 900), (1, 100), (2, 100)] {
        kafka.admin(&format!("set-committed {group} {topic} {partition} {offset}"));
    }
    kafka.admin(&format!("delete-records {topic} 2 400"));
    let committed = || [0, 1, 2, 3].map(|partition| kafka.committed(&group, &topic, partition));
    let before = committed();
    let plan = Plan::new(format!(
        "\u{feff}topic;partition;offset\r\n{topic};0;600\r\n{topic};1;1000\r\n{topic};2;450\r\n{topic};3;0"
    ));

    let rows = ["0 0 1000 900 600 300 0", "1 0 1000 100 1000 0 900", "2 400 1000 100 450 0 50", "3 0 1000 none 0 - 0"];
    plan.restore(kafka, &format!("--group {group}")).expect(0, &rows).expect(0, &["Nothing was changed"]);
    assert!(committed() == before && !plan.has_undo_plan());

    let done = plan.restore(kafka, &format!("--group {group} --execute")).expect(0, &rows);
    assert_eq!(committed(), [600, 1000, 450, 0].map(Some));
    undo(&done);
    assert_eq!(committed(), before);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_plan_is_shown_then_committed_and_can_be_undone() {
    assert_shown_committed_and_undone(&GUARDED.kafka);
}

/// What Kafka's own tool prints, on stderr and stdout, as it would be pasted.
fn groups_tool(kafka: &Kafka, tool: &str, arguments: &str) -> String {
    // By itself it gives up after five seconds, and still exits with 0.
    let (server, timeout) = (kafka.bootstrap(), PATIENCE.as_millis());
    let tool = format!("{tool} consumer.group.ConsumerGroupCommand --bootstrap-server {server} --timeout {timeout}");
    let printed = Outcome::awaiting(Process::lab(&format!("{tool} {arguments}"))).expect(0, &[]);
    format!("{}\n{}", printed.stderr, printed.stdout)
}

fn assert_kafkas_tables_are_restored(kafka: &Kafka, tool: &str) {
    let topic = kafka.topic(2, 1000);
    let groups = [(unique("group"), 600), (unique("group-with-a-name-beyond-its-column"), 700)];
    for ((group, offset), partition) in groups.iter().flat_map(|group| [(group, 0), (group, 1)]) {
        kafka.admin(&format!("set-committed {group} {topic} {partition} {}", offset + partition));
    }
    let [(first, _), (second, _)] = &groups;
    let committed =
        || [(first, 0), (first, 1), (second, 0), (second, 1)].map(|(group, at)| kafka.committed(group, &topic, at));
    let described = groups_tool(kafka, tool, &format!("--describe --verbose --group {first} --group {second}"));
    let shifted =
        groups_tool(kafka, tool, &format!("--reset-offsets --shift-by -100 --dry-run --topic {topic} --group {first}"));
    for group in [first, second] {
        kafka.admin(&format!("delete-group {group}"));
    }
    Plan::new(&described).restore(kafka, "--execute").expect(0, &[]);
    assert_eq!(committed(), [600, 601, 700, 701].map(Some), "{described}");
    Plan::new(&shifted).restore(kafka, "--execute").expect(0, &[]);
    assert_eq!(committed(), [500, 501, 700, 701].map(Some), "{shifted}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_tables_that_kafkas_tool_prints_are_plans() {
    assert_kafkas_tables_are_restored(&GUARDED.kafka, "tool");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_dry_run_shows_the_skip_where_there_is_no_offset_and_remarks_on_an_unknown_group() {
    let kafka = &GUARDED.kafka;
    let ((topic, _), unknown) = (kafka.overtaken_group(), unique("biling"));
    let known = group_at(kafka, &kafka.topic(1, 10), 5);
    let plan = Plan::new(format!("{known},{topic},0,400\n{unknown},{topic},0,1000"));
    let said = [
        "400 1000 none 400 - 0",
        "400 1000 none 1000 - 600",
        "On 1 partition with no offset",
        &format!("{unknown} is unknown"),
    ];
    let shown = plan.restore(kafka, "").expect(0, &said).stdout;
    assert!(!shown.contains(&format!("{known} is unknown")), "{shown}");
    // Its own table is a plan too.
    let table = Plan::new(shown.split("\n\n").next().unwrap());
    assert_eq!(table.restore(kafka, "").expect(0, &[]).stdout, shown);
}

mod matrix {
    use crate::support::kafka::KAFKA_3_9;

    #[test]
    #[ignore = "needs Kafka 3.9: run scripts/test --all"]
    fn the_same_on_kafka_3_9() {
        super::assert_shown_committed_and_undone(&KAFKA_3_9);
        super::assert_kafkas_tables_are_restored(&KAFKA_3_9, "tool-3.9");
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_json_plan_brings_back_a_lost_group_with_its_epoch_and_metadata() {
    let kafka = &GUARDED.kafka;
    let (topic, group) = (kafka.topic(1, 100), unique("group"));
    Plan::new(json_plan(kafka, &group, &topic, 60)).restore(kafka, "--execute").expect(0, &[]);
    let mistake = Plan::new(format!("{group},{topic},0,5"));
    undo(&mistake.restore(kafka, "--execute"));

    let request = OffsetFetchRequest::default().with_group_id(text(&group).into()).with_topics(None);
    let stored = Raw::connect(&kafka.bootstrap(), "app").call(7, &request).topics.remove(0).partitions.remove(0);
    assert_eq!((stored.committed_offset, stored.committed_leader_epoch, stored.metadata), (60, 0, Some(text("kept"))));
    let mut reader = consumer("java", &kafka.bootstrap(), &topic, &format!("group={group} reset=none"));
    reader.await_record(0, 99);
    assert_eq!(reader.records(0), Vec::from_iter(60..100));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_plan_that_does_not_fit_the_cluster_changes_nothing() {
    let kafka = &GUARDED.kafka;
    let ((trimmed, _), topic) = (kafka.overtaken_group(), kafka.topic(1, 10));
    let (group, absent) = (group_at(kafka, &topic, 7), unique("absent"));
    let after_a_good_row = |row: String| format!("{group},{topic},0,3\n{group},{row}");
    let changed = |pointer: &str, value: String| {
        let mut plan = json_plan(kafka, &group, &topic, 3);
        *plan.pointer_mut(pointer).unwrap() = value.into();
        plan.to_string()
    };
    let cases = [
        (after_a_good_row(format!("{trimmed},0,399")), "outside the log: offset 399"),
        (after_a_good_row(format!("{trimmed},0,1001")), "(log 400 to 1000)"),
        (after_a_good_row(format!("{trimmed},1,500")), "there is no partition"),
        (after_a_good_row(format!("{absent},0,0")), "there is no topic"),
        (changed("/cluster_id", "other".to_owned()), "the plan is for cluster other"),
        (changed("/offsets/0/topic_id", kafka.admin(&format!("topic-id {trimmed}"))), "it was created again"),
    ];
    for (content, named) in cases {
        let plan = Plan::new(content);
        assert_refused(&plan.command(&kafka.bootstrap(), "--execute"), 1, &["nothing was changed", named]);
        assert!(!plan.has_undo_plan());
    }
    let unsaved = Plan::new(format!("{group},{topic},0,3"));
    assert_refused(&unsaved.command(&kafka.bootstrap(), "--execute --undo-file /no/such/undo"), 1, &["/no/such/undo"]);
    assert_eq!(kafka.committed(&group, &topic, 0), Some(7));
    // This broker would have created it for a careless question.
    let topics = Raw::connect(&kafka.bootstrap(), "app").metadata().topics;
    assert!(topics.iter().all(|topic| topic.name.as_ref().unwrap().as_str() != absent));
}

for_clients!(members_are_named_and_waited_for: classic = "java protocol=classic", kip_848 = "java protocol=consumer",);
fn members_are_named_and_waited_for(client: &str) {
    let kafka = &GUARDED.kafka;
    let (topic, group) = (kafka.topic(1, 10), unique("group"));
    let settings = format!("group={group} client=billing-1 reset=earliest commit=auto");
    let mut reader = consumer(client, &kafka.bootstrap(), &topic, &settings);
    reader.await_record(0, 9);
    let plan = Plan::new(format!("{group},{topic},0,4"));
    for flags in ["", "--execute", "--execute --wait 100ms"] {
        plan.restore(kafka, flags).expect(1, &["nothing was changed", "has 1 member: billing-1 at 127.0.0.1"]);
    }

    let waiting = Process::start(command().args(plan.command(&kafka.bootstrap(), "--execute --wait 5m").split(' ')));
    waiting.await_log("Waiting");
    reader.close();
    Outcome::awaiting(waiting).expect(0, &["0 0 10 10 4 6 0"]);
    assert_eq!(kafka.committed(&group, &topic, 0), Some(4));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_running_streams_group_is_refused_too() {
    let (kafka, group, state) = (&GUARDED.kafka, unique("group"), TempDir::new().unwrap());
    let (input, output) = (kafka.topic(1, 0), kafka.topic(1, 0));
    let settings = format!("application={group} input={input} output={output} state={}", state.path().display());
    let mut application = Process::lab(&format!("streams bootstrap={} protocol=streams {settings}", kafka.bootstrap()));
    application.await_line("running");
    let plan = Plan::new(format!("{group},{input},0,0"));
    plan.restore(kafka, "--execute").expect(1, &["nothing was changed", "is a streams group that has members"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn each_missing_acl_is_named() {
    let (guarded, user) = (&*GUARDED, unique("user"));
    let (topic, group, login) = (guarded.kafka.topic(1, 10), unique("group"), guarded.login_as(&user));
    let plan = Plan::new(format!("{group},{topic},0,4"));
    let restore = plan.command(&guarded.sasl, &format!("--execute --command-config {login}"));
    let needs = [
        (Operation::Describe, Resource::Topic, &topic, "Describe on topic"),
        (Operation::Describe, Resource::Group, &group, "Describe on group"),
        (Operation::Read, Resource::Group, &group, "Read on group"),
        (Operation::Read, Resource::Topic, &topic, "Read on topic"),
    ];
    for (operation, resource, name, acl) in needs {
        assert_refused(&restore, 1, &[&format!("{acl} {name}")]);
        guarded.allow(&user, operation, resource, name);
    }
    Outcome::of(&restore).expect(0, &["Committed"]);
}

#[test]
fn a_bad_plan_is_refused_before_any_broker_is_asked() {
    let nobody = free_address();
    assert_refused(&Plan::new("g,t,0,1\ng,t,1,").command(&nobody, "--execute"), 2, &["line 2", "offset is empty"]);
    assert_refused(&Plan::new("g,t,0,\u{1b}[2J").command(&nobody, ""), 2, &[r"`\u{1b}[2J`"]);
    assert_refused(&format!("restore /no/such --bootstrap {nobody}"), 2, &["/no/such"]);
}
