//! The commands in an incident's advice.

use std::sync::Arc;

use super::words::{option, quoted};
use crate::engine::Incident;

const REPLAY: &str = "offsetwatch replay";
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

/// What follows the incident's id in its `replay` command, if its advice has one.
pub fn replay_flags(incident: &Incident) -> Option<&str> {
    let start = format!("{REPLAY} --incident {} ", quoted(&incident.id));
    advice_parts(&incident.advice).find_map(|part| match part {
        Advice::Command(line) => line.strip_prefix(&start),
        Advice::Words(_) => None,
    })
}

/// How a command begins that gets back all that is left of an event, and an incident that has its flags. Flags that
/// are appended to it reach `replay`.
pub fn replay_of_event(event: &[Arc<Incident>]) -> Option<(String, &Incident)> {
    let left = Vec::from_iter(event.iter().filter(|i| !i.recoverable().is_empty() && replay_flags(i).is_some()));
    let first = left.first()?;
    let start = match &first.group {
        Some(group) if first.needs_closing() => format!("{REPLAY} {}", option("group", group)),
        _ if left.len() == 1 => format!("{REPLAY} --incident {}", quoted(&first.id)),
        // They are notes, or of a reader that has no group to be named by.
        _ if left.len() <= MAX_IN_ONE_COMMAND => {
            let ids = Vec::from_iter(left.iter().map(|incident| quoted(&incident.id))).join(" ");
            format!("printf '%s\\n' {ids} | xargs -I@ {REPLAY} --incident @")
        }
        _ => return None,
    };
    Some((start, first))
}

/// The whole command, for this host.
pub fn replay_all(event: &[Arc<Incident>]) -> Option<String> {
    let (start, example) = replay_of_event(event)?;
    Some(format!("{start} {}", replay_flags(example)?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::history::tests::incident;

    #[test]
    fn one_command_replays_every_partition_that_skipped() {
        let event = |group: Option<&str>| {
            [("a", "deleted"), ("b", "skipped"), ("c", "skipped")].map(|(id, damage)| {
                let advice = format!("Run `offsetwatch replay --incident {id} --bootstrap k:1 --execute`.");
                let damage = serde_json::from_value(json!({damage: {"from": 1, "to": 2}})).unwrap();
                Arc::new(Incident { advice, damage, group: group.map(Into::into), ..incident(id, 0, 0, 0) })
            })
        };
        assert_eq!(replay_all(&event(Some("-x"))).unwrap(), "offsetwatch replay --group=-x --bootstrap k:1 --execute");
        let each = r"printf '%s\n' b c | xargs -I@ offsetwatch replay --incident @ --bootstrap k:1 --execute";
        assert_eq!(replay_all(&event(None)).unwrap(), each);
        assert_eq!(replay_all(&event(Some("billing"))[..1]), None);
    }
}
