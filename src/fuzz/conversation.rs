//! A whole connection, through the conversation and on into the engine.

use std::sync::Arc;

use super::{Cuts, Turn, turns};
use crate::conversation::{Conversation, Listener, Observation};
use crate::engine::{Engine, Input, Settings, Source};
use crate::model::{BlindSpot, HostPort, Name, Time};
use crate::wire::Side;

#[derive(Debug, Default, PartialEq)]
struct Heard {
    now: Time,
    observations: Vec<(Time, Option<Name>, Observation)>,
    brokers: Vec<(Vec<HostPort>, bool)>,
    blind: Vec<BlindSpot>,
}

pub fn conversation(input: &[u8]) {
    let Some((cuts, input)) = Cuts::take(input) else { return };
    let turns = turns(input);
    let heard = listen(&turns, cuts);
    assert_eq!(heard, listen(&turns, Cuts::NONE));

    let source = Source::new(1, [127, 0, 0, 1].into(), "path".into(), "b:1".into());
    let (source, mut engine) = (Arc::new(source), Engine::new(Settings::default()));
    for (at, client_id, observation) in heard.observations {
        engine.step(at, Input::Observed { source: source.clone(), client_id, observation });
        engine.step(at, Input::Tick);
    }
}

fn listen(turns: &[Turn], cuts: Cuts) -> Heard {
    let (mut conversation, mut heard) = (Conversation::default(), Heard::default());
    for Turn { side, pause, bytes } in turns {
        heard.now = heard.now + *pause;
        cuts.pieces(bytes).for_each(|piece| match side {
            Side::Request => conversation.client_sent(heard.now, piece, &mut heard),
            Side::Reply => {
                let (unseen, read) = cuts.splice(piece, conversation.ignores());
                conversation.broker_sent(heard.now, &unseen, &mut heard);
                conversation.broker_sent(heard.now, read, &mut heard);
            }
        });
    }
    conversation.broker_closed(heard.now, &mut heard);
    heard.observed(&None, Observation::Closed { by_client: true });
    heard
}

impl Listener for Heard {
    fn observed(&mut self, client_id: &Option<Name>, mut observation: Observation) {
        // A session's idle partitions come in the order of a hash table.
        if let Observation::FetchAnswered { answers, .. } = &mut observation {
            answers.sort_by_key(|row| row.key());
        }
        self.observations.push((self.now, client_id.clone(), observation));
    }

    fn brokers_named(&mut self, brokers: Vec<HostPort>, are_all: bool) {
        self.brokers.push((brokers, are_all));
    }

    fn blind(&mut self, spot: BlindSpot) {
        self.blind.push(spot);
    }
}
