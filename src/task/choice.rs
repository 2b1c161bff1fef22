//! Which back end a scene gets on some devices.

use esper_base::Result;
use esper_kernels::Cpu;
use esper_network::backend::too_small_for_a_gpu;
use esper_network::{Graph, Layer, Node};

use super::{Devices, require_libtorch};
use crate::scene::{Engine, Kernels, Scene};

/// From this size a host trains faster in libtorch, which leaves weights on the card between epochs.
const MANY_PARAMETERS: usize = 2_000_000;
/// Past this many tokens, libtorch's attention is faster.
const LONG_WINDOW: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Choice {
    Cpu(Cpu),
    Cuda,
    Libtorch,
}

/// The CPU, if our kernels can train there.
fn own_cpu(engine: &Engine) -> Option<Cpu> {
    let found = if engine.amp { Cpu::bfloat16().next() } else { Cpu::available().next() };
    found.filter(|_| engine.kernels != Kernels::Libtorch)
}

fn is_large(host: &Graph) -> bool {
    let attends_far =
        |node: &Node| matches!(node.layer, Layer::Attend { window, .. } if window > LONG_WINDOW);
    host.parameters() >= MANY_PARAMETERS || host.nodes.iter().any(attends_far)
}

/// Whether our CPU kernels would be faster than a GPU. It counts the machine's cores, so that no result depends on `--threads`.
pub(super) fn is_faster_on_cpu(scene: &Scene, host: &Graph) -> bool {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    own_cpu(&scene.engine).is_some()
        && too_small_for_a_gpu(host, scene.training.batch_size, scene.envs, cores)
}

impl Choice {
    pub fn of(scene: &Scene, host: &Graph, devices: &Devices) -> Self {
        let engine = &scene.engine;
        match engine.kernels {
            _ if devices.is_cpu() || devices.is_automatic() && is_faster_on_cpu(scene, host) => {
                own_cpu(engine).map_or(Self::Libtorch, Self::Cpu)
            }
            _ if engine.amp => Self::Libtorch,
            Kernels::Own => Self::Cuda,
            Kernels::Auto if !is_large(host) => Self::Cuda,
            Kernels::Auto | Kernels::Libtorch => Self::Libtorch,
        }
    }
}

/// Why `--amp`, which sent a scene to libtorch, will slow it down.
#[cfg(feature = "libtorch")]
pub(super) fn cost_of_amp(engine: &Engine, host: &Graph, devices: &Devices) -> Option<&'static str> {
    if !engine.amp || engine.kernels == Kernels::Libtorch {
        None
    } else if devices.is_cpu() {
        Some(
            "our kernels find no bfloat16 instructions on this CPU, so --amp trains in libtorch, which is slower",
        )
    } else {
        (!is_large(host)).then_some("our GPU kernels have no bfloat16, so --amp trains in libtorch, which is slower on a host this small")
    }
}

/// Refuses a scene that our own kernels cannot train, in a build that has no others.
pub(crate) fn check_backend(Scene { engine, .. }: &Scene, devices: &Devices) -> Result<()> {
    if devices.is_cpu() && own_cpu(engine).is_some() {
        Ok(())
    } else {
        require_libtorch(beyond_own_kernels(engine))
    }
}

/// Why a CPU has to train in libtorch.
pub(super) fn beyond_own_kernels(engine: &Engine) -> &'static str {
    match engine.kernels {
        Kernels::Libtorch => "engine.kernels=Libtorch",
        _ if engine.amp => "--amp on a CPU without bfloat16 instructions",
        _ => "a CPU without AVX2 or NEON",
    }
}
