//! A sweep as its runs' summaries show it now.

use std::path::{Path, PathBuf};
use std::time::Duration;

use esper_base::Result;

use super::run_state::{Stamp, age, stamp};
use crate::run::{SUMMARY, Status, Summary};
use crate::sweep::{SWEEP, Sweep};

#[derive(Default)]
pub(super) struct WatchedRun {
    pub label: String,
    folder: PathBuf,
    pub rounds: usize,
    /// `None` before it has started, and the error if it cannot be read.
    pub summary: Option<Result<Summary>>,
    stamp: Stamp,
}

pub(super) struct SweepState {
    pub folder: PathBuf,
    pub members: Vec<WatchedRun>,
    stamp: Stamp,
}

impl WatchedRun {
    pub fn summary(&self) -> Option<&Summary> {
        self.summary.as_ref()?.as_ref().ok()
    }

    pub fn rounds_done(&self) -> usize {
        self.summary().map_or(0, |summary| summary.rounds_done.min(self.rounds))
    }

    /// `None` for one that waits, as a finished run does once the sweep asks for more rounds.
    pub fn status(&self) -> Option<Status> {
        let status = self.summary()?.status;
        (status != Status::Finished || self.rounds_done() == self.rounds).then_some(status)
    }

    pub fn round_seconds(&self) -> Option<f64> {
        self.summary()
            .filter(|summary| summary.rounds_done > 0)
            .map(|summary| summary.seconds / summary.rounds_done as f64)
    }

    pub fn silence(&self) -> Duration {
        age(self.stamp).unwrap_or_default()
    }
}

impl SweepState {
    pub fn read(folder: &Path) -> Result<Self> {
        let (stamp, sweep) = (stamp(&folder.join(SWEEP)), Sweep::read(folder)?);
        let members = sweep.runs.iter().map(|run| WatchedRun {
            label: format!("{} seed={}", sweep.label(run), run.seed).trim_start().to_owned(),
            folder: folder.join(&run.folder),
            rounds: sweep.rounds_of(run),
            ..WatchedRun::default()
        });
        let mut state = Self { folder: folder.to_owned(), members: members.collect(), stamp };
        state.refresh_members();
        Ok(state)
    }

    fn refresh_members(&mut self) {
        for member in &mut self.members {
            let stamp = stamp(&member.folder.join(SUMMARY));
            if stamp != member.stamp {
                (member.stamp, member.summary) = (stamp, stamp.map(|_| Summary::read(&member.folder)));
            }
        }
    }

    pub fn refresh(&mut self) -> Result<()> {
        if stamp(&self.folder.join(SWEEP)) == self.stamp {
            self.refresh_members();
        } else {
            *self = Self::read(&self.folder)?;
        }
        Ok(())
    }

    pub fn started_folder(&self, index: usize) -> Option<PathBuf> {
        self.members.get(index).filter(|member| member.summary.is_some()).map(|member| member.folder.clone())
    }
}
