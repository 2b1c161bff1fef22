//! Roughly how long training takes, before it has been measured.

use crate::Graph;

/// The cost that one thread trains through in a second.
pub const NOMINAL_RATE: f64 = 4e10;
/// What each value between layers costs, in multiply-adds. Narrow networks mostly wait for memory.
const COST_OF_A_VALUE: usize = 120;
/// With this much nominal work for each layer of a training batch, a GPU is level with the CPU. Less cannot hide its launches.
const LAYER_SECONDS: f64 = 60e-6;

/// What training `graph` on an example takes on a CPU, in multiply-adds of its forward pass.
pub fn cost(graph: &Graph) -> f64 {
    (graph.multiply_adds() + COST_OF_A_VALUE * graph.activations()) as f64
}

/// Whether `threads` would train a batch of all these `hosts` before a GPU had launched it.
pub fn too_small_for_a_gpu(host: &Graph, batch: usize, hosts: usize, threads: usize) -> bool {
    let on_cpu = (hosts * batch) as f64 * cost(host) / NOMINAL_RATE / hosts.min(threads) as f64;
    on_cpu < LAYER_SECONDS * host.steps.len() as f64
}
