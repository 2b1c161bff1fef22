//! A network's seeds in one training step, which the host calls at its junctions.

use esper_kernels::{Activations, Instructions, pointwise};
use fearless_simd::prelude::*;

use super::backward::Wanted;
use super::module::{Mode, Module, Tape};
use crate::backend::StepRule;
use crate::{Blueprint, Catalog, Graft, Junction, Layer, Role, SeedKey, Weights};

/// The source that a port of the seed `key` reads; `None` for the widened layer's input.
pub(super) fn port(catalog: &Catalog, key: SeedKey, layer: &Layer) -> Option<(usize, Blueprint)> {
    let Layer::Port { index, .. } = *layer else { return None };
    catalog.sources(key).nth(index.checked_sub(1)?)
}

/// A seed that has run forward.
struct Ran<'a, S> {
    key: SeedKey,
    role: Role,
    alpha: f32,
    module: Module<'a, S>,
    tape: Tape,
    gradient: &'a mut [f32],
    /// What later seeds have sent back to its new channels.
    sent_back: Option<Activations>,
}

impl<S> Ran<'_, S> {
    /// Whether a later seed gets its new channels as `source`.
    fn feeds(&self, source: (usize, Blueprint)) -> bool {
        (self.key.slot, self.key.blueprint) == source && self.role != Role::Isolated
    }
}

pub(super) struct Grafts<'a, S> {
    instructions: Instructions<S>,
    catalog: &'a Catalog,
    waiting: Vec<(SeedKey, Role, f32, &'a mut Weights, &'a mut [f32])>,
    /// In the order that they did.
    ran: Vec<Ran<'a, S>>,
}

impl<'a, S: Simd> Grafts<'a, S> {
    /// Each seed comes with the place for its gradient.
    pub fn new<'w: 'a>(
        instructions: Instructions<S>,
        catalog: &'a Catalog,
        seeds: impl Iterator<Item = (&'a mut Graft<&'w mut Weights>, &'a mut Vec<f32>)>,
    ) -> Self {
        let waiting = seeds
            .map(|(seed, gradient)| (seed.key, seed.role, seed.alpha, &mut *seed.weights, &mut gradient[..]));
        Self { instructions, catalog, waiting: waiting.collect(), ran: Vec::new() }
    }

    /// Runs the seed that joins at `junction`. Returns the blended features, unless they stay as they are.
    pub fn forward(
        &mut self,
        junction: Junction,
        [features, layer_input]: [&Activations; 2],
        rule: &StepRule,
        noise: u32,
    ) -> Option<Activations> {
        let (cpu, at) =
            (self.instructions.cpu, self.waiting.iter().position(|(key, ..)| key.junction() == junction)?);
        let (key, role, alpha, Weights { values, statistics, .. }, gradient) = self.waiting.swap_remove(at);
        let module = Module::new(self.instructions, self.catalog.seed(key), values);
        let mode = Mode::Training { statistics, momentum: rule.norm_momentum_for(role), noise };
        let tape = module.forward(features, mode, &mut |layer, _| {
            let Some(source) = port(self.catalog, key, layer) else { return Some(layer_input.clone()) };
            let source = self.ran.iter().find(|seed| seed.feeds(source))?;
            let new_channels = source.tape.value(features, source.module.graph.new_channels?);
            Some(pointwise::scaled(cpu, new_channels, source.alpha))
        });
        let blended = (role != Role::Isolated).then(|| pointwise::sum(cpu, features, alpha, tape.output()));
        self.ran.push(Ran { key, role, alpha, module, tape, gradient, sent_back: None });
        blended
    }

    /// Takes the gradient of a junction's output to those of its `features` and of the widened layer's input.
    pub fn backward(
        &mut self,
        junction: Option<Junction>,
        features: &Activations,
        dy: Activations,
    ) -> [Option<Activations>; 2] {
        let Some(seed) = self.ran.pop_if(|seed| Some(seed.key.junction()) == junction) else {
            return [Some(dy), None];
        };
        let (cpu, Ran { key, role, alpha, module, tape, gradient, sent_back }) =
            (self.instructions.cpu, seed);
        let wanted = Wanted { input: role != Role::Isolated, parameters: role != Role::Frozen };
        let delta = pointwise::scaled(cpu, &dy, if wanted.input { alpha } else { 1.0 });
        let given =
            [(module.graph.output(), delta)].into_iter().chain(module.graph.new_channels.zip(sent_back));
        let mut of_layer_input = None;
        let dx = module.backward(features, tape, given, wanted, gradient, &mut |layer, _, of_port| {
            let Some(source) = port(self.catalog, key, layer) else {
                of_layer_input = Some(of_port);
                return [None, None];
            };
            if let Some(source) = self.ran.iter_mut().find(|seed| seed.feeds(source)) {
                source.sent_back = Some(match source.sent_back.take() {
                    Some(earlier) => pointwise::scale_and_add(cpu, of_port, source.alpha, &earlier),
                    None => pointwise::scaled(cpu, &of_port, source.alpha),
                });
            }
            [None, None]
        });
        let dx = match dx {
            Some(dx) => pointwise::scale_and_add(cpu, dx, 1.0, &dy),
            None => dy,
        };
        [Some(dx), of_layer_input]
    }
}
