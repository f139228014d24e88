use std::io::Write;

use super::*;

const EXAMPLE: &str = include_str!("../../config/offsetwatch.toml");

fn load_all(file: impl AsRef<[u8]>, environment: &[(&str, &str)], sets: &[&str]) -> Result<Config, String> {
    let mut saved = tempfile::NamedTempFile::with_suffix(".toml").unwrap();
    saved.write_all(file.as_ref()).unwrap();
    let environment = environment.iter().map(|(name, value)| (name.into(), value.into()));
    let sets = sets.iter().map(|pair| Override::from_pair(pair)).collect::<Result<_, _>>();
    sets.and_then(|sets| load(Some(saved.path()), environment, sets)).map_err(|error| error.to_string())
}

#[test]
fn the_command_line_wins_over_the_environment_which_wins_over_the_file() {
    let file = "instance = 'file'\n[detect]\nloss_open_for = '1d'\ncommit_failing_after = '1s'";
    let environment =
        [("OFFSETWATCH__INSTANCE", "variable"), ("OFFSETWATCH__DETECT__COMMIT_FAILING_AFTER", "2m"), ("HOME", "/")];
    let settings = load_all(file, &environment, &["instance=007", "instance=007"]).unwrap().engine().unwrap();
    assert_eq!(
        (&*settings.instance, settings.commit_failing_after.as_secs(), settings.loss_open_for.as_secs()),
        ("007", 120, 86_400)
    );
}

#[test]
fn the_example_shows_every_key_and_the_true_defaults() {
    let uncommented: Vec<&str> =
        EXAMPLE.lines().filter(|line| !line.starts_with("# ")).map(|line| line.trim_start_matches('#')).collect();
    let mut shown = load_all(uncommented.join("\n"), &[], &[]).unwrap();
    let described = format!("{shown:?}");
    assert!(!described.contains("None") && !described.contains("[]"), "a key is missing: {described}");

    let defaults = Config::default();
    assert_eq!(shown.proxy.listen(), defaults.proxy.listen());
    (shown.instance, shown.groups, shown.tls, shown.broker_tls, shown.command_config) = Default::default();
    (shown.history.state_dir, shown.detect.loss_open_for) = (None, None);
    (shown.webhook.url, shown.webhook.page_url, shown.memory_budget) = (None, None, None);
    (shown.journal, shown.hub.bootstrap, shown.hub.dormant_after) = Default::default();
    (shown.admin.token_file, shown.admin.hosts) = Default::default();
    let ProxyConfig { observe, connect_timeout, drain_timeout, threads, max_connections, .. } = shown.proxy;
    shown.proxy =
        ProxyConfig { observe, connect_timeout, drain_timeout, threads, max_connections, ..ProxyConfig::default() };
    assert_eq!(format!("{shown:?}"), format!("{defaults:?}"));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let expected = format!("{:?}", load_all(EXAMPLE, &[], &[]).unwrap());
    let windows = format!("\u{feff}\r\n{}\r\n\r\n", EXAMPLE.replace('\n', "\r\n"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    for file in [
        windows.clone().into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        EXAMPLE.replace('\n', "\r").into_bytes(),
    ] {
        assert_eq!(format!("{:?}", load_all(file, &[], &[]).unwrap()), expected);
    }
}

#[test]
fn lists_may_be_arrays_or_text_with_commas() {
    let forms = ["proxy.bootstrap=[::1]:1, SSL://b:2,", r#"proxy.bootstrap=["[::1]:1", "b:2"]"#];
    for form in forms {
        let bootstrap = load_all("", &[], &[form]).unwrap().proxy.bootstrap.0;
        assert_eq!(bootstrap.iter().map(ToString::to_string).collect::<Vec<_>>(), ["[::1]:1", "b:2"]);
    }
}

#[test]
fn a_mistake_is_one_line_that_names_the_key_and_where_it_came_from() {
    let in_file = |file: &str| load_all(file, &[], &[]).unwrap_err();
    let in_variable = |name, value| load_all("", &[(name, value)], &[]).unwrap_err();
    let in_set = |pair| load_all("", &[], &[pair]).unwrap_err();
    let cases = [
        (in_file("[proxy]\nbootsrap = 'k:1'"), ["proxy.bootsrap", ".toml", "unknown key"]),
        (in_file("[prxy]\nbootstrap = 'k:1'"), ["prxy", ".toml", "`proxy`"]),
        (in_file("[detect]\nloss_open_for = 30"), ["detect.loss_open_for", "`30`", "such as 500ms"]),
        (in_file("[detect]\nloss_open_for = 1h"), ["line 2", ".toml", "quoted"]),
        (in_file("[[groups]]\nclient_id = 'a'"), ["groups[0]", ".toml", "`name` is missing"]),
        (in_file("instance =\u{a0}'a'"), ["line 1", ".toml", "non-breaking space"]),
        (
            in_variable("OFFSETWATCH__PROXY__OBSERVE", "maybe"),
            ["proxy.observe", "OFFSETWATCH__PROXY__OBSERVE", "maybe"],
        ),
        (in_variable("OFFSETWATCH__DETECT__LOSS", "1h"), ["detect.loss", "OFFSETWATCH__DETECT__LOSS", "unknown key"]),
        (in_set("detect.loss_open_for=-5s"), ["detect.loss_open_for", "--set", "`-5s`"]),
        (in_set("proxy.broker_ports=9-3"), ["proxy.broker_ports", "--set", "`9-3`"]),
        (in_set("proxy.advertise=host:9092"), ["proxy.advertise", "--set", "no port"]),
        (in_set("proxy.routes=k:1"), ["proxy.routes", "--set", "LISTEN=BROKER"]),
        (in_set("proxy.threads=0"), ["proxy.threads", "--set", "0"]),
        (in_set("memory_budget=512"), ["memory_budget", "--set", "such as 512MiB"]),
        (in_set("log.level=loud"), ["log.level", "loud", "debug"]),
        (in_set("nothing.here=1"), ["nothing.here", "--set", "unknown key"]),
        (in_set("instance"), ["instance", "--set", "KEY=VALUE"]),
    ];
    for (message, named) in cases {
        assert!(!message.contains('\n') && named.iter().all(|name| message.contains(name)), "{message}");
    }
}
