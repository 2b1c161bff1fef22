//! Which folders are wrappers, which are splits and which are classes.
//!
//! Structure comes first: a split is a folder of class folders, and splits share their classes. Names
//! only say which split is which. What could be read in two ways is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use esper_base::notes::{self, some_of};
use esper_base::{Error, Result};

use super::named;
use super::roles::{SplitRole, hinted_role, is_plain_role, names_data, stated_role};
use super::tree::{Listing, Splits, Tree};
use crate::files::name_of;

pub(super) fn splits(tree: &Tree) -> Result<Splits> {
    let top = tree.unwrapped(&tree.root);
    if let Some(splits) = named::splits(tree, top) {
        return Ok(splits);
    }
    tree.classes_in(top)?;
    if let Some(splits) = splits_within_classes(tree, top) {
        return Ok(splits);
    }
    let training = training_split(tree, top)?;
    let (classes, beside): (Vec<&Path>, Vec<&Path>) = match training {
        Some(split) => (
            tree.children(tree.unwrapped(split)),
            tree.filled(top).into_iter().filter(|&other| other != split).collect(),
        ),
        None => tree.children(top).into_iter().partition(|folder| !is_held_out(tree, folder)),
    };
    refuse_splits_as_classes(tree, &classes, training.is_none().then_some(&beside))?;
    let mut listing = tree.listing(&classes);
    let (test, validation) = held_out_splits(tree, &beside, &listing, training)?;

    let mut told =
        vec![format!("classes from {}", tree.shown(training.map_or(top, |split| tree.unwrapped(split))))];
    if let (Some(_), Some(validation)) = (test, validation) {
        told.push(format!("{} joins the training set", tree.shown(validation)));
        for (class, images) in held_out_classes(tree, validation, &listing) {
            listing.entry(class).or_default().extend(images);
        }
    }
    let testing = test.or(validation);
    told.push(format!(
        "the test set is {}",
        testing.map_or("about a tenth of them".to_owned(), |split| tree.shown(split))
    ));
    notes::inform(format!("{}: {}", tree.root.display(), told.join("; ")));
    Ok(Splits { testing: testing.map(|split| held_out_classes(tree, split, &listing)), training: listing })
}

impl Tree {
    /// Steps into a folder's only folder of images, for as long as that has folders of images itself.
    /// One beside it that is bare is a class that lacks its images.
    fn unwrapped<'a>(&'a self, mut folder: &'a Path) -> &'a Path {
        while let [only] = self.filled(folder)[..]
            && !self.filled(only).is_empty()
            && !self.children(folder).iter().any(|other| self.is_bare(other) && hinted_role(other).is_none())
        {
            folder = only;
        }
        folder
    }

    /// The names, in lower case, that would be the classes if `folder` were a split.
    fn inner_names(&self, folder: &Path) -> BTreeSet<String> {
        self.filled(self.unwrapped(folder)).into_iter().map(|class| name_of(class).to_lowercase()).collect()
    }

    fn is_labelled(&self, folder: &Path) -> bool {
        self.filled(self.unwrapped(folder)).len() > 1
    }

    fn ambiguous(&self, folders: &[&Path], doubt: &str) -> Error {
        let remedy = "point data.source at the folder that holds one folder for each class or, if these are the \
                      classes, point it at their parent and set data.layout=Classes";
        let named = some_of(folders.iter().map(|folder| self.shown(folder)));
        Error::in_file(&self.root, format!("{named}: {doubt}; {remedy}"))
    }

    /// The one folder of `role` among `folders`; of several, the one with a plain name.
    fn one_of<'a>(&self, folders: &[&'a Path], role: SplitRole) -> Result<Option<&'a Path>> {
        let found: Vec<&Path> =
            folders.iter().copied().filter(|folder| hinted_role(folder) == Some(role)).collect();
        let plain: Vec<&Path> = found.iter().copied().filter(|folder| is_plain_role(folder)).collect();
        match (&found[..], &plain[..]) {
            ([], _) => Ok(None),
            ([one], _) | (_, [one]) => Ok(Some(one)),
            _ => Err(self.ambiguous(
                &found,
                &format!("each could be the {role:?} split, so rename all but one").to_lowercase(),
            )),
        }
    }
}

/// Whether a folder that stands among classes is a test or validation split instead.
fn is_held_out(tree: &Tree, folder: &Path) -> bool {
    // As in `valid` and `invalid`.
    let could_be_class =
        ["valid", "dev"].contains(&&name_of(folder).to_lowercase()[..]) && tree.filled(folder).is_empty();
    matches!(stated_role(folder), Some(SplitRole::Test | SplitRole::Validation)) && !could_be_class
}

/// The folder of training classes, unless the classes lie in `top` itself.
fn training_split<'a>(tree: &'a Tree, top: &Path) -> Result<Option<&'a Path>> {
    let folders = tree.filled(top);
    let labelled: Vec<&Path> = folders.iter().copied().filter(|folder| tree.is_labelled(folder)).collect();
    let has_held_out = folders
        .iter()
        .any(|folder| matches!(hinted_role(folder), Some(SplitRole::Test | SplitRole::Validation)));
    let named = tree
        .one_of(&labelled, SplitRole::Training)?
        .filter(|split| has_held_out || stated_role(split).is_some());
    let rest: Vec<&Path> = folders.iter().copied().filter(|folder| !is_held_out(tree, folder)).collect();
    Ok(named.or(rest.first().copied().filter(|only| rest.len() == 1 && tree.is_labelled(only))))
}

/// `held_out` are the splits beside `classes`, if no training split holds those.
fn refuse_splits_as_classes(tree: &Tree, classes: &[&Path], held_out: Option<&Vec<&Path>>) -> Result<()> {
    let labelled: Vec<&Path> = classes.iter().copied().filter(|class| tree.is_labelled(class)).collect();
    let mut holders = BTreeMap::<String, usize>::new();
    labelled
        .iter()
        .flat_map(|class| tree.inner_names(class))
        .for_each(|name| *holders.entry(name).or_default() += 1);
    let shares_names =
        |class: &&Path| tree.inner_names(class).iter().filter(|name| holders[*name] > 1).count() > 1;
    let alike: Vec<&Path> = labelled.iter().copied().filter(shares_names).collect();
    if !alike.is_empty() {
        return Err(tree.ambiguous(&alike, "these hold the same subfolders, as splits do"));
    }
    if let [only] = labelled[..]
        && names_data(only)
    {
        return Err(
            tree.ambiguous(&labelled, "this holds class folders, but has other folders of images beside it")
        );
    }
    let all = [classes, held_out.map_or(&[], |folders| &folders[..])].concat();
    let splits: Vec<&Path> = all.iter().copied().filter(|folder| hinted_role(folder).is_some()).collect();
    let is_training = |folder: &&Path| hinted_role(folder) == Some(SplitRole::Training);
    let is_pair =
        splits.iter().any(is_training) && !splits.iter().all(is_training) && 2 * splits.len() >= all.len();
    if is_pair || (classes.len() < 2 && all.len() > classes.len()) {
        return Err(
            tree.ambiguous(&splits, "named as splits are, but without a folder for each class inside")
        );
    }
    Ok(())
}

/// The test and the validation split among the folders `beside` the training classes.
fn held_out_splits<'a>(
    tree: &Tree,
    beside: &[&'a Path],
    classes: &Listing,
    training: Option<&'a Path>,
) -> Result<(Option<&'a Path>, Option<&'a Path>)> {
    let known: BTreeSet<String> = classes.keys().map(|class| class.to_lowercase()).collect();
    let shares_classes = |folder: &&Path| !tree.inner_names(folder).is_disjoint(&known);
    let labelled: Vec<&Path> =
        beside.iter().copied().filter(|folder| shares_classes(folder) || tree.is_labelled(folder)).collect();
    let (mut test, validation) =
        (tree.one_of(&labelled, SplitRole::Test)?, tree.one_of(&labelled, SplitRole::Validation)?);
    let unnamed: Vec<&Path> = beside.iter().copied().filter(|folder| hinted_role(folder).is_none()).collect();
    if test.or(validation).is_none() {
        match unnamed[..] {
            [only] if shares_classes(&only) => test = Some(only),
            // As with `train/steam` beside `car/saloon`.
            _ if unnamed.len() > 1 || unnamed.iter().any(|folder| labelled.contains(folder)) => {
                let all: Vec<&Path> = training.into_iter().chain(unnamed).collect();
                return Err(
                    tree.ambiguous(&all, "the first could be the training split, or each could be a class")
                );
            }
            _ => {}
        }
    }
    for &folder in beside.iter().filter(|&&folder| Some(folder) != test && Some(folder) != validation) {
        let why =
            if labelled.contains(&folder) { "is not one of the splits" } else { "has no class folders" };
        notes::warn(format!("passing over {}, which {why}", folder.display()));
    }
    Ok((test, validation))
}

/// The classes in `split`, spelt as in `training` where only letter case differs.
fn held_out_classes(tree: &Tree, split: &Path, training: &Listing) -> Listing {
    let mut spellings = BTreeMap::<String, Vec<&String>>::new();
    training.keys().for_each(|class| spellings.entry(class.to_lowercase()).or_default().push(class));
    let mut listing = Listing::new();
    for (class, images) in tree.listing(&tree.filled(tree.unwrapped(split))) {
        let spelt = match spellings.get(&class.to_lowercase()).map(Vec::as_slice) {
            Some([only]) => (*only).clone(),
            _ => class,
        };
        listing.entry(spelt).or_default().extend(images);
    }
    listing
}

/// The layout `cat/train`, `cat/test`, `dog/train`, .., if `top` has it.
fn splits_within_classes(tree: &Tree, top: &Path) -> Option<Splits> {
    let mut by_role: [Listing; 3] = Default::default();
    for class in tree.children(top) {
        let splits = tree.filled(class);
        let is_split = |split: &&Path| stated_role(split).is_some() && tree.filled(split).is_empty();
        if stated_role(class).is_some() || !splits.iter().all(is_split) {
            return None;
        }
        splits.iter().find(|split| stated_role(split) == Some(SplitRole::Training))?;
        for split in splits {
            by_role[stated_role(split)? as usize]
                .entry(name_of(class))
                .or_default()
                .extend(tree.images_under(split));
        }
    }
    let [mut training, validation, mut testing] = by_role;
    if testing.is_empty() {
        testing = validation;
    } else {
        validation.into_iter().for_each(|(class, images)| training.entry(class).or_default().extend(images));
    }
    notes::inform(format!(
        "{}: classes from {}, each with its splits inside",
        tree.root.display(),
        tree.shown(top)
    ));
    Some(Splits { training, testing: (!testing.is_empty()).then_some(testing) })
}
