//! The kernels' source, which is compiled for a card when it is first used.

use esper_base::Result;

use crate::ffi::nvrtc;

/// The kernels' source, after a definition of a warp and of its matrix units.
macro_rules! source {
    (on $warp:literal and $units:literal) => {
        source!($warp, $units, "task.cu", "examples.cu", "conv.cu", "conv_tf32.cu", "conv_gradient.cu",
            "batch_norm.cu", "lines.cu", "pointwise.cu", "pools.cu", "tokens.cu", "optimizer.cu")
    };
    ($($file:literal),+) => {
        concat!($("#line 1 \"", $file, "\"\n", include_str!(concat!("kernels/", $file))),+)
    };
}

#[cfg(feature = "testing")]
pub(crate) const EMULATED: &str = source!(on "emulated_warp.cpp" and "emulated_matrix_units.cpp");

/// Machine code for cards of this compute `capability`. It needs no card.
pub fn compile_kernels(capability: (i32, i32)) -> Result<Vec<u8>> {
    nvrtc::compile(source!(on "warp.cu" and "matrix_units.cu"), capability)
}
