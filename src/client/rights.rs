//! Whether ACLs may be hiding groups or topics, which brokers leave out of their lists in silence.
//!
//! A broker checks the ACLs before it looks for a name, so one that nothing has will do.

use kafka_protocol::messages::DescribeGroupsRequest;

use super::{Client, Error, Operation, text};

const NOBODY: &str = "offsetwatch-acl-check";

impl Client {
    /// `pattern` may have `*` and `?`. Without them it is a group's name.
    pub async fn may_describe_groups(&self, pattern: &str) -> Result<bool, Error> {
        let name = pattern.replace('*', NOBODY).replace('?', "0");
        // Any broker will do. Looking for the coordinator would create the offsets topic of a new cluster.
        let request = DescribeGroupsRequest::default().with_groups(vec![text(&name)]);
        let reply = self.retrying(|| self.pool.call_any(&request)).await?;
        let code = reply.groups.first().ok_or_else(|| Error::left_out("DescribeGroups"))?.error_code;
        Ok(!matches!(
            Error::check("DescribeGroups", code, || Operation::Describe.on_group(&name)),
            Err(Error::Denied(_))
        ))
    }

    pub async fn may_describe_all_topics(&self) -> Result<bool, Error> {
        Ok(!matches!(self.metadata(&[NOBODY.into()]).await?.topic(NOBODY), Err(Error::Denied(_))))
    }
}
