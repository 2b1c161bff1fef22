//! How a fit that is under way stands, for those who watch its folder.

use std::path::Path;

use esper_base::Result;
use esper_base::json::read_json;
use serde::{Deserialize, Serialize};

use super::FIT_PROGRESS;
use super::race::{Race, RaceSetup};
use super::record::{self, CandidateRecord};

const LISTED: usize = 30;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct FitStatus {
    /// Those that had passed when this was written, and all that the fit may take.
    pub seconds: f64,
    pub total_seconds: f64,
    pub is_racing: bool,
    pub candidates: usize,
    /// Those that have gone furthest, the best first.
    pub leaders: Vec<CandidateRecord>,
    /// Once it has finished.
    #[serde(skip)]
    pub verdict: Option<String>,
}

impl FitStatus {
    fn listing(mut leaders: Vec<CandidateRecord>) -> Self {
        let candidates = leaders.len();
        leaders.sort_by(CandidateRecord::by_merit);
        leaders.truncate(LISTED);
        Self { candidates, leaders, ..Self::default() }
    }

    pub(super) fn of(race: &Race, setup: &RaceSetup, is_racing: bool) -> Self {
        let outline = setup.runner.data.outline();
        let all = race.entrants.iter().map(|entrant| CandidateRecord::of(entrant, &outline));
        Self {
            seconds: setup.clock.now(),
            total_seconds: setup.clock.total,
            is_racing,
            ..Self::listing(all.collect())
        }
    }

    /// Of the fit in `folder`. It is empty before the first save.
    pub fn read(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Stored {
            #[serde(default)]
            #[serde(rename = "outlook")]
            status: FitStatus,
        }
        if folder.join(record::FILE).exists() {
            let record = record::FitRecord::read(folder)?;
            let (verdict, seconds) = (Some(record.verdict()), record.seconds);
            return Ok(Self { seconds, total_seconds: seconds, verdict, ..Self::listing(record.candidates) });
        }
        let stored = folder
            .join(FIT_PROGRESS)
            .exists()
            .then(|| read_json::<Stored>(&folder.join(FIT_PROGRESS), record::FORMAT));
        Ok(stored.transpose()?.map(|stored| stored.status).unwrap_or_default())
    }
}
