//! Which candidates are tried: a usual one, and random ones around it.

use esper_base::random::{Key, Purpose, Stream};
use esper_base::{Result, refuse};
use esper_data::{Dataset, Form, MAX_SHIFT, Outline, Part};
use esper_network::Size;
use esper_network::backend::cost;
use rand::RngExt;

use super::candidate::{Candidate, Design, Recipe};
use super::compute_budget::ComputeBudget;
use super::design::{Family, HostDesign};
use super::request::Request;
use super::stages;
use super::start::Start;
use crate::scene::{Caps, Data, Optimizer};

/// Smaller images are taken for rows of features.
const LEAST_SIDE: usize = 4;
/// Below this pressure, the winner trains many times as long as the race can. Shallow networks and bold recipes
/// lead early and end lower, so they are not drawn.
const PLENTIFUL_BELOW: f64 = 30.0;
/// A network for series gets at least so many parameters, if the cap allows.
const SERIES_PARAMETERS: usize = 30_000;
/// It takes at least about this many steps, however few its examples.
const LEAST_STEPS: usize = 800;
/// From this many series on, longer training and smoothed labels gain more than a race does.
const MANY_SERIES: usize = 2_000;
/// Groups of this many series are taken for wearers, whose sensors differ. A short race would choose too little jitter.
const SERIES_OF_A_WEARER: usize = 50;

/// Each choice of a candidate. Without a stream, every list gives its first value.
pub(super) struct Chooser(pub Option<Stream>);

impl Chooser {
    pub fn pick<T: Copy>(&mut self, values: &[T]) -> T {
        values[self.0.as_mut().map_or(0, |stream| stream.random_range(0..values.len()))]
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.0.as_mut().is_some_and(|stream| stream.random_ratio(1, times))
    }
}

pub(super) struct CandidateSampler {
    /// If there is one, all candidates start from it.
    pub start: Option<Start>,
    data: Outline,
    training_examples: usize,
    /// What the user has said of augmentation.
    settings: Data,
    cap: usize,
    caps: Caps,
    /// Whether the usual network for these images would pass a cap on multiply-adds or activations.
    is_on_a_budget: bool,
    has_large_groups: bool,
    seed: u64,
    compute_budget: ComputeBudget,
    /// The network that is fastest to train, among those of the fewest parameters.
    least: HostDesign,
}

fn dense(widths: Vec<usize>) -> HostDesign {
    HostDesign {
        family: Family::Dense { normalises: false, is_smooth: false, input_dropout: 0.0 },
        widths,
        dropout: 0.0,
    }
}

impl CandidateSampler {
    /// For a fit that has these `seconds` left. Refuses a cap that no network fits.
    pub fn new(
        request: &Request,
        settings: &Data,
        data: &Dataset,
        (seconds, threads): (f64, usize),
    ) -> Result<Self> {
        let has_large_groups =
            data.part(Part::Validation).len() >= SERIES_OF_A_WEARER * data.validation_groups;
        let (training_examples, data, cap) = (data.part(Part::Train).len(), data.outline(), request.cap());
        if training_examples < 2 {
            refuse!("data.validation leaves {training_examples} example to train on; at least 2 are needed");
        }
        let (caps, side) = (request.caps(), data.shape.height.max(data.shape.width));
        let compute_budget = ComputeBudget::nominal(seconds, threads, training_examples);
        let is_on_a_budget = has_pixels(&data) && {
            let (family, proportions) = stages::for_images(&mut Chooser(None), side, false);
            let limits =
                (Caps { parameters: caps.parameters, ..Caps::default() }, compute_budget.usual_cost());
            let usual =
                HostDesign { family, widths: Vec::new(), dropout: 0.0 }.sized(&proportions, &data, limits);
            usual.and_then(|usual| usual.graph(&data)).is_some_and(|graph| !caps.allow(Size::of(&graph)))
        };
        let mut sampler = Self {
            start: None,
            data,
            training_examples,
            settings: settings.clone(),
            cap,
            caps,
            is_on_a_budget,
            has_large_groups,
            seed: request.scene.seed,
            compute_budget,
            least: dense(Vec::new()),
        };
        sampler.least = sampler.smallest()?;
        Ok(sampler)
    }

    fn smallest(&self) -> Result<HostDesign> {
        let thinnest = self.convolutional(&mut Chooser(None), false).map(|(family, proportions)| {
            HostDesign { family, widths: vec![1; proportions.len()], dropout: 0.0 }
        });
        let sized = |design: HostDesign| Some((Size::of(&design.graph(&self.data)?), design));
        let mut designs =
            Vec::from_iter(thinnest.into_iter().chain([dense(Vec::new()), dense(vec![1])]).filter_map(sized));
        if let Some(at) = designs.iter().position(|&(size, _)| self.caps.allow(size)) {
            return Ok(designs.swap_remove(at).1);
        }
        // The caps that the nearest of them passes.
        let passed = |size: Size| self.caps.against(size).filter(|(_, cap, needed)| needed > cap);
        let distance = |size: Size| {
            passed(size).map(|(_, cap, needed)| needed as f64 / cap.max(1) as f64).product::<f64>()
        };
        let nearest = designs.iter().map(|own| own.0).min_by(|&a, &b| distance(a).total_cmp(&distance(b)));
        let (given, least): (Vec<_>, Vec<_>) = passed(nearest.unwrap_or_default())
            .map(|(field, cap, needed)| (format!("--{}", field.replace('_', "-")), cap, needed))
            .map(|(flag, cap, needed)| (format!("{flag} is {cap}"), format!("{flag} {needed}")))
            .unzip();
        refuse!(
            "{}, too few for any network on this data; give at least {}",
            given.join(" and "),
            least.join(" ")
        )
    }

    /// `None` for data that has nothing to convolve along.
    fn convolutional(&self, chooser: &mut Chooser, is_deep: bool) -> Option<(Family, Vec<f64>)> {
        let side = self.data.shape.height.max(self.data.shape.width);
        match self.data.form {
            Form::Series => Some(stages::for_series(chooser, side, self.cap)),
            _ if self.is_on_a_budget => Some(stages::for_images_on_a_budget(chooser, side)),
            _ => has_pixels(&self.data).then(|| stages::for_images(chooser, side, is_deep)),
        }
    }

    pub fn nominal_rate(&self) -> f64 {
        self.compute_budget.rate
    }

    pub fn least(&self) -> Candidate {
        if self.start.is_some() {
            return self.usual(self.nominal_rate());
        }
        self.with_recipe(&mut Chooser(None), self.least.clone(), self.compute_budget)
    }

    /// Whether the winner will train many times as long as a race can.
    pub fn has_plentiful_images(&self, rate: f64) -> bool {
        let compute_budget = ComputeBudget { rate, ..self.compute_budget };
        has_pixels(&self.data)
            && self.start.is_none()
            && self.pressure(compute_budget, compute_budget.usual_cost(), self.cap) < PLENTIFUL_BELOW
    }

    pub fn has_many_series(&self) -> bool {
        self.data.form == Form::Series && self.training_examples >= MANY_SERIES
    }

    /// What is best on most data. `rate` is the cost that a thread trains through in a second.
    pub fn usual(&self, rate: f64) -> Candidate {
        self.candidate(&mut Chooser(None), rate)
    }

    /// Candidate `number`. Some share their network or their recipe with the `leader`.
    pub fn draw(&self, number: usize, rate: f64, leader: Option<&Candidate>) -> Candidate {
        if number == 0 {
            return self.usual(rate);
        }
        let mut chooser =
            Chooser(Some(Key { round: number, ..Key::of_run(self.seed) }.stream(Purpose::Candidates)));
        let Candidate { design, recipe } = self.candidate(&mut chooser, rate);
        match leader.map(|leader| (leader.clone(), chooser.pick(&[0, 1, 2]))) {
            Some((leader, 1)) => Candidate { design, ..leader },
            Some((leader, 2)) => Candidate { recipe, ..leader },
            _ => Candidate { design, recipe },
        }
    }

    fn candidate(&self, chooser: &mut Chooser, rate: f64) -> Candidate {
        if let Some(start) = &self.start {
            return start.candidate(chooser);
        }
        let compute_budget = ComputeBudget { rate, ..self.compute_budget };
        let drawn_cost = compute_budget.cost_at(chooser.pick(&[0.5, 0.0, 0.5, 0.75, 1.0]));
        // A race that sees only the start of training would choose the cheapest, so there none is cheaper.
        let most_cost =
            if self.has_plentiful_images(rate) { compute_budget.usual_cost() } else { drawn_cost };
        // Such data is soon learnt by heart, so smaller networks and dropout may do better.
        let pressure = self.pressure(compute_budget, most_cost, self.cap);
        let is_scarce = pressure > 100.0;
        let tries_dense = has_pixels(&self.data) && is_scarce && chooser.one_in(8);
        let (family, proportions, share, dropout) = if !tries_dense
            && let Some((family, proportions)) = self.convolutional(chooser, pressure < PLENTIFUL_BELOW)
        {
            let (share, dropout) = if self.data.form == Form::Series {
                // Larger ones do no better on few series, and leave time for fewer folds.
                (if is_scarce { chooser.pick(&[0.3, 0.3, 1.0]) } else { 1.0 }, 0.0)
            } else if is_scarce && !self.is_on_a_budget {
                (chooser.pick(&[1.0, 1.0, 1.0, 0.5]), chooser.pick(&[0.2, 0.0, 0.4]))
            } else {
                (1.0, 0.0)
            };
            (family, proportions, share, dropout)
        } else {
            let input_dropout = chooser.pick(&[0.0, 0.0, 0.0, 0.05, 0.1, 0.2, 0.3]);
            let family = Family::Dense {
                normalises: chooser.pick(&[true, false]),
                is_smooth: chooser.pick(&[true, false]),
                input_dropout,
            };
            let depth = chooser.pick(&[2, 2, 2, 3, 3, 1, 1, 4, 0]);
            (
                family,
                vec![1.0; depth],
                chooser.pick(&[0.3, 1.0, 1.0, 0.3, 0.1, 0.03, 0.01]),
                chooser.pick(&[0.1, 0.0, 0.0, 0.2, 0.4]),
            )
        };
        let dropout = if proportions.is_empty() { 0.0 } else { dropout };
        let design = HostDesign { family, widths: Vec::new(), dropout };
        // A small cap is used in full.
        let cap = ((share * self.cap as f64) as usize)
            .max(self.cap.min(20 * (self.data.shape.channels + self.data.classes)));
        let cap = if self.data.form == Form::Series { cap.max(self.cap.min(SERIES_PARAMETERS)) } else { cap };
        let design =
            design.sized(&proportions, &self.data, (Caps { parameters: Some(cap), ..self.caps }, most_cost));
        self.with_recipe(chooser, design.unwrap_or_else(|| self.least.clone()), compute_budget)
    }

    /// How much of its examples a network of this `cost` and size could learn by heart in the time.
    fn pressure(&self, compute_budget: ComputeBudget, cost: f64, parameters: usize) -> f64 {
        compute_budget.passes_at(cost) * parameters as f64 / self.training_examples as f64
    }

    fn with_recipe(
        &self,
        chooser: &mut Chooser,
        design: HostDesign,
        compute_budget: ComputeBudget,
    ) -> Candidate {
        let examples = self.training_examples;
        let (parameters, cost) =
            design.graph(&self.data).map_or((0, 1.0), |graph| (graph.parameters(), cost(&graph)));
        let convolves = matches!(design.family, Family::Convolutional { .. });
        let usual_batch = match examples {
            ..2_000 => 32,
            2_000..20_000 => 64,
            _ if convolves => 64,
            _ => 128,
        };
        let batch_size = (usual_batch * if convolves { 1 } else { chooser.pick(&[1, 1, 2]) }).min(examples);
        let pressure = self.pressure(compute_budget, cost, parameters);
        let has_series = self.data.form == Form::Series;
        let (lr, weight_decay, passes) = if has_series {
            let least = (chooser.pick(&[1, 1, 2]) * LEAST_STEPS * batch_size) as f64 / examples as f64;
            (chooser.pick(&[0.02, 0.02, 0.01]), 0.05, least.max(300.0))
        } else if convolves && pressure < PLENTIFUL_BELOW {
            (chooser.pick(&[0.01, 0.02]), 0.05, 300.0)
        } else if convolves {
            (
                chooser.pick(&[0.02, 0.01, 0.005, 0.02]),
                chooser.pick(&[0.05, 0.02, 0.1]),
                chooser.pick(&[300.0, 100.0]),
            )
        } else {
            let passes = chooser.pick(&[100.0, 8.0, 20.0, 50.0, 100.0, 300.0]);
            (
                chooser.pick(&[0.005, 0.001, 0.003, 0.01, 0.02]),
                chooser.pick(&[0.05, 0.001, 0.01, 0.2, 1.0]),
                passes,
            )
        };
        let optimizer =
            if convolves { Optimizer::Muon } else { chooser.pick(&[Optimizer::AdamW, Optimizer::Muon]) };
        let side = self.data.shape.height.min(self.data.shape.width);
        let shift = match pressure {
            ..2.0 => 0,
            2.0..PLENTIFUL_BELOW => side / 24,
            PLENTIFUL_BELOW..100.0 => side / 14,
            _ => side / chooser.pick(&[8, 8, 14, usize::MAX]),
        };
        let (shift, jitter) = if has_series {
            series_augmentation(chooser, self.data.shape.width)
        } else {
            (shift.min(MAX_SHIFT), 0.0)
        };
        let jitter = if self.has_many_series() && self.has_large_groups { jitter.max(0.5) } else { jitter };
        let Data { augment, shift: given_shift, flip, zoom, jitter: given_jitter, .. } = self.settings;
        let (shift, jitter) = if augment && convolves { (shift, jitter) } else { (0, 0.0) };
        Candidate {
            design: Design::Fresh(design),
            recipe: Recipe {
                optimizer,
                batch_size,
                lr,
                weight_decay,
                passes,
                shift: given_shift.unwrap_or(shift),
                jitter: given_jitter.unwrap_or(jitter),
                flips: flip == Some(true),
                zoom: zoom.unwrap_or(1.0),
                host_lr_scale: 1.0,
                label_smoothing: if self.has_many_series() { 0.1 } else { 0.0 },
            },
        }
    }
}

/// The shift and the jitter of series of so many `steps`.
pub(super) fn series_augmentation(chooser: &mut Chooser, steps: usize) -> (usize, f64) {
    let shift = steps / chooser.pick(&[12, 12, 8, 32, usize::MAX]);
    (shift.min(i16::MAX as usize), chooser.pick(&[0.4, 0.4, 0.15, 0.7, 0.0]))
}

fn has_pixels(data: &Outline) -> bool {
    data.form.is_image() && data.shape.height.min(data.shape.width) >= LEAST_SIDE
}
