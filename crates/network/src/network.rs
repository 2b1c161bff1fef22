//! A host and its branches, as a back end runs them.

use std::ops::{Deref, Range};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Graph, Layer, Node, SeedKey, Size, Weights};

/// How a seed takes part in training.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It learns from the host's gradient, and leaves the host untouched.
    Isolated,
    /// It is in the network and learns.
    Blended,
    /// It is in the network and passes gradients on, but does not change.
    Frozen,
}

/// A branch at work in a network. `W` is its [`Weights`], or a reference to them.
#[derive(Debug, Clone)]
pub struct Graft<W> {
    /// An isolated seed runs its bare blueprint, which is the graph for Add.
    pub key: SeedKey,
    pub graph: Arc<Graph>,
    /// The graph for Add, whose nodes come first in that of every blend.
    pub bare: Arc<Graph>,
    pub role: Role,
    pub alpha: f32,
    pub weights: W,
}

/// One environment's host and branches.
#[derive(Debug, Clone)]
pub struct Network<W> {
    /// Decides the cohort.
    pub env: usize,
    /// The host's.
    pub graph: Arc<Graph>,
    pub host: W,
    /// By parameter of the host, what its step is multiplied by. At 0, its gradient counts as 0. Empty if all are 1.
    pub rates: Arc<[f32]>,
    /// The host's first nodes, which run as in evaluation and need no gradient. Their rates are 0.
    pub frozen_nodes: usize,
    /// In slot order.
    pub seeds: SmallVec<[Graft<W>; 4]>,
}

impl<W> Network<W> {
    /// With no branch.
    pub fn alone(env: usize, graph: Arc<Graph>, host: W) -> Self {
        Self { env, graph, host, rates: Arc::default(), frozen_nodes: 0, seeds: SmallVec::new() }
    }

    /// The host's, and then each seed's.
    pub fn graphs(&self) -> impl Iterator<Item = &Graph> {
        [&*self.graph].into_iter().chain(self.seeds.iter().map(|seed| &*seed.graph))
    }

    /// `measure` of the host, plus that of each seed.
    pub fn total(&self, measure: impl Fn(&Graph) -> usize) -> usize {
        self.graphs().map(measure).sum()
    }

    /// With its branches.
    pub fn size(&self) -> Size {
        let in_slot = |slot| {
            let here = self.seeds.iter().filter(|seed| seed.key.slot == slot);
            here.map(|Graft { graph, .. }| graph.branch_peak(&|value| graph.shape(value))).collect()
        };
        let alive = self.graph.host_activations(&|value| self.graph.shape(value), &in_slot);
        Size {
            parameters: self.total(Graph::parameters),
            multiply_adds: self.total(Graph::multiply_adds),
            activations: alive.into_iter().fold(0, usize::max),
        }
    }

    /// With other weights for the `host`, and for each of its `seeds`.
    pub fn with<V>(&self, host: V, seeds: impl Iterator<Item = V>) -> Network<V> {
        let graft = |(seed, weights): (&Graft<W>, V)| {
            let Graft { key, role, alpha, .. } = *seed;
            Graft { key, graph: seed.graph.clone(), bare: seed.bare.clone(), role, alpha, weights }
        };
        let seeds = self.seeds.iter().zip(seeds).map(graft).collect();
        let Self { env, frozen_nodes, .. } = *self;
        Network { env, graph: self.graph.clone(), host, rates: self.rates.clone(), frozen_nodes, seeds }
    }

    /// Multiplies each parameter's rate by its factor.
    pub fn scale_rates(&mut self, factors: Vec<f32>) {
        let rates = self.rates.iter().chain(std::iter::repeat(&1.0));
        self.rates = factors.into_iter().zip(rates).map(|(factor, rate)| factor * rate).collect();
    }

    /// Whether none of these `parameters` of the host moves.
    pub fn is_frozen(&self, parameters: Range<usize>) -> bool {
        self.rates.get(parameters).is_some_and(|rates| rates.iter().all(|&rate| rate == 0.0))
    }

    /// Takes as its [`Network::frozen_nodes`] the most that hold no slot, learn nothing, and pass on a single value.
    pub fn freeze_first_nodes(&mut self) {
        let Graph { nodes, cpu_steps, .. } = &*self.graph;
        let learns = |node: &Node| {
            matches!(node.layer, Layer::Slot { .. }) || !self.is_frozen(node.parameters.clone())
        };
        // A back end needs a gradient of something, so the last layer that has parameters stays out.
        let last = nodes.iter().rposition(|node| !node.parameters.is_empty()).unwrap_or(0);
        let most = nodes.iter().position(learns).unwrap_or(last).min(last);
        let is_alone =
            |&value: &usize| nodes[value..].iter().flat_map(|node| &node.inputs).all(|&read| read >= value);
        let ends = cpu_steps.iter().map(|step| step.output);
        self.frozen_nodes = ends.filter(|&end| end <= most).rfind(is_alone).unwrap_or(0);
    }

    /// The parameters of the [`Network::frozen_nodes`].
    pub fn frozen_parameters(&self) -> usize {
        self.graph.nodes[..self.frozen_nodes].iter().map(|node| node.parameters.len()).sum()
    }

    pub fn map<'a, V>(&'a self, other: impl Fn(&'a W) -> V) -> Network<V> {
        self.with(other(&self.host), self.seeds.iter().map(|seed| other(&seed.weights)))
    }

    /// The host's, and then each seed's.
    pub fn weights_mut(&mut self) -> impl Iterator<Item = &mut W> {
        [&mut self.host].into_iter().chain(self.seeds.iter_mut().map(|seed| &mut seed.weights))
    }
}

impl Network<Weights> {
    pub fn borrowed(&self) -> Network<&Weights> {
        self.map(|weights| weights)
    }

    pub fn lent(&mut self) -> Network<&mut Weights> {
        self.map(|_| ()).with(&mut self.host, self.seeds.iter_mut().map(|seed| &mut seed.weights))
    }
}

impl<W: Deref<Target = Weights>> Network<W> {
    /// Some `numbers` of the host, and then of each seed.
    pub fn parts(&self, numbers: fn(&Weights) -> &[f32]) -> Vec<&[f32]> {
        let all = [&self.host].into_iter().chain(self.seeds.iter().map(|seed| &seed.weights));
        all.map(|weights| numbers(weights)).collect()
    }
}
