//! Counting the multiply-adds that the kernels take, for benchmarks.

use std::cell::Cell;
use std::convert::Infallible;

use esper_kernels::conv::{self, Geometry};
use esper_kernels::depthwise;

use crate::backend::Pass;
use crate::backend::counterfactual::{Stepwise, run_passes};
use crate::{Graph, Layer, Network, Role, Step};

/// On one example: those that are executed, and those that define the same work.
pub type Count = [usize; 2];

fn sum(counts: impl IntoIterator<Item = Count>) -> Count {
    counts.into_iter().fold([0; 2], |sum, own| [sum[0] + own[0], sum[1] + own[1]])
}

/// `passes` says which run: forward, to the input's gradient, and to the weights'.
fn of_step(graph: &Graph, step: &Step, passes: [bool; 3]) -> Count {
    let node = &graph.nodes[step.node];
    let executed = match node.layer {
        Layer::Conv { window, groups, .. } => {
            let [input, output] = [graph.shape(node.inputs[0]), node.shape]
                .map(|shape| shape.with_channels(shape.channels / groups));
            let is_depthwise = graph.is_depthwise(node) && output.channels == 1;
            let of_group = if is_depthwise { depthwise::products } else { conv::products };
            of_group(Geometry { input, output, window }).map(|each| groups * each)
        }
        _ => [node.multiply_adds; 3],
    };
    sum(executed.into_iter().zip(passes).filter(|&(_, runs)| runs).map(|(own, _)| [own, node.multiply_adds]))
}

/// Of a training step.
pub fn in_training<W>(network: &Network<W>) -> Count {
    let roles = [Role::Isolated].into_iter().chain(network.seeds.iter().map(|seed| seed.role));
    sum(network.graphs().zip(roles).flat_map(|(graph, role)| {
        graph.steps.iter().map(move |step| {
            of_step(graph, step, [true, role != Role::Isolated || step.inputs_learn[0], role != Role::Frozen])
        })
    }))
}

/// Of some counterfactual `passes`, which share the layers that they can.
pub fn in_passes<W>(network: &Network<W>, passes: &[Pass]) -> Count {
    let counter = Counter { network, count: Cell::default() };
    let Ok(()) = run_passes(&counter, &(), passes, &mut |_, ()| Ok(()));
    counter.count.get()
}

struct Counter<'a, W> {
    network: &'a Network<W>,
    count: Cell<Count>,
}

impl<W> Counter<'_, W> {
    fn add(&self, graph: &Graph, step: &Step) {
        self.count.set(sum([self.count.get(), of_step(graph, step, [true, false, false])]));
    }
}

impl<W> Stepwise for Counter<'_, W> {
    type Features = ();
    type Error = Infallible;

    fn host(&self) -> &Graph {
        &self.network.graph
    }

    fn step(&self, step: &Step, _: [&(); 2]) -> Result<(), Infallible> {
        self.add(self.host(), step);
        Ok(())
    }

    fn blend(&self, slot: usize, (): &()) -> Result<Option<()>, Infallible> {
        let seed = self.network.seeds.iter().find(|seed| seed.key.slot == slot);
        Ok(seed.map(|seed| seed.graph.steps.iter().for_each(|step| self.add(&seed.graph, step))))
    }
}
