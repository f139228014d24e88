use std::io::Write;

use super::*;

const SECRET: &str = "s3cret";
const SCRAM: &str = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\n";

fn load(file: impl AsRef<[u8]>) -> Result<Settings, String> {
    let mut saved = tempfile::NamedTempFile::new().unwrap();
    saved.write_all(file.as_ref()).unwrap();
    Settings::load(&BrokerTlsConfig::default(), Some(saved.path())).map_err(|error| error.to_string())
}

fn credentials(file: impl AsRef<[u8]>) -> (&'static str, String, String) {
    let settings = load(file).unwrap();
    assert_eq!(settings.warnings, [""; 0]);
    match settings.login {
        Some(Login::Password { mechanism, username, password }) => (mechanism, username, password),
        _ => panic!("no password"),
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let file = "security.protocol = sasl_plaintext \n# ours\nsasl.mechanism: PLAIN\n\nacks=all\n\
                sasl.jaas.config=org.example.PlainLoginModule required \\\n  username='al ice' \\\n\
                \tpassword=\"caf\u{e9}=;\\\\\"#\";\n";
    let windows = format!("\u{feff}{}", file.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = file.chars().map(|c| c as u8).collect();
    for saved in [file.into(), windows.into_bytes(), utf16, latin1, file.replace('\u{e9}', "\\u00e9").into()] {
        assert_eq!(credentials(saved), ("PLAIN", "al ice".into(), "caf\u{e9}=;\"#".into()));
    }
}

#[test]
fn librdkafkas_names_are_read_too() {
    let file = "security.protocol=sasl_plaintext\nsasl.mechanisms=SCRAM-SHA-256\nsasl.username=a\nsasl.password=b";
    assert_eq!(credentials(file), ("SCRAM-SHA-256", "a".into(), "b".into()));
}

#[test]
fn a_backslash_stands_for_itself_in_librdkafkas_settings() {
    for password in [r"a\b", r"a\\b", r"c:\users\new", r"ends\"] {
        let file = format!("sasl.password={password}\r\nsasl.username=CORP\\tom\n{SCRAM}");
        assert_eq!(credentials(file), ("SCRAM-SHA-512", r"CORP\tom".into(), password.into()));
    }
    for (other, expected) in [("ssl.ca.location=ca.pem", r"a\\b"), ("ssl.truststore.location=ca.pem", r"a\b")] {
        let mut properties = Properties::parse(format!("{other}\nssl.key.password=a\\\\b").as_bytes()).unwrap();
        assert_eq!(properties.take("ssl.key.password").unwrap().unwrap(), expected);
    }
}

#[test]
fn jaas_has_the_comments_and_escapes_that_java_gives_it() {
    let lines = [
        r#"/* it's ours */ Module required username="a" /* password="old"; */ password="//*A"; // since May"#,
        r#"Module required/**/username=a/* b */password='//*\\101';/* end */"#,
        r#"Module required // the team's \n username=a \n // password="old" \n password="//*A";"#,
    ];
    for line in lines {
        assert_eq!(
            credentials(format!("{SCRAM}sasl.jaas.config={line}")),
            ("SCRAM-SHA-512", "a".into(), "//*A".into())
        );
    }
}

#[test]
fn inline_pem_survives_the_joining_of_its_lines() {
    let own = rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap();
    for joint in [" \\\n  ", "\\\n", "\\n"] {
        let [cert, key] = [own.cert.pem(), own.signing_key.serialize_pem()].map(|pem| pem.trim().replace('\n', joint));
        let file = format!(
            "security.protocol=SSL\nssl.truststore.certificates={cert}{joint}{cert}\n\
             ssl.keystore.certificate.chain={cert}\nssl.keystore.key={key}\nssl.keystore.type=PEM"
        );
        assert!(load(file).is_ok_and(|settings| settings.tls.is_some() && settings.warnings.is_empty()), "{joint}");
    }
}

#[test]
fn what_cannot_be_honoured_is_named_and_no_secret_shows() {
    let jaas = |options: &str| format!("{SCRAM}sasl.jaas.config=Module required {options}");
    let bearer = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n";
    let iam = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=AWS_MSK_IAM\n";
    let cases = [
        (format!("security.protocol=SSL \\\nssl.key.password={SECRET}"), "security.protocol must be"),
        ("security.protocol=SASL_SSL".to_owned(), "Kerberos"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=GSSAPI".to_owned(), "sasl.mechanism is not one"),
        (format!("{iam}sasl.client.callback.handler.class=a.B"), "sasl.client.callback.handler.class"),
        (format!("{iam}sasl.jaas.config=Module required awsRoleSecretAccessKey={SECRET};"), "awsRoleArn"),
        (format!("{SCRAM}sasl.client.callback.handler.class=a.B"), "sasl.client.callback.handler.class"),
        (jaas(&format!("username=a password=\"{SECRET}")), "quote"),
        (jaas(&format!("username=a {SECRET};")), "must read"),
        (jaas(&format!("username=a\npassword=\"{SECRET}\";")), "gives no password"),
        (jaas(&format!("username=a password={SECRET} tokenauth=true;")), "delegation tokens"),
        (jaas("username=a password=\"${file:/a:b}\";\nconfig.providers=file"), "config provider"),
        (format!("{SCRAM}ssl.truststore.password={SECRET}\\users"), "line 3"),
        (jaas(&format!("username=a /* password={SECRET};")), "comment"),
        (bearer.to_owned(), "sasl.oauthbearer.token.endpoint.url"),
        (format!("{bearer}sasl.oauthbearer.token.endpoint.url=https://a:{SECRET}@idp.invalid"), "clientId"),
        (format!("security.protocol=SSL\nssl.keystore.key={SECRET}"), "no certificate"),
        (format!("security.protocol=SSL\nssl.truststore.certificates={SECRET}"), "ssl.truststore.certificates"),
        ("security.protocol=SSL\nssl.truststore.location=/no/such".to_owned(), "/no/such (ssl.truststore.location)"),
        ("request.timeout.ms=5s".to_owned(), "request.timeout.ms"),
    ];
    for (file, named) in cases {
        let message = load(&file).err().unwrap_or_else(|| panic!("accepted: {file}"));
        assert!(message.contains(named) && !message.contains(SECRET) && !message.contains('\n'), "{message}");
    }
}

#[test]
fn security_settings_without_effect_are_named() {
    let file = format!("sasl.password{SECRET}\nssl.endpoint.identification.algorithm=\nssl.protocol=TLS\ngroup.id=a");
    let warnings = load(file).unwrap().warnings;
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert!(
        warnings[0].contains("sasl.password has no effect") && warnings[1].contains("always checked"),
        "{warnings:?}"
    );
}
