//! Gathering entities into the networks that the trainer runs.

use std::borrow::Cow;
use std::ops::Deref;

use bevy_ecs::prelude::*;
use bevy_ecs::system::SystemParam;
use esper_base::Result;
use esper_data::Part;
use esper_kernels::Evaluation;
use esper_network::backend::Pass;
use esper_network::{Alphas, Extent, Graft, IndexMap, Layout, Module, Network, Role, SeedKey, Weights};
use smallvec::SmallVec;

use super::components::{Environment, Parameters, SeedForm, SeedFormItem, Shape};
use crate::lifecycle::{Blend, Ramp, SeedStage};
use crate::task::Trainer;

/// A seed that has left Germinated.
#[derive(Clone)]
pub(super) struct Running<W> {
    pub key: SeedKey,
    pub role: Role,
    pub alpha: f32,
    /// Whether it has yet to train in its stage.
    pub is_new: bool,
    /// `None` if it reshapes.
    pub weights: Option<W>,
}

impl<W> Running<W> {
    fn of(form: &SeedFormItem, weights: Option<W>) -> Option<Self> {
        let role = match form.stage {
            SeedStage::Germinated => return None,
            SeedStage::Training => Role::Isolated,
            _ if form.ramp.is_some_and(Ramp::is_falling) && !form.blueprint.0.narrows() => Role::Frozen,
            _ => Role::Blended,
        };
        Some(Self {
            key: form.key(),
            role,
            alpha: form.alpha.value,
            is_new: form.in_stage.0.epochs == 0,
            weights,
        })
    }

    pub fn with<V>(&self, weights: Option<V>) -> Running<V> {
        let Self { key, role, alpha, is_new, .. } = *self;
        Running { key, role, alpha, is_new, weights }
    }

    /// That of the graph which runs.
    pub fn running_key(&self) -> SeedKey {
        if self.role == Role::Isolated { SeedKey { blend: Blend::Add, ..self.key } } else { self.key }
    }
}

/// An environment's network with all its numbers, seen or not.
#[derive(Clone)]
pub(super) struct Stored<'a, W> {
    pub env: usize,
    pub layout: &'a Layout,
    pub host: W,
    /// In slot order.
    pub seeds: SmallVec<[Running<W>; 4]>,
}

impl<W: Deref<Target = Weights>> Stored<'_, W> {
    /// A bit for each slot whose seed reshapes, and passes `test`.
    pub fn reshaping(&self, test: impl Fn(&Running<W>) -> bool) -> Pass {
        self.seeds
            .iter()
            .filter(|seed| seed.weights.is_none() && test(seed))
            .map(|seed| 1 << seed.key.slot)
            .sum()
    }

    /// With the seeds in `off` at 0.
    pub fn alphas(&self, off: Pass) -> Vec<f32> {
        let mut alphas = vec![0.0; self.layout.catalog.slots.len()];
        self.seeds
            .iter()
            .filter(|seed| off >> seed.key.slot & 1 == 0)
            .for_each(|seed| alphas[seed.key.slot] = seed.alpha);
        alphas
    }

    /// Of the network that runs at these `alphas`.
    pub fn extent(&self, alphas: &Alphas) -> Extent {
        let branches =
            self.seeds.iter().filter(|seed| seed.weights.is_some()).map(Running::running_key).collect();
        Extent { branches, ..self.layout.extent_of(|unit| unit.alpha(alphas) > 0.0) }
    }

    /// The graphs that run at these `alphas`, each with what `numbers` makes of its stored weights.
    pub fn network<'w, V>(
        &'w self,
        alphas: &Alphas,
        mut numbers: impl FnMut(Module, &'w Weights) -> Result<V>,
    ) -> Result<Network<V>> {
        let graph = |module| self.layout.graph(module, Some(alphas));
        let mut network = Network::alone(self.env, graph(Module::Host)?, numbers(Module::Host, &self.host)?);
        for (seed, weights) in self.seeds.iter().filter_map(|seed| Some((seed, seed.weights.as_ref()?))) {
            let (key, role, alpha) = (seed.running_key(), seed.role, seed.alpha);
            let bare = graph(Module::Branch(SeedKey { blend: Blend::Add, ..key }))?;
            let graph = if key.blend == Blend::Add { bare.clone() } else { graph(Module::Branch(key))? };
            network.seeds.push(Graft {
                key,
                graph,
                bare,
                role,
                alpha,
                weights: numbers(Module::Branch(seed.key), weights)?,
            });
        }
        Ok(network)
    }

    /// The network that runs at these `alphas`. It copies its numbers only if some are unseen.
    pub fn seen(&self, alphas: &Alphas) -> Result<Network<Cow<'_, Weights>>> {
        let (layout, hides) = (self.layout, self.layout.hides_any(alphas));
        self.network(alphas, |module, weights| match hides {
            true => IndexMap::between(&layout.stored(module)?, &layout.running(module, alphas)?)
                .carry(weights)
                .map(Cow::Owned),
            false => Ok(Cow::Borrowed(weights)),
        })
    }
}

/// Gives the weights that came with the host of `network`, which runs at these `alphas`, this `scale` of the rate.
pub(super) fn scale_host_rate<W>(
    network: &mut Network<W>,
    (layout, alphas): (&Layout, &Alphas),
    scale: f32,
) -> Result<()> {
    if scale != 1.0 {
        network.scale_rates(layout.inherited_rates(&layout.running(Module::Host, alphas)?, scale));
    }
    if scale == 0.0 {
        network.freeze_first_nodes();
    }
    Ok(())
}

pub(super) type Trainee<'a, 'w> = Stored<'a, &'w mut Weights>;

impl Trainee<'_, '_> {
    /// The network that runs, with its stored numbers, all of which must be seen.
    pub fn lent(&mut self) -> Result<Network<&mut Weights>> {
        let network = self.network(&self.alphas(0), |_, _| Ok(()))?;
        Ok(network
            .with(&mut *self.host, self.seeds.iter_mut().filter_map(|seed| seed.weights.as_deref_mut())))
    }
}

/// Runs each network's passes over at most this many `examples` of `part`. One that switches off a reshaping seed
/// has a graph of its own.
pub(super) fn evaluate(
    trainer: &Trainer,
    examples: usize,
    jobs: Vec<(Stored<&Weights>, Vec<Pass>)>,
    part: Part,
) -> Result<Vec<Vec<Evaluation>>> {
    // Each graph, with its job, and the indices of that job's passes which it runs.
    let mut graphs = Vec::new();
    for (job, (stored, passes)) in jobs.iter().enumerate() {
        let (reshaping, mut indices) = (stored.reshaping(|_| true), Vec::from_iter(0..passes.len()));
        indices.sort_by_key(|&index| passes[index] & reshaping);
        for indices in indices.chunk_by(|&a, &b| passes[a] & reshaping == passes[b] & reshaping) {
            let own: Vec<Pass> = indices.iter().map(|&index| passes[index] & !reshaping).collect();
            graphs.push((job, indices.to_vec(), stored.alphas(passes[indices[0]] & reshaping), own));
        }
    }
    let mut results: Vec<_> =
        jobs.iter().map(|(_, passes)| vec![Evaluation::default(); passes.len()]).collect();
    // Copies are made for no more networks at a time than there are jobs, or threads.
    for graphs in graphs.chunks(jobs.len().max(rayon::current_num_threads())) {
        let seen =
            graphs.iter().map(|(job, _, alphas, _)| jobs[*job].0.seen(alphas)).collect::<Result<Vec<_>>>()?;
        let networks =
            seen.iter().zip(graphs).map(|(network, (.., own))| (network.map(Deref::deref), own.clone()));
        for ((job, indices, ..), found) in
            graphs.iter().zip(trainer.evaluate_first(examples, networks.collect(), part)?)
        {
            indices.iter().zip(found).for_each(|(&index, found)| results[*job][index] = found);
        }
    }
    Ok(results)
}

/// Every environment's network, in order, with the seeds that run.
pub(super) fn assemble<'a, W>(
    hosts: impl Iterator<Item = (&'a Environment, &'a Shape, W)>,
    seeds: impl Iterator<Item = (SeedFormItem<'a, 'a>, Option<W>)>,
) -> Vec<Stored<'a, W>> {
    let stored = |(env, shape, host): (&Environment, &'a Shape, W)| Stored {
        env: env.index,
        layout: &shape.layout,
        host,
        seeds: SmallVec::new(),
    };
    let mut networks: Vec<_> = hosts.map(stored).collect();
    networks.sort_unstable_by_key(|network| network.env);
    for (form, weights) in seeds {
        networks[form.place.env].seeds.extend(Running::of(&form, weights));
    }
    networks.iter_mut().for_each(|network| network.seeds.sort_unstable_by_key(|seed| seed.key.slot));
    networks
}

/// Read-only access to the networks.
#[derive(SystemParam)]
pub(super) struct Networks<'w, 's> {
    hosts: Query<'w, 's, (&'static Environment, &'static Shape, &'static Parameters)>,
    pub seeds: Query<'w, 's, (SeedForm, Option<&'static Parameters>)>,
}

impl Networks<'_, '_> {
    /// Every environment's network, in order, with the seeds that train or affect its output.
    pub fn running(&self) -> Vec<Stored<'_, &Weights>> {
        assemble(
            self.hosts.iter().map(|(env, shape, parameters)| (env, shape, &parameters.0)),
            self.seeds.iter().map(|(form, parameters)| (form, parameters.map(|own| &own.0))),
        )
    }

    /// Every environment's network, in order, with the seeds that affect its output.
    pub fn blended(&self) -> Vec<Stored<'_, &Weights>> {
        let mut networks = self.running();
        networks.iter_mut().for_each(|network| network.seeds.retain(|seed| seed.alpha > 0.0));
        networks
    }
}
