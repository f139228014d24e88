//! What holds for the crate as a whole.

use std::path::{Path, PathBuf};

/// From the inside out. A module may import only those of earlier lines.
const LAYERS: [&[&str]; 13] = [
    &["model"],
    &["wire", "coverage"],
    &["conversation"],
    &["engine"],
    &["queue", "config"],
    &["tls"],
    &["capture", "http_client", "proxy"],
    &["client", "history"],
    &["probe", "journal", "report"],
    &["output", "recovery"],
    &["watcher", "hub"],
    &["cli", "fuzz"],
    &["lib", "main"],
];

#[test]
fn imports_run_one_way() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let layer = |module: &str| {
        LAYERS.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("`{module}` has no layer"))
    };
    for file in product_files(&source) {
        let own = file.strip_prefix(&source).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let own_layer = layer(own);
        for other in imported_modules(&product_text(&file)) {
            assert!(other == own || layer(other) < own_layer, "{} imports `{other}`", file.display());
        }
    }
}

/// The same inside the engine.
const ENGINE_LAYERS: [&[&str]; 12] = [
    &["kind", "damage", "inquiry", "room"],
    &["rules"],
    &["settings"],
    &["ledger"],
    &["incident", "position"],
    &["recovery"],
    &["event"],
    &["attribution", "detect"],
    &["health", "probing"],
    &["incidents"],
    &["cluster"],
    &["clusters"],
];

#[test]
fn imports_run_one_way_inside_the_engine() {
    let engine = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/engine");
    let layer = |module: &str| ENGINE_LAYERS.iter().position(|layer| layer.contains(&module));
    for file in product_files(&engine) {
        let parts = Vec::from_iter(file.strip_prefix(&engine).unwrap());
        let own = parts[0].to_str().unwrap().trim_end_matches(".rs");
        let own_layer = layer(own).unwrap_or_else(|| panic!("`{own}` has no layer"));
        let mut text = product_text(&file);
        if parts.len() == 1 {
            text = text.replace("super::", "crate::engine::");
        }
        for path in text.split("crate::engine::").skip(1) {
            let other = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            let is_inner = layer(other).is_some_and(|layer| layer < own_layer);
            assert!(other == own || is_inner, "{} imports `{other}`", file.display());
        }
    }
}

/// Tests may reach anywhere, and are left out.
fn product_files(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        _ if path.file_stem().is_some_and(|name| name == "tests" || name == "simulation") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| product_files(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|extension| *extension == "rs").map(|_| path.to_owned())),
    }
}

fn product_text(file: &Path) -> String {
    std::fs::read_to_string(file).unwrap().split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()
}

/// `a` of `crate::a::b`, and `a` and `c` of `crate::{a, c}`.
fn imported_modules(code: &str) -> impl Iterator<Item = &str> {
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(|path| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next())
}
