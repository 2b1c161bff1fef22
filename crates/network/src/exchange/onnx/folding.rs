//! Folding scales and BatchNorms into the convolution beside them, and taking them out of our own exports again.

use serde::{Deserialize, Serialize};

use super::equalizing::Gains;
use crate::exchange::{Calibration, Module};
use crate::operators::{Kind, Operator};
use crate::{DraftNode, Init, Layer, ValueId};

/// The digits that a folded norm is noted with. Whatever they are, taking it out again changes no result.
const DIGITS: usize = 4;

/// What an export notes of a convolution, so that the network can be trained further as it was.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Note {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub norm: Option<FoldedNorm>,
    #[serde(skip_serializing_if = "Gains::is_empty")]
    inputs: Gains,
    #[serde(skip_serializing_if = "Gains::is_empty")]
    outputs: Gains,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct FoldedNorm {
    epsilon: f32,
    /// By channel, its scale, its shift and its variance.
    channels: Vec<[f32; 3]>,
}

/// A convolution's numbers as they are exported.
pub(super) struct Folded {
    pub weight: Vec<f32>,
    pub bias: Option<Vec<f32>>,
    pub note: Note,
    /// Its outputs, the inputs of each, and its groups.
    sizes: [usize; 3],
}

impl Folded {
    pub fn new(module: &Module, operator: &Operator) -> Self {
        let (nodes, index) = (&module.graph.nodes, operator.node);
        let (conv, shape) = (&nodes[index], &module.graph.tensor(&nodes[index], 0).shape);
        let bias = (conv.tensors.len() > 1).then(|| module.values(conv, 1).to_vec());
        let sizes = [shape[0], shape[1], module.graph.shape(conv.inputs[0]).channels / shape[1]];
        let mut folded = Self { weight: module.values(conv, 0).to_vec(), bias, note: Note::default(), sizes };
        if let Kind::Conv { is_scaled: true, .. } = operator.kind
            && let Layer::Rescale { scale, .. } = &nodes[index - 1].layer
        {
            folded.scale_inputs(|input| scale[input % scale.len()]);
        }
        let norm = &nodes[operator.output - 1];
        if let Layer::BatchNorm { epsilon } = norm.layer {
            let ([scale, shift], [mean, variance]) =
                ([0, 1].map(|at| module.values(norm, at)), module.statistics(norm));
            folded.follow_by(|channel| {
                let slope = f64::from(scale[channel]) / f64::from(variance[channel] + epsilon).sqrt();
                (slope, f64::from(shift[channel]) - slope * f64::from(mean[channel]))
            });
            let rounded = |value: f32| format!("{value:.0$e}", DIGITS - 1).parse().unwrap_or(value);
            let channels =
                (0..shape[0]).map(|at| [scale[at], shift[at], variance[at]].map(rounded)).collect();
            folded.note.norm = Some(FoldedNorm { epsilon, channels });
        }
        folded
    }

    /// The input channel that each run of taps reads, and the length of such a run.
    fn runs(&self) -> (impl Iterator<Item = usize> + use<>, usize) {
        let [outputs, inputs, groups] = self.sizes;
        let read = move |at: usize| at / inputs / (outputs / groups) * inputs + at % inputs;
        ((0..outputs * inputs).map(read), self.weight.len() / (outputs * inputs))
    }

    fn scale_inputs(&mut self, factor: impl Fn(usize) -> f32) {
        let (inputs, taps) = self.runs();
        for (input, taps) in inputs.zip(self.weight.chunks_mut(taps)) {
            let factor = factor(input);
            taps.iter_mut().for_each(|tap| *tap *= factor);
        }
    }

    pub fn is_depthwise(&self) -> bool {
        self.sizes[1] == 1
    }

    /// The sum of the squares of the weights that read each channel.
    pub fn squares_by_input(&self) -> Vec<f32> {
        let ((inputs, taps), mut squares) = (self.runs(), vec![0.0; self.sizes[1] * self.sizes[2]]);
        inputs
            .zip(self.weight.chunks(taps))
            .for_each(|(input, taps)| squares[input] += esper_kernels::squared_norm(taps));
        squares
    }

    /// Makes it give what it gave, for inputs that have these `gains`.
    pub fn take_enlarged(&mut self, gains: Gains) {
        self.scale_inputs(|input| gains.of(input).recip());
        self.note.inputs = gains;
    }

    pub fn enlarge_outputs(&mut self, gains: Gains) {
        self.follow_by(|output| (gains.of(output).into(), 0.0));
        self.note.outputs = gains;
    }

    pub fn calibrate(&mut self, Calibration { scale, offsets }: &Calibration) {
        self.follow_by(|class| ((*scale).into(), offsets[class].into()));
    }

    /// Takes in a slope and an intercept for each of its outputs.
    fn follow_by(&mut self, line: impl Fn(usize) -> (f64, f64)) {
        let (length, biases) =
            (self.weight.len() / self.sizes[0], self.bias.get_or_insert(vec![0.0; self.sizes[0]]));
        for (channel, (filter, bias)) in self.weight.chunks_mut(length).zip(biases).enumerate() {
            let (slope, intercept) = line(channel);
            filter.iter_mut().for_each(|weight| *weight = (slope * f64::from(*weight)) as f32);
            *bias = (slope * f64::from(*bias) + intercept) as f32;
        }
    }
}

impl Note {
    pub fn is_empty(&self) -> bool {
        self.norm.is_none() && self.inputs.is_empty()
    }

    /// Takes its gains out of `conv`, which reads so many `channels`.
    pub fn undo_gains(&self, conv: &mut DraftNode, channels: usize) {
        let (&Layer::Conv { channels: outputs, groups, .. }, [Init::Given(weight), rest @ ..]) =
            (&conv.layer, &conv.starts[..])
        else {
            return;
        };
        let bias = if let [Init::Given(bias)] = rest { Some(bias.to_vec()) } else { None };
        let sizes = [outputs, channels / groups, groups];
        let mut folded = Folded { weight: weight.to_vec(), bias, note: Self::default(), sizes };
        folded.scale_inputs(|input| self.inputs.of(input));
        if folded.bias.is_some() {
            folded.follow_by(|output| (self.outputs.of(output).recip().into(), 0.0));
        }
        conv.starts =
            [folded.weight].into_iter().chain(folded.bias).map(|own| Init::Given(own.into())).collect();
    }
}

impl FoldedNorm {
    /// The mean and the deviation that it gives each channel.
    pub fn moments(&self) -> impl Iterator<Item = (f32, f32)> {
        self.channels.iter().map(|&[scale, shift, _]| (shift, scale.abs()))
    }

    /// Takes it out of `conv`, and returns it as a norm of the value `input`. `None` if it cannot have been that layer's.
    pub fn unfold(&self, conv: &mut DraftNode, input: ValueId) -> Option<DraftNode> {
        let (Layer::Conv { channels, bias: has_bias, .. }, [Init::Given(weight), Init::Given(bias)]) =
            (&mut conv.layer, &conv.starts[..])
        else {
            return None;
        };
        if *channels != self.channels.len() || self.channels.iter().any(|own| own[2] < 0.0) {
            return None;
        }
        let (mut filters, mut numbers) = (Vec::new(), [(); 4].map(|()| Vec::new()));
        for ((filter, &bias), &[scale, shift, variance]) in
            weight.chunks(weight.len() / *channels).zip(&bias[..]).zip(&self.channels)
        {
            let slope = scale / (variance + self.epsilon).sqrt();
            // A scale of 0 has left nothing of its filter.
            let (slope, shift) = if slope.is_normal() { (slope, shift) } else { (1.0, bias) };
            filters.extend(filter.iter().map(|weight| weight / slope));
            let own = [scale, shift, (shift - bias) / slope, variance];
            numbers.iter_mut().zip(own).for_each(|(all, own)| all.push(own));
        }
        (*has_bias, conv.starts) = (false, vec![Init::Given(filters.into())]);
        let [scale, shift, mean, variance] = numbers;
        Some(DraftNode {
            starts: vec![Init::Given(scale.into()), Init::Given(shift.into())],
            statistics: Some([mean, variance].concat().into()),
            ..DraftNode::new("", Layer::BatchNorm { epsilon: self.epsilon }, &[input])
        })
    }
}
