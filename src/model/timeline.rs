//! When the records at some offsets were written, in bounded memory.

use super::{bytes_of, make_room};

/// More marks than this are thinned, which costs about a sixteenth of the span in precision.
const MAX_MARKS: usize = 32;
/// Batches closer in time than this share a mark.
const FINEST_MILLIS: u64 = 250;
/// Halvings after which a mark may be more than half a minute off.
const MAX_EXACT_COARSENESS: u32 = 7;
const UNKNOWN: i64 = -1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    pub offset: i64,
    pub unix_millis: i64,
}

/// Marks in offset order. Each stands for the offsets up to the next, and the last up to `end`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    pub marks: Vec<Mark>,
    pub end: i64,
    /// Marks that only offsets below this need are the first to go.
    pub floor: i64,
    /// How often the precision has been halved.
    pub coarseness: u32,
}

impl Timeline {
    /// Notes a batch of the offsets `from..to` that follows those noted before.
    pub fn push(&mut self, from: i64, to: i64, unix_millis: i64) {
        self.end = to;
        let mark = Mark { offset: from, unix_millis };
        if self.marks.last().is_some_and(|last| alike(last, &mark, self.coarseness)) {
            return;
        }
        // Most have one mark.
        self.marks.reserve_exact(usize::from(self.marks.is_empty()));
        self.marks.push(mark);
        if self.marks.len() > MAX_MARKS && self.passed() > 0 {
            self.marks.remove(0);
        }
        while self.marks.len() > MAX_MARKS {
            self.coarseness += 1;
            let coarseness = self.coarseness;
            self.marks.dedup_by(|later, earlier| alike(earlier, later, coarseness));
        }
    }

    /// Adds the answer to a fetch at `asked`, which may lie before or beyond what is known.
    pub fn extend(&mut self, asked: i64, answer: &Timeline) {
        if answer.marks.is_empty() {
            return;
        }
        self.marks.retain(|mark| mark.offset < asked);
        if !self.marks.is_empty() && self.end < asked {
            self.push(self.end, asked, UNKNOWN);
        }
        for (index, mark) in answer.marks.iter().enumerate() {
            let from = if index == 0 { asked } else { mark.offset };
            // Not in `push`: an answer's timeline is built on the forwarding thread, and is not kept.
            make_room(&mut self.marks);
            self.push(from, answer.end, mark.unix_millis);
        }
    }

    /// The times below `offset` are kept only while there is room, in case a commit goes back.
    pub fn forget_below(&mut self, offset: i64) {
        self.floor = offset;
        if self.coarseness > 0 {
            self.marks.drain(..self.passed());
        }
        if self.marks.len() <= MAX_MARKS / 4 {
            self.coarseness = 0;
        }
    }

    pub fn bytes(&self) -> usize {
        bytes_of(&self.marks)
    }

    fn passed(&self) -> usize {
        self.marks.partition_point(|mark| mark.offset <= self.floor).saturating_sub(1)
    }

    /// Whether its times are close enough to be shown as those of particular records.
    pub fn is_exact(&self) -> bool {
        self.coarseness <= MAX_EXACT_COARSENESS
    }

    /// The Unix time in milliseconds of the batch that holds `offset`, if that batch was seen.
    pub fn written_at(&self, offset: i64) -> Option<i64> {
        let mark = self.marks.iter().rfind(|mark| mark.offset <= offset)?;
        (offset < self.end && mark.unix_millis >= 0).then_some(mark.unix_millis)
    }
}

fn alike(a: &Mark, b: &Mark, coarseness: u32) -> bool {
    u128::from(a.unix_millis.abs_diff(b.unix_millis)) < u128::from(FINEST_MILLIS) << coarseness
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i64 = 1_700_000_000_000;

    fn one_batch_a_second(offsets: std::ops::Range<i64>) -> Timeline {
        let mut timeline = Timeline::default();
        offsets.for_each(|offset| timeline.push(offset, offset + 1, START + offset * 1000));
        timeline
    }

    #[test]
    fn a_long_history_stays_small_and_roughly_right() {
        let timeline = one_batch_a_second(0..100_000);
        assert!(timeline.marks.len() <= MAX_MARKS);
        for offset in [0, 777, 50_000, 99_999] {
            let early_by = START + offset * 1000 - timeline.written_at(offset).unwrap();
            assert!((0..100_000_000 / 16).contains(&early_by), "{offset}: {early_by}");
        }
    }

    #[test]
    fn offsets_that_were_jumped_over_have_no_time() {
        let mut timeline = one_batch_a_second(0..3);
        timeline.extend(10, &one_batch_a_second(10..12));
        let times = [2, 5, 11, 12].map(|offset| timeline.written_at(offset));
        assert_eq!(times, [Some(START + 2000), None, Some(START + 11_000), None]);
    }

    #[test]
    fn wild_timestamps_do_not_overflow() {
        let mut timeline = Timeline::default();
        for offset in 0..1000 {
            timeline.push(offset, offset + 1, if offset % 2 == 0 { i64::MIN } else { i64::MAX });
        }
        assert!(timeline.marks.len() <= MAX_MARKS);
    }
}
