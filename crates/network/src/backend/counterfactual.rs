//! What each seed contributes: the passes that measure it, and running them with shared prefixes.

use std::rc::Rc;

use esper_kernels::Evaluation;
use smallvec::SmallVec;

use super::Pass;
use crate::{Blueprint, Graph, Junction, Step, ValueId};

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

    /// Runs a step of the host, other than a junction. One of a single input gets it twice.
    fn step(&self, step: &Step, inputs: [&Self::Features; 2]) -> Result<Self::Features, Self::Error>;

    /// Blends in the seeds that join at `junction`, which has these `inputs`; `None` if there are none.
    fn blend(
        &self,
        junction: Junction,
        inputs: [&Self::Features; 2],
        earlier: &NewChannels<Self::Features>,
    ) -> Result<Option<Blended<Self::Features>>, Self::Error>;
}

/// What a junction gives.
pub struct Blended<F> {
    pub features: F,
    /// Those of each blueprint that widens there, times alpha.
    pub new_channels: Vec<(Blueprint, F)>,
}

/// The new channels that a pass has met, by slot and blueprint.
pub struct NewChannels<F>(Vec<((usize, Blueprint), Rc<F>)>);

impl<F> NewChannels<F> {
    /// `None` if that seed is switched off, or not blended.
    pub fn of(&self, source: (usize, Blueprint)) -> Option<&F> {
        self.0.iter().find(|(held, _)| *held == source).map(|(_, channels)| &**channels)
    }
}

/// Hands `finish` each pass's index and logits. Passes share every layer before the slot where they differ.
pub fn run_passes<N: Stepwise>(
    network: &N,
    input: &N::Features,
    passes: &[Pass],
    finish: &mut impl FnMut(usize, &N::Features) -> Result<(), N::Error>,
) -> Result<(), N::Error> {
    let mut numbered: SmallVec<[_; 16]> = passes.iter().copied().enumerate().collect();
    descend(
        network,
        &network.host().steps,
        Live { input, values: Vec::with_capacity(4), new_channels: NewChannels(Vec::new()) },
        &mut numbered,
        finish,
    )
}

/// The values that steps have yet to read. Passes that part at a slot share those from before it.
struct Live<'a, F> {
    input: &'a F,
    values: Vec<(ValueId, Rc<F>)>,
    new_channels: NewChannels<F>,
}

impl<F> Live<'_, F> {
    fn branch(&self) -> Self {
        let new_channels = NewChannels(self.new_channels.0.clone());
        Self { input: self.input, values: self.values.clone(), new_channels }
    }

    /// Moves past the junction of `slot`.
    fn advance_with(&mut self, step: &Step, slot: usize, blended: Blended<F>) {
        let new = blended.new_channels.into_iter();
        self.new_channels.0.extend(new.map(|(blueprint, channels)| ((slot, blueprint), Rc::new(channels))));
        self.advance(step, Some(Rc::new(blended.features)));
    }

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
        let inputs = [node.inputs[0], node.inputs[node.inputs.len() - 1]];
        let Some(junction @ Junction { slot, .. }) = node.layer.junction() else {
            let output = network.step(step, inputs.map(|value| live.get(value)))?;
            live.advance(step, Some(Rc::new(output)));
            continue;
        };
        let is_on = |&(_, pass): &(usize, Pass)| pass >> slot & 1 == 0;
        let on = passes.iter().filter(|pass| is_on(pass)).count();
        let blend = || network.blend(junction, inputs.map(|value| live.get(value)), &live.new_channels);
        match if on == 0 { None } else { blend()? } {
            Some(blended) if on == passes.len() => {
                live.advance_with(step, slot, blended);
                continue;
            }
            Some(blended) => {
                passes.sort_unstable_by_key(|pass| !is_on(pass));
                let (on, off) = passes.split_at_mut(on);
                let mut branch = live.branch();
                branch.advance_with(step, slot, blended);
                descend(network, &steps[done + 1..], branch, on, finish)?;
                passes = off;
            }
            None => {}
        }
        live.advance(step, live.held(inputs[0]).cloned());
    }
    passes.iter().try_for_each(|&(index, _)| finish(index, live.get(network.host().output())))
}
