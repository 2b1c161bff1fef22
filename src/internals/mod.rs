//! What only the benchmarks and the Python package need. It may change in any release.

mod actions;
mod products;

#[cfg(feature = "libtorch")]
pub use esper_torch::Counts;

pub use self::actions::{Numbering, head_values};
pub use self::products::{Products, peak_rate, products};
pub use crate::cli::{Common, CompareArgs, FitArgs, compare_request, fit_request, refuse_unreadable, run};
pub use crate::compare::{CompareRequest, Comparison, compare};
pub use crate::control::observation_size;
pub use crate::fit::{FitWatcher, fit};
pub use crate::predict::predict;
pub use crate::report::report_on;
pub use crate::sim::Inspection;
