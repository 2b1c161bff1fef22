//! Groups in the names of image files.

use std::path::Path;

use esper_base::{Error, Result, notes};
use regex_lite::Regex;

use super::ImageFile;
use crate::files::name_of;
use crate::split::{combined, hashed};

/// Roboflow names each augmented copy for its source, followed by this and a hash.
const ROBOFLOW: &str = ".rf.";

/// The source of an augmented copy, if its name says.
pub(super) fn source_of(file: &Path, class: &str) -> Option<u64> {
    name_of(file).split_once(ROBOFLOW).map(|(source, _)| combined(hashed(source), hashed(class)))
}

/// Gives each file the group that `pattern` finds in its name, or else in its path: the first bracket, or the whole match.
pub(super) fn by_pattern(files: &mut [ImageFile], pattern: &str, root: &Path) -> Result<()> {
    let blame = |cause: String| Error::in_file(root, format!("--group `{pattern}`: {cause}"));
    let example = r"as '^(patient\d+)_' does";
    let regex = Regex::new(pattern).map_err(|cause| {
        blame(format!("{cause}; give a regular expression that finds the group in a file's name, {example}"))
    })?;
    let find = |text: &str| {
        regex
            .captures(text)
            .and_then(|found| found.get(1).or(found.get(0)))
            .map(|found| hashed(found.as_str()))
    };
    let mut missed = Vec::new();
    for file in &mut *files {
        let found = find(&name_of(&file.path)).or_else(|| find(&file.shown));
        missed.extend(found.is_none().then(|| file.shown.clone()));
        file.group = found.or(file.group);
    }
    if missed.len() == files.len() {
        return Err(blame(format!(
            "it matches no file's name, such as {}; it must find the group there, {example}",
            missed[0]
        )));
    } else if let Some(first) = missed.first() {
        let (root, count) = (root.display(), missed.len());
        notes::warn(format!(
            "{root}: --group matches no name of {count} images, such as {first}, so each is a group by itself"
        ));
    }
    Ok(())
}
