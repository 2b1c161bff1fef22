//! The order of the source's folders, which the compiler does not enforce.

use super::*;

const DOWNWARD: [&str; 11] =
    ["cli", "study", "run", "sim", "control", "ppo", "host", "data", "tensor", "lifecycle", "scene"];

/// Every source file under `path`, tests aside, end to end.
fn source(path: &Path) -> String {
    if path.is_dir() {
        let kept = names(path).into_iter().filter(|name| !name.starts_with("tests"));
        return kept.map(|name| source(&path.join(name))).collect();
    }
    if path.extension() == Some("rs".as_ref()) { fs::read_to_string(path).unwrap() } else { String::new() }
}

#[test]
fn imports_point_one_way_and_ppo_knows_nothing_of_hosts() {
    for (index, folder) in DOWNWARD.into_iter().enumerate() {
        let text = source(&Path::new("src").join(folder));
        assert!(text.contains("use crate::"), "{folder} has moved");
        let beneath: &[&str] = if folder == "ppo" { &["host", "data", "lifecycle"] } else { &[] };
        for forbidden in DOWNWARD[..index].iter().chain(beneath) {
            assert!(!text.contains(&format!("crate::{forbidden}")), "{folder} imports {forbidden}");
        }
    }
}
