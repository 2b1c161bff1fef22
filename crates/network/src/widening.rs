//! Seeds that add channels to a layer.
//!
//! Such a seed reads the layer's input, computes new channels as the layer and those after it do, and adds
//! their effect to the output of the next convolution, the reader. It also reads the new channels that its
//! sources, the seeds that widen the layer before, add to that input. A host with its widening seeds at
//! alpha 1 thus computes what a wider host does.

use esper_base::Shape;
use esper_kernels::Window;

use crate::{Blueprint, Draft, DraftNode, Graph, INPUT, Init, Layer, Node, ValueId, fusion};

type Result<T> = std::result::Result<T, String>;

/// The most slots that can widen one layer. A seed has a graph for each choice of its sources.
pub(crate) const MAX_PER_LAYER: usize = 4;
/// What the name of a tensor that reads a source starts with.
pub(crate) const LINK: &str = "from_slot";

/// Whether the seed's tensor of this name reads another seed's channels.
pub fn is_link(tensor: &str) -> bool {
    tensor.starts_with(LINK)
}

/// Where a slot can widen its host.
#[derive(Debug, Clone)]
pub(crate) struct Site {
    /// The outputs of the widened layer, and of its reader.
    pub widened: ValueId,
    pub reader: ValueId,
    /// The values between them, in order.
    between: Vec<ValueId>,
}

/// Whether a convolution mixes all of its input's channels.
pub(crate) fn mixes(node: &Node) -> bool {
    matches!(node.layer, Layer::Conv { groups: 1, .. })
}

/// What `node` does to its channels, for `channels` others. `None` if it cannot be done to them apart.
pub(crate) fn for_new_channels(host: &Graph, node: &Node, channels: usize) -> Option<Layer> {
    match node.layer {
        Layer::Conv { window, groups, bias, .. } => {
            let is_depthwise =
                [node.shape, host.shape(node.inputs[0])].iter().all(|shape| shape.channels == groups);
            is_depthwise.then_some(Layer::Conv { channels, window, groups: channels, bias })
        }
        Layer::GroupNorm { groups, epsilon } => {
            let groups = (1..=groups).rfind(|&groups| channels.is_multiple_of(groups))?;
            Some(Layer::GroupNorm { groups, epsilon })
        }
        Layer::Rescale { ref scale, .. } if scale.len() > 1 => None,
        Layer::Embed { .. } | Layer::Attend { .. } | Layer::Merge { .. } | Layer::Port { .. } => None,
        Layer::BatchNorm { .. }
        | Layer::LayerNorm { .. }
        | Layer::Relu
        | Layer::LeakyRelu { .. }
        | Layer::Clip { .. }
        | Layer::Gelu
        | Layer::Sigmoid
        | Layer::Tanh
        | Layer::MaxPool { .. }
        | Layer::AvgPool { .. }
        | Layer::Pad { .. }
        | Layer::Mean
        | Layer::Flatten
        | Layer::Add
        | Layer::Sub
        | Layer::Mul
        | Layer::Rescale { .. }
        | Layer::TanhScale
        | Layer::Dropout { .. }
        | Layer::Slot { .. } => Some(node.layer.clone()),
    }
}

/// What a seed calls its copy of `layer`, which is this `number`, from 1, of those that have tensors.
pub(crate) fn copy_name(layer: &Layer, number: usize) -> String {
    format!("{}{number}", if matches!(layer, Layer::Conv { .. }) { "depthwise" } else { "norm" })
}

/// By slot, where it can widen `host`: its features must come from one mixing layer alone, and lead to another.
pub(crate) fn sites(host: &Graph) -> Vec<Option<Site>> {
    // By value, the one mixing layer whose channels it holds.
    let mut origins = vec![None];
    for (value, node) in (1..).zip(&host.nodes) {
        let origin = origins[node.inputs[0]];
        let keeps_channels = || {
            node.inputs.iter().all(|&input| origins[input] == origin)
                && for_new_channels(host, node, 1).is_some()
        };
        let origin = if mixes(node) { Some(value) } else { origin.filter(|_| keeps_channels()) };
        origins.push(origin);
    }
    let mut sites: Vec<Option<Site>> = Vec::new();
    for (slot, _) in (1..).zip(&host.nodes).filter(|(_, node)| matches!(node.layer, Layer::Slot { .. })) {
        let taken = sites.iter().flatten().filter(|site| Some(site.widened) == origins[slot]).count();
        sites.push(site(host, &origins, slot).filter(|_| taken < MAX_PER_LAYER));
    }
    sites
}

fn site(host: &Graph, origins: &[Option<ValueId>], slot: ValueId) -> Option<Site> {
    let widened = origins[slot]?;
    let (mut follows_slot, mut reader) = (vec![false; origins.len()], slot + 1);
    follows_slot[slot] = true;
    loop {
        let node = host.node(reader)?;
        let follows = node.inputs.iter().any(|&input| follows_slot[input]);
        if follows && mixes(node) {
            break;
        }
        follows_slot[reader] = follows && origins[reader] == Some(widened);
        reader += 1;
    }
    let mut leads = vec![false; reader + 1];
    leads[reader] = true;
    for value in (widened + 1..=reader).rev() {
        if leads[value] {
            host.nodes[value - 1].inputs.iter().for_each(|&input| leads[input] = true);
        }
    }
    Some(Site { widened, reader, between: (widened + 1..reader).filter(|&value| leads[value]).collect() })
}

/// `host` with a [`Layer::Merge`] for each site, straight after its reader.
pub(crate) fn with_merges(mut host: Graph, sites: &[Option<Site>]) -> Graph {
    let (mut nodes, mut renumbered) = (Vec::<Node>::new(), vec![INPUT]);
    for (value, node) in (1..).zip(&host.nodes) {
        nodes.push(Node {
            inputs: node.inputs.iter().map(|&input| renumbered[input]).collect(),
            ..node.clone()
        });
        for (slot, site) in sites.iter().enumerate() {
            let Some(site) = site.as_ref().filter(|site| site.reader == value) else { continue };
            nodes.push(Node {
                name: String::new(),
                layer: Layer::Merge { slot },
                inputs: [nodes.len(), renumbered[host.nodes[site.widened - 1].inputs[0]]].into(),
                multiply_adds: 0,
                tensors: node.tensors.end..node.tensors.end,
                parameters: node.parameters.end..node.parameters.end,
                ..node.clone()
            });
        }
        renumbered.push(nodes.len());
    }
    host.places.iter_mut().for_each(|place| place.after = renumbered[place.after]);
    Graph { steps: fusion::steps(&nodes), nodes, ..host }
}

/// A seed's draft, whose input is the reader's output, with its `f` and its new channels. Each of `sources`
/// is a slot, and the shape of the new channels there.
pub(crate) fn seed(
    host: &Graph,
    site: &Site,
    blueprint: Blueprint,
    sources: &[(usize, Shape)],
) -> Result<(Draft, ValueId, ValueId)> {
    let [widened, reader] = [site.widened, site.reader].map(|value| &host.nodes[value - 1]);
    let (&Layer::Conv { channels: width, window, bias, .. }, &Layer::Conv { window: reading, .. }) =
        (&widened.layer, &reader.layer)
    else {
        return Err("only a convolution or a linear layer can be widened".to_owned());
    };
    let channels = if blueprint == Blueprint::Widen { width.max(4) } else { (width / 2).max(2) };
    let (mut draft, input) = (Draft::new(reader.shape), host.shape(widened.inputs[0]));
    let learns = host.steps.iter().any(|step| step.node == site.widened - 1 && step.inputs_learn[0]);
    // New weights start at the scale of the old ones beside them.
    let conv = |name: &str, x: ValueId, channels, window: Window, bias, old: Shape| DraftNode {
        starts: vec![Init::FanIn(old.channels * window.area())],
        ..DraftNode::new(name, Layer::Conv { channels, window, groups: 1, bias }, &[x])
    };

    let x = draft.then(INPUT, Layer::Port { index: 0, shape: input, learns })?;
    let mut sum = draft.add(conv("conv", x, channels, window, bias, input))?;
    for (index, &(slot, shape)) in (1..).zip(sources) {
        let x = draft.then(INPUT, Layer::Port { index, shape, learns: true })?;
        let link = draft.add(conv(&format!("{LINK}{slot}"), x, channels, window, false, input))?;
        sum = draft.join(sum, Layer::Add, link)?;
    }

    // By the host's value, the seed's.
    let (mut copies, mut named) = (vec![sum; site.reader], 0);
    for &value in &site.between {
        let node = &host.nodes[value - 1];
        let inputs: Vec<ValueId> = node.inputs.iter().map(|&input| copies[input]).collect();
        let layer = for_new_channels(host, node, draft.shape(inputs[0]).channels);
        copies[value] = match layer.ok_or_else(|| format!("{} cannot take more channels", node.layer))? {
            Layer::Slot { .. } => inputs[0],
            layer if node.tensors.is_empty() => draft.add(DraftNode::new("", layer, &inputs))?,
            layer => {
                named += 1;
                draft.add(DraftNode::new(&copy_name(&layer, named), layer, &inputs))?
            }
        };
    }
    let (new_channels, read) = (copies[reader.inputs[0]], host.shape(reader.inputs[0]));
    let f = draft.add(conv("out", new_channels, reader.shape.channels, reading, false, read))?;
    Ok((draft, f, new_channels))
}
