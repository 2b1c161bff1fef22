//! Which of a cohort's networks run as one.

use esper_base::Result;
use esper_network::{Envelope, Graph, Network, Portion};

/// When padding costs more than it saves.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The multiply-adds of one example that take as long as launching a layer.
    pub launch: f64,
    /// The values of one example that a cohort was planned to hold for each network.
    pub saved_values: f64,
}

pub(super) fn envelope<W, T>(jobs: &[(Network<W>, T)]) -> Result<Envelope> {
    Envelope::of_hosts(
        jobs.iter().map(|(network, _)| Portion { graph: network.graph.clone(), first_node: 0 }).collect(),
    )
}

/// Calls `work` on each set of `jobs` that should run as one, and leaves the jobs in their order.
pub(super) fn for_each_set<W, T>(
    jobs: &mut [(Network<W>, T)],
    limits: Limits,
    mut work: impl FnMut(&mut [(Network<W>, T)]) -> Result<()>,
) -> Result<()> {
    let frozen = |network: &Network<W>| network.graph.node(network.frozen_nodes).map(|node| node.origin);
    let (all, mut swaps) = (jobs.len(), Vec::new());
    for start in 0..all {
        let key =
            |&index: &usize| (frozen(&jobs[index].0), jobs[index].0.graph.multiply_adds(), jobs[index].0.env);
        let least = (start..all).min_by_key(key).unwrap_or(start);
        jobs.swap(start, least);
        swaps.push((start, least));
    }
    let mut sets = jobs.chunk_by_mut(|a, b| frozen(&a.0) == frozen(&b.0));
    let result = sets.try_for_each(|set| divide(set, all, limits, &mut work));
    swaps.into_iter().rev().for_each(|(a, b)| jobs.swap(a, b));
    result
}

/// Halves `jobs`, which are some of `all` and sorted by their work, until their envelope is within the limits.
fn divide<W, T>(
    jobs: &mut [(Network<W>, T)],
    all: usize,
    limits: Limits,
    work: &mut impl FnMut(&mut [(Network<W>, T)]) -> Result<()>,
) -> Result<()> {
    let (envelope, count) = (envelope(jobs)?, jobs.len() as f64);
    let wide = &envelope.whole.graph;
    let own =
        |measure: fn(&Graph) -> usize| jobs.iter().map(move |(network, _)| measure(&network.graph) as f64);
    let wasted = wide.multiply_adds() as f64 - own(Graph::multiply_adds).sum::<f64>() / count;
    let room = all as f64 * own(Graph::saved_values).fold(limits.saved_values, f64::max);
    let fits =
        wasted <= limits.launch * wide.nodes.len() as f64 && count * wide.saved_values() as f64 <= room;
    if fits || !envelope.is_padded() {
        return work(jobs);
    }
    let (smaller, larger) = jobs.split_at_mut(jobs.len() / 2);
    divide(smaller, all, limits, work).and_then(|()| divide(larger, all, limits, work))
}
