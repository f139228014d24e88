//! Amazon MSK's IAM logins. Each is a request for `kafka-cluster:Connect`, signed with AWS Signature Version 4, which
//! the broker has AWS check. `AWS_MSK_IAM` sends its parameters as JSON, and OAUTHBEARER its URL as the token.
//!
//! reqsign does the signing, because it adds five crates where `aws-config` adds over twenty.

mod credentials;
mod sources;
mod system;
#[cfg(test)]
mod tests;

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
pub use credentials::Credentials;
use reqsign_aws_v4::{Credential, EMPTY_STRING_SHA256, PayloadHash, RequestSigner};
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Result, SignRequest};
use serde_json::{Map, Value};
pub use sources::{Role, Wanted};

pub const MECHANISM: &str = "AWS_MSK_IAM";
const SERVICE: &str = "kafka-cluster";
const VERSION: &str = "2020_10_22";
const VALID_FOR: Duration = Duration::from_secs(900);
const USER_AGENT: &str = concat!("offsetwatch/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy)]
pub enum Form {
    Json,
    Token,
}

impl Credentials {
    /// `host` is the broker's name, as it was dialled.
    pub async fn sign(&self, form: Form, host: &str) -> std::result::Result<String, String> {
        let sign = async {
            let region = self.region_for(host).await?;
            let signing = Signing { credential: self.current(&region).await?, region, at: Timestamp::now() };
            signing.login(self.context(), form, host).await
        };
        // Boxed, or every request of the client would carry the room for this.
        Box::pin(sign).await.map_err(|error| explain(&error))
    }
}

struct Signing {
    credential: Credential,
    region: String,
    at: Timestamp,
}

impl Signing {
    async fn login(self, context: &Context, form: Form, broker: &str) -> Result<String> {
        let host = match form {
            Form::Json if broker.contains(':') => format!("[{broker}]"),
            Form::Json => broker.to_owned(),
            Form::Token => format!("kafka.{}.amazonaws.com", self.region),
        };
        let url = self.presign(context, &host).await?;
        Ok(match form {
            Form::Token => {
                let agent = form_urlencoded::byte_serialize(USER_AGENT.as_bytes()).collect::<String>();
                URL_SAFE_NO_PAD.encode(format!("{url}&User-Agent={agent}"))
            }
            Form::Json => {
                let signed = form_urlencoded::parse(url.query().unwrap_or_default().as_bytes());
                let mut fields = Map::from_iter(signed.map(|(name, value)| (name.to_lowercase(), value.into())));
                let rest = [("version", VERSION), ("host", &host), ("user-agent", USER_AGENT)];
                fields.extend(rest.map(|(name, value)| (name.to_owned(), value.into())));
                Value::Object(fields).to_string()
            }
        })
    }

    async fn presign(self, context: &Context, host: &str) -> Result<http::Uri> {
        let request = http::Request::get(format!("https://{host}/?Action={SERVICE}%3AConnect"));
        let (mut request, ()) = request.extension(PayloadHash::new(EMPTY_STRING_SHA256)?).body(())?.into_parts();
        // The signer would have them last as long as the signature, which is used at once.
        let credential = Credential { expires_in: None, ..self.credential };
        let signer = RequestSigner::new(SERVICE, &self.region).with_time(self.at);
        signer.sign_request(context, &mut request, Some(&credential), Some(VALID_FOR)).await?;
        Ok(request.uri)
    }
}

/// The innermost cause that is the library's or ours. A parser's could quote a secret.
fn explain(error: &reqsign_core::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let innermost = causes.filter_map(|cause| cause.downcast_ref::<reqsign_core::Error>()).last();
    format!("cannot sign for IAM: {:.400}", innermost.unwrap_or(error).to_string())
}
