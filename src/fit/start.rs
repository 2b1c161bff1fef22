//! `--from`: the trained network that candidates start from, and how they are cut and fine-tuned.

use std::path::Path;

use esper_base::{Result, Shape, refuse};
use esper_data::{Dataset, Form, Outline, Part, WEIGHTS_FILE};
use esper_network::backend::cost;
use esper_network::{BACKBONES, Backbone, Graph, Size};

use super::candidate::{Candidate, Design, Recipe};
use super::compute_budget::ComputeBudget;
use super::sampling::{Chooser, series_augmentation};
use crate::scene::{Caps, Data, Host, Optimizer, Scene};
use crate::task::{HostSource, Options, seen};

pub(super) const AUTO: &str = "auto";
pub(super) const SCRATCH: &str = "scratch";

/// The sides that a trained host may get its images at. Small ones are enlarged up to [`ENLARGED`].
const SIDES: [usize; 6] = [64, 96, 128, 160, 192, 224];
/// Those that only a cap on multiply-adds or activations brings it down to.
const LESSER_SIDES: [usize; 2] = [32, 48];
const ENLARGED: usize = 128;
/// The passes that a side must leave time for, at the nominal rate.
const LEAST_PASSES: f64 = 100.0;
/// `auto` takes no pretrained network for smaller images than this, nor if the time allows only a smaller side than that.
const SUITED_SIDES: (usize, usize) = (32, 96);
/// How many times the cap the blocks that are kept may have; the first is usual.
const EXCESS: [f64; 4] = [2.0, 2.0, 1.3, 4.0];
/// Likewise for activations, of which narrowing can take far fewer: the input's are among them.
const EXCESS_ACTIVATIONS: f64 = 1.3;
/// Rates, each with the share of it that the weights which came with the host get; the first is usual.
const USUAL: [[f64; 2]; 5] = [[0.005, 0.1], [0.005, 0.05], [0.005, 0.2], [0.005, 0.5], [0.01, 1.0]];
/// For a network of more than [`LARGE`] parameters.
const GENTLE: [[f64; 2]; 4] = [[0.005, 0.05], [0.005, 0.025], [0.005, 0.1], [0.005, 0.3]];
const LARGE: usize = 500_000;
/// Such a network soon knows its examples by heart, unless it has a teacher or its labels are smoothed by this.
const SMOOTHING: f64 = 0.2;
/// For one that knows nothing but its old classes, and must find features for new ones.
const BOLD: [[f64; 2]; 4] = [[0.02, 0.5], [0.02, 1.0], [0.02, 0.1], [0.005, 0.2]];

/// The host that `--from` names, if it names one.
pub(crate) fn host_named(from: &Path) -> Result<Option<Host>> {
    let (name, exported) = (from.to_str().unwrap_or_default(), from.join("model.onnx"));
    let imported = |path| Host::Onnx { path, mean: None, deviation: None, restore_norms: None };
    let is_weights = from.extension().is_some_and(|ending| ending == "safetensors");
    Ok(Some(if [AUTO, SCRATCH].contains(&name) {
        return Ok(None);
    } else if exported.is_file() {
        if seen::beside(&exported).is_none() {
            refuse!(
                "--from {}: it keeps no record of what its network learnt from, so the test could be too easy. \
                Name the run that made it. If it has seen none of your examples, give --from {}",
                from.display(),
                exported.display()
            );
        }
        imported(exported)
    } else if Backbone::named(name).is_some() || from.join(WEIGHTS_FILE).is_file() || is_weights {
        Host::Pretrained { name: from.to_owned(), blocks: None }
    } else if from.is_file() {
        imported(from.to_owned())
    } else {
        let names = BACKBONES.each_ref().map(|backbone| backbone.file.repository).join(", ");
        refuse!(
            "--from {}: there is no such model; give {AUTO}, {SCRATCH}, an ONNX file, a finished run, or one of {names}",
            from.display()
        );
    }))
}

/// What people know a trained `host` by.
pub(super) fn name_of(host: &Host) -> String {
    match host {
        Host::Onnx { path, .. } if seen::beside(path).is_some() => {
            path.parent().unwrap_or(path).display().to_string()
        }
        Host::Onnx { path, .. } | Host::Pretrained { name: path, .. } => path.display().to_string(),
        _ => SCRATCH.to_owned(),
    }
}

/// `scene`, made to hold its whole host, whatever the caps and however few the examples.
pub(super) fn uncapped(scene: &Scene) -> Scene {
    let mut scene = scene.clone().without_caps();
    scene.training.batch_size = 2;
    scene
}

/// The network that `auto` tries.
pub(super) fn usual_backbone() -> &'static Backbone {
    &BACKBONES[0]
}

/// What is known of some images before they are read.
#[derive(Clone, Copy)]
pub(super) struct Images {
    pub side: usize,
    pub classes: usize,
    pub compute_budget: ComputeBudget,
    pub caps: Caps,
}

impl Images {
    /// The largest side at which a network, of this `graph` at each, leaves enough time and can be narrowed to the caps.
    pub fn side_for(self, graph: impl Fn(usize) -> Option<Graph>) -> usize {
        let caps = Caps { parameters: None, ..within_reach(self.caps, EXCESS[0]) };
        let fits = |&side: &usize| {
            let Some(graph) = graph(side) else { return false };
            let is_useful = side <= ENLARGED || 10 * side <= 11 * self.side;
            let has_time = side <= SIDES[0] || self.compute_budget.passes_at(cost(&graph)) >= LEAST_PASSES;
            // From the usual sides down, a network loses depth and width before it loses more pixels.
            let caps = Caps { multiply_adds: caps.multiply_adds.filter(|_| side > SIDES[0]), ..caps };
            is_useful && has_time && caps.allow(Size::of(&graph))
        };
        LESSER_SIDES.into_iter().chain(SIDES).rfind(fits).unwrap_or(LESSER_SIDES[0])
    }

    pub fn side_for_backbone(self, backbone: &Backbone) -> usize {
        let caps = Caps { parameters: self.caps.parameters, ..Caps::default() };
        let blocks = depth(backbone, (SIDES[0], self.classes), caps, EXCESS[0]);
        self.side_for(|side| graph_of(backbone, blocks, (side, self.classes)))
    }

    /// Whether `backbone` is worth a trial on them: they are large and few enough, and the caps hold two blocks.
    pub fn suit(self, backbone: &Backbone) -> bool {
        let unbounded = Self { caps: Caps { parameters: self.caps.parameters, ..Caps::default() }, ..self };
        self.side >= SUITED_SIDES.0
            && is_within(backbone, Some(2), (SIDES[0], self.classes), within_reach(self.caps, 1.0))
            && unbounded.side_for_backbone(backbone) >= SUITED_SIDES.1
    }
}

/// What a network may start at, if it is to be narrowed to `caps`.
fn within_reach(caps: Caps, excess: f64) -> Caps {
    caps.times([excess, excess, EXCESS_ACTIVATIONS])
}

fn graph_of(backbone: &Backbone, blocks: Option<usize>, (side, classes): (usize, usize)) -> Option<Graph> {
    backbone.host(Shape { height: side, width: side, channels: 3 }, blocks, classes, None).ok()?.finish().ok()
}

/// `data` is its side and its classes.
fn is_within(backbone: &Backbone, blocks: Option<usize>, data: (usize, usize), caps: Caps) -> bool {
    graph_of(backbone, blocks, data).is_some_and(|graph| caps.allow(Size::of(&graph)))
}

/// The most blocks that pass the `caps` by no more than the factor `excess`; `None` if all of it fits. Its activations
/// are at their most in its first blocks, so they have no say.
fn depth(backbone: &Backbone, data: (usize, usize), caps: Caps, excess: f64) -> Option<usize> {
    let caps = Caps { activations: None, ..caps };
    let is_near = |&blocks: &usize| is_within(backbone, Some(blocks), data, within_reach(caps, excess));
    (!is_within(backbone, None, data, caps)).then(|| (1..=backbone.blocks).rfind(is_near).unwrap_or(1))
}

/// The candidates that start from one trained network.
pub(super) struct Start {
    /// The usual one is first.
    designs: Vec<Design>,
    /// Those of a backbone.
    blocks: Option<usize>,
    /// What the user has said of augmentation.
    settings: Data,
    data: Outline,
    training_examples: usize,
    rates: &'static [[f64; 2]],
}

impl Start {
    /// From `scene`'s host, if that comes with weights.
    pub fn of(scene: &Scene, data: &Dataset, options: &Options) -> Result<Option<Self>> {
        if !scene.host.has_weights() {
            return Ok(None);
        }
        let (cap, caps) = (scene.max_parameters.unwrap_or(usize::MAX), scene.caps());
        let sizes = (data.shape.height.max(data.shape.width), data.classes.len());
        let source = HostSource::open(scene)?;
        let blocks = if let HostSource::Pretrained(own) = &source { Some(own.backbone.blocks) } else { None };
        let mut rates: &[_] = if cap > LARGE { &GENTLE } else { &USUAL };
        let designs = match (source, &scene.host) {
            (HostSource::Pretrained(source), Host::Pretrained { name, .. }) => {
                Vec::from(EXCESS.map(|excess| {
                    let blocks = depth(source.backbone, sizes, caps, excess);
                    let (host, narrows) = (
                        Host::Pretrained { name: name.clone(), blocks },
                        !is_within(source.backbone, blocks, sizes, caps),
                    );
                    Design::Trained { host, narrows, teacher: None }
                }))
            }
            (source, host) => {
                let whole = options.catalog(&uncapped(scene), data)?;
                let was_fresh = source.file().is_some_and(|file| file.is_ours && file.pretrained.is_none());
                rates = match whole.host.parameters().min(cap) {
                    ..=LARGE if was_fresh && whole.has_new_head => &BOLD,
                    ..=LARGE => &USUAL,
                    _ => &GENTLE,
                };
                let (narrows, teacher) = (!caps.allow(Size::of(&whole.host)), scene.training.teacher.clone());
                vec![Design::Trained { host: host.clone(), narrows, teacher: teacher.filter(|_| narrows) }]
            }
        };
        Ok(Some(Self {
            designs,
            blocks,
            settings: scene.data.clone(),
            data: data.outline(),
            training_examples: data.part(Part::Train).len(),
            rates,
        }))
    }

    pub fn candidate(&self, chooser: &mut Chooser) -> Candidate {
        let design = self.designs[chooser.pick(&Vec::from_iter(0..self.designs.len()))].clone();
        let [lr, host_lr_scale] = chooser.pick(self.rates);
        let Data { augment, shift, flip, zoom, jitter, .. } = self.settings;
        let (side, augments) =
            (self.data.shape.height.min(self.data.shape.width), augment && self.data.form != Form::Features);
        let zooms = augments && side >= SIDES[0];
        let (usual_shift, usual_jitter) = match self.data.form {
            Form::Series if augments => series_augmentation(chooser, self.data.shape.width),
            _ => (if augments && !zooms { side / 14 } else { 0 }, 0.0),
        };
        let is_whole = matches!(design, Design::Trained { narrows: false, .. });
        let recipe = Recipe {
            optimizer: Optimizer::Muon,
            batch_size: if self.training_examples < 20_000 { 32 } else { 64 }.min(self.training_examples),
            lr,
            host_lr_scale,
            label_smoothing: if is_whole && self.rates == GENTLE { SMOOTHING } else { 0.0 },
            weight_decay: 0.05,
            passes: chooser.pick(&[60.0, 30.0, 120.0, 300.0]),
            shift: shift.unwrap_or(usual_shift),
            jitter: jitter.unwrap_or(usual_jitter),
            flips: flip == Some(true),
            zoom: zoom.unwrap_or(if zooms { chooser.pick(&[2.0, 2.0, 1.4]) } else { 1.0 }),
        };
        Candidate { design, recipe }
    }

    /// All the blocks that the `student` was cut from, to be fine-tuned as its teacher. `None` if it has them whole.
    pub fn teacher_of(&self, student: &Candidate) -> Option<Candidate> {
        let Design::Trained { host: Host::Pretrained { name, blocks }, narrows, .. } = &student.design else {
            return None;
        };
        if !narrows && blocks.is_none_or(|kept| Some(kept) == self.blocks) {
            return None;
        }
        let host = Host::Pretrained { name: name.clone(), blocks: self.blocks };
        let recipe = Recipe { host_lr_scale: 0.1, label_smoothing: 0.0, passes: 24.0, ..student.recipe };
        Some(Candidate { design: Design::Trained { host, narrows: false, teacher: None }, recipe })
    }
}
