//! What each seed contributes: the passes that measure it, and running them with shared prefixes.

use std::rc::Rc;

use esper_kernels::Evaluation;
use smallvec::SmallVec;

use super::Pass;
use crate::{Graph, Layer, Step, ValueId};

/// Pairs are measured for up to this many seeds.
const MAX_INTERACTING: usize = 4;

/// The whole network first, then each of `slots` off, then each pair of them off.
pub fn passes_for(slots: &[usize]) -> Vec<Pass> {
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
pub struct Effect {
    pub contribution: f32,
    pub interaction_sum: f32,
    pub interaction_max: f32,
}

/// The effect of each of `slots`, given the results of [`passes_for`] them.
pub fn effects(slots: &[usize], results: &[Evaluation]) -> Vec<Effect> {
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

/// A network, or a cohort of them, that can be run a step at a time.
pub trait Stepwise {
    type Features;
    type Error;

    fn host(&self) -> &Graph;

    fn steps(&self) -> &[Step] {
        &self.host().steps
    }

    /// Runs a step of the host, other than a slot. One of a single input gets it twice.
    fn step(&self, step: &Step, inputs: [&Self::Features; 2]) -> Result<Self::Features, Self::Error>;

    /// Blends the branches in `slot` into its `features`; `None` if there are none.
    fn blend(&self, slot: usize, features: &Self::Features) -> Result<Option<Self::Features>, Self::Error>;
}

/// Hands `finish` each pass's index and logits. Passes share every layer before the slot where they differ.
pub fn run_passes<N: Stepwise>(
    network: &N,
    input: &N::Features,
    passes: &[Pass],
    finish: &mut impl FnMut(usize, &N::Features) -> Result<(), N::Error>,
) -> Result<(), N::Error> {
    let mut numbered: SmallVec<[_; 16]> = passes.iter().copied().enumerate().collect();
    descend(network, network.steps(), Live { input, values: Vec::with_capacity(4) }, &mut numbered, finish)
}

/// The values that steps have yet to read. Passes that part at a slot share those from before it.
struct Live<'a, F> {
    input: &'a F,
    values: Vec<(ValueId, Rc<F>)>,
}

impl<F> Live<'_, F> {
    fn held(&self, value: ValueId) -> Option<&Rc<F>> {
        self.values.iter().find(|(held, _)| *held == value).map(|(_, features)| features)
    }

    fn get(&self, value: ValueId) -> &F {
        self.held(value).map_or(self.input, Rc::as_ref)
    }

    /// Moves past `step`, which gave `output`; `None` stands for the network's input.
    fn advance(&mut self, step: &Step, output: Option<Rc<F>>) {
        for read in &step.last_reads {
            if let Some(at) = self.values.iter().position(|(held, _)| held == read) {
                self.values.swap_remove(at);
            }
        }
        if let Some(output) = output {
            self.values.push((step.output, output));
        }
    }
}

fn descend<N: Stepwise>(
    network: &N,
    steps: &[Step],
    mut live: Live<N::Features>,
    mut passes: &mut [(usize, Pass)],
    finish: &mut impl FnMut(usize, &N::Features) -> Result<(), N::Error>,
) -> Result<(), N::Error> {
    for (done, step) in steps.iter().enumerate() {
        let node = &network.host().nodes[step.node];
        let inputs = step.operands();
        let Layer::Slot { index: slot } = node.layer else {
            let output = network.step(step, inputs.map(|value| live.get(value)))?;
            live.advance(step, Some(Rc::new(output)));
            continue;
        };
        let is_on = |&(_, pass): &(usize, Pass)| pass >> slot & 1 == 0;
        let on = passes.iter().filter(|pass| is_on(pass)).count();
        let blend = || network.blend(slot, live.get(inputs[0]));
        match if on == 0 { None } else { blend()? } {
            Some(blended) if on == passes.len() => {
                live.advance(step, Some(Rc::new(blended)));
                continue;
            }
            Some(blended) => {
                passes.sort_unstable_by_key(|pass| !is_on(pass));
                let (on, off) = passes.split_at_mut(on);
                let mut branch = Live { input: live.input, values: live.values.clone() };
                branch.advance(step, Some(Rc::new(blended)));
                descend(network, &steps[done + 1..], branch, on, finish)?;
                passes = off;
            }
            None => {}
        }
        live.advance(step, live.held(inputs[0]).cloned());
    }
    passes.iter().try_for_each(|&(index, _)| finish(index, live.get(network.host().output())))
}
