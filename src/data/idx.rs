//! IDX files, as MNIST and Fashion-MNIST are distributed.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use super::{Examples, MAX_BYTES, Raw, Shape};
use crate::error::{Error, Result};

const REMEDY: &str = "download the file again";

/// An array of bytes.
#[derive(Debug)]
pub(super) struct Array {
    sizes: Vec<usize>,
    values: Vec<u8>,
}

/// Reads one file, gzipped or not.
pub(super) fn parse(mut file: impl BufRead) -> Result<Array, String> {
    let broken = |cause: std::io::Error| format!("truncated or damaged ({cause}); {REMEDY}");
    let zipped = file.fill_buf().map_err(broken)?.starts_with(&[0x1f, 0x8b]);
    let mut file: Box<dyn Read> = if zipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut word = || {
        let mut bytes = [0; 4];
        file.read_exact(&mut bytes).map(|()| bytes).map_err(broken)
    };
    let [0, 0, 8, rank @ 1..=4] = word()? else {
        return Err("not an IDX file of unsigned bytes in 1 to 4 dimensions".to_owned());
    };
    let sizes =
        (0..rank).map(|_| Ok(u32::from_be_bytes(word()?) as usize)).collect::<Result<Vec<_>, String>>()?;
    let length = sizes.iter().try_fold(1_usize, |product, &size| product.checked_mul(size));
    let Some(length @ 1..=MAX_BYTES) = length else {
        return Err(format!(
            "its header gives the shape {sizes:?}; a file must hold from 1 to {MAX_BYTES} values"
        ));
    };
    let mut values = Vec::new();
    file.take(length as u64 + 1).read_to_end(&mut values).map_err(broken)?;
    if values.len() != length {
        let fault = if values.len() < length { "truncated" } else { "too long" };
        return Err(format!("{fault}: its header promises {length} values; {REMEDY}"));
    }
    Ok(Array { sizes, values })
}

pub(super) fn pair(images: Array, labels: Array) -> Result<(Shape, Examples), String> {
    let shape = match images.sizes[1..] {
        [height, width] => Shape { height, width, channels: 1 },
        [height, width, channels @ 1..=4] => Shape { height, width, channels },
        _ => return Err(format!("the images have the shape {:?}, not [count, height, width]", images.sizes)),
    };
    if labels.sizes != images.sizes[..1] {
        return Err(format!(
            "there are {} images, but labels of the shape {:?}",
            images.sizes[0], labels.sizes
        ));
    }
    Ok((
        shape,
        Examples { inputs: images.values, labels: labels.values.into_iter().map(u32::from).collect() },
    ))
}

/// The file in `folder` whose name holds one of `splits`, then `what`, then `idx`.
fn find(folder: &Path, splits: &[&str], what: &str) -> Result<PathBuf> {
    let entries = fs::read_dir(folder)
        .map_err(|cause| Error::in_file(folder, format!("{cause}; Idx takes a folder")))?;
    let name = |path: &Path| {
        path.file_name().unwrap_or_default().to_string_lossy().to_lowercase().replace(['.', '_'], "-")
    };
    let fits = |path: &PathBuf| {
        let name = name(path);
        path.is_file()
            && !name.starts_with('-')
            && splits.iter().any(|split| name.contains(&format!("{split}-{what}-idx")))
    };
    let mut found: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).filter(fits).collect();
    found.sort();
    // torchvision keeps each file both zipped and not.
    found.dedup_by_key(|path| name(path).trim_end_matches("-gz").to_owned());
    match &found[..] {
        [path] => Ok(path.clone()),
        [] => Err(Error::in_file(
            folder,
            format!("no file is named like {}-{what}-idx*-ubyte; put all four IDX files there", splits[0]),
        )),
        _ => Err(Error::in_file(
            folder,
            format!("{found:?} belong to several data sets; keep one in a folder"),
        )),
    }
}

pub(super) fn read(folder: &Path) -> Result<Raw> {
    let raw = folder.join("raw");
    let folder = if raw.is_dir() { &raw } else { folder };
    let split = |names: &[&str]| {
        let array = |what| {
            let path = find(folder, names, what)?;
            let file = File::open(&path).map_err(|cause| Error::in_file(&path, cause))?;
            parse(BufReader::new(file)).map_err(|cause| Error::in_file(&path, cause))
        };
        pair(array("images")?, array("labels")?)
            .map_err(|cause| Error::in_file(folder, format!("{}: {cause}", names[0])))
    };
    let ((shape, mut train), (test_shape, mut test)) = (split(&["train"])?, split(&["t10k", "test"])?);
    if shape != test_shape {
        return Err(Error::in_file(
            folder,
            format!("training images are {shape:?}, but test images {test_shape:?}"),
        ));
    }
    // The classes are the labels that training uses, which need not start at 0.
    let mut used = train.labels.clone();
    used.sort_unstable();
    used.dedup();
    for label in train.labels.iter_mut().chain(&mut test.labels) {
        let unseen = || {
            format!(
                "test label {label} is out of range, as no training image has it; check that the files belong together"
            )
        };
        *label = used.binary_search(label).map_err(|_| Error::in_file(folder, unseen()))? as u32;
    }
    Ok(Raw { shape, classes: used.iter().map(u32::to_string).collect(), train: train.shuffled(), test })
}
