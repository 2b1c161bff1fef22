//! Many image files, decoded side by side into one buffer.

use std::fs;
use std::path::Path;
use std::sync::RwLock;

use esper_base::memory::Budget;
use esper_base::{Error, Result, Stop, refuse};
use rayon::prelude::*;

use super::decode::{Levels, MAX_IMAGE_BYTES, Preparation, TOO_LARGE, Traits, decode};
use crate::split::Thumbnail;
use crate::{MAX_BYTES, progress};

/// The most that decoding holds at once for each pixel of an image.
const BYTES_PER_PIXEL: f64 = 24.0;

pub(super) struct DecodedImages<'a> {
    files: &'a [&'a Path],
    pub preparation: Preparation,
    /// The height and the width that images get.
    sides: [usize; 2],
    /// [files, height, width, 3]
    pub pixels: Vec<u8>,
    /// Each file's traits, or why it cannot be read.
    pub results: Vec<Result<Traits, String>>,
    /// The memory that is left for decoding.
    spare: f64,
}

impl<'a> DecodedImages<'a> {
    pub fn decode(
        files: &'a [&'a Path],
        preparation: Preparation,
        sides: [usize; 2],
        budget: Budget,
        stop: &Stop,
    ) -> Result<Self> {
        let (count, bytes) = (files.len(), files.len() * 3 * sides[0] * sides[1]);
        if bytes > MAX_BYTES {
            refuse!(
                "{count} images would take {} GB, past the limit of {}; lower data.source.size",
                bytes >> 30,
                MAX_BYTES >> 30
            );
        }
        // Splitting the parts copies the smaller.
        let spare = budget.check(&[(
            "the decoded images (data.source.size)",
            1.5 * bytes as f64 + (2 * count * Thumbnail::BYTES) as f64,
        )])?;
        let results = vec![Err(String::new()); count];
        let mut decoded = Self { files, preparation, sides, pixels: vec![0; bytes], results, spare };
        decoded.fill(|_| true, stop).map(|()| decoded)
    }

    /// Decodes each file whose result so far is `wanted`.
    fn fill(&mut self, wanted: fn(&Result<Traits, String>) -> bool, stop: &Stop) -> Result<()> {
        let (how, spare, bar) =
            (self.preparation, self.spare, progress("Decoding", "{pos}/{len} images", self.files.len()));
        let sides = self.sides;
        // An image that needs more than a thread's share of memory is decoded alone.
        let (turns, share) = (RwLock::new(()), spare / rayon::current_num_threads() as f64);
        let load = |path: &Path| -> Result<Result<(Vec<u8>, Traits), String>> {
            let area = imagesize::size(path).map_or(0.0, |size| size.width as f64 * size.height as f64);
            let needed = BYTES_PER_PIXEL * area;
            if area > MAX_IMAGE_BYTES as f64 {
                return Ok(Err(TOO_LARGE.to_owned()));
            } else if needed > spare {
                let cause = format!(
                    "decoding takes an estimated {:.0} MB of memory, and {:.0} MB is left; scale it down",
                    needed / 1e6,
                    spare / 1e6
                );
                return Err(Error::in_file(path, cause));
            }
            let _turn = if needed > share { (Some(turns.write()), None) } else { (None, Some(turns.read())) };
            let file = fs::read(path).map_err(|cause| cause.to_string());
            Ok(file.and_then(|file| decode(&file, how, sides).map_err(str::to_owned)))
        };
        let places = self.pixels.par_chunks_mut(3 * sides[0] * sides[1]).zip(&mut self.results);
        places.zip(self.files).try_for_each(|((place, result), path)| {
            stop.check()?;
            if wanted(result) {
                *result = load(path)?.map(|(pixels, traits)| {
                    place.copy_from_slice(&pixels);
                    traits
                });
            }
            bar.inc(1);
            Ok(())
        })
    }

    /// Decodes the 16-bit images again, stretched, if those among `training` use a narrow range.
    pub fn stretch_if_narrow(&mut self, training: &[usize], stop: &Stop) -> Result<()> {
        let ranges: Vec<(u16, u16)> =
            training.iter().filter_map(|&file| self.results[file].as_ref().ok()?.deep_range).collect();
        let Some((black, white)) = ranges.iter().copied().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) else {
            return Ok(());
        };
        let mut spans: Vec<u16> = ranges.iter().map(|(least, greatest)| greatest - least).collect();
        spans.sort_unstable();
        // One scale keeps brightness comparable, unless it leaves most images fewer than 16 shades.
        self.preparation.levels = if (1..(white - black) / 16).contains(&spans[spans.len() / 2]) {
            Levels::Own
        } else if white - black <= u16::MAX / 4 {
            Levels::Between(black, white)
        } else {
            return Ok(());
        };
        self.fill(|result| result.as_ref().is_ok_and(|traits| traits.deep_range.is_some()), stop)
    }
}
