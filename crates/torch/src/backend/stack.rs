//! All of a cohort's weights in one tensor, laid out so that networks which share a layer can run it together.

use std::ops::{Deref, Range};

use esper_network::{Array, Catalog, Graph, Network, Weights};
use tch::{Device, Kind, Tensor};

use super::kept;
use crate::error::Result;

/// A host, or one of its seeds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Owner {
    /// Its network's place in the cohort.
    pub row: usize,
    /// Its place among that network's seeds.
    pub seed: Option<usize>,
}

impl Owner {
    pub fn weights<W: Deref<Target = Weights>, T>(self, jobs: &[(Network<W>, T)]) -> &Weights {
        let network = &jobs[self.row].0;
        self.seed.map_or(&network.host, |seed| &network.seeds[seed].weights)
    }
}

/// A run of one owner's numbers.
pub(super) struct Segment {
    pub owner: Owner,
    pub range: Range<usize>,
}

/// Segments end to end.
pub(super) struct JoinedSegments {
    pub tensor: Tensor,
    pub segments: Vec<Segment>,
    filled: usize,
}

impl JoinedSegments {
    fn new(length: usize, device: Device) -> Result<Self> {
        Ok(Self {
            tensor: Tensor::f_empty([length as i64], (Kind::Float, device))?,
            segments: Vec::new(),
            filled: 0,
        })
    }

    /// Adds `segments` that each have this `shape`, and returns them joined along its first axis.
    pub fn add(&mut self, segments: impl Iterator<Item = Segment>, shape: &[usize]) -> Result<Tensor> {
        let (earlier, start) = (self.segments.len(), self.filled);
        self.segments.extend(segments);
        let mut sizes: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
        sizes[0] *= (self.segments.len() - earlier) as i64;
        self.filled += sizes.iter().product::<i64>() as usize;
        let strides: Vec<i64> = (1..=sizes.len()).map(|axis| sizes[axis..].iter().product()).collect();
        // Autograd is not to know that it is a view, as a step changes the whole.
        Ok(self.tensor.f_as_strided(sizes, strides, start as i64)?.data())
    }

    /// Each segment's part of its owner's `array`, in this layout.
    pub fn gather<W: Deref<Target = Weights>, T>(
        &self,
        array: Array,
        jobs: &[(Network<W>, T)],
    ) -> Result<Tensor> {
        let segments =
            self.segments.iter().map(|segment| (segment.owner.weights(jobs), segment.range.clone()));
        kept::gather(array, segments, self.tensor.device())
    }
}

pub(super) struct Stack {
    /// The hosts' come first.
    pub values: JoinedSegments,
    pub statistics: JoinedSegments,
    /// The parts of `values` that layers read, in order.
    pub tensors: Vec<Tensor>,
}

impl Stack {
    /// With room for these networks, and nothing laid out.
    pub fn new<W, T>(catalog: &Catalog, jobs: &[(Network<W>, T)], device: Device) -> Result<Self> {
        let flat = |length: fn(&Graph) -> usize| {
            JoinedSegments::new(jobs.iter().map(|(network, _)| catalog.total(network, length)).sum(), device)
        };
        Ok(Self {
            values: flat(Graph::parameters)?,
            statistics: flat(Graph::statistics)?,
            tensors: Vec::new(),
        })
    }

    /// Once all is laid out.
    pub fn fill<W: Deref<Target = Weights>, T>(&mut self, jobs: &[(Network<W>, T)]) -> Result<()> {
        for (flat, array) in [(&mut self.values, Array::Values), (&mut self.statistics, Array::Statistics)] {
            let numbers = flat.gather(array, jobs)?;
            flat.tensor.f_copy_(&numbers)?;
        }
        Ok(())
    }
}
