//! The seeds that join a cohort's hosts at one junction.
//!
//! Seeds of one blueprint run together, and then those of one blend. Roles are masks.

use std::collections::BTreeMap;

use esper_network::backend::counterfactual::{Blended, NewChannels};
use esper_network::{Blend, Catalog, INPUT, Role, SeedKey};
use tch::{Device, Tensor};

use super::features::{Features, NETWORKS, converted};
use super::module::{Member, Module, Training};
use super::resident::upload;
use super::stack::{Owner, Stack};
use crate::error::Result;

#[derive(Clone, Copy)]
pub(super) struct Seed {
    pub owner: Owner,
    pub key: SeedKey,
    pub role: Role,
    pub alpha: f32,
    /// Its key for dropout in this epoch.
    pub noise: u32,
}

impl Seed {
    /// That of its blueprint alone, whose nodes come first in every blend's graph.
    fn bare_key(&self) -> SeedKey {
        SeedKey { blend: Blend::Add, ..self.key }
    }
}

/// Some of the networks in a cohort's features, in some order; `None` is all of them as they are.
struct Rows(Option<Tensor>);

impl Rows {
    fn new(rows: impl Iterator<Item = usize>, of: usize, device: Device) -> Result<Self> {
        let rows: Vec<i64> = rows.map(|row| row as i64).collect();
        Ok(Self((!rows.iter().copied().eq(0..of as i64)).then(|| upload(&rows, &[-1], device)).transpose()?))
    }

    fn of(&self, features: &Features) -> Result<Features> {
        Ok(match &self.0 {
            // The data has one copy for all.
            Some(rows) if features.networks() > 1 => {
                Features::Split(features.split()?.f_index_select(NETWORKS, rows)?)
            }
            _ => features.share()?,
        })
    }

    /// `whole` with `part` added to these rows.
    fn added(&self, whole: &Tensor, part: &Tensor) -> Result<Tensor> {
        let part = converted(part, whole.f_kind()?)?;
        Ok(match &self.0 {
            Some(rows) => whole.f_index_add(NETWORKS, rows, &part)?,
            None => whole.f_add(&part)?,
        })
    }
}

/// Some seeds, as what they read and write in a cohort's features.
struct Selection {
    rows: Rows,
    /// [seeds, 1]: which are isolated, if any is.
    isolated: Option<Tensor>,
    are_all_isolated: bool,
    /// [seeds, 1]: alpha, or 1 for an isolated one.
    weights: Tensor,
}

impl Selection {
    fn new(seeds: &[Seed], networks: usize, device: Device) -> Result<Self> {
        let isolated: Vec<bool> = seeds.iter().map(|seed| seed.role == Role::Isolated).collect();
        let weights: Vec<f32> = seeds
            .iter()
            .zip(&isolated)
            .map(|(seed, &isolated)| if isolated { 1.0 } else { seed.alpha })
            .collect();
        Ok(Self {
            rows: Rows::new(seeds.iter().map(|seed| seed.owner.row), networks, device)?,
            isolated: isolated.contains(&true).then(|| upload(&isolated, &[-1, 1], device)).transpose()?,
            are_all_isolated: !isolated.contains(&false),
            weights: upload(&weights, &[-1, 1], device)?,
        })
    }

    /// An isolated seed sends no gradient back.
    fn read(&self, features: &Features) -> Result<Features> {
        if self.are_all_isolated {
            return self.rows.of(&features.map(Tensor::f_detach)?);
        }
        let read = self.rows.of(features)?;
        let Some(isolated) = self.isolated.as_ref().filter(|_| read.tensor().requires_grad()) else {
            return Ok(read);
        };
        let read = read.split()?;
        Ok(Features::Split(read.f_detach()?.f_where_self(isolated, &read)?))
    }
}

/// The seeds of one blueprint.
struct Body<'a> {
    key: SeedKey,
    module: Module<'a>,
    /// If they widen, and so have ports.
    selection: Option<Selection>,
}

/// The seeds of one blend.
struct Tail<'a> {
    module: Module<'a>,
    /// Among the junction's seeds.
    rows: Rows,
}

pub(super) struct Seeds<'a> {
    catalog: &'a Catalog,
    bodies: Vec<Body<'a>>,
    tails: Vec<Tail<'a>>,
    /// All of them, in the order of the bodies and in that of the tails.
    inputs: Selection,
    outputs: Selection,
}

impl<'a> Seeds<'a> {
    /// Lays them out in `stack`. They are among this many `networks`, which will be trained on this many `batches`.
    pub fn new(
        catalog: &'a Catalog,
        stack: &mut Stack,
        mut seeds: Vec<Seed>,
        networks: usize,
        batches: usize,
    ) -> Result<Self> {
        let device = stack.values.tensor.device();
        let mut module = |seeds: &[Seed], layers: &dyn Fn(&Seed) -> (SeedKey, usize)| {
            let member = |seed: &Seed| {
                let (key, first_node) = layers(seed);
                Member { owner: seed.owner, graph: catalog.seed(key), first_node, noise: seed.noise }
            };
            Module::new(stack, &seeds.iter().map(member).collect::<Vec<_>>(), batches)
        };
        seeds.sort_by_key(Seed::bare_key);
        let body = |own: &[Seed]| {
            let key = own[0].bare_key();
            let selection =
                key.blueprint.widens().then(|| Selection::new(own, networks, device)).transpose()?;
            Ok(Body { key, module: module(own, &|_| (key, 0))?, selection })
        };
        let bodies = seeds.chunk_by(|a, b| a.bare_key() == b.bare_key()).map(body).collect::<Result<_>>()?;
        let mut order: Vec<usize> = (0..seeds.len()).collect();
        order.sort_by_key(|&index| seeds[index].key.blend);
        let picked = |indices: &[usize]| indices.iter().map(|&index| seeds[index]).collect::<Vec<_>>();
        let tail = |own: &[usize]| {
            let module = module(&picked(own), &|seed| (seed.key, catalog.seed(seed.bare_key()).nodes.len()))?;
            Ok(Tail { module, rows: Rows::new(own.iter().copied(), seeds.len(), device)? })
        };
        let tails = order
            .chunk_by(|&a, &b| seeds[a].key.blend == seeds[b].key.blend)
            .map(tail)
            .collect::<Result<_>>()?;
        let [inputs, outputs] =
            [&seeds, &picked(&order)].map(|seeds| Selection::new(seeds, networks, device));
        Ok(Self { catalog, bodies, tails, inputs: inputs?, outputs: outputs? })
    }

    /// `features` has a copy for each network.
    pub fn blend(
        &self,
        [features, layer_input]: [&Features; 2],
        earlier: &NewChannels<Features>,
        training: Option<Training>,
    ) -> Result<Blended<Features>> {
        let (networks, features) = (features.networks(), features.split()?);
        let channels = features.size()[4];
        let input = self.inputs.read(&Features::Split(features.shallow_clone()))?;
        let lengths: Vec<i64> = self.bodies.iter().map(|body| body.module.networks * channels).collect();
        let (mut outputs, mut new_channels) = (Vec::new(), BTreeMap::new());
        for (Body { key, module, selection }, tensor) in
            self.bodies.iter().zip(input.image()?.f_split_with_sizes(lengths, 1)?)
        {
            let (mut values, mut ports) =
                (BTreeMap::from([(INPUT, Features::Image { tensor, channels })]), Vec::new());
            if let Some(selection) = selection {
                for port in [Some(layer_input)]
                    .into_iter()
                    .chain(self.catalog.sources(*key).map(|source| earlier.of(source)))
                {
                    ports.push(port.map(|port| selection.read(port)).transpose()?);
                }
            }
            module.forward(&mut values, &ports, training)?;
            outputs.push(values[&module.graph.output()].image()?);
            if let Some((selection, value)) = selection.as_ref().zip(module.graph.new_channels) {
                let mut weighted = values[&value].split()?.f_mul(&selection.weights)?;
                if let Some(isolated) = &selection.isolated {
                    weighted = weighted.f_masked_fill(isolated, 0.0)?;
                }
                let mut sizes = weighted.size();
                sizes[NETWORKS as usize] = networks;
                let zeros = || Tensor::f_zeros(sizes, (weighted.f_kind()?, weighted.device()));
                let others = new_channels.remove(&key.blueprint).map_or_else(zeros, Ok)?;
                new_channels.insert(key.blueprint, selection.rows.added(&others, &weighted)?);
            }
        }
        let output = Features::Split(Features::Image { tensor: joined(outputs, 1)?, channels }.split()?);
        let blended = |Tail { module, rows }: &Tail| {
            let mut values = BTreeMap::from([(module.first_node, rows.of(&output)?)]);
            if module.first_node < module.graph.output() {
                values.insert(INPUT, rows.of(&input)?);
                module.forward(&mut values, &[], training)?;
            }
            Ok(values[&module.graph.output()].split()?)
        };
        let deltas = joined(self.tails.iter().map(blended).collect::<Result<_>>()?, NETWORKS)?
            .f_mul(&self.outputs.weights)?;
        if let Some(isolated) = &self.outputs.isolated {
            // Behind autograd's back, so an isolated seed adds 0, even if it is NaN, and still gets its gradient.
            let _ = deltas.data().f_masked_fill_(isolated, 0.0)?;
        }
        Ok(Blended {
            features: Features::Split(self.outputs.rows.added(&features, &deltas)?),
            new_channels: new_channels
                .into_iter()
                .map(|(blueprint, tensor)| (blueprint, Features::Split(tensor)))
                .collect(),
        })
    }
}

fn joined(parts: Vec<Tensor>, axis: i64) -> Result<Tensor> {
    Ok(if let [whole] = &parts[..] { whole.shallow_clone() } else { Tensor::f_cat(&parts, axis)? })
}
