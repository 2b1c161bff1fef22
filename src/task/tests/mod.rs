//! Networks, back ends and exports, as scenes compile them.

mod backbones;
pub(crate) mod backends;
#[cfg(feature = "libtorch")]
mod cuda;
#[cfg(feature = "libtorch")]
mod devices;
mod exchange;
mod networks;
mod optimizer;
#[cfg(feature = "libtorch")]
mod padding;
mod pytorch;
pub(crate) mod reshaping;
mod threads;
mod transfer;
