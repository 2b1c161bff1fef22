//! One graph in which several shapes of a network can run side by side.
//!
//! Each member's channels are the first of every value's. The others hold finite numbers that no weight reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use esper_base::{Error, Result, Shape};

use crate::{DraftNode, Graph, INPUT, Layer, Node, ValueId};

/// Where a node comes from, which is the same in every shape of a template. Nodes run in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    /// The template's node that it is, or that its block is inserted before.
    node: usize,
    /// Which of the blocks there it is in, and which of that block's nodes it is.
    inserted: [usize; 2],
    /// If not, it scales that node's first input by the alphas.
    is_itself: bool,
}

impl Origin {
    const LAST: usize = usize::MAX;

    pub(crate) fn of(node: usize) -> Self {
        Self { node, inserted: [Self::LAST, 0], is_itself: true }
    }

    pub(super) fn in_block(self, block: usize, node: usize) -> Self {
        Self { inserted: [block, node], ..self }
    }

    /// Of the sum that ends that block.
    pub(super) fn after_block(self, block: usize) -> Self {
        self.in_block(block, Self::LAST)
    }

    pub(super) fn fade(self) -> Self {
        Self { is_itself: false, ..self }
    }

    /// A number that sorts as it does.
    pub fn rank(self) -> usize {
        let [block, node] = self.inserted.map(|number| number.min(u16::MAX.into()));
        self.node << 33 | block << 17 | node << 1 | usize::from(self.is_itself)
    }

    fn ends_block(self) -> bool {
        self.inserted[1] == Self::LAST
    }
}

/// A graph's nodes from `first_node` on. They read its input, the value `first_node`, and each other.
#[derive(Clone)]
pub struct Portion {
    pub graph: Arc<Graph>,
    pub first_node: usize,
}

impl Portion {
    /// Those that an envelope has, by origin. It leaves a convolution's alphas to its weights.
    fn nodes(&self) -> impl Iterator<Item = (Origin, usize)> {
        let nodes = self.graph.nodes.iter().enumerate().skip(self.first_node);
        nodes
            .filter(|(_, node)| node.origin.is_itself || node.origin.ends_block())
            .map(|(index, _)| (self.origin(index), index))
    }

    fn origin(&self, node: usize) -> Origin {
        let [own, first] = [node, self.first_node].map(|at| self.graph.nodes[at].origin);
        Origin { node: own.node - first.node, ..own }
    }

    /// The alphas by which the convolution `node` reads its input, unless all are 1, and that input.
    fn unfaded<'a>(&'a self, node: &Node) -> (Option<&'a [f32]>, ValueId) {
        match self.graph.node(node.inputs[0]) {
            Some(Node { layer: Layer::Rescale { scale, .. }, origin, inputs, .. })
                if !origin.is_itself && !origin.ends_block() =>
            {
                (Some(scale), inputs[0])
            }
            _ => (None, node.inputs[0]),
        }
    }
}

/// A member's node.
#[derive(Clone, Copy)]
pub struct Own<'a> {
    pub graph: &'a Graph,
    pub index: usize,
    pub node: &'a Node,
    /// What the envelope's weights must be multiplied by, for each channel that it reads.
    pub alphas: Option<&'a [f32]>,
}

impl Own<'_> {
    pub fn input_channels(self) -> usize {
        self.graph.shape(self.node.inputs[0]).channels
    }

    /// For each number of its tensor `index`, the place in the envelope's tensor of the shape `wide`, and the factor there.
    pub fn places(self, index: usize, wide: &[usize]) -> impl Iterator<Item = (usize, f32)> {
        let shape = &self.graph.tensor(self.node, index).shape;
        let [columns, wide_columns] = [&shape[..], wide].map(|sides| sides.get(1).copied().unwrap_or(1));
        let (rows, taps) = (shape[0], shape.iter().skip(2).product::<usize>());
        let (groups, alphas) = match self.node.layer {
            Layer::Conv { groups, .. } if index == 0 => (groups, self.alphas),
            _ => (1, None),
        };
        (0..rows * columns).flat_map(move |cell| {
            let (row, column) = (cell / columns, cell % columns);
            let read = row / (rows / groups) * columns + column;
            // Where the envelope has one group, a member's lie along its diagonal.
            let start = (row * wide_columns + if wide_columns > columns { read } else { column }) * taps;
            (start..start + taps).map(move |place| (place, alphas.map_or(1.0, |alphas| alphas[read])))
        })
    }
}

pub struct Envelope {
    /// Where members differ in a layer's constants, it holds stand-ins for them.
    pub whole: Portion,
    members: Vec<Portion>,
    /// By node, its index in each member that has it. Empty if they are all alike.
    indices: Vec<Vec<Option<usize>>>,
}

impl Envelope {
    pub fn of_alike(members: Vec<Portion>) -> Self {
        Self { whole: members[0].clone(), members, indices: Vec::new() }
    }

    pub fn of_hosts(members: Vec<Portion>) -> Result<Self> {
        match members.iter().all(|member| member.graph.is_like(&members[0].graph)) {
            true => Ok(Self::of_alike(members)),
            false => Self::padded(members, None),
        }
    }

    /// Of branches, whose input and output get this many `channels`, or else of hosts.
    pub fn padded(members: Vec<Portion>, channels: Option<usize>) -> Result<Self> {
        let mut by_origin = BTreeMap::<Origin, Vec<Option<usize>>>::new();
        for (row, member) in members.iter().enumerate() {
            for (origin, index) in member.nodes() {
                by_origin.entry(origin).or_insert_with(|| vec![None; members.len()])[row] = Some(index);
            }
        }
        // A member that lacks a block fades it to 0.
        let lacking = by_origin.iter().filter(|(origin, own)| origin.ends_block() && own.contains(&None));
        for origin in Vec::from_iter(lacking.map(|(origin, _)| origin.fade())) {
            by_origin.entry(origin).or_insert_with(|| vec![None; members.len()]);
        }
        // One node stands for all that come before the first.
        let first_node = members[0].first_node.min(1);
        let (origins, indices): (Vec<_>, Vec<_>) = by_origin.into_iter().unzip();
        let indices = [vec![Vec::new(); first_node], indices].concat();
        let mut envelope = Self { whole: Portion { first_node, ..members[0].clone() }, members, indices };
        let graph = envelope.draw(&origins, channels);
        envelope.whole.graph = graph
            .map_err(|cause| Error::Failure(format!("a cohort's shapes do not fit together: {cause}")))?
            .into();
        Ok(envelope)
    }

    pub fn members(&self) -> usize {
        self.members.len()
    }

    pub fn is_padded(&self) -> bool {
        !self.indices.is_empty()
    }

    /// What each member has for the envelope's `node`.
    pub fn owns(&self, node: usize) -> impl Iterator<Item = Option<Own<'_>>> + Clone {
        self.members.iter().enumerate().map(move |(row, member)| {
            let index = match self.indices.get(node) {
                Some(own) => own[row]?,
                None => node - self.whole.first_node + member.first_node,
            };
            let node = &member.graph.nodes[index];
            let alphas = member.unfaded(node).0.filter(|_| self.is_padded());
            Some(Own { graph: &member.graph, index, node, alphas })
        })
    }

    /// Whether each member has just what the envelope has for `node`.
    pub fn is_uniform(&self, node: usize) -> bool {
        let (graph, wide) = (&self.whole.graph, &self.whole.graph.nodes[node]);
        self.owns(node).all(|own| {
            own.is_some_and(|own| {
                (&own.node.layer, own.node.shape) == (&wide.layer, wide.shape)
                    && own.input_channels() == graph.shape(wide.inputs[0]).channels
            })
        })
    }

    /// Whether `node` scales the output of a block that members have in different measure.
    pub fn fades_block(&self, node: usize) -> bool {
        let origin = self.whole.graph.nodes[node].origin;
        self.is_padded() && origin.ends_block() && !origin.is_itself
    }

    /// How many of its nodes stand for the first member's first `nodes`.
    pub fn covering(&self, nodes: usize) -> usize {
        let last = self.indices.iter().rposition(|own| own[0].is_some_and(|index| index < nodes));
        if self.is_padded() { last.map_or(0, |last| last + 1) } else { nodes }
    }

    /// What each node reads: of the members' values, the one that comes last.
    fn inputs(&self, origins: &[Origin]) -> Vec<Vec<ValueId>> {
        let first_node = self.whole.first_node;
        let of_node = |(node, origin): (usize, &Origin)| {
            let mut inputs = Vec::new();
            for (member, own) in self.members.iter().zip(self.owns(node)) {
                let Some(Own { node: own, .. }) = own else { continue };
                let reads = [member.unfaded(own).1].into_iter().chain(own.inputs[1..].iter().copied());
                inputs.resize(own.inputs.len(), INPUT);
                for (input, read) in inputs.iter_mut().zip(reads).filter(|&(_, read)| read != INPUT) {
                    let made = (read > member.first_node).then(|| member.origin(read - 1));
                    let nodes = made.map_or(0, |made| origins.partition_point(|&other| other <= made));
                    *input = (first_node + nodes).max(*input);
                }
            }
            // A block's output is the value before its fade, which comes just before its sum.
            if origin.ends_block() {
                inputs.resize(inputs.len().max(1), INPUT);
                inputs[0] = node;
            }
            inputs
        };
        [vec![vec![INPUT]; first_node], (first_node..).zip(origins).map(of_node).collect()].concat()
    }

    fn is_depthwise(&self, node: usize) -> bool {
        let sizes = self.owns(node).flatten().map(|own| match own.node.layer {
            Layer::Conv { groups, channels, .. } => [groups, channels, own.input_channels()],
            _ => [0, 1, 1],
        });
        sizes.clone().all(|[groups, outputs, inputs]| groups == outputs && groups == inputs)
            && sizes.clone().any(|[groups, ..]| groups > 1)
    }

    /// Each value's channels: the most that a member has there, or in a value that must be as wide.
    fn widths(&self, inputs: &[Vec<ValueId>], channels: Option<usize>) -> Vec<usize> {
        let mut widths =
            vec![channels.unwrap_or(self.members[0].graph.input.channels); 1 + self.whole.first_node];
        let mut ties = Vec::from_iter(channels.map(|_| [INPUT, inputs.len()]));
        for (node, reads) in inputs.iter().enumerate().skip(self.whole.first_node) {
            let mut owns = self.owns(node).flatten();
            widths.push(owns.clone().map(|own| own.node.shape.channels).max().unwrap_or(1));
            let tied = match owns.clone().next().map(|own| &own.node.layer) {
                Some(Layer::Conv { .. }) => usize::from(self.is_depthwise(node)),
                Some(Layer::Embed { .. } | Layer::Concat | Layer::Flatten | Layer::Attend { .. }) => 0,
                Some(Layer::Mul) if owns.all(|own| own.graph.shape(own.node.inputs[1]).channels == 1) => 1,
                _ => reads.len(),
            };
            ties.extend(reads[..tied].iter().map(|&read| [read, node + 1]));
        }
        while let Some(&[a, b]) = ties.iter().find(|&&[a, b]| widths[a] != widths[b]) {
            let wider = widths[a].max(widths[b]);
            (widths[a], widths[b]) = (wider, wider);
        }
        widths
    }

    /// The layer for `node`, which gives this many `channels` of so many `inputs`.
    fn layer(&self, node: usize, [inputs, channels]: [usize; 2]) -> Layer {
        let mut owns = self.owns(node);
        let Some(first) = owns.clone().flatten().next() else { return Layer::rescale(1.0, 0.0) };
        let is_same = |own: Own| {
            own.node.layer == first.node.layer
                && [own.input_channels(), own.node.shape.channels] == [inputs, channels]
        };
        let faded = |groups, epsilon| Layer::FadedNorm { groups, epsilon, alphas: vec![1.0; channels] };
        match first.node.layer {
            ref layer if owns.all(|own| own.is_none_or(is_same)) => layer.clone(),
            Layer::Conv { window, bias, .. } => Layer::Conv {
                channels,
                window,
                groups: if self.is_depthwise(node) { channels } else { 1 },
                bias,
            },
            Layer::GroupNorm { groups, epsilon } => faded(Some(groups), epsilon),
            Layer::LayerNorm { epsilon } => faded(None, epsilon),
            Layer::FadedNorm { groups, epsilon, .. } => faded(groups, epsilon),
            Layer::Embed { vocabulary, .. } => Layer::Embed { vocabulary, channels },
            Layer::Attend { heads, window } => {
                Layer::Attend { heads: heads * channels / first.node.shape.channels, window }
            }
            ref layer => layer.clone(),
        }
    }

    fn draw(&self, origins: &[Origin], channels: Option<usize>) -> Result<Graph, String> {
        let inputs = self.inputs(origins);
        let widths = self.widths(&inputs, channels);
        let mut graph = Graph::empty(Shape { channels: widths[INPUT], ..self.members[0].graph.input });
        for (node, reads) in inputs.iter().enumerate() {
            let layer = match node < self.whole.first_node {
                true => Layer::Relu,
                false => self.layer(node, [graph.shape(reads[0]).channels, widths[node + 1]]),
            };
            graph.push(DraftNode::new("", layer, reads))?;
        }
        let own = graph.nodes[self.whole.first_node..].iter_mut();
        own.zip(origins).for_each(|(node, &origin)| node.origin = origin);
        Ok(graph.with_steps())
    }
}
