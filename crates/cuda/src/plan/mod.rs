//! A host and its seeds, turned into a program. Networks with the same graphs in the same roles share one.

mod conv;
mod layers;
mod module;
mod muon;
mod norms;
mod pointwise;
mod tape;

use std::cell::RefCell;
use std::ops::Range;

use esper_base::{Error, Result};
use esper_network::backend::counterfactual::{Stepwise, run_passes};
use esper_network::backend::{Pass, StepRule, probe};
use esper_network::{Graft, Graph, Network, Role, Step};

use self::module::Module;
use self::pointwise::Factor;
use self::tape::{Tape, Value};
use crate::batches::Batches;
use crate::op::{Op, Place, WARP};
use crate::program::{Listing, Program};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Goal {
    /// The outputs are as for one pass.
    Train(StepRule),
    /// For each pass, pairs of a summed loss and a count of right answers.
    Evaluate,
    /// For each slot, [pieces][channels] counts of values that are not 0.
    Probe,
    /// The logits of one batch, as rows.
    Logits,
    /// Likewise the input of each of the host's BatchNorms.
    NormInputs,
}

/// All that tells two networks' programs apart.
pub(crate) struct Structure {
    pub network: Network<()>,
    pub passes: Vec<Pass>,
}

impl PartialEq for Structure {
    fn eq(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.network, &other.network);
        let roles = |seed: &Graft<()>| (seed.key, seed.role);
        own.seeds.iter().map(roles).eq(theirs.seeds.iter().map(roles))
            && (&self.passes, own.rates.is_empty(), own.frozen_nodes)
                == (&other.passes, theirs.rates.is_empty(), theirs.frozen_nodes)
            && own.graphs().zip(theirs.graphs()).all(|(own, theirs)| own.is_like(theirs))
    }
}

pub(crate) struct Plan<'a> {
    /// The host, and then each seed.
    pub modules: Vec<Module<'a>>,
    pub program: Program,
    /// Parts of the results, as the goal says.
    pub outputs: Vec<Range<usize>>,
}

impl<'a> Plan<'a> {
    pub fn new(
        Structure { network, passes }: &'a Structure,
        goal: Goal,
        batches: &Batches,
        tf32: bool,
    ) -> Result<Self> {
        let rule = if let Goal::Train(rule) = goal { Some(rule) } else { None };
        let mut listing = Listing::default();
        let mut modules =
            vec![Module::new(&mut listing, &network.graph, rule.map(|rule| rule.norm_momentum), rule)];
        if !network.rates.is_empty() {
            modules[0].add_masks(&mut listing);
        }
        modules.extend(network.seeds.iter().map(|&Graft { ref graph, role, .. }| {
            let learning = rule.filter(|_| role != Role::Frozen).map(StepRule::for_seeds);
            Module::new(&mut listing, graph, rule.map(|rule| rule.norm_momentum_for(role)), learning)
        }));
        let tape = RefCell::new(Tape::new(listing, batches.blocks(), tf32));
        let planner =
            Planner { seeds: &network.seeds, frozen_nodes: network.frozen_nodes, modules: &modules, tape };
        let outputs = planner.outputs(goal, passes, batches)?;
        let mut tape = planner.tape.into_inner();
        tape.unwind();
        let clipped_together = if rule.is_some_and(|rule| rule.seeds_as_host) { modules.len() } else { 1 };
        for (index, together) in modules.chunks(clipped_together).enumerate() {
            module::step(together, index == 0, &mut tape.listing);
        }
        Ok(Self { modules, program: tape.listing.finish()?, outputs })
    }
}

struct Planner<'a> {
    seeds: &'a [Graft<()>],
    frozen_nodes: usize,
    modules: &'a [Module<'a>],
    tape: RefCell<Tape>,
}

impl Planner<'_> {
    fn outputs(&self, goal: Goal, passes: &[Pass], batches: &Batches) -> Result<Vec<Range<usize>>> {
        let inputs = Value::constant(batches.inputs(), batches.data.shape);
        if let Goal::Probe = goal {
            return probe::at_slots(self, &inputs, &|features| {
                let tape = &mut *self.tape.borrow_mut();
                let op = Op { mode: 1, ..tape.in_pieces(features.shape) };
                Ok(output(tape, op.warps, |counts| op.call("channel_sums", &[features.place, counts])))
            });
        }
        if let Goal::NormInputs = goal {
            return probe::at_norms(self, &inputs, &|&features| {
                Ok(copied(&mut self.tape.borrow_mut(), features))
            });
        }
        let mut outputs = vec![0..0; passes.len()];
        run_passes(self, &inputs, passes, &mut |index, &logits| {
            let tape = &mut *self.tape.borrow_mut();
            outputs[index] = if let Goal::Logits = goal {
                copied(tape, logits)
            } else {
                let op = Op { warps: tape.blocks * logits.shape.pixels(), ..tape.op(logits.shape) };
                let gradient = if logits.learns() { tape.buffer(logits.shape.len()) } else { Place::Absent };
                let targets = if batches.targets.is_empty() { Place::Absent } else { Place::Constants(0) };
                let score = |sums| Op {
                    constants: batches.targets.to_vec(),
                    ..op.call("cross_entropy", &[logits.place, batches.labels(), sums, gradient, targets])
                };
                let sums = output(tape, 2 * op.warps, score);
                tape.pass(logits, gradient);
                sums
            };
            Ok(())
        })?;
        Ok(outputs)
    }
}

/// Runs the op that `fill` gives for this many new `words` of results.
fn output(tape: &mut Tape, words: usize, fill: impl FnOnce(Place) -> Op) -> Range<usize> {
    let start = tape.listing.results(words);
    tape.run(fill(Place::Results(start)));
    start..start + words
}

/// A new output that holds `features`.
fn copied(tape: &mut Tape, features: Value) -> Range<usize> {
    let op = tape.op(features.shape).by_rows().with_number(1.0);
    output(tape, op.count * WARP, |copy| op.call("scale", &[features.place, copy]))
}

/// The output of a branch.
fn run_seed(tape: &mut Tape, module: &Module, input: Value) -> Value {
    let mut values = vec![input];
    for step in &module.graph.steps {
        let output = tape.step(module, step, step.operands().map(|value| values[value]));
        values.resize(step.output + 1, output);
    }
    values[module.graph.output()]
}

impl Stepwise for Planner<'_> {
    type Features = Value;
    type Error = Error;

    fn host(&self) -> &Graph {
        self.modules[0].graph
    }

    fn step(&self, step: &Step, inputs: [&Value; 2]) -> Result<Value> {
        let tape = &mut *self.tape.borrow_mut();
        tape.stage = 2 + 2 * self.host().nodes[step.node].origin.rank();
        let host = if step.node < self.frozen_nodes { self.modules[0].frozen() } else { self.modules[0] };
        let output = tape.step(&host, step, inputs.map(|value| *value));
        // Seeds, and the loss, lie between the host's steps.
        tape.stage += 1;
        Ok(output)
    }

    fn blend(&self, slot: usize, &features: &Value) -> Result<Option<Value>> {
        let tape = &mut *self.tape.borrow_mut();
        let Some(index) = self.seeds.iter().position(|seed| seed.key.slot == slot) else {
            // Gradients are then summed in the same order with a seed in Training as with none.
            let passed = tape.record(features, features.learns(), move |tape, dy| tape.pass(features, dy));
            return Ok(features.learns().then_some(passed));
        };
        let module = &self.modules[1 + index];
        if self.seeds[index].role != Role::Isolated {
            let output = run_seed(tape, module, features);
            return Ok(Some(tape.scale(output, Factor::At(module.header()), Some(features))));
        }
        let output = run_seed(tape, module, features.detached());
        Ok(Some(tape.record(features, features.learns() || output.learns(), move |tape, dy| {
            tape.pass(features, dy);
            tape.pass(output, dy);
        })))
    }
}
