//! Examples laid out as lanes.

use esper_base::Shape;
use esper_data::{Dataset, PAD, Part, Pick};
use esper_kernels::vector::{LANES, Lanes};
use esper_kernels::{Activations, loss};
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use rayon::prelude::*;

/// Standardised examples and their labels.
pub(super) struct Batch {
    pub inputs: Activations,
    pub labels: Activations,
}

/// Lays `picks` out as batches of `size`; the last may be short.
pub(super) fn lay_out<S: Simd>(
    cpu: S,
    data: &Dataset,
    part: Part,
    picks: &[Pick],
    size: usize,
) -> Vec<Batch> {
    // Allocated on this thread, which will also drop them, so that its spare buffers serve again.
    let blank = |picks: &[Pick]| Batch {
        inputs: Activations::scratch(data.shape, picks.len()),
        labels: Activations::scratch(data.target_shape(), picks.len()),
    };
    let mut batches: Vec<Batch> = picks.chunks(size).map(blank).collect();
    let blocks = batches.iter_mut().zip(picks.chunks(size)).flat_map(|(batch, picks)| {
        batch.inputs.blocks_mut().zip(batch.labels.blocks_mut()).zip(picks.chunks(LANES))
    });
    blocks
        .collect::<Vec<_>>()
        .into_par_iter()
        .for_each(|((inputs, labels), picks)| fill_block(cpu, data, part, picks, inputs, labels));
    batches
}

#[simd]
fn fill_block<S: Simd>(
    cpu: S,
    data: &Dataset,
    part: Part,
    picks: &[Pick],
    inputs: &mut [Lanes],
    labels: &mut [Lanes],
) {
    labels.fill(Lanes([loss::NO_LABEL; LANES]));
    for (lane, pick) in picks.iter().enumerate().take(LANES) {
        for (labels, target) in labels.iter_mut().zip(data.targets(part, pick.index as usize)) {
            labels.0[lane] = target as f32;
        }
    }
    let (stored, lines) = (&data.part(part).inputs, data.standardisation());
    if data.form.has_floats() {
        let values = transposed::<[u8; 4]>(stored.as_chunks().0, data.shape, picks);
        // A spare lane gets the mean, since 0 may be far from every real value.
        let occupied = Lanes(std::array::from_fn(|lane| f32::from(lane < picks.len()))).get(cpu);
        let moments = data.mean.iter().zip(&data.deviation).cycle();
        for ((input, values), (&mean, &deviation)) in inputs.iter_mut().zip(&values).zip(moments) {
            input.set((Lanes(values.map(f32::from_le_bytes)).get(cpu) - mean) * occupied / deviation);
        }
        return;
    }
    // Transposed as bytes, which fit the cache where floats would not.
    let bytes = transposed(stored, data.shape, picks);
    for ((input, bytes), &(slope, intercept)) in inputs.iter_mut().zip(&bytes).zip(lines.iter().cycle()) {
        input.set(Lanes(bytes.map(f32::from)).get(cpu).mul_add(slope, intercept));
    }
}

/// Each value of the picked `examples`, shifted and flipped, side by side.
#[inline(always)]
fn transposed<T: Copy + Default>(examples: &[T], shape: Shape, picks: &[Pick]) -> Vec<[T; LANES]> {
    let Shape { height, width, channels } = shape;
    let mut values = vec![[T::default(); LANES]; shape.len()];
    for (lane, pick) in picks.iter().enumerate().take(LANES) {
        let image = &examples[pick.index as usize * shape.len()..][..shape.len()];
        if pick.is_plain() {
            values.iter_mut().zip(image).for_each(|(lanes, &value)| lanes[lane] = value);
            continue;
        }
        let source = |at: usize, corner: u8, length: usize| {
            (at + usize::from(corner)).checked_sub(PAD).filter(|&at| at < length)
        };
        for (y, row) in values.chunks_exact_mut(width * channels).enumerate() {
            let Some(from_y) = source(y, pick.top, height) else { continue };
            for (x, pixel) in row.chunks_exact_mut(channels).enumerate() {
                let Some(from_x) = source(if pick.flip { width - 1 - x } else { x }, pick.left, width) else {
                    continue;
                };
                let from = &image[(from_y * width + from_x) * channels..];
                pixel.iter_mut().zip(from).for_each(|(lanes, &value)| lanes[lane] = value);
            }
        }
    }
    values
}
