//! How `fit` reads its data: at which size, and for which start.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use esper_base::notes::{self, some_of};
use esper_base::{Error, Result, Shape, refuse};
use esper_data::{Dataset, Form, Outline, Part, Reader, Survey, least_of_a_class};
use esper_network::exchange::OnnxInput;

use super::compute_budget::ComputeBudget;
use super::request::Request;
use super::start::{Images, usual_backbone};
use crate::scene::{Caps, Data, Host, Resize, Scene, Source};
use crate::task::{HostSource, Models, Options};

/// The seconds that reading may take however few are asked for, so that a refusal can say how many would do.
const LEAST_READING: f64 = 5.0;
/// The share of the time that `auto` waits for a download.
const DOWNLOAD_SHARE: f64 = 0.3;
/// More validation examples than this would tell little more, and are better trained on.
const MAX_VALIDATION: usize = 3_000;
/// The most steps of a column and of all columns, and the parameters of the cap that each needs.
const STEPS: (usize, usize, usize) = (16, 256, 40);
/// The sides that larger images are scaled to, for a fresh network.
const SIDES: [usize; 5] = [16, 24, 32, 48, 64];
/// The least cost of a network that can use a pixel.
const COST_OF_A_PIXEL: f64 = 2_000.0;
/// The least multiply-adds and activations of such a network, and the side below which no budget takes an image.
const BUDGET_OF_A_PIXEL: [usize; 2] = [400, 12];
const LEAST_SIDE: usize = 8;
/// The activations that an export takes for each feature of a number.
const ACTIVATIONS_OF_A_CURVE: usize = 110;
/// Fewer examples than this get no larger a side, which leaves their time to wider networks.
const FEWEST_EXAMPLES: usize = 25_000;

/// What a fit has chosen already.
#[derive(Clone, Default)]
pub(super) struct Chosen {
    /// The host that its candidates start from, which has no weights if they are fresh.
    pub host: Option<Host>,
    pub size: Option<Option<usize>>,
}

impl Request {
    /// [`Request::read`], which gives up when it has taken all the time since the fit `began`.
    pub(super) fn read_in_time(
        &self,
        options: &Options,
        chosen: Chosen,
        began: Instant,
    ) -> Result<(Scene, Dataset)> {
        let (deadline, minutes) =
            (began + Duration::from_secs_f64(self.seconds().max(LEAST_READING)), self.minutes);
        let hasty = Options { stop: options.stop.at(deadline), ..options.clone() };
        match self.read(&hasty, chosen) {
            Err(Error::Interrupted) if options.stop.signal().is_none() => {
                refuse!(
                    "--minutes is {minutes}, too little even to read this data here; give more, or fewer examples"
                )
            }
            read => read,
        }
    }

    /// The data, and the scene that reads it for its host. The data has yet to be adapted to that.
    pub(super) fn read(&self, options: &Options, Chosen { host, size }: Chosen) -> Result<(Scene, Dataset)> {
        let (mut scene, may_pretrain) = (self.scene.clone(), host.is_none() && self.is_automatic());
        scene.host = host.unwrap_or(scene.host);
        let models = Models::open(&scene)?;
        // Weights that cannot be had are refused before the data is read.
        models.host.weights(&options.store, &options.stop)?;
        let mut settings = scene.data.clone();
        settings.size = size.unwrap_or(settings.size);
        let images = |examples: usize, side: usize, classes: usize| {
            let compute_budget = ComputeBudget::nominal(self.seconds(), options.budget().threads, examples);
            Images { side, classes, compute_budget, caps: self.caps() }
        };
        let pretrains = OnceLock::new();
        let trained_side = |images: Images, is_usual_form: bool| {
            let suits = || may_pretrain && is_usual_form && images.suit(usual_backbone());
            match *pretrains.get_or_init(|| suits() && self.has_usual_backbone(options)) {
                true => Some(images.side_for_backbone(usual_backbone())),
                false => self.side_of_start(&models.host, images),
            }
        };
        let side_for = |survey: &Survey| {
            let images = images(survey.images, survey.side.unwrap_or(usize::MAX / 16), survey.classes);
            trained_side(images, true)
                .unwrap_or_else(|| fresh_side(images.compute_budget, images.caps).min(images.side))
        };
        let read = Reader { side_for: Some(&side_for), ..models.reader(options.reader(&settings)) }.read()?;
        let Outline { shape, form, examples, classes } = read.outline();
        let own_side = shape.height.min(shape.width);
        match &mut settings.source {
            Source::ImageFolder { size, .. } => (*size, settings.size) = (shape.width, Some(shape.width)),
            Source::Table { .. } if form.is_image() => settings.size = Some(shape.width),
            _ => {}
        }
        if form == Form::Features && !scene.host.has_weights() {
            let Caps { multiply_adds, activations, .. } = self.caps();
            let weights = self.cap().min(multiply_adds.unwrap_or(usize::MAX));
            let curves = activations
                .map_or(usize::MAX, |cap| (cap / ACTIVATIONS_OF_A_CURVE).saturating_sub(shape.channels));
            let steps = STEPS.0.min(STEPS.1.min(weights / STEPS.2).min(curves) / shape.channels);
            settings.steps = settings.steps.or((steps > 0).then_some(steps));
        }
        if examples < 3 {
            refuse!("only {examples} examples are left once the test set is held out; at least 3 are needed");
        }
        if size.is_none() && form.is_image() {
            let images = images(examples, own_side, classes);
            let side = match trained_side(images, form == Form::Pixels && [1, 3].contains(&shape.channels)) {
                None if scene.host.has_weights() => None,
                // Scaling by less than a third would blur them and save little.
                None => Some(fresh_side(images.compute_budget, images.caps).min(own_side)).filter(|side| {
                    2 * own_side >= 3 * side || shape.pixels().isqrt() > largest_side(images.caps)
                }),
                side => side,
            };
            settings.size = settings.size.or(side);
        }
        if pretrains.get() == Some(&true) {
            scene.host = Host::Pretrained { name: usual_backbone().file.repository.into(), blocks: None };
        }
        settings.validation = settings.validation.or(Some((examples / 10).clamp(1, MAX_VALIDATION)));
        let Data { shift, flip, zoom, jitter, .. } = settings;
        settings.augment &=
            form != Form::Features || shift.is_some() || flip.is_some() || zoom.or(jitter).is_some();
        let data = read.split(&models.reader(options.reader(&settings)))?;
        note_choices(&settings, &data);
        Ok((Scene { data: settings, ..scene }, data))
    }

    /// The side that a `host` which the user named should get these `images` at.
    fn side_of_start(&self, host: &HostSource, images: Images) -> Option<usize> {
        match host {
            HostSource::Written(_) => None,
            HostSource::Pretrained(host) => Some(images.side_for_backbone(host.backbone)),
            HostSource::Imported(file) => match file.input {
                OnnxInput::Images { sides: [Some(height), Some(width)], .. } => {
                    (height == width).then_some(width)
                }
                OnnxInput::Images { channels, .. } => Some(images.side_for(|side| {
                    let draft = file.host(Shape { height: side, width: side, channels }, None, None);
                    draft.and_then(|draft| draft.finish()).ok()
                })),
                _ => None,
            },
        }
    }

    /// Gets its weights, or says why not.
    fn has_usual_backbone(&self, options: &Options) -> bool {
        let seconds = DOWNLOAD_SHARE * self.seconds();
        let stop = options.stop.at(Instant::now() + Duration::from_secs_f64(seconds));
        let cause = match usual_backbone().file.get(&options.store, &stop) {
            Ok(_) => return true,
            Err(Error::Interrupted) => format!("its download did not end within {seconds:.0} seconds"),
            Err(error) => error.to_string(),
        };
        if options.stop.signal().is_none() {
            notes::warn(format!(
                "a pretrained network would suit these images, but the fit starts from nothing: {cause}"
            ));
        }
        false
    }
}

/// The largest side that `caps` leave a fresh network enough for.
fn largest_side(caps: Caps) -> usize {
    let pixels = [caps.multiply_adds, caps.activations].into_iter().zip(BUDGET_OF_A_PIXEL);
    let pixels = pixels.filter_map(|(cap, each)| Some(cap? / each)).min().unwrap_or(usize::MAX);
    (pixels.isqrt() / 4 * 4).max(LEAST_SIDE)
}

/// The largest side that the time and the `caps` allow a fresh network.
pub(super) fn fresh_side(compute_budget: ComputeBudget, caps: Caps) -> usize {
    let examples = compute_budget.examples.max(FEWEST_EXAMPLES);
    let usual_cost = ComputeBudget { examples, ..compute_budget }.usual_cost();
    let is_affordable = |&side: &usize| (side * side) as f64 * COST_OF_A_PIXEL <= usual_cost;
    SIDES.into_iter().rfind(is_affordable).unwrap_or(SIDES[0]).min(largest_side(caps))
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
