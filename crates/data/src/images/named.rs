//! Classes in the names of files, as in `train/cat.0.jpg`.

use std::path::Path;

use esper_base::notes::{self, some_of};

use super::roles::{SplitRole, hinted_role};
use super::tree::{Listing, Splits, Tree};

/// What cameras and scripts begin any file's name with.
const NO_CLASSES: [&str; 16] = [
    "img",
    "image",
    "images",
    "dsc",
    "dscf",
    "dscn",
    "pxl",
    "photo",
    "pic",
    "picture",
    "frame",
    "scan",
    "screenshot",
    "file",
    "download",
    "p",
];

/// The words before the first number in a file's name, or else those after the last.
fn class_in(file: &Path) -> Option<String> {
    let stem = file.file_stem()?.to_string_lossy();
    let words =
        stem.split(|c: char| c.is_ascii_digit()).map(|part| part.trim_matches(|c: char| !c.is_alphabetic()));
    let words: Vec<&str> = words.collect();
    let is_class = |word: &&&str| !word.is_empty() && !NO_CLASSES.contains(&&word.to_lowercase()[..]);
    let is_last =
        |word: &&&str| stem.strip_suffix(**word).is_some_and(|rest| rest.ends_with(['_', '-', '.', ' ']));
    words
        .first()
        .filter(is_class)
        .or(words.last().filter(is_class).filter(is_last))
        .map(|&word| word.to_owned())
}

impl Tree {
    /// The folder at or below `folder` that holds all its images, if they are in one.
    fn flat<'a>(&'a self, mut folder: &'a Path) -> Option<&'a Path> {
        loop {
            match self.filled(folder)[..] {
                [] => return Some(folder),
                [only] if self.images_under(only) == self.images_under(folder) => folder = only,
                _ => return None,
            }
        }
    }

    /// `None` unless every image under `folder` has a class in its name. Letter case does not count.
    fn named_classes(&self, folder: &Path, known: &Listing) -> Option<Listing> {
        let (mut listing, mut spellings) = (Listing::new(), std::collections::HashMap::new());
        spellings.extend(known.keys().map(|class| (class.to_lowercase(), class.clone())));
        for image in self.images_under(self.flat(folder)?) {
            let class = class_in(&self.images[image])?;
            listing
                .entry(spellings.entry(class.to_lowercase()).or_insert(class).clone())
                .or_default()
                .push(image);
        }
        Some(listing)
    }
}

/// The splits below `top`, if no folder is a class and the names of the training images repeat as classes do.
pub(super) fn splits(tree: &Tree, top: &Path) -> Option<Splits> {
    let folders = if tree.flat(top).is_some() { Vec::new() } else { tree.filled(top) };
    let roles: Vec<SplitRole> = folders.iter().map(|folder| hinted_role(folder)).collect::<Option<_>>()?;
    let with_role =
        |role| folders.iter().zip(&roles).filter(move |&(_, &own)| own == role).map(|(&folder, _)| folder);
    let source = if folders.is_empty() { top } else { with_role(SplitRole::Training).next()? };
    let mut training = tree.named_classes(source, &Listing::new())?;
    if training.len() < 2
        || 2 * training.len() > tree.images_under(source).len()
        || with_role(SplitRole::Training).count() > 1
    {
        return None;
    }
    let held_out = [SplitRole::Validation, SplitRole::Test].into_iter().flat_map(with_role);
    let mut labelled: Vec<(&Path, Listing)> = Vec::new();
    for folder in held_out {
        match tree
            .named_classes(folder, &training)
            .filter(|own| own.keys().any(|class| training.contains_key(class)))
        {
            Some(listing) => labelled.push((folder, listing)),
            None => notes::warn(format!(
                "passing over {}, whose images have no classes in their names",
                folder.display()
            )),
        }
    }
    let (tested, testing) = labelled.pop().unzip();
    labelled
        .into_iter()
        .flat_map(|(_, listing)| listing)
        .for_each(|(class, images)| training.entry(class).or_default().extend(images));
    notes::inform(format!(
        "{}: the classes {} are from the names of the files in {}; the test set is {}",
        tree.root.display(),
        some_of(training.keys()),
        tree.shown(source),
        tested.map_or("about a tenth of them".to_owned(), |folder| tree.shown(folder))
    ));
    Some(Splits { training, testing })
}
