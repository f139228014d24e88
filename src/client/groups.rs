//! Which groups there are, and who is in them.

mod shares;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, DescribeGroupsRequest, ListGroupsRequest};

use super::routing::{Answers, Outcomes, Question};
use super::{Client, Error, Operation, text};
use crate::model::{HostPort, Name, TopicRef};
use crate::wire::classic_group::{CONSUMER_PROTOCOL, assigned_partitions};

/// The state of a group that does not exist. DescribeGroups says it of every group that is not classic.
const DEAD: &str = "Dead";
/// A reply holds every member's subscription and assignment.
const MAX_DESCRIBED_AT_ONCE: usize = 20;
const STABLE: &str = "Stable";

#[derive(Clone, Debug, PartialEq)]
pub enum Membership {
    /// Also for a group that does not exist.
    Empty,
    Members(Vec<Member>),
    /// It has members, but is of a type whose members we cannot list, such as `streams`.
    Active {
        group_type: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub client_id: String,
    pub host: String,
    /// A static member stays in its group after it has closed, until its session ends.
    pub instance_id: Option<String>,
    /// Those that it is assigned. `None` during a rebalance, and for a member that is no consumer.
    pub topics: Option<Vec<Name>>,
}

/// Groups, each with whether it has members.
type InUse = Vec<(Name, bool)>;

impl Client {
    /// Those that this broker coordinates, and that we may describe.
    pub async fn groups_of(&self, broker: &HostPort) -> Result<Vec<Name>, Error> {
        Ok(self.groups_in_use(broker).await?.into_iter().map(|(name, _)| name).collect())
    }

    /// The same, each with whether it has members.
    pub async fn groups_in_use(&self, broker: &HostPort) -> Result<InUse, Error> {
        Ok(self.groups_by_type(broker).await?.0)
    }

    /// The same, and then the share groups, which have no committed offsets.
    pub async fn groups_by_type(&self, broker: &HostPort) -> Result<(InUse, InUse), Error> {
        let groups = self.retrying(|| self.list_groups(broker)).await?;
        let of_type = |is_share| {
            let own = groups.iter().filter(|group| group.group_type.eq_ignore_ascii_case("share") == is_share);
            own.map(|group| (group.group_id.as_str().into(), has_members(group))).collect()
        };
        Ok((of_type(false), of_type(true)))
    }

    pub async fn membership(&self, group: Name) -> Result<Membership, Error> {
        self.route_one(AskMembers, group).await
    }

    pub fn memberships(&self, groups: Vec<Name>) -> Answers<Name, Membership> {
        self.route(AskMembers, groups)
    }

    async fn list_groups(&self, broker: &HostPort) -> Result<Vec<ListedGroup>, Error> {
        let reply = self.pool.call(broker, &ListGroupsRequest::default()).await?;
        Error::check("ListGroups", reply.error_code, || Operation::Describe.on_cluster())?;
        // Before Kafka 2.6, the list has no states.
        let (mut stateless, mut groups): (Vec<_>, Vec<_>) =
            reply.groups.into_iter().partition(|group| group.group_state.is_empty());
        for some in stateless.chunks_mut(MAX_DESCRIBED_AT_ONCE) {
            let names = some.iter().map(|group| group.group_id.clone()).collect();
            let described = self.pool.call(broker, &DescribeGroupsRequest::default().with_groups(names)).await?.groups;
            for listed in some {
                // One that has moved, or that we may not describe, stays without.
                let found = described.iter().find(|group| group.group_id == listed.group_id);
                listed.group_state = found.map(|group| group.group_state.clone()).unwrap_or_default();
            }
        }
        groups.append(&mut stateless);
        Ok(groups)
    }
}

fn has_members(group: &ListedGroup) -> bool {
    !["Empty", DEAD].contains(&&*group.group_state)
}

struct AskMembers;

impl Question for AskMembers {
    type Key = Name;
    type Answer = Membership;
    const API: &'static str = "DescribeGroups";

    async fn ask(
        &self,
        client: &Client,
        broker: &HostPort,
        groups: &[Name],
    ) -> Result<Outcomes<Name, Membership>, Error> {
        let mut outcomes = Outcomes::new();
        for group in groups {
            outcomes.insert(group.clone(), membership(client, broker, group).await);
        }
        Ok(outcomes)
    }
}

/// Each type of group has a request of its own.
async fn membership(client: &Client, broker: &HostPort, group: &str) -> Result<Membership, Error> {
    let members = match classic_members(client, broker, group).await? {
        None => consumer_members(client, broker, group).await?,
        members => members,
    };
    if let Some(members) = members {
        return Ok(if members.is_empty() { Membership::Empty } else { Membership::Members(members) });
    }
    let is_active = |listed: &&ListedGroup| listed.group_id.as_str() == group && has_members(listed);
    let listed = client.list_groups(broker).await?;
    Ok(listed
        .iter()
        .find(is_active)
        .map_or(Membership::Empty, |listed| Membership::Active { group_type: listed.group_type.to_string() }))
}

/// `None` if there is no such group of this type.
async fn classic_members(client: &Client, broker: &HostPort, group: &str) -> Result<Option<Vec<Member>>, Error> {
    let reply = client.pool.call(broker, &DescribeGroupsRequest::default().with_groups(vec![text(group)])).await?;
    let described = reply.groups.first().ok_or_else(|| Error::left_out(AskMembers::API))?;
    Error::check(AskMembers::API, described.error_code, || Operation::Describe.on_group(group))?;
    let is_readable = &*described.group_state == STABLE && &*described.protocol_type == CONSUMER_PROTOCOL;
    let members = described.members.iter().map(|each| {
        let rows = assigned_partitions(&each.member_assignment).ok().filter(|_| is_readable);
        let name = |topic| if let TopicRef::Name(name) = topic { Some(name) } else { None };
        let topics = rows.map(|rows| rows.into_iter().filter_map(|row| name(row.topic)).collect());
        Member::new(&each.client_id, &each.client_host, each.group_instance_id.as_deref(), topics)
    });
    Ok((&*described.group_state != DEAD).then(|| members.collect()))
}

async fn consumer_members(client: &Client, broker: &HostPort, group: &str) -> Result<Option<Vec<Member>>, Error> {
    const API: &str = "ConsumerGroupDescribe";
    let reply = match client
        .pool
        .call(broker, &ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(group)]))
        .await
    {
        Err(Error::Unsupported { .. }) => return Ok(None),
        reply => reply?,
    };
    let described = reply.groups.first().ok_or_else(|| Error::left_out(API))?;
    let members = described.members.iter().map(|each| {
        let topics = each.assignment.topic_partitions.iter().map(|topic| topic.topic_name.as_str().into());
        let topics = (&*described.group_state == STABLE).then(|| topics.collect());
        Member::new(&each.client_id, &each.client_host, each.instance_id.as_deref(), topics)
    });
    match Error::check(API, described.error_code, || Operation::Describe.on_group(group)) {
        Ok(()) => Ok(Some(members.collect())),
        // We may describe the group, so it is a member's topic that we may not.
        Err(Error::Denied(_)) => Ok(None),
        Err(error) if error.is(ResponseError::GroupIdNotFound) || error.is(ResponseError::UnsupportedVersion) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

impl Member {
    fn new(client_id: &str, host: &str, instance_id: Option<&str>, topics: Option<Vec<Name>>) -> Self {
        let host = host.trim_start_matches('/').to_owned();
        Self { client_id: client_id.to_owned(), host, instance_id: instance_id.map(str::to_owned), topics }
    }
}
