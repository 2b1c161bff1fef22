//! What a bug report needs to say about the driver and the cards.

use esper_base::Result;
use esper_cuda::{Card, compile_kernels, nvrtc};

use crate::task::gpu_count;

pub(super) fn describe() -> Vec<String> {
    esper_torch::load_nvrtc();
    let cuda = |version: Option<(i32, i32)>| {
        version.map_or("none".to_owned(), |(major, minor)| format!("CUDA {major}.{minor}"))
    };
    let mut lines = vec![
        format!("NVRTC: {}", cuda(nvrtc::version())),
        format!("Driver: {}", cuda(Card::driver_version())),
        format!("GPUs: {}", gpu_count()),
    ];
    lines.extend(Card::visible().iter().enumerate().map(
        |(index, Card { name, capability: (major, minor), bytes })| {
            format!("cuda:{index}: {name}, compute capability {major}.{minor}, {} GiB", bytes >> 30)
        },
    ));
    lines.extend(std::env::var("CUDA_VISIBLE_DEVICES").map(|list| format!("CUDA_VISIBLE_DEVICES: {list:?}")));
    lines
}

/// Whether NVRTC, as this process loads it, compiles our kernels for the first card, or else for sm90. `None` without one.
pub(super) fn compiler() -> Option<Result<String>> {
    nvrtc::version()?;
    let (major, minor) = Card::visible().first().map_or((9, 0), |card| card.capability);
    Some(compile_kernels((major, minor)).map(|_| format!("it compiles for sm{major}{minor}")))
}
