//! CIFAR-10 (Krizhevsky, Nair and Hinton): the binary or Python edition, unpacked or not.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use esper_base::{Error, Result, Shape, Stop, refuse};
use flate2::read::GzDecoder;

use crate::download::{Remote, fetch};
use crate::{Examples, Form, Outline, Raw, Store, pickle};

pub(crate) const OUTLINE: Outline = Outline {
    shape: Shape { height: 32, width: 32, channels: 3 },
    form: Form::Pixels,
    classes: 10,
    examples: 50_000,
};

const CLASSES: [&str; OUTLINE.classes] =
    ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"];
const FILES: [&str; 6] =
    ["data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5", "test_batch"];
const IMAGES_PER_FILE: usize = 10_000;
const PLANE: usize = 32 * 32;
/// Twice the size of a real batch file.
const MAX_FILE_BYTES: u64 = 64 << 20;

const URL: &str = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz";
const ARCHIVES: [&str; 2] = ["cifar-10-binary.tar.gz", "cifar-10-python.tar.gz"];
const REMEDY: &str = "delete this copy of CIFAR-10 and download it again";

pub(crate) fn read(store: &Store, stop: &Stop) -> Result<Raw> {
    if let Some(place) = locate(&store.folder) {
        return read_at(&place, IMAGES_PER_FILE, stop);
    }
    let archive = store.folder.join(ARCHIVES[0]);
    let advice = format!("fetch {URL} and save it as {}, or point --data-dir at a copy", archive.display());
    if !store.download {
        refuse!("CIFAR-10 is not in {}, and downloading is off; {advice}", store.folder.display());
    }
    let remote = Remote {
        url: std::env::var("ESPER_CIFAR10_URL").unwrap_or_else(|_| URL.to_owned()),
        bytes: 170_052_171,
        sha256: "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd".to_owned(),
    };
    fetch(&remote, &archive, stop).map_err(|error| match error {
        Error::Failure(cause) => Error::Failure(format!("{cause}; try again, or {advice}")),
        other => other,
    })?;
    read_at(&archive, IMAGES_PER_FILE, stop)
}

pub(crate) fn read_copy(given: &Path, stop: &Stop) -> Result<Raw> {
    let place = locate(given).ok_or_else(|| Error::in_file(given, "there is no copy of CIFAR-10 here"))?;
    read_at(&place, IMAGES_PER_FILE, stop)
}

/// The folder of batch files, or the archive, that `given` is or holds.
pub(crate) fn locate(given: &Path) -> Option<PathBuf> {
    let folders = ["", "cifar-10-batches-bin", "cifar-10-batches-py"].map(|name| given.join(name));
    let has_batches = |folder: &PathBuf| {
        FILES.iter().any(|name| folder.join(name).is_file() || folder.join(format!("{name}.bin")).is_file())
    };
    let mut archives = ARCHIVES.iter().map(|name| given.join(name)).chain([given.to_owned()]);
    folders.into_iter().find(has_batches).or_else(|| archives.find(|path| path.is_file()))
}

pub(crate) fn read_at(place: &Path, images: usize, stop: &Stop) -> Result<Raw> {
    let mut batches: [Option<Examples>; FILES.len()] = Default::default();
    let mut take = |path: &Path, file: &mut dyn Read| -> Result<()> {
        stop.check()?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let Some(index) = FILES.iter().position(|stem| *stem == name.trim_end_matches(".bin")) else {
            return Ok(());
        };
        let mut bytes = Vec::new();
        let read = file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).map_err(|cause| cause.to_string());
        let batch = read.and_then(|_| parse(&bytes, name.ends_with(".bin"), images));
        batches[index] = Some(batch.map_err(|cause| Error::in_file(path, format!("{cause}; {REMEDY}")))?);
        Ok(())
    };
    let open = |path: &Path| File::open(path).map_err(|cause| Error::in_file(path, cause));
    if place.is_dir() {
        for stem in FILES {
            if let Some(path) = [format!("{stem}.bin"), stem.to_owned()]
                .iter()
                .map(|name| place.join(name))
                .find(|path| path.is_file())
            {
                take(&path, &mut open(&path)?)?;
            }
        }
    } else {
        let broken = |cause: std::io::Error| {
            Error::in_file(place, format!("not a whole .tar.gz archive ({cause}); {REMEDY}"))
        };
        let mut archive = tar::Archive::new(GzDecoder::new(open(place)?));
        for entry in archive.entries().map_err(broken)? {
            let mut entry = entry.map_err(broken)?;
            take(&place.join(entry.path().map_err(broken)?), &mut entry)?;
        }
        // gzip's checksum comes after tar's end.
        std::io::copy(&mut archive.into_inner(), &mut std::io::sink()).map_err(broken)?;
    }
    let mut train = Examples::default();
    for (batch, name) in batches.into_iter().zip(FILES) {
        let batch = batch.ok_or_else(|| Error::in_file(place, format!("{name} is missing; {REMEDY}")))?;
        train.inputs.reserve_exact(batch.inputs.len());
        train.inputs.extend(batch.inputs);
        train.labels.extend(batch.labels);
    }
    let test = train.split_off(train.len() - images);
    Ok(Raw { shape: OUTLINE.shape, classes: CLASSES.map(String::from).into(), train, test, ..Raw::default() })
}

/// Reads one batch file of `images` images.
pub(crate) fn parse(bytes: &[u8], binary: bool, images: usize) -> Result<Examples, String> {
    let size = OUTLINE.shape.len();
    let pickled;
    let records: Vec<(i64, &[u8])> = if binary {
        if bytes.len() != images * (1 + size) {
            return Err(format!(
                "truncated or damaged: it has {} bytes, not {}",
                bytes.len(),
                images * (1 + size)
            ));
        }
        bytes.chunks_exact(1 + size).map(|record| (i64::from(record[0]), &record[1..])).collect()
    } else {
        pickled = pickle::cifar_batch(bytes, images).ok_or("truncated, or not a pickled CIFAR-10 batch")?;
        let (labels, pixels) = &pickled;
        if (labels.len(), pixels.len()) != (images, images * size) {
            return Err(format!(
                "it has {} labels and {} pixel bytes, not {images} images",
                labels.len(),
                pixels.len()
            ));
        }
        labels.iter().copied().zip(pixels.chunks_exact(size)).collect()
    };
    let mut batch = Examples { inputs: vec![0; images * size], labels: Vec::new() };
    for ((label, planes), image) in records.into_iter().zip(batch.inputs.chunks_exact_mut(size)) {
        if !(0..OUTLINE.classes as i64).contains(&label) {
            return Err(format!(
                "image {} has the label {label}, out of the range 0 to 9",
                batch.labels.len()
            ));
        }
        batch.labels.push(label as u32);
        for (at, pixel) in image.as_chunks_mut().0.iter_mut().enumerate() {
            *pixel = [planes[at], planes[PLANE + at], planes[2 * PLANE + at]];
        }
    }
    Ok(batch)
}
