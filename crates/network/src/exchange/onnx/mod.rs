//! ONNX: writing a grown network, and reading a host.

mod arithmetic;
mod columns;
mod constants;
mod external;
mod features;
mod file;
mod folded_norms;
mod host;
mod layout;
mod operators;
mod patterns;
mod proto;
mod read;
mod schema;
mod sizes;
mod windows;
mod write;

pub use self::file::{OnnxFile, OnnxInput};
pub use self::folded_norms::RESTORED_NORM;
pub(super) use self::write::encode;

const PRODUCER: &str = "esper-sim";
/// In a table's export, the value that its columns have become.
const FEATURES: &str = "features";

type Result<T> = std::result::Result<T, String>;
