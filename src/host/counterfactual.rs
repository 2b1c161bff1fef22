//! What each seed is worth: the passes that measure it, and running them with shared prefixes.

use smallvec::SmallVec;

use super::{Pass, Tally};
use crate::error::Result;

/// Pairs are measured for up to this many seeds.
const MAX_INTERACTING: usize = 4;

/// The whole network first, then each of `slots` off, then each pair of them off.
pub(crate) fn passes_for(slots: &[usize]) -> Vec<Pass> {
    let mut passes = vec![0];
    passes.extend(slots.iter().map(|slot| 1 << slot));
    if slots.len() <= MAX_INTERACTING {
        for (index, first) in slots.iter().enumerate() {
            passes.extend(slots[index + 1..].iter().map(|second| 1 << first | 1 << second));
        }
    }
    passes
}

/// What a seed does for accuracy, in points.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Effect {
    pub contribution: f32,
    pub interaction_sum: f32,
    pub interaction_max: f32,
}

/// The effect of each of `slots`, given the results of [`passes_for`] them.
pub(crate) fn effects(slots: &[usize], results: &[Tally]) -> Vec<Effect> {
    let passes = passes_for(slots);
    let without = |off: Pass| Some(results[passes.iter().position(|&pass| pass == off)?].accuracy());
    let whole = results[0].accuracy();
    let effect = |(index, &slot): (usize, &usize)| {
        let alone = results[1 + index].accuracy();
        let interaction =
            |&other: &usize| Some(whole - alone - without(1 << other)? + without(1 << slot | 1 << other)?);
        let interactions = || slots.iter().filter(|&&other| other != slot).filter_map(interaction);
        Effect {
            contribution: whole - alone,
            interaction_sum: interactions().fold(0.0, |sum, value| sum + value),
            interaction_max: interactions().reduce(f32::max).unwrap_or(0.0),
        }
    };
    slots.iter().enumerate().map(effect).collect()
}

/// A network, or a cohort of them, that can be run a piece at a time.
pub(super) trait Piecewise {
    type Features;

    fn slots(&self) -> usize;

    /// Runs the host's segment `index`; `None` if it is empty.
    fn segment(&self, index: usize, input: &Self::Features) -> Result<Option<Self::Features>>;

    /// Blends in the seeds of `slot`; `None` if there are none.
    fn blend(&self, slot: usize, features: &Self::Features) -> Result<Option<Self::Features>>;
}

/// Hands `finish` each pass's index and logits. Passes share every layer before the slot where they differ.
pub(super) fn run_passes<N: Piecewise>(
    network: &N,
    input: &N::Features,
    passes: &[Pass],
    finish: &mut impl FnMut(usize, &N::Features) -> Result<()>,
) -> Result<()> {
    let numbered: SmallVec<[_; 16]> = passes.iter().copied().enumerate().collect();
    descend(network, 0, input, &numbered, finish)
}

fn descend<N: Piecewise>(
    network: &N,
    depth: usize,
    input: &N::Features,
    passes: &[(usize, Pass)],
    finish: &mut impl FnMut(usize, &N::Features) -> Result<()>,
) -> Result<()> {
    let computed = network.segment(depth, input)?;
    let features = computed.as_ref().unwrap_or(input);
    if depth == network.slots() {
        return passes.iter().try_for_each(|&(index, _)| finish(index, features));
    }
    let (off, on): (SmallVec<[_; 16]>, SmallVec<[_; 16]>) =
        passes.iter().copied().partition(|(_, pass)| pass >> depth & 1 == 1);
    if !on.is_empty() {
        let blended = network.blend(depth, features)?;
        descend(network, depth + 1, blended.as_ref().unwrap_or(features), &on, finish)?;
    }
    if !off.is_empty() {
        descend(network, depth + 1, features, &off, finish)?;
    }
    Ok(())
}
