//! What a bug report needs to say about the driver and the cards.

use esper_base::Result;
use esper_torch::{Card, nvrtc};

use crate::task::gpu_count;

pub(super) fn describe() -> Vec<String> {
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

/// Whether NVRTC, as this process loads it, compiles for the first card, or else for sm90. `None` without one.
pub(super) fn compiler() -> Option<Result<String>> {
    nvrtc::version()?;
    let (major, minor) = Card::visible().first().map_or((9, 0), |card| card.capability);
    let source =
        r#"extern "C" __global__ void grow(float* values) { values[threadIdx.x] = expf(values[0]); }"#;
    Some(nvrtc::compile(source, (major, minor)).map(|_| format!("it compiles for sm{major}{minor}")))
}
