//! What a folder's name suggests that it is for.

use std::path::Path;

use crate::files::name_of;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SplitRole {
    Training,
    Validation,
    Test,
}

const ROLE_WORDS: [(SplitRole, &[&str]); 3] = [
    (SplitRole::Training, &["train", "training", "trainval"]),
    (SplitRole::Validation, &["val", "valid", "validation", "validate", "dev"]),
    (SplitRole::Test, &["test", "testing", "eval", "evaluation", "holdout", "heldout"]),
];

/// Words that say only that a folder holds data.
const FILLERS: [&str; 9] = ["set", "data", "dataset", "split", "image", "images", "img", "imgs", "photos"];

/// The runs of letters in a name, in lower case. A capital after a small letter starts a new one.
fn words(folder: &Path) -> Vec<String> {
    let letters: Vec<char> = name_of(folder).chars().collect();
    let runs = letters
        .chunk_by(|a, b| a.is_alphabetic() && b.is_alphabetic() && !(a.is_lowercase() && b.is_uppercase()));
    runs.filter(|run| run[0].is_alphabetic()).map(|run| String::from_iter(run).to_lowercase()).collect()
}

fn role_of_word(word: &str) -> Option<SplitRole> {
    let fits =
        |stem: &&str| word.strip_prefix(stem).is_some_and(|rest| rest.is_empty() || FILLERS.contains(&rest));
    ROLE_WORDS.iter().find(|(_, stems)| stems.iter().any(fits)).map(|&(role, _)| role)
}

/// By any word of the name, as in `seg_train`. A class can have one too, as `test_tube` does.
pub(super) fn hinted_role(folder: &Path) -> Option<SplitRole> {
    words(folder).iter().find_map(|word| role_of_word(word))
}

/// By a name that says nothing else, as `test1` and `TrainingSet` do.
pub(super) fn stated_role(folder: &Path) -> Option<SplitRole> {
    let says_no_more = |word: &String| role_of_word(word).is_some() || FILLERS.contains(&word.as_str());
    hinted_role(folder).filter(|_| words(folder).iter().all(says_no_more))
}

/// Whether the name is one word that states a role, and nothing else.
pub(super) fn is_plain_role(folder: &Path) -> bool {
    ROLE_WORDS.iter().any(|(_, stems)| stems.contains(&name_of(folder).to_lowercase().as_str()))
}

/// Whether the name ends as a wrapper's does, such as `PetImages`.
pub(super) fn names_data(folder: &Path) -> bool {
    words(folder).last().is_some_and(|word| FILLERS.contains(&word.as_str()))
}
