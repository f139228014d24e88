//! Walks a [`Layout`] over bytes as they arrive, and can be interrupted at any byte.

use super::batch::{self, Batch, BatchStart};
use super::cursor::{Cursor, Fault, Halt};
use super::layout::{Kind, Layout, Message, field, tags};
use super::{Api, Side};
use crate::model::{Name, TopicId, TopicRef};

/// Roughly the most that is kept of one message: some 50,000 partitions of a Fetch.
const MAX_KEPT_BYTES: usize = 8 << 20;
/// What storing a value is taken to cost beyond its length.
const COST_PER_VALUE: usize = 24;
/// Kafka's own limit on strings.
const MAX_TEXT_BYTES: usize = i16::MAX as usize;
/// Names are repeated in every series, incident and record. A topic's has 249 bytes at most.
pub const MAX_NAME_BYTES: usize = 1_024;
/// Enough for the small tagged structures that matter.
const TAG_PREVIEW_BYTES: usize = 16;

/// Reads one message into an `M`.
pub struct Walker<M: 'static> {
    message: M,
    client_id: Option<Name>,
    version: i16,
    flexible: bool,
    size: usize,
    cursor: Cursor,
    /// The structures being walked, innermost last. The layout decides the depth, not the input.
    levels: Vec<Level<M>>,
    step: Step,
    kept_bytes: usize,
    tolerates_leftover: bool,
    fault: Option<Fault>,
}

struct Level<M: 'static> {
    fields: Layout<M>,
    next: usize,
    /// Array elements that follow the current one.
    repeats: usize,
}

/// How far a field that takes several reads has got.
#[derive(Clone, Copy)]
enum Step {
    Start,
    Value { length: usize },
    Batch { left: usize },
    BatchRest { left: usize, start: BatchStart },
    Tag { left: u32 },
    TagSize { left: u32, tag: u32 },
    TagValue { left: u32, tag: u32, size: usize },
}

/// How a length is written in versions that are not flexible.
#[derive(Clone, Copy)]
enum Width {
    Int16,
    Int32,
}

impl<M: Message> Walker<M> {
    const REQUEST_HEADER: Layout<M> = &[field(Kind::ClientId), tags()];
    const REPLY_HEADER: Layout<M> = &[tags()];

    /// Reads the `size` bytes of a frame that follow its correlation id.
    pub fn new(api: &Api, side: Side, version: i16, size: usize) -> Self {
        let mut walker = Self::headless(version, size);
        walker.flexible = version >= api.flexible_since;
        // Brokers ignore bytes after a request, and some clients send them.
        walker.tolerates_leftover = side == Side::Request;
        match side {
            Side::Request => walker.enter(Self::REQUEST_HEADER, 1),
            Side::Reply if api.reply_header_has_tags() => walker.enter(Self::REPLY_HEADER, 1),
            Side::Reply => {}
        }
        walker
    }

    /// Reads a structure that is embedded in a bytes field. Those are never flexible.
    pub fn headless(version: i16, size: usize) -> Self {
        Self {
            message: M::default(),
            client_id: None,
            version,
            flexible: false,
            size,
            cursor: Cursor::new(size),
            levels: vec![Level { fields: M::LAYOUT, next: 0, repeats: 0 }],
            step: Step::Start,
            kept_bytes: 0,
            tolerates_leftover: false,
            fault: None,
        }
    }

    /// Consumes `piece` until it is used up, or until the layout ends or cannot be followed.
    /// Returns true in the last two cases: the walker then wants nothing more.
    pub fn feed(&mut self, piece: &mut &[u8]) -> bool {
        if self.fault.is_none() {
            match self.walk(piece) {
                Ok(()) => {}
                Err(Halt::Hungry) => return false,
                Err(Halt::Fault(fault)) => self.fault = Some(fault),
            }
        }
        true
    }

    /// How many of the next bytes it will step over, whatever they are.
    pub fn ignores(&self) -> usize {
        self.cursor.skipping()
    }

    pub fn kept_bytes(&self) -> usize {
        self.kept_bytes
    }

    /// The message and, for a request, its client id.
    pub fn finish(self) -> Result<(M, Option<Name>), Fault> {
        match self.fault {
            Some(fault) => Err(fault),
            None if !self.levels.is_empty() => Err(Fault::Overrun),
            None if self.cursor.left() > 0 && !self.tolerates_leftover => Err(Fault::Leftover),
            None => Ok((self.message, self.client_id)),
        }
    }

    fn walk(&mut self, piece: &mut &[u8]) -> Result<(), Halt> {
        while let Some(level) = self.levels.last_mut() {
            let Some(field) = level.fields.get(level.next) else {
                match level.repeats.checked_sub(1) {
                    Some(repeats) => {
                        // Skipping needs no bytes, so a count alone could otherwise keep this thread busy for seconds.
                        self.cursor.catch_up(piece)?;
                        (level.repeats, level.next) = (repeats, 0);
                    }
                    None => drop(self.levels.pop()),
                }
                continue;
            };
            let depth = self.levels.len() - 1;
            if (field.since..=field.until).contains(&self.version) {
                self.read(&field.kind, piece)?;
                self.step = Step::Start;
            }
            if let Some(level) = self.levels.get_mut(depth) {
                level.next += 1;
            }
        }
        self.cursor.catch_up(piece)
    }

    fn read(&mut self, kind: &Kind<M>, piece: &mut &[u8]) -> Result<(), Halt> {
        match *kind {
            Kind::Skip(count) => self.cursor.skip(count)?,
            Kind::Int8(store) => self.fixed(piece, i8::from_be_bytes, store)?,
            Kind::Int16(store) => self.fixed(piece, i16::from_be_bytes, store)?,
            Kind::Int32(store) => self.fixed(piece, i32::from_be_bytes, store)?,
            Kind::Int64(store) => self.fixed(piece, i64::from_be_bytes, store)?,
            Kind::Uuid(store) => self.fixed(piece, TopicId, store)?,
            Kind::Topic { ids_since, store } if self.version >= ids_since => {
                self.fixed(piece, |id| TopicRef::Id(TopicId(id)), store)?;
            }
            Kind::Topic { store, .. } => {
                let name = self.name(piece)?.ok_or(Fault::BadLength)?;
                store(&mut self.message, TopicRef::Name(name));
            }
            // The one string that keeps its int16 length in flexible versions.
            Kind::ClientId => self.client_id = self.text(piece, false)?,
            Kind::Text(Some(store)) => self.name(piece)?.into_iter().for_each(|name| store(&mut self.message, name)),
            Kind::Note(store) => {
                self.text(piece, self.flexible)?.into_iter().for_each(|note| store(&mut self.message, note))
            }
            Kind::Bytes(Some(store)) => {
                if let Some(length) = self.value_length(piece, Width::Int32, self.flexible)? {
                    store(&mut self.message, self.cursor.take(piece, length, <[u8]>::to_vec)?);
                }
            }
            Kind::Text(None) => self.skip_value(piece, Width::Int16)?,
            Kind::Bytes(None) => self.skip_value(piece, Width::Int32)?,
            Kind::Records(store) => self.batches(piece, store)?,
            Kind::Array { not_null, element } => {
                if let Some(count) = self.length(piece, Width::Int32, self.flexible)? {
                    not_null(&mut self.message);
                    self.enter(element, count);
                }
            }
            Kind::Fields(fields) => self.enter(fields, 1),
            Kind::Optional { not_null, fields } => {
                if i8::from_be_bytes(self.cursor.array(piece)?) >= 0 {
                    not_null(&mut self.message);
                    self.enter(fields, 1);
                }
            }
            Kind::Tags(store) if self.flexible => self.tags(piece, store)?,
            Kind::Tags(_) => {}
            Kind::Mark(note) => note(&mut self.message, self.size - self.cursor.left()),
            Kind::Stop => {
                self.levels.clear();
                self.tolerates_leftover = true;
            }
        }
        Ok(())
    }

    fn enter(&mut self, fields: Layout<M>, times: usize) {
        if let Some(repeats) = times.checked_sub(1) {
            self.levels.push(Level { fields, next: 0, repeats });
        }
    }

    fn keep(&mut self, length: usize) -> Result<(), Fault> {
        self.kept_bytes += length + COST_PER_VALUE;
        if self.kept_bytes > MAX_KEPT_BYTES { Err(Fault::TooMuch) } else { Ok(()) }
    }

    fn fixed<const N: usize, T>(
        &mut self,
        piece: &mut &[u8],
        parse: impl FnOnce([u8; N]) -> T,
        store: fn(&mut M, T),
    ) -> Result<(), Halt> {
        let value = parse(self.cursor.array(piece)?);
        self.keep(N)?;
        store(&mut self.message, value);
        Ok(())
    }

    /// A length or count, or `None` for null. Every element takes a byte at least, so neither can
    /// exceed what is left of the frame.
    fn length(&mut self, piece: &mut &[u8], width: Width, compact: bool) -> Result<Option<usize>, Halt> {
        let length = match width {
            _ if compact => i64::from(self.cursor.varint(piece)?) - 1,
            Width::Int16 => i16::from_be_bytes(self.cursor.array(piece)?).into(),
            Width::Int32 => i32::from_be_bytes(self.cursor.array(piece)?).into(),
        };
        match usize::try_from(length) {
            Ok(length) if length <= self.cursor.left() => Ok(Some(length)),
            Ok(_) => Err(Fault::Overrun.into()),
            // Kafka takes any negative length for null.
            Err(_) => Ok(None),
        }
    }

    /// The length of a value that will be kept. It is remembered in case the value is cut.
    fn value_length(&mut self, piece: &mut &[u8], width: Width, compact: bool) -> Result<Option<usize>, Halt> {
        if let Step::Value { length } = self.step {
            return Ok(Some(length));
        }
        let length = self.length(piece, width, compact)?;
        if let Some(length) = length {
            self.keep(length)?;
            self.step = Step::Value { length };
        }
        Ok(length)
    }

    fn skip_value(&mut self, piece: &mut &[u8], width: Width) -> Result<(), Halt> {
        let length = self.length(piece, width, self.flexible)?;
        Ok(self.cursor.skip(length.unwrap_or(0))?)
    }

    fn name(&mut self, piece: &mut &[u8]) -> Result<Option<Name>, Halt> {
        match self.text(piece, self.flexible)? {
            Some(name) if name.len() > MAX_NAME_BYTES => Err(Fault::LongName.into()),
            name => Ok(name),
        }
    }

    /// Invalid UTF-8 is replaced, as the broker replaces it, so names that it merges merge here too.
    fn text(&mut self, piece: &mut &[u8], compact: bool) -> Result<Option<Name>, Halt> {
        match self.value_length(piece, Width::Int16, compact)? {
            None => Ok(None),
            Some(length) if length > MAX_TEXT_BYTES => Err(Fault::BadLength.into()),
            Some(length) => self.cursor.take(piece, length, |bytes| Some(String::from_utf8_lossy(bytes).into())),
        }
    }

    fn batches(&mut self, piece: &mut &[u8], store: fn(&mut M, &Batch)) -> Result<(), Halt> {
        loop {
            self.step = match self.step {
                Step::Batch { left } if left < batch::START_LEN => return Ok(self.cursor.skip(left)?),
                Step::Batch { left } => {
                    let start = BatchStart::parse(&self.cursor.array(piece)?)?;
                    match left.checked_sub(start.size) {
                        None => return Ok(self.cursor.skip(left - batch::START_LEN)?),
                        Some(left) if start.is_legacy => {
                            store(&mut self.message, &start.legacy());
                            self.cursor.skip(start.size - batch::START_LEN)?;
                            Step::Batch { left }
                        }
                        Some(left) => Step::BatchRest { left, start },
                    }
                }
                Step::BatchRest { left, start } => {
                    store(&mut self.message, &start.complete(&self.cursor.array(piece)?));
                    self.cursor.skip(start.size - batch::START_LEN - batch::REST_LEN)?;
                    Step::Batch { left }
                }
                _ => Step::Batch { left: self.length(piece, Width::Int32, self.flexible)?.unwrap_or(0) },
            };
        }
    }

    fn tags(&mut self, piece: &mut &[u8], store: fn(&mut M, u32, &[u8])) -> Result<(), Halt> {
        loop {
            self.step = match self.step {
                Step::Tag { left: 0 } => return Ok(()),
                Step::Tag { left } => Step::TagSize { left, tag: self.cursor.varint(piece)? },
                Step::TagSize { left, tag } => Step::TagValue { left, tag, size: self.cursor.varint(piece)? as usize },
                Step::TagValue { left, tag, size } => {
                    let preview = size.min(TAG_PREVIEW_BYTES);
                    self.cursor.take(piece, preview, |value| store(&mut self.message, tag, value))?;
                    self.cursor.skip(size - preview)?;
                    Step::Tag { left: left - 1 }
                }
                _ => Step::Tag { left: self.cursor.varint(piece)? },
            };
        }
    }
}
