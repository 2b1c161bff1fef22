//! Playing many episodes side by side, and writing each down as it ends.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use esper_base::threads::one_on_each_thread;
use esper_base::{Result, notes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::run::progress;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Line<T> {
    format: u32,
    #[serde(rename = "contestant")]
    decider: String,
    episode: usize,
    result: T,
}

/// A progress file with a line of JSON for each episode.
pub(crate) struct EpisodeLog<T> {
    path: PathBuf,
    /// By controller and episode. Also held while a line is written.
    earlier: Mutex<HashMap<(String, usize), T>>,
    pub resumed: bool,
}

impl<T: Serialize + DeserializeOwned + Send> EpisodeLog<T> {
    /// A line that a kill or a full disk cut short is left out, and its episode played again.
    pub fn open(path: PathBuf) -> Self {
        let lines = File::open(&path)
            .into_iter()
            .flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
        let whole = lines
            .filter_map(|line| serde_json::from_slice::<Line<T>>(&line).ok())
            .filter(|line| line.format == FORMAT);
        let earlier: HashMap<_, _> = whole.map(|line| ((line.decider, line.episode), line.result)).collect();
        if !earlier.is_empty() {
            notes::inform(format!("resuming after {} episodes", earlier.len()));
        }
        Self { path, resumed: !earlier.is_empty(), earlier: Mutex::new(earlier) }
    }

    /// The results of `decider`'s episodes 1 to `count`. `ended` hears of each, and whether it was played now.
    pub fn play(
        &self,
        decider: &str,
        count: usize,
        play: impl Fn(usize) -> Result<T> + Sync,
        ended: impl Fn(bool) + Sync,
    ) -> Result<Vec<T>> {
        one_on_each_thread(count, |index| {
            let episode = index + 1;
            let earlier = self.lock().remove(&(decider.to_owned(), episode));
            let is_new = earlier.is_none();
            let result = earlier
                .map_or_else(|| play(episode).map(|result| self.write(decider, episode, result)), Ok)?;
            ended(is_new);
            Ok(result)
        })
    }

    fn lock(&self) -> std::sync::MutexGuard<'_, HashMap<(String, usize), T>> {
        self.earlier.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The work is worth finishing even on a full disk, so a failure only warns.
    fn write(&self, decider: &str, episode: usize, result: T) -> T {
        let line = Line { format: FORMAT, decider: decider.to_owned(), episode, result };
        let append = || {
            // The break comes first, to end any line that was cut short.
            let bytes = [b"\n", &serde_json::to_vec(&line)?[..]].concat();
            let _turn = self.lock();
            File::options().create(true).append(true).open(&self.path)?.write_all(&bytes)
        };
        if let Err(cause) = append() {
            notes::warn(format!(
                "cannot write {} ({cause}), so a stop would lose episodes",
                self.path.display()
            ));
        }
        line.result
    }

    pub fn close(self) -> Result<()> {
        progress::remove(&self.path)
    }
}
