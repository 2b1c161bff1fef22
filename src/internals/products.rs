//! The multiply-adds that a scene takes on our CPU kernels, and the most that the cores could take.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use esper_base::Result;
use esper_data::{Part, Pick};
use esper_kernels::Moments;
use esper_network::backend::{Backend, Cohorts, Epoch, EvaluationJob, ProbeJob, TrainingJob};
use esper_network::cpu::products::{Count, in_passes, in_training};
use esper_network::{Network, Weights};

use crate::control::controller_for;
use crate::scene::Scene;
use crate::sim::Simulation;
use crate::task::{Options, with_defaults};

/// Those that are executed, and those that define the same work.
#[derive(Debug, Clone, Copy, Default, serde::Serialize)]
pub struct Products {
    pub training: [f64; 2],
    pub validation: [f64; 2],
}

/// A back end, and what it has been asked for.
struct Counted(Arc<dyn Backend>, Arc<Mutex<Products>>);

fn add(totals: &mut [f64; 2], count: Count, examples: usize) {
    totals.iter_mut().zip(count).for_each(|(total, each)| *total += each as f64 * examples as f64);
}

impl Backend for Counted {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn automatic_cohort(&self, envs: usize) -> usize {
        self.0.automatic_cohort(envs)
    }

    fn train(&self, jobs: &mut [TrainingJob], epoch: &Epoch, cohorts: Cohorts) -> Result<()> {
        for (network, _) in &*jobs {
            add(
                &mut self.1.lock().unwrap_or_else(PoisonError::into_inner).training,
                in_training(network),
                epoch.picks.len(),
            );
        }
        self.0.train(jobs, epoch, cohorts)
    }

    fn evaluate(
        &self,
        jobs: &mut [EvaluationJob],
        part: Part,
        examples: usize,
        cohorts: Cohorts,
    ) -> Result<()> {
        for (network, passes) in &*jobs {
            let count = in_passes(network, &passes.iter().map(|&(pass, _)| pass).collect::<Vec<_>>());
            add(&mut self.1.lock().unwrap_or_else(PoisonError::into_inner).validation, count, examples);
        }
        self.0.evaluate(jobs, part, examples, cohorts)
    }

    fn dead_shares(&self, jobs: &mut [ProbeJob], examples: usize, cohorts: Cohorts) -> Result<()> {
        self.0.dead_shares(jobs, examples, cohorts)
    }

    fn norm_inputs(&self, host: &Weights, examples: Range<usize>) -> Result<Vec<Vec<Moments>>> {
        self.0.norm_inputs(host, examples)
    }

    fn logits(&self, network: Network<&Weights>, part: Part, picks: &[Pick]) -> Result<Vec<f32>> {
        self.0.logits(network, part, picks)
    }
}

/// Plays the first round of `scene`, and counts.
pub fn products(scene: &Scene, options: &Options) -> Result<Products> {
    let (scene, totals) = (with_defaults(scene.clone())?, Arc::default());
    let (mut task, controller) = (options.task(&scene)?, controller_for(&scene)?);
    task.trainer.backend = Arc::new(Counted(task.trainer.backend.clone(), Arc::clone(&totals)));
    Simulation::assemble(scene, task, controller).run_round()?;
    Ok(*totals.lock().unwrap_or_else(PoisonError::into_inner))
}

/// The multiply-adds that all threads together do in a second, in loops that do nothing else.
pub fn peak_rate() -> f64 {
    rayon::broadcast(|_| esper_kernels::products::peak_rate()).into_iter().sum()
}
