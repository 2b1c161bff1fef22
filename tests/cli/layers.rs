//! The order of the source's folders, which the compiler does not enforce.

use std::collections::BTreeSet;

use proc_macro2::{TokenStream, TokenTree};

use super::*;

const DOWNWARD: [&str; 18] = [
    "internals",
    "cli",
    "report",
    "doctor",
    "sweep",
    "fit",
    "grow",
    "predict",
    "compare",
    "offline",
    "episode",
    "run",
    "sim",
    "control",
    "ppo",
    "task",
    "lifecycle",
    "scene",
];

/// Adds the name that each path from the crate's root starts with. `depth` steps of `super` lead there too.
fn add_roots(code: TokenStream, depth: usize, roots: &mut BTreeSet<String>) {
    let tokens: Vec<TokenTree> = code.into_iter().collect();
    let words: Vec<String> = tokens
        .iter()
        .map(|token| if let TokenTree::Group(_) = token { String::new() } else { token.to_string() })
        .collect();
    for (at, token) in tokens.iter().enumerate() {
        let before =
            words[..at].iter().rev().take(3 * depth + 3).rev().cloned().collect::<Vec<_>>().join(" ");
        let at_root = before.ends_with("crate : :") || before.ends_with(&vec!["super : :"; depth].join(" "));
        match token {
            TokenTree::Group(group) if at_root => {
                let items: Vec<String> = group.stream().into_iter().map(|token| token.to_string()).collect();
                roots.extend(items.split(|token| token == ",").filter_map(|item| item.first().cloned()));
            }
            TokenTree::Group(group) => {
                add_roots(group.stream(), depth + usize::from(at >= 2 && words[at - 2] == "mod"), roots);
            }
            _ if at_root && words[at] != "super" => drop(roots.insert(token.to_string())),
            _ => {}
        }
    }
}

/// What the source under `src/{folder}` takes from the crate's root, tests aside.
fn imports(folder: &str) -> BTreeSet<String> {
    let mut roots = BTreeSet::new();
    let entries = walkdir::WalkDir::new(Path::new("src").join(folder)).into_iter();
    for entry in entries.filter_entry(|entry| !entry.file_name().to_string_lossy().contains("tests")) {
        let entry = entry.unwrap();
        if entry.path().extension() == Some("rs".as_ref()) {
            let depth = entry.depth() + usize::from(entry.file_name() != "mod.rs");
            add_roots(fs::read_to_string(entry.path()).unwrap().parse().unwrap(), depth, &mut roots);
        }
    }
    roots
}

#[test]
fn imports_point_one_way_and_ppo_knows_nothing_of_hosts() {
    for (index, folder) in DOWNWARD.into_iter().enumerate() {
        let imports = imports(folder);
        assert!(folder == "scene" || !imports.is_empty(), "{folder} has moved");
        let beneath: &[&str] = if folder == "ppo" { &["task", "lifecycle"] } else { &[] };
        for forbidden in DOWNWARD[..index].iter().chain(beneath) {
            assert!(!imports.contains(*forbidden), "{folder} imports {forbidden}");
        }
        // The root's own items, such as `Simulation`, would hide which folder they come from.
        assert!(imports.iter().all(|name| name.starts_with(char::is_lowercase)), "{folder}: {imports:?}");
    }
}

#[test]
fn ppo_uses_no_crate_that_knows_hosts() {
    for entry in walkdir::WalkDir::new("src/ppo").into_iter().flatten().filter(|entry| entry.path().is_file())
    {
        let code = fs::read_to_string(entry.path()).unwrap();
        assert!(!code.contains("esper_network") && !code.contains("esper_data"), "{entry:?}");
    }
}

#[test]
fn an_import_is_found_however_it_is_written() {
    let code = "use crate::{a::{x, y}, b}; use super::super::c; use super::sibling; // crate::comment
        fn f() { crate::d::g() } mod inner { use super::super::sibling; use super::super::super::e; }";
    let mut roots = BTreeSet::new();
    add_roots(code.parse().unwrap(), 2, &mut roots);
    assert_eq!(roots, ["a", "b", "c", "d", "e"].map(String::from).into());
}
