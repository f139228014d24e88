use super::*;
use crate::wire::transaction::Transaction;

fn epoch(producer_epoch: i16) -> Transaction {
    Transaction { id: "tx".into(), producer_id: 1, producer_epoch }
}

/// A producer, with a client id of its own, that commits for a member.
struct Pipeline {
    world: World,
    member: App,
    producer: Arc<Source>,
}

impl Pipeline {
    fn new() -> Self {
        let mut world = World::with_log(0..1000);
        let (mut member, producer) = (world.member("billing", Some(100)), world.connect("path", "kafka-1:9092"));
        world.fetch(&mut member, 500, 1000);
        Self { world, member, producer }
    }

    fn send(&mut self, observation: Observation) {
        self.world.step(Input::Observed {
            source: self.producer.clone(),
            client_id: Some("producer".into()),
            observation,
        });
    }

    fn offer(&mut self, transaction: Transaction, offset: i64, error: i16) {
        let attempts = vec![self.member.row(Attempt { committed: offset.into(), answer: Some(ErrorCode(error)) })];
        let (group, member) = (self.member.group.clone(), Some(self.member.member()));
        self.send(Observation::Commit(Commit {
            group,
            member,
            transaction: Some(transaction),
            generation: None,
            retention: None,
            requested_at: self.world.now,
            attempts,
        }));
    }

    /// Gives the committed offset afterwards.
    fn end(&mut self, transaction: Transaction, is_committed: bool) -> Option<i64> {
        self.send(Observation::TransactionEnded { transaction, is_committed });
        self.world.position().committed_offset
    }
}

#[test]
fn a_committed_transaction_is_evidence_for_its_members_reader() {
    let mut pipeline = Pipeline::new();
    pipeline.offer(epoch(0), 600, 0);
    pipeline.offer(epoch(0), 700, 0);
    assert_eq!(pipeline.world.position().committed_offset, Some(100));
    assert_eq!(pipeline.end(epoch(0), true), Some(700));
    let position = pipeline.world.position();
    assert_eq!(
        (position.attribution, position.client_id.as_deref()),
        (ledger::Attribution::Confirmed, Some("rdkafka"))
    );
}

#[test]
fn offsets_of_a_transaction_that_may_not_have_committed_never_count() {
    let interruptions: [fn(&mut Pipeline); 4] = [
        |pipeline| _ = pipeline.end(epoch(0), false),
        |pipeline| _ = pipeline.end(epoch(1), true),
        |pipeline| {
            pipeline.world.step(Input::Gap { source: pipeline.producer.clone(), client_id: None, is_routine: false })
        },
        |pipeline| pipeline.world.wait(901),
    ];
    for interrupt in interruptions {
        let mut pipeline = Pipeline::new();
        pipeline.offer(epoch(0), 600, 0);
        interrupt(&mut pipeline);
        assert_eq!(pipeline.end(epoch(0), true), Some(100));
    }
}

#[test]
fn a_refused_offset_is_a_failed_commit_until_a_transaction_commits_one() {
    for (error, severity) in [(51, Severity::Info), (22, Severity::Info), (90, Severity::Warning)] {
        let mut pipeline = Pipeline::new();
        pipeline.offer(epoch(0), 600, error);
        pipeline.offer(epoch(1), 600, 0);
        assert_eq!(
            (pipeline.world.of_kind(Kind::CommitFailed).severity, pipeline.world.of_kind(Kind::CommitFailed).state),
            (severity, State::Open)
        );
        pipeline.end(epoch(1), true);
        assert_eq!(pipeline.world.of_kind(Kind::CommitFailed).state, State::Resolved);
    }
}
