//! How new channels and blocks start.

use std::collections::BTreeMap;

use esper_base::Result;
use esper_base::random::Stream;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::built::{Axis, Matrix};
use super::index_map::common_matrices;
use super::{Alphas, Built, IndexMap, Layout, Module, Unit};
use crate::{Graph, Init, Weights};

/// The root mean square of new random weights, against that of the old ones in their tensor.
const SPREAD: f32 = 0.7;
/// A new channel's scale in a norm, against the old ones' mean. Its readers' weights start small and are late, and the
/// scale multiplies what each of their steps does.
const NORM_GAIN: f32 = 2.2;
/// How far a copy's incoming weights are from its original's, as a share of a random draw.
const NET2NET_NOISE: f32 = 0.1;

/// How the channels that `Widen` adds start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ChannelInit {
    /// With random weights, both incoming and outgoing.
    Random,
    /// With random incoming weights, and outgoing ones of 0.
    #[default]
    ZeroOut,
    /// In pairs with the same random incoming weights, and opposite outgoing ones.
    Paired,
    /// As copies of old channels, which hand over half of their outgoing weights as alpha rises.
    Net2Net,
    /// As `ZeroOut`, where each keeps the one of several draws that gives its outgoing weights the largest gradient.
    GradMax,
}

fn mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len() as f32
}

impl Layout {
    /// Takes `weights` from the shape `old` to `new`, which is this layout's, and starts all that is new.
    pub fn follow(&self, shapes: [&Built; 2], weights: &mut Weights, stream: &mut Stream) -> Result<()> {
        self.follow_in(self.catalog.reshaping.channel_init, shapes, weights, stream)
    }

    /// Likewise, in this `style`.
    pub fn follow_in(
        &self,
        style: ChannelInit,
        [old, new]: [&Built; 2],
        weights: &mut Weights,
        stream: &mut Stream,
    ) -> Result<()> {
        weights.fetch()?;
        let mut carried = IndexMap::between(old, new).carry(weights)?;
        for (before, matrix) in common_matrices(old, new) {
            let is_new = |unit: Unit| !old.has(unit);
            if !matrix.rows.iter().chain(&*matrix.columns).copied().any(is_new) {
                continue;
            }
            let cells = || matrix.cells().filter(|&(_, row, column)| is_new(row) || is_new(column));
            let Some(tensor) = matrix.tensor else {
                let typical = mean(&weights.statistics[before.range()]);
                cells().for_each(|(cell, ..)| carried.statistics[cell].fill(typical));
                self.copy_originals(matrix, &is_new, &mut carried.statistics, 0.0);
                continue;
            };
            let values = &weights.values[before.range()];
            let bound = SPREAD * (3.0 * esper_kernels::squared_norm(values) / values.len() as f32).sqrt();
            let (scale, variance) = (NORM_GAIN * mean(values), mean(&weights.variance[before.range()]));
            let is_per_channel = new.graph.tensors[tensor].shape.len() == 1;
            let is_scale = new.graph.tensors[tensor].name.ends_with("weight");
            for (cell, row, column) in cells() {
                let is_outgoing = matrix.reads && is_new(column) && !is_new(row);
                let is_zero = match style {
                    ChannelInit::Random => false,
                    ChannelInit::Paired => is_outgoing && !self.is_paired(column),
                    _ => is_outgoing,
                };
                // Adam's bias correction has worn off, so a second moment of 0 would make them leap.
                carried.variance[cell.clone()].fill(variance);
                carried.values[cell].fill_with(|| match () {
                    _ if is_per_channel && is_scale => scale,
                    _ if is_per_channel || is_zero => 0.0,
                    _ => bound * stream.random_range(-1.0..1.0),
                });
            }
            let noise = if style == ChannelInit::Net2Net && !is_per_channel { NET2NET_NOISE } else { 0.0 };
            self.copy_originals(matrix, &is_new, &mut carried.values, noise);
        }
        if new.matrices.iter().any(|matrix| !old.has(matrix.block)) {
            let mut fresh = Weights::new(&new.graph, rand::SeedableRng::from_rng(stream));
            fresh.variance.fill(mean(&weights.variance));
            IndexMap::of_cells(new, new, |[block, ..]| !old.has(block)).copy(&fresh, &mut carried)?;
        }
        *weights = carried;
        Ok(())
    }

    fn is_paired(&self, unit: Unit) -> bool {
        self.originals.contains_key(&unit.id) || self.originals.get(&(unit.id + 1)) == Some(&unit.id)
    }

    /// The place of each channel on `axis` that is `wanted` and is a copy, with its original's.
    fn copies(&self, axis: &Axis, wanted: &dyn Fn(Unit) -> bool) -> Vec<(usize, usize)> {
        let mut places = BTreeMap::<u32, Vec<usize>>::new();
        for (place, unit) in axis.iter().enumerate().filter(|_| !self.originals.is_empty()) {
            places.entry(unit.id).or_default().push(place);
        }
        let pairs =
            self.originals.iter().filter_map(|(copy, original)| places.get(copy).zip(places.get(original)));
        let pairs =
            pairs.flat_map(|(copies, originals)| copies.iter().copied().zip(originals.iter().copied()));
        pairs.filter(|&(copy, _)| wanted(axis[copy])).collect()
    }

    /// Gives each new copy its original's numbers, and keeps this share of its own random ones as `noise`.
    fn copy_originals(
        &self,
        matrix: &Matrix,
        is_new: &dyn Fn(Unit) -> bool,
        numbers: &mut [f32],
        noise: f32,
    ) {
        let outgoing = match self.catalog.reshaping.channel_init {
            _ if !matrix.reads => 1.0,
            ChannelInit::Paired => -1.0,
            _ => 0.5,
        };
        let mut copy = |to: std::ops::Range<usize>, from: std::ops::Range<usize>, factor: f32, kept: f32| {
            to.zip(from).for_each(|(to, from)| numbers[to] = factor * numbers[from] + kept * numbers[to]);
        };
        for (row, original) in self.copies(&matrix.rows, is_new) {
            (0..matrix.columns.len())
                .for_each(|at| copy(matrix.cell(row, at), matrix.cell(original, at), 1.0, noise));
        }
        for (column, original) in self.copies(&matrix.columns, is_new) {
            let kept = if matrix.reads { 0.0 } else { noise };
            (0..matrix.rows.len())
                .for_each(|at| copy(matrix.cell(at, column), matrix.cell(at, original), outgoing, kept));
        }
    }

    /// Whether [`Layout::hand_over`] has anything to do.
    pub fn hands_over(&self) -> bool {
        self.catalog.reshaping.channel_init == ChannelInit::Net2Net
            && self.seeds().any(|key| key.blueprint.widens())
    }

    /// As the alphas go from `before` to `after`, takes from each original's outgoing weights what its `Net2Net` copy gains.
    pub fn hand_over(
        &self,
        built: &Built,
        [before, after]: [&Alphas; 2],
        weights: &mut Weights,
    ) -> Result<()> {
        weights.fetch()?;
        for matrix in built.tensors().filter(|matrix| matrix.reads) {
            for (copy, original) in self.copies(&matrix.columns, &|unit| unit.grown_by.is_some()) {
                let rise = matrix.columns[copy].alpha(after) - matrix.columns[copy].alpha(before);
                for (to, from) in (0..matrix.rows.len())
                    .flat_map(|row| matrix.cell(row, original).zip(matrix.cell(row, copy)))
                {
                    weights.values[to] -= rise * weights.values[from];
                }
            }
        }
        Ok(())
    }

    /// Weights for a host that has this shape from the start. It keeps what an imported one was given.
    pub fn starting_weights(&self, stream: Stream, at_identity: bool) -> Result<Weights> {
        let (host, fresh) = (&self.catalog.host, |graph: &Graph| {
            let mut weights = Weights::new(graph, stream.clone());
            if at_identity {
                weights.blend_with_identity(graph);
            }
            weights
        });
        if !self.is_edited {
            return Ok(fresh(host));
        }
        let built = self.stored(Module::Host)?;
        let mut weights = fresh(&built.graph);
        if host.tensors.iter().any(|tensor| matches!(tensor.init, Init::Given(_))) {
            let given = Self::new(self.catalog.clone()).stored(Module::Host)?;
            IndexMap::between(&given, &built).copy(&fresh(host), &mut weights)?;
        }
        Ok(weights)
    }
}
