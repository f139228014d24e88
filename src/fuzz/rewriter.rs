//! A whole connection through the gateway: every byte comes out as it went in, but for addresses and versions.

use std::sync::Arc;

use super::{Cuts, Turn, turns};
use crate::conversation::exchange::{Exchange, Head, ReplyPiece};
use crate::coverage::Coverage;
use crate::model::{HostPort, Reason};
use crate::proxy::{AddressBook, Rewriter};
use crate::wire::addresses::{Carrier, Place};
use crate::wire::{Side, api_versions, array_at};

/// The size and the correlation id.
const PREFIX_LEN: usize = 8;

/// A reply, or bytes that are none.
type Stretch = (Option<Head>, Vec<u8>);

pub fn rewriter(input: &[u8]) {
    let Some((cuts, input)) = Cuts::take(input) else { return };
    let turns = turns(input);
    let outcome = pass(&turns, cuts);
    assert_eq!(outcome, pass(&turns, Cuts::NONE));

    let mut passed = &outcome.0[..];
    for (head, sent) in stretches(&turns) {
        let length = match head {
            Some(head) if !passed.starts_with(&sent) => assert_change_is_allowed(head, &sent, passed),
            _ => {
                assert!(passed.starts_with(&sent), "bytes of no known reply have changed");
                sent.len()
            }
        };
        passed = &passed[length..];
    }
    assert!(passed.is_empty(), "bytes were added");
}

/// What the client gets, the brokers that were learned, and the number of leaks.
fn pass(turns: &[Turn], cuts: Cuts) -> (Vec<u8>, Vec<Option<HostPort>>, u64) {
    let (book, coverage) = (Arc::new(AddressBook::new(7000..=7003, Vec::new())), Coverage::new());
    let (mut rewriter, mut passed) = (Rewriter::new(book.clone(), "gateway".into(), coverage.clone()), Vec::new());
    for Turn { side, bytes, .. } in turns {
        cuts.pieces(bytes).for_each(|piece| match side {
            Side::Request => rewriter.client_sent(piece),
            Side::Reply => {
                let (unseen, read) = cuts.splice(piece, rewriter.ignores());
                assert_eq!(rewriter.broker_sent(&unseen), unseen, "it changed or held bytes that it ignores");
                passed.extend_from_slice(&piece[..unseen.len()]);
                passed.extend_from_slice(&rewriter.broker_sent(read));
            }
        });
    }
    passed.extend(rewriter.take_held());
    (passed, (7000..=7003).map(|port| book.broker_at(port)).collect(), coverage.count(Reason::AddressLeak))
}

fn stretches(turns: &[Turn]) -> Vec<Stretch> {
    let (mut exchange, mut stretches, mut current) = (Exchange::<()>::default(), Vec::new(), Stretch::default());
    let mut prefix: Vec<u8> = Vec::new();
    for Turn { side, bytes, .. } in turns {
        let rest = &mut &bytes[..];
        while *side == Side::Request && exchange.next_request(rest).is_some() {}
        while let Some(piece) = if *side == Side::Reply { exchange.next_reply(rest) } else { None } {
            match piece {
                ReplyPiece::Prefix(bytes) => prefix.extend(bytes),
                ReplyPiece::Begin(head, _) => {
                    stretches.push(std::mem::replace(&mut current, (Some(head), std::mem::take(&mut prefix))));
                }
                ReplyPiece::Body(bytes) | ReplyPiece::Unread(bytes) => {
                    current.1.extend(prefix.drain(..).chain(bytes.iter().copied()))
                }
                ReplyPiece::End => stretches.push(std::mem::take(&mut current)),
                ReplyPiece::Blind(_) => current.1.append(&mut prefix),
                ReplyPiece::Unanswered(()) => {}
            }
        }
    }
    stretches.extend([current, (None, prefix)]);
    let sent = turns.iter().filter(|turn| turn.side == Side::Reply).flat_map(|turn| &turn.bytes);
    assert!(stretches.iter().flat_map(|(_, bytes)| bytes).eq(sent), "the exchange lost or added bytes");
    stretches
}

/// Gives the length of the changed reply, with which `passed` starts.
fn assert_change_is_allowed(Head { key, version, body_size }: Head, sent: &[u8], passed: &[u8]) -> usize {
    let Some(carrier) = Carrier::find(key) else {
        assert_eq!(key, api_versions::API.key, "a reply without addresses has changed");
        // An entry is a key, its oldest version and its newest. Only the last may change, and only to our own.
        let is_capped_at = |at: usize| {
            let newest = api_versions::newest_readable(i16::from_be_bytes(array_at(sent, at - 4)));
            newest == Some(i16::from_be_bytes(array_at(passed, at)))
        };
        assert!((0..sent.len()).all(|at| sent[at] == passed[at] || is_capped_at(at) || is_capped_at(at - 1)));
        return sent.len();
    };
    let walk = |reply: &[u8], body_size: usize| {
        let (mut decoder, mut rest) = (carrier.decoder(version, body_size), &reply[PREFIX_LEN..]);
        decoder.feed(&mut rest);
        (decoder.finish().map(|(found, _)| found.0), reply.len() - rest.len())
    };
    if carrier.place != Place::Front {
        let tail_at = walk(sent, body_size).1;
        assert_eq!(sent[..tail_at], passed[..tail_at], "more than the tail has changed");
        return sent.len();
    }
    let new_size = u32::from_be_bytes(array_at(passed, 0)) as usize - 4;
    let passed = &passed[..sent.len() + new_size - body_size];
    let without_addresses = |reply: &[u8], body_size| {
        let spans: Vec<_> = walk(reply, body_size).0.into_iter().flatten().map(|address| address.span).collect();
        let is_kept = |at: &usize| *at < PREFIX_LEN || !spans.iter().any(|span| span.contains(&(at - PREFIX_LEN)));
        (4..reply.len()).filter(is_kept).map(|at| reply[at]).collect::<Vec<u8>>()
    };
    assert_eq!(without_addresses(sent, body_size), without_addresses(passed, new_size));
    passed.len()
}
