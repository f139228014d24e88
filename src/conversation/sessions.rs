//! Mirrors the broker's fetch session, so that every answer can be given the offset it answers.
//!
//! Inside a session, a request lists only partitions whose offset changed, and a reply only those with
//! news. An out-of-range error can therefore name a partition that its request did not.

mod slots;

use std::time::Duration;

use slots::{Slot, Slots};

use super::observation::{Fetched, Wanted};
use crate::model::{BlindSpot, Reason, Row, Time, TopicRef};
use crate::wire::fetch::{Answer, Bounds, Reply, Request, known};

const MAX_PARTITIONS: usize = 100_000;
/// How often the partitions that a session leaves out are reported as unchanged.
const REPORT_IDLE_EVERY: Duration = Duration::from_secs(2);

/// One connection's fetches. Clients without sessions get one session per request.
#[derive(Default)]
pub struct Mirror {
    /// Partitions stay after they leave the session: Java drops each while it holds its records.
    slots: Slots,
    session_id: i32,
    /// Counts sessions. A slot belongs to the current one if it has the same number.
    session: u32,
    /// Counts replies, likewise.
    reply: u32,
    idle_reported_at: Time,
}

impl Mirror {
    pub fn bytes(&self) -> usize {
        self.slots.bytes()
    }

    pub fn wanted(&self, request: &Request) -> Vec<Row<Wanted>> {
        let wanted = |row: &Row<i64>| {
            let continues = self.slots.get(row).is_some_and(|slot| slot.continues_at(row.data));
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
            self.slots.retain(|slot| slot.is_in(self.session));
        }
        if self.slots.len() > MAX_PARTITIONS {
            self.slots = Slots::default();
            let detail = format!("a fetch session has more than {MAX_PARTITIONS} partitions");
            return Err(BlindSpot::new(Reason::Limit, detail));
        }
        self.slots.add(&request.offsets.rows);
        for row in &request.offsets.rows {
            let Some(slot) = self.slots.get_mut(row) else { continue };
            slot.settled = slot.continues_at(row.data);
            (slot.session, slot.is_forgotten, slot.offset, slot.next_offset) =
                (self.session, false, row.data, row.data);
        }
        for row in &request.forgotten.rows {
            if let Some(slot) = self.slots.get_mut(row) {
                slot.is_forgotten = true;
            }
        }
        Ok(())
    }

    fn answer(&mut self, row: Row<Answer>, has_rack: bool) -> Row<Fetched> {
        let slot = self.slots.get_mut(&row).filter(|slot| slot.is_in(self.session));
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
        let (session, reply) = (self.session, self.reply);
        let mut add = |topic: &TopicRef, slot: &mut Slot| {
            if slot.has_bounds && slot.is_in(session) && slot.last_reply != reply {
                let [log_start, high_watermark, last_stable] = slot.bounds.map(known);
                let answer = Answer { bounds: Bounds { log_start, high_watermark, last_stable }, ..Answer::default() };
                let (offset, has_rack) = (Some(slot.offset), request.has_rack);
                let data = Fetched { offset, continues: slot.settled, has_rack, answer };
                fetched.push(Row { topic: topic.clone(), partition: slot.partition, data });
                (slot.last_reply, slot.settled) = (reply, true);
            }
        };
        if now.since(self.idle_reported_at) >= REPORT_IDLE_EVERY {
            self.idle_reported_at = now;
            self.slots.iter_mut().for_each(|(topic, slot)| add(topic, slot));
            return;
        }
        for row in &request.offsets.rows {
            if let Some(slot) = self.slots.get_mut(row).filter(|slot| !slot.settled) {
                add(&row.topic, slot);
            }
        }
    }
}
