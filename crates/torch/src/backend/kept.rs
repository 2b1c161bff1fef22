//! What an epoch leaves on the device for the next.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use esper_network::{Array, DeviceMemory, Weights};
use tch::{Device, Tensor};

use super::resident::upload;
use crate::error::Result;
use crate::runtime::{self, Arithmetic};

/// A cohort's weights and optimiser state. Whoever makes it or reads it waits for their stream before they let
/// go, so any stream may read it, and any thread may free it.
#[derive(Debug)]
pub(super) struct Kept {
    numbers: Mutex<Tensor>,
    arithmetic: Arithmetic,
    /// The same in main memory, once any network has asked for its own. Then all do, as a rule.
    copy: OnceLock<Vec<f32>>,
}

impl Kept {
    pub fn new(numbers: Tensor, arithmetic: Arithmetic) -> Self {
        Self { numbers: Mutex::new(numbers), arithmetic, copy: OnceLock::new() }
    }

    fn numbers(&self) -> Tensor {
        self.numbers.lock().unwrap_or_else(PoisonError::into_inner).shallow_clone()
    }
}

impl DeviceMemory for Kept {
    fn read(&self, ranges: &[Range<usize>]) -> esper_base::Result<Vec<f32>> {
        let copy = match self.copy.get() {
            Some(copy) => copy,
            None => {
                let numbers = self.numbers();
                let copy = runtime::work_on(numbers.device(), self.arithmetic, move || {
                    Ok(runtime::read_back(&numbers)?)
                })?;
                self.copy.get_or_init(|| copy)
            }
        };
        Ok(ranges.iter().flat_map(|range| &copy[range.clone()]).copied().collect())
    }
}

/// Where `range` of an array is kept, unless its latest numbers are in main memory.
fn find<'a>(weights: &'a Weights, array: Array, range: &Range<usize>) -> Option<(&'a Kept, usize)> {
    let on_device = weights.on_device.as_ref()?;
    let pieces = &on_device.pieces;
    let at =
        pieces.binary_search_by_key(&(array, range.start), |piece| (piece.array, piece.range.start)).ok()?;
    Some(((Arc::as_ref(&on_device.memory) as &dyn Any).downcast_ref()?, pieces[at].start))
}

/// These ranges of some networks' `array`, each with this many zeros after it, on `device`. Only what is not there yet is uploaded.
pub(super) fn gather<'a>(
    array: Array,
    segments: impl Iterator<Item = (&'a Weights, Range<usize>, usize)>,
    device: Device,
) -> Result<Tensor> {
    // All that is kept is joined, and the uploads go after it.
    let (mut sources, mut tensors, mut kept_length) = (Vec::<(&Kept, usize)>::new(), Vec::new(), 0);
    let (mut uploads, mut places) = (Vec::new(), Vec::new());
    for (weights, range, padding) in segments {
        let Some((kept, start)) = find(weights, array, &range) else {
            places.push((true, uploads.len(), range.len() + padding));
            uploads.extend_from_slice(&weights.array(array)[range]);
            uploads.resize(uploads.len() + padding, 0.0);
            continue;
        };
        let known = sources.iter().find(|(source, _)| std::ptr::eq(*source, kept)).map(|&(_, offset)| offset);
        places.push((false, known.unwrap_or(kept_length) + start, range.len()));
        if padding > 0 {
            places.push((true, uploads.len(), padding));
            uploads.resize(uploads.len() + padding, 0.0);
        }
        if known.is_none() {
            let numbers = kept.numbers().f_to(device)?;
            sources.push((kept, kept_length));
            kept_length += numbers.numel();
            tensors.push(numbers);
        }
    }
    if tensors.is_empty() || !uploads.is_empty() {
        tensors.push(upload(&uploads, &[uploads.len() as i64], device)?);
    }
    let all = if tensors.len() == 1 { tensors.remove(0) } else { Tensor::f_cat(&tensors, 0)? };
    if sources.is_empty() {
        return Ok(all);
    }
    let (mut shifts, mut lengths, mut total) = (Vec::new(), Vec::new(), 0);
    for (is_uploaded, start, length) in places {
        shifts.push((start + usize::from(is_uploaded) * kept_length) as i64 - total);
        lengths.push(length as i64);
        total += length as i64;
    }
    let [shifts, lengths] = [upload(&shifts, &[-1], device)?, upload(&lengths, &[-1], device)?];
    // Given the total, it need not wait for the device to add up the lengths.
    let mut indices = shifts.f_repeat_interleave_self_tensor(&lengths, 0, total)?;
    Ok(all.f_index_select(0, &indices.f_add_(&Tensor::f_arange(total, (tch::Kind::Int64, device))?)?)?)
}
