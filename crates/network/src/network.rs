//! A host and its branches, as a back end runs them.

use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Graph, SeedKey, Weights};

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
    /// By parameter of the host, whether its gradient counts as 0. Empty if none does.
    pub frozen: Arc<[bool]>,
    /// In slot order.
    pub seeds: SmallVec<[Graft<W>; 4]>,
}

impl<W> Network<W> {
    /// With no branch.
    pub fn alone(env: usize, graph: Arc<Graph>, host: W) -> Self {
        Self { env, graph, host, frozen: Arc::default(), seeds: SmallVec::new() }
    }

    /// The host's, and then each seed's.
    pub fn graphs(&self) -> impl Iterator<Item = &Graph> {
        [&*self.graph].into_iter().chain(self.seeds.iter().map(|seed| &*seed.graph))
    }

    /// `measure` of the host, plus that of each seed.
    pub fn total(&self, measure: impl Fn(&Graph) -> usize) -> usize {
        self.graphs().map(measure).sum()
    }

    /// With other weights for the `host`, and for each of its `seeds`.
    pub fn with<V>(&self, host: V, seeds: impl Iterator<Item = V>) -> Network<V> {
        let graft = |(seed, weights): (&Graft<W>, V)| {
            let Graft { key, role, alpha, .. } = *seed;
            Graft { key, graph: seed.graph.clone(), bare: seed.bare.clone(), role, alpha, weights }
        };
        let seeds = self.seeds.iter().zip(seeds).map(graft).collect();
        Network { seeds, frozen: self.frozen.clone(), ..Network::alone(self.env, self.graph.clone(), host) }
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
