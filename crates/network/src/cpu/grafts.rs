//! A network's branches in one training step, which the host calls at its slots.

use esper_kernels::{Activations, Instructions, pointwise};
use fearless_simd::prelude::*;

use super::backward::Wanted;
use super::module::{Mode, Module, Tape};
use crate::backend::StepRule;
use crate::{Graft, Role, Weights};

/// A branch that has run forward.
struct Ran<'a, S> {
    slot: usize,
    role: Role,
    alpha: f32,
    module: Module<'a, S>,
    tape: Tape,
    gradient: &'a mut [f32],
}

pub(super) struct Grafts<'a, 'w, S> {
    instructions: Instructions<S>,
    /// Each with the place for its gradient.
    waiting: Vec<(&'a mut Graft<&'w mut Weights>, &'a mut Vec<f32>)>,
    /// In the order that they did.
    ran: Vec<Ran<'a, S>>,
}

impl<'a, 'w, S: Simd> Grafts<'a, 'w, S> {
    pub fn new(
        instructions: Instructions<S>,
        seeds: &'a mut [Graft<&'w mut Weights>],
        gradients: &'a mut [Vec<f32>],
    ) -> Self {
        Self { instructions, waiting: seeds.iter_mut().zip(gradients).collect(), ran: Vec::new() }
    }

    /// Runs the branch in `slot`. Returns the blended features, unless they stay as they are.
    pub fn forward(
        &mut self,
        slot: usize,
        features: &Activations,
        rule: &StepRule,
        noise: u32,
    ) -> Option<Activations> {
        let at = self.waiting.iter().position(|(seed, _)| seed.key.slot == slot)?;
        let (&mut Graft { ref graph, role, alpha, ref mut weights, .. }, gradient) =
            self.waiting.swap_remove(at);
        let Weights { values, statistics, .. } = weights;
        let module = Module::new(self.instructions, graph, values);
        let mode = Mode::Training { statistics, momentum: rule.norm_momentum_for(role), noise };
        let tape = module.forward(features, mode, &mut |_, _| None);
        let blended =
            (role != Role::Isolated).then(|| pointwise::sum(module.cpu, features, alpha, tape.output()));
        self.ran.push(Ran { slot, role, alpha, module, tape, gradient });
        blended
    }

    /// Takes the gradient of a slot's output to that of its `features`.
    pub fn backward(&mut self, slot: usize, features: &Activations, dy: Activations) -> Activations {
        let Some(Ran { role, alpha, module, tape, gradient, .. }) = self.ran.pop_if(|seed| seed.slot == slot)
        else {
            return dy;
        };
        let wanted = Wanted { input: role != Role::Isolated, parameters: role != Role::Frozen, frozen: &[] };
        let delta = pointwise::scaled(module.cpu, &dy, if wanted.input { alpha } else { 1.0 });
        match module.backward(features, tape, delta, wanted, gradient, &mut |_, _, dy| dy) {
            Some(dx) => pointwise::scale_and_add(module.cpu, dx, 1.0, &dy),
            None => dy,
        }
    }
}
