//! Whether a folder's results are from the data at hand.

use std::path::Path;

use esper_base::{Result, refuse};
use esper_data::RULES;

use crate::scene::{Scene, Source};

/// What to say if [`DataStamp::is_outdated`].
pub(crate) const SPLIT_OTHERWISE: &str = "its data is now read or split otherwise than when it began";

/// The data that some results are from.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DataStamp<'a> {
    pub hash: &'a str,
    /// The [`RULES`] that read it.
    pub rules: u32,
}

/// For files from before the rules were recorded.
pub(crate) fn first_rules() -> u32 {
    1
}

impl DataStamp<'_> {
    /// Whether newer rules account for the hash that `scene`'s data has `now`.
    pub fn is_outdated(self, scene: &Scene, now: &str) -> bool {
        let is_fixed = matches!(
            scene.data.source,
            Source::Demo | Source::Cifar10 | Source::Cifar10At { .. } | Source::Text { .. }
        );
        self.hash != now && self.rules < RULES && (scene.has_variety() || !is_fixed)
    }

    pub fn refuse_other(self, folder: &Path, scene: &Scene, now: &str) -> Result<()> {
        if self.hash != now && !self.is_outdated(scene, now) {
            refuse!(
                "{}: this run began on other data, or another Onnx host (hash {}, now {now}); restore that or choose another --out",
                folder.display(),
                self.hash
            );
        }
        Ok(())
    }
}
