//! What a host's frozen first nodes make of the training examples, kept from one epoch to the next.

use std::sync::{Arc, PoisonError};

use esper_base::{Result, Shape};
use esper_data::{Dataset, Part, Pick};
use esper_kernels::Activations;
use esper_kernels::vector::{LANES, Lanes};
use fearless_simd::prelude::*;
use rayon::prelude::*;

use super::CpuBackend;
use super::batches::{Batch, fill_labels, lay_out};
use super::module::Module;
use crate::backend::TrainingJob;
use crate::{Network, Weights};

/// Features that would take more are computed for each batch.
const MOST_BYTES: usize = 256 << 20;

/// All that features depend on.
#[derive(PartialEq)]
struct Source {
    nodes: usize,
    values: Vec<f32>,
    statistics: Vec<f32>,
    flips: bool,
}

pub(super) struct FrozenFeatures {
    source: Source,
    shape: Shape,
    /// An example after another. With flips, each is followed by its mirror image.
    rows: Vec<f32>,
}

impl Source {
    fn of(network: &Network<&mut Weights>, flips: bool) -> Self {
        let nodes = network.frozen_nodes;
        let statistics = network.graph.nodes[..nodes].iter().map(|node| node.statistics.len()).sum();
        let values = network.host.values[..network.frozen_parameters()].to_vec();
        Self { nodes, values, statistics: network.host.statistics[..statistics].to_vec(), flips }
    }

    fn views(&self) -> usize {
        1 + usize::from(self.flips)
    }
}

impl FrozenFeatures {
    pub fn batch(&self, data: &Dataset, picks: &[Pick]) -> Batch {
        let [mut inputs, mut labels] =
            [self.shape, data.target_shape()].map(|shape| Activations::scratch(shape, picks.len()));
        for ((inputs, labels), picks) in inputs.blocks_mut().zip(labels.blocks_mut()).zip(picks.chunks(LANES))
        {
            fill_labels(data, Part::Train, picks, labels);
            inputs.fill(Lanes::ZERO);
            for (lane, pick) in picks.iter().enumerate() {
                let row = pick.index as usize * self.source.views() + usize::from(pick.flip);
                let values = &self.rows[row * inputs.len()..];
                inputs.iter_mut().zip(values).for_each(|(lanes, &value)| lanes.0[lane] = value);
            }
        }
        Batch { inputs, labels, passed_nodes: self.source.nodes }
    }
}

impl<S: Simd> CpuBackend<S> {
    /// The features that all `jobs` share, unless the `picks` are shifted or zoomed.
    pub(super) fn frozen_features(
        &self,
        jobs: &[TrainingJob],
        picks: &[Pick],
    ) -> Result<Option<Arc<FrozenFeatures>>> {
        let Some((first, _)) = jobs.first().filter(|(first, _)| first.frozen_nodes > 0) else {
            return Ok(None);
        };
        let (data, flips) = (&self.workload.data, picks.iter().any(|pick| pick.flip));
        let (source, shape) = (Source::of(first, flips), first.graph.shape(first.frozen_nodes));
        let length = data.part(Part::Train).len() * source.views() * shape.len();
        if length * size_of::<f32>() > MOST_BYTES
            || !picks.iter().all(|&pick| Pick { flip: false, ..pick }.is_plain())
            || jobs[1..].iter().any(|(network, _)| Source::of(network, flips) != source)
        {
            return Ok(None);
        }
        let kept = || self.frozen.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(features) = kept().clone().filter(|features| features.source == source) {
            return Ok(Some(features));
        }
        let view = |row: usize| Pick { flip: row % source.views() == 1, ..Pick::plain(row / source.views()) };
        let (all, mut rows) = (Vec::from_iter((0..length / shape.len()).map(view)), vec![0.0; length]);
        let frozen = Module::of_nodes(self.instructions, &first.graph, &first.host.values, 0..source.nodes);
        all.par_chunks(LANES).zip(rows.par_chunks_mut(LANES * shape.len())).try_for_each(
            |(picks, rows)| {
                let batch = lay_out(self.instructions.cpu, data, Part::Train, picks, LANES).remove(0);
                let features = frozen.evaluate(&batch.inputs, &source.statistics);
                for (lane, row) in rows.chunks_mut(shape.len()).enumerate() {
                    row.iter_mut().zip(features.iter()).for_each(|(value, lanes)| *value = lanes.0[lane]);
                }
                self.workload.stop.check()
            },
        )?;
        Ok(Some(kept().insert(Arc::new(FrozenFeatures { source, shape, rows })).clone()))
    }
}
