//! The manual renders, its links lead somewhere, and its tables agree with the code.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use strum::VariantArray;

use super::*;
use crate::engine::Kind;
use crate::model::Reason;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn every_runbook_is_a_link_to_a_heading() {
    let page = view("incidents").unwrap().body.into_string();
    for kind in Kind::VARIANTS {
        let (name, link) = (<&str>::from(kind), linked(&format!("See {}.", kind.runbook())).into_string());
        assert_eq!(link, format!("See <a href=\"?doc=incidents#{name}\">docs/incidents.md#{name}</a>."));
        assert!(page.contains(&format!("id=\"{name}\"")), "{name}");
    }
}

#[test]
fn only_what_is_built_in_becomes_a_link() {
    let page =
        render("alerts", "# The page's `x`\n[a](#b) [c](security.md#d) [e](../src/f.rs) ![g](h.png) <i>").into_string();
    let links = "<a href=\"?doc=alerts#b\">a</a> <a href=\"?doc=security#d\">c</a> e g &lt;i&gt;";
    assert_eq!(page, format!("<h1 id=\"the-pages-x\">The page's <code>x</code></h1>\n<p>{links}</p>\n"));
    assert_eq!(linked("docs/x.md <b>").into_string(), "docs/x.md &lt;b&gt;");
}

#[test]
fn every_relative_link_resolves() {
    let pages = ["docs", "lab", "tests", "deploy", "fuzz"].into_iter().flat_map(files);
    let pages = pages.chain(["README.md", "CHANGELOG.md"].map(|name| Path::new(ROOT).join(name)));
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages.filter(|path| path.extension().is_some_and(|extension| extension == "md")) {
        for event in Parser::new_ext(&read(&page), Options::ENABLE_TABLES) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event else { continue };
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            checked += 1;
            if !file.contains("://") && !resolves(&target, anchor) {
                broken.push(format!("{}: {dest_url}", page.display()));
            }
        }
    }
    assert!(checked > 100 && broken.is_empty(), "of {checked} links: {broken:#?}");
}

#[test]
fn every_mention_of_a_page_outside_the_manual_resolves() {
    let (mut checked, mut broken) = (0, Vec::new());
    for file in ["src", "benches", "config", "deploy", "scripts", ".github"].into_iter().flat_map(files) {
        let text = if is_test(&file) { continue } else { read(&file) };
        for rest in text.split("docs/").skip(1).chain(text.split("\"?doc=").skip(1)) {
            let mention = rest.split(|c: char| !c.is_alphanumeric() && !"_-.#".contains(c)).next().unwrap();
            let (page, anchor) = mention.split_once('#').unwrap_or((mention, ""));
            let page = page.trim_end_matches('.').trim_end_matches(".md");
            checked += 1;
            if !page.is_empty() && !resolves(Path::new(&format!("{ROOT}/docs/{page}.md")), anchor) {
                broken.push(format!("{}: {mention}", file.display()));
            }
        }
    }
    assert!(checked > 20 && broken.is_empty(), "of {checked} mentions: {broken:#?}");
}

#[test]
fn the_table_of_kinds_is_that_of_the_code() {
    let kinds = Kind::VARIANTS.iter().map(|kind| <&str>::from(kind).to_owned());
    assert_eq!(rows(&section("incidents", "# Incidents")), BTreeSet::from_iter(kinds));
}

#[test]
fn each_kind_explains_its_causes_and_no_others() {
    let names = read("src/engine/detect/finding.rs");
    for kind in Kind::VARIANTS {
        let mut causes = BTreeSet::from_iter(strings_after(&names, &format!("=> ({kind:?}, \"")));
        // These are named only when the words are written.
        match kind {
            Kind::CommitFailed => causes.extend(names_in("src/engine/incidents/words/commit_failed.rs")),
            Kind::StartedWithoutOffset => causes.extend(["past_copies".to_owned()]),
            _ => {}
        }
        assert!(!causes.is_empty(), "{kind:?}");
        let text = section("incidents", &format!("### `{}`", <&str>::from(kind)));
        assert_explains(&text, &causes);
    }
}

#[test]
fn the_table_of_blind_spots_is_that_of_the_code() {
    let text = section("reference", "## Blind spots");
    assert_explains(&text, &Reason::VARIANTS.iter().map(|reason| reason.label().to_owned()).collect());
    for reason in Reason::VARIANTS {
        assert_eq!(text.contains(&format!("`{}` *", reason.label())), reason.hides_traffic(), "{reason:?}");
    }
}

#[test]
fn the_tables_of_metrics_are_those_of_the_code() {
    assert_eq!(rows(&section("reference", "## Metrics")), in_product("\"offsetwatch_"));
}

#[test]
fn the_table_of_routes_is_that_of_the_code() {
    let routes = in_product(".route(\"/").into_iter().map(|path| format!("/{path}"));
    assert_eq!(rows(&section("reference", "## Routes")), routes.collect());
}

#[test]
fn the_table_of_an_audits_gaps_is_that_of_the_code() {
    assert_eq!(rows(&section("recovery", "### Gaps")), names_in("src/report/audit/gaps.rs"));
}

/// Each name is in a table or in a sentence, and no table has any other.
#[track_caller]
fn assert_explains(text: &str, names: &BTreeSet<String>) {
    let missing = Vec::from_iter(names.iter().filter(|name| !text.contains(&format!("`{name}`"))));
    let unknown = &rows(text) - names;
    assert!(missing.is_empty() && unknown.is_empty(), "missing: {missing:?}, unknown: {unknown:?}");
}

fn resolves(file: &Path, wanted: &str) -> bool {
    if wanted.is_empty() || !file.is_file() {
        return wanted.is_empty() && file.exists();
    }
    let text = read(file);
    let events = Vec::from_iter(Parser::new_ext(&text, Options::ENABLE_TABLES));
    let mut headings = (0..events.len()).filter(|&index| matches!(events[index], Event::Start(Tag::Heading { .. })));
    headings.any(|index| anchor(&events[index..]) == wanted)
}

/// From that heading up to the next of any level.
fn section(page: &str, heading: &str) -> String {
    let text = read(format!("docs/{page}.md"));
    let (_, rest) = text.split_once(&format!("{heading}\n")).unwrap_or_else(|| panic!("{page} has no {heading}"));
    rest.split("\n#").next().unwrap().to_owned()
}

/// What stands as code in the first column of each table, below its header.
fn rows(markdown: &str) -> BTreeSet<String> {
    let (mut names, mut is_first_cell) = (BTreeSet::new(), false);
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::TableRow) => is_first_cell = true,
            Event::End(TagEnd::TableCell) => is_first_cell = false,
            Event::Code(name) if is_first_cell => names.extend([name.into_string()]),
            _ => {}
        }
    }
    names
}

/// The rest of each string that begins with `opening`, in all code but the tests.
fn in_product(opening: &str) -> BTreeSet<String> {
    let texts = files("src").into_iter().filter(|file| !is_test(file)).map(read);
    texts.flat_map(|text| strings_after(text.split("#[cfg(test)]\nmod tests {").next().unwrap(), opening)).collect()
}

fn strings_after(code: &str, opening: &str) -> Vec<String> {
    code.split(opening).skip(1).map(|rest| rest.split('"').next().unwrap().to_owned()).collect()
}

/// The snake-case strings with which a tuple begins, as in `("too_large", "the commit was too large")`.
fn names_in(file: &str) -> BTreeSet<String> {
    let code = read(file).replace(char::is_whitespace, "");
    let strings = code.split("(\"").filter_map(|rest| Some(rest.split_once("\",")?.0));
    strings.filter(|name| name.chars().all(|c| c.is_ascii_lowercase() || c == '_')).map(str::to_owned).collect()
}

fn is_test(file: &Path) -> bool {
    file.strip_prefix(ROOT).unwrap().iter().any(|part| part == "tests" || part == "tests.rs")
}

/// All below a folder of the project, but for what tools leave there.
fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let path = Path::new(ROOT).join(folder);
    match std::fs::read_dir(&path) {
        _ if ["target", "node_modules", "__pycache__"].iter().any(|name| path.ends_with(name)) => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

fn read(file: impl AsRef<Path>) -> String {
    let path = Path::new(ROOT).join(file);
    let bytes = std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    String::from_utf8_lossy(&bytes).into_owned()
}
