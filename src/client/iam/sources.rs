//! Where AWS credentials come from, in the order of AWS's own library for MSK.
//!
//! The first source that is set up decides. If it fails, that is the error, and no other identity takes its place.
//! No address is asked unless a setting leads to it, so EC2's metadata service is not tried on the off chance.

use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential, ECSCredentialProvider,
    EnvCredentialProvider, IMDSv2CredentialProvider, Profile, RequestSigner, SharedConfig, StaticCredentialProvider,
};
use reqsign_core::{Context, Error, ProvideCredential, Result, Signer};

use super::system::KeepingFailure;

const SESSION_NAME: &str = "offsetwatch";
/// Through `source_profile`. More are taken for a circle.
const MAX_ROLES: usize = 5;
/// Each would have us run a program or a browser.
const UNSUPPORTED: [&str; 4] = ["credential_process", "sso_session", "sso_start_url", "mfa_serial"];

/// What the options of `sasl.jaas.config` ask for.
#[derive(Default)]
pub struct Wanted {
    pub profile: Option<String>,
    pub role: Option<Role>,
    /// Those with which to assume the role.
    pub keys: Option<Credential>,
    pub sts_region: Option<String>,
}

pub struct Role {
    pub arn: String,
    pub session_name: Option<String>,
    pub external_id: Option<String>,
}

impl Wanted {
    pub(super) fn shared_config(&self) -> SharedConfig {
        self.profile.iter().fold(SharedConfig::new(), SharedConfig::with_profile)
    }
}

pub(super) struct Sources<'a> {
    pub wanted: &'a Wanted,
    pub context: &'a Context,
    /// The cluster's.
    pub region: &'a str,
}

impl Sources<'_> {
    pub async fn find(&self) -> Result<Credential> {
        let own = match self.wanted {
            Wanted { keys: Some(keys), .. } => keys.clone(),
            Wanted { profile: Some(name), .. } => self.named_profile(name, 0).await?,
            _ => self.default().await?,
        };
        match &self.wanted.role {
            Some(role) => self.assume(role, own).await,
            None => Ok(own),
        }
    }

    async fn default(&self) -> Result<Credential> {
        let variable = |name| self.context.env_var(name);
        if let Some(credential) = EnvCredentialProvider::new().provide_credential(self.context).await? {
            return Ok(credential);
        }
        if let Some((arn, file)) = variable("AWS_ROLE_ARN").zip(variable("AWS_WEB_IDENTITY_TOKEN_FILE")) {
            let role = Role { arn, session_name: variable("AWS_ROLE_SESSION_NAME"), external_id: None };
            return self.web_identity(role, &file).await;
        }
        if let Some(name) = variable("AWS_PROFILE") {
            return self.named_profile(&name, 0).await;
        }
        if let Some(credential) = self.profile(&SharedConfig::new().load(self.context).await?, 0).await? {
            return Ok(credential);
        }
        self.metadata().await?.ok_or_else(|| {
            Error::config_invalid(
                "there are no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_ROLE_ARN and \
                 AWS_WEB_IDENTITY_TOKEN_FILE, or AWS_PROFILE; for an EC2 instance's role, set \
                 AWS_EC2_METADATA_SERVICE_ENDPOINT",
            )
        })
    }

    /// ECS and EKS Pod Identity name their endpoint in the environment.
    async fn metadata(&self) -> Result<Option<Credential>> {
        match ECSCredentialProvider::new().provide_credential(self.context).await? {
            None if self.context.env_var("AWS_EC2_METADATA_SERVICE_ENDPOINT").is_some() => {
                IMDSv2CredentialProvider::new().provide_credential(self.context).await
            }
            found => Ok(found),
        }
    }

    async fn named_profile(&self, name: &str, roles: usize) -> Result<Credential> {
        let profile = SharedConfig::new().with_profile(name).load(self.context).await?;
        Box::pin(self.profile(&profile, roles)).await?.ok_or_else(|| {
            Error::config_invalid(format!(
                "the AWS profile `{name}` has no credentials, or its files cannot be read: ~/.aws/credentials \
                 (AWS_SHARED_CREDENTIALS_FILE) and ~/.aws/config (AWS_CONFIG_FILE)"
            ))
        })
    }

    /// `roles` have led to this one.
    async fn profile(&self, profile: &Profile, roles: usize) -> Result<Option<Credential>> {
        let get = |key| profile.get(key).filter(|value| !value.is_empty()).map(str::to_owned);
        let wrong = |what: &str| Error::config_invalid(format!("the AWS profile `{}` {what}", profile.name()));
        let keys = get("aws_access_key_id").zip(get("aws_secret_access_key")).map(|(id, secret)| Credential {
            access_key_id: id,
            secret_access_key: secret,
            session_token: get("aws_session_token"),
            expires_in: None,
        });
        let role = get("role_arn").map(|arn| Role {
            arn,
            session_name: get("role_session_name"),
            external_id: get("external_id"),
        });
        // As a source, a profile stands for its keys, even if it is its own.
        if keys.is_some() && (role.is_none() || roles > 0) {
            return Ok(keys);
        }
        if let Some(key) = UNSUPPORTED.into_iter().find(|key| profile.get(key).is_some()) {
            return Err(wrong(&format!("has {key}; use `aws configure export-credentials --format env`")));
        }
        let Some(role) = role else { return Ok(None) };
        let own = match (get("web_identity_token_file"), get("source_profile"), get("credential_source").as_deref()) {
            (Some(file), ..) => return self.web_identity(role, &file).await.map(Some),
            (_, Some(_), _) if roles >= MAX_ROLES => return Err(wrong("is in a circle of source_profile")),
            (_, Some(source), _) => Some(self.named_profile(&source, roles + 1).await?),
            (.., Some("Environment")) => EnvCredentialProvider::new().provide_credential(self.context).await?,
            (.., Some(_)) => self.metadata().await?,
            _ => None,
        };
        let own = own.ok_or_else(|| wrong("has a role_arn, but no source gives credentials to assume it with"))?;
        self.assume(&role, own).await.map(Some)
    }

    /// The file is read each time, since the kubelet renews it.
    async fn web_identity(&self, role: Role, token_file: &str) -> Result<Credential> {
        let provider = AssumeRoleWithWebIdentityCredentialProvider::with_config(role.arn, token_file.into())
            .with_role_session_name(role.session_name.unwrap_or(SESSION_NAME.to_owned()))
            .with_region(self.sts_region().to_owned())
            .with_regional_sts_endpoint();
        provider.provide_credential(self.context).await?.ok_or_else(no_answer)
    }

    async fn assume(&self, role: &Role, own: Credential) -> Result<Credential> {
        let keys = StaticCredentialProvider::new(&own.access_key_id, &own.secret_access_key);
        let keys = own.session_token.iter().fold(keys, |keys, token| keys.with_session_token(token));
        let signer = Signer::new(self.context.clone(), keys, RequestSigner::new("sts", self.sts_region()));
        let provider = AssumeRoleCredentialProvider::new(role.arn.clone(), signer)
            .with_role_session_name(role.session_name.clone().unwrap_or(SESSION_NAME.to_owned()))
            .with_region(self.sts_region().to_owned())
            .with_regional_sts_endpoint();
        let provider = role.external_id.iter().cloned().fold(provider, AssumeRoleCredentialProvider::with_external_id);
        let http = KeepingFailure { context: self.context.clone(), failure: Default::default() };
        let outcome = provider.provide_credential(&self.context.clone().with_http_send(http.clone())).await;
        outcome.map_err(|error| http.failure.get().map_or(error, Error::unexpected))?.ok_or_else(no_answer)
    }

    /// Java's `aws-global` is no region, and any region's STS serves as well.
    fn sts_region(&self) -> &str {
        self.wanted.sts_region.as_deref().filter(|region| *region != "aws-global").unwrap_or(self.region)
    }
}

fn no_answer() -> Error {
    Error::unexpected("STS gave no credentials")
}
