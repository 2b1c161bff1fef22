//! Windows that were cut from one recording, and share some of its steps.

use std::collections::HashMap;
use std::path::Path;

use esper_base::{Result, Shape, Stop, notes};
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::groups::Groups;
use crate::Examples;

/// Windows are found by the steps that hold their first so many values.
const HEAD_VALUES: usize = 16;
/// Steps with fewer different values than this, as of a sensor at rest, are equal by chance.
const LEAST_VARIETY: usize = 8;

fn is_varied(values: &[u8]) -> bool {
    let mut values = values.as_chunks::<4>().0.to_vec();
    values.sort_unstable();
    values.dedup();
    values.len() >= LEAST_VARIETY
}

/// Each window of `all` with the next that starts within it, and with any such that is on the other `side`.
fn overlapping(
    all: &Examples,
    channels: usize,
    side: &(dyn Fn(usize) -> bool + Sync),
    stop: &Stop,
) -> Result<Vec<[usize; 2]>> {
    let (step, head) = (4 * channels, 4 * HEAD_VALUES.next_multiple_of(channels));
    let head_of = |index: usize| all.input(index).get(..head).filter(|head| is_varied(head));
    let by_head: HashMap<u64, usize> =
        (0..all.len()).filter_map(|index| Some((xxh3_64(head_of(index)?), index))).collect();
    let followers = |index: usize| {
        let (window, mut pairs, mut has_next) = (all.input(index), Vec::new(), false);
        for rest in
            (step..).step_by(step).map_while(|start| window.get(start..).filter(|rest| rest.len() >= head))
        {
            let Some(&other) = by_head.get(&xxh3_64(&rest[..head])) else { continue };
            let is_beside = side(other) == side(index);
            if other != index && !(is_beside && has_next) && all.input(other).starts_with(rest) {
                pairs.push([index, other]);
                has_next |= is_beside;
            }
        }
        stop.check().map(|()| pairs)
    };
    Ok((0..all.len()).into_par_iter().map(followers).collect::<Result<Vec<_>>>()?.concat())
}

impl Groups {
    /// Joins the windows of a class that follow on from each other, and those that overlap the user's own test set,
    /// which begins at `first_tested`. It warns if some stay apart, as they are most of what their class has.
    pub fn join_overlaps(
        &mut self,
        source: &Path,
        (all, shape): (&Examples, Shape),
        first_tested: Option<usize>,
        stop: &Stop,
    ) -> Result<()> {
        let is_tested = |index: usize| first_tested.is_some_and(|first| index >= first);
        let (across, mut beside): (Vec<_>, Vec<_>) = overlapping(all, shape.channels, &is_tested, stop)?
            .into_iter()
            .partition(|&[first, second]| is_tested(first) != is_tested(second));
        // A training window that is left out must not take the rest of its recording along.
        let mut is_left_out = vec![false; all.len()];
        across.as_flattened().iter().for_each(|&index| is_left_out[index] = !is_tested(index));
        beside.retain(|&[first, second]| {
            all.labels[first] == all.labels[second] && !is_left_out[first] && !is_left_out[second]
        });
        let copies = self.copies;
        self.join_copies(across);
        self.join_near_copies(&beside, &all.labels);
        let (joined, roots, source) =
            (std::mem::replace(&mut self.copies, copies) - copies, self.roots(), source.display());
        if beside.iter().any(|&[first, second]| roots[first] != roots[second]) {
            notes::warn(format!(
                "{source}: its windows overlap, and some class has too few recordings to keep each in one part, so the \
                figures will be too good; give an array `groups`, such as each window's minute"
            ));
        } else if joined > 0 {
            notes::inform(format!(
                "{source}: {joined} of {} windows overlap another, and stay in the same part as that",
                all.len()
            ));
        }
        Ok(())
    }
}
