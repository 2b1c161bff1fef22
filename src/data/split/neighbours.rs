//! Each point's nearest others, roughly, in time that is in proportion to their number.
//!
//! Points are sorted by the sides of random planes that they lie on, which puts near ones close together in
//! some of the orders. Each is then measured against the few on either side of it.

use rand::RngExt;
use rayon::prelude::*;

use crate::error::Result;
use crate::random::{Key, Purpose};
use crate::stop::Stop;

pub(super) const DIMENSIONS: usize = 40;
pub(super) const NEIGHBOURS: usize = 12;
const ORDERS: usize = 12;
const PLANES: usize = 48;
const REACH: usize = 6;

pub(super) type Point = [f32; DIMENSIONS];
/// Distances and indices, the nearest first. Places that are not filled are infinitely far.
pub(super) type Neighbours = [(f32, u32); NEIGHBOURS];

/// In eight sums, which the compiler can keep in one register.
fn distance(first: &Point, second: &Point) -> f32 {
    let mut sums = [0.0; 8];
    for (first, second) in first.as_chunks::<8>().0.iter().zip(second.as_chunks::<8>().0) {
        (0..8).for_each(|lane| sums[lane] += (first[lane] - second[lane]) * (first[lane] - second[lane]));
    }
    sums.iter().sum::<f32>().sqrt()
}

fn heights(point: &Point, normals: &[[f32; PLANES]; DIMENSIONS]) -> [f32; PLANES] {
    let mut heights = [0.0; PLANES];
    for (value, normal) in point.iter().zip(normals) {
        (0..PLANES).for_each(|plane| heights[plane] += value * normal[plane]);
    }
    heights
}

pub(super) fn nearest(points: &[Point], stop: &Stop) -> Result<Vec<Neighbours>> {
    let mut found = vec![[(f32::INFINITY, 0); NEIGHBOURS]; points.len()];
    let (mut stream, mut places) = (Key::default().stream(Purpose::DataOrder), vec![0; points.len()]);
    for _ in 0..if points.is_empty() { 0 } else { ORDERS } {
        stop.check()?;
        let normals = [(); DIMENSIONS].map(|()| [(); PLANES].map(|()| stream.random_range(-1.0..1.0)));
        // Each plane passes through the mean of a few points, so that it divides them.
        let levels: [f32; PLANES] = std::array::from_fn(|plane| {
            (0..4)
                .map(|_| heights(&points[stream.random_range(0..points.len())], &normals)[plane] / 4.0)
                .sum()
        });
        let sides = |point: &Point| {
            let heights = heights(point, &normals);
            (0..PLANES).fold(0_u64, |code, plane| code << 1 | u64::from(heights[plane] > levels[plane]))
        };
        let mut order: Vec<(u64, u32)> = points.par_iter().map(sides).zip(0..points.len() as u32).collect();
        order.sort_unstable();
        order.iter().enumerate().for_each(|(place, &(_, index))| places[index as usize] = place);
        found.par_iter_mut().zip(points).zip(&places).for_each(|((nearest, point), &place)| {
            let beside =
                (place.saturating_sub(REACH)..order.len().min(place + REACH + 1)).filter(|&at| at != place);
            for other in beside.map(|at| order[at].1) {
                let entry = (distance(point, &points[other as usize]), other);
                if entry < nearest[NEIGHBOURS - 1] && !nearest.contains(&entry) {
                    let rank = nearest.partition_point(|&nearer| nearer < entry);
                    nearest[rank..].rotate_right(1);
                    nearest[rank] = entry;
                }
            }
        });
    }
    Ok(found)
}
