//! Each point's nearest others, roughly, in time that is in proportion to their number.
//!
//! Points are sorted by the sides of random planes that they lie on, which puts near ones close together in
//! some of the orders. Each is then measured against the few on either side of it.

use esper_base::random::{Key, Purpose};
use esper_base::{Result, Stop};
use rand::RngExt;
use rayon::prelude::*;

pub(super) const DIMENSIONS: usize = 40;
pub(super) const NEIGHBOURS: usize = 12;
/// The orders that find nearly all near neighbours.
pub(super) const ORDERS: usize = 12;
const PLANES: usize = 48;
const REACH: usize = 6;
const BLOCK: usize = 2_048;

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

fn insert(list: &mut Neighbours, entry: (f32, u32)) {
    if entry.0 < list[NEIGHBOURS - 1].0 && !list.contains(&entry) {
        let mut rank = NEIGHBOURS - 1;
        while rank > 0 && entry < list[rank - 1] {
            list[rank] = list[rank - 1];
            rank -= 1;
        }
        list[rank] = entry;
    }
}

/// Each of the `orders` takes as long, and finds some that the others missed.
pub(super) fn nearest(points: &[Point], orders: usize, stop: &Stop) -> Result<Vec<Neighbours>> {
    let mut found = vec![[(f32::INFINITY, 0); NEIGHBOURS]; points.len()];
    let mut stream = Key::default().stream(Purpose::DataOrder);
    for _ in 0..if points.is_empty() { 0 } else { orders } {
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
        // In blocks that are gathered first, so that each point is fetched from memory once.
        for start in (0..order.len()).step_by(BLOCK) {
            let (own, first) = (start..order.len().min(start + BLOCK), start.saturating_sub(REACH));
            let near = &order[first..order.len().min(own.end + REACH)];
            let gathered: Vec<Point> = near.iter().map(|&(_, index)| points[index as usize]).collect();
            let mut lists: Vec<Neighbours> =
                order[own.clone()].iter().map(|&(_, index)| found[index as usize]).collect();
            lists.par_iter_mut().zip(own.start - first..own.end - first).for_each(|(list, place)| {
                for other in
                    (place.saturating_sub(REACH)..near.len().min(place + REACH + 1)).filter(|&at| at != place)
                {
                    insert(list, (distance(&gathered[place], &gathered[other]), near[other].1));
                }
            });
            order[own].iter().zip(lists).for_each(|(&(_, index), list)| found[index as usize] = list);
        }
    }
    Ok(found)
}
