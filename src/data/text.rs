//! Text as windows of bytes. No byte is in two windows, so the three parts cannot overlap.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use super::files::{files_under, has_extension, name_of};
use super::{Examples, Raw, Shape, fixed_order};
use crate::error::{Error, Result};
use crate::stop::Stop;

/// Keeps the count of windows within a batch's 32-bit indices.
const MAX_BYTES: usize = 4 << 30;
/// Enough to tell losses apart, and few enough to run after every episode of a comparison.
const MAX_TEST_WINDOWS: usize = 2_000;
/// A zero among this many first bytes marks a file that is not text.
const SNIFFED_BYTES: usize = 8_192;

/// One file's text, gzipped or not; `None` if it is binary. Reading stops just past `room` bytes.
pub(super) fn decode(mut file: impl BufRead, room: usize) -> io::Result<Option<Vec<u8>>> {
    let zipped = file.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let file: Box<dyn Read> = if zipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let (mut file, mut bytes) = (file.take(room as u64 + 1), Vec::new());
    file.by_ref().take(SNIFFED_BYTES as u64).read_to_end(&mut bytes)?;
    if crate::unicode::without_mark(bytes.clone()).contains(&0) {
        return Ok(None);
    }
    file.read_to_end(&mut bytes)?;
    if bytes.len() > room {
        return Err(io::Error::other(format!("the text passes the limit of {} GB", MAX_BYTES >> 30)));
    }
    Ok(Some(crate::unicode::without_mark(bytes)))
}

/// A folder's `.txt` files if it has any, which leaves out a download's README and archives.
fn texts(root: &Path, stop: &Stop) -> Result<Vec<Vec<u8>>> {
    let mut files = if root.is_dir() { files_under(root)? } else { vec![root.to_owned()] };
    let is_txt = |path: &Path| has_extension(path, &["txt"]) || name_of(path).ends_with(".txt.gz");
    if files.iter().any(|path| is_txt(path)) {
        files.retain(|path| is_txt(path));
    }
    let (mut texts, mut room) = (Vec::new(), MAX_BYTES);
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
pub(super) fn read(root: &Path, context: usize, stop: &Stop) -> Result<Raw> {
    let text = texts(root, stop)?.into_iter().reduce(|mut text, next| {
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
    Ok(Raw { shape: Shape { height: 1, width: context, channels: 1 }, classes, train, test })
}
