//! A policy's layers, forward and backward. Matrices are rows end to end.
//!
//! A step is some hundred operations on a few rows, and libtorch's cost per call would be most of it.

use std::ops::Range;
use std::sync::OnceLock;

use esper_kernels::Dense;

pub(super) const NORM_EPSILON: f32 = 1e-5;

/// A policy's flat parameters, and their gradient. A layer writes its part once.
pub(super) struct Backward<'a> {
    pub parameters: &'a [f32],
    pub gradient: Vec<f32>,
}

pub(super) struct Linear {
    weight: Range<usize>,
    bias: Range<usize>,
    forward: Dense,
    /// Packed when it is first needed, which in play is never.
    backward: OnceLock<Dense>,
}

impl Linear {
    pub fn new(parameters: &[f32], weight: Range<usize>, bias: Range<usize>) -> Self {
        let forward = Dense::new(&parameters[weight.clone()], &parameters[bias.clone()]);
        Self { weight, bias, forward, backward: OnceLock::new() }
    }

    pub fn apply(&self, x: &[f32]) -> Vec<f32> {
        self.forward.apply(x)
    }

    pub fn input_gradient(&self, dy: &[f32], pass: &Backward) -> Vec<f32> {
        let pack = || Dense::transposed(&pass.parameters[self.weight.clone()], self.forward.inputs);
        self.backward.get_or_init(pack).apply(dy)
    }

    pub fn parameter_gradient(&self, x: &[f32], dy: &[f32], pass: &mut Backward) {
        if dy.is_empty() {
            return;
        }
        let (rows, mut by_output) = (dy.len() / self.bias.len(), vec![0.0; dy.len()]);
        for (row, dy) in dy.chunks_exact(self.bias.len()).enumerate() {
            add(&mut pass.gradient[self.bias.clone()], dy);
            by_output.chunks_exact_mut(rows).zip(dy).for_each(|(output, &dy)| output[row] = dy);
        }
        Dense::transposed(x, self.forward.inputs)
            .apply_into(&by_output, &mut pass.gradient[self.weight.clone()]);
    }

    /// Returns the input's gradient.
    pub fn backward(&self, x: &[f32], dy: &[f32], pass: &mut Backward) -> Vec<f32> {
        self.parameter_gradient(x, dy, pass);
        self.input_gradient(dy, pass)
    }
}

/// Linear layers with ReLUs between them.
pub(super) struct Mlp(pub Vec<Linear>);

/// Each layer's input, and the last one's output.
#[derive(Default)]
pub(super) struct MlpTrace {
    inputs: Vec<Vec<f32>>,
    pub output: Vec<f32>,
}

impl Mlp {
    pub fn apply(&self, x: Vec<f32>) -> MlpTrace {
        let (mut output, mut inputs) = (self.0[0].apply(&x), vec![x]);
        for layer in &self.0[1..] {
            let x = relu(output);
            output = layer.apply(&x);
            inputs.push(x);
        }
        MlpTrace { inputs, output }
    }

    pub fn backward(&self, trace: &MlpTrace, mut dy: Vec<f32>, pass: &mut Backward) -> Vec<f32> {
        for (layer, x) in self.0.iter().zip(&trace.inputs).skip(1).rev() {
            dy = through_relu(x, layer.backward(x, &dy, pass));
        }
        self.0[0].backward(&trace.inputs[0], &dy, pass)
    }
}

/// LayerNorm.
pub(super) struct Norm {
    /// The scale, then the shift.
    place: Range<usize>,
    parameters: Vec<f32>,
}

impl Norm {
    pub fn new(parameters: &[f32], place: Range<usize>) -> Self {
        Self { parameters: parameters[place.clone()].to_vec(), place }
    }

    pub fn apply(&self, x: &[f32]) -> Vec<f32> {
        let (scale, shift) = self.parameters.split_at(self.place.len() / 2);
        let mut y = Vec::with_capacity(x.len());
        for row in x.chunks_exact(scale.len()) {
            let (mean, inverse) = moments(row);
            y.extend(
                row.iter()
                    .zip(scale)
                    .zip(shift)
                    .map(|((x, scale), shift)| (x - mean) * inverse * scale + shift),
            );
        }
        y
    }

    pub fn backward(&self, x: &[f32], mut dy: Vec<f32>, pass: &mut Backward) -> Vec<f32> {
        let width = self.place.len() / 2;
        let (of_scale, of_shift) = pass.gradient[self.place.clone()].split_at_mut(width);
        for (x, dy) in x.chunks_exact(width).zip(dy.chunks_exact_mut(width)) {
            let ((mean, inverse), mut sum, mut products) = (moments(x), 0.0, 0.0);
            add(of_shift, dy);
            for ((x, dy), (scale, of_scale)) in
                x.iter().zip(&mut *dy).zip(self.parameters.iter().zip(&mut *of_scale))
            {
                let standard = (x - mean) * inverse;
                *of_scale += *dy * standard;
                *dy *= scale;
                sum += *dy;
                products += *dy * standard;
            }
            let (sum, products) = (sum / width as f32, products / width as f32);
            x.iter()
                .zip(dy)
                .for_each(|(x, dy)| *dy = inverse * (*dy - sum - (x - mean) * inverse * products));
        }
        dy
    }
}

/// The mean, and the inverse of the deviation.
fn moments(row: &[f32]) -> (f32, f32) {
    let mean = row.iter().sum::<f32>() / row.len() as f32;
    let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / row.len() as f32;
    (mean, (variance + NORM_EPSILON).sqrt().recip())
}

pub(super) fn add(sums: &mut [f32], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}

/// Keeps a NaN, so that a broken policy is noticed.
pub(super) fn relu(values: Vec<f32>) -> Vec<f32> {
    values.into_iter().map(|value| if value < 0.0 { 0.0 } else { value }).collect()
}

pub(super) fn through_relu(output: &[f32], dy: Vec<f32>) -> Vec<f32> {
    dy.into_iter().zip(output).map(|(dy, &output)| if output <= 0.0 { 0.0 } else { dy }).collect()
}
