//! The options that AWS's library for MSK takes in `sasl.jaas.config`.

use reqsign_aws_v4::Credential;

use super::properties::Properties;
use crate::client::iam::{Role, Wanted};

/// AWS's handlers for either mechanism. A shaded jar puts its own package in front.
const HANDLERS: [&str; 2] = [
    "software.amazon.msk.auth.iam.IAMClientCallbackHandler",
    "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler",
];

/// Takes the settings that name those handlers, and gives whether there were any.
pub fn take_handlers(properties: &mut Properties, keys: &[&str]) -> bool {
    let is_handler = |class: &str| HANDLERS.iter().any(|handler| class.ends_with(handler));
    keys.iter().filter(|key| properties.take_if(key, is_handler)).count() > 0
}

pub fn read(options: &mut Properties) -> Result<Wanted, String> {
    let (session_name, external_id) = (options.take("awsRoleSessionName")?, options.take("awsRoleExternalId")?);
    let role = options.take("awsRoleArn")?.map(|arn| Role { arn, session_name, external_id });
    let keys = match (options.take("awsRoleAccessKeyId")?, options.take("awsRoleSecretAccessKey")?) {
        (None, None) => None,
        (Some(access_key_id), Some(secret_access_key)) if role.is_some() => {
            let session_token = options.take("awsRoleSessionToken")?;
            Some(Credential { access_key_id, secret_access_key, session_token, expires_in: None })
        }
        _ => return Err("sasl.jaas.config: awsRoleAccessKeyId needs awsRoleSecretAccessKey and awsRoleArn".to_owned()),
    };
    Ok(Wanted { profile: options.take("awsProfileName")?, role, keys, sts_region: options.take("awsStsRegion")? })
}
