//! The settings of topics, groups and brokers.

use std::collections::BTreeMap;
use std::str::FromStr;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;

use super::{Acl, Client, Error, Operation, text};
use crate::model::{HostPort, Name};

const API: &str = "DescribeConfigs";
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;
const MAX_TOPICS_PER_REQUEST: usize = 1_000;

/// The values in force, defaults included.
#[derive(Clone, Debug, Default)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    pub fn get<T: FromStr>(&self, key: &str) -> Option<T> {
        self.0.get(key)?.parse().ok()
    }
}

impl Client {
    pub async fn topic_configs(
        &self,
        topics: &[Name],
        keys: &[&str],
    ) -> Result<BTreeMap<Name, Result<Config, Error>>, Error> {
        let mut configs: BTreeMap<_, _> =
            topics.iter().map(|topic| (topic.clone(), Err(Error::left_out(API)))).collect();
        for topics in topics.chunks(MAX_TOPICS_PER_REQUEST) {
            let request = request(topics.iter().map(|topic| resource(TOPIC, topic, keys)));
            for result in self.retrying(|| self.pool.call_any(&request)).await?.results {
                let topic = Name::from(result.resource_name.as_str());
                let outcome = match config(&result, Operation::DescribeConfigs.on_topic(&topic)) {
                    Err(error) if error.is(ResponseError::UnknownTopicOrPartition) => {
                        Err(Error::UnknownTopic(topic.clone()))
                    }
                    outcome => outcome,
                };
                configs.insert(topic, outcome);
            }
        }
        Ok(configs)
    }

    /// A group whose settings cannot be read is left out.
    pub async fn group_configs(&self, groups: &[Name], keys: &[&str]) -> Result<BTreeMap<Name, Config>, Error> {
        let reply = self.pool.call_any(&request(groups.iter().map(|group| resource(GROUP, group, keys)))).await?;
        let read = |result: &DescribeConfigsResult| {
            let group = Name::from(result.resource_name.as_str());
            config(result, Operation::DescribeConfigs.on_group(&group)).ok().map(|config| (group, config))
        };
        Ok(reply.results.iter().filter_map(read).collect())
    }

    /// Only the broker itself knows them.
    pub async fn broker_config(&self, node: i32, broker: &HostPort, keys: &[&str]) -> Result<Config, Error> {
        let reply = self.pool.call(broker, &request([resource(BROKER, &node.to_string(), keys)])).await?;
        config(reply.results.first().ok_or_else(|| Error::left_out(API))?, Operation::DescribeConfigs.on_cluster())
    }
}

fn request(resources: impl IntoIterator<Item = DescribeConfigsResource>) -> DescribeConfigsRequest {
    DescribeConfigsRequest::default().with_resources(resources.into_iter().collect())
}

fn resource(kind: i8, name: &str, keys: &[&str]) -> DescribeConfigsResource {
    DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(Some(keys.iter().map(|key| text(key)).collect()))
}

fn config(result: &DescribeConfigsResult, needs: Acl) -> Result<Config, Error> {
    Error::check(API, result.error_code, || needs)?;
    let values =
        result.configs.iter().filter_map(|entry| Some((entry.name.to_string(), entry.value.as_ref()?.to_string())));
    Ok(Config(values.collect()))
}
