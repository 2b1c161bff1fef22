//! The layout under `data.reader: 1`, which goes by a few exact names. Runs depend on it as it is.

use super::tree::{Splits, Tree};
use crate::data::files::name_of;
use crate::error::Result;

pub(super) fn splits(tree: &Tree) -> Result<Splits> {
    let folders = tree.children(&tree.root);
    let named = |names: &[&str]| {
        folders.iter().copied().find(|path| names.contains(&name_of(path).to_lowercase().as_str()))
    };
    let (test, validation) = (named(&["test", "testing"]), named(&["val", "valid", "validation"]));
    let train = named(&["train", "training"])
        .filter(|path| folders.len() == 1 || test.or(validation).is_some() || !tree.filled(path).is_empty());
    let mut training = tree.classes_in(train.unwrap_or(&tree.root))?;
    if let (Some(_), Some(_), Some(validation)) = (train, test, validation) {
        for (class, images) in tree.classes_in(validation)? {
            training.entry(class).or_default().extend(images);
        }
    }
    let testing = train.and(test.or(validation)).map(|folder| tree.classes_in(folder)).transpose()?;
    Ok(Splits { training, testing })
}
