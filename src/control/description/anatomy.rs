//! What a host's graph says of its slots, and a seed's graph of its kind.

use std::ops::Range;

use esper_network::{Catalog, Graph, Init, Layer, Layout, Node, SeedKey};

pub(super) const PLACE_FEATURES: usize = 15;
pub(super) const KIND_FEATURES: usize = 11;

/// The logarithm of `size` over `other`, within 2 of 0 for all but absurd ratios.
pub(super) fn log_ratio(size: f32, other: f32) -> f32 {
    ((size.max(1e-9) / other.max(1e-9)).ln() / 2.0).clamp(-2.0, 2.0)
}

/// From 0 towards 1, and half way at `half`. It keeps sizes far past any that a policy met near those that it did.
pub(super) fn saturating(size: f32, half: f32) -> f32 {
    size / (size + half)
}

pub(super) fn mixes_channels(node: &Node) -> bool {
    matches!(node.layer, Layer::Conv { groups: 1, .. })
}

fn mixes_pixels(node: &Node) -> bool {
    matches!(node.layer, Layer::Conv { window, .. } if window.area() > 1)
}

/// The share of a graph's convolutions and linear layers that look at more than one pixel.
pub(super) fn spatial_share(graph: &Graph) -> f32 {
    let count = |test: fn(&Node) -> bool| graph.nodes.iter().filter(|node| test(node)).count() as f32;
    count(mixes_pixels) / count(|node| matches!(node.layer, Layer::Conv { .. })).max(1.0)
}

/// A slot's place in its host.
#[derive(Debug, Clone)]
pub(super) struct SlotAnatomy {
    /// How many layers that mix channels come before it. Slots that are alike in this share a width.
    pub depth: usize,
    pub width: usize,
    /// The tensors of the last such layer before it, and of the first after it.
    pub tensors: [Range<usize>; 2],
    pub features: [f32; PLACE_FEATURES],
}

/// By slot.
pub(super) fn places(host: &Graph, classes: usize) -> Vec<SlotAnatomy> {
    let layers: Vec<(usize, &Node)> =
        host.nodes.iter().enumerate().filter(|(_, node)| mixes_channels(node)).collect();
    let hidden = &layers[..layers.len().saturating_sub(1)];
    let log_widths = hidden.iter().map(|(_, node)| (node.shape.channels as f32).ln());
    let typical_width = (log_widths.sum::<f32>() / hidden.len().max(1) as f32).exp();
    let place = |(at, slot): (usize, &Node)| {
        let depth = layers.partition_point(|&(index, _)| index < at);
        let [before, after] = [depth.checked_sub(1), Some(depth)].map(|index| Some(layers.get(index?)?.1));
        let width = before.map_or(slot.shape.channels, |node| node.shape.channels);
        let against = |other: Option<usize>| other.map_or(0.0, |other| log_ratio(width as f32, other as f32));
        let share = |node: Option<&Node>| {
            node.map_or(0.0, |node| node.parameters.len() as f32 / host.parameters() as f32)
        };
        let features = [
            depth as f32 / layers.len().max(1) as f32,
            f32::from(depth <= 1),
            f32::from(depth + 1 >= layers.len()),
            (slot.shape.pixels() as f32 / host.input.pixels() as f32).sqrt().min(2.0),
            saturating(slot.shape.pixels() as f32 - 1.0, 16.0),
            saturating(width as f32, 4.0),
            saturating(width as f32, 24.0),
            against(before.map(|node| host.shape(node.inputs[0]).channels)),
            against(after.map(|node| node.shape.channels)),
            against(Some(classes)),
            log_ratio(width as f32, typical_width),
            share(before),
            share(after),
            f32::from(before.is_some_and(mixes_pixels)),
            f32::from(after.is_some_and(mixes_pixels)),
        ];
        SlotAnatomy {
            depth,
            width,
            tensors: [before, after].map(|node| node.map_or(0..0, |node| node.tensors.clone())),
            features,
        }
    };
    host.nodes
        .iter()
        .enumerate()
        .filter(|(_, node)| matches!(node.layer, Layer::Slot { .. }))
        .map(place)
        .collect()
}

/// A blueprint in one slot.
#[derive(Debug, Clone)]
pub(super) struct BlueprintAnatomy {
    /// Those that it adds to the layer before the slot; negative if it takes some.
    pub new_channels: f32,
    /// Those that it adds to the host as that starts, or takes.
    pub multiply_adds: usize,
    /// Read from its layers and not from its name, so that they describe a blueprint that no policy has met.
    pub features: [f32; KIND_FEATURES],
}

/// The layers that write, pass on or read the group in `slot`.
fn layers_of_group(catalog: &Catalog, slot: usize) -> Vec<&Node> {
    let holds = |value: usize| {
        catalog.group_at(slot).is_some_and(|group| catalog.template.channels_in(value, group) > 0)
    };
    (1..)
        .zip(&catalog.host.nodes)
        .filter(|&(value, node)| holds(value) || holds(node.inputs[0]))
        .map(|(_, node)| node)
        .collect()
}

impl BlueprintAnatomy {
    /// In the host's starting `layout`. A seed that resizes a group is described by that group's layers.
    pub fn of(layout: &Layout, key: SeedKey, place: &SlotAnatomy) -> Self {
        let (catalog, SeedKey { slot, blueprint, .. }) = (&*layout.catalog, key);
        let branch = (!blueprint.widens() && !blueprint.narrows()).then(|| catalog.branch(key));
        let nodes = branch.map_or_else(|| layers_of_group(catalog, slot), |seed| seed.nodes.iter().collect());
        let step = catalog.group_at(slot).map_or(0, |group| catalog.template.groups[group].step());
        let channels = (layout.units_for(key, None).unwrap_or(0) * step) as f32;
        let new_channels = if blueprint.narrows() { -channels } else { channels };
        let has = |test: &dyn Fn(&Node) -> bool| f32::from(nodes.iter().any(|node| test(node)));
        let layers = || nodes.iter().filter(|node| mixes_channels(node));
        let widest = layers().map(|node| node.shape.channels).max().unwrap_or(place.width);
        let last_weight = branch
            .and_then(|seed| Some(seed.tensor(nodes.iter().rfind(|node| !node.tensors.is_empty())?, 0)));
        let is_bent = |node: &Node| {
            matches!(node.layer, Layer::Relu | Layer::LeakyRelu { .. } | Layer::Clip { .. } | Layer::Gelu)
        };
        let features = [
            f32::from(blueprint.widens()) - f32::from(blueprint.narrows()),
            (new_channels / place.width as f32).min(2.0),
            saturating(layers().count() as f32, 2.0),
            if branch.is_none() { 0.0 } else { log_ratio(widest as f32, place.width as f32) },
            has(&|node| mixes_pixels(node) && mixes_channels(node)),
            has(&|node| {
                mixes_pixels(node)
                    || matches!(
                        node.layer,
                        Layer::Attend { .. } | Layer::AvgPool { .. } | Layer::MaxPool { .. }
                    )
            }),
            has(&|node| node.layer.is_norm()),
            has(&is_bent),
            has(&|node| node.layer == Layer::Mul),
            f32::from(branch.and_then(|seed| seed.nodes.last()).is_some_and(is_bent)),
            f32::from(last_weight.is_some_and(|tensor| matches!(tensor.init, Init::Constant(0.0)))),
        ];
        Self {
            new_channels,
            multiply_adds: layout.change_by(key).unwrap_or_default().multiply_adds,
            features,
        }
    }
}
