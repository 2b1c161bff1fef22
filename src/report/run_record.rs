//! A run's summary and rounds, as the report reads them.

use std::path::{Path, PathBuf};

use esper_base::Result;

use crate::run::reading::{LogReader, RoundRecord};
use crate::run::{METRICS, RunKind, Summary};

pub(super) struct RunRecord {
    pub folder: PathBuf,
    pub summary: Summary,
    pub rounds: Vec<RoundRecord>,
}

impl RunRecord {
    pub fn read(folder: &Path) -> Result<Self> {
        let (summary, rounds) = (Summary::read(folder)?, LogReader::open(&folder.join(METRICS))?.all()?);
        Ok(Self { folder: folder.to_owned(), summary, rounds })
    }

    pub fn is_training(&self) -> bool {
        self.summary.command == RunKind::Train
    }
}
