//! A cohort's hosts and seeds, gathered into stacks.

use std::collections::BTreeMap;
use std::ops::Deref;

use tch::{Device, Tensor};

use super::layers::{Module, NETWORKS, Training, for_each_network};
use super::resident::upload;
use super::stack::Stack;
use crate::backend::counterfactual::Stepwise;
use crate::backend::{Epoch, dropout};
use crate::error::Result;
use crate::network::{Catalog, Graph, Network, Role, SeedKey, Step, Weights};

/// A cohort's seeds of one graph and role.
pub(super) struct Group<'a> {
    key: SeedKey,
    pub role: Role,
    /// Each seed's network in the cohort, and its index among that network's seeds.
    pub members: Vec<(usize, usize)>,
    /// The members' networks, unless that is all of them.
    rows: Option<Tensor>,
    /// [members, 1]
    alpha: Tensor,
    pub stack: Stack<'a>,
}

pub(super) struct Cohort<'a> {
    pub hosts: Stack<'a>,
    pub groups: Vec<Group<'a>>,
    envs: Vec<usize>,
}

impl<'a> Cohort<'a> {
    pub fn gather<W: Deref<Target = Weights>, T>(
        catalog: &'a Catalog,
        jobs: &[(Network<W>, T)],
        device: Device,
    ) -> Result<Self> {
        let mut places: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (row, (network, _)) in jobs.iter().enumerate() {
            for (index, seed) in network.seeds.iter().enumerate() {
                places.entry((seed.key, seed.role)).or_default().push((row, index));
            }
        }
        let group = |((key, role), members): ((SeedKey, Role), Vec<(usize, usize)>)| {
            let alphas: Vec<f32> =
                members.iter().map(|&(row, index)| jobs[row].0.seeds[index].alpha).collect();
            let rows: Vec<i64> = members.iter().map(|&(row, _)| row as i64).collect();
            Ok(Group {
                key,
                role,
                rows: (rows.len() < jobs.len()).then(|| upload(&rows, &[-1], device)).transpose()?,
                alpha: upload(&alphas, &[-1, 1], device)?,
                stack: Stack::gather(catalog.seed(key), &seed_weights(jobs, &members), device)?,
                members,
            })
        };
        let groups = places.into_iter().map(group).collect::<Result<_>>()?;
        let envs = jobs.iter().map(|(network, _)| network.env).collect();
        Ok(Self { hosts: Stack::gather(&catalog.host, &host_weights(jobs), device)?, groups, envs })
    }

    /// To be trained on a batch of an epoch, which has that number, or else to be evaluated.
    pub fn ready(&self, batch: Option<(&Epoch, usize)>) -> Result<Ready<'_>> {
        let training = |role: Role, slot: Option<usize>, rows: &mut dyn Iterator<Item = usize>| {
            batch.map(|(epoch, number)| Training {
                momentum: epoch.rule.norm_momentum_for(role),
                noise: rows.map(|row| dropout::key(epoch.noise, self.envs[row], slot, number)).collect(),
            })
        };
        let seeds = self.groups.iter().map(|group| {
            let rows = &mut group.members.iter().map(|&(row, _)| row);
            Ok((group, group.stack.module(training(group.role, Some(group.key.slot), rows))?))
        });
        let hosts = self.hosts.module(training(Role::Blended, None, &mut (0..self.envs.len())))?;
        Ok(Ready { hosts, seeds: seeds.collect::<Result<_>>()? })
    }
}

pub(super) fn host_weights<W: Deref<Target = Weights>, T>(jobs: &[(Network<W>, T)]) -> Vec<&Weights> {
    jobs.iter().map(|(network, _)| &*network.host).collect()
}

pub(super) fn seed_weights<'w, W: Deref<Target = Weights>, T>(
    jobs: &'w [(Network<W>, T)],
    members: &[(usize, usize)],
) -> Vec<&'w Weights> {
    members.iter().map(|&(row, index)| &*jobs[row].0.seeds[index].weights).collect()
}

/// A cohort with its parameters cut into tensors.
pub(super) struct Ready<'a> {
    hosts: Module<'a>,
    seeds: Vec<(&'a Group<'a>, Module<'a>)>,
}

impl Stepwise for Ready<'_> {
    type Features = Tensor;

    fn host(&self) -> &Graph {
        self.hosts.graph
    }

    fn step(&self, step: &Step, inputs: [&Tensor; 2]) -> Result<Tensor> {
        Ok(self.hosts.step(step, inputs)?)
    }

    fn blend(&self, slot: usize, features: &Tensor) -> Result<Option<Tensor>> {
        let features = &for_each_network(features, self.hosts.networks())?;
        let (mut deltas, mut rows) = (Vec::new(), Vec::new());
        for (group, module) in self.seeds.iter().filter(|(group, _)| group.key.slot == slot) {
            let mut input =
                if group.role == Role::Isolated { features.f_detach()? } else { features.shallow_clone() };
            if let Some(own) = &group.rows {
                input = input.f_index_select(NETWORKS, own)?;
                rows.push(own);
            }
            let output = module.forward(input)?;
            let delta = if group.role == Role::Isolated {
                // Zero with the seed's gradient. A seed that is not finite would make it NaN instead.
                let zero = output.f_sub(&output.f_detach()?)?;
                zero.f_masked_fill(&zero.f_isnan()?, 0.0)?
            } else {
                output.f_mul(&group.alpha)?
            };
            deltas.push(delta.f_to_kind(features.f_kind()?)?);
        }
        Ok(match &deltas[..] {
            [] => None,
            [delta] if rows.is_empty() => Some(features.f_add(delta)?),
            _ => Some(features.f_index_add(
                NETWORKS,
                &Tensor::f_cat(&rows, 0)?,
                &Tensor::f_cat(&deltas, NETWORKS)?,
            )?),
        })
    }
}
