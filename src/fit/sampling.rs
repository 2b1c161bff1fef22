//! Which candidates are tried: a usual one, and random ones around it.

use esper_base::random::{Key, Purpose, Stream};
use esper_base::{Result, refuse};
use esper_data::{Dataset, MAX_SHIFT, Outline, Part};
use esper_network::backend::cost;
use rand::RngExt;

use super::candidate::{Candidate, Design, Recipe};
use super::compute_budget::ComputeBudget;
use super::design::{Family, HostDesign, Mixing};
use super::request::Request;
use super::start::Start;
use crate::scene::{Data, Optimizer};

/// Convolutional networks pool until the longer side is at most this.
const LAST_SIDE: usize = 8;
/// Smaller images are taken for rows of features.
const LEAST_SIDE: usize = 4;
/// Below this pressure, the winner trains many times as long as the race can. Shallow networks and bold recipes
/// lead early and end lower, so they are not drawn.
const PLENTIFUL_BELOW: f64 = 30.0;

/// Each choice of a candidate. Without a stream, every list gives its first value.
pub(super) struct Chooser(pub Option<Stream>);

impl Chooser {
    pub fn pick<T: Copy>(&mut self, values: &[T]) -> T {
        values[self.0.as_mut().map_or(0, |stream| stream.random_range(0..values.len()))]
    }

    fn one_in(&mut self, times: u32) -> bool {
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
        let (training_examples, data, cap) = (data.part(Part::Train).len(), data.outline(), request.cap());
        if training_examples < 2 {
            refuse!("data.validation leaves {training_examples} example to train on; at least 2 are needed");
        }
        let mut smallest = vec![dense(Vec::new()), dense(vec![1])];
        if has_pixels(&data) {
            let (family, proportions) = convolutional(&mut Chooser(None), &data, false);
            smallest.insert(0, HostDesign { family, widths: vec![1; proportions.len()], dropout: 0.0 });
        }
        let parameters =
            |design: &HostDesign| design.graph(&data).map_or(usize::MAX, |graph| graph.parameters());
        let Some(least) = smallest.iter().find(|design| parameters(design) <= cap).cloned() else {
            let least = smallest.iter().map(parameters).min().unwrap_or_default();
            refuse!(
                "--max-parameters is {cap}, too few for any network on this data; give at least --max-parameters {least}"
            );
        };
        let (compute_budget, seed) =
            (ComputeBudget::nominal(seconds, threads, training_examples), request.scene.seed);
        Ok(Self {
            start: None,
            data,
            training_examples,
            settings: settings.clone(),
            cap,
            seed,
            compute_budget,
            least,
        })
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
        let (family, proportions, share, dropout) =
            if has_pixels(&self.data) && !(is_scarce && chooser.one_in(8)) {
                let (family, proportions) = convolutional(chooser, &self.data, pressure < PLENTIFUL_BELOW);
                let (share, dropout) = if is_scarce {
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
        let design = design.sized(&proportions, &self.data, (cap, most_cost));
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
        let (lr, weight_decay, passes) = if convolves && pressure < PLENTIFUL_BELOW {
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
        let Data { augment, shift: given_shift, flip, zoom, .. } = self.settings;
        let shift = given_shift.unwrap_or(if augment && convolves { shift.min(MAX_SHIFT) } else { 0 });
        Candidate {
            design: Design::Fresh(design),
            recipe: Recipe {
                optimizer,
                batch_size,
                lr,
                weight_decay,
                passes,
                shift,
                flips: flip == Some(true),
                zoom: zoom.unwrap_or(1.0),
                host_lr_scale: 1.0,
                label_smoothing: 0.0,
            },
        }
    }
}

fn has_pixels(data: &Outline) -> bool {
    data.form.is_image() && data.shape.height.min(data.shape.width) >= LEAST_SIDE
}

/// A network in stages, each at half the resolution of the last, and the proportions of its widths.
fn convolutional(chooser: &mut Chooser, data: &Outline, is_deep: bool) -> (Family, Vec<f64>) {
    let side = data.shape.height.max(data.shape.width);
    let is_strided = if side > 40 { !chooser.one_in(4) } else { side > 20 && !is_deep && chooser.one_in(8) };
    let halvings = (0..).take_while(|&halvings| side.div_ceil(1 << halvings) > LAST_SIDE).count();
    let stages = (1 + halvings - usize::from(is_strided)).max(2);
    let (ratio, flattens) =
        (chooser.pick(&[1.4, 1.6, 1.3_f64]), !is_deep && chooser.pick(&[false, false, true]));
    let separable_stages = chooser.pick(if is_deep { &[1, 2] } else { &[1, 2, 2, 1, 0] });
    let separable_from = stages - separable_stages.min(stages - 1);
    let (mut layers, mut proportions) = (Vec::new(), Vec::new());
    for stage in 0..stages {
        let depth = match stages - stage {
            _ if stage == 0 => 1,
            1 => chooser.pick(&[2, 2, 3]) + usize::from(stage >= separable_from) - usize::from(flattens),
            2 if is_deep => 2,
            2 => chooser.pick(&[2, 1]),
            _ => 1,
        };
        for layer in 1..=depth {
            let mixing = match stage {
                0 if is_strided => Mixing::Strided,
                _ if stage >= separable_from => Mixing::Separable,
                _ => Mixing::Full,
            };
            layers.push((mixing, layer == depth && (stage + 1 < stages || flattens)));
            proportions.push(ratio.powi(stage as i32) * if mixing == Mixing::Separable { 1.4 } else { 1.0 });
        }
    }
    (Family::Convolutional { layers, flattens, is_smooth: true }, proportions)
}
