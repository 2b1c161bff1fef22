//! Building a graph, a layer at a time.

use std::sync::Arc;

use esper_base::Shape;
use smallvec::SmallVec;

use crate::graph::{SlotPosition, TensorSpec};
use crate::operators::operators;
use crate::{Graph, Init, Layer, Node, ValueId, fusion};

pub const INPUT: ValueId = 0;
const MAX_NODES: usize = 20_000;

/// Failures are in plain text, and name the layer.
type Result<T> = std::result::Result<T, String>;

#[derive(Debug, Clone)]
pub struct DraftNode {
    pub name: String,
    pub layer: Layer,
    pub inputs: SmallVec<[ValueId; 2]>,
    /// How its first tensors start, if not as the layer says.
    pub starts: Vec<Init>,
    pub statistics: Option<Arc<[f32]>>,
}

impl DraftNode {
    pub fn new(name: &str, layer: Layer, inputs: &[ValueId]) -> Self {
        Self { name: name.to_owned(), layer, inputs: inputs.into(), starts: Vec::new(), statistics: None }
    }

    fn blame(&self, cause: &str) -> String {
        match &self.name[..] {
            "" => format!("{}: {cause}", self.layer),
            name => format!("{} `{name}`: {cause}", self.layer),
        }
    }
}

/// A graph under construction. Each method that adds to it returns the new value.
#[derive(Debug, Clone)]
pub struct Draft {
    nodes: Vec<DraftNode>,
    /// By value.
    shapes: Vec<Shape>,
    places: Vec<SlotPosition>,
}

impl Draft {
    pub fn new(input: Shape) -> Self {
        Self { nodes: Vec::new(), shapes: vec![input], places: Vec::new() }
    }

    pub fn shape(&self, value: ValueId) -> Shape {
        self.shapes[value]
    }

    pub fn nodes(&self) -> &[DraftNode] {
        &self.nodes
    }

    /// The node that computes `value`, unless that is the input.
    pub fn node(&self, value: ValueId) -> Option<&DraftNode> {
        self.nodes.get(value.checked_sub(1)?)
    }

    /// The places that are not before a pool.
    pub fn blocks(&self) -> usize {
        self.places.iter().filter(|place| !place.before_pool).count()
    }

    pub fn add(&mut self, node: DraftNode) -> Result<ValueId> {
        if self.nodes.len() == MAX_NODES {
            return Err(format!("a network may have at most {MAX_NODES} layers"));
        }
        let inputs: SmallVec<[Shape; 2]> = node.inputs.iter().map(|&input| self.shapes[input]).collect();
        let definition = node.layer.define(&inputs).map_err(|cause| node.blame(&cause))?;
        if matches!(node.layer, Layer::Embed { .. }) && !self.nodes.is_empty() {
            return Err(node.blame("it must be the first layer"));
        }
        let lengths = definition.tensors.iter().map(|(_, shape, _)| shape.iter().product());
        let starts =
            node.starts.iter().map(|start| if let Init::Given(values) = start { Some(values) } else { None });
        for (given, length) in starts.zip(lengths).chain([(node.statistics.as_ref(), definition.statistics)])
        {
            match given {
                Some(given) if given.len() != length => {
                    return Err(node.blame(&format!(
                        "it has {} numbers where an input of {} needs {length}",
                        given.len(),
                        inputs[0]
                    )));
                }
                Some(given) if given.iter().any(|value| !value.is_finite()) => {
                    return Err(node.blame("a weight is not finite"));
                }
                _ => {}
            }
        }
        self.nodes.push(node);
        self.shapes.push(definition.shape);
        Ok(self.nodes.len())
    }

    /// Adds a layer whose tensors' names start with `name`.
    pub fn named(&mut self, name: &str, x: ValueId, layer: Layer) -> Result<ValueId> {
        self.add(DraftNode::new(name, layer, &[x]))
    }

    /// Adds a layer without parameters.
    pub fn then(&mut self, x: ValueId, layer: Layer) -> Result<ValueId> {
        self.named("", x, layer)
    }

    /// Adds a layer of two inputs.
    pub fn join(&mut self, x: ValueId, layer: Layer, other: ValueId) -> Result<ValueId> {
        self.add(DraftNode::new("", layer, &[x, other]))
    }

    /// Starts the first tensors of the last layer at these constants.
    pub fn start_last_at(&mut self, constants: &[f32]) {
        if let Some(node) = self.nodes.last_mut() {
            node.starts = constants.iter().copied().map(Init::Constant).collect();
        }
    }

    /// Starts its last layer that has tensors at 0.
    pub(crate) fn start_output_at_zero(&mut self) {
        if let Some(node) = self.nodes.iter_mut().rfind(|node| !node.name.is_empty()) {
            node.starts = vec![Init::Constant(0.0); 2];
        }
    }

    /// Marks a place for slots.
    pub fn place(&mut self, x: ValueId, name: Option<String>, before_pool: bool) -> Result<ValueId> {
        self.places.push(SlotPosition { name, block: self.blocks(), before_pool, after: x });
        self.then(x, Layer::Slot { index: self.places.len() - 1 })
    }

    /// `clip(x / 6 + 1 / 2, 0, 1)`.
    pub fn hard_sigmoid(&mut self, x: ValueId) -> Result<ValueId> {
        let line = self.then(x, Layer::rescale(1.0 / 6.0, 0.5))?;
        self.then(line, Layer::Clip { low: 0.0, high: 1.0 })
    }

    /// x times its hard sigmoid.
    pub fn hard_swish(&mut self, x: ValueId) -> Result<ValueId> {
        let gate = self.hard_sigmoid(x)?;
        self.join(x, Layer::Mul, gate)
    }

    /// Causal self-attention between the linear layers `qkv` and `out`, whose names start with `prefix`.
    pub fn attention(&mut self, prefix: &str, x: ValueId, heads: usize, window: usize) -> Result<ValueId> {
        let channels = self.shape(x).channels;
        let y = self.named(&format!("{prefix}qkv"), x, Layer::linear(3 * channels, true))?;
        let y = self.then(y, Layer::Attend { heads, window })?;
        self.named(&format!("{prefix}out"), y, Layer::linear(channels, true))
    }

    /// By value, whether it leads to `output`.
    pub fn leading_to(&self, output: ValueId) -> Vec<bool> {
        let mut leads = vec![false; self.shapes.len()];
        leads[output] = true;
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if leads[index + 1] {
                node.inputs.iter().for_each(|&input| leads[input] = true);
            }
        }
        leads
    }

    /// The graph whose output is the last value. Its places leave no node.
    pub fn finish(mut self) -> Result<Graph> {
        let leads = self.leading_to(self.nodes.len());
        if let Some((dead, _)) = self.nodes.iter().zip(&leads[1..]).find(|(_, leads)| !**leads) {
            return Err(dead.blame("its result never reaches the output"));
        }
        // By value of the draft, the graph's.
        let (mut graph, mut renumbered) = (Graph::empty(self.shapes[0]), vec![INPUT]);
        for mut node in self.nodes {
            node.inputs.iter_mut().for_each(|input| *input = renumbered[*input]);
            renumbered.push(if let Layer::Slot { index } = node.layer {
                self.places[index].after = node.inputs[0];
                node.inputs[0]
            } else {
                graph.push(node)?
            });
        }
        if graph.parameters() == 0 {
            return Err("it has no parameter to learn".to_owned());
        }
        Ok(Graph { places: self.places, ..graph }.with_steps())
    }
}

impl Graph {
    pub(crate) fn empty(input: Shape) -> Self {
        Self {
            input,
            nodes: Vec::new(),
            places: Vec::new(),
            tensors: Vec::new(),
            steps: Vec::new(),
            cpu_steps: Vec::new(),
            operators: Vec::new(),
        }
    }

    /// Once it has all its nodes.
    pub(crate) fn with_steps(self) -> Self {
        let [steps, cpu_steps] = [false, true].map(|for_cpu| fusion::steps(&self.nodes, for_cpu));
        Self { steps, cpu_steps, operators: operators(&self.nodes), ..self }
    }

    /// One of its nodes for another graph, in which its values are `renumbered`.
    pub(crate) fn redrafted(&self, node: &Node, renumbered: &[ValueId]) -> DraftNode {
        DraftNode {
            name: node.name.clone(),
            layer: node.layer.clone(),
            inputs: node.inputs.iter().map(|&input| renumbered[input]).collect(),
            starts: self.tensors[node.tensors.clone()].iter().map(|tensor| tensor.init.clone()).collect(),
            statistics: node.given_statistics.clone(),
        }
    }

    /// With a slot after each of the values `slots`. Also returns the value that each slot gives.
    pub(crate) fn with_slots(&self, slots: &[ValueId]) -> Result<(Self, Vec<ValueId>)> {
        let (mut graph, mut renumbered, mut given) = (Self::empty(self.input), Vec::new(), slots.to_vec());
        let mut places = self.places.clone();
        for value in 0..=self.output() {
            let mut last =
                self.node(value).map_or(Ok(INPUT), |node| graph.push(self.redrafted(node, &renumbered)))?;
            places
                .iter_mut()
                .zip(&self.places)
                .filter(|(_, own)| own.after == value)
                .for_each(|(place, _)| place.after = last);
            for index in (0..slots.len()).filter(|&slot| slots[slot] == value) {
                last = graph.push(DraftNode::new("", Layer::Slot { index }, &[last]))?;
                given[index] = last;
            }
            renumbered.push(last);
        }
        Ok((Self { places, ..graph }.with_steps(), given))
    }

    /// Appends a node, and gives it its parts of the flat vectors.
    pub(crate) fn push(&mut self, node: DraftNode) -> Result<ValueId> {
        let DraftNode { name, layer, inputs, starts, statistics: given_statistics } = node;
        let definition = layer.define(&inputs.iter().map(|&input| self.shape(input)).collect::<Vec<_>>())?;
        let (first_tensor, first_parameter, mut starts) =
            (self.tensors.len(), self.parameters(), starts.into_iter());
        for (ending, shape, init) in definition.tensors {
            let range = self.parameters()..self.parameters() + shape.iter().product::<usize>();
            self.tensors.push(TensorSpec {
                name: format!("{name}{ending}"),
                shape,
                range,
                init: starts.next().unwrap_or(init),
            });
        }
        let first_statistic = self.nodes.last().map_or(0, |node| node.statistics.end);
        self.nodes.push(Node {
            name,
            layer,
            inputs,
            shape: definition.shape,
            multiply_adds: definition.multiply_adds,
            tensors: first_tensor..self.tensors.len(),
            parameters: first_parameter..self.parameters(),
            statistics: first_statistic..first_statistic + definition.statistics,
            given_statistics,
            origin: crate::Origin::of(self.nodes.len()),
        });
        Ok(self.nodes.len())
    }
}
