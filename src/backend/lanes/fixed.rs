//! A network ready to be evaluated.

use fearless_simd::prelude::*;

use super::grafts::port;
use super::module::{Mode, Module};
use super::pointwise;
use super::vector::Activations;
use crate::backend::counterfactual::{Blended, NewChannels, Stepwise};
use crate::error::Result;
use crate::network::{Catalog, Graft, Graph, Junction, Network, Step, Weights};

pub(super) struct Fixed<'a, S> {
    catalog: &'a Catalog,
    host: Module<'a, S>,
    statistics: &'a [f32],
    seeds: Vec<(&'a Graft<&'a Weights>, Module<'a, S>)>,
}

impl<'a, S: Simd> Fixed<'a, S> {
    pub fn new(cpu: S, catalog: &'a Catalog, network: &'a Network<&Weights>) -> Self {
        let seeds = network
            .seeds
            .iter()
            .map(|seed| (seed, Module::new(cpu, catalog.seed(seed.key), &seed.weights.values)));
        Self {
            catalog,
            host: Module::new(cpu, &catalog.host, &network.host.values),
            statistics: &network.host.statistics,
            seeds: seeds.collect(),
        }
    }
}

impl<S: Simd> Stepwise for Fixed<'_, S> {
    type Features = Activations;

    fn host(&self) -> &Graph {
        self.host.graph
    }

    fn step(&self, step: &Step, inputs: [&Activations; 2]) -> Result<Activations> {
        Ok(self.host.step(step, inputs, &mut Mode::Evaluating(self.statistics)).0)
    }

    fn blend(
        &self,
        junction: Junction,
        [features, layer_input]: [&Activations; 2],
        earlier: &NewChannels<Activations>,
    ) -> Result<Option<Blended<Activations>>> {
        let Some((seed, module)) = self.seeds.iter().find(|(seed, _)| seed.key.junction() == junction) else {
            return Ok(None);
        };
        let tape = module.forward(features, Mode::Evaluating(&seed.weights.statistics), &mut |layer, _| {
            port(self.catalog, seed.key, layer)
                .map_or(Some(layer_input), |source| earlier.of(source))
                .cloned()
        });
        let weighted = |value| pointwise::scaled(module.cpu, tape.value(features, value), seed.alpha);
        let new_channels = module.graph.new_channels.map(|value| (seed.key.blueprint, weighted(value)));
        Ok(Some(Blended {
            new_channels: new_channels.into_iter().collect(),
            features: pointwise::scale_and_add(module.cpu, tape.into_output(), seed.alpha, features),
        }))
    }
}
