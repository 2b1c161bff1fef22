//! What tests elsewhere need from inside this back end.

use std::sync::Mutex;

use super::*;
use crate::network::{Network, Weights};

static GPUS: Mutex<Vec<Device>> = Mutex::new(Vec::new());

/// Notes where an epoch's losses were computed.
pub(super) fn note_training(losses: &Tensor) {
    let mut gpus = GPUS.lock().unwrap();
    if losses.device().is_cuda() && !gpus.contains(&losses.device()) {
        gpus.push(losses.device());
    }
}

pub(crate) fn devices_that_trained() -> Vec<Device> {
    let mut gpus = GPUS.lock().unwrap().clone();
    gpus.sort_by_key(|gpu| format!("{gpu:?}"));
    gpus
}

pub(super) fn logits(backend: &Stacked, network: Network<&Weights>) -> Vec<f32> {
    let (workload, examples) = (&backend.workload, backend.residents[0].part(Part::Validation));
    let (inputs, _) = examples.run(0, workload.data.part(Part::Validation).len()).unwrap();
    let (cohort, mut values) =
        (Cohort::gather(&workload.catalog, &[(network, ())], Device::Cpu).unwrap(), Vec::new());
    let mut keep =
        |_, logits: &Tensor| tensor::read_back(logits).map(|read| values = read).map_err(Into::into);
    run_passes(&cohort.ready(None).unwrap(), &inputs, &[0], &mut keep).unwrap();
    values
}
