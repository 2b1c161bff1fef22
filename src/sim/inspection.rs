//! A copy of one environment's network, for an agent to look into, and to make choices on that a seed would make itself.

use std::sync::Arc;

use bevy_ecs::prelude::*;
use esper_base::{Error, Result, refuse};
use esper_data::{Part, Pick};
use esper_network::backend::Epoch;
use esper_network::exchange::FILES;
use esper_network::{Built, ChannelInit, Graph, Layout, Module, Ties, ValueId, Weights};

use super::Simulation;
use super::components::{Environment, Parameters, Shape, Snapshot};
use super::excerpt::Excerpt;
use super::isolation::gradients;
use super::networks::{Networks, Running, Stored};
use crate::scene::Scene;
use crate::task::Task;

/// The weight of a channel that is out of the network. It is too small to change a sum, and keeps the channel in view.
const FAINT: f32 = 1e-12;

/// The last that the networks trained on.
#[derive(Resource, Debug, Clone, Default)]
pub(super) struct LastBatch {
    picks: Vec<Pick>,
    targets: Vec<f32>,
    noise: u32,
}

impl LastBatch {
    pub fn of(epoch: Epoch, size: usize) -> Self {
        let Epoch { picks, targets, noise, .. } = epoch.batch(epoch.picks.len() / size - 1, size);
        Self { picks: picks.to_vec(), targets: targets.to_vec(), noise }
    }
}

/// Its host has every channel that is stored, those that seeds have yet to let in or cut away too.
#[derive(Clone)]
pub struct Inspection {
    env: usize,
    scene: Scene,
    task: Task,
    batch: LastBatch,
    layout: Layout,
    host: Weights,
    /// Those that affect the output.
    seeds: Vec<Running<Box<Weights>>>,
    /// The parameters that have been given a value.
    given: Vec<usize>,
    has_chosen: bool,
}

impl Simulation {
    /// As `env` is between two steps.
    #[doc(hidden)]
    pub fn inspect(&mut self, env: usize) -> Result<Inspection> {
        let (scene, task) = (self.scene().clone(), self.task().clone());
        if env >= scene.envs {
            refuse!("there are {} environments, and no environment {env}", scene.envs);
        }
        self.read::<Result<Inspection>, _>(move |networks: Networks, batch: Res<LastBatch>| {
            let Stored { layout, host, seeds, .. } = networks.blended().swap_remove(env);
            let seeds = seeds.iter().map(|seed| seed.with(seed.weights.cloned().map(Box::new)));
            let (mut host, mut seeds) = (host.clone(), Vec::from_iter(seeds));
            let branches = seeds.iter_mut().filter_map(|seed| seed.weights.as_deref_mut());
            branches.chain([&mut host]).try_for_each(Weights::fetch)?;
            let (scene, task, batch, layout) = (scene.clone(), task.clone(), batch.clone(), layout.clone());
            Ok(Inspection {
                env,
                scene,
                task,
                batch,
                layout,
                host,
                seeds,
                given: Vec::new(),
                has_chosen: false,
            })
        })?
    }

    /// Takes over the choices that were made on an inspection since the last step.
    #[doc(hidden)]
    pub fn adopt(&mut self, inspection: &Inspection) -> Result<()> {
        let mut hosts = self.world.query::<(&Environment, &mut Shape, &mut Parameters, &mut Snapshot)>();
        let own = hosts.iter_mut(&mut self.world).filter(|(env, ..)| env.index == inspection.env);
        for (_, mut shape, mut weights, mut snapshot) in own {
            if inspection.has_chosen {
                *shape.edit() = inspection.layout.clone();
            }
            for weights in
                [&mut weights.0, &mut snapshot.0].into_iter().filter(|_| !inspection.given.is_empty())
            {
                weights.fetch()?;
                inspection.given.iter().for_each(|&at| weights.values[at] = inspection.host.values[at]);
            }
        }
        Ok(())
    }
}

impl Inspection {
    fn stored(&self) -> Stored<'_, &Weights> {
        let seeds = self.seeds.iter().map(|seed| seed.with(seed.weights.as_deref()));
        Stored { env: 0, layout: &self.layout, host: &self.host, seeds: seeds.collect() }
    }

    /// The seeds' own, but for those at which channels would drop out of the graph.
    fn faint_alphas(&self) -> Vec<f32> {
        let mut alphas = self.stored().alphas(0);
        for key in self.layout.seeds() {
            let alpha = &mut alphas[key.slot];
            *alpha = if key.blueprint.narrows() { alpha.min(1.0 - f32::EPSILON) } else { alpha.max(FAINT) };
        }
        alphas
    }

    fn built(&self) -> Result<Built> {
        self.layout.running(Module::Host, &self.faint_alphas())
    }

    /// The host's.
    pub fn graph(&self) -> Result<Arc<Graph>> {
        Ok(self.built()?.graph)
    }

    /// Each slot's name, and its channels' ties to the tensors of [`Inspection::graph`].
    pub fn slots(&self) -> Result<Vec<(String, Ties)>> {
        let (built, names) = (self.built()?, self.layout.catalog.slots.iter().cloned());
        Ok(names.zip((0..).map(|slot| self.layout.ties(slot, &built))).collect())
    }

    /// Flat, as the graph lays them out.
    pub fn weights(&self) -> &[f32] {
        &self.host.values
    }

    /// Of the loss on the last training batch, at the weights as they are now.
    pub fn gradient(&self) -> Result<Vec<f32>> {
        let (LastBatch { picks, targets, noise }, rule) = (&self.batch, self.scene.training.step_rule(0.0));
        let epoch = Epoch { picks, targets, rule, noise: *noise, keeps_gradient: true };
        let excerpt = Excerpt::new(&self.stored(), &self.faint_alphas())?;
        Ok(gradients(&self.task.trainer, &mut [excerpt], &epoch, 0)?.concat())
    }

    /// A `value` of the graph on that batch, as in evaluation: [examples, height, width, channels].
    pub fn activations(&self, value: ValueId) -> Result<Vec<f32>> {
        let stored = self.stored();
        let mut network = stored.network(&self.faint_alphas(), |_, weights| Ok(weights))?;
        network.graph = network.graph.up_to(value).into();
        self.task.trainer.backend.logits(network, Part::Train, self.picks())
    }

    /// That batch.
    pub fn picks(&self) -> &[Pick] {
        &self.batch.picks
    }

    /// That batch's, an example after another.
    pub fn labels(&self) -> Vec<i64> {
        let of = |pick: &Pick| self.task.data.targets(Part::Train, pick.index as usize);
        self.picks().iter().flat_map(of).map(i64::from).collect()
    }

    /// The export of the network as it runs, without a calibration.
    pub fn files(&self) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let stored = self.stored();
        let network = stored.seen(&stored.alphas(0))?.map(|weights| Weights::clone(weights));
        Ok(FILES.into_iter().zip(self.task.export(&self.scene, &network, None).files()?).collect())
    }

    /// Takes `values` for the weights. They may differ only in the channels and blocks that are still unseen.
    pub fn set_weights(&mut self, values: &[f32]) -> Result<()> {
        if let style @ (ChannelInit::Net2Net | ChannelInit::GradMax) =
            self.layout.catalog.reshaping.channel_init
        {
            refuse!("channel_init is {style:?}, which goes on changing new channels itself; choose another");
        }
        let built = self.built()?;
        let (unseen, old) = (built.unseen(&self.stored().alphas(0)), &self.host.values);
        let changed = Vec::from_iter((0..old.len()).filter(|&at| old[at].to_bits() != values[at].to_bits()));
        for tensor in &built.graph.tensors {
            let own = || changed.iter().filter(|at| tensor.range.contains(at));
            if own().any(|&at| !values[at].is_finite()) {
                refuse!("{} would hold a number that is not finite", tensor.name);
            }
            if own().any(|&at| !unseen[at]) {
                refuse!(
                    "{} differs in weights that the network is using; only those of a seed at alpha 0 can be set",
                    tensor.name
                );
            }
        }
        self.host.values.copy_from_slice(values);
        self.given.extend(changed);
        Ok(())
    }

    /// Has the narrowing seed in `slot` take these `channels`.
    pub fn choose_channels(&mut self, slot: usize, channels: &[usize]) -> Result<()> {
        let (mut layout, name) = (self.layout.clone(), &self.layout.catalog.slots[slot]);
        layout
            .choose_channels(slot, channels)
            .map_err(|cause| Error::Input(format!("slot {name}: {cause}")))?;
        if self.stored().alphas(0)[slot] > 0.0 {
            refuse!("slot {name}: its seed has begun to fade its channels out");
        }
        let (taken, needed) = (-layout.change_in(slot), -self.layout.change_in(slot));
        if taken < needed && !self.scene.caps().allow(layout.size()) {
            refuse!(
                "slot {name}: the network is above a cap, so its seed must take {needed} channels or more"
            );
        }
        (self.layout, self.has_chosen) = (layout, true);
        Ok(())
    }
}
