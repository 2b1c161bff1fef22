//! Copies and near copies among images.

use std::cell::LazyCell;
use std::ops::Range;

use esper_base::{Result, Stop};
use rayon::prelude::*;

use super::alignment::{Prepared, Template};
use super::groups::{Groups, equal_pairs};
use super::neighbours::{Neighbours, ORDERS, nearest};
use super::thumbnail::{Plane, SIDE, Thumbnail};
use crate::progress;

/// The nearest images that each is compared with.
const CANDIDATES: usize = 6;
/// An image with less contrast than this, in levels of 255, shows nothing that another could copy.
const LEAST_CONTRAST: f32 = 12.0;
/// Saving an image again moves its thumbnail by less than this many levels.
const RESAVED: f32 = 1.0;
/// An image is simple if it is smaller than this, or if more than these shares of it are flat, or of two shades.
const LEAST_SIDE: usize = 16;
const SIMPLE: (f32, f32) = (0.7, 0.85);

/// The details of a copy differ by at most this, as 1 less their correlation. One that was only saved again has this mark.
const MOST_DIFFERENCE: f32 = 0.15;
const RESAVED_DIFFERENCE: f32 = -1.0;
/// The pairs within a limit must be `STANDING_OUT` times as many as those from there to `SHELL` times the limit.
const SHELL: f32 = 1.5;
const STANDING_OUT: f32 = 2.5;

impl Groups {
    pub fn of_pictures(thumbnails: &[Thumbnail], labels: &[u32], stop: &Stop) -> Result<Self> {
        let contents: Vec<u64> = thumbnails.iter().map(|thumbnail| thumbnail.content).collect();
        let mut groups = Self::new(contents.clone(), labels);
        let mut hashes: Vec<(u64, usize)> = contents.into_iter().zip(0..).collect();
        groups.join_copies(
            equal_pairs(hashes.clone()).into_iter().filter(|&[first, _]| !thumbnails[first].is_blank()),
        );

        hashes.sort_unstable();
        hashes.dedup_by_key(|&mut (content, _)| content);
        let shows = |&(_, example): &(u64, usize)| {
            let [dark, light] = thumbnails[example].range();
            (light - dark >= LEAST_CONTRAST).then_some(example)
        };
        let examples: Vec<usize> = hashes.par_iter().filter_map(shows).collect();
        let bar = progress("Looking for copies", "{pos}/{len} images", examples.len());
        let describe = |&example: &usize| {
            stop.check().map(|()| (thumbnails[example].descriptor(), is_simple(&thumbnails[example])))
        };
        let (points, are_simple): (Vec<_>, Vec<_>) =
            examples.par_iter().map(describe).collect::<Result<_>>()?;
        let compare = |(at, near): (usize, &Neighbours)| {
            stop.check()?;
            bar.inc(1);
            let own = &thumbnails[examples[at]];
            let template = LazyCell::new(|| Template::new(own));
            let pair = |&(_, other): &(f32, u32)| {
                let (other, is_simple) =
                    (examples[other as usize], are_simple[at] || are_simple[other as usize]);
                let difference = match &thumbnails[other] {
                    thumbnail if is_resaved(own, thumbnail) => RESAVED_DIFFERENCE,
                    _ if is_simple => 1.0,
                    thumbnail => 1.0 - template.likeness(&Prepared::new(thumbnail)),
                };
                (difference < SHELL * MOST_DIFFERENCE).then_some((difference, [examples[at], other]))
            };
            Ok(near[..CANDIDATES].iter().filter(|entry| entry.0.is_finite()).filter_map(pair).collect())
        };
        let pairs: Vec<Vec<_>> =
            nearest(&points, ORDERS, stop)?.par_iter().enumerate().map(compare).collect::<Result<_>>()?;
        groups.join_near_copies(&standing_out(pairs.concat()), labels);
        Ok(groups)
    }
}

/// Takes pairs with their differences. Among images that only look alike, such as plain shirts, there are ever more
/// pairs as they get less alike. Copies are those within a limit past which there are few.
fn standing_out(pairs: Vec<(f32, [usize; 2])>) -> Vec<[usize; 2]> {
    let count = |range: Range<f32>| pairs.iter().filter(|pair| range.contains(&pair.0)).count();
    let mut limits = std::iter::successors(Some(MOST_DIFFERENCE), |limit| Some(0.8 * limit)).take(10);
    let limit = limits
        .find(|&limit| {
            count(0.5 * RESAVED_DIFFERENCE..limit) as f32 > STANDING_OUT * count(limit..SHELL * limit) as f32
        })
        .unwrap_or(0.5 * RESAVED_DIFFERENCE);
    pairs.into_iter().filter(|pair| pair.0 < limit).map(|pair| pair.1).collect()
}

/// Shapes on a plain ground, such as digits, can be aligned with each other without being copies.
fn is_simple(thumbnail: &Thumbnail) -> bool {
    let (Plane(rows), [dark, light]) = (thumbnail.brightness(), thumbnail.range());
    let share = |holds: &dyn Fn(usize, usize) -> bool| {
        let inner = (0..SIDE - 1).flat_map(|y| (0..SIDE - 1).map(move |x| (x, y)));
        inner.filter(|&(x, y)| holds(x, y)).count() as f32 / ((SIDE - 1) * (SIDE - 1)) as f32
    };
    let slope =
        |x: usize, y: usize| (rows[y][x + 1] - rows[y][x]).abs().max((rows[y + 1][x] - rows[y][x]).abs());
    thumbnail.side < LEAST_SIDE
        || share(&|x, y| slope(x, y) < 0.04 * (light - dark)) > SIMPLE.0
        || share(&|x, y| (rows[y][x] - dark).min(light - rows[y][x]) < 0.15 * (light - dark)) > SIMPLE.1
}

/// Whether they are all but equal, as they are or after mirrors and quarter turns.
fn is_resaved(first: &Thumbnail, second: &Thumbnail) -> bool {
    fn are_close<const N: usize>(first: &Plane<N>, second: &Plane<N>, way: usize) -> bool {
        let mut allowed = RESAVED * RESAVED * (N * N) as f32;
        (0..N).all(|y| {
            for x in 0..N {
                let (across, down) =
                    (if way & 1 == 0 { x } else { N - 1 - x }, if way & 2 == 0 { y } else { N - 1 - y });
                let other = if way & 4 == 0 { second.0[down][across] } else { second.0[across][down] };
                allowed -= (first.0[y][x] - other) * (first.0[y][x] - other);
            }
            allowed > 0.0
        })
    }
    let (own, other) = (first.brightness(), second.brightness());
    (0..8).any(|way| {
        are_close(&own, &other, way)
            && first.colours().iter().zip(&second.colours()).all(|(own, other)| are_close(own, other, way))
    })
}
