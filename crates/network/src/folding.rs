//! A host and its widening seeds as one graph of wider layers, which computes the same in fewer, larger steps.

use std::ops::Range;

use esper_base::random::Stream;

use crate::draft::lay_out;
use crate::widening::{LINK, copy_name, for_new_channels, mixes};
use crate::{
    Blend, Catalog, DraftNode, Graft, Graph, Init, Layer, Network, Node, Role, ValueId, Weights, fusion,
};

/// The host, 0, or a network's `n`th seed.
type Owner = usize;

/// Where each run of a wide graph's numbers belongs, in order.
#[derive(Debug, Default)]
pub struct Runs(Vec<(Owner, Range<usize>)>);

impl Runs {
    /// `parts` has the host's numbers, and then each seed's.
    pub fn gather(&self, parts: &[&[f32]]) -> Vec<f32> {
        let mut whole = Vec::with_capacity(self.0.iter().map(|(_, run)| run.len()).sum());
        self.0.iter().for_each(|(owner, run)| whole.extend_from_slice(&parts[*owner][run.clone()]));
        whole
    }

    pub fn scatter(&self, mut whole: &[f32], parts: &mut [&mut [f32]]) {
        for (owner, run) in &self.0 {
            parts[*owner][run.clone()].copy_from_slice(whole.split_off(..run.len()).unwrap_or_default());
        }
    }
}

/// Its nodes are the host's, one for one, so other seeds join it as they do the host.
#[derive(Debug)]
pub struct Folded {
    pub graph: Graph,
    pub parameters: Runs,
    pub statistics: Runs,
}

/// The channels that some seeds add to a value.
#[derive(Clone, Default, PartialEq)]
struct Added {
    seeds: Vec<Owner>,
    /// How many layers with tensors they have been through.
    layers: usize,
}

struct Folding<'a, W> {
    catalog: &'a Catalog,
    seeds: &'a [Graft<W>],
    must_run: bool,
    folded: Folded,
}

impl Folded {
    /// `None` unless the network has widening seeds, all of them fully added and learning, and nothing on the way
    /// to their readers treats the new channels apart from the old.
    pub fn new<W>(catalog: &Catalog, Network { seeds, .. }: &Network<W>) -> Option<Self> {
        let mut widenings = seeds.iter().filter(|seed| seed.key.blueprint.widens()).peekable();
        widenings.peek()?;
        if !widenings.all(|seed| (seed.role, seed.key.blend, seed.alpha) == (Role::Blended, Blend::Add, 1.0))
        {
            return None;
        }
        Self::laid_out(catalog, seeds, true)
    }

    /// Unless it `must_run`, the graph only tells where the numbers of the wide layers lie.
    fn laid_out<W>(catalog: &Catalog, seeds: &[Graft<W>], must_run: bool) -> Option<Self> {
        let host = &catalog.host;
        let graph = Graph { nodes: Vec::new(), tensors: Vec::new(), ..host.clone() };
        let folded = Self { graph, parameters: Runs::default(), statistics: Runs::default() };
        let (mut folding, mut added) = (Folding { catalog, seeds, must_run, folded }, vec![Added::default()]);
        for (value, node) in (1..).zip(&host.nodes) {
            let read = &added[node.inputs[0]];
            let (layer, written) = if mixes(node) {
                folding.convolution(value, node, read)?
            } else if matches!(node.layer, Layer::Merge { .. }) {
                (node.layer.clone(), read.clone())
            } else if node.inputs.iter().all(|&input| added[input] == *read) {
                folding.by_channel(node, read)?
            } else {
                return None;
            };
            lay_out(&mut folding.folded.graph, DraftNode::new(&node.name, layer, &node.inputs)).ok()?;
            added.push(written);
        }
        folding.folded.graph.steps = fusion::steps(&folding.folded.graph.nodes);
        Some(folding.folded)
    }
}

impl Network<Weights> {
    /// Draws the random weights of the host and its widening seeds as those of one wider host.
    pub fn start_as_one(&mut self, catalog: &Catalog, stream: Stream) {
        let Some(Folded { graph, parameters, .. }) = Folded::laid_out(catalog, &self.seeds, false) else {
            return;
        };
        let (drawn, mut values) = (
            Weights::new(&graph, stream).values,
            parameters.gather(&self.borrowed().parts(|weights| &weights.values)),
        );
        for (wide, own) in graph.tensors.iter().zip(&catalog.host.tensors) {
            if matches!(own.init, Init::FanIn(_)) {
                values[wide.range.clone()].copy_from_slice(&drawn[wide.range.clone()]);
            }
        }
        let parts = [&mut self.host].into_iter().chain(self.seeds.iter_mut().map(|seed| &mut seed.weights));
        parameters.scatter(&values, &mut parts.map(|weights| &mut weights.values[..]).collect::<Vec<_>>());
    }
}

impl<'a, W> Folding<'a, W> {
    fn graph(&self, owner: Owner) -> &'a Graph {
        owner.checked_sub(1).map_or(&self.catalog.host, |seed| self.catalog.seed(self.seeds[seed].key))
    }

    fn node(&self, owner: Owner, name: &str) -> Option<&'a Node> {
        self.graph(owner).nodes.iter().find(|node| node.name == name)
    }

    /// The widening seeds for which the last mixing layer before this `junction` of their slot gives `value`.
    fn seeds_at(&self, value: ValueId, junction: fn(usize) -> Layer) -> Vec<Owner> {
        let host = &self.catalog.host;
        let origin = |slot: usize| {
            let start = 1 + host.nodes.iter().position(|node| node.layer == junction(slot))?;
            let mut earlier = std::iter::successors(Some(start), |&value| Some(host.node(value)?.inputs[0]));
            earlier.find(|&value| host.node(value).is_some_and(mixes))
        };
        let widens = |seed: &Graft<W>| seed.key.blueprint.widens() && origin(seed.key.slot) == Some(value);
        (1..).zip(self.seeds).filter(|(_, seed)| widens(seed)).map(|(owner, _)| owner).collect()
    }

    /// Each output's weights are those that read the old channels, and then those that read each seed's.
    fn convolution(&mut self, value: ValueId, node: &'a Node, read: &Added) -> Option<(Layer, Added)> {
        let Layer::Conv { window, bias, .. } = node.layer else { return None };
        if read.seeds != self.seeds_at(value, |slot| Layer::Merge { slot }) {
            return None;
        }
        let widening = self.seeds_at(value, |index| Layer::Slot { index });
        let (mut channels, mut biases) = (0, Vec::new());
        for writer in [0].into_iter().chain(widening.iter().copied()) {
            let mut parts = vec![(writer, if writer == 0 { node } else { self.node(writer, "conv")? })];
            for &source in &read.seeds {
                parts.push(match writer {
                    0 => (source, self.node(source, "out")?),
                    _ => (writer, self.node(writer, &format!("{LINK}{}", self.seeds[source - 1].key.slot))?),
                });
            }
            let (first, rows) = (parts[0].1, parts[0].1.shape.channels);
            for row in 0..rows {
                for &(owner, part) in &parts {
                    let weights = &self.graph(owner).tensor(part, 0).range;
                    let start = weights.start + row * weights.len() / rows;
                    self.folded.parameters.0.push((owner, start..start + weights.len() / rows));
                }
            }
            biases.extend(bias.then(|| (writer, self.graph(writer).tensor(first, 1).range.clone())));
            channels += rows;
        }
        self.folded.parameters.0.extend(biases);
        Some((Layer::Conv { channels, window, groups: 1, bias }, Added { seeds: widening, layers: 0 }))
    }

    /// Any other layer. Each of its tensors is the host's, and then each seed's.
    fn by_channel(&mut self, node: &'a Node, read: &Added) -> Option<(Layer, Added)> {
        let (mut layer, mut written, mut parts) = (node.layer.clone(), read.clone(), vec![(0, node)]);
        if !read.seeds.is_empty() {
            let is_apart = match layer {
                Layer::Slot { index } => {
                    self.seeds.iter().any(|seed| seed.key.slot == index && !seed.key.blueprint.widens())
                }
                Layer::GroupNorm { .. }
                | Layer::LayerNorm { .. }
                | Layer::Dropout { .. }
                | Layer::TanhScale => true,
                _ => false,
            };
            let channels = self.folded.graph.shape(node.inputs[0]).channels;
            layer = for_new_channels(&self.catalog.host, node, channels)
                .filter(|_| !(is_apart && self.must_run))?;
            written.layers += usize::from(!node.tensors.is_empty());
            for &seed in read.seeds.iter().filter(|_| !node.tensors.is_empty()) {
                parts.push((seed, self.node(seed, &copy_name(&layer, written.layers))?));
            }
        }
        for tensor in 0..node.tensors.len() {
            for &(owner, part) in &parts {
                self.folded.parameters.0.push((owner, self.graph(owner).tensor(part, tensor).range.clone()));
            }
        }
        for half in 0..2 {
            for &(owner, Node { statistics, .. }) in parts.iter().filter(|_| !node.statistics.is_empty()) {
                let start = statistics.start + half * statistics.len() / 2;
                self.folded.statistics.0.push((owner, start..start + statistics.len() / 2));
            }
        }
        Some((layer, written))
    }
}
