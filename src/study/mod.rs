//! What is done with runs: comparing controllers, growing, fitting and using a network, recordings and sweeps.

mod arena;
mod bookmark;
mod calibration;
mod compare;
mod comparison;
mod divergence;
mod doctor;
mod episode;
mod findings;
mod fit;
mod grounds;
mod grow;
mod growth;
mod ledger;
mod plans;
mod predict;
mod predictions;
mod pretrain;
mod progress;
mod publishing;
mod quality;
mod record;
mod replicates;
mod slurm;
mod statistics;
mod sweep;
mod table;
mod task_plans;
mod verdict;
mod widened;

pub(crate) use compare::{Contest, Control, compare};
pub(crate) use comparison::{Comparison, FILE as COMPARISON};
pub(crate) use doctor::doctor;
pub(crate) use episode::PolicySource;
pub(crate) use fit::{
    CandidateRecord, FIT, FitRecord, FitWatcher, Mistake, Outlook, PROGRESS as FIT_PROGRESS, Request,
    TestRecord, fit, scene_for,
};
pub(crate) use grow::{Grown, Told, grow};
pub(crate) use predict::predict;
pub(crate) use predictions::Predictions;
pub(crate) use pretrain::{Library, pretrain};
pub(crate) use quality::{Bin, Quality, TwoClasses};
pub(crate) use record::record;
pub(crate) use slurm::{SbatchOptions, Submission};
pub(crate) use statistics::Interval;
pub(crate) use sweep::{FILE as SWEEP, Sweep};
pub(crate) use table::Table;

/// Writes the report on a folder whose results are complete, and returns its path.
pub(crate) type Reporter<'a> =
    &'a (dyn Fn(&std::path::Path) -> crate::error::Result<std::path::PathBuf> + Sync);
