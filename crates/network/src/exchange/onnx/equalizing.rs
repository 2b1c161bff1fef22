//! Evening out the ranges of an export's channels, since int8 has one scale for all of a tensor.
//!
//! A convolution's outputs are divided by a scale for each channel, and the convolutions that read them are multiplied
//! by it, so no result changes. The folded BatchNorm tells each channel's range, and no data is needed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::folding::Folded;
use crate::operators::Kind;
use crate::{Graph, Layer, ValueId};

/// The deviations from its mean that a channel is taken to reach.
const REACH: f32 = 4.0;
/// No channel is enlarged by more than the inverse of this.
const LEAST_SHARE: f32 = 0.02;
/// Weights that hardly read a channel count as this share of the usual ones.
const LEAST_WEIGHT: f32 = 0.3;
/// A hard-swish needs two more operators, so its channels must be enlarged by this much to be worth them.
const LEAST_GAIN: f32 = 2.5;
const STEPS_IN_AN_OCTAVE: f32 = 4.0;

/// For each channel, the steps by which it is enlarged. Whole steps are noted briefly and exactly.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Gains(Vec<u8>);

impl Gains {
    /// Those that take each of `ranges` to the widest.
    fn evening(ranges: &[f32]) -> Self {
        let steps = |share: f32| (-STEPS_IN_AN_OCTAVE * share.log2()).round() as u8;
        Self(shares(ranges).map(steps).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The factor of a `channel`, which is 1 if there are none.
    pub fn of(&self, channel: usize) -> f32 {
        self.0.get(channel).map_or(1.0, |&steps| (f32::from(steps) / STEPS_IN_AN_OCTAVE).exp2())
    }

    pub fn factors(&self) -> impl ExactSizeIterator<Item = f32> {
        (0..self.0.len()).map(|channel| self.of(channel))
    }

    fn are_large(&self) -> bool {
        self.factors().map(|factor| factor * factor).sum::<f32>() > LEAST_GAIN.powi(2) * self.0.len() as f32
    }
}

fn shares(ranges: &[f32]) -> impl Iterator<Item = f32> {
    let widest = ranges.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    ranges.iter().map(move |range| (range / widest).max(LEAST_SHARE))
}

struct Flow<'a> {
    graph: &'a Graph,
    has_branch: &'a dyn Fn(usize) -> bool,
}

impl Flow<'_> {
    /// Indices of operators.
    fn readers(&self, value: ValueId) -> Vec<usize> {
        (0..self.graph.operators.len())
            .filter(|&at| self.graph.operators[at].inputs.contains(&value))
            .collect()
    }

    /// The convolutions in which `value` ends, if all on the way passes a channel's scale on.
    fn sinks(&self, value: ValueId) -> Option<Vec<usize>> {
        let (mut sinks, mut open) = (Vec::new(), vec![value]);
        while let Some(value) = open.pop() {
            for index in Some(self.readers(value)).filter(|readers| !readers.is_empty())? {
                let operator = &self.graph.operators[index];
                match self.graph.nodes[operator.node].layer {
                    Layer::Conv { .. } => sinks.push(index),
                    Layer::Relu | Layer::LeakyRelu { .. } | Layer::Dropout { .. } | Layer::Pad { .. } => {
                        open.push(operator.output)
                    }
                    Layer::MaxPool { .. } | Layer::AvgPool { .. } | Layer::Mean => open.push(operator.output),
                    Layer::Mul if operator.inputs[1] != value => open.push(operator.output),
                    Layer::Slot { index } if !(self.has_branch)(index) => open.push(operator.output),
                    _ => return None,
                }
            }
        }
        Some(sinks)
    }
}

/// A convolution that mixes channels has one scale for the weights of all, so it must share the evening out.
fn balanced<'a>(ranges: &[f32], sinks: impl Iterator<Item = &'a Folded>) -> Gains {
    let mixing = Vec::from_iter(sinks.filter(|sink| !sink.is_depthwise()).map(Folded::squares_by_input));
    if mixing.is_empty() {
        return Gains::evening(ranges);
    }
    let usual = Vec::from_iter(
        mixing.iter().map(|own| own.iter().sum::<f32>() / own.len() as f32 + f32::MIN_POSITIVE),
    );
    let weight = |channel: usize| {
        (mixing.iter().zip(&usual).map(|(own, usual)| own[channel] / usual).sum::<f32>()
            + LEAST_WEIGHT.powi(2))
        .sqrt()
    };
    Gains::evening(&Vec::from_iter(
        shares(ranges).enumerate().map(|(channel, share)| (share / weight(channel)).sqrt()),
    ))
}

/// Changes `convs`, which are by operator. Returns, for each hard-swish between them, the gains of its input and of
/// its output.
pub(super) fn equalize(
    graph: &Graph,
    convs: &mut BTreeMap<usize, Folded>,
    has_branch: &dyn Fn(usize) -> bool,
) -> BTreeMap<usize, [Gains; 2]> {
    let (flow, mut swishes) = (Flow { graph, has_branch }, BTreeMap::new());
    for (index, operator) in graph.operators.iter().enumerate() {
        let Some(norm) = convs.get(&index).and_then(|conv| conv.note.norm.as_ref()) else { continue };
        let ranges = |range: fn(f32, f32) -> f32| {
            Vec::from_iter(norm.moments().map(|(mean, deviation)| range(mean, REACH * deviation)))
        };
        let whole = ranges(|mean, reach| mean.abs() + reach);
        let next = if let [next] = flow.readers(operator.output)[..] {
            Some((next, &graph.operators[next]))
        } else {
            None
        };
        let swish = next.filter(|(_, next)| next.kind == Kind::HardSwish);
        let activated = match next {
            _ if swish.is_some() => ranges(|mean, reach| {
                let top = mean + reach;
                (top * (top / 6.0 + 0.5).clamp(0.0, 1.0)).max((mean.abs() + reach).min(0.375))
            }),
            Some((_, next)) if graph.nodes[next.node].layer == Layer::Relu => {
                ranges(|mean, reach| (mean + reach).max(reach / REACH))
            }
            _ => whole.clone(),
        };
        let Some(sinks) = flow.sinks(swish.map_or(operator.output, |(_, swish)| swish.output)) else {
            continue;
        };
        let after = balanced(&activated, sinks.iter().map(|sink| &convs[sink]));
        let before = if swish.is_some() { Gains::evening(&whole) } else { after.clone() };
        if swish.is_some() && !before.are_large() && !after.are_large() {
            continue;
        }
        for (at, conv) in convs.iter_mut() {
            if *at == index {
                conv.enlarge_outputs(before.clone());
            } else if sinks.contains(at) {
                conv.take_enlarged(after.clone());
            }
        }
        swishes.extend(swish.map(|(at, _)| (at, [before, after])));
    }
    swishes
}
