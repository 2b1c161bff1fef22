//! A folder of images for each class, with or without splits above them.

mod album;
mod decode;
mod first_layout;
mod layout;
mod roles;
mod survey;
#[cfg(test)]
mod tests;
mod tree;
mod unlabelled;

use std::collections::HashSet;
use std::path::Path;

use self::album::Album;
pub(super) use self::decode::Levels;
pub(crate) use self::decode::Preparation;
pub(crate) use self::survey::Survey;
pub(super) use self::tree::is_image;
use self::tree::{Listing, Splits, Tree};
pub(super) use self::unlabelled::pictures;
use super::{Examples, Origin, Raw, Shape, fixed_order};
use crate::error::{Error, Result};
use crate::memory::Budget;
use crate::notes::{self, some_of};
use crate::scene::{Data, FolderLayout, Resize};
use crate::stop::Stop;

pub(super) fn read(root: &Path, size: usize, settings: &Data, budget: Budget, stop: &Stop) -> Result<Raw> {
    let tree = Tree::scan(root)?;
    let mut splits = match settings.layout {
        _ if settings.reader == 1 => first_layout::splits(&tree)?,
        FolderLayout::Auto => layout::splits(&tree)?,
        FolderLayout::Classes => Splits { training: tree.classes_in(root)?, testing: None },
    };
    splits.check(root)?;
    let files = splits.renumber(&tree);
    tree.note_passed_over(files.len());
    let preparation =
        Preparation { size, resize: settings.resize, reader: settings.reader, levels: Levels::Full };
    let mut album = Album::decode(&files, preparation, [size; 2], budget, stop)?;
    if let Some(list) = list_unreadable(&tree, &files, &album) {
        if !settings.skip_unreadable {
            return Err(Error::in_file(
                root,
                format!("{list}\nMend these, or set data.skip_unreadable=true"),
            ));
        }
        notes::warn(format!("{}: skipping {list}", root.display()));
        splits.lists().for_each(|images| images.retain(|&file| album.results[file].is_ok()));
        splits.check(root)?;
    }

    let Splits { mut training, testing } = splits;
    let testing = testing.unwrap_or_else(|| {
        training.iter_mut().map(|(class, images)| (class.clone(), hold_out(images))).collect()
    });
    let classes: Vec<String> = training.keys().cloned().collect();
    let [(train_files, train_labels), (test_files, test_labels)] =
        [&training, &testing].map(|listing| shuffled(listing, &classes));
    if test_files.is_empty() {
        return Err(Error::in_file(root, "no image is left to test on; a class needs at least 2"));
    }
    let untested: Vec<_> =
        classes.iter().filter(|&class| testing.get(class).is_none_or(Vec::is_empty)).collect();
    if !untested.is_empty() {
        notes::warn(format!("{}: the test set has no image of {}", root.display(), some_of(untested)));
    }
    if settings.reader > 1 {
        album.stretch_if_narrow(&train_files, stop)?;
    }
    note_preparation(root, &album);

    let origins = test_files.iter().map(|&file| Origin::File(tree.shown(files[file]))).collect();
    let mut train = Examples { inputs: album.pixels, labels: vec![0; files.len()] };
    train.rearrange(&[train_files, test_files].concat());
    train.labels = [&train_labels[..], &test_labels].concat();
    let test = train.split_off(train_labels.len());
    let shape = Shape { height: size, width: size, channels: 3 };
    let preparation = Some(album.preparation);
    let mut raw = Raw { shape, classes, train, test, origins, preparation, ..Raw::default() };
    make_grey_if_all_are(&mut raw);
    check_pictures(root, &raw, settings).map(|()| raw)
}

impl Splits {
    fn lists(&mut self) -> impl Iterator<Item = &mut Vec<usize>> {
        self.training.values_mut().chain(self.testing.iter_mut().flat_map(Listing::values_mut))
    }

    /// Returns the images that are listed, and makes the listings index those instead of the tree's.
    fn renumber<'a>(&mut self, tree: &'a Tree) -> Vec<&'a Path> {
        let mut files = Vec::new();
        for image in self.lists().flatten() {
            files.push(tree.images[*image].as_path());
            *image = files.len() - 1;
        }
        files
    }

    fn check(&self, root: &Path) -> Result<()> {
        if let Some((class, _)) = self.training.iter().find(|(_, images)| images.is_empty()) {
            return Err(Error::in_file(
                root,
                format!("the class `{class}` has no training images; fill or remove its folder"),
            ));
        }
        let tested = self.testing.iter().flat_map(Listing::keys);
        let unknown: Vec<_> = tested.filter(|&class| !self.training.contains_key(class)).collect();
        if !unknown.is_empty() {
            let cause = format!(
                "only the test set has the class {}; add it to the training set, or rename or remove it",
                some_of(unknown)
            );
            return Err(Error::in_file(root, cause));
        }
        Ok(())
    }
}

/// Takes a tenth of a class, and at least one image unless that is all there is.
fn hold_out(images: &mut Vec<usize>) -> Vec<usize> {
    *images = fixed_order(images.len()).into_iter().map(|index| images[index]).collect();
    images.split_off(images.len() - (images.len() / 10).max(1).min(images.len() - 1))
}

/// The images and their labels, in an order that is the same for every seed.
fn shuffled(listing: &Listing, classes: &[String]) -> (Vec<usize>, Vec<u32>) {
    let labelled = classes.iter().zip(0..).flat_map(|(class, label)| {
        listing.get(class).into_iter().flatten().map(move |&image| (image, label))
    });
    let labelled: Vec<(usize, u32)> = labelled.collect();
    fixed_order(labelled.len()).into_iter().map(|index| labelled[index]).unzip()
}

fn list_unreadable(tree: &Tree, files: &[&Path], album: &Album) -> Option<String> {
    let line = |(file, result): (&&Path, &Result<_, String>)| {
        Some(format!("\n  {}: {}", tree.shown(file), result.as_ref().err()?))
    };
    let lines: Vec<String> = files.iter().zip(&album.results).filter_map(line).collect();
    (!lines.is_empty())
        .then(|| format!("{} unreadable of {} images:{}", lines.len(), files.len(), lines.concat()))
}

fn note_preparation(root: &Path, album: &Album) {
    let (root, count) = (root.display(), album.results.len());
    let long = album.results.iter().flatten().filter(|traits| traits.is_long).count();
    if album.preparation.resize == Resize::Crop && 10 * long >= count {
        notes::warn(format!(
            "{root}: the centre crop drops half or more of {long} of the {count} images; data.resize=Pad or Stretch keeps all"
        ));
    }
    match album.preparation.levels {
        Levels::Full => {}
        Levels::Between(black, white) => {
            notes::inform(format!("{root}: 16-bit values from {black} to {white} become black to white"))
        }
        Levels::Own => notes::inform(format!("{root}: each 16-bit image is stretched over its own range")),
    }
}

/// Only training images decide this, so that test data has no say in the network.
fn make_grey_if_all_are(raw: &mut Raw) {
    if raw.train.inputs.as_chunks().0.iter().all(|&[red, green, blue]| red == green && green == blue) {
        raw.shape.channels = 1;
        [&mut raw.train.inputs, &mut raw.test.inputs].into_iter().for_each(make_grey);
    }
}

fn make_grey(pixels: &mut Vec<u8>) {
    for at in 0..pixels.len() / 3 {
        pixels[at] = (pixels[3 * at..][..3].iter().map(|&value| u16::from(value)).sum::<u16>() / 3) as u8;
    }
    pixels.truncate(pixels.len() / 3);
    pixels.shrink_to_fit();
}

/// Refuses blanks, and warns of test images that training has too.
fn check_pictures(root: &Path, raw: &Raw, settings: &Data) -> Result<()> {
    let (size, channels) = (raw.shape.len(), raw.shape.channels);
    let is_blank = |image: &[u8]| image.chunks_exact(channels).all(|pixel| pixel == &image[..channels]);
    if settings.reader > 1 && is_blank(&raw.train.inputs) {
        let cause = "every training image decodes to the same blank; save them as 8-bit PNG as a viewer shows them, or try data.resize=Pad";
        return Err(Error::in_file(root, cause));
    }
    let blanks = raw.train.inputs.chunks_exact(size).filter(|image| is_blank(image)).count();
    if raw.shape.pixels() > 1 && 10 * blanks >= raw.train.len() {
        notes::warn(format!(
            "{}: {blanks} of {} training images are one flat colour",
            root.display(),
            raw.train.len()
        ));
    }
    let training: HashSet<&[u8]> = raw.train.inputs.chunks_exact(size).collect();
    let copies = raw.test.inputs.chunks_exact(size).filter(|image| training.contains(image)).count();
    if copies > 0 {
        notes::warn(format!(
            "{}: {copies} of {} test images are copies of training images, which flatters test accuracy",
            root.display(),
            raw.test.len()
        ));
    }
    Ok(())
}
