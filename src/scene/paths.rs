//! The paths in a scene.

use std::path::{Path, PathBuf};

use esper_base::{Error, Result, refuse};
use esper_data::{DATA_FOLDER, GENERAL};

use super::Scene;

/// The policy's file in a run's folder.
pub(crate) const POLICY: &str = "policy.safetensors";
/// The most scenes that one may name in its variety, and those in theirs.
pub(super) const MAX_NAMED_SCENES: usize = 64;

/// Whether `source`, in `folder`, names the built-in policy. A run or a file of that name comes first.
pub(crate) fn names_general(folder: &Path, source: &Path) -> bool {
    let found = folder.join(source);
    source.as_os_str() == GENERAL && !found.is_file() && !found.join(POLICY).exists()
}

impl Scene {
    /// With its paths blank. It is their contents that decide what a run computes.
    pub(crate) fn without_paths(&self) -> Self {
        let mut scene = self.clone();
        scene.paths().into_iter().filter_map(|(_, path)| path).for_each(PathBuf::clear);
        scene.variety = self.variety.without_paths();
        scene
    }

    /// The files and folders that its data, its host and its teacher come from.
    pub(crate) fn input_files(&self) -> Vec<&Path> {
        let listed = self.variety.whole_scenes().flat_map(Self::input_files);
        self.data
            .source
            .path()
            .into_iter()
            .chain(self.host.path())
            .chain(self.training.teacher.as_deref())
            .chain(listed)
            .chain(self.variety.folder.as_deref())
            .collect()
    }

    /// Each field that may hold a path.
    fn paths(&mut self) -> [(&'static str, Option<&mut PathBuf>); 4] {
        [
            ("data.source", self.data.source.path_mut()),
            ("host", self.host.path_mut()),
            ("training.teacher", self.training.teacher.as_mut()),
            ("ppo.init_policy", self.ppo.init_policy.as_mut()),
        ]
    }

    /// Makes paths absolute, so that the resolved scene runs from anywhere.
    pub(crate) fn anchor_paths(&mut self, folder: &Path) -> Result<()> {
        self.anchor_within(folder, &mut { MAX_NAMED_SCENES })
    }

    /// [`Scene::anchor_paths`], which may read `files_left` more scenes.
    pub(super) fn anchor_within(&mut self, folder: &Path, files_left: &mut usize) -> Result<()> {
        self.variety.anchor(folder, files_left)?;
        for (field, path) in self.paths() {
            let stays = |path: &Path| match field {
                "data.source" => path.starts_with(DATA_FOLDER),
                "ppo.init_policy" => names_general(folder, path),
                _ => false,
            };
            let Some(path) = path.filter(|path| !stays(path)) else { continue };
            let joined = match (path.strip_prefix("~"), std::env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => folder.join(&path),
            };
            *path =
                std::path::absolute(&joined).map_err(|cause| Error::Input(format!("{field}: {cause}")))?;
            if path.to_str().is_none() {
                refuse!("{field}: the path {} is not UTF-8", path.display());
            }
        }
        Ok(())
    }
}
