//! Scenarios of a few lines each, on a virtual clock.

mod attribution;
mod closing;
mod clusters;
mod commit_failed;
mod exits;
mod gaps;
mod handover;
mod limits;
mod offset_lost;
mod out_of_range;
mod own_offsets;
mod positions;
mod ranges;
mod transactions;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::damage::Range;
use super::*;
use crate::conversation::{Attempt, Commit, Departure, Fetched, Listed, ListedAs, Membership, StoredOffsets, Wanted};
use crate::model::{ErrorCode, Reason, Row, Timeline, TopicRef};
use crate::wire::fetch::{Answer, Bounds, Records};

/// An engine, what it has said, and the log of the one partition that everybody reads.
struct World {
    engine: Engine,
    now: Time,
    log: std::ops::Range<i64>,
    incidents: Vec<Arc<Incident>>,
    news: usize,
    positions: HashMap<PositionKey, Position>,
    counts: BTreeMap<Counter, u64>,
    blind: Vec<Reason>,
    questions: Vec<Questions>,
    rereads: Vec<Arc<Recovery>>,
    next_connection: u64,
}

/// A consumer, with a connection for its group and one for fetching.
#[derive(Clone)]
struct App {
    group: Name,
    topic: TopicRef,
    coordinator: Arc<Source>,
    fetcher: Arc<Source>,
    /// Where its fetching connection left off.
    next: Option<i64>,
}

impl World {
    fn with_log(log: std::ops::Range<i64>) -> Self {
        Self::with(Settings { instance: "test".into(), ..Settings::default() }, log)
    }

    fn with(settings: Settings, log: std::ops::Range<i64>) -> Self {
        let (incidents, positions, counts, blind) = Default::default();
        Self {
            engine: Engine::new(settings),
            now: Time::default() + Duration::from_secs(1_800_000_000),
            log,
            incidents,
            news: 0,
            positions,
            counts,
            blind,
            questions: Vec::new(),
            rereads: Vec::new(),
            next_connection: 0,
        }
    }

    fn step(&mut self, input: Input) {
        self.now = self.now + Duration::from_millis(1);
        for event in self.engine.step(self.now, input) {
            match event {
                Event::Incident { incident, is_news } => {
                    self.news += usize::from(is_news);
                    match self.incidents.iter_mut().find(|known| known.id == incident.id) {
                        Some(known) => *known = incident,
                        None => self.incidents.push(incident),
                    }
                }
                Event::IncidentForgotten(id) => self.incidents.retain(|known| known.id != id),
                Event::Position(key, Some(position)) => _ = self.positions.insert(key, *position),
                Event::Position(key, None) => _ = self.positions.remove(&key),
                Event::Count(_, counter, amount) => *self.counts.entry(counter).or_default() += amount,
                Event::Blind(spot) => self.blind.push(spot.reason),
                Event::Probe(questions) => self.questions.push(*questions),
                Event::Recovery(recovery) => self.rereads.push(recovery),
                Event::Took(..) | Event::Coordinator(..) => {}
            }
        }
    }

    /// Every client has the same address and id.
    fn observe(&mut self, source: &Arc<Source>, observation: Observation) {
        self.step(Input::Observed { source: source.clone(), client_id: Some("rdkafka".into()), observation });
    }

    fn gap(&mut self, app: &App, is_routine: bool) {
        self.step(Input::Gap { source: app.fetcher.clone(), client_id: None, is_routine });
    }

    fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        self.step(Input::Tick);
    }

    fn connect(&mut self, path: &str, broker: &str) -> Arc<Source> {
        self.next_connection += 1;
        let (connection, client_ip) = (self.next_connection, [10, 0, 0, 1].into());
        Arc::new(Source::new(connection, client_ip, path.into(), broker.into()))
    }

    fn app(&mut self, group: &str) -> App {
        let (coordinator, fetcher) = (self.connect("path", "kafka-1:9092"), self.connect("path", "kafka-1:9092"));
        App { group: group.into(), topic: TopicRef::Name("orders".into()), coordinator, fetcher, next: None }
    }

    /// A member that has been assigned the partition and told its stored offset.
    fn member(&mut self, group: &str, stored: Option<i64>) -> App {
        let app = self.app(group);
        self.assign(&app, true);
        self.tell_offset(&app, stored);
        app
    }

    fn assign(&mut self, app: &App, is_assigned: bool) {
        let assigned = Some(Vec::from_iter(is_assigned.then(|| app.row(()))));
        let membership =
            Membership { group: app.group.clone(), member: app.member(), assigned, ..Membership::default() };
        self.observe(&app.coordinator, Observation::Membership(membership));
    }

    fn tell_offset(&mut self, app: &App, stored: Option<i64>) {
        let offsets = vec![app.row(stored.map(Into::into))];
        self.observe(
            &app.coordinator,
            Observation::OffsetsFetched(StoredOffsets {
                group: app.group.clone(),
                requested_at: self.now,
                names_partitions: true,
                unstable: Vec::new(),
                offsets,
            }),
        );
    }

    /// Gives the offset that was listed.
    fn list(&mut self, app: &App, what: ListedAs) -> i64 {
        let offset = if what == ListedAs::LogStart { self.log.start } else { self.log.end };
        self.observe(&app.fetcher, Observation::OffsetsListed(vec![app.row(Listed { what, offset })]));
        offset
    }

    /// A fetch that gets the records up to `until`, or is refused if the log does not have `offset`.
    fn fetch(&mut self, app: &mut App, offset: i64, until: i64) {
        let requested_at = self.request(app, offset);
        let answer =
            if (self.log.start..=self.log.end).contains(&offset) { self.served(offset, until) } else { refused() };
        self.answer(app, offset, requested_at, answer);
    }

    fn request(&mut self, app: &App, offset: i64) -> Time {
        let wanted = vec![app.row(Wanted { offset, continues: app.next == Some(offset) })];
        self.observe(&app.fetcher, Observation::FetchRequested { read_committed: false, wanted });
        self.now
    }

    fn answer(&mut self, app: &mut App, offset: i64, requested_at: Time, answer: Answer) {
        let continues = app.next == Some(offset);
        app.next = answer.error.is_ok().then(|| answer.records.as_ref().map_or(offset, |records| records.next_offset));
        let answers = vec![app.row(Fetched { offset: Some(offset), continues, has_rack: false, answer })];
        self.observe(&app.fetcher, Observation::FetchAnswered { requested_at, read_committed: false, answers });
    }

    /// The batch was written at second `offset`.
    fn served(&self, offset: i64, until: i64) -> Answer {
        let mut timeline = Timeline::default();
        timeline.push(offset, until, offset * 1000);
        let end = Some(self.log.end);
        Answer {
            bounds: Bounds { log_start: Some(self.log.start), high_watermark: end, last_stable: end },
            records: (offset < until).then_some(Records {
                next_offset: until,
                data_end: Some(until),
                last_epoch: Some(0),
                timeline,
            }),
            ..Answer::default()
        }
    }

    /// Asks for an end of the log, and fetches from there to the end.
    fn reset(&mut self, app: &mut App, to: ListedAs) {
        let offset = self.list(app, to);
        self.fetch(app, offset, self.log.end);
    }

    fn commit(&mut self, app: &App, offset: i64) {
        self.attempt(app, offset, Some(0), true);
    }

    fn attempt(&mut self, app: &App, offset: i64, error: Option<i16>, as_member: bool) {
        let attempts = vec![app.row(Attempt { committed: offset.into(), answer: error.map(ErrorCode) })];
        let commit = Commit {
            group: app.group.clone(),
            member: as_member.then(|| app.member()),
            transaction: None,
            generation: None,
            retention: None,
            requested_at: self.now,
            attempts,
        };
        self.observe(&app.coordinator, Observation::Commit(commit));
    }

    fn reconnect(&mut self, app: &mut App, broker: &str) {
        self.observe(&app.fetcher, Observation::Closed { by_client: true });
        self.move_to(app, broker);
    }

    /// The old connection stays open.
    fn move_to(&mut self, app: &mut App, broker: &str) {
        (app.fetcher, app.next) = (self.connect("path", broker), None);
    }

    fn leave(&mut self, app: &App) {
        self.observe(
            &app.coordinator,
            Observation::MemberGone {
                group: app.group.clone(),
                member: app.member(),
                departure: Departure::Left(None),
            },
        );
        self.crash(app);
    }

    fn crash(&mut self, app: &App) {
        [&app.coordinator, &app.fetcher]
            .into_iter()
            .for_each(|source| self.observe(source, Observation::Closed { by_client: true }));
    }

    #[track_caller]
    fn incident(&self) -> &Incident {
        assert_eq!(self.incidents.len(), 1, "{:#?}", self.incidents);
        &self.incidents[0]
    }

    #[track_caller]
    fn of_kind(&self, kind: Kind) -> &Incident {
        let found: Vec<_> = self.incidents.iter().filter(|incident| incident.kind == kind).collect();
        assert_eq!(found.len(), 1, "{:#?}", self.incidents);
        found[0]
    }

    fn kinds(&self) -> Vec<(Kind, Severity)> {
        self.incidents.iter().map(|incident| (incident.kind, incident.severity)).collect()
    }

    fn all_positions(&mut self) -> Vec<Position> {
        self.step(Input::Tick);
        let mut positions: Vec<Position> = self.positions.values().cloned().collect();
        positions
            .sort_by_key(|position| (position.cluster_id.clone(), position.group.is_none(), position.group.clone()));
        positions
    }

    #[track_caller]
    fn position(&mut self) -> Position {
        let mut positions = self.all_positions();
        assert_eq!(positions.len(), 1, "{positions:#?}");
        positions.remove(0)
    }
}

impl App {
    fn row<T>(&self, data: T) -> Row<T> {
        Row { topic: self.topic.clone(), partition: 3, data }
    }

    fn member(&self) -> Name {
        format!("member-{}", self.coordinator.connection).into()
    }
}

fn refused() -> Answer {
    Answer { error: ErrorCode(1), ..Answer::default() }
}

/// Deleted, skipped, replayed and at risk. `0..0` is none.
fn damage(ranges: [std::ops::Range<i64>; 4]) -> Damage {
    let [deleted, skipped, replayed, at_risk] = ranges.map(|range| Range::new(range.start, range.end));
    Damage { deleted, skipped, replayed, at_risk }
}
