//! Gathering entities into the networks that the trainer runs.

use bevy_ecs::prelude::*;
use bevy_ecs::system::SystemParam;
use esper_network::{Graft, Network, Role, SeedKey, Weights};
use smallvec::SmallVec;

use super::components::{Environment, Parameters, SeedForm, SeedFormItem};
use crate::lifecycle::{Blend, Ramp, SeedStage};

/// The seed as the trainer sees it; `None` while it does not run.
fn graft<W>(form: &SeedFormItem, weights: W) -> Option<Graft<W>> {
    let (role, key) = match form.stage {
        SeedStage::Germinated => return None,
        SeedStage::Training => (Role::Isolated, SeedKey { blend: Blend::Add, ..form.key() }),
        _ if form.ramp.is_some_and(Ramp::is_falling) => (Role::Frozen, form.key()),
        _ => (Role::Blended, form.key()),
    };
    Some(Graft { key, role, alpha: form.alpha.value, weights })
}

/// Every environment's network, in order, with the seeds that run.
pub(super) fn assemble<'a, W>(
    hosts: impl Iterator<Item = (&'a Environment, W)>,
    seeds: impl Iterator<Item = (SeedFormItem<'a, 'a>, W)>,
) -> Vec<Network<W>> {
    let mut networks: Vec<_> =
        hosts.map(|(env, host)| Network { env: env.index, host, seeds: SmallVec::new() }).collect();
    networks.sort_unstable_by_key(|network| network.env);
    for (form, weights) in seeds {
        networks[form.place.env].seeds.extend(graft(&form, weights));
    }
    networks.iter_mut().for_each(|network| network.seeds.sort_unstable_by_key(|seed| seed.key.slot));
    networks
}

/// Read-only access to the networks.
#[derive(SystemParam)]
pub(super) struct Networks<'w, 's> {
    hosts: Query<'w, 's, (&'static Environment, &'static Parameters)>,
    pub seeds: Query<'w, 's, (SeedForm, &'static Parameters)>,
}

impl Networks<'_, '_> {
    /// Every environment's network, in order, with the seeds that train or affect its output.
    pub fn running(&self) -> Vec<Network<&Weights>> {
        assemble(self.hosts.iter().map(weights), self.seeds.iter().map(weights))
    }

    /// Every environment's network, in order, with the seeds that affect its output.
    pub fn blended(&self) -> Vec<Network<&Weights>> {
        assemble(
            self.hosts.iter().map(weights),
            self.seeds.iter().filter(|(form, _)| form.alpha.value > 0.0).map(weights),
        )
    }
}

fn weights<T>((owner, parameters): (T, &Parameters)) -> (T, &Weights) {
    (owner, &parameters.0)
}
