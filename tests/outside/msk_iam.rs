//! Logins for Amazon MSK with IAM, to a real broker that checks their signatures.
//!
//! Each process gets an environment of its own, in which every endpoint is a stand-in of the test's.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Command;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::support::guarded::{AWS_KEYS, AWS_REGION, AWS_SESSION_TOKEN, GUARDED};
use crate::support::journal::Journal;
use crate::support::kafka::PASSWORD;
use crate::support::offsetwatch::{Offsetwatch, command};
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;
use crate::support::relay::serve;
use crate::support::{ensure, eventually, free_address};

const ROLE: &str = "arn:aws:iam::111122223333:role/offsetwatch";
const PACKAGE: &str = "software.amazon.msk.auth.iam";
const LASTING_KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", AWS_KEYS[0]), ("AWS_SECRET_ACCESS_KEY", PASSWORD)];
/// As a lifetime: the stand-in gives no credentials.
const REFUSING: i64 = 0;

/// What users of MSK have, for each of its two mechanisms.
fn properties(options: &str) -> [String; 2] {
    [
        format!(
            "sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config={PACKAGE}.IAMLoginModule required {options};\n\
             sasl.client.callback.handler.class={PACKAGE}.IAMClientCallbackHandler"
        ),
        format!(
            "sasl.mechanism=OAUTHBEARER\n\
             sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required {options};\n\
             sasl.login.callback.handler.class={PACKAGE}.IAMOAuthBearerLoginCallbackHandler\n\
             sasl.client.callback.handler.class={PACKAGE}.IAMOAuthBearerLoginCallbackHandler"
        ),
    ]
}

fn files(options: &str) -> [Saved; 2] {
    let tls = format!("security.protocol=SASL_SSL\nssl.truststore.location={}", GUARDED.authority.ca);
    properties(options).map(|sasl| Saved::new(format!("{tls}\n{sasl}\n")))
}

/// Stands in for STS and for the services that hand out a container's or an instance's credentials.
struct Aws {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
    /// In seconds.
    lifetime: Arc<AtomicI64>,
    /// It has no profiles.
    home: tempfile::TempDir,
}

impl Aws {
    fn start(lifetime: i64) -> Self {
        let address = free_address();
        let aws = Self {
            url: format!("http://{address}"),
            requests: Arc::default(),
            lifetime: Arc::new(lifetime.into()),
            home: tempfile::tempdir().unwrap(),
        };
        let (requests, lifetime) = (aws.requests.clone(), aws.lifetime.clone());
        serve(&address, move |stream| {
            let (mut client, mut request) = (BufReader::new(stream), String::new());
            while client.read_line(&mut request).unwrap() > 2 {}
            let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            client.by_ref().take(length.unwrap_or(0)).read_to_string(&mut request).unwrap();
            let (status, body) = answer(&request, lifetime.load(Relaxed));
            requests.lock().unwrap().push(request);
            _ = write!(client.get_mut(), "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        });
        aws
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    fn surround(&self, mut command: Command, variables: &[(&str, &str)]) -> Command {
        command
            .env_clear()
            .env("HOME", self.home.path())
            .envs([("AWS_REGION", AWS_REGION), ("AWS_ENDPOINT_URL_STS", &self.url)]);
        command.env("PATH", std::env::var_os("PATH").unwrap()).envs(variables.iter().copied());
        command
    }

    fn run(&self, arguments: &str, file: &Saved, variables: &[(&str, &str)]) -> Outcome {
        let arguments = format!("{arguments} --bootstrap {} --command-config {file}", GUARDED.iam);
        let outcome = Outcome::awaiting(Process::start(self.surround(command(), variables).args(arguments.split(' '))));
        assert!(!format!("{outcome:?}").contains(PASSWORD), "{outcome:?}");
        outcome
    }

    /// With each mechanism. Gives what AWS was asked for the last.
    #[track_caller]
    fn assert_gets_in(&self, options: &str, variables: &[(&str, &str)]) -> Vec<String> {
        for file in files(options) {
            self.take_requests();
            let outcome = self.run("check --output json", &file, variables);
            assert_eq!(outcome.json()["unchecked"], json!([]));
            assert!(!outcome.stderr.contains("no effect"), "{}", outcome.stderr);
        }
        self.take_requests()
    }

    #[track_caller]
    fn assert_kept_out(&self, options: &str, variables: &[(&str, &str)], named: &[&str]) {
        files(options).iter().for_each(|file| _ = self.run("check", file, variables).expect(1, named));
    }
}

fn answer(request: &str, lifetime: i64) -> (&'static str, String) {
    let (id, end) = (AWS_KEYS[1], Timestamp::now() + SignedDuration::from_secs(lifetime));
    let action = request.split(['?', '&', '\n', ' ']).find_map(|field| field.strip_prefix("Action="));
    let body = match (action, request.split(' ').nth(1).unwrap()) {
        _ if lifetime == REFUSING => {
            let error = format!("<Error><Code>AccessDenied</Code><Message>{PASSWORD}</Message></Error>");
            return ("403 Forbidden", format!("<ErrorResponse>{error}</ErrorResponse>"));
        }
        (Some(action), _) => format!(
            "<{action}Response><{action}Result><Credentials><AccessKeyId>{id}</AccessKeyId>\
             <SecretAccessKey>{PASSWORD}</SecretAccessKey><SessionToken>{AWS_SESSION_TOKEN}</SessionToken>\
             <Expiration>{end}</Expiration></Credentials></{action}Result></{action}Response>"
        ),
        (_, "/latest/api/token" | "/latest/meta-data/iam/security-credentials/") => "word".to_owned(),
        _ => json!({
            "Code": "Success", "AccessKeyId": id, "SecretAccessKey": PASSWORD, "Token": AWS_SESSION_TOKEN, "Expiration": end,
        })
        .to_string(),
    };
    ("200 OK", body)
}

#[track_caller]
fn assert_asked_once(requests: &[String], parts: &[&str]) {
    assert!(requests.len() == 1 && parts.iter().all(|part| requests[0].contains(part)), "{requests:?}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn keys_from_the_environment_or_a_profile_get_in() {
    let (aws, [lasting, temporary]) = (Aws::start(REFUSING), AWS_KEYS);
    let profiles = Saved::new(format!(
        "\u{feff}[default]\r\naws_access_key_id = {lasting}\r\naws_secret_access_key = {PASSWORD}\r\n\r\n# ours\r\n\
         [session]\r\naws_access_key_id={temporary}\r\naws_secret_access_key={PASSWORD}\r\naws_session_token={AWS_SESSION_TOKEN}\r\n"
    ));
    let config = Saved::new(format!("[profile session]\nregion = {AWS_REGION}\n"));
    let (profiles, config) = (profiles.to_string(), config.to_string());
    let (in_files, secret) = (("AWS_SHARED_CREDENTIALS_FILE", &profiles[..]), ("AWS_SECRET_ACCESS_KEY", PASSWORD));
    let echoed = format!("{temporary}\n");
    for (options, variables) in [
        ("", &LASTING_KEYS[..]),
        ("awsDebugCreds=true", &[("AWS_ACCESS_KEY_ID", &echoed), secret, ("AWS_SESSION_TOKEN", AWS_SESSION_TOKEN)]),
        ("", &[in_files]),
        ("", &[in_files, ("AWS_PROFILE", "session"), ("AWS_CONFIG_FILE", &config), ("AWS_REGION", "")]),
        ("awsProfileName=\"session\"", &[in_files, ("AWS_ACCESS_KEY_ID", "ANOTHER"), secret]),
    ] {
        assert_eq!(aws.assert_gets_in(options, variables), [""; 0]);
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_role_gets_in_by_a_web_identity_or_by_other_keys() {
    let (aws, token, role) = (Aws::start(3600), Saved::new("the-token\n"), "role%2Foffsetwatch");
    let config = Saved::new(format!(
        "[profile pod]\nrole_arn={ROLE}\nweb_identity_token_file={token}\n\
         [profile keys]\naws_access_key_id={}\naws_secret_access_key={PASSWORD}\n\
         [profile role]\nrole_arn={ROLE}\nsource_profile=keys\nexternal_id=outside\n",
        AWS_KEYS[0]
    ));
    let (token, config) = (token.to_string(), config.to_string());
    let web_identity = [("AWS_ROLE_ARN", ROLE), ("AWS_WEB_IDENTITY_TOKEN_FILE", &token)];
    let profile = |name| [("AWS_CONFIG_FILE", &config[..]), ("AWS_PROFILE", name)];
    for variables in [web_identity, profile("pod")] {
        let parts =
            ["Action=AssumeRoleWithWebIdentity&", role, "WebIdentityToken=the-token&", "SessionName=offsetwatch"];
        assert_asked_once(&aws.assert_gets_in("", &variables), &parts);
    }

    let options = format!("awsRoleArn=\"{ROLE}\" awsRoleExternalId=outside awsRoleSessionName=ours");
    let own_keys = format!("{options} awsRoleAccessKeyId=OWN awsRoleSecretAccessKey=own awsStsRegion=\"us-east-2\"");
    for (options, variables, parts) in [
        ("", &profile("role")[..], ["Credential=LASTING/", "/eu-west-1/sts/"]),
        (&options, &LASTING_KEYS, ["Credential=LASTING/", "SessionName=ours"]),
        (&own_keys, &[], ["Credential=OWN/", "/us-east-2/sts/"]),
    ] {
        let parts = [parts, ["Action=AssumeRole&", "ExternalId=outside"]].concat();
        assert_asked_once(&aws.assert_gets_in(options, variables), &parts);
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_containers_or_an_instances_role_gets_in_where_its_endpoint_is_named() {
    let (aws, token) = (Aws::start(3600), Saved::new("the-token"));
    let (url, token, no_proxy) = (format!("{}/pod", aws.url), token.to_string(), format!("http://{}", free_address()));
    let pod = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &url[..]),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &token),
        ("HTTP_PROXY", &no_proxy),
    ];
    assert_asked_once(&aws.assert_gets_in("", &pod), &["GET /pod ", "authorization: the-token"]);
    let requests = aws.assert_gets_in("", &[("AWS_EC2_METADATA_SERVICE_ENDPOINT", &aws.url)]);
    assert!(requests.len() == 3 && requests[0].starts_with("PUT /latest/api/token "), "{requests:?}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn each_way_of_being_kept_out_is_named_and_no_other_identity_steps_in() {
    let (aws, token) = (Aws::start(REFUSING), Saved::new(PASSWORD));
    let config = Saved::new(format!(
        "[default]\naws_access_key_id={}\naws_secret_access_key={PASSWORD}\n[profile sso]\nsso_session=a\n\
         [profile circle]\nrole_arn={ROLE}\nsource_profile=circle\n",
        AWS_KEYS[0]
    ));
    let (token, config) = (token.to_string(), config.to_string());
    let with_default = ("AWS_CONFIG_FILE", &config[..]);
    let web_identity = |file| [with_default, ("AWS_ROLE_ARN", ROLE), ("AWS_WEB_IDENTITY_TOKEN_FILE", file)];
    aws.assert_kept_out("", &[], &["there are no AWS credentials", "AWS_ACCESS_KEY_ID"]);
    aws.assert_kept_out(
        "",
        &[LASTING_KEYS[0], ("AWS_SECRET_ACCESS_KEY", "wrong")],
        &["cannot log in", "Access denied"],
    );
    aws.assert_kept_out("", &[with_default, ("AWS_REGION", "")], &["localhost names no region"]);
    aws.assert_kept_out("", &web_identity("/no/such"), &["cannot read /no/such"]);
    for (profile, named) in [("typo", "`typo` has no credentials"), ("sso", "has sso_session"), ("circle", "circle of")]
    {
        aws.assert_kept_out(&format!("awsProfileName={profile}"), &[with_default], &[named]);
    }
    assert_eq!(aws.take_requests(), [""; 0]);
    aws.assert_kept_out("", &web_identity(&token), &["403", "AccessDenied"]);
    aws.assert_kept_out(&format!("awsRoleArn=\"{ROLE}\""), &[with_default], &["403", "AccessDenied"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_hub_polls_and_reads_the_journal_and_recovery_writes() {
    let (aws, kafka, [file, other_file]) = (Aws::start(REFUSING), &GUARDED.kafka, files(""));
    let (journal, (topic, group)) = (Journal::new(kafka), kafka.overtaken_group());
    let (with_keys, iam) = (|| aws.surround(command(), &LASTING_KEYS), &GUARDED.iam);
    let access = |file| {
        let journal = format!("--set journal.bootstrap={iam} --set journal.topic={}", journal.topic);
        format!("{journal} --command-config {file} --set log.level=trace")
    };
    let polling = format!("--bootstrap {iam} --set probe.interval=200ms --set hub.poll_groups={group}");
    let hub = Offsetwatch::hub_with(with_keys(), &format!("{polling} {}", access(&file)));
    let pod =
        Offsetwatch::gateway_with(with_keys(), &kafka.bootstrap(), &format!("--instance pod {}", access(&other_file)));
    hub.await_instance("pod", "running");
    hub.await_incident(json!({"group": group, "found_by": "polling", "damage": {"deleted": {"from": 100, "to": 400}}}));

    let (plan, copy) = (Saved::new(format!("{topic},0,500\n")), kafka.topic(1, 0));
    aws.run(&format!("restore {plan} --group {group} --execute"), &file, &LASTING_KEYS).expect(0, &["Committed"]);
    let replay = format!("replay --topic {topic} --partition 0 --from 400 --to 500 --to-topic {copy} --execute");
    aws.run(&replay, &other_file, &LASTING_KEYS).expect(0, &[]);
    assert_eq!((kafka.committed(&group, &topic, 0), kafka.end(&copy, 0)), (Some(500), 100));
    assert!([hub, pod].iter().all(|it| !it.process.stderr().contains(PASSWORD)));
}

mod matrix {
    use super::*;
    use crate::support::certificates::Authority;
    use crate::support::guarded::iam_settings;
    use crate::support::kafka::{Kafka, Listener};
    use crate::support::namespace::{HOSTS, in_namespace};
    use crate::support::process::lab_command;

    /// As in a pod: the application signs its own logins with AWS's library, and the proxy adds TLS.
    #[test]
    #[ignore = "needs Kafka and a network namespace: run scripts/test --all"]
    fn the_library_of_aws_gets_through_a_transparent_proxy_whose_probe_renews_its_role() {
        in_namespace(|namespace| {
            let host = format!("b-1.lab.kafka.{AWS_REGION}.test");
            let (authority, broker) = (Authority::new(), format!("{host}:9098"));
            namespace.name_hosts(&[(&host, HOSTS[0])]);
            let settings = authority.broker_settings(&[&host]) + &iam_settings(&host);
            let kafka =
                Kafka::single("4.4.0", &[Listener::advertising("IAM", "SASL_SSL", &broker, &broker)], &settings);

            let (aws, token, mechanisms) = (Aws::start(2), Saved::new("first"), properties(""));
            let (file, token) =
                (Saved::new(format!("security.protocol=SASL_SSL\n{}", mechanisms[0])), token.to_string());
            let variables = [("AWS_ROLE_ARN", ROLE), ("AWS_WEB_IDENTITY_TOKEN_FILE", &token[..]), ("AWS_REGION", "")];
            let arguments = format!(
                "--transparent --intercept-ports 9098 --bootstrap {broker} --broker-ca {} --command-config {file} \
                 --set probe.interval=200ms",
                authority.ca
            );
            let command = aws.surround(namespace.command_with("+net_admin"), &variables);
            let proxy = Offsetwatch::start_with(command, "127.0.0.1:19092", &arguments);

            let topic = kafka.topic(1, 20);
            for (group, sasl) in ["json", "token"].into_iter().zip(mechanisms) {
                let mut reader = aws.surround(lab_command(), &LASTING_KEYS);
                let arguments = format!(
                    "consumer java-aws bootstrap={broker} topic={topic} group={group} reset=earliest commit=auto"
                );
                reader.args(arguments.split(' '));
                let mut reader = Process::start(reader.arg("security.protocol=SASL_PLAINTEXT").args(sasl.lines()));
                proxy.await_position(json!({"group": group, "committed_offset": 20}));
                reader.close();
            }

            let await_request_with = |part: &str| {
                aws.take_requests();
                eventually(|| ensure(aws.take_requests().iter().any(|it| it.contains(part)), || format!("no {part}")));
            };
            std::fs::write(&token, "second").unwrap();
            await_request_with("WebIdentityToken=second&");
            // Only the probe can see this.
            kafka.produce(&topic, 0, 5);
            proxy.await_position(json!({"group": "json", "high_watermark": 25}));
            proxy.assert_all_is_well();

            aws.lifetime.store(REFUSING, Relaxed);
            let spot = proxy.await_blind_spot(json!({"reason": "probe_refused"}));
            assert!(spot["detail"].as_str().unwrap().contains("AccessDenied"), "{spot}");
            aws.lifetime.store(3600, Relaxed);
            eventually(|| ensure(proxy.coverage()["probe"]["state"] == "on", || "the probe still fails".into()));
        });
    }
}
