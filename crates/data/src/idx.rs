//! IDX files, as MNIST and Fashion-MNIST are distributed.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use esper_base::memory::Budget;
use esper_base::{Error, Result, Shape, notes};

use crate::files::{name_of, unzipped};
use crate::{Examples, MAX_BYTES, Raw, fixed_order};

const REMEDY: &str = "download the file again";

/// An array of bytes.
#[derive(Debug)]
pub(crate) struct Array {
    sizes: Vec<usize>,
    values: Vec<u8>,
}

impl Array {
    /// Exchanges the rows and columns of each grey image.
    fn transpose(&mut self) {
        if let [_, height, width] = self.sizes[..] {
            for image in self.values.chunks_exact_mut(height * width) {
                let turned: Vec<u8> =
                    (0..image.len()).map(|at| image[at % height * width + at / height]).collect();
                image.copy_from_slice(&turned);
            }
            self.sizes.swap(1, 2);
        }
    }
}

/// Reads one file, gzipped or not, into at most `room` bytes of memory.
pub(crate) fn parse(file: impl BufRead, room: f64) -> Result<Array, String> {
    let broken = |cause: std::io::Error| format!("truncated or damaged ({cause}); {REMEDY}");
    let mut file = unzipped(file).map_err(broken)?;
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
    if length as f64 > room {
        return Err(format!(
            "it takes {} MB of memory, and {:.0} MB is available for it",
            length / 1_000_000,
            room / 1e6
        ));
    }
    let mut values = Vec::with_capacity(length + 1);
    file.take(length as u64 + 1).read_to_end(&mut values).map_err(broken)?;
    if values.len() != length {
        let fault = if values.len() < length { "truncated" } else { "too long" };
        return Err(format!("{fault}: its header promises {length} values; {REMEDY}"));
    }
    Ok(Array { sizes, values })
}

pub(crate) fn pair(images: Array, labels: Array) -> Result<(Shape, Examples), String> {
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
    let name = |path: &Path| name_of(path).to_lowercase().replace(['.', '_'], "-");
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

pub(crate) fn read(folder: &Path, budget: Budget) -> Result<Raw> {
    let raw = folder.join("raw");
    let folder = if raw.is_dir() { &raw } else { folder };
    // A share is left for the copy that holding out validation makes.
    let mut room = budget.check(&[])? / 1.5;
    let mut split = |names: &[&str]| {
        let mut array = |what| {
            let path = find(folder, names, what)?;
            let file = File::open(&path).map_err(|cause| Error::in_file(&path, cause))?;
            let mut array =
                parse(BufReader::new(file), room).map_err(|cause| Error::in_file(&path, cause))?;
            room -= array.values.len() as f64;
            if name_of(&path).to_lowercase().starts_with("emnist") {
                notes::inform(format!(
                    "{}: EMNIST stores its images by column, so they are turned upright",
                    folder.display()
                ));
                array.transpose();
            }
            Ok::<_, Error>(array)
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
    train.rearrange(&fixed_order(train.len()));
    Ok(Raw { shape, classes: used.iter().map(u32::to_string).collect(), train, test, ..Raw::default() })
}
