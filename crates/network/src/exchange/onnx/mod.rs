//! ONNX: writing a grown network, and reading a host.

mod arithmetic;
mod columns;
mod constants;
mod equalizing;
mod external;
mod features;
mod file;
mod folded_norms;
mod folding;
mod host;
mod layers;
mod layout;
mod operators;
mod patterns;
mod proto;
mod read;
mod schema;
mod sizes;
mod windows;
mod write;

pub use self::columns::encoding_activations;
pub use self::file::{OnnxFile, OnnxInput};
pub use self::folded_norms::RESTORED_NORM;
pub(super) use self::write::{encode, with_batch};

const PRODUCER: &str = "esper-sim";
/// In a table's export, the value that its columns have become.
const FEATURES: &str = "features";

/// The key, in an export's metadata, of what was folded into each convolution.
const FOLDED: &str = "folded";
/// What the name of a node starts with that only gives channels their gains, or takes those away.
const EQUALIZER: &str = "equalizer";

type Result<T> = std::result::Result<T, String>;
