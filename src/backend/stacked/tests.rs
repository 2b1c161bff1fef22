//! What tests elsewhere need from inside this back end.

use std::sync::Mutex;

use super::*;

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
