//! Where the numbers of a host or a seed lie on the card, and the optimiser's step on them.

use esper_base::Shape;
use esper_network::backend::optimizer::HiddenMatrix;
use esper_network::backend::{Optimizer, StepRule};
use esper_network::{Graph, Node, Weights};

use super::muon;
use super::pointwise::RUN;
use crate::op::{Op, Place, WARP, pad_to_row, word};
use crate::program::{Listing, Phase};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Module<'a> {
    pub graph: &'a Graph,
    /// BatchNorm's momentum, in a training batch.
    pub training: Option<f32>,
    /// Words of the state. The header starts with a seed's alpha.
    header: usize,
    values: usize,
    statistics: usize,
    learning: Option<Learning>,
    /// What its gradient and its step are multiplied by, if its parameters have rates of their own.
    masks: Option<[usize; 2]>,
}

#[derive(Debug, Clone, Copy)]
struct Learning {
    rule: StepRule,
    momentum: usize,
    variance: Option<usize>,
    /// A word of the results.
    gradient: usize,
}

impl<'a> Module<'a> {
    /// It learns if there is a `rule`.
    pub fn new(
        listing: &mut Listing,
        graph: &'a Graph,
        training: Option<f32>,
        rule: Option<StepRule>,
    ) -> Self {
        let length = graph.parameters();
        Self {
            graph,
            training,
            masks: None,
            header: listing.state(WARP),
            values: listing.state(length),
            statistics: listing.state(graph.statistics()),
            learning: rule.map(|rule| Learning {
                rule,
                momentum: listing.state(length),
                variance: match rule.optimizer {
                    Optimizer::Sgd => None,
                    Optimizer::AdamW | Optimizer::Muon => Some(listing.state(length)),
                },
                gradient: listing.results(length),
            }),
        }
    }

    /// Makes room for [`Module::write_masks`], straight after the rest of its state.
    pub fn add_masks(&mut self, listing: &mut Listing) {
        self.masks = Some([(); 2].map(|()| listing.state(self.graph.parameters())));
    }

    pub fn write_masks(&self, rates: &[f32], words: &mut Vec<f32>) {
        if self.masks.is_some() {
            words.extend(rates.iter().map(|&rate| f32::from(rate != 0.0)));
            pad_to_row(words);
            words.extend_from_slice(rates);
            pad_to_row(words);
        }
    }

    /// As it is evaluated.
    pub fn frozen(self) -> Self {
        Self { training: None, learning: None, ..self }
    }

    /// Its last gradient.
    pub fn read_gradient(&self, results: &[f32]) -> Vec<f32> {
        self.learning
            .map_or(&[][..], |learning| &results[learning.gradient..][..self.graph.parameters()])
            .to_vec()
    }

    pub fn header(&self) -> Place {
        Place::State(self.header)
    }

    /// Where a node's tensors start, from number `tensor` on.
    pub fn values(&self, node: &Node, tensor: usize) -> Place {
        Place::State(self.values + self.graph.tensor(node, tensor).range.start)
    }

    pub fn gradient(&self, node: &Node, tensor: usize) -> Option<Place> {
        Some(Place::Results(self.learning?.gradient + self.graph.tensor(node, tensor).range.start))
    }

    pub fn statistics(&self, node: &Node) -> Place {
        Place::State(self.statistics + node.statistics.start)
    }

    /// Adds its state. `noise` is its key for dropout.
    pub fn write(&self, weights: &Weights, alpha: f32, noise: u32, words: &mut Vec<f32>) {
        let (length, gate) = (self.graph.parameters(), weights.gate);
        let [steps, missed_steps, noise] = [weights.steps, gate.missed_steps, noise].map(f32::from_bits);
        let header = [alpha, steps, word(gate.start.unwrap_or(usize::MAX)), missed_steps, noise];
        let momentum = self.learning.map(|_| &weights.momentum[..length]);
        let variance =
            self.learning.and_then(|learning| learning.variance).map(|_| &weights.variance[..length]);
        for numbers in [&header, &weights.values[..length], &weights.statistics]
            .into_iter()
            .chain(momentum)
            .chain(variance)
        {
            words.extend_from_slice(numbers);
            pad_to_row(words);
        }
    }

    /// Takes back what this many `steps` changed, and returns the norms of the last gradient.
    pub fn read(&self, state: &[f32], results: &[f32], steps: usize, weights: &mut Weights) -> Vec<f32> {
        let Some(Learning { momentum, variance, gradient, .. }) = self.learning else { return Vec::new() };
        let length = self.graph.parameters();
        let take = |start: usize, target: &mut [f32]| target.copy_from_slice(&state[start..][..target.len()]);
        take(self.values, &mut weights.values[..length]);
        take(self.statistics, &mut weights.statistics);
        take(momentum, &mut weights.momentum[..length]);
        if let Some(variance) = variance {
            take(variance, &mut weights.variance[..length]);
        }
        weights.count_steps(steps as u32, length);
        self.graph.norms(&results[gradient..])
    }
}

/// Adds the ops that clip the gradients of these `modules` as one, and take their steps. The first may be the host.
pub(super) fn step(modules: &[Module], has_host: bool, listing: &mut Listing) {
    let rows = |module: &Module| module.graph.parameters().div_ceil(WARP);
    let warps = |module: &Module| module.learning.map_or(0, |_| rows(module).div_ceil(8).min(512));
    let pieces = modules.iter().map(warps).sum();
    let (all_squares, mut earlier) = (listing.results(pieces), 0);
    for (index, module) in modules.iter().enumerate().filter(|(_, module)| warps(module) > 0) {
        let Some(Learning { rule, momentum, variance, gradient }) = module.learning else { continue };
        let op = Op {
            warps: warps(module),
            count: rows(module),
            pieces,
            numbers: [rule.lr, rule.beta, rule.decay, rule.max_norm],
            ..Op::over(1, Shape::default())
        };
        let [gradient, own_squares, all_squares] =
            [gradient, all_squares + earlier, all_squares].map(Place::Results);
        let [values, momentum] = [module.values, momentum].map(Place::State);
        let variance = variance.map_or(Place::Absent, Place::State);
        if let Some([mask, _]) = module.masks {
            let shape = Shape { height: 1, width: rows(module), channels: 1 };
            let product = Op::over(1, shape).by_pieces(shape, RUN).with_number(1.0);
            listing.defer(
                Phase::Masks,
                product.call("multiply", &[gradient, gradient, Place::Absent, Place::State(mask)]),
            );
        }
        listing.defer(Phase::Norms, op.call("squares", &[gradient, own_squares]));
        let mut step = op.call("step", &[gradient, all_squares, module.header(), values, momentum, variance]);
        let matrices = rule.hidden_matrices(module.graph, has_host && index == 0);
        if !matrices.is_empty() {
            let nesterov = listing.results(module.graph.parameters());
            step.places.extend([Place::Constants(0), Place::Results(nesterov)]);
            step.constants.resize(module.graph.parameters(), 0.0);
            for HiddenMatrix { range, shape } in matrices {
                let mask = module.masks.map_or(Place::Absent, |[_, rates]| Place::State(rates + range.start));
                let places =
                    [Place::State(module.values + range.start), Place::Results(nesterov + range.start), mask];
                muon::step(listing, places, shape, rule.lr);
                step.constants[range].fill(1.0);
            }
        }
        if let Some([_, rates]) = module.masks {
            step.places.resize(8, Place::Absent);
            step.places.push(Place::State(rates));
        }
        listing.defer(Phase::Step, step);
        earlier += op.warps;
    }
}
