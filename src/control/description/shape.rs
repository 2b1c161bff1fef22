//! What a policy is told of the shape that a network has now: its size against the caps, each slot's group of channels,
//! and what each candidate would change.

use esper_network::backend::probe::GroupGradients;
use esper_network::{Blueprint, Catalog, Extent, Graph, Layer, Layout, Size};

use super::anatomy::{log_ratio, mixes_channels, saturating};
use crate::lifecycle::{SEED_EPOCHS, SlotView};
use crate::scene::{Caps, Optimizer, Scene};

const SETTING_FEATURES: usize = 7;
pub(super) const SIZE_FEATURES: usize = SETTING_FEATURES + 12;
const SITE_FEATURES: usize = 3;
const GRADIENT_FEATURES: usize = 7;
pub(super) const GROUP_FEATURES: usize = SITE_FEATURES + 13 + GRADIENT_FEATURES;
pub(super) const CHANGE_FEATURES: usize = 7;
/// The room that is shown where there is no cap.
const ENDLESS: f32 = 2.0;

/// What stays the same throughout a task.
#[derive(Debug)]
pub(super) struct ShapeDescriber {
    caps: Caps,
    rent: f32,
    /// The layers that mix channels, at the start.
    layers: usize,
    setting: [f32; SETTING_FEATURES],
    /// By slot.
    sites: Vec<[f32; SITE_FEATURES]>,
}

/// By value, about how much of the input's width one of its pixels sees.
fn receptive_fields(host: &Graph) -> Vec<f32> {
    let mut fields = vec![1.0 / host.input.width as f32];
    for node in &host.nodes {
        let (read, width) =
            (node.inputs.iter().map(|&input| fields[input]), host.shape(node.inputs[0]).width);
        let own = match node.layer {
            Layer::Conv { window, .. } | Layer::MaxPool { window } | Layer::AvgPool { window, .. } => {
                (window.kernel[1] - 1) as f32 / width as f32
            }
            _ => 0.0,
        };
        fields.push(read.fold(0.0, f32::max) + own);
    }
    fields
}

/// The two measures of a size.
fn both(size: Size) -> [f32; 2] {
    [size.parameters, size.multiply_adds].map(|count| count as f32)
}

/// The mean of the logarithms of those `values` that are above 0, raised again.
fn typical(values: impl Iterator<Item = f32>) -> f32 {
    let logs: Vec<f32> = values.filter(|&value| value > 0.0).map(f32::ln).collect();
    (logs.iter().sum::<f32>() / logs.len().max(1) as f32).exp()
}

impl ShapeDescriber {
    pub fn new(scene: &Scene, catalog: &Catalog) -> Self {
        let (host, fields) = (&catalog.host, receptive_fields(&catalog.host));
        let count =
            |test: &dyn Fn(&esper_network::Node) -> bool| host.nodes.iter().filter(|node| test(node)).count();
        let layers = count(&mixes_channels);
        let setting = [
            f32::from(scene.host.has_weights()),
            f32::from(scene.training.optimizer == Optimizer::Muon),
            f32::from(catalog.reshaping.reuses_slots),
            f32::from(count(&|node| matches!(node.layer, Layer::Attend { .. })) > 0),
            count(&|node| node.layer == Layer::Add) as f32 / layers.max(1) as f32,
            log_ratio(host.input.len() as f32, 400.0),
            log_ratio(fields[host.output()], 1.0),
        ];
        let site = |slot: usize| {
            let holds = |value| {
                catalog.group_at(slot).is_some_and(|group| catalog.template.channels_in(value, group) > 0)
            };
            let mixing = || (1..).zip(&host.nodes).filter(|(_, node)| mixes_channels(node));
            let [writers, readers] = [
                mixing().filter(|&(value, _)| holds(value)).count(),
                mixing().filter(|(_, node)| holds(node.inputs[0])).count(),
            ];
            [
                saturating(writers as f32, 1.0),
                saturating(readers as f32, 1.0),
                log_ratio(fields[catalog.slot_values[slot]], 0.5),
            ]
        };
        let sites = (0..catalog.slots.len()).map(site).collect();
        Self { caps: scene.caps(), rent: scene.reward.rent as f32, layers, setting, sites }
    }

    /// `gradients` are by group, and empty if there are none.
    pub fn of<'a>(&'a self, layout: &'a Layout, gradients: &'a [GroupGradients]) -> Shape<'a> {
        let (catalog, extent) = (&*layout.catalog, layout.after_cuts());
        let slots = 0..catalog.slots.len();
        let widths =
            Vec::from_iter(slots.clone().map(|slot| catalog.channels_at(slot, &extent.units) as f32));
        let measured = || slots.clone().filter_map(|slot| gradients.get(catalog.group_at(slot)?));
        let typical_gradients =
            [typical(measured().map(|own| own.usage)), typical(measured().map(|own| own.of_new))];
        let typical_width = typical(widths.iter().copied());
        Shape {
            task: self,
            layout,
            size: layout.size(),
            extent,
            widths,
            typical_width,
            gradients,
            typical_gradients,
        }
    }
}

/// One network, as it will be once its live seeds are fossils.
pub(super) struct Shape<'a> {
    task: &'a ShapeDescriber,
    layout: &'a Layout,
    /// As the caps count it.
    pub size: Size,
    extent: Extent,
    /// By slot.
    widths: Vec<f32>,
    typical_width: f32,
    gradients: &'a [GroupGradients],
    /// Of the groups' usage, and of their new channels' gradients.
    typical_gradients: [f32; 2],
}

impl Shape<'_> {
    /// How far `size` is below each cap.
    fn room(&self, size: Size) -> [f32; 2] {
        let (caps, taken) = ([self.task.caps.parameters, self.task.caps.multiply_adds], both(size));
        [0, 1].map(|kind| caps[kind].map_or(ENDLESS, |cap| 1.5 * log_ratio(cap as f32, taken[kind])))
    }

    /// With so many epochs `left`.
    pub fn host(&self, left: usize, acted_on: u64) -> impl Iterator<Item = f32> {
        let catalog = &self.layout.catalog;
        let ([parameters, multiply_adds], start) =
            (both(catalog.size(&self.extent)), both(Size::of(&catalog.host)));
        let (room, blocks) = (self.room(self.size), self.extent.blocks.len());
        let now: [f32; SIZE_FEATURES - SETTING_FEATURES] = [
            log_ratio(parameters, 3e3),
            log_ratio(multiply_adds, 2e5),
            log_ratio(parameters, start[0]),
            log_ratio(multiply_adds, start[1]),
            room[0],
            room[1],
            room[0].min(room[1]),
            log_ratio(self.typical_width, 12.0),
            log_ratio((self.task.layers + 2 * blocks) as f32, 5.0),
            f32::from(left >= SEED_EPOCHS),
            f32::from(left >= 2 * SEED_EPOCHS),
            acted_on.count_ones() as f32 / self.widths.len().max(1) as f32,
        ];
        self.task.setting.into_iter().chain(now)
    }

    pub fn slot(&self, slot: usize, view: &SlotView, acted_on: u64) -> impl Iterator<Item = f32> {
        let (catalog, width) = (&self.layout.catalog, self.widths[slot]);
        let against = |other: Option<usize>| {
            other.and_then(|other| self.widths.get(other)).map_or(0.0, |&other| 2.0 * log_ratio(width, other))
        };
        let group = catalog.group_at(slot);
        // The shares of the network that grow with this group's width.
        let costs = group.map_or([0.0; 2], |group| {
            let mut wider = self.extent.clone();
            wider.units[group] += 1;
            let [now, then] = [&self.extent, &wider].map(|extent| both(catalog.size(extent)));
            [0, 1].map(|kind| (then[kind] / now[kind] - 1.0) * self.extent.units[group] as f32)
        });
        let now: [f32; GROUP_FEATURES - SITE_FEATURES - GRADIENT_FEATURES] = [
            f32::from(acted_on >> slot & 1 == 1),
            f32::from(group.is_some()),
            f32::from(view.seed.is_some_and(|seed| seed.blueprint == Blueprint::Deepen)),
            saturating(self.extent.blocks.iter().filter(|block| block.0 == slot).count() as f32, 1.0),
            log_ratio(width, 12.0),
            saturating(width, 4.0),
            2.0 * log_ratio(width, catalog.features(slot).channels as f32),
            2.0 * log_ratio(width, self.typical_width),
            log_ratio(width, catalog.host.shape(catalog.host.output()).channels as f32),
            against(slot.checked_sub(1)),
            against(Some(slot + 1)),
            costs[0],
            costs[1],
        ];
        let [usage, of_new] = self.typical_gradients;
        let measured = group.and_then(|group| self.gradients.get(group));
        let gradients = measured.map_or([0.0; GRADIENT_FEATURES], |own| {
            [
                log_ratio(own.usage, usage),
                log_ratio(own.usage / width, usage / self.typical_width),
                own.least_used[0],
                own.least_used[1],
                log_ratio(own.of_new, of_new),
                log_ratio(own.of_new, own.of_old),
                own.agreement,
            ]
        });
        self.task.sites[slot].into_iter().chain(now).chain(gradients)
    }

    /// A seed of `blueprint` that would take the network to the size `then`.
    pub fn change(&self, blueprint: Blueprint, then: Size) -> [f32; CHANGE_FEATURES] {
        let ([now, after], [room, left]) =
            ([self.size, then].map(both), [self.size, then].map(|size| self.room(size)));
        let growth = [0, 1].map(|kind| 4.0 * log_ratio(after[kind], now[kind]));
        let (room, left) = (room[0].min(room[1]), left[0].min(left[1]));
        [
            f32::from(blueprint == Blueprint::Deepen),
            f32::from(!blueprint.reshapes()),
            growth[0],
            growth[1],
            (self.task.rent * growth[0] / 2.0).asinh(),
            left,
            (room - left) / (room.abs() + 0.05),
        ]
    }
}
