//! Says what a request and its reply mean, in the light of those before them on the connection.

use super::sessions::Mirror;
use super::{Listener, Observation, membership, offsets, shares};
use crate::model::{Name, Time};
use crate::wire::addresses::{Address, Found};
use crate::wire::streams_group::Subtopology;
use crate::wire::{Fault, Observed, Reply, Request};

#[derive(Default)]
pub struct Interpreter {
    fetches: Mirror,
    /// Of the last JoinGroup.
    protocol_type: Option<Name>,
    topology: Vec<Subtopology>,
    topology_bytes: usize,
}

/// A request that waits for its reply.
pub struct Asked {
    pub observed: &'static Observed,
    pub version: i16,
    pub at: Time,
    pub client_id: Option<Name>,
    pub request: Request,
    pub bytes: usize,
}

impl Interpreter {
    /// Returns whether the reply matters.
    pub fn asked(&mut self, asked: &mut Asked, listener: &mut impl Listener) -> bool {
        let observation = match &mut asked.request {
            Request::Fetch(request) if request.from_replica => return false,
            Request::Fetch(request) if !request.offsets.rows.is_empty() => Some(Observation::FetchRequested {
                read_committed: request.read_committed,
                wanted: self.fetches.wanted(request),
            }),
            Request::JoinGroup(request) => {
                self.protocol_type = Some(request.protocol_type.clone());
                membership::joining(request)
            }
            Request::StreamsGroupHeartbeat(request) => {
                if let Some(topology) = request.topology.take() {
                    (self.topology, self.topology_bytes) = (topology, asked.bytes);
                }
                None
            }
            _ => None,
        };
        if matches!(
            asked.request,
            Request::Fetch(_)
                | Request::ShareFetch(_)
                | Request::Heartbeat(_)
                | Request::ConsumerGroupHeartbeat(_)
                | Request::StreamsGroupHeartbeat(_)
        ) {
            listener.consumer_seen();
        }
        observation.into_iter().for_each(|observation| listener.observed(&asked.client_id, observation));
        true
    }

    /// `reply` is `None` when the request went unanswered.
    pub fn answered(
        &mut self,
        now: Time,
        asked: Asked,
        reply: Option<Reply>,
        listener: &mut impl Listener,
    ) -> Result<(), Fault> {
        let Asked { at, client_id, request, .. } = asked;
        let observations = match (request, reply) {
            (Request::Fetch(request), Some(Reply::Fetch(reply))) => {
                let answers = self.fetches.answered(now, &request, reply).map_err(|spot| listener.blind(spot));
                let read_committed = request.read_committed;
                let answers = answers.into_iter().filter(|answers| !answers.is_empty());
                answers
                    .map(|answers| Observation::FetchAnswered { requested_at: at, read_committed, answers })
                    .collect()
            }
            (_, Some(Reply::Metadata(reply))) => {
                listener
                    .observed(&client_id, Observation::Metadata { cluster_id: reply.cluster_id, topics: reply.topics });
                listener.brokers_named(reply.brokers.iter().filter_map(Address::host_port).collect(), true);
                Vec::new()
            }
            (_, Some(Reply::FindCoordinator(reply))) => {
                listener.brokers_named(Found::from(reply).0.iter().filter_map(Address::host_port).collect(), false);
                Vec::new()
            }
            (Request::OffsetFetch(request), Some(Reply::OffsetFetch(reply))) => offsets::fetched(at, &request, reply),
            (_, Some(Reply::DeleteGroups(reply))) => offsets::groups_deleted(reply),
            (Request::LeaveGroup(request), _) => membership::left(request).collect(),
            (request, Some(reply)) => Vec::from_iter(self.with_reply(at, request, reply)?),
            (request, None) => Vec::from_iter(without_reply(at, request)),
        };
        observations.into_iter().for_each(|observation| listener.observed(&client_id, observation));
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.fetches.bytes() + self.topology_bytes
    }

    pub fn forget_fetches(&mut self) {
        self.fetches = Mirror::default();
    }

    fn with_reply(&self, at: Time, request: Request, reply: Reply) -> Result<Option<Observation>, Fault> {
        Ok(match (request, reply) {
            (Request::ListOffsets(request), Reply::ListOffsets(reply)) => offsets::listed(&request, &reply),
            (Request::OffsetCommit(request), Reply::OffsetCommit(reply)) => {
                Some(offsets::commit(at, request, None, &reply.errors.rows))
            }
            (Request::TxnOffsetCommit(request), Reply::TxnOffsetCommit(reply)) => {
                Some(offsets::commit(at, request.commit, Some(request.transaction), &reply.errors.rows))
            }
            (Request::OffsetForLeaderEpoch(request), Reply::OffsetForLeaderEpoch(reply)) => {
                offsets::epochs_ended(&request, &reply)
            }
            (Request::OffsetDelete(request), Reply::OffsetDelete(reply)) => offsets::deleted(request, &reply),
            (_, Reply::DeleteRecords(reply)) => Some(offsets::records_deleted(&reply)),
            (Request::EndTxn(request), Reply::EndTxn(reply)) => offsets::transaction_ended(request, Some(reply.error)),
            (Request::ShareFetch(request), Reply::ShareFetch(reply)) => shares::exchanged(request, Some(reply)),
            (Request::ShareAcknowledge(request), Reply::ShareAcknowledge(reply)) => {
                shares::exchanged(request, Some(reply))
            }
            (Request::JoinGroup(request), Reply::JoinGroup(reply)) => membership::joined(&request, &reply),
            (Request::SyncGroup(request), Reply::SyncGroup(reply)) => {
                membership::synced(&request, &reply, self.protocol_type.as_ref())?
            }
            (Request::Heartbeat(request), Reply::Heartbeat(reply)) => membership::heartbeat(&request, reply.error),
            (Request::ConsumerGroupHeartbeat(request), Reply::ConsumerGroupHeartbeat(reply)) => {
                membership::consumer_heartbeat(request, Some(reply))
            }
            (Request::StreamsGroupHeartbeat(request), Reply::StreamsGroupHeartbeat(reply)) => {
                membership::streams_heartbeat(request, Some(reply), &self.topology)
            }
            _ => None,
        })
    }
}

fn without_reply(at: Time, request: Request) -> Option<Observation> {
    match request {
        Request::OffsetCommit(request) => Some(offsets::commit(at, request, None, &[])),
        Request::TxnOffsetCommit(request) => Some(offsets::commit(at, request.commit, Some(request.transaction), &[])),
        Request::ShareFetch(request) => shares::exchanged(request, None),
        Request::ShareAcknowledge(request) => shares::exchanged(request, None),
        Request::EndTxn(request) => offsets::transaction_ended(request, None),
        Request::ConsumerGroupHeartbeat(request) => membership::consumer_heartbeat(request, None),
        Request::StreamsGroupHeartbeat(request) => membership::streams_heartbeat(request, None, &[]),
        _ => None,
    }
}
