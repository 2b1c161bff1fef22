//! ONNX: writing a grown network, and reading a host.

mod columns;
mod constants;
mod file;
mod host;
mod operators;
mod patterns;
mod proto;
mod read;
mod write;

pub(crate) use self::file::{OnnxFile, OnnxInput};
pub(super) use self::write::encode;

const PRODUCER: &str = "esper-sim";
/// In a table's export, the value that its columns have become.
const FEATURES: &str = "features";
