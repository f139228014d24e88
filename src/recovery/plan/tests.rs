use super::*;

const CSV: &str = "billing,orders,0,400\nbilling,orders,1,9007199254740993\n";

fn row(group: &str, partition: i32, offset: i64) -> Row {
    Row {
        group: group.into(),
        topic: "orders".into(),
        topic_id: None,
        partition,
        offset,
        leader_epoch: None,
        metadata: None,
    }
}

fn sample() -> Plan {
    Plan::new(None, vec![row("billing", 0, 400), row("billing", 1, 9_007_199_254_740_993)])
}

fn parse(text: &str, group: Option<&str>) -> Result<Plan, String> {
    Plan::parse(text.as_bytes(), group).map(|(plan, _)| plan)
}

#[test]
fn csv_reads_the_same_however_it_was_saved() {
    let forms = [
        CSV.to_owned(),
        format!("\u{feff}{}", CSV.replace('\n', "\r\n\r\n")),
        format!("sep=;\nGroup;Topic;Partition;New Offset\n{}", CSV.replace(',', ";")),
        format!("Offsets of billing, 25 December,,\n,,,\ngroup,topic,partition,offset\n{CSV},,,\n"),
        format!("Plan for Friday\nConsumer Group\tTopic\tPartition ID\tCommitted Offset\n{}", CSV.replace(',', "\t")),
        format!("# billing,orders,2,5\n{}", CSV.replace('\n', ",\n")),
        CSV.replace(',', " , ").replace("billing ", "\"billing\"").replace("orders", "\"orders\""),
        "offset,note,partition,topic,group\n400,,0,orders,billing\n9007199254740993,x,1,orders,billing".to_owned(),
    ];
    for form in forms {
        assert_eq!(parse(&form, None), Ok(sample()), "{form}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{CSV}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Plan::parse(&utf16, None), Ok((sample(), Vec::new())));
}

const DESCRIBED: &str = "\
$ kafka-consumer-groups.sh --bootstrap-server kafka:9092 --describe --group billing

Warning: Consumer group 'billing' is rebalancing.

GROUP           TOPIC           PARTITION  CURRENT-OFFSET  LOG-END-OFFSET  LAG             CONSUMER-ID     HOST            CLIENT-ID
billing         orders          0          400             1000            600             my app-1f       /10.0.0.7       my app
billing         orders          2          -               70              -               -               -               -
billing         -               -          -               -               -               idle-2e         /10.0.0.8       idle
billing         orders          1          9007199254740993 9007199254740999 6             -               -               -
$
";

#[test]
fn the_tables_of_other_tools_give_the_stored_offset_or_the_new_one() {
    let big = 9_007_199_254_740_993_i64;
    let forms = [
        DESCRIBED.to_owned(),
        format!("```\r\n{}```", DESCRIBED.replace('\n', "\r\n    ")),
        DESCRIBED.replace("my app", "app").replace("  ", " ").replace("  ", " ").replace("  ", " ").replace("  ", " "),
        format!("GROUP TOPIC PARTITION NEW-OFFSET\nbilling orders 0 400\nbilling orders 1 {big}"),
        format!("GROUP  TOPIC  PARTITION  NEW-OFFSET  billing  orders  0  400  billing  orders  1  {big}  "),
        format!("orders 0 400\norders 1 {big}"),
        format!(
            "GROUP        billing\nMEMBERS      0\nTOTAL-LAG    600\n\n\
             TOPIC   PARTITION  CURRENT-OFFSET    LOG-END-OFFSET    LAG  MEMBER-ID  HOST\n\
             orders  0          400               1000              600\n\
             orders  1          {big}  {big}  0"
        ),
        format!(
            "TOPIC   PARTITION  LOG END  CURRENT            TARGET\n\
             orders          0     1000     none               400\norders 1 {big} 5 {big}"
        ),
        format!(
            "| Topic | Partition | End offset | Offset |\n|---|--:|--:|--:|\n| orders | 0 | 9 | 400 |\n| orders | 1 | 9 | {big} |"
        ),
        format!(
            "┌───┬───┐\n│ topic │ partition │ committed │\n├───┼───┤\n│ orders │ 0 │ 400 │\n│ orders │ 1 │ {big} │\n└───┴───┘"
        ),
        format!("topic,partition,current-offset,new-offset,offset_lag\norders,0,1,400,2\norders,1,1,{big},2"),
    ];
    for form in forms {
        assert_eq!(parse(&form, Some("billing")), Ok(sample()), "{form}");
    }
    let (_, notes) = Plan::parse(DESCRIBED.as_bytes(), None).unwrap();
    assert_eq!(notes.last().unwrap(), "these lines show no offset, and are left out: 7");

    let spaced = DESCRIBED.replace("billing         orders          0", "bill ing        orders          0");
    assert_eq!(parse(&spaced, None).unwrap().offsets[0], row("bill ing", 0, 400));
}

#[test]
fn no_other_column_passes_for_the_offset() {
    let titles =
        ["offset_lag", "log-end-offset", "LOG START OFFSET", "End Offset", "lag", "high_watermark", "last offset"];
    for (title, separator) in titles.into_iter().flat_map(|title| [",", ";", "\t", "  ", " "].map(|each| (title, each)))
    {
        for start in ["", "#"] {
            let text = format!("{start}group,topic,partition,{title}\n{CSV}").replace(',', separator);
            let problem = parse(&text, None).expect_err(&text);
            assert!(problem.contains("means the offset to commit") || separator == " ", "{text}: {problem}");
        }
    }
}

#[test]
fn a_group_completes_three_columns_and_chooses_among_four() {
    assert_eq!(parse(&CSV.replace("billing,", ""), Some("billing")), Ok(sample()));
    let (plan, notes) = Plan::parse(format!("Title\n{CSV}audit,orders,0,1").as_bytes(), Some("billing")).unwrap();
    assert_eq!(plan, sample());
    assert!(notes[0].contains("line 1") && notes[1].contains("other groups"), "{notes:?}");
    assert!(parse(CSV, Some("audit")).unwrap_err().contains("--group"));
}

#[test]
fn a_doubtful_plan_is_refused_with_its_place_and_cause() {
    let json = sample().to_json().unwrap();
    let cases = [
        (format!("billing,orders,2,\n{CSV}"), "line 1: its offset is empty"),
        (format!("billing,orders,,\n{CSV}"), "line 1: its partition is empty"),
        (format!("{CSV}\nbilling,orders,2,-1"), "line 4: its offset is negative"),
        (format!("{CSV}billing,orders,2,1.2E+10"), "line 3: its offset (`1.2E+10`)"),
        (format!("{CSV}billing,orders,2,1,000"), "line 3: it has 5 fields"),
        (format!("{CSV}orders,2,5"), "line 3: it has 3 fields"),
        (format!("billing;orders;2;5\n{CSV}"), "line 1"),
        (format!("\"billing,orders,2,5\n{CSV}"), "line 1"),
        (format!("{CSV}billing,orders,0,401"), "contradict each other (offsets 400 and 401)"),
        (format!("{CSV},orders,2,5"), "line 3: its group is empty"),
        (format!("\"bil\nling\",orders,2,5\n{CSV}"), "line 1: a quote is not closed"),
        (format!("billing,orders,2.0,5.0\n{CSV}"), "line 1: its partition (`2.0`)"),
        (format!("{CSV}\u{1b}[32mbilling,orders,2,5"), "line 3: its group"),
        (format!("Gruppe,Thema,Teil,Rückstand\n{CSV}"), "line 1: if it is a header"),
        (format!("group,topic,partition,target,new offset\n{CSV}"), "`target` and `new offset` mean the same"),
        (format!("grp_group,topic,partition,offset\n{CSV}"), "if `grp_group` holds the group"),
        (format!("group,topic,partition,offset\n{CSV}group,topic,partition,lag\nb,orders,2,5"), "line 4: its columns"),
        (format!("billing orders 2 5\n{CSV}"), "line 1"),
        (DESCRIBED[..DESCRIBED.find("400").unwrap() + 2].to_owned(), "line 6: it does not line up"),
        (DESCRIBED.replace("    600  ", "\n600"), "line 7: it does not line up"),
        (DESCRIBED.lines().skip(5).collect::<Vec<_>>().join("\n"), "stand under a header"),
        (DESCRIBED.replace("400 ", "-   ").replace("9007199254740993", "-"), "none of its rows shows an offset"),
        (format!("// mine\n{json}"), "not valid JSON"),
        (json.replace("billing", ""), "lacks its group"),
        ("orders,0,400".to_owned(), "--group"),
        ("group,topic,partition,offset\n".to_owned(), "no rows"),
        (String::new(), "no rows"),
        (json.replace("\"format\": 1", "\"format\": 2, \"new\": 0"), "format 2"),
        (json.replace("400", "null"), "offsets[0].offset"),
        (json.replace("400", "-2"), "negative offset"),
        (json.replace("cluster_id", "cluster"), "unknown field `cluster`"),
        (json[..40].to_owned(), "not valid JSON"),
    ];
    for (text, named) in cases {
        let problem = parse(&text, None).expect_err(&text);
        assert!(problem.contains(named), "{text}: {problem}");
    }
}

#[test]
fn what_is_written_is_read_back() {
    assert_eq!(sample().to_csv().as_deref(), Ok(CSV));
    let odd = Plan::new(None, vec![row("a,\"b\";c", 0, 1), row("-x", 0, 2)]);
    assert_eq!(parse(&odd.to_csv().unwrap(), None), Ok(odd));

    let (topic_id, metadata) = (Some(TopicId([7; 16])), Some("m".to_owned()));
    let mut full =
        Plan::new(Some("cluster".into()), vec![Row { topic_id, leader_epoch: Some(3), metadata, ..row("=\n", 0, 1) }]);
    full.remove.push(Removal { group: "billing".into(), topic: "orders".into(), topic_id, partition: 1 });
    assert_eq!(parse(&full.to_json().unwrap(), None), Ok(full));
}

#[test]
fn csv_holds_no_formula_and_no_escape_sequence() {
    for group in ["=1+1", "@SUM(A1)", "-2+3", "a;=1", "a\u{1b}[2J", "a\nb", " a"] {
        assert!(
            Plan::new(None, vec![row(group, 0, 1)]).to_csv().is_err_and(|problem| problem.contains("JSON")),
            "{group}"
        );
    }
}
