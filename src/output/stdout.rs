//! Records on stdout, from a thread of their own, so that a reader that stalls holds up nothing.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::StdoutFormat;
use crate::coverage::Coverage;
use crate::engine::Incident;
use crate::history::outlet::{self, Batch, Inbox, Outlet};
use crate::history::{PackedRecord, Record};
use crate::model::{BlindSpot, Name, Reason};
use crate::report::event::{Event, fold};
use crate::report::prose::Prose;

/// An incident changes several times in its first moments. People see only how it stands after this.
const SETTLE_FOR: Duration = Duration::from_millis(750);

/// The second value writes until the outlet is dropped.
pub fn printer(format: StdoutFormat, coverage: Coverage) -> (Outlet, impl FnOnce() + Send) {
    let when_full = "nobody reads stdout, so lines are missing from it; the API still has the incidents";
    let (outlet, inbox) = outlet::channel(coverage.clone(), BlindSpot::new(Reason::OutputBlocked, when_full));
    let write = move || {
        let is_text = format == StdoutFormat::Text || (format == StdoutFormat::Auto && io::stdout().is_terminal());
        while let Ok(Batch { records, .. }) = inbox.next(Duration::MAX) {
            let outcome = match is_text {
                _ if format == StdoutFormat::Off => Ok(()),
                true => fold(settled(records, &inbox).into_values()).iter().try_for_each(print_text),
                false => records.into_iter().try_for_each(|record| record.unpack().write_line(io::stdout())),
            };
            // A reader that has seen enough of a file, such as `head`, has missed nothing.
            let is_wanted = |error: &io::Error| error.kind() != io::ErrorKind::BrokenPipe || !coverage.time.is_past();
            if let Some(error) = outcome.err().filter(is_wanted) {
                coverage.report(BlindSpot::new(Reason::OutputBlocked, format!("cannot write to stdout: {error}")));
            }
        }
    };
    (outlet, write)
}

/// The latest state of each incident that comes within [`SETTLE_FOR`] of `first`. People get no checkpoints.
fn settled(first: Vec<PackedRecord>, inbox: &Inbox) -> HashMap<Name, Arc<Incident>> {
    let deadline = Instant::now() + SETTLE_FOR;
    let later = std::iter::from_fn(|| inbox.next(deadline.checked_duration_since(Instant::now())?).ok());
    let records = first.into_iter().chain(later.flat_map(|batch| batch.records));
    let incidents = records.filter_map(|record| match record {
        PackedRecord::Other(Record::Incident { incident, .. }) => Some((incident.id.clone(), incident)),
        _ => None,
    });
    incidents.collect()
}

fn print_text(event: &Event) -> io::Result<()> {
    let mut also = Prose::for_stdout();
    if event.incidents.len() > 1 {
        also.paragraph("  ", &format!("That is the worst of one event. {}.", event.headline()));
    }
    io::stdout().write_all((Prose::for_stdout().announce(&event.worst) + &also.finish()).as_bytes())
}
