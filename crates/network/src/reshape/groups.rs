//! Which channels of a graph must change together.
//!
//! A layer that mixes channels starts a group. Norms, activations, pools, flattening and depthwise layers pass it on.
//! A sum or a product unites two, and a concatenation lays them end to end.

use smallvec::{SmallVec, smallvec};

use crate::{Graph, INPUT, Layer, Node, ValueId};

/// More concatenations than any real network has.
const MAX_RUNS: usize = 1_024;
const MISMATCHED: &str = "they are joined to channels that are laid out otherwise";

/// Channels that change together, a unit at a time.
#[derive(Debug, Clone)]
pub struct Group {
    /// The first value that holds them.
    pub origin: ValueId,
    pub channels: usize,
    /// The equal parts that grouped layers split them into. A unit has channels in each.
    pub(crate) parts: usize,
    /// The channels of a unit that lie side by side, as an attention head's do.
    pub(crate) head: usize,
    /// Why they cannot change, if they cannot.
    pub fixed: Option<&'static str>,
}

impl Group {
    /// The channels in a unit.
    pub fn step(&self) -> usize {
        self.parts * self.head
    }

    pub fn units(&self) -> usize {
        self.channels / self.step()
    }
}

/// A group's channels within a value, where each has become `repeat`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Run {
    pub group: usize,
    pub repeat: usize,
}

/// A value's channels, in order.
pub(super) type Runs = SmallVec<[Run; 1]>;

pub(crate) struct Tracing {
    groups: Vec<Group>,
    /// By group, an earlier one that it has been united with, or itself.
    parents: Vec<usize>,
    /// By value.
    runs: Vec<Runs>,
}

impl Tracing {
    pub fn new(graph: &Graph) -> Self {
        let mut tracing = Self { groups: Vec::new(), parents: Vec::new(), runs: Vec::new() };
        let input = tracing.start(INPUT, graph.input.channels, 1);
        tracing.runs.push(input);
        for (value, node) in (1..).zip(&graph.nodes) {
            let runs = tracing.follow(graph, value, node);
            tracing.runs.push(runs);
        }
        tracing
    }

    fn follow(&mut self, graph: &Graph, value: ValueId, node: &Node) -> Runs {
        let (x, other) = (node.inputs[0], node.inputs[node.inputs.len() - 1]);
        let (input, channels) = (graph.shape(x), node.shape.channels);
        match node.layer {
            Layer::Conv { .. } if graph.is_depthwise(node) => {
                return self.repeated(x, channels / input.channels);
            }
            Layer::Conv { groups, .. } => {
                self.split(x, groups);
                if let (1, Some(&Node { layer: Layer::Attend { heads, .. }, ref inputs, .. })) =
                    (groups, graph.node(value + 1))
                    && inputs[0] == value
                {
                    return smallvec![self.start(value, channels / 3, channels / 3 / heads)[0]; 3];
                }
                let runs = self.start(value, channels, 1);
                self.groups[runs[0].group].parts = groups;
                return runs;
            }
            Layer::Embed { .. } => return self.start(value, channels, 1),
            Layer::Flatten => return self.repeated(x, input.pixels()),
            Layer::Concat if self.runs[x].len() + self.runs[other].len() <= MAX_RUNS => {
                return self.runs[x].iter().chain(&self.runs[other]).copied().collect();
            }
            Layer::Attend { heads, .. }
                if let [run @ Run { group, repeat: 1 }, key, values] = self.runs[x][..]
                    && [key, values] == [run; 2]
                    && self.groups[group].head * heads == channels =>
            {
                return smallvec![run];
            }
            Layer::Concat | Layer::Attend { .. } => {
                let runs = self.start(value, channels, 1);
                self.groups[runs[0].group].fixed = Some(MISMATCHED);
                node.inputs.iter().for_each(|&input| self.fix(input, MISMATCHED));
                return runs;
            }
            Layer::FadedNorm { .. } => self.fix(x, "they were exported part of the way in"),
            Layer::GroupNorm { groups, .. } => self.split(x, groups),
            Layer::Mul if graph.shape(other).channels != channels => {
                self.fix(other, "it is one gate for all channels");
            }
            Layer::Add | Layer::Sub | Layer::Mul => self.unite(x, other),
            Layer::Rescale { ref scale, .. } if scale.len() > 1 => {
                self.fix(x, "each has constants of its own")
            }
            _ => {}
        }
        self.runs[x].clone()
    }

    fn start(&mut self, origin: ValueId, channels: usize, head: usize) -> Runs {
        self.parents.push(self.groups.len());
        self.groups.push(Group { origin, channels, parts: 1, head, fixed: None });
        smallvec![Run { group: self.groups.len() - 1, repeat: 1 }]
    }

    fn repeated(&self, value: ValueId, times: usize) -> Runs {
        self.runs[value].iter().map(|&run| Run { repeat: run.repeat * times, ..run }).collect()
    }

    fn root(&self, mut group: usize) -> usize {
        while self.parents[group] != group {
            group = self.parents[group];
        }
        group
    }

    pub fn fix(&mut self, value: ValueId, why: &'static str) {
        for run in &self.runs[value] {
            let root = self.root(run.group);
            self.groups[root].fixed.get_or_insert(why);
        }
    }

    /// Keeps the channels of `value` divisible into this many equal `parts`.
    pub fn split(&mut self, value: ValueId, parts: usize) {
        match self.runs[value][..] {
            _ if parts == 1 => {}
            [run] => {
                let root = self.root(run.group);
                self.groups[root].parts = least_common_multiple(self.groups[root].parts, parts);
            }
            _ => self.fix(value, "they are concatenated, and then split into groups"),
        }
    }

    pub fn unite(&mut self, x: ValueId, other: ValueId) {
        let sizes =
            |value: ValueId| self.runs[value].iter().map(|run| (self.groups[run.group].channels, run.repeat));
        if !sizes(x).eq(sizes(other)) {
            return [x, other].into_iter().for_each(|value| self.fix(value, MISMATCHED));
        }
        for (own, theirs) in self.runs[x].iter().zip(&self.runs[other]) {
            let roots = [self.root(own.group), self.root(theirs.group)];
            let (first, second) = (roots[0].min(roots[1]), roots[0].max(roots[1]));
            let Group { parts, head, fixed, .. } = self.groups[second];
            let kept = &mut self.groups[first];
            kept.parts = least_common_multiple(kept.parts, parts);
            kept.fixed = kept.fixed.or(fixed).or((kept.head != head).then_some(MISMATCHED));
            self.parents[second] = first;
        }
    }

    /// The groups in the order that they start, and each value's runs.
    pub(super) fn finish(mut self) -> (Vec<Group>, Vec<Runs>) {
        let (mut groups, mut numbers) = (Vec::<Group>::new(), Vec::new());
        for (index, mut group) in self.groups.into_iter().enumerate() {
            if self.parents[index] != index {
                numbers.push(numbers[self.parents[index]]);
                continue;
            }
            let is_whole = group.channels.is_multiple_of(group.step());
            group.fixed = group.fixed.or((!is_whole).then_some("a grouped layer splits them unevenly"));
            if group.fixed.is_some() {
                (group.parts, group.head) = (1, 1);
            }
            numbers.push(groups.len());
            groups.push(group);
        }
        self.runs.iter_mut().flatten().for_each(|run| run.group = numbers[run.group]);
        (groups, self.runs)
    }
}

fn least_common_multiple(a: usize, b: usize) -> usize {
    a * (1..b).find(|times| (a * times).is_multiple_of(b)).unwrap_or(b)
}
