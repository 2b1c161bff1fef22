//! Holding validation examples out of the training set, in whole groups.

use std::collections::BTreeMap;
use std::ops::Range;

use esper_base::{Result, refuse};

use crate::Examples;

/// A fold that is larger than the validation part must leave this many examples, for the largest batch.
const LEAST_TRAINING: usize = 256;

pub struct HeldOut {
    pub examples: Examples,
    /// How many groups those are.
    pub groups: usize,
    /// The runs of the rest that could take their place.
    pub folds: Vec<Range<usize>>,
}

/// Moves about `wanted` examples out of `pool`, whose `groups` lie side by side or are not given.
pub fn hold_out_validation(
    pool: &mut Examples,
    groups: &[u32],
    wanted: usize,
    stratifies: bool,
) -> Result<HeldOut> {
    let is_start = |&at: &usize| at == 0 || at >= groups.len() || groups[at - 1] != groups[at];
    let starts: Vec<usize> = (0..=pool.len()).filter(is_start).collect();
    let mut runs: Vec<Range<usize>> = starts.windows(2).map(|pair| pair[0]..pair[1]).collect();
    if runs.len() < 2 {
        refuse!("one group of examples is left beside the test set; training and validation each need one");
    }
    if stratifies {
        runs = stratified(runs, &pool.labels);
        pool.rearrange(&Vec::from_iter(runs.iter().cloned().flatten()));
    }
    let ends: Vec<usize> =
        runs.iter().scan(0, |end, run| Some(*end + run.len()).inspect(|&next| *end = next)).collect();
    // The end of a group past `start` that is nearest to `wanted` more examples.
    let end_after = |start: usize, ends: &[usize]| {
        let next = ends.partition_point(|&end| end < start + wanted);
        let near = ends[next.saturating_sub(1)..ends.len().min(next + 1)].iter().filter(|&&end| end > start);
        near.copied().min_by_key(|end| end.abs_diff(start + wanted))
    };
    let (held, all) = (end_after(0, &ends[..ends.len() - 1]).unwrap_or(ends[0]), pool.len());
    let bounds: Vec<usize> =
        std::iter::successors(Some(held), |&start| end_after(start, &ends).filter(|_| start + wanted <= all))
            .collect();
    let folds = bounds.windows(2).map(|pair| pair[0] - held..pair[1] - held);
    let folds = folds.filter(|fold| fold.len() <= held || all - fold.len() >= LEAST_TRAINING).collect();
    let rest = pool.split_off(held);
    Ok(HeldOut {
        examples: std::mem::replace(pool, rest),
        groups: ends.partition_point(|&end| end <= held),
        folds,
    })
}

/// Spreads each class's groups evenly, so that any stretch has its share. A group counts for its first class.
fn stratified(runs: Vec<Range<usize>>, labels: &[u32]) -> Vec<Range<usize>> {
    let mut totals = BTreeMap::<u32, [usize; 2]>::new();
    runs.iter().for_each(|run| totals.entry(labels[run.start]).or_default()[1] += run.len());
    let place = |run: Range<usize>| {
        let [before, total] = totals.entry(labels[run.start]).or_default();
        *before += run.len();
        ((*before as f64 - 0.5 * run.len() as f64) / *total as f64, run)
    };
    let mut placed: Vec<_> = runs.into_iter().map(place).collect();
    placed.sort_by(|a, b| a.0.total_cmp(&b.0));
    placed.into_iter().map(|(_, run)| run).collect()
}
