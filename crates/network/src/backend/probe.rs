//! Looking at the features that reach each slot, or each BatchNorm.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};

use super::counterfactual::{Stepwise, run_passes};
use crate::{Graph, Step};

/// The validation examples on which a channel must be 0 throughout to count as dead.
pub const PROBED_EXAMPLES: usize = 32;

/// What some batches' gradients say of one group of channels.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupGradients {
    /// The squared gradient of a gate on each unit, summed over them.
    pub usage: f32,
    /// The mean usage of the least used half of them, and of the least used quarter, against that of all.
    pub least_used: [f32; 2],
    /// The squared gradient of the weights that read one unit: an old one, and a new random one.
    pub of_old: f32,
    pub of_new: f32,
    /// The mean cosine between two batches' gradients for the new ones. It is 0 if they are only noise.
    pub agreement: f32,
}

struct Watched<'a, N: Stepwise, T> {
    network: &'a N,
    measure: &'a dyn Fn(&N::Features) -> Result<T, N::Error>,
    /// By slot or, if it is `of_norms`, by node.
    found: RefCell<Vec<(usize, T)>>,
    of_norms: bool,
}

impl<N: Stepwise, T> Stepwise for Watched<'_, N, T> {
    type Features = N::Features;
    type Error = N::Error;

    fn host(&self) -> &Graph {
        self.network.host()
    }

    fn steps(&self) -> &[Step] {
        self.network.steps()
    }

    fn step(&self, step: &Step, inputs: [&N::Features; 2]) -> Result<N::Features, N::Error> {
        if self.of_norms && !self.host().nodes[step.node].statistics.is_empty() {
            self.found.borrow_mut().push((step.node, (self.measure)(inputs[0])?));
        }
        self.network.step(step, inputs)
    }

    fn blend(&self, slot: usize, features: &N::Features) -> Result<Option<N::Features>, N::Error> {
        if !self.of_norms {
            self.found.borrow_mut().push((slot, (self.measure)(features)?));
        }
        self.network.blend(slot, features)
    }
}

/// `measure` of each slot's features in one pass, in slot order.
pub fn at_slots<N: Stepwise, T>(
    network: &N,
    input: &N::Features,
    measure: &dyn Fn(&N::Features) -> Result<T, N::Error>,
) -> Result<Vec<T>, N::Error> {
    Watched { network, measure, found: RefCell::default(), of_norms: false }.run(input)
}

/// Likewise for the input of each of the host's BatchNorms.
pub fn at_norms<N: Stepwise, T>(
    network: &N,
    input: &N::Features,
    measure: &dyn Fn(&N::Features) -> Result<T, N::Error>,
) -> Result<Vec<T>, N::Error> {
    Watched { network, measure, found: RefCell::default(), of_norms: true }.run(input)
}

impl<N: Stepwise, T> Watched<'_, N, T> {
    fn run(self, input: &N::Features) -> Result<Vec<T>, N::Error> {
        run_passes(&self, input, &[0], &mut |_, _| Ok(()))?;
        let mut found = self.found.into_inner();
        found.sort_by_key(|&(place, _)| place);
        Ok(found.into_iter().map(|(_, measured)| measured).collect())
    }
}
