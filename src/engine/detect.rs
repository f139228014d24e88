//! Says what is wrong with an account. It is a function of the ledger's facts and the time, and keeps nothing.
//!
//! [`walk`] posts the facts to the [`books`] in order, and [`damage`] decides what is lost as a run starts. [`stored`]
//! and [`commits`] find what is lost or at risk before the next reader comes, and [`proof`] says whether all readers
//! were watched. [`restart`] is for readers that keep their own offsets, and [`shares`] for share groups.
//! [`conditions`] has what is only stuck or at risk, and when to look again.

mod books;
mod commits;
mod conditions;
mod damage;
mod finding;
mod proof;
mod restart;
mod retention;
mod shares;
mod stored;
mod walk;

pub use books::Books;
pub use finding::{Cause, Finding, Life};
pub use stored::AT_ONCE;

use super::incident::Severity;
use super::ledger::{Account, Current, Group, Key, Log};
use super::rules::Rule;
use super::settings::Settings;
use crate::model::Time;

/// An account, with all around it that a verdict may rest on.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub key: &'a Key,
    pub account: &'a Account,
    pub group: &'a Group,
    pub log: &'a Log,
    pub topic: Current,
    /// The first offset of the copies that `replay` has put here, if they are owed to this group.
    pub copies_from: Option<i64>,
    /// When the offsets of several groups were found gone or gone back, all at once.
    pub many_fell_at: Option<Time>,
    /// Its runs are those of one application, which would be recognised in another pod.
    pub is_one_reader: bool,
    pub settings: &'a Settings,
    pub rule: &'a Rule,
    pub now: Time,
}

pub struct Verdict<'a> {
    pub books: Books<'a>,
    pub findings: Vec<Finding<'a>>,
    /// When time alone may change it.
    pub due: Option<Time>,
}

pub fn judge(scope: Scope<'_>) -> Verdict<'_> {
    let (books, findings) = walk::find(scope);
    let mut verdict = Verdict { books, findings, due: None };
    shares::find(scope, &mut verdict);
    if scope.account.is_watched() || scope.account.trouble.is_some() {
        conditions::find(scope, &mut verdict);
    } else {
        verdict.findings.clear();
    }
    verdict
}

impl Scope<'_> {
    /// For what may well be meant, such as a seek or a pause.
    fn severity_of_habit(&self) -> Severity {
        let is_usually_strict = self.settings.is_every_group_strict && self.key.reader.group().is_some();
        if is_usually_strict || self.rule.is_strict == Some(true) { Severity::Warning } else { Severity::Info }
    }

    /// Kafka Streams deletes from such topics whatever it has committed.
    fn is_purged(&self) -> bool {
        self.key.partition.topic().is_some_and(|topic| topic.ends_with("-repartition"))
    }
}

impl Verdict<'_> {
    /// Whether `deadline` has come. If not, the account is looked at again then.
    fn has_come(&mut self, deadline: Time, now: Time) -> bool {
        if now < deadline {
            self.due = Some(self.due.map_or(deadline, |due| due.min(deadline)));
        }
        deadline <= now
    }
}
