//! Commands for the machine that the browser runs on. An incident's own are written for the host of this process.

use maud::{Markup, html};

use super::Scene;
use super::docs::linked;
use super::parts::text;
use crate::engine::Incident;
use crate::report::advice::{Advice, advice_parts, replay_flags, replay_of_event};
use crate::report::event::Event;
use crate::report::words::{option, quoted};

const REPLAY: &str = "offsetwatch replay ";
const REPLAY_GROUP: &str = "offsetwatch replay --group";
/// Each names a file on the host of this process, so the reader has to append it with a file of their own.
const FILE_FLAGS: [&str; 4] = ["--command-config", "--broker-ca", "--broker-cert", "--broker-key"];

/// An incident's advice. `has_event_command` leaves out the command for the whole group, which is then shown above.
pub fn advice(scene: &Scene, incident: &Incident, has_event_command: bool) -> Markup {
    let parts = Vec::from_iter(advice_parts(&incident.advice));
    let is_repeat = |index: usize| {
        has_event_command && matches!(parts.get(index), Some(Advice::Command(line)) if line.starts_with(REPLAY_GROUP))
    };
    html! {
        @for (index, part) in parts.iter().enumerate() {
            @match part {
                Advice::Command(_) if is_repeat(index) => {},
                Advice::Words(_) if is_repeat(index + 1) => {},
                Advice::Words(words) => p { (linked(words)) },
                Advice::Command(line) if line.starts_with(REPLAY_GROUP) => {
                    (replay(scene, incident, &format!("{REPLAY}{}", option("group", incident.group.as_deref().unwrap_or_default()))))
                },
                Advice::Command(line) if line.starts_with(REPLAY) => {
                    (replay(scene, incident, &format!("{REPLAY}--incident {}", quoted(&incident.id))))
                },
                Advice::Command(line) => (boxed(words(line))),
            }
        }
    }
}

/// The one command for all that an event's reader has skipped and can still get back.
pub fn for_event(scene: &Scene, event: &Event) -> Option<Markup> {
    let (start, example) = replay_of_event(&event.incidents)?;
    Some(replay(scene, example, &start))
}

/// `start` and `end` stand around the address of this page.
pub fn asking_here(scene: &Scene, start: &str, end: &str) -> Markup {
    let end = if end.is_empty() { String::new() } else { format!(" {end}") };
    boxed(html! { (words(&format!("{start} --url "))) span.here { (text(&quoted(&scene.address))) } (words(&end)) })
}

/// What the reader must append, since only they know where their files are.
pub fn to_append(scene: &Scene, flags: &[&str]) -> Markup {
    let flags = Vec::from_iter(scene.has_token.then_some("--token-file").into_iter().chain(flags.iter().copied()));
    html! {
        @if !flags.is_empty() {
            p.quiet.append {
                "Append " @for (index, flag) in flags.iter().enumerate() { @if index > 0 { ", " } code { (flag) " FILE" } }
                ", with your own copy."
            }
        }
    }
}

fn replay(scene: &Scene, incident: &Incident, start: &str) -> Markup {
    let flags = Vec::from_iter(replay_flags(incident).unwrap_or_default().split(' '));
    let broker = flags.iter().skip_while(|flag| **flag != "--bootstrap").nth(1).and_then(|word| address(word));
    let tls = if flags.contains(&"--broker-tls") { " --broker-tls" } else { "" };
    let end = format!("--bootstrap {}{tls} --execute", quoted(broker.unwrap_or("BROKER")));
    let files = Vec::from_iter(FILE_FLAGS.into_iter().filter(|flag| flags.contains(flag)));
    html! { (asking_here(scene, start, &end)) (to_append(scene, &files)) }
}

/// A word of a command, if it is a host and a port. One with an IPv6 address has been quoted.
fn address(word: &str) -> Option<&str> {
    let bare = word.strip_prefix("$'").and_then(|rest| rest.strip_suffix('\'')).unwrap_or(word);
    bare.chars().all(|c| c.is_ascii_alphanumeric() || "._-:[]".contains(c)).then_some(bare)
}

/// A browser would break a line in the middle of `--to-offset`.
fn words(line: &str) -> Markup {
    html! { @for word in text(line).split_inclusive(' ') { span { (word) } } }
}

fn boxed(line: Markup) -> Markup {
    html! { div.command { pre { code { (line) } } button type="button" { "Copy" } } }
}
