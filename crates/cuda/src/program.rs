//! The ops that take one network through one batch, and the memory that they need.

use std::collections::BTreeMap;
use std::ops::Range;

use esper_base::{Result, refuse};

use crate::op::{OFFSET_BITS, Op, Place, WARP};

/// Ops of one kernel that do not depend on each other.
#[derive(Debug)]
pub(crate) struct Round {
    pub kernel: &'static str,
    /// Where in the host it is. It grows through a pass, and means the same in every program.
    pub stage: usize,
    /// The rounds of that stage that come straight after it.
    pub followers: usize,
    /// Its part of [`Program::ops`].
    pub ops: Range<usize>,
}

#[derive(Debug)]
pub(crate) struct Program {
    pub rounds: Vec<Round>,
    /// Each one's first row in `words`, and its warps.
    pub ops: Vec<(usize, usize)>,
    pub words: Vec<f32>,
    pub state_rows: usize,
    pub result_rows: usize,
    pub buffer_rows: usize,
}

impl Program {
    /// What each network that runs it takes.
    pub fn rows(&self) -> usize {
        self.state_rows + self.result_rows + self.buffer_rows
    }
}

/// What follows the backward pass, in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    PartialGradients,
    Gradients,
    Masks,
    Norms,
    Step,
    /// A round of Muon's products.
    NewtonSchulz(usize),
}

impl Phase {
    fn stage(self) -> usize {
        let number = match self {
            Self::PartialGradients => 0,
            Self::Gradients => 1,
            Self::Masks => 2,
            Self::Norms => 3,
            Self::Step => 4,
            Self::NewtonSchulz(round) => 5 + round,
        };
        usize::MAX / 2 + number
    }
}

/// A program that is being written.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    /// These run together, before the others.
    pub first: Vec<Op>,
    /// These run one at a time, each at its [`Round::stage`].
    pub ops: Vec<(usize, Op)>,
    /// Then the ops of one phase and kernel run together. No layer waits for them, and together they fill the card.
    last: BTreeMap<(Phase, &'static str), Vec<Op>>,
    /// The rows of each buffer.
    buffers: Vec<usize>,
    state_words: usize,
    result_words: usize,
}

fn reserve(end: &mut usize, words: usize) -> usize {
    let start = *end;
    *end += words.next_multiple_of(WARP);
    start
}

impl Listing {
    pub fn defer(&mut self, phase: Phase, op: Op) {
        self.last.entry((phase, op.kernel)).or_default().push(op);
    }

    pub fn buffer(&mut self, words: usize) -> Place {
        self.buffers.push(words.div_ceil(WARP));
        Place::Buffer(self.buffers.len() - 1)
    }

    /// The first of this many new words of state. It starts a row.
    pub fn state(&mut self, words: usize) -> usize {
        reserve(&mut self.state_words, words)
    }

    /// Likewise of results.
    pub fn results(&mut self, words: usize) -> usize {
        reserve(&mut self.result_words, words)
    }

    pub fn finish(self) -> Result<Program> {
        let last = self.last.iter().map(|(&(phase, _), ops)| (phase.stage(), &ops[..]));
        let singles = self.ops.iter().map(|(stage, op)| (*stage, std::slice::from_ref(op)));
        let (stages, lists): (Vec<usize>, Vec<&[Op]>) = [(0, &self.first[..])]
            .into_iter()
            .chain(singles)
            .chain(last)
            .filter(|(_, ops)| !ops.is_empty())
            .unzip();
        let (starts, buffer_rows) = place_buffers(&self.buffers, &lists);
        if buffer_rows.max(self.state_words).max(self.result_words) >> OFFSET_BITS > 0 {
            refuse!(
                "this network is too large for our GPU kernels; lower training.batch_size, or set engine.kernels=Libtorch"
            );
        }
        let (mut ops, mut words) = (Vec::new(), Vec::new());
        let round = |(index, list): (usize, &&[Op])| {
            for op in *list {
                ops.push((words.len() / WARP, op.warps));
                op.write(&starts, &mut words);
            }
            let followers = stages[index + 1..].iter().take_while(|&&stage| stage == stages[index]).count();
            Round {
                kernel: list[0].kernel,
                stage: stages[index],
                followers,
                ops: ops.len() - list.len()..ops.len(),
            }
        };
        let rounds = lists.iter().enumerate().map(round).collect();
        let (state_rows, result_rows) = (self.state_words / WARP, self.result_words / WARP);
        Ok(Program { rounds, ops, words, state_rows, result_rows, buffer_rows })
    }
}

fn buffers_of(round: &[Op]) -> impl Iterator<Item = usize> {
    let index = |place: &Place| if let Place::Buffer(index) = *place { Some(index) } else { None };
    round.iter().flat_map(|op| &op.places).filter_map(index)
}

/// Each buffer's first row, and the rows of all. A buffer takes over one of its length that no later round
/// uses, and which may still be in the cache.
fn place_buffers(lengths: &[usize], rounds: &[&[Op]]) -> (Vec<usize>, usize) {
    let mut last_rounds = vec![None; lengths.len()];
    for (number, round) in rounds.iter().enumerate() {
        buffers_of(round).for_each(|buffer| last_rounds[buffer] = Some(number));
    }
    let (mut starts, mut spare, mut end) = (vec![None; lengths.len()], Vec::<usize>::new(), 0);
    for (number, round) in rounds.iter().enumerate() {
        for buffer in buffers_of(round) {
            if starts[buffer].is_none() {
                starts[buffer] = match spare.iter().rposition(|&other| lengths[other] == lengths[buffer]) {
                    Some(at) => starts[spare.remove(at)],
                    None => Some(reserve(&mut end, lengths[buffer] * WARP) / WARP),
                };
            }
        }
        spare.extend(
            buffers_of(round).filter(|&buffer| last_rounds[buffer].take_if(|last| *last == number).is_some()),
        );
    }
    (starts.into_iter().map(Option::unwrap_or_default).collect(), end / WARP)
}
