//! Which back end a scene gets on some devices.

use super::lanes::Cpu;
use crate::network::{Catalog, Layer, Node};
use crate::scene::{Kernels, Scene};
use crate::tensor::Devices;

/// From this many inputs times outputs, libtorch's matrix units outrun our GPU kernels.
const WIDE: usize = 96 * 96;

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
