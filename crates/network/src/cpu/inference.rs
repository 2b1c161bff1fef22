//! A network ready to be evaluated.

use esper_base::{Error, Result};
use esper_kernels::{Activations, Instructions, pointwise};
use fearless_simd::prelude::*;

use super::module::{Mode, Module};
use crate::backend::counterfactual::Stepwise;
use crate::{Graft, Graph, Network, Step, Weights};

pub(super) struct Inference<'a, S> {
    host: Module<'a, S>,
    statistics: &'a [f32],
    seeds: Vec<(&'a Graft<&'a Weights>, Module<'a, S>)>,
}

impl<'a, S: Simd> Inference<'a, S> {
    pub fn new(
        instructions: Instructions<S>,
        Network { graph, host, seeds, .. }: &'a Network<&Weights>,
    ) -> Self {
        let seeds =
            seeds.iter().map(|seed| (seed, Module::new(instructions, &seed.graph, &seed.weights.values)));
        Self {
            host: Module::new(instructions, graph, &host.values),
            statistics: &host.statistics,
            seeds: seeds.collect(),
        }
    }
}

impl<S: Simd> Stepwise for Inference<'_, S> {
    type Features = Activations;
    type Error = Error;

    fn host(&self) -> &Graph {
        self.host.graph
    }

    #[expect(clippy::misnamed_getters, reason = "the trait names it")]
    fn steps(&self) -> &[Step] {
        &self.host().cpu_steps
    }

    fn step(&self, step: &Step, inputs: [&Activations; 2]) -> Result<Activations> {
        Ok(self.host.step(step, inputs, &mut Mode::Evaluating(self.statistics)).0)
    }

    fn blend(&self, slot: usize, features: &Activations) -> Result<Option<Activations>> {
        Ok(self.seeds.iter().find(|(seed, _)| seed.key.slot == slot).map(|(seed, module)| {
            let output = module.evaluate(features, &seed.weights.statistics);
            pointwise::scale_and_add(module.cpu, output, seed.alpha, features)
        }))
    }
}
