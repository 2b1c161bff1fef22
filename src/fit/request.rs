//! What `fit` is asked for.

use std::path::Path;

use esper_base::{Result, refuse};
use esper_data::{Survey, source_at};
use serde::{Deserialize, Serialize};

use super::start::{AUTO, SCRATCH, host_named};
use crate::run::refuse_other_scene;
use crate::scene::{Caps, Host, Resize, Scene, Source};
use crate::task::Options;

/// A year.
const MAX_MINUTES: f64 = 525_600.0;
/// A rare class is repeated until it has this much of an even share.
const BALANCE: f64 = 0.5;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    /// Its data, seed, engine and caps count, and its host if that has weights. What it leaves open there is chosen.
    #[serde(deserialize_with = "Scene::stored")]
    pub(super) scene: Scene,
    pub(super) minutes: f64,
    /// Whether it may start from a pretrained network that its scene does not name. A fit of 0.2.0 does not say.
    #[serde(default)]
    auto: Option<bool>,
}

/// The host of a request whose candidates are fresh.
pub(super) fn no_start() -> Host {
    Host::Mlp { widths: vec![1] }
}

/// The scene that a request for the data at `path` starts from.
pub(crate) fn scene_for(path: &Path, label: Option<&str>, from: &Path, options: &Options) -> Result<Scene> {
    // A fit is known by this scene, so it must not follow later defaults. Each candidate has its own recipe.
    let mut scene = Scene::first_defaults().without_growth(host_named(from)?.unwrap_or_else(no_start));
    (scene.rounds, scene.envs) = (1, 1);
    scene.data.source = source_at(path, label, options.budget())?;
    (scene.data.stratify, scene.data.balance) = (true, Some(BALANCE));
    scene.data.augment = true;
    if matches!(scene.data.source, Source::ImageFolder { .. }) && Survey::of(path)?.are_long {
        scene.data.resize = Resize::Stretch;
    }
    scene.anchor_paths(Path::new("")).map(|()| scene)
}

impl Request {
    pub fn new(mut scene: Scene, from: &Path, max_parameters: usize, minutes: f64) -> Result<Self> {
        if !(0.0..=MAX_MINUTES).contains(&minutes) {
            refuse!("--minutes is {minutes}; it must be above 0, and at most {MAX_MINUTES}");
        }
        scene.check()?;
        scene.max_parameters = Some(max_parameters);
        Ok(Self { scene, minutes, auto: Some(from == Path::new(AUTO)) })
    }

    pub(super) fn is_automatic(&self) -> bool {
        self.auto == Some(true)
    }

    pub fn seconds(&self) -> f64 {
        60.0 * self.minutes
    }

    pub(super) fn cap(&self) -> usize {
        self.scene.max_parameters.unwrap_or(usize::MAX)
    }

    pub(super) fn caps(&self) -> Caps {
        self.scene.caps()
    }

    /// As it carries on the fit in `folder`, which began with `earlier`. Any other request is refused.
    pub(super) fn carrying_on(&self, earlier: &Self, folder: &Path) -> Result<Self> {
        if self.minutes != earlier.minutes {
            let (folder, minutes) = (folder.display(), earlier.minutes);
            refuse!(
                "{folder} holds a fit of {minutes} minutes; give --minutes {minutes}, or choose another --out"
            );
        }
        if let Some(auto) =
            earlier.auto.filter(|_| earlier.auto != self.auto && earlier.scene.host == self.scene.host)
        {
            let (folder, from) = (folder.display(), if auto { AUTO } else { SCRATCH });
            refuse!("{folder} holds a fit that began with --from {from}; give that, or choose another --out");
        }
        let mut then = earlier.scene.clone();
        // It is only a wish, until a table has shown whether it lists images.
        then.data.augment |= self.scene.data.augment && matches!(then.data.source, Source::Table { .. });
        refuse_other_scene(folder, &then, &self.scene)?;
        let mut request = self.clone();
        request.scene.data.axes = then.data.axes;
        Ok(request)
    }
}
