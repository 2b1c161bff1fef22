//! Which back end a scene gets on some devices.

use super::lanes::Cpu;
use super::{NOMINAL_RATE, cost};
use crate::network::{Catalog, Layer, Node};
use crate::scene::{Kernels, Scene};
use crate::tensor::Devices;

/// From this many inputs times outputs, libtorch's matrix units outrun our GPU kernels.
const WIDE: usize = 96 * 96;

/// The least that a layer takes in a training batch on a GPU, in our kernels and in libtorch.
const OWN_LAYER_SECONDS: f64 = 15e-6;
const LIBTORCH_LAYER_SECONDS: f64 = 150e-6;

pub(super) enum Choice {
    Lanes(Cpu),
    Warps,
    Libtorch,
}

/// Whether wide convolutions do most of the host's work.
fn is_wide(catalog: &Catalog) -> bool {
    let host = &catalog.host;
    let is_wide = |node: &&Node| match node.layer {
        Layer::Conv { channels, groups, .. } => {
            host.shape(node.inputs[0]).channels / groups * (channels / groups) >= WIDE
        }
        _ => false,
    };
    2 * host.nodes.iter().filter(is_wide).map(|node| node.multiply_adds).sum::<usize>() > host.multiply_adds()
}

impl Choice {
    pub fn of(scene: &Scene, catalog: &Catalog, devices: &Devices) -> Self {
        let engine = &scene.engine;
        match engine.kernels {
            Kernels::Libtorch => Self::Libtorch,
            _ if devices.is_cpu() => {
                let cpu = if engine.amp { Cpu::bfloat16().next() } else { Cpu::available().next() };
                cpu.map_or(Self::Libtorch, Self::Lanes)
            }
            _ if engine.amp => Self::Libtorch,
            Kernels::Auto if is_wide(catalog) => Self::Libtorch,
            Kernels::Auto | Kernels::Own => Self::Warps,
        }
    }
}

/// Why `--amp`, which sent a scene to libtorch, will slow it down.
pub(super) fn cost_of_amp(scene: &Scene, catalog: &Catalog, devices: &Devices) -> Option<&'static str> {
    if !scene.engine.amp || scene.engine.kernels == Kernels::Libtorch {
        None
    } else if devices.is_cpu() {
        Some(
            "our kernels find no bfloat16 instructions on this CPU, so --amp trains in libtorch, which is slower",
        )
    } else {
        (!is_wide(catalog)).then_some(
            "our GPU kernels compute in float32, so --amp trains in libtorch, which is slower on layers this narrow",
        )
    }
}

/// Advice, if this many `threads` would train a batch of all `hosts` before a GPU had launched it.
pub(crate) fn too_small_for_a_gpu(
    scene: &Scene,
    catalog: &Catalog,
    devices: &Devices,
    (hosts, threads): (usize, usize),
) -> Option<String> {
    let layer_seconds = match Choice::of(scene, catalog, devices) {
        _ if devices.is_cpu() => return None,
        Choice::Libtorch => LIBTORCH_LAYER_SECONDS,
        Choice::Warps | Choice::Lanes(_) => OWN_LAYER_SECONDS,
    };
    let (host, batch) = (&catalog.host, scene.training.batch_size);
    let on_cpu = (hosts * batch) as f64 * cost(host) / NOMINAL_RATE / hosts.min(threads) as f64;
    (on_cpu < layer_seconds * host.steps.len() as f64).then(|| {
        "this scene is too small to gain from a GPU, which would spend its time on launches: --devices cpu should \
         be faster. More envs, a larger training.batch_size or a wider host would fill the GPU"
            .to_owned()
    })
}
