//! What is done with runs: comparing controllers, growing a network, recordings, sweeps and reports.

mod bookmark;
mod compare;
mod comparison;
mod episode;
mod export;
mod grow;
mod ledger;
mod pretrain;
mod progress;
mod record;
mod report;
mod slurm;
mod statistics;
mod sweep;
mod table;

pub(crate) use compare::{Contest, Control, compare};
pub(crate) use episode::PolicySource;
pub(crate) use grow::grow;
pub(crate) use pretrain::{Library, pretrain};
pub(crate) use record::record;
pub(crate) use report::{check_report, report};
use statistics::Interval;
pub(crate) use sweep::Sweep;
use table::Table;
