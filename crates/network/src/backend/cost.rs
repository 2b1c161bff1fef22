//! Roughly how long training takes, before it has been measured.

use crate::Graph;

/// The cost that one thread trains through in a second.
pub const NOMINAL_RATE: f64 = 4e10;
/// What each value between layers costs, in multiply-adds. Narrow networks mostly wait for memory.
const COST_OF_A_VALUE: usize = 30;
/// With this much work for each layer of a training batch, a GPU is level with a thread. Less cannot hide its launches.
const LAYER_WORK: f64 = 2.4e6;
/// That was measured with a value counting for this many multiply-adds.
const WORK_OF_A_VALUE: usize = 120;

/// What training `graph` on an example takes on a CPU, in multiply-adds of its forward pass.
pub fn cost(graph: &Graph) -> f64 {
    (graph.multiply_adds() + COST_OF_A_VALUE * graph.cpu_saved_values()) as f64
}

/// Whether `threads` would train a batch of all these `hosts` before a GPU had launched it.
pub fn too_small_for_a_gpu(host: &Graph, batch: usize, hosts: usize, threads: usize) -> bool {
    let work = (host.multiply_adds() + WORK_OF_A_VALUE * host.saved_values()) as f64;
    (hosts * batch) as f64 * work / (hosts.min(threads) as f64) < LAYER_WORK * host.steps.len() as f64
}
