//! The policy's forward pass for one step of many episodes.

use super::Policy;
use super::layers::relu;
use super::network::PolicyNetwork;

/// A copy of a policy's parameters, and the memory of each episode.
pub(super) struct Player {
    network: PolicyNetwork,
    /// What each op adds to the critic's first layer.
    op_columns: Vec<Vec<f32>>,
    /// The LSTM's states, each [episodes, width].
    hidden: Vec<f32>,
    cells: Vec<f32>,
}

impl Player {
    pub fn new(policy: &Policy, episodes: usize) -> Self {
        let (spec, weight) = (&policy.spec, policy.layout.places().swap_remove(policy.layout.critic));
        let rows = || policy.values[weight.clone()].chunks_exact(spec.width + spec.ops());
        Self {
            network: PolicyNetwork::new(policy),
            op_columns: (0..spec.ops()).map(|op| rows().map(|row| row[spec.width + op]).collect()).collect(),
            hidden: vec![0.0; episodes * spec.width],
            cells: vec![0.0; episodes * spec.width],
        }
    }

    /// One step of every episode: the states, [episodes, width].
    pub fn step(&mut self, observations: &[f32], tokens: &[i64]) -> Vec<f32> {
        let (network, episodes) = (&self.network, self.cells.len() / self.network.width);
        let tokens = (0..episodes)
            .map(|episode| &tokens[episode * tokens.len() / episodes..][..tokens.len() / episodes]);
        let inputs = network.inputs(observations.chunks_exact(observations.len() / episodes).zip(tokens));
        let encoded = relu(network.encoder_norm.apply(&network.encoder.apply(&inputs)));
        network.lstm.step(&encoded, &mut self.hidden, &mut self.cells);
        network.lstm_norm.apply(&self.hidden)
    }

    /// [rows, choices], unmasked. Each row is an episode and its action, of which only earlier heads count.
    pub fn logits<'a>(
        &self,
        head: usize,
        states: &[f32],
        rows: impl Iterator<Item = (usize, &'a [u8])> + Clone,
    ) -> Vec<f32> {
        self.network.logits(head, states, rows).output
    }

    /// Q(s, op) of every op: [episodes, ops]. The state's part of the first layer is computed once.
    pub fn values(&self, states: &[f32]) -> Vec<f32> {
        let (layers, mut hidden) = (&self.network.critic.0, Vec::new());
        let inputs =
            self.network.critic_inputs(states, (0..states.len() / self.network.width).map(|row| (row, None)));
        for of_state in layers[0].apply(&inputs).chunks_exact(self.op_columns[0].len()) {
            for column in &self.op_columns {
                hidden.extend(of_state.iter().zip(column).map(|(state, op)| state + op));
            }
        }
        layers[1].apply(&relu(hidden))
    }
}
