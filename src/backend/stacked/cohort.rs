//! A cohort's hosts and seeds, gathered into stacks.

use std::collections::BTreeMap;
use std::ops::Deref;

use tch::{Device, Tensor};

use super::layers::{Module, NETWORKS, Training, for_each_network};
use super::resident::upload;
use super::stack::Stack;
use crate::backend::counterfactual::{Blended, NewChannels, Stepwise};
use crate::backend::{Epoch, dropout};
use crate::error::Result;
use crate::network::{Catalog, Graph, Junction, Network, Role, SeedKey, Step, Weights};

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

impl Group<'_> {
    /// The members' part of a cohort's `features`. An isolated seed sends no gradient back.
    fn read(&self, features: &Tensor) -> Result<Tensor> {
        let features =
            if self.role == Role::Isolated { features.f_detach()? } else { features.shallow_clone() };
        Ok(match &self.rows {
            // The data has one copy for all.
            Some(rows) if features.size()[NETWORKS as usize] > 1 => {
                features.f_index_select(NETWORKS, rows)?
            }
            _ => features,
        })
    }
}

pub(super) struct Cohort<'a> {
    catalog: &'a Catalog,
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
        Ok(Self { catalog, hosts: Stack::gather(&catalog.host, &host_weights(jobs), device)?, groups, envs })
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
        Ok(Ready { catalog: self.catalog, hosts, seeds: seeds.collect::<Result<_>>()? })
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
    catalog: &'a Catalog,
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

    fn blend(
        &self,
        junction: Junction,
        [features, layer_input]: [&Tensor; 2],
        earlier: &NewChannels<Tensor>,
    ) -> Result<Option<Blended<Tensor>>> {
        let features = &for_each_network(features, self.hosts.networks())?;
        let (mut deltas, mut new_channels) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (group, module) in self.seeds.iter().filter(|(group, _)| group.key.junction() == junction) {
            let sources = self.catalog.sources(group.key).map(|source| earlier.of(source));
            let ports = [junction.widens.then_some(layer_input)].into_iter().chain(sources);
            let ports = ports.map(|port| port.map(|port| group.read(port)).transpose());
            let values = module.forward(group.read(features)?, &ports.collect::<Result<Vec<_>>>()?)?;
            let output = &values[module.graph.output()];
            let delta = if group.role == Role::Isolated {
                // Zero with the seed's gradient. A seed that is not finite would make it NaN instead.
                let zero = output.f_sub(&output.f_detach()?)?;
                zero.f_masked_fill(&zero.f_isnan()?, 0.0)?
            } else {
                output.f_mul(&group.alpha)?
            };
            deltas.push((*group, delta.f_to_kind(features.f_kind()?)?));
            if let Some(value) = module.graph.new_channels.filter(|_| group.role != Role::Isolated) {
                let weighted = values[value].f_mul(&group.alpha)?;
                new_channels.entry(group.key.blueprint).or_default().push((*group, weighted));
            }
        }
        if deltas.is_empty() {
            return Ok(None);
        }
        let spread = |(blueprint, parts): (_, Vec<(&Group, Tensor)>)| {
            let (mut sizes, part) = (parts[0].1.size(), &parts[0].1);
            sizes[NETWORKS as usize] = self.hosts.networks();
            Ok((blueprint, added(&Tensor::f_zeros(sizes, (part.f_kind()?, part.device()))?, &parts)?))
        };
        Ok(Some(Blended {
            features: added(features, &deltas)?,
            new_channels: new_channels.into_iter().map(spread).collect::<Result<_>>()?,
        }))
    }
}

/// A cohort's `features`, with each group's part added to its members'.
fn added(features: &Tensor, parts: &[(&Group, Tensor)]) -> Result<Tensor> {
    let rows: Vec<&Tensor> = parts.iter().filter_map(|(group, _)| group.rows.as_ref()).collect();
    let parts: Vec<&Tensor> = parts.iter().map(|(_, part)| part).collect();
    Ok(match parts[..] {
        [whole] if rows.is_empty() => features.f_add(whole)?,
        _ => features.f_index_add(NETWORKS, &Tensor::f_cat(&rows, 0)?, &Tensor::f_cat(&parts, NETWORKS)?)?,
    })
}
