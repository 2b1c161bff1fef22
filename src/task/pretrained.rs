//! Keeping what an imported host has learnt.

use esper_base::Result;
use esper_base::random::{Key, Purpose};
use esper_kernels::Moments;
use esper_network::exchange::RESTORED_NORM;
use esper_network::{Graph, Init, Layer, NORM_EPSILON, Node, Weights};

use super::Task;

/// Norms that knew their data give features of about this variance or more. With less, the signal has died on the way.
const LEAST_VARIANCE: f64 = 3e-3;

/// The fewest and the most examples that norms are fitted on, and the multiply-adds that more than the fewest may cost.
/// The sample's error shows in the loss once the statistics follow the batches.
const FITTING_EXAMPLES: (usize, usize) = (512, 4_096);
const FITTING_COST: usize = 20_000_000_000;

fn starting_weights(host: &Graph) -> Weights {
    Weights::new(host, Key::default().stream(Purpose::HostWeights))
}

/// Whether at least half of the `host`'s convolutions have moved from where libraries start them: within PyTorch's
/// bound, or with every bias 0.
pub(super) fn is_trained(host: &Graph) -> bool {
    let weights = starting_weights(host).values;
    let tensor = |node: &Node, index: usize| {
        Some(&weights[host.tensors[node.tensors.clone()].get(index)?.range.clone()])
    };
    let has_moved = |node: &Node| {
        let filters = tensor(node, 0).filter(|_| matches!(node.layer, Layer::Conv { .. }))?;
        let norm = host.batch_norms().find(|norm| norm.tensors.start == node.tensors.end);
        let bound = 1.001 / ((filters.len() / node.shape.channels) as f32).sqrt();
        let has_biases =
            tensor(norm.unwrap_or(node), 1).is_none_or(|biases| biases.iter().any(|&bias| bias != 0.0));
        Some(has_biases && filters.iter().any(|weight| weight.abs() > bound))
    };
    let layers: Vec<bool> = host.nodes.iter().filter_map(has_moved).collect();
    2 * layers.iter().filter(|&&has_moved| has_moved).count() >= layers.len()
}

fn variance([mean, square]: Moments) -> f64 {
    (square - mean * mean).max(0.0)
}

/// The task's host, with each restored norm's statistics those of the training data, and a scale and a shift that undo
/// them. So it computes the same, in training too. `None` where the norms are best as they are: a host that has not
/// been trained needs them to lift its signal, as its own did.
pub(super) fn with_fitted_norms(task: &Task) -> Result<Option<Graph>> {
    let (given, is_restored) = (&task.catalog.host, |node: &Node| node.name.starts_with(RESTORED_NORM));
    if !given.batch_norms().any(is_restored) || !is_trained(given) {
        return Ok(None);
    }
    let (mut host, weights, mut variances) = (Graph::clone(given), starting_weights(given), Vec::new());
    let examples = (FITTING_COST / given.multiply_adds()).clamp(FITTING_EXAMPLES.0, FITTING_EXAMPLES.1);
    let norms = host.nodes.iter_mut().filter(|node| !node.statistics.is_empty());
    for (norm, moments) in
        norms.zip(task.trainer.norm_inputs(&weights, examples)?).filter(|(node, _)| is_restored(node))
    {
        let each = |figure: fn(Moments) -> f64| moments.iter().map(move |&own| figure(own) as f32);
        let [scale, shift] = [0, 1].map(|index| norm.tensors.start + index);
        let biases = &weights.values[host.tensors[shift].range.clone()];
        host.tensors[scale].init =
            Init::Given(each(variance).map(|own| (own + NORM_EPSILON).sqrt()).collect());
        host.tensors[shift].init =
            Init::Given(each(|own| own[0]).zip(biases).map(|(mean, bias)| mean + bias).collect());
        norm.given_statistics = Some(each(|own| own[0]).chain(each(variance)).collect());
        variances.push(moments.iter().copied().map(variance).sum::<f64>() / moments.len() as f64);
    }
    variances.sort_by(f64::total_cmp);
    Ok((variances[variances.len() / 2] >= LEAST_VARIANCE).then_some(host))
}
