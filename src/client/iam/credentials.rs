//! The AWS credentials in use, which are renewed before they expire, and the region that they sign for.

use std::time::Duration;

use reqsign_aws_v4::Credential;
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Error, Result, StaticEnv};
use tokio::sync::Mutex;

use super::sources::{Sources, Wanted};
use super::system;

/// While a renewal fails, the credentials at hand serve on, and it is tried this often.
const RENEW_AGAIN_AFTER: Duration = Duration::from_secs(30);
const DIRECTIONS: [&str; 5] = ["north", "south", "east", "west", "central"];

/// It holds secrets, and so has no `Debug`.
pub struct Credentials {
    wanted: Wanted,
    context: Context,
    /// The latest temporary ones, and when to renew them. Keys that do not expire are read for every login.
    latest: Mutex<Option<(Credential, Timestamp)>>,
}

impl Credentials {
    /// `timeout` is for each HTTP request.
    pub fn new(wanted: Wanted, timeout: Duration) -> Self {
        Self::in_environment(wanted, system::environment(), timeout)
    }

    pub(super) fn in_environment(wanted: Wanted, environment: StaticEnv, timeout: Duration) -> Self {
        Self { wanted, context: system::context(environment, timeout), latest: Mutex::default() }
    }

    pub(super) fn context(&self) -> &Context {
        &self.context
    }

    pub(super) async fn region_for(&self, host: &str) -> Result<String> {
        if let Some(region) = host.rsplit('.').find(|label| is_region(label)) {
            return Ok(region.to_owned());
        }
        let region = self.wanted.shared_config().resolve_region(&self.context).await?;
        region.ok_or_else(|| Error::config_invalid(format!("{host} names no region; set AWS_REGION")))
    }

    pub(super) async fn current(&self, region: &str) -> Result<Credential> {
        let mut latest = self.latest.lock().await;
        if let Some((credential, _)) = latest.as_ref().filter(|(_, renew_at)| Timestamp::now() < *renew_at) {
            return Ok(credential.clone());
        }
        let found = Sources { wanted: &self.wanted, context: &self.context, region }.find().await;
        let now = Timestamp::now();
        let left = |credential: &Credential| {
            let seconds = credential.expires_in?.as_second().checked_sub(now.as_second())?;
            u64::try_from(seconds).ok().filter(|seconds| *seconds > 0).map(Duration::from_secs)
        };
        let (credential, keep_for) = match (found, latest.take()) {
            (Ok(fresh), _) => (fresh.clone(), left(&fresh).map(|left| left / 2)),
            (Err(error), Some((old, _))) => {
                let left = left(&old).ok_or(error)?;
                (old, Some(left.min(RENEW_AGAIN_AFTER)))
            }
            (Err(error), None) => return Err(error),
        };
        *latest = keep_for.map(|span| (credential.clone(), now.saturating_add(span)));
        Ok(credential)
    }

    /// After a refusal: a role's sessions may have been revoked.
    pub async fn forget(&self) {
        *self.latest.lock().await = None;
    }
}

/// Such as `eu-west-1` or `us-gov-east-1`, which every name that MSK gives a broker has.
fn is_region(label: &str) -> bool {
    let parts = Vec::from_iter(label.split('-'));
    let [area, .., direction, number] = parts[..] else { return false };
    (area.len() == 2 || area == "eusc")
        && DIRECTIONS.iter().any(|start| direction.starts_with(start))
        && number.parse::<u8>().is_ok()
}
