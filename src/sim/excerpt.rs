//! Training a copy of the part of a network that runs, and taking back what it has learnt.

use std::ops::Deref;

use esper_base::Result;
use esper_network::{Alphas, Built, IndexMap, Module, Network, Role, Unit, Weights};

use super::networks::{Stored, Trainee};

pub(super) struct Excerpt {
    pub network: Network<Weights>,
    /// The host and then each branch, as it is stored and as it runs.
    pub built: Vec<[Built; 2]>,
}

fn claims(units: [Unit; 3]) -> u64 {
    units.into_iter().fold(0, |all, unit| all | unit.claims())
}

impl Excerpt {
    /// The network that runs at these `alphas`.
    pub fn new(stored: &Stored<impl Deref<Target = Weights>>, alphas: &Alphas) -> Result<Self> {
        let (layout, mut built) = (stored.layout, Vec::new());
        let network = stored.network(alphas, |module: Module, weights| {
            let [whole, running] = [layout.stored(module)?, layout.running(module, alphas)?];
            let copy = IndexMap::between(&whole, &running).carry(weights);
            built.push([whole, running]);
            copy
        })?;
        Ok(Self { network, built })
    }

    /// The host as it runs.
    pub fn host(&self) -> &Built {
        &self.built[0][1]
    }

    /// Holds still each of the host's parameters of which `is_frozen` holds, given the slots that have a claim on it.
    pub fn freeze(&mut self, is_frozen: impl Fn(u64) -> bool) {
        self.network.scale_rates(self.host().rates(|units| f32::from(!is_frozen(claims(units)))));
        let momenta = self.network.host.momentum.iter_mut().zip(&*self.network.rates);
        momenta.filter(|(_, rate)| **rate == 0.0).for_each(|(momentum, _)| *momentum = 0.0);
    }

    /// Takes back those of the host's numbers that are not frozen.
    pub fn store_host(&self, host: &mut Weights, is_frozen: impl Fn(u64) -> bool) -> Result<IndexMap> {
        let [whole, running] = &self.built[0];
        let map = IndexMap::of_cells(running, whole, |units| !is_frozen(claims(units)));
        map.copy(&self.network.host, host).map(|()| map)
    }

    /// Takes back all that is not frozen, and the count of steps.
    pub fn store(&self, stored: &mut Trainee, is_frozen: impl Fn(u64) -> bool) -> Result<()> {
        self.store_host(stored.host, is_frozen)?.copy_steps(&self.network.host, stored.host);
        let branches = stored.seeds.iter_mut().filter_map(|seed| seed.weights.as_mut());
        for ((weights, seed), [whole, running]) in branches.zip(&self.network.seeds).zip(&self.built[1..]) {
            if seed.role != Role::Frozen {
                let map = IndexMap::between(running, whole);
                map.copy(&seed.weights, weights)?;
                map.copy_steps(&seed.weights, weights);
            }
        }
        Ok(())
    }
}
