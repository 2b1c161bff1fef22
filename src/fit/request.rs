//! What `fit` is asked for, and how it reads the data.

use std::path::Path;
use std::time::{Duration, Instant};

use esper_base::notes::{self, some_of};
use esper_base::{Error, Result, refuse};
use esper_data::{Dataset, Outline, Part, Reader, Survey, least_of_a_class, source_at};
use serde::{Deserialize, Serialize};

use super::compute_budget::ComputeBudget;
use crate::run::refuse_other_scene;
use crate::scene::{Data, Host, Resize, Scene, Source};
use crate::task::Options;

/// A year.
const MAX_MINUTES: f64 = 525_600.0;
/// The seconds that reading may take however few are asked for, so that a refusal can say how many would do.
const LEAST_READING: f64 = 5.0;
/// A rare class is repeated until it has this much of an even share.
const BALANCE: f64 = 0.5;
/// More validation examples than this would tell little more, and are better trained on.
const MAX_VALIDATION: usize = 3_000;
/// The most steps of a column and of all columns, and the parameters of the cap that each needs.
const STEPS: (usize, usize, usize) = (16, 256, 40);
/// The sides that larger images are scaled to.
const SIDES: [usize; 5] = [16, 24, 32, 48, 64];
/// The least cost of a network that can use a pixel.
const COST_OF_A_PIXEL: f64 = 2_000.0;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    /// Its data, seed, engine and cap count. What it leaves open there is chosen.
    #[serde(deserialize_with = "Scene::stored")]
    pub(super) scene: Scene,
    pub(super) minutes: f64,
}

/// The scene that a request for the data at `path` starts from.
pub(crate) fn scene_for(path: &Path, label: Option<&str>, options: &Options) -> Result<Scene> {
    // A fit is known by this scene, so it must not follow later defaults. Each candidate has its own recipe.
    let mut scene = Scene::first_defaults().without_growth(Host::Mlp { widths: vec![1] });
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
    pub fn new(mut scene: Scene, max_parameters: usize, minutes: f64) -> Result<Self> {
        if !(0.0..=MAX_MINUTES).contains(&minutes) {
            refuse!("--minutes is {minutes}; it must be above 0, and at most {MAX_MINUTES}");
        }
        scene.check()?;
        scene.max_parameters = Some(max_parameters);
        Ok(Self { scene, minutes })
    }

    pub fn seconds(&self) -> f64 {
        60.0 * self.minutes
    }

    pub(super) fn cap(&self) -> usize {
        self.scene.max_parameters.unwrap_or(usize::MAX)
    }

    /// Refuses to carry on the fit in `folder`, which began with `earlier`, for any other request.
    pub(super) fn refuse_other(&self, earlier: &Self, folder: &Path) -> Result<()> {
        if self.minutes != earlier.minutes {
            let (folder, minutes) = (folder.display(), earlier.minutes);
            refuse!(
                "{folder} holds a fit of {minutes} minutes; give --minutes {minutes}, or choose another --out"
            );
        }
        let mut then = earlier.scene.clone();
        // It is only a wish, until a table has shown whether it lists images.
        then.data.augment |= self.scene.data.augment && matches!(then.data.source, Source::Table { .. });
        refuse_other_scene(folder, &then, &self.scene)
    }

    /// [`Request::read`], which gives up when it has taken all the time since the fit `began`.
    pub(super) fn read_in_time(&self, options: &Options, began: Instant) -> Result<(Data, Dataset)> {
        let (deadline, minutes) =
            (began + Duration::from_secs_f64(self.seconds().max(LEAST_READING)), self.minutes);
        let hasty = Options { stop: options.stop.at(deadline), ..options.clone() };
        match self.read(&hasty, None) {
            Err(Error::Interrupted) if options.stop.signal().is_none() => {
                refuse!(
                    "--minutes is {minutes}, too little even to read this data here; give more, or fewer examples"
                )
            }
            read => read,
        }
    }

    /// The data, and the settings that read it. A fit that carries on has the `size` that it chose before.
    pub(super) fn read(&self, options: &Options, size: Option<Option<usize>>) -> Result<(Data, Dataset)> {
        let mut settings = self.scene.data.clone();
        let affordable = |examples: usize| {
            let cost =
                ComputeBudget::nominal(self.seconds(), options.budget().threads, examples).usual_cost();
            SIDES
                .into_iter()
                .rfind(|&side| (side * side) as f64 * COST_OF_A_PIXEL <= cost)
                .unwrap_or(SIDES[0])
        };
        settings.size = size.unwrap_or(settings.size);
        let side_for = |survey: &Survey| affordable(survey.images).min(survey.side.unwrap_or(usize::MAX));
        let read = Reader { side_for: Some(&side_for), ..options.reader(&settings) }.read()?;
        let Outline { shape, form, examples, .. } = read.outline();
        match &mut settings.source {
            Source::ImageFolder { size, .. } => (*size, settings.size) = (shape.width, Some(shape.width)),
            Source::Table { .. } if form.is_image() => settings.size = Some(shape.width),
            _ => {}
        }
        if !form.is_image() {
            let steps = STEPS.0.min(STEPS.1.min(self.cap() / STEPS.2) / shape.channels);
            settings.steps = settings.steps.or((steps > 0).then_some(steps));
        }
        if examples < 3 {
            refuse!("only {examples} examples are left once the test set is held out; at least 3 are needed");
        }
        let side = affordable(examples);
        // Scaling by less than a third would blur them and save little.
        if size.is_none() && form.is_image() && 2 * shape.height.min(shape.width) >= 3 * side {
            settings.size = settings.size.or(Some(side));
        }
        settings.validation = settings.validation.or(Some((examples / 10).clamp(1, MAX_VALIDATION)));
        settings.augment &= form.is_image() || settings.shift.is_some() || settings.flip.is_some();
        let data = read.split(&options.reader(&settings))?;
        note_choices(&settings, &data);
        Ok((settings, data))
    }
}

/// Adds to what the readers have said.
fn note_choices(settings: &Data, data: &Dataset) {
    if settings.source.path().is_none() {
        notes::inform(format!("{:?}: {}", settings.source, data.describe()));
    }
    if settings.resize == Resize::Stretch {
        notes::inform("images are stretched to a square, so that none is cropped".to_owned());
    }
    let counts = data.class_counts(&[Part::Train]);
    let least = least_of_a_class(settings.balance.unwrap_or(0.0), data.part(Part::Train).len(), counts.len());
    let rare = data.classes.iter().zip(counts).filter(|&(_, count)| count < least);
    let rare = some_of(rare.map(|(class, count)| format!("{class} ({count})")));
    if !rare.is_empty() {
        notes::inform(format!("rare classes are repeated until each has {least} training examples: {rare}"));
    }
}
