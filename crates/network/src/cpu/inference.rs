//! A network ready to be evaluated.

use esper_base::{Error, Result};
use esper_kernels::{Activations, Instructions, pointwise};
use fearless_simd::prelude::*;

use super::grafts::port;
use super::module::{Mode, Module};
use crate::backend::Pass;
use crate::backend::counterfactual::{Blended, NewChannels, Stepwise};
use crate::{Catalog, Folded, Graft, Graph, Junction, Network, Step, Weights};

/// A host with its widening seeds folded in.
pub(super) struct FoldedHost {
    graph: Graph,
    values: Vec<f32>,
    statistics: Vec<f32>,
}

impl FoldedHost {
    /// `None` if they do not fold, or if one of the `passes` switches one off.
    pub fn new(catalog: &Catalog, network: &Network<&Weights>, passes: &[Pass]) -> Option<Self> {
        let off = passes.iter().fold(0, |off, pass| off | pass);
        if network.seeds.iter().any(|seed| seed.key.blueprint.widens() && off >> seed.key.slot & 1 == 1) {
            return None;
        }
        let Folded { graph, parameters, statistics } = Folded::new(catalog, network)?;
        Some(Self {
            graph,
            values: parameters.gather(&network.parts(|weights| &weights.values)),
            statistics: statistics.gather(&network.parts(|weights| &weights.statistics)),
        })
    }
}

pub(super) struct Inference<'a, S> {
    catalog: &'a Catalog,
    host: Module<'a, S>,
    statistics: &'a [f32],
    seeds: Vec<(&'a Graft<&'a Weights>, Module<'a, S>)>,
}

impl<'a, S: Simd> Inference<'a, S> {
    pub fn new(
        instructions: Instructions<S>,
        catalog: &'a Catalog,
        Network { host, seeds, .. }: &'a Network<&Weights>,
        wide: Option<&'a FoldedHost>,
    ) -> Self {
        let (graph, values, statistics) = match wide {
            Some(FoldedHost { graph, values, statistics }) => (graph, values, statistics),
            None => (&catalog.host, &host.values, &host.statistics),
        };
        let seeds = seeds
            .iter()
            .filter(|seed| wide.is_none() || !seed.key.blueprint.widens())
            .map(|seed| (seed, Module::new(instructions, catalog.seed(seed.key), &seed.weights.values)));
        Self { catalog, host: Module::new(instructions, graph, values), statistics, seeds: seeds.collect() }
    }
}

impl<S: Simd> Stepwise for Inference<'_, S> {
    type Features = Activations;
    type Error = Error;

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
