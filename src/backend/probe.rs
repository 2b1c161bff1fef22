//! Looking at the features that reach each slot.

use std::cell::RefCell;

use super::counterfactual::{Blended, NewChannels, Stepwise, run_passes};
use crate::error::Result;
use crate::network::{Graph, Junction, Step};

/// The validation examples on which a channel must be 0 throughout to count as dead.
pub(super) const PROBED_EXAMPLES: usize = 32;

struct Watched<'a, N: Stepwise, T> {
    network: &'a N,
    measure: &'a dyn Fn(&N::Features) -> Result<T>,
    found: RefCell<Vec<(usize, T)>>,
}

impl<N: Stepwise, T> Stepwise for Watched<'_, N, T> {
    type Features = N::Features;

    fn host(&self) -> &Graph {
        self.network.host()
    }

    fn step(&self, step: &Step, inputs: [&N::Features; 2]) -> Result<N::Features> {
        self.network.step(step, inputs)
    }

    fn blend(
        &self,
        junction: Junction,
        inputs: [&N::Features; 2],
        earlier: &NewChannels<N::Features>,
    ) -> Result<Option<Blended<N::Features>>> {
        if !junction.widens {
            self.found.borrow_mut().push((junction.slot, (self.measure)(inputs[0])?));
        }
        self.network.blend(junction, inputs, earlier)
    }
}

/// `measure` of each slot's features in one pass, in slot order.
pub(super) fn at_slots<N: Stepwise, T>(
    network: &N,
    input: &N::Features,
    measure: &dyn Fn(&N::Features) -> Result<T>,
) -> Result<Vec<T>> {
    let watched = Watched { network, measure, found: RefCell::default() };
    run_passes(&watched, input, &[0], &mut |_, _| Ok(()))?;
    let mut found = watched.found.into_inner();
    found.sort_by_key(|&(slot, _)| slot);
    Ok(found.into_iter().map(|(_, measured)| measured).collect())
}
