//! How often long work saves its progress.

use std::time::{Duration, Instant};

use esper_base::Result;

/// A save is due once the last is this many times as old as it took to write, or older than this.
const DUE_AFTER: (u32, Duration) = (50, Duration::from_secs(30));

/// When the next save is due. The first is at once.
#[derive(Debug, Default)]
pub(crate) struct Cadence(Option<Instant>);

impl Cadence {
    /// With the first save after a `delay`.
    pub fn after(delay: Duration) -> Self {
        Self(Some(Instant::now() + delay))
    }

    pub fn save_if_due(&mut self, save: impl FnOnce() -> Result<()>) -> Result<()> {
        let began = Instant::now();
        if self.0.is_none_or(|due| began >= due) {
            save()?;
            self.0 = Some(Instant::now() + (began.elapsed() * DUE_AFTER.0).min(DUE_AFTER.1));
        }
        Ok(())
    }
}
