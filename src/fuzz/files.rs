//! The readers of files that people hand us, and all that is then done with what they read.

use std::io::{self, BufReader, Read};

use super::Cuts;
use crate::engine::{Engine, Input, Settings};
use crate::history::{Latest, Order, Record, Skipped, read_records, read_text};
use crate::model::Time;
use crate::recovery::export::{Collector, Moment};
use crate::recovery::plan::Plan;
use crate::report;

/// A plan that was accepted reads back the same, in each format in which it can be written.
pub fn plan(input: &[u8]) {
    let [has_group, _, bytes @ ..] = input else { return };
    let Ok((plan, _)) = Plan::parse(bytes, (has_group % 2 == 1).then_some("billing")) else { return };
    let reread = |text: String| Plan::parse(text.as_bytes(), None).map(|(plan, _)| plan);
    assert_eq!(plan.to_json().map_err(|error| error.to_string()).and_then(reread).as_ref(), Ok(&plan));
    if let Ok(csv) = plan.to_csv() {
        let offsets = |plan: &Plan| Vec::from_iter(plan.targets().map(|(key, row)| (key, row.map(|row| row.offset))));
        assert_eq!(reread(csv).map(|plan| offsets(&plan)), Ok(offsets(&plan)));
    }
}

/// A file of the state folder, or a collector's log.
pub fn state(input: &[u8]) {
    let Some((cuts, text)) = Cuts::take(input) else { return };
    let read = |is_log: bool, cuts: Cuts| {
        let (mut records, mut skipped, input) = (Vec::new(), Skipped::default(), Pieces(cuts.pieces(text), &[]));
        let visit = &mut |record| records.push(record);
        let outcome = match is_log {
            true => read_text(input, "log", &mut skipped, visit),
            false => read_records(BufReader::new(input), "file", &mut skipped, visit),
        };
        // One that does not say when it was written gets the time at which it is read.
        records.retain(|record| !matches!(record, Record::Coverage(_)));
        (records, skipped.report(), outcome.is_ok())
    };
    let is_log = cuts.0[0] % 2 == 0;
    let outcome = read(is_log, cuts);
    assert_eq!(outcome, read(is_log, Cuts::NONE));
    use_records(outcome.0);
}

fn use_records(records: Vec<Record>) {
    let mut latest = Latest::new(Order::ByTime);
    let mut export = Collector::new("billing".into(), None, Moment::Now, Order::ByTime);
    for record in records {
        let mut line = Vec::new();
        assert!(record.write_line(&mut line).is_ok());
        assert!(matches!(Record::parse(&String::from_utf8_lossy(&line)), Ok(Some(_))), "it cannot be read back");
        export.add(record.clone());
        latest.add(record);
    }
    _ = export.finish();
    let (groups, incidents) = (report::groups::all(&latest), latest.incidents());
    groups.iter().for_each(|group| _ = report::groups::describe(group, None));
    _ = (report::groups::overview(&groups, None), report::incidents::table(&incidents, None));

    let positions = latest.positions().map(|sighted| sighted.position.clone()).collect();
    let incidents = incidents.iter().map(|incident| (**incident).clone()).collect();
    let mut engine = Engine::new(Settings::default());
    engine.step(Time::default(), Input::Remembered { positions, incidents });
    engine.step(Time::default() + std::time::Duration::from_secs(60), Input::Tick);
}

/// Gives no more than one piece to each read.
struct Pieces<'a, I>(I, &'a [u8]);

impl<'a, I: Iterator<Item = &'a [u8]>> Read for Pieces<'a, I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_empty() {
            self.1 = self.0.next().unwrap_or_default();
        }
        self.1.read(buffer)
    }
}
