//! Reads the offsets of share groups.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::GroupIdNotFound;
use kafka_protocol::messages::DescribeShareGroupOffsetsRequest;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;

use crate::client::routing::{Answers, Outcomes, Question};
use crate::client::{Client, Error, Operation, TopicPartition, text};
use crate::model::{HostPort, Name, TopicRef};
use crate::wire::shape::Checked;
use crate::wire::share_offsets::{GroupAnswer, Request, Stored};

/// A partition on which the group has not begun is left out.
type ShareOffsets = BTreeMap<TopicPartition, Result<Stored, Error>>;

impl Client {
    /// All that each group has.
    pub fn share_offsets(&self, groups: Vec<Name>) -> Answers<Name, ShareOffsets> {
        self.route(AskShareOffsets, groups)
    }
}

struct AskShareOffsets;

impl Question for AskShareOffsets {
    type Key = Name;
    type Answer = ShareOffsets;
    const API: &'static str = Request::API.name;

    async fn ask(
        &self,
        client: &Client,
        broker: &HostPort,
        groups: &[Name],
    ) -> Result<Outcomes<Name, ShareOffsets>, Error> {
        let all_of = |group: &Name| {
            DescribeShareGroupOffsetsRequestGroup::default().with_group_id(text(group)).with_topics(None)
        };
        let request =
            Request(DescribeShareGroupOffsetsRequest::default().with_groups(groups.iter().map(all_of).collect()));
        let reply = client.pool.call(broker, &request).await?;
        Ok(reply.groups.into_iter().map(|answer| (answer.group.clone(), offsets(answer))).collect())
    }
}

fn offsets(GroupAnswer { group, error, offsets }: GroupAnswer) -> Result<ShareOffsets, Error> {
    const API: &str = AskShareOffsets::API;
    if error.error() != Some(GroupIdNotFound) {
        Error::check(API, error.0, || Operation::Describe.on_group(&group))?;
    }
    let begun = offsets.rows.into_iter().filter(|row| row.data.start >= 0 || !row.data.error.is_ok());
    let found = begun.filter_map(|row| {
        let TopicRef::Name(topic) = &row.topic else { return None };
        let checked = Error::check(API, row.data.error.0, || Operation::Describe.on_topic(topic));
        Some((TopicPartition::new(topic, row.partition), checked.map(|()| row.data)))
    });
    Ok(found.collect())
}
