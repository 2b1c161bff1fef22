//! Examples laid out as lanes.

use esper_base::Shape;
use esper_data::{Dataset, Form, Part, Pick};
use esper_kernels::vector::{self, LANES, Lanes, Vector};
use esper_kernels::{Activations, loss};
use fearless_simd::i32x16;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use rayon::prelude::*;

const WORD_BYTES: usize = size_of::<f32>();

/// Standardised examples and their labels.
pub(super) struct Batch {
    pub inputs: Activations,
    pub labels: Activations,
    /// The host's nodes that the inputs have been through.
    pub passed_nodes: usize,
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
        passed_nodes: 0,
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

/// Those of one block.
pub(super) fn fill_labels(data: &Dataset, part: Part, picks: &[Pick], labels: &mut [Lanes]) {
    labels.fill(Lanes([loss::NO_LABEL; LANES]));
    for (lane, pick) in picks.iter().enumerate().take(LANES) {
        for (labels, target) in labels.iter_mut().zip(data.targets(part, pick.index as usize)) {
            labels.0[lane] = target as f32;
        }
    }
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
    fill_labels(data, part, picks, labels);
    let (has_floats, Shape { width, channels, .. }) = (data.form.has_floats(), data.shape);
    let (crops, step) = cropped(data, part, picks);

    let (lines, mut channel, mut places) = (data.standardisation(), 0, inputs.iter_mut());
    let mut jitter =
        vec![[Lanes::ZERO; 2]; if picks.iter().any(|pick| pick.is_jittered()) { channels } else { 0 }];
    for (lane, &pick) in picks.iter().enumerate() {
        jitter.iter_mut().zip(data.jitter(pick)).for_each(|([a, b], line)| [a.0[lane], b.0[lane]] = line);
    }
    // A spare lane gets the mean, since 0 may be far from every real value.
    let occupied = Lanes(std::array::from_fn(|lane| f32::from(lane < picks.len()))).get(cpu);
    for run in 0..step / (WORD_BYTES * LANES) {
        // Bytes are transposed four at a time, as if they were floats.
        let mut square = [Lanes::ZERO; LANES];
        for (row, crop) in square.iter_mut().zip(crops.chunks_exact(step)) {
            let words = &crop.as_chunks::<WORD_BYTES>().0[run * LANES..][..LANES];
            row.0.iter_mut().zip(words).for_each(|(lane, &word)| *lane = f32::from_le_bytes(word));
        }
        vector::transpose(cpu, &mut square);
        for word in square {
            for (byte, input) in (0..if has_floats { 1 } else { WORD_BYTES }).zip(&mut places) {
                input.set(if has_floats {
                    let value = match jitter.get(channel) {
                        Some([a, b]) => word.get(cpu).mul_add(a.get(cpu), b.get(cpu)),
                        None => word.get(cpu),
                    };
                    (value - data.mean[channel]) * occupied / data.deviation[channel]
                } else {
                    let bytes = (word.get(cpu).bitcast::<i32x16<S>>() >> (8 * byte as u32)) & 255;
                    bytes.to_float::<Vector<S>>().mul_add(lines[channel].0, lines[channel].1)
                });
                channel = if channel + 1 == lines.len() { 0 } else { channel + 1 };
            }
        }
    }
    if picks.iter().any(|pick| pick.flip) {
        let flips =
            Lanes(std::array::from_fn(|lane| f32::from(picks.get(lane).is_some_and(|pick| pick.flip))));
        let flips = flips.get(cpu).simd_gt(0.0);
        for row in inputs.chunks_exact_mut(width * channels) {
            let (left, right) = row.split_at_mut(width / 2 * channels);
            for (left, right) in left.chunks_exact_mut(channels).zip(right.rchunks_exact_mut(channels)) {
                for (left, right) in left.iter_mut().zip(right) {
                    let pair = [left.get(cpu), right.get(cpu)];
                    left.set(flips.select(pair[1], pair[0]));
                    right.set(flips.select(pair[0], pair[1]));
                }
            }
        }
    }
}

/// The bytes of each picked example after its shift, and the step between them, which is whole vectors.
fn cropped(data: &Dataset, part: Part, picks: &[Pick]) -> (Vec<u8>, usize) {
    let (examples, Shape { height, width, .. }) = (data.part(part), data.shape);
    let step = examples.input(0).len().next_multiple_of(WORD_BYTES * LANES);
    let mut crops = vec![0; picks.len() * step];
    for (pick, crop) in picks.iter().zip(crops.chunks_exact_mut(step)) {
        let zoomed = pick.is_zoomed().then(|| data.zoomed(part, *pick));
        let image = zoomed.as_deref().unwrap_or(examples.input(pick.index as usize));
        if pick.shift == [0; 2] {
            crop[..image.len()].copy_from_slice(image);
            continue;
        }
        let (pixel, [down, across]) = (image.len() / (height * width), pick.shift.map(isize::from));
        // Along an axis, the part of the crop that the image covers.
        let covered = |shift: isize, length: usize| {
            0_usize.saturating_sub_signed(shift).min(length)..length.saturating_sub_signed(shift).min(length)
        };
        let columns = covered(across, width);
        for y in covered(down, height).filter(|_| !columns.is_empty()) {
            let from =
                (y.wrapping_add_signed(down) * width + columns.start.wrapping_add_signed(across)) * pixel;
            crop[(y * width + columns.start) * pixel..][..columns.len() * pixel]
                .copy_from_slice(&image[from..][..columns.len() * pixel]);
        }
        if data.form == Form::Series {
            for (steps, edge) in [(0..columns.start, 0), (columns.end..width, width - 1)] {
                steps.for_each(|at| {
                    crop[at * pixel..][..pixel].copy_from_slice(&image[edge * pixel..][..pixel])
                });
            }
        }
    }
    (crops, step)
}
