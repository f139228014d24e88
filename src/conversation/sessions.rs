//! Mirrors the broker's fetch session, so that every answer can be given the offset it answers.
//!
//! Inside a session, a request lists only partitions whose offset changed, and a reply only those with
//! news. An out-of-range error can therefore name a partition that its request did not.

use std::collections::HashMap;
use std::time::Duration;

use super::observation::{Fetched, Wanted};
use crate::model::{BlindSpot, Reason, Row, Time, name_bytes};
use crate::wire::fetch::{Answer, Bounds, Reply, Request, known};

const MAX_PARTITIONS: usize = 100_000;
/// How often the partitions that a session leaves out are reported as unchanged.
const REPORT_IDLE_EVERY: Duration = Duration::from_secs(2);

/// One connection's fetches. Clients without sessions get one session per request.
#[derive(Default)]
pub struct Mirror {
    /// Partitions stay after they leave the session: Java drops each while it holds its records.
    slots: HashMap<Row, Slot>,
    session_id: i32,
    /// Counts sessions. A slot belongs to the current one if it has the same number.
    session: u32,
    /// Counts replies, likewise.
    reply: u32,
    /// The longest name of a topic in it.
    name_bytes: usize,
    idle_reported_at: Time,
}

#[derive(Default)]
struct Slot {
    session: Option<u32>,
    last_reply: u32,
    offset: i64,
    /// From the last answer, unless that was an error. An end that it lacked is -1.
    bounds: [i64; 3],
    has_bounds: bool,
    next_offset: i64,
    /// An answer has come since the offset last jumped.
    settled: bool,
}

impl Slot {
    fn continues_at(&self, offset: i64) -> bool {
        self.settled && self.next_offset == offset
    }
}

impl Mirror {
    /// A name of usual length is covered by the table's spare room.
    pub fn bytes(&self) -> usize {
        self.slots.capacity() * size_of::<(Row, Slot)>() / 7 * 8 + self.slots.len() * self.name_bytes.saturating_sub(64)
    }

    pub fn wanted(&self, request: &Request) -> Vec<Row<Wanted>> {
        let wanted = |row: &Row<i64>| {
            let continues = self.slots.get(&row.key()).is_some_and(|slot| slot.continues_at(row.data));
            row.with(Wanted { offset: row.data, continues })
        };
        request.offsets.rows.iter().map(wanted).collect()
    }

    /// Requests are applied here, in the order in which the broker handles them, because a client
    /// may send the next before this one is answered.
    pub fn answered(&mut self, now: Time, request: &Request, reply: Reply) -> Result<Vec<Row<Fetched>>, BlindSpot> {
        if !reply.error.is_ok() {
            self.session = self.session.wrapping_add(1);
            return Ok(Vec::new());
        }
        self.apply(request, reply.session_id)?;
        self.reply = self.reply.wrapping_add(1);
        let mut fetched: Vec<_> =
            reply.answers.rows.into_iter().map(|row| self.answer(row, request.has_rack)).collect();
        // Silence means "unchanged", except that a throttled reply leaves out everything.
        if request.is_incremental() && !reply.throttled {
            self.add_unchanged(now, request, &mut fetched);
        }
        Ok(fetched)
    }

    fn apply(&mut self, request: &Request, granted_id: i32) -> Result<(), BlindSpot> {
        if !request.is_incremental() || request.session_id != self.session_id {
            self.session = self.session.wrapping_add(1);
            self.session_id = if request.is_incremental() { request.session_id } else { granted_id };
        }
        if self.slots.len() + request.offsets.rows.len() > MAX_PARTITIONS {
            self.slots.retain(|_, slot| slot.session == Some(self.session));
        }
        if self.slots.len() > MAX_PARTITIONS {
            self.slots = HashMap::new();
            let detail = format!("a fetch session has more than {MAX_PARTITIONS} partitions");
            return Err(BlindSpot::new(Reason::Limit, detail));
        }
        for row in &request.offsets.rows {
            let slot = self.slots.entry(row.key()).or_default();
            slot.settled = slot.continues_at(row.data);
            (slot.session, slot.offset, slot.next_offset) = (Some(self.session), row.data, row.data);
            self.name_bytes = self.name_bytes.max(name_bytes(row.topic.name()));
        }
        for row in &request.forgotten.rows {
            if let Some(slot) = self.slots.get_mut(row) {
                slot.session = None;
            }
        }
        Ok(())
    }

    fn answer(&mut self, row: Row<Answer>, has_rack: bool) -> Row<Fetched> {
        let slot = self.slots.get_mut(&row.key()).filter(|slot| slot.session == Some(self.session));
        let Row { topic, partition, data: answer } = row;
        let (offset, continues) = slot.map_or((None, false), |slot| {
            let continues = slot.settled;
            slot.last_reply = self.reply;
            slot.settled = answer.error.is_ok();
            let Bounds { log_start, high_watermark, last_stable } = answer.bounds;
            slot.bounds = [log_start, high_watermark, last_stable].map(|offset| offset.unwrap_or(-1));
            slot.has_bounds = slot.settled;
            slot.next_offset = answer.records.as_ref().map_or(slot.offset, |records| records.next_offset);
            (Some(slot.offset), continues)
        });
        Row { topic, partition, data: Fetched { offset, continues, has_rack, answer } }
    }

    /// Adds the left-out partitions that have just jumped, and now and then all left-out ones.
    fn add_unchanged(&mut self, now: Time, request: &Request, fetched: &mut Vec<Row<Fetched>>) {
        let (session, reply) = (Some(self.session), self.reply);
        let mut add = |key: &Row, slot: &mut Slot| {
            if slot.has_bounds && slot.session == session && slot.last_reply != reply {
                let [log_start, high_watermark, last_stable] = slot.bounds.map(known);
                let answer = Answer { bounds: Bounds { log_start, high_watermark, last_stable }, ..Answer::default() };
                let (offset, has_rack) = (Some(slot.offset), request.has_rack);
                fetched.push(key.with(Fetched { offset, continues: slot.settled, has_rack, answer }));
                (slot.last_reply, slot.settled) = (reply, true);
            }
        };
        if now.since(self.idle_reported_at) >= REPORT_IDLE_EVERY {
            self.idle_reported_at = now;
            self.slots.iter_mut().for_each(|(key, slot)| add(key, slot));
            return;
        }
        for key in request.offsets.rows.iter().map(Row::key) {
            if let Some(slot) = self.slots.get_mut(&key).filter(|slot| !slot.settled) {
                add(&key, slot);
            }
        }
    }
}
