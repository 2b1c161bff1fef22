//! The policy's forward pass for one step of many episodes.

use super::body::{Acting, Reading};
use super::layers::relu;
use super::network::PolicyNetwork;
use super::{Observed, Policy};

/// A copy of a policy's parameters, and the memory of each episode.
pub(super) struct Player {
    network: PolicyNetwork,
    /// What each op adds to the critic's first layer.
    op_columns: Vec<Vec<f32>>,
    /// The LSTM's states, each [episodes, width].
    hidden: Vec<f32>,
    cells: Vec<f32>,
}

/// What a player makes of one step.
pub(super) struct Turn<'a> {
    player: &'a Player,
    reading: Box<dyn Reading + 'a>,
    /// [rows, width]
    states: Vec<f32>,
}

impl Player {
    pub fn new(policy: &Policy, episodes: usize) -> Self {
        let (spec, weight) = (&policy.spec, &policy.layout.entries.0[policy.layout.critic[0]].place);
        let rows = || policy.values[weight.clone()].chunks_exact(spec.width + spec.ops());
        Self {
            network: PolicyNetwork::new(policy),
            op_columns: (0..spec.ops()).map(|op| rows().map(|row| row[spec.width + op]).collect()).collect(),
            hidden: vec![0.0; episodes * spec.width],
            cells: vec![0.0; episodes * spec.width],
        }
    }

    /// One step of each of some `episodes`, which are the turn's rows.
    pub fn step(&mut self, episodes: &[usize], observed: &[Observed]) -> Turn<'_> {
        let network = &self.network;
        let reading = network.body.read(observed);
        let encoded = relu(network.encoder_norm.apply(&network.encoder.apply(reading.inputs())));
        let spans = || episodes.iter().map(|episode| episode * network.width..(episode + 1) * network.width);
        let [mut hidden, mut cells] =
            [&self.hidden, &self.cells].map(|all| Vec::from_iter(spans().map(|span| &all[span])).concat());
        network.lstm.step(&encoded, &mut hidden, &mut cells);
        for (all, own) in [(&mut self.hidden, &hidden), (&mut self.cells, &cells)] {
            spans()
                .zip(own.chunks_exact(network.width))
                .for_each(|(span, row)| all[span].copy_from_slice(row));
        }
        Turn { player: self, reading, states: network.lstm_norm.apply(&hidden) }
    }
}

impl Turn<'_> {
    /// [rows, choices], unmasked.
    pub fn logits(&mut self, head: usize, rows: &[Acting]) -> Vec<f32> {
        self.reading.logits(head, &self.states, rows)
    }

    /// Q(s, op) of every op: [episodes, ops]. The state's part of the first layer is computed once.
    pub fn values(&self) -> Vec<f32> {
        let (Player { network, op_columns, .. }, mut hidden) = (self.player, Vec::new());
        let inputs = network
            .critic_inputs(&self.states, (0..self.states.len() / network.width).map(|row| (row, None)));
        for of_state in network.critic.0[0].apply(&inputs).chunks_exact(op_columns[0].len()) {
            for column in op_columns {
                hidden.extend(of_state.iter().zip(column).map(|(state, op)| state + op));
            }
        }
        network.critic.0[1].apply(&relu(hidden))
    }
}
