//! What is done with runs: comparing controllers, growing a network, sweeps and reports.

mod compare;
mod episode;
mod slurm;
mod statistics;
mod sweep;
mod table;

pub(crate) use compare::{Contest, Control, compare};
pub(crate) use episode::PolicySource;
use statistics::Interval;
pub(crate) use sweep::Sweep;
use table::Table;
pub(crate) fn report(
    f: &[std::path::PathBuf],
    _: Option<&std::path::Path>,
) -> crate::Result<std::path::PathBuf> {
    Ok(f[0].clone())
}
