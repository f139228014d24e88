//! Why a question got no answer. No variant holds a secret; all may hold text from the wire.

use std::fmt;

use kafka_protocol::ResponseError;

use super::TopicPartition;
use crate::model::{ErrorCode, HostPort, Name};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {broker}: {cause}")]
    Unreachable { broker: HostPort, cause: String },
    #[error("cannot use {broker}: {cause}")]
    Tls { broker: HostPort, cause: String },
    #[error("{broker} speaks TLS; give --broker-tls, or --command-config with security.protocol")]
    WantsTls { broker: HostPort },
    #[error("{broker} wants SASL credentials ({mechanisms}); give them with --command-config")]
    WantsCredentials { broker: HostPort, mechanisms: String },
    #[error("cannot log in to {broker}: {cause}")]
    Login { broker: HostPort, cause: String },
    #[error("cannot get an OAUTHBEARER token: {0}")]
    Token(String),
    #[error("{0}")]
    Settings(String),
    #[error("not authorized: it takes the ACL {0}")]
    Denied(Acl),
    #[error("there is no topic {0}")]
    UnknownTopic(Name),
    #[error("there is no partition {0}")]
    UnknownPartition(TopicPartition),
    #[error("{0} has no leader")]
    NoLeader(TopicPartition),
    #[error("the broker answered {api} with {code}")]
    Refused { api: &'static str, code: ErrorCode },
    #[error("{broker} has no version of {api} that offsetwatch speaks")]
    Unsupported { broker: HostPort, api: &'static str },
    #[error("the reply to {api} cannot be used: {cause}")]
    BadReply { api: &'static str, cause: String },
    #[error("cannot ask {api}: {cause}")]
    BadRequest { api: &'static str, cause: String },
}

impl Error {
    /// Whether the same question may get an answer a moment later.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::NoLeader(_) => true,
            Self::Refused { code, .. } => code.error().is_some_and(|error| error.is_retriable()),
            _ => false,
        }
    }

    /// Whether it is for want of credentials or rights.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Denied(_) | Self::Login { .. } | Self::Token(_) | Self::WantsCredentials { .. })
    }

    /// Whether the broker answered with this code.
    pub fn is(&self, error: ResponseError) -> bool {
        matches!(self, Self::Refused { code, .. } if code.0 == error.code())
    }

    /// Turns a code into a result. `needs` is the ACL to name if the broker refuses for want of one.
    pub(super) fn check(api: &'static str, code: i16, needs: impl FnOnce() -> Acl) -> Result<(), Self> {
        use ResponseError::*;
        match ErrorCode(code).error() {
            None => Ok(()),
            Some(TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed) => {
                Err(Self::Denied(needs()))
            }
            Some(_) => Err(Self::Refused { api, code: ErrorCode(code) }),
        }
    }

    pub(super) fn left_out(api: &'static str) -> Self {
        Self::BadReply { api, cause: "it leaves out what was asked for".to_owned() }
    }
}

/// A permission, in the words of `kafka-acls`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Acl {
    pub operation: Operation,
    pub resource: Resource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, strum::Display)]
pub enum Operation {
    Delete,
    Describe,
    DescribeConfigs,
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Resource {
    Cluster,
    Group(Name),
    Topic(Name),
}

impl Operation {
    pub(super) fn on_topic(self, topic: &str) -> Acl {
        Acl { operation: self, resource: Resource::Topic(topic.into()) }
    }

    pub(super) fn on_group(self, group: &str) -> Acl {
        Acl { operation: self, resource: Resource::Group(group.into()) }
    }

    pub(super) fn on_cluster(self) -> Acl {
        Acl { operation: self, resource: Resource::Cluster }
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operation = self.operation;
        match &self.resource {
            Resource::Cluster => write!(out, "{operation} on the cluster"),
            Resource::Group(group) => write!(out, "{operation} on group {group}"),
            Resource::Topic(topic) => write!(out, "{operation} on topic {topic}"),
        }
    }
}
