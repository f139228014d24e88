//! The commands in an incident's advice.

use std::sync::Arc;

use super::words::{count, quoted};
use crate::engine::Incident;

const REPLAY: &str = "offsetwatch replay --incident";
/// A terminal takes a pasted line of 4,096 bytes. `incidents ID --output name` has no limit.
const MAX_IN_ONE_COMMAND: usize = 250;

pub enum Advice<'a> {
    Words(&'a str),
    Command(&'a str),
}

/// In an incident's advice, commands stand between backticks.
pub fn advice_parts(advice: &str) -> impl Iterator<Item = Advice<'_>> {
    advice.split('`').enumerate().filter_map(|(index, part)| match index % 2 {
        0 => Some(part.trim_start_matches(['.', ' '])).filter(|words| !words.is_empty()).map(Advice::Words),
        _ => Some(Advice::Command(part)),
    })
}

/// Runs `replay` for all of the event whose advice has the same command as `incident`.
pub fn replay_all(incident: &Incident, event: &[Arc<Incident>]) -> Option<(String, String)> {
    let flags_of = |i: &Incident| {
        let start = format!("{REPLAY} {} ", quoted(&i.id));
        advice_parts(&i.advice).find_map(|part| match part {
            Advice::Command(line) => line.strip_prefix(&start).map(str::to_owned),
            Advice::Words(_) => None,
        })
    };
    let flags = flags_of(incident)?;
    let ids: Vec<_> = event.iter().filter(|i| flags_of(i).as_ref() == Some(&flags)).map(|i| quoted(&i.id)).collect();
    (2..=MAX_IN_ONE_COMMAND).contains(&ids.len()).then(|| {
        let words = format!("To get the skipped records of {} back:", count(ids.len(), "partition"));
        (words, format!("for id in {}; do {REPLAY} $id {flags}; done", ids.join(" ")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::tests::incident;

    #[test]
    fn one_command_replays_every_partition_that_skipped() {
        let advised =
            |(id, advice): (&str, &str)| Arc::new(Incident { advice: advice.into(), ..incident(id, 0, 0, 0) });
        let event = [
            ("a", "Run `offsetwatch replay --incident a --bootstrap k:1 --execute`."),
            ("b", "It is all deleted."),
            ("c", "Run `offsetwatch replay --incident c --bootstrap k:1 --execute`."),
        ]
        .map(advised);
        let command = "for id in a c; do offsetwatch replay --incident $id --bootstrap k:1 --execute; done";
        assert_eq!(replay_all(&event[0], &event).unwrap().1, command);
        assert_eq!([replay_all(&event[1], &event), replay_all(&event[0], &event[..2])], [None, None]);
    }
}
