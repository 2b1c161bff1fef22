//! A network's numbers.

use esper_base::Result;
use esper_base::archive::Archive;
use esper_base::random::Stream;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::on_device::{Array, OnDevice};
use crate::{Graph, Init, Layer, TensorSpec};

/// The parameters and optimiser state of a host or a seed, flat, as its [`Graph`] lays them out.
///
/// Our kernels keep them here. libtorch leaves those that it has trained `on_device`, and the vectors are then
/// out of date until [`Weights::fetch`]. Spawning, snapshots and rollbacks launch no kernel.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Weights {
    pub values: Vec<f32>,
    /// BatchNorm's running statistics.
    pub statistics: Vec<f32>,
    /// SGD's momentum, or Adam's first moment.
    pub momentum: Vec<f32>,
    /// Adam's second moment.
    pub variance: Vec<f32>,
    pub steps: u32,
    pub gate: LateGate,
    pub on_device: Option<OnDevice>,
}

/// A gate that has taken fewer steps than its seed: it sat out Training, or came with a change of blend.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct LateGate {
    /// The index of its first parameter, if it has missed any step.
    pub start: Option<usize>,
    pub missed_steps: u32,
}

impl Weights {
    pub fn new(graph: &Graph, mut stream: Stream) -> Self {
        let mut values = Vec::with_capacity(graph.parameters());
        for tensor in &graph.tensors {
            let places = tensor.range.clone();
            match tensor.init {
                Init::FanIn(inputs) => {
                    values.extend(places.map(|_| stream.random_range(-1.0..1.0) / (inputs as f32).sqrt()))
                }
                Init::Normal => {
                    values.extend(places.map(|_| stream.sample::<f32, _>(rand_distr::StandardNormal)))
                }
                Init::Constant(value) => values.resize(places.end, value),
                Init::Given(ref given) => values.extend_from_slice(given),
            }
        }
        let mut statistics = Vec::new();
        for node in graph.batch_norms() {
            match &node.given_statistics {
                Some(given) => statistics.extend_from_slice(given),
                None => statistics.extend([0.0, 1.0].map(|value| vec![value; node.shape.channels]).concat()),
            }
        }
        let zeros = vec![0.0; values.len()];
        Self {
            values,
            statistics,
            momentum: zeros.clone(),
            variance: zeros,
            steps: 0,
            gate: LateGate::default(),
            on_device: None,
        }
    }

    /// Takes each of a host's hidden convolutions half way to one that passes its channels on. Only those that
    /// started at random change.
    pub fn blend_with_identity(&mut self, host: &Graph) {
        let convolutions = host.nodes.iter().filter_map(|node| match node.layer {
            Layer::Conv { window, groups, .. } => Some((node, window, groups)),
            _ => None,
        });
        let mut hidden: Vec<_> = convolutions.skip(1).collect();
        hidden.pop();
        for (node, window, groups) in hidden.into_iter().filter(|(node, ..)| node.shape.height > 1) {
            let TensorSpec { shape, range, init: Init::FanIn(length), .. } = host.tensor(node, 0) else {
                continue;
            };
            let centre = window.kernel[0] / 2 * window.kernel[1] + window.kernel[1] / 2;
            for group in self.values[range.clone()].chunks_mut(range.len() / groups) {
                for (channel, filter) in group.chunks_mut(*length).take(shape[1]).enumerate() {
                    filter.iter_mut().for_each(|weight| *weight *= 0.5);
                    filter[channel * window.area() + centre] += 0.5;
                }
            }
        }
    }

    pub fn array(&self, array: Array) -> &[f32] {
        [&self.values, &self.statistics, &self.momentum, &self.variance][array as usize]
    }

    /// Brings the vectors up to date.
    pub fn fetch(&mut self) -> Result<()> {
        let Some(OnDevice { memory, pieces, .. }) = self.on_device.take() else { return Ok(()) };
        let ranges: Vec<_> =
            pieces.iter().map(|piece| piece.start..piece.start + piece.range.len()).collect();
        let mut numbers = memory.read(&ranges)?.into_iter();
        let arrays = [&mut self.values, &mut self.statistics, &mut self.momentum, &mut self.variance];
        for piece in pieces {
            let places = arrays[piece.array as usize][piece.range].iter_mut();
            places.zip(&mut numbers).for_each(|(place, number)| *place = number);
        }
        Ok(())
    }

    /// Takes what a rollback needs of `healthy`. That clears the optimiser's state.
    pub fn remember(&mut self, healthy: &Self) {
        self.values.clone_from(&healthy.values);
        self.statistics.clone_from(&healthy.statistics);
        self.on_device.clone_from(&healthy.on_device);
    }

    /// Takes the length of `fresh` after a change of blend: drops a gate, or adopts `fresh`'s.
    pub fn refit(&mut self, fresh: &Self) {
        let (length, had) = (fresh.values.len(), self.values.len());
        if length != had {
            self.gate = if length > had {
                LateGate { start: Some(had), missed_steps: self.steps }
            } else {
                LateGate::default()
            };
        }
        self.values.truncate(length);
        self.values.extend_from_slice(&fresh.values[self.values.len()..]);
        self.momentum.resize(length, 0.0);
        self.variance.resize(length, 0.0);
        if let Some(on_device) = &mut self.on_device {
            on_device.pieces.retain(|piece| piece.array == Array::Statistics || piece.range.end <= length);
        }
    }

    pub fn clear_momentum(&mut self) {
        self.momentum.fill(0.0);
        self.variance.fill(0.0);
        self.steps = 0;
        self.gate = LateGate::default();
        if let Some(on_device) = &mut self.on_device {
            on_device.pieces.retain(|piece| matches!(piece.array, Array::Values | Array::Statistics));
        }
    }

    pub fn save(&mut self, name: &str, archive: &mut Archive) -> Result<()> {
        self.fetch()?;
        let numbers = [&self.values[..], &self.statistics, &self.momentum, &self.variance].concat();
        archive.put(name, &[numbers.len()], &numbers);
        archive.put_field(name, &(self.steps, self.gate));
        Ok(())
    }

    /// Takes on saved weights of the same graph.
    pub fn load(&mut self, name: &str, archive: &Archive) -> Result<(), String> {
        let parts = [&mut self.values, &mut self.statistics, &mut self.momentum, &mut self.variance];
        let numbers: Vec<f32> = archive.tensor(name, &[parts.iter().map(|part| part.len()).sum()])?;
        parts.into_iter().flatten().zip(numbers).for_each(|(place, number)| *place = number);
        (self.steps, self.gate) = archive.field(name)?;
        self.on_device = None;
        Ok(())
    }

    pub fn is_finite(&self) -> bool {
        // No early exit, so that this vectorises.
        let is_finite = |values: &[f32]| values.iter().fold(true, |finite, value| finite & value.is_finite());
        is_finite(&self.values)
            && is_finite(&self.statistics)
            && self.on_device.as_ref().is_none_or(|on_device| on_device.is_finite)
    }
}
