//! The branches in one slot of a cohort's hosts.
//!
//! Seeds of one blueprint run together, and then those of one blend. Roles are masks.

use std::collections::BTreeMap;
use std::sync::Arc;

use esper_network::{Envelope, Graph, INPUT, Portion, Role, SeedKey};
use tch::{Device, Tensor};

use super::features::{Features, NETWORKS, converted};
use super::module::{Member, Module, Training};
use super::resident::upload;
use crate::error::Result;

#[derive(Clone)]
pub(super) struct Seed {
    pub member: Member,
    pub key: SeedKey,
    pub graph: Arc<Graph>,
    /// That of its blueprint alone.
    pub bare: Arc<Graph>,
    pub role: Role,
    pub alpha: f32,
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
            rows: Rows::new(seeds.iter().map(|seed| seed.member.owner.row), networks, device)?,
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

/// The seeds of one blend.
struct Tail {
    module: Module,
    /// Among the slot's seeds.
    rows: Rows,
}

pub(super) struct Seeds {
    /// The seeds of each blueprint.
    bodies: Vec<Module>,
    tails: Vec<Tail>,
    /// All of them, in the order of the bodies and in that of the tails.
    inputs: Selection,
    outputs: Selection,
}

impl Seeds {
    /// They are among this many `networks`, whose features there may be `padded` to so many channels.
    pub fn new(mut seeds: Vec<Seed>, networks: usize, padded: Option<usize>, device: Device) -> Result<Self> {
        let module = |seeds: &[Seed], portion: &dyn Fn(&Seed) -> Portion| -> Result<Module> {
            let portions = seeds.iter().map(portion).collect();
            let envelope = match padded {
                Some(_) => Envelope::padded(portions, padded)?,
                None => Envelope::of_alike(portions),
            };
            Ok(Module::new(envelope, seeds.iter().map(|seed| seed.member).collect()))
        };
        seeds.sort_by_key(|seed| seed.key.blueprint);
        let bodies = seeds.chunk_by(|a, b| a.key.blueprint == b.key.blueprint);
        let bodies = bodies
            .map(|own| module(own, &|seed| Portion { graph: seed.bare.clone(), first_node: 0 }))
            .collect::<Result<_>>()?;
        let mut order: Vec<usize> = (0..seeds.len()).collect();
        order.sort_by_key(|&index| seeds[index].key.blend);
        let picked =
            |indices: &[usize]| indices.iter().map(|&index| seeds[index].clone()).collect::<Vec<_>>();
        let tail = |own: &[usize]| {
            let module = module(&picked(own), &|seed| Portion {
                graph: seed.graph.clone(),
                first_node: seed.bare.nodes.len(),
            })?;
            Ok(Tail { module, rows: Rows::new(own.iter().copied(), seeds.len(), device)? })
        };
        let tails = order
            .chunk_by(|&a, &b| seeds[a].key.blend == seeds[b].key.blend)
            .map(tail)
            .collect::<Result<_>>()?;
        let [inputs, outputs] =
            [&seeds, &picked(&order)].map(|seeds| Selection::new(seeds, networks, device));
        Ok(Self { bodies, tails, inputs: inputs?, outputs: outputs? })
    }

    pub fn modules(&mut self) -> impl Iterator<Item = &mut Module> {
        self.bodies.iter_mut().chain(self.tails.iter_mut().map(|tail| &mut tail.module))
    }

    /// `features` has a copy for each network.
    pub fn blend(&self, features: &Features, training: Option<Training>) -> Result<Features> {
        let features = features.split()?;
        let channels = features.size()[4];
        let input = self.inputs.read(&Features::Split(features.shallow_clone()))?;
        let lengths: Vec<i64> = self.bodies.iter().map(|body| body.networks() * channels).collect();
        let mut outputs = Vec::new();
        for (body, tensor) in self.bodies.iter().zip(input.image()?.f_split_with_sizes(lengths, 1)?) {
            let mut values = BTreeMap::from([(INPUT, Features::Image { tensor, channels })]);
            body.forward(&mut values, training)?;
            outputs.push(values[&body.graph().output()].image()?);
        }
        let output = Features::Split(Features::Image { tensor: joined(outputs, 1)?, channels }.split()?);
        let blended = |Tail { module, rows }: &Tail| {
            let mut values = BTreeMap::from([(module.first_node(), rows.of(&output)?)]);
            if module.first_node() < module.graph().output() {
                values.insert(INPUT, rows.of(&input)?);
                module.forward(&mut values, training)?;
            }
            Ok(values[&module.graph().output()].split()?)
        };
        let deltas = joined(self.tails.iter().map(blended).collect::<Result<_>>()?, NETWORKS)?
            .f_mul(&self.outputs.weights)?;
        if let Some(isolated) = &self.outputs.isolated {
            // Behind autograd's back, so an isolated seed adds 0, even if it is NaN, and still gets its gradient.
            let _ = deltas.data().f_masked_fill_(isolated, 0.0)?;
        }
        Ok(Features::Split(self.outputs.rows.added(&features, &deltas)?))
    }
}

fn joined(parts: Vec<Tensor>, axis: i64) -> Result<Tensor> {
    Ok(if let [whole] = &parts[..] { whole.shallow_clone() } else { Tensor::f_cat(&parts, axis)? })
}
