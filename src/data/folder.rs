//! A folder of images for each class, with or without `train` and `test` folders above them.

use std::collections::BTreeMap;
use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use image::ImageResult;
use image::imageops::FilterType;
use image::metadata::Orientation;
use rayon::prelude::*;

use super::files::{entries, files_under, has_extension, name_of};
use super::{Examples, MAX_BYTES, Raw, Shape, fixed_order};
use crate::error::{Error, Result};
use crate::stop::Stop;

/// The last few cannot be decoded, and are listed so that they are named instead of passed over.
const EXTENSIONS: &[&str] =
    &["jpg", "jpeg", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "heic", "avif", "ppm", "pgm"];

/// Each class's files, by class name.
type Listing = BTreeMap<String, Vec<PathBuf>>;

fn images_under(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(files_under(folder)?.into_iter().filter(|path| has_extension(path, EXTENSIONS)).collect())
}

fn list_classes(folder: &Path) -> Result<Listing> {
    let classes = entries(folder)?.into_iter().filter(|path| path.is_dir());
    let listing =
        classes.map(|path| Ok((name_of(&path), images_under(&path)?))).collect::<Result<Listing>>()?;
    if listing.values().all(Vec::is_empty) {
        return Err(Error::in_file(
            folder,
            "there are no class folders with images; lay them out as CLASS/image.jpg",
        ));
    }
    Ok(listing)
}

/// The training and the test files.
fn list_splits(root: &Path) -> Result<(Listing, Listing)> {
    let folders = entries(root)?;
    let named = |names: &[&str]| {
        folders.iter().find(|path| path.is_dir() && names.contains(&name_of(path).to_lowercase().as_str()))
    };
    let (test, validation) = (named(&["test", "testing"]), named(&["val", "valid", "validation"]));
    // Beside other classes and without a test folder, "train" is a vehicle.
    let alone = folders.iter().filter(|path| path.is_dir()).count() == 1;
    let train = named(&["train", "training"])
        .filter(|path| alone || test.or(validation).is_some() || list_classes(path).is_ok());
    let mut training = list_classes(train.map_or(root, PathBuf::as_path))?;
    if let Some((class, _)) = training.iter().find(|(_, files)| files.is_empty()) {
        return Err(Error::in_file(
            root,
            format!("the class `{class}` has no training images; fill or remove its folder"),
        ));
    }
    let Some(held_out) = train.and(test.or(validation)) else {
        let testing = training.iter_mut().map(|(class, files)| (class.clone(), hold_out(files))).collect();
        return Ok((training, testing));
    };
    if let (Some(_), Some(validation)) = (test, validation) {
        list_classes(validation)?
            .into_iter()
            .for_each(|(class, files)| training.entry(class).or_default().extend(files));
    }
    Ok((training, list_classes(held_out)?))
}

/// Takes a tenth of a class, and at least one image unless that is all there is.
fn hold_out(files: &mut Vec<PathBuf>) -> Vec<PathBuf> {
    *files = fixed_order(files.len()).into_iter().map(|index| files[index].clone()).collect();
    files.split_off(files.len() - (files.len() / 10).max(1).min(files.len() - 1))
}

/// Upright, scaled so that its shorter side is `size`, cropped to the centre, in 8-bit RGB.
pub(super) fn decode(file: &[u8], size: u32) -> ImageResult<Vec<u8>> {
    // `image` gives the orientation only through generic decoders, which double this crate's build time.
    let tags = exif::Reader::new().continue_on_error(true).read_from_container(&mut Cursor::new(file));
    let tags = tags.or_else(|error| error.distill_partial_result(drop)).ok();
    let turn =
        tags.and_then(|tags| tags.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0));
    let orientation = turn.and_then(|turn| Orientation::from_exif(u8::try_from(turn).ok()?));
    let mut image = image::load_from_memory(file)?;
    image.apply_orientation(orientation.unwrap_or(Orientation::NoTransforms));
    let side = image.width().min(image.height());
    let square =
        image.crop_imm((image.width() - side) / 2, (image.height() - side) / 2, side, side).into_rgb8();
    Ok(image::imageops::resize(&square, size, size, FilterType::Triangle).into_raw())
}

pub(super) fn read(root: &Path, size: usize, stop: &Stop) -> Result<Raw> {
    let (training, testing) = list_splits(root)?;
    let classes: Vec<String> = training.keys().cloned().collect();
    let mut shape = Shape { height: size, width: size, channels: 3 };
    let count: usize = training.values().chain(testing.values()).map(Vec::len).sum();
    if count * shape.len() > MAX_BYTES {
        let gigabytes = |bytes: usize| bytes >> 30;
        let (needed, limit) = (gigabytes(count * shape.len()), gigabytes(MAX_BYTES));
        return Err(Error::in_file(
            root,
            format!(
                "{count} images would take {needed} GB, past the limit of {limit}; lower data.source.size"
            ),
        ));
    }
    let bar = super::progress("Decoding", "{pos}/{len} images", count);
    let load = |listing: &Listing| {
        let mut files = Vec::new();
        for (class, paths) in listing {
            let unknown = || Error::in_file(root, format!("the test class `{class}` has no training folder"));
            let label = classes.binary_search(class).map_err(|_| unknown())?;
            files.extend(paths.iter().map(|path| (path, label as u32)));
        }
        let files: Vec<_> = fixed_order(files.len()).into_iter().map(|index| files[index]).collect();
        let mut inputs = vec![0; files.len() * shape.len()];
        inputs.par_chunks_mut(shape.len()).zip(&files).try_for_each(|(pixels, (path, _))| {
            stop.check()?;
            let decoded = fs::read(path).map_err(Into::into).and_then(|file| decode(&file, size as u32));
            pixels.copy_from_slice(&decoded.map_err(|cause| {
                Error::in_file(path, format!("unreadable image ({cause}); convert or remove it"))
            })?);
            bar.inc(1);
            Ok::<_, Error>(())
        })?;
        Ok::<_, Error>(Examples { inputs, labels: files.iter().map(|&(_, label)| label).collect() })
    };
    let (mut train, mut test) = (load(&training)?, load(&testing)?);
    if test.len() == 0 {
        return Err(Error::in_file(root, "no image is left to test on; a class needs at least 2"));
    }
    // Only training images decide this, so that test data has no say in the network.
    if train.inputs.as_chunks().0.iter().all(|&[red, green, blue]| red == green && green == blue) {
        shape.channels = 1;
        for examples in [&mut train, &mut test] {
            let grey = |pixel: &[u8]| (pixel.iter().map(|&value| u16::from(value)).sum::<u16>() / 3) as u8;
            examples.inputs = examples.inputs.chunks_exact(3).map(grey).collect();
        }
    }
    Ok(Raw { shape, classes, train, test })
}
