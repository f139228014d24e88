use std::collections::BTreeMap;

use reqsign_core::StaticEnv;

use super::*;

const BROKER: &str = "b-1.lab.abc123.c2.kafka.eu-west-1.amazonaws.com";
const TIME: &str = "2025-01-02 03:04:05";
const KEY_ID: &str = "LABKEY";
const SECRET: &str = "lab/secret+1";
const SESSION_TOKEN: &str = "lab/session+token==";

type Fields = BTreeMap<String, String>;

fn with_variables(variables: &[(&str, &str)]) -> Credentials {
    let envs = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Credentials::in_environment(Wanted::default(), StaticEnv { home_dir: None, envs }, Duration::ZERO)
}

async fn login(form: Form, host: &str, session_token: Option<&str>) -> Fields {
    let credentials = with_variables(&[("AWS_REGION", "ap-south-2")]);
    let credential = Credential {
        access_key_id: KEY_ID.to_owned(),
        secret_access_key: SECRET.to_owned(),
        session_token: session_token.map(str::to_owned),
        expires_in: None,
    };
    let (region, at) = (credentials.region_for(host).await.unwrap(), format!("{TIME}Z").parse().unwrap());
    fields(form, &Signing { credential, region, at }.login(credentials.context(), form, host).await.unwrap())
}

/// All that a login says, but for the name of its sender.
fn fields(form: Form, login: &str) -> Fields {
    let mut fields: Fields = match form {
        Form::Json => serde_json::from_str(login).unwrap(),
        Form::Token => {
            let url: reqwest::Url = String::from_utf8(URL_SAFE_NO_PAD.decode(login).unwrap()).unwrap().parse().unwrap();
            let place = ("URL".to_owned(), format!("{}{}", url.origin().ascii_serialization(), url.path()));
            url.query_pairs().into_owned().chain([place]).collect()
        }
    };
    assert!(fields.remove("user-agent").or(fields.remove("User-Agent")).is_some(), "{fields:?}");
    fields
}

/// The two were printed by `lab/run aws-signer`, as in the test that runs it.
#[tokio::test]
async fn fixed_keys_at_a_fixed_time_give_the_signatures_that_aws_gave() {
    assert_eq!(
        login(Form::Json, BROKER, Some(SESSION_TOKEN)).await["x-amz-signature"],
        "cf3832146b8caf0cf13548936b3aafc1b43d90cf6392056b9db20e65880c65dc"
    );
    assert_eq!(
        login(Form::Token, BROKER, Some(SESSION_TOKEN)).await["X-Amz-Signature"],
        "b7c2a6193cfa059124351ee68f1a83fe882a8572e9ab9c464023cc4dd138be2b"
    );
}

#[tokio::test]
async fn a_host_that_names_no_region_needs_one_from_the_environment() {
    for host in ["localhost", "10.0.0.1", "b-1.my-kafka-1.example.com", "b-1.go-east.example.com"] {
        let refusal = with_variables(&[]).sign(Form::Json, host).await.unwrap_err();
        assert!(refusal.contains(host) && refusal.contains("AWS_REGION"), "{refusal}");
        assert_eq!(with_variables(&[("AWS_DEFAULT_REGION", "sa-east-1")]).region_for(host).await.unwrap(), "sa-east-1");
    }
}

mod matrix {
    use std::process::Command;

    use super::*;

    #[tokio::test]
    #[ignore = "needs AWS's library: run scripts/test --all"]
    async fn each_login_equals_that_of_the_library_of_aws() {
        let hosts = [
            BROKER,
            "b-2-public.lab.abc123.c2.kafka.us-gov-east-1.amazonaws.com",
            "boot-abc123.c1.kafka-serverless.ap-southeast-2.amazonaws.com",
            "b-3.lab.abc123.c2.kafka.cn-northwest-1.amazonaws.com.cn",
            "kafka.example.com",
        ];
        for session_token in [None, Some(SESSION_TOKEN)] {
            let mut signer = Command::new("faketime");
            signer.args(["-m", "-f", TIME, concat!(env!("CARGO_MANIFEST_DIR"), "/lab/run"), "aws-signer"]).args(hosts);
            signer.env_clear().envs(std::env::var("PATH").map(|path| ("PATH", path))).envs([
                ("TZ", "UTC"),
                ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
                ("FAKETIME_FORCE_MONOTONIC_FIX", "0"),
                ("AWS_REGION", "ap-south-2"),
                ("AWS_ACCESS_KEY_ID", KEY_ID),
                ("AWS_SECRET_ACCESS_KEY", SECRET),
            ]);
            let output = signer.envs(session_token.map(|token| ("AWS_SESSION_TOKEN", token))).output().unwrap();
            let theirs = Vec::from_iter(str::from_utf8(&output.stdout).unwrap().lines());
            assert_eq!(theirs.len(), 1 + hosts.len(), "{}", String::from_utf8_lossy(&output.stderr));

            let ours = [(Form::Token, "kafka.example.com")].into_iter().chain(hosts.map(|host| (Form::Json, host)));
            for ((form, host), theirs) in ours.zip(theirs) {
                assert_eq!(login(form, host, session_token).await, fields(form, theirs));
            }
        }
    }
}
