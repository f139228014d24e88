//! Everything that would have paged somebody, also if it has been taken back since.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::offsetwatch::{Offsetwatch, has_fields};
use super::{ensure, eventually, throughout};

/// Longer than a proxy or a hub holds an incident back, or than a pod's account takes to reach the hub.
pub const SETTLED_AFTER: Duration = Duration::from_millis(4500);

/// The last state of each of `incidents` that was above `info` in any.
pub fn ever_above_info(incidents: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut alarms = BTreeMap::new();
    for incident in incidents {
        let id = incident["id"].to_string();
        if incident["severity"] != "info" || alarms.contains_key(&id) {
            alarms.insert(id, incident);
        }
    }
    alarms.into_values().collect()
}

/// The `ranges` of a position, or of a partition in an audit.
pub fn ranges_of(owner: &Value) -> Vec<(i64, i64, String)> {
    let (ranges, offset) = (owner["ranges"].as_array().into_iter().flatten(), |value: &Value| value.as_i64().unwrap());
    ranges.map(|each| (offset(&each["from"]), offset(&each["to"]), each["status"].as_str().unwrap().into())).collect()
}

impl Offsetwatch {
    /// The incidents on its stdout, also once it has ended.
    pub fn printed_incidents(&self) -> Vec<Value> {
        let lines = self.process.stdout().into_iter().filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        lines.filter(|line| line["type"] == "incident").collect()
    }

    pub fn alarms_so_far(&self) -> Vec<Value> {
        ever_above_info(self.printed_incidents().into_iter().chain(self.list("incidents")))
    }

    /// Waits until there is one alarm with the fields of each of `expected` and no other, and sees that it stays so.
    #[track_caller]
    pub fn assert_alarms<const N: usize>(&self, expected: [Value; N]) -> [Value; N] {
        let matched = || {
            let mut left = self.alarms_so_far();
            let complaint =
                format!("the alarms are {:#}\nand not {:#}", Value::from(&left[..]), Value::from(&expected[..]));
            let mut take = |wanted| left.iter().position(|alarm| has_fields(alarm, wanted)).map(|at| left.remove(at));
            let found = expected.iter().filter_map(&mut take).collect::<Vec<_>>();
            <[Value; N]>::try_from(found).ok().filter(|_| left.is_empty()).ok_or(complaint)
        };
        // Waiting cannot make too many alarms fewer.
        eventually(|| if self.alarms_so_far().len() > N { Ok(()) } else { matched().map(drop) });
        let assert = || matched().unwrap_or_else(|complaint| panic!("{complaint}"));
        throughout(SETTLED_AFTER, || drop(assert()));
        assert()
    }

    /// The `ranges` of a group's position, each as `(from, to, status)`.
    pub fn ranges(&self, group: &str, topic: &str, partition: i32) -> Vec<(i64, i64, String)> {
        let positions = self.list(&format!("positions?group={group}&topic={topic}"));
        let own = positions.iter().filter(|position| position["partition"] == partition);
        own.flat_map(ranges_of).collect()
    }

    /// On partition 0.
    #[track_caller]
    pub fn await_ranges(&self, group: &str, topic: &str, expected: &[(i64, i64, &str)]) {
        eventually(|| {
            let ranges = self.ranges(group, topic, 0);
            let is_same =
                ranges.iter().map(|(from, to, status)| (*from, *to, &status[..])).eq(expected.iter().copied());
            ensure(is_same, || format!("the ranges are {ranges:?}, and not {expected:?}"))
        });
    }
}
