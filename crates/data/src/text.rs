//! Text as windows of bytes. No byte is in two windows, so the three parts cannot overlap.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use esper_base::memory::Budget;
use esper_base::{Error, Result, Shape, Stop};

use crate::files::{Contents, has_extension, name_of, unzipped};
use crate::{Examples, Form, Raw, fixed_order};

/// Keeps the count of windows within a batch's 32-bit indices.
const MAX_BYTES: usize = 4 << 30;
/// Enough to tell losses apart, and few enough to run after every episode of a comparison.
const MAX_TEST_WINDOWS: usize = 2_000;
/// A zero among this many first bytes marks a file that is not text.
const SNIFFED_BYTES: usize = 8_192;

/// UTF-16 becomes UTF-8. Any other bytes stay as they are, valid or not.
fn without_mark(mut bytes: Vec<u8>) -> Vec<u8> {
    match Encoding::for_bom(&bytes) {
        Some((encoding, mark)) if encoding == UTF_8 => bytes.split_off(mark),
        Some((encoding, _)) => encoding.decode(&bytes).0.into_owned().into_bytes(),
        None => bytes,
    }
}

/// One file's text, gzipped or not; `None` if it is binary. Reading stops just past `room` bytes.
pub(crate) fn decode(file: impl BufRead, room: usize) -> io::Result<Option<Vec<u8>>> {
    let (mut file, mut bytes) = (unzipped(file)?.take(room as u64 + 1), Vec::new());
    file.by_ref().take(SNIFFED_BYTES as u64).read_to_end(&mut bytes)?;
    if without_mark(bytes.clone()).contains(&0) {
        return Ok(None);
    }
    file.read_to_end(&mut bytes)?;
    if bytes.len() > room {
        return Err(io::Error::other(format!(
            "the text passes the limit of {} GB, or what fits in memory",
            MAX_BYTES >> 30
        )));
    }
    Ok(Some(without_mark(bytes)))
}

/// A folder's `.txt` files if it has any, which leaves out a download's README and archives.
fn texts(root: &Path, mut room: usize, stop: &Stop) -> Result<Vec<Vec<u8>>> {
    let mut files = if root.is_dir() { Contents::of(root)?.files } else { vec![root.to_owned()] };
    let is_txt = |path: &Path| has_extension(path, &["txt"]) || name_of(path).ends_with(".txt.gz");
    if files.iter().any(|path| is_txt(path)) {
        files.retain(|path| is_txt(path));
    }
    let mut texts = Vec::new();
    for path in &files {
        stop.check()?;
        let decoded = File::open(path).and_then(|file| decode(BufReader::new(file), room));
        match decoded.map_err(|cause| Error::in_file(path, format!("cannot read this text: {cause}")))? {
            Some(text) => {
                room = room.saturating_sub(text.len());
                texts.push(text);
            }
            None if path == root || is_txt(path) => {
                return Err(Error::in_file(path, "this is not text: it holds zero bytes"));
            }
            None => tracing::warn!("passing over {}, which is not text", path.display()),
        }
    }
    Ok(texts)
}

/// An example is `context` bytes, and its label the byte after them.
pub(crate) fn read(root: &Path, context: usize, budget: Budget, stop: &Stop) -> Result<Raw> {
    // The text with room to grow, its windows, and a label and an index for each of those.
    let copies = 3.0 + 16.0 / (context + 1) as f64;
    let room = MAX_BYTES.min((budget.check(&[])? / copies) as usize);
    let text = texts(root, room, stop)?.into_iter().reduce(|mut text, next| {
        text.extend(next);
        text
    });
    let text = text.unwrap_or_default();
    let windows = text.len() / (context + 1);
    if windows < 4 {
        let cause = format!(
            "there are {} bytes of text, and host.context of {context} needs at least {}",
            text.len(),
            4 * (context + 1)
        );
        return Err(Error::in_file(root, cause));
    }
    let mut train = Examples { inputs: Vec::with_capacity(windows * context), labels: Vec::new() };
    for (done, window) in fixed_order(windows).into_iter().enumerate() {
        if done % (1 << 20) == 0 {
            stop.check()?;
        }
        let start = window * (context + 1);
        train.inputs.extend_from_slice(&text[start..start + context]);
        train.labels.push(u32::from(text[start + context]));
    }
    let test = train.split_off(windows - (windows / 10).clamp(1, MAX_TEST_WINDOWS));
    let classes = (0..=u8::MAX).map(|byte| byte.escape_ascii().to_string()).collect();
    Ok(Raw {
        shape: Shape { height: 1, width: context, channels: 1 },
        classes,
        train,
        test,
        form: Form::Tokens,
        ..Raw::default()
    })
}
