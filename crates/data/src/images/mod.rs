//! Image files with classes: from their folders, their names, or a table.

mod decode;
mod decoded;
mod grouping;
mod layout;
mod named;
mod roles;
mod survey;
#[cfg(test)]
mod tests;
mod tree;
mod unlabelled;

use std::path::{Path, PathBuf};

use esper_base::notes::{self, some_of};
use esper_base::{Error, Result, Shape};

use self::decode::Levels;
pub use self::decode::Preparation;
use self::decoded::DecodedImages;
pub use self::survey::Survey;
use self::tree::{Listing, Splits, Tree};
pub(crate) use self::tree::{images_below, is_image};
pub(crate) use self::unlabelled::{gathered, pictures};
use crate::split::{Division, Groups};
use crate::{Examples, FolderLayout, Origin, Raw, Reader, Resize};

pub(crate) struct ImageFile {
    pub path: PathBuf,
    /// As users know it.
    pub shown: String,
    pub label: u32,
    /// Whether the user has put it in the test set.
    pub is_test: bool,
    /// The hash of its group's name.
    pub group: Option<u64>,
}

pub(crate) fn read(root: &Path, reader: &Reader) -> Result<Raw> {
    let tree = Tree::scan(root)?;
    let Splits { training, testing } = match reader.settings.layout {
        FolderLayout::Auto => layout::splits(&tree)?,
        FolderLayout::Classes => Splits { training: tree.classes_in(root)?, testing: None },
    };
    let unknown =
        some_of(testing.iter().flat_map(Listing::keys).filter(|&class| !training.contains_key(class)));
    if !unknown.is_empty() {
        let cause = format!(
            "only the test set has the class {unknown}; add it to the training set, or rename or remove it"
        );
        return Err(Error::in_file(root, cause));
    }
    let mut files = Vec::new();
    for (listing, is_test) in
        [(&training, false)].into_iter().chain(testing.iter().map(|listing| (listing, true)))
    {
        for (class, label) in training.keys().zip(0..) {
            files.extend(listing.get(class).into_iter().flatten().map(|&image| {
                let path = tree.images[image].clone();
                ImageFile { shown: tree.shown(&path), path, label, is_test, group: None }
            }));
        }
    }
    tree.note_passed_over(files.len());
    if let Some(pattern) = reader.settings.group.as_ref().filter(|_| !files.is_empty()) {
        grouping::by_pattern(&mut files, pattern, root)?;
    }
    read_list(root, training.into_keys().collect(), files, reader)
}

/// `source` is the folder or the table that lists the `files`, of which any test images come last.
pub(crate) fn read_list(
    source: &Path,
    classes: Vec<String>,
    files: Vec<ImageFile>,
    reader: &Reader,
) -> Result<Raw> {
    let Reader { settings, budget, stop, .. } = *reader;
    refuse_empty_class(source, &classes, files.iter())?;
    let paths: Vec<&Path> = files.iter().map(|file| file.path.as_path()).collect();
    let images = files.iter().filter(|file| !file.is_test).count();
    let survey = || Survey { images, classes: classes.len(), ..Survey::of_files(&paths) };
    let chosen = || reader.side_for.map(|side_for| side_for(&survey()));
    let size = settings.size.or_else(chosen).unwrap_or(settings.source.image_size());
    let mut decoded =
        DecodedImages::decode(&paths, Preparation::new(size, settings.resize), [size; 2], budget, stop)?;
    if let Some(list) = list_unreadable(&files, &decoded) {
        if !settings.skip_unreadable {
            return Err(Error::in_file(
                source,
                format!("{list}\nMend these, or set data.skip_unreadable=true"),
            ));
        }
        notes::warn(format!("{}: skipping {list}", source.display()));
    }
    let thumbnail = |(at, result): (usize, &Result<decode::Traits, _>)| {
        Some((at, result.as_ref().ok()?.thumbnail.clone()))
    };
    let (readable, thumbnails): (Vec<usize>, Vec<_>) =
        decoded.results.iter().enumerate().filter_map(thumbnail).unzip();
    let kept = || readable.iter().map(|&at| &files[at]);
    refuse_empty_class(source, &classes, kept())?;

    let labels: Vec<u32> = kept().map(|file| file.label).collect();
    let mut groups = Groups::of_pictures(&thumbnails, &labels, stop)?;
    groups.name(kept().map(|file| grouping::source_of(&file.path, &classes[file.label as usize])));
    groups.name(kept().map(|file| file.group));
    let first_tested =
        files.iter().any(|file| file.is_test).then(|| kept().filter(|file| !file.is_test).count());
    let division = Division::new(source, groups, (&labels, &classes), first_tested, reader.seen)?;
    decoded.stretch_if_narrow(
        &Vec::from_iter(division.parts[0].iter().map(|&example| readable[example])),
        stop,
    )?;
    note_preparation(source, &decoded);

    let mut all = Examples { inputs: decoded.pixels, labels: files.iter().map(|file| file.label).collect() };
    all.rearrange(&readable);
    let shape = Shape { height: size, width: size, channels: 3 };
    let raw = Raw { shape, classes, preparation: Some(decoded.preparation), ..Raw::default() };
    let mut raw = division.apply(all, |example| Origin::File(files[readable[example]].shown.clone()), raw);
    make_grey_if_all_are(&mut raw);
    check_pictures(source, &raw).map(|()| raw)
}

fn refuse_empty_class<'a>(
    source: &Path,
    classes: &[String],
    files: impl Iterator<Item = &'a ImageFile>,
) -> Result<()> {
    let mut is_filled = vec![false; classes.len()];
    files.filter(|file| !file.is_test).for_each(|file| is_filled[file.label as usize] = true);
    is_filled.iter().position(|&is_filled| !is_filled).map_or(Ok(()), |empty| {
        Err(Error::in_file(
            source,
            format!("the class `{}` has no training images; give it some, or remove it", classes[empty]),
        ))
    })
}

fn list_unreadable(files: &[ImageFile], decoded: &DecodedImages) -> Option<String> {
    let line = |(file, result): (&ImageFile, &Result<_, String>)| {
        Some(format!("\n  {}: {}", file.shown, result.as_ref().err()?))
    };
    let lines: Vec<String> = files.iter().zip(&decoded.results).filter_map(line).collect();
    (!lines.is_empty())
        .then(|| format!("{} unreadable of {} images:{}", lines.len(), files.len(), lines.concat()))
}

fn note_preparation(root: &Path, decoded: &DecodedImages) {
    let (root, count) = (root.display(), decoded.results.len());
    let long = decoded.results.iter().flatten().filter(|traits| traits.is_long).count();
    if decoded.preparation.resize == Resize::Crop && 10 * long >= count {
        notes::warn(format!(
            "{root}: the centre crop drops half or more of {long} of the {count} images; data.resize=Pad or Stretch keeps all"
        ));
    }
    match decoded.preparation.levels {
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

/// Refuses a training set of one blank, and warns of many blanks.
fn check_pictures(root: &Path, raw: &Raw) -> Result<()> {
    let (size, channels) = (raw.shape.len(), raw.shape.channels);
    let is_blank = |image: &[u8]| image.chunks_exact(channels).all(|pixel| pixel == &image[..channels]);
    if is_blank(&raw.train.inputs) {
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
    Ok(())
}
