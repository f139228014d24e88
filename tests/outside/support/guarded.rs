//! A broker with every kind of listener, and with ACLs.

use std::sync::LazyLock;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{CreateAclsRequest, DescribeAclsRequest};

use super::certificates::Authority;
use super::kafka::{Kafka, Listener, PASSWORD, sasl_settings};
use super::outcome::Saved;
use super::raw::{Raw, text};
use super::relay::Recorder;
use super::{ensure, eventually, free_address};

pub struct Guarded {
    pub kafka: Kafka,
    pub authority: Authority,
    /// TLS that requires a client certificate.
    pub mutual: String,
    pub sasl_tls: String,
    /// Without TLS. Its sessions end after a second.
    pub sasl: String,
    /// TLS, with both of Amazon MSK's mechanisms for IAM.
    pub iam: String,
    /// Plaintext, and reached only through `recorder`.
    pub recorded: String,
    pub recorder: Recorder,
    /// Plaintext. It advertises the first address, where a test may put a relay to the second.
    pub relayed: (String, String),
}

/// `alice`, the plaintext listener and the authority's certificates may do anything. Others need ACLs.
pub static GUARDED: LazyLock<Guarded> = LazyLock::new(|| {
    let authority = Authority::new();
    let listeners = [("MUTUAL", "SSL"), ("SECURE", "SASL_SSL"), ("SASL", "SASL_PLAINTEXT"), ("IAM", "SASL_SSL")]
        .map(|(name, protocol)| Listener::direct(name, protocol, 1));
    let settings = authority.broker_settings(&["localhost"])
        + &sasl_settings("SECURE")
        + &sasl_settings("SASL")
        + &iam_settings("localhost")
        + "listener.name.mutual.ssl.client.auth=required
           listener.name.sasl.scram-sha-256.connections.max.reauth.ms=1000
           authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
           super.users=User:ANONYMOUS;User:alice;User:CN=rcgen self signed cert
           producer.id.expiration.ms=1800000
           producer.id.expiration.check.interval.ms=200
           auto.create.topics.enable=true";
    let [mutual, sasl_tls, sasl, iam] = listeners.each_ref().map(|listener| listener.advertised().remove(0));
    let (recorded, behind) = (free_address(), free_address());
    let mut listeners = Vec::from(listeners);
    listeners.push(Listener::advertising("RECORDED", "PLAINTEXT", &behind, &recorded));
    let relayed = (free_address(), free_address());
    listeners.push(Listener::advertising("RELAYED", "PLAINTEXT", &relayed.1, &relayed.0));
    let kafka = Kafka::single("4.4.0", &listeners, &settings);
    kafka.admin(&format!("scram alice {PASSWORD}"));
    Guarded {
        kafka,
        authority,
        mutual,
        sasl_tls,
        sasl,
        iam,
        recorder: Recorder::start(&recorded, &behind),
        recorded,
        relayed,
    }
});

pub const AWS_REGION: &str = "eu-west-1";
/// The ids of two keys, whose secret is [`PASSWORD`]. The second goes with [`AWS_SESSION_TOKEN`].
pub const AWS_KEYS: [&str; 2] = ["LASTING", "TEMPORARYKEYOFTHELAB"];
pub const AWS_SESSION_TOKEN: &str = "s3cret-marker/session+token==";

/// Broker settings for a listener called `IAM`, which knows itself as `host` and takes those keys for `alice`.
pub fn iam_settings(host: &str) -> String {
    let (prefix, package, [lasting, temporary]) = ("listener.name.iam", "org.apache.kafka.common.security", AWS_KEYS);
    let options = format!(
        "required unsecuredLoginStringClaim_sub=\"b\" region=\"{AWS_REGION}\" host=\"{host}\" \
         secret_{lasting}=\"{PASSWORD}\" secret_{temporary}=\"{PASSWORD}\" token_{temporary}=\"{AWS_SESSION_TOKEN}\";"
    );
    format!(
        "{prefix}.sasl.enabled.mechanisms=AWS_MSK_IAM,OAUTHBEARER
         {prefix}.aws_msk_iam.sasl.jaas.config={package}.plain.PlainLoginModule {options}
         {prefix}.aws_msk_iam.sasl.server.callback.handler.class=lab.IamValidator
         {prefix}.oauthbearer.sasl.jaas.config={package}.oauthbearer.OAuthBearerLoginModule {options}
         {prefix}.oauthbearer.sasl.server.callback.handler.class=lab.IamValidator
        "
    )
}

/// Kafka's numbers for them.
#[derive(Clone, Copy)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Describe = 8,
    DescribeConfigs = 10,
}

#[derive(Clone, Copy)]
pub enum Resource {
    Topic = 2,
    Group = 3,
    Cluster = 4,
}

impl Guarded {
    /// Properties for the `sasl` listener. An unsigned token can name any user.
    pub fn login_as(&self, user: &str) -> Saved {
        Saved::new(format!(
            "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n\
             sasl.jaas.config=OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"{user}\";"
        ))
    }

    pub fn allow(&self, user: &str, operation: Operation, resource: Resource, name: &str) {
        const LITERAL: i8 = 3;
        const ALLOW: i8 = 3;
        let principal = text(&format!("User:{user}"));
        let acl = AclCreation::default()
            .with_principal(principal.clone())
            .with_host(text("*"))
            .with_permission_type(ALLOW)
            .with_operation(operation as i8)
            .with_resource_type(resource as i8)
            .with_resource_pattern_type(LITERAL)
            .with_resource_name(text(name));
        let mut admin = Raw::connect(&self.kafka.bootstrap(), "admin");
        assert_eq!(admin.call(2, &CreateAclsRequest::default().with_creations(vec![acl])).results[0].error_code, 0);
        let same = DescribeAclsRequest::default()
            .with_principal_filter(Some(principal))
            .with_host_filter(None)
            .with_permission_type(ALLOW)
            .with_operation(operation as i8)
            .with_resource_type_filter(resource as i8)
            .with_resource_name_filter(Some(text(name)));
        eventually(|| ensure(!admin.call(2, &same).resources.is_empty(), || "the ACL is not in force".into()));
    }
}
