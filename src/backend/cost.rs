//! Roughly how long training takes, before it has been measured.

use crate::network::Graph;

/// The cost that one thread trains through in a second.
pub(crate) const NOMINAL_RATE: f64 = 4e10;
/// What each value between layers costs, in multiply-adds. Narrow networks mostly wait for memory.
const COST_OF_A_VALUE: usize = 120;

/// What training `graph` on an example takes on a CPU, in multiply-adds of its forward pass.
pub(crate) fn cost(graph: &Graph) -> f64 {
    (graph.multiply_adds() + COST_OF_A_VALUE * graph.activations()) as f64
}
