//! All of a cohort's weights in one tensor, laid out so that networks which share a layer can run it together.

use std::ops::{Deref, Range};

use esper_network::{Array, Envelope, Network, Node, Weights};
use tch::{Device, Kind, Tensor};

use super::kept;
use super::padded::Padded;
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

/// One network's part of a tensor that layers read.
pub(super) struct Share<P> {
    pub owner: Owner,
    pub range: Range<usize>,
    /// Where each of its numbers goes in that part, and the factor there. Only padding reads this.
    pub places: P,
}

/// Segments end to end.
pub(super) struct JoinedSegments {
    pub tensor: Tensor,
    pub segments: Vec<Segment>,
    /// Where networks differ in shape, what layers read in place of `tensor`.
    padded: Option<Padded>,
    /// Of the tensor that layers read.
    filled: usize,
}

impl JoinedSegments {
    /// With room for layers to read `length` numbers in at most this many `tensors`.
    fn new(length: usize, tensors: usize, is_padded: bool, device: Device) -> Result<Self> {
        let tensor = Tensor::f_empty([(length + ALIGNMENT * tensors) as i64], (Kind::Float, device))?;
        let padded = is_padded.then(|| Padded::new(tensor.shallow_clone()));
        Ok(Self { tensor, segments: Vec::new(), padded, filled: 0 })
    }

    /// Adds a part of this `shape` for each network, and returns those joined along its first axis.
    pub fn add(
        &mut self,
        shares: impl Iterator<Item = Option<Share<impl Iterator<Item = (usize, f32)>>>>,
        shape: &[usize],
    ) -> Result<Tensor> {
        let (start, each, mut networks) = (self.filled, shape.iter().product::<usize>(), 0);
        for share in shares {
            if let Some(Share { owner, range, places }) = share {
                self.segments.push(Segment { owner, range, padding: 0 });
                if let Some(padded) = &mut self.padded {
                    padded.extend(start + networks * each, places);
                }
            }
            networks += 1;
        }
        self.filled += (networks * each).next_multiple_of(ALIGNMENT);
        if let Some(last) = self.segments.last_mut().filter(|_| self.padded.is_none()) {
            last.padding = self.filled - start - networks * each;
        }
        let mut sizes: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
        sizes[0] *= networks as i64;
        let strides: Vec<i64> = (1..=sizes.len()).map(|axis| sizes[axis..].iter().product()).collect();
        // Autograd is not to know that it is a view, as a step changes the whole.
        let view = self.tensor.f_as_strided(sizes, strides, start as i64)?.data();
        debug_assert!(view.data_ptr().addr().is_multiple_of(16), "cuDNN could not read this tensor");
        Ok(view)
    }

    /// Once all is laid out.
    fn fill(&mut self, numbers: Tensor) -> Result<()> {
        let Some(padded) = &mut self.padded else {
            self.tensor = self.tensor.f_narrow(0, 0, self.filled as i64)?;
            return Ok(self.tensor.f_copy_(&numbers)?);
        };
        self.tensor = numbers;
        padded.upload(self.filled)?;
        padded.spread(&self.tensor)
    }

    /// Lets layers read what `tensor` holds now.
    pub fn publish(&self) -> Result<()> {
        self.padded.iter().try_for_each(|padded| padded.spread(&self.tensor))
    }

    /// What layers have made of it.
    pub fn updated(&self) -> Result<Tensor> {
        self.padded.as_ref().map_or(Ok(self.tensor.shallow_clone()), Padded::numbers)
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
    /// With room for these `envelopes`, of which the hosts' is first, and nothing laid out.
    pub fn new(envelopes: &[&Envelope], device: Device) -> Result<Self> {
        let total = |measure: fn(&Node) -> usize| {
            let of = |own: &&Envelope| {
                own.members()
                    * own.whole.graph.nodes[own.whole.first_node..].iter().map(measure).sum::<usize>()
            };
            envelopes.iter().map(of).sum()
        };
        let (tensors, is_padded) = (total(|node| node.tensors.len()), envelopes[0].is_padded());
        let flat = |length| JoinedSegments::new(total(length), tensors, is_padded, device);
        Ok(Self {
            values: flat(|node| node.parameters.len())?,
            statistics: flat(|node| node.statistics.len())?,
            tensors: Vec::new(),
            zeros: Tensor::f_zeros([6], (Kind::Float, device))?.f_split_with_sizes([1, 2, 3], 0)?,
        })
    }

    pub fn is_padded(&self) -> bool {
        self.values.padded.is_some()
    }

    /// The `gradients` of its tensors, in the layout of its values.
    pub fn joined(&self, gradients: &[Tensor]) -> Result<Tensor> {
        let padded = gradients.iter().flat_map(|gradient| {
            let padding = gradient.numel().next_multiple_of(ALIGNMENT) - gradient.numel();
            [gradient].into_iter().chain(self.zeros[..padding].last())
        });
        let joined = Tensor::f_flatten_dense_tensors(&padded.collect::<Vec<_>>())?;
        match &self.values.padded {
            Some(padded) => padded.gradient(&joined),
            None => Ok(joined),
        }
    }

    /// Once all is laid out.
    pub fn fill<W: Deref<Target = Weights>, T>(&mut self, jobs: &[(Network<W>, T)]) -> Result<()> {
        for (flat, array) in [(&mut self.values, Array::Values), (&mut self.statistics, Array::Statistics)] {
            flat.fill(flat.gather(array, jobs)?)?;
        }
        Ok(())
    }
}
