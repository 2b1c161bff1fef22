//! All of a cohort's weights in one tensor, laid out so that networks which share a layer can run it together.

use std::ops::{Deref, Range};

use esper_network::{Array, Graph, Network, Weights};
use tch::{Device, Kind, Tensor};

use super::kept;
use crate::error::Result;

/// Each tensor starts at a multiple of this many numbers. cuDNN's BatchNorm reads 16 bytes at a time, and any
/// other address ends the CUDA context.
const ALIGNMENT: usize = 4;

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
    /// The zeros after it.
    pub padding: usize,
}

impl Segment {
    pub fn padded_length(&self) -> usize {
        self.range.len() + self.padding
    }
}

/// Segments end to end.
pub(super) struct JoinedSegments {
    pub tensor: Tensor,
    pub segments: Vec<Segment>,
    filled: usize,
}

impl JoinedSegments {
    /// With room for `length` numbers in at most this many `tensors`.
    fn new(length: usize, tensors: usize, device: Device) -> Result<Self> {
        let tensor = Tensor::f_empty([(length + ALIGNMENT * tensors) as i64], (Kind::Float, device))?;
        Ok(Self { tensor, segments: Vec::new(), filled: 0 })
    }

    /// Adds some owners' `ranges` that each have this `shape`, and returns them joined along its first axis.
    pub fn add(&mut self, ranges: Vec<(Owner, Range<usize>)>, shape: &[usize]) -> Result<Tensor> {
        let (start, length) = (self.filled, ranges.len() * shape.iter().product::<usize>());
        let mut sizes: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
        sizes[0] *= ranges.len() as i64;
        self.filled += length.next_multiple_of(ALIGNMENT);
        self.segments.extend(ranges.into_iter().map(|(owner, range)| Segment { owner, range, padding: 0 }));
        if let Some(last) = self.segments.last_mut() {
            last.padding = self.filled - start - length;
        }
        let strides: Vec<i64> = (1..=sizes.len()).map(|axis| sizes[axis..].iter().product()).collect();
        // Autograd is not to know that it is a view, as a step changes the whole.
        let view = self.tensor.f_as_strided(sizes, strides, start as i64)?.data();
        debug_assert!(view.data_ptr().addr().is_multiple_of(16), "cuDNN could not read this tensor");
        Ok(view)
    }

    /// Each segment's part of its owner's `array`, in this layout.
    pub fn gather<W: Deref<Target = Weights>, T>(
        &self,
        array: Array,
        jobs: &[(Network<W>, T)],
    ) -> Result<Tensor> {
        let segments =
            self.segments.iter().map(|own| (own.owner.weights(jobs), own.range.clone(), own.padding));
        kept::gather(array, segments, self.tensor.device())
    }
}

pub(super) struct Stack {
    /// The hosts' come first.
    pub values: JoinedSegments,
    pub statistics: JoinedSegments,
    /// The parts of `values` that layers read, in order.
    pub tensors: Vec<Tensor>,
    /// One of each length that padding can have.
    zeros: Vec<Tensor>,
}

impl Stack {
    /// With room for these networks, and nothing laid out.
    pub fn new<W, T>(jobs: &[(Network<W>, T)], device: Device) -> Result<Self> {
        let total =
            |measure: fn(&Graph) -> usize| jobs.iter().map(|(network, _)| network.total(measure)).sum();
        let flat = |length| JoinedSegments::new(total(length), total(|graph| graph.tensors.len()), device);
        Ok(Self {
            values: flat(Graph::parameters)?,
            statistics: flat(Graph::statistics)?,
            tensors: Vec::new(),
            zeros: Tensor::f_zeros([6], (Kind::Float, device))?.f_split_with_sizes([1, 2, 3], 0)?,
        })
    }

    /// The `gradients` of its tensors, in the layout of its values.
    pub fn joined(&self, gradients: &[Tensor]) -> Result<Tensor> {
        let padded = gradients.iter().flat_map(|gradient| {
            let padding = gradient.numel().next_multiple_of(ALIGNMENT) - gradient.numel();
            [gradient].into_iter().chain(self.zeros[..padding].last())
        });
        Ok(Tensor::f_flatten_dense_tensors(&padded.collect::<Vec<_>>())?)
    }

    /// Once all is laid out.
    pub fn fill<W: Deref<Target = Weights>, T>(&mut self, jobs: &[(Network<W>, T)]) -> Result<()> {
        for (flat, array) in [(&mut self.values, Array::Values), (&mut self.statistics, Array::Statistics)] {
            let numbers = flat.gather(array, jobs)?;
            flat.tensor = flat.tensor.f_narrow(0, 0, flat.filled as i64)?;
            flat.tensor.f_copy_(&numbers)?;
        }
        Ok(())
    }
}
