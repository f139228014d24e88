//! The SASL settings, under Java's names and librdkafka's.

use std::time::Duration;

use reqwest::Url;
use serde_json::{Map, Value};

use super::properties::Properties;
use super::{iam, jaas, stores};
use crate::client::iam::{Credentials, MECHANISM as IAM};
use crate::client::oauth::{Bearer, Issuer, TokenSource};
use crate::client::sasl::Login;
use crate::http_client;

const PASSWORD_MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
const MECHANISMS: &str = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM";
const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";
const LOGIN_HANDLER: &str = "sasl.login.callback.handler.class";
const CLIENT_HANDLER: &str = "sasl.client.callback.handler.class";
/// Kafka's own handlers, whose work is done here.
const KNOWN_HANDLERS: [&str; 3] = [
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
    "org.apache.kafka.common.security.oauthbearer.secured.OAuthBearerLoginCallbackHandler",
    "org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredLoginCallbackHandler",
];
/// Kafka's default.
const UNSECURED_LIFETIME_SECONDS: i64 = 3600;

pub fn read(properties: &mut Properties, timeout: Duration) -> Result<Login, String> {
    let Some((_, mechanism)) = properties.take_any(&["sasl.mechanism", "sasl.mechanisms"])? else {
        return Err(format!("sasl.mechanism is not set, which means Kerberos; offsetwatch speaks {MECHANISMS}"));
    };
    let with_password = PASSWORD_MECHANISMS.into_iter().find(|known| known.eq_ignore_ascii_case(&mechanism));
    let is_iam = mechanism.eq_ignore_ascii_case(IAM);
    if with_password.is_none() && !is_iam && !mechanism.eq_ignore_ascii_case("OAUTHBEARER") {
        return Err(format!("sasl.mechanism is not one that offsetwatch speaks: {MECHANISMS}"));
    }
    KNOWN_HANDLERS.iter().for_each(|handler| properties.accept(LOGIN_HANDLER, handler));
    let has_iam_handler = with_password.is_none() && iam::take_handlers(properties, &[LOGIN_HANDLER, CLIENT_HANDLER]);
    for key in [LOGIN_HANDLER, CLIENT_HANDLER, "sasl.login.class"] {
        properties.refuse_class(key)?;
    }
    let options = properties.take("sasl.jaas.config")?.as_deref().map(jaas::options).transpose()?.unwrap_or_default();
    let mut given = Given { properties, options };
    match with_password {
        Some(mechanism) => given.password(mechanism),
        None if is_iam => given.aws(timeout).map(Login::Iam),
        None if has_iam_handler => {
            let source = TokenSource::Iam(given.aws(timeout)?);
            Ok(Login::Bearer(Bearer { source, extensions: Default::default() }))
        }
        None => given.bearer(timeout).map(Login::Bearer),
    }
}

/// Credentials stand among the options of the JAAS line, or in settings of their own.
struct Given<'a> {
    properties: &'a mut Properties,
    options: Properties,
}

impl Given<'_> {
    fn take(&mut self, option: &str, keys: &[&'static str]) -> Result<Option<String>, String> {
        Ok(self.properties.take_any(keys)?.map(|(_, value)| value).or(self.options.take(option)?))
    }

    fn require(&mut self, option: &str, keys: &[&'static str]) -> Result<String, String> {
        self.take(option, keys)?
            .ok_or_else(|| format!("sasl.jaas.config gives no {option}, and {} is not set", keys[0]))
    }

    fn password(&mut self, mechanism: &'static str) -> Result<Login, String> {
        if self.options.take("tokenauth")?.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Err("sasl.jaas.config has tokenauth, but offsetwatch cannot use delegation tokens".to_owned());
        }
        let username = self.require("username", &["sasl.username"])?;
        Ok(Login::Password { mechanism, username, password: self.require("password", &["sasl.password"])? })
    }

    fn aws(&mut self, timeout: Duration) -> Result<Box<Credentials>, String> {
        Ok(Credentials::new(iam::read(&mut self.options)?, timeout).into())
    }

    fn bearer(&mut self, timeout: Duration) -> Result<Bearer, String> {
        let mut extensions = self.options.take_prefixed("extension_");
        extensions.extend(self.options.take_prefixed("unsecuredLoginExtension_"));
        let listed = self.properties.take("sasl.oauthbearer.extensions")?.unwrap_or_default();
        let listed = listed.split(',').filter_map(|pair| pair.split_once('='));
        extensions.extend(listed.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())));

        let bad_url = || format!("{TOKEN_URL} must be an https:, http: or file: URL");
        let source =
            match self.properties.take(TOKEN_URL)?.map(|url| Url::parse(&url).map_err(|_| bad_url())).transpose()? {
                None => self.unsecured()?,
                Some(url) if url.scheme() == "file" => TokenSource::File(url.to_file_path().map_err(|()| bad_url())?),
                Some(url) if ["http", "https"].contains(&url.scheme()) => {
                    TokenSource::Issuer(self.issuer(url, timeout)?.into())
                }
                Some(_) => return Err(bad_url()),
            };
        Ok(Bearer { source, extensions })
    }

    fn issuer(&mut self, url: Url, timeout: Duration) -> Result<Issuer, String> {
        const ID: [&str; 2] = ["sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"];
        const SECRET: [&str; 2] =
            ["sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"];
        // As in Java, the issuer's trust store is among the JAAS options, apart from the brokers'.
        let ca = stores::trust(&mut self.options)?;
        let http =
            http_client::builder_trusting(&url, ca.as_ref()).map_err(|error| error.to_string())?.timeout(timeout);
        Ok(Issuer {
            http: http.redirect(reqwest::redirect::Policy::none()).build().map_err(|error| error.to_string())?,
            url,
            client_id: self.require("clientId", &ID)?,
            client_secret: self.require("clientSecret", &SECRET)?,
            scope: self.take("scope", &["sasl.oauthbearer.scope"])?,
            latest: Default::default(),
        })
    }

    fn unsecured(&mut self) -> Result<TokenSource, String> {
        let not_a_number = |option| format!("sasl.jaas.config: {option} must be a number");
        let mut claims = Map::new();
        for (claim, text) in self.options.take_prefixed("unsecuredLoginStringClaim_") {
            claims.insert(claim, text.into());
        }
        for (claim, text) in self.options.take_prefixed("unsecuredLoginNumberClaim_") {
            claims.insert(claim, Value::Number(text.parse().map_err(|_| not_a_number("unsecuredLoginNumberClaim"))?));
        }
        for (claim, text) in self.options.take_prefixed("unsecuredLoginListClaim_") {
            // The first character is the separator.
            let mut chars = text.chars();
            let items = chars.next().map(|separator| chars.as_str().split(separator).collect::<Vec<_>>());
            claims.insert(claim, items.unwrap_or_default().into());
        }
        if claims.is_empty() {
            return Err(format!("OAUTHBEARER needs {TOKEN_URL}, or unsecuredLoginStringClaim_sub in sasl.jaas.config"));
        }
        let lifetime = self.options.take("unsecuredLoginLifetimeSeconds")?.map(|text| text.parse()).transpose();
        let lifetime = lifetime.map_err(|_| not_a_number("unsecuredLoginLifetimeSeconds"))?;
        Ok(TokenSource::Unsecured { claims, lifetime_seconds: lifetime.unwrap_or(UNSECURED_LIFETIME_SECONDS) })
    }
}
