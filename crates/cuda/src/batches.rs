//! A data set as the card keeps it, and the batches that are cut from it there.

use esper_data::{Dataset, Form, Part, Pick};

use crate::op::{Op, Place, WARP, word};

/// The targets of all examples, and then their inputs.
pub(crate) fn stored(data: &Dataset, part: Part) -> Vec<u8> {
    let examples = data.part(part);
    let targets = (0..examples.len()).flat_map(|index| data.targets(part, index));
    let mut bytes: Vec<u8> = targets.flat_map(u32::to_le_bytes).collect();
    bytes.extend_from_slice(&examples.inputs);
    bytes
}

/// `picks` in batches of `size`; the last may be short. The current one fills the first rows of a job's memory.
pub(crate) struct Batches<'a> {
    pub data: &'a Dataset,
    pub part: Part,
    pub picks: &'a [Pick],
    /// As in [`Epoch`](esper_network::backend::Epoch).
    pub targets: &'a [f32],
    pub size: usize,
}

impl Batches<'_> {
    pub fn count(&self) -> usize {
        self.picks.len().div_ceil(self.size)
    }

    pub fn blocks(&self) -> usize {
        self.size.div_ceil(WARP)
    }

    /// Row 0 stands for a place that is absent.
    pub fn inputs(&self) -> Place {
        Place::Batch(1)
    }

    pub fn labels(&self) -> Place {
        Place::Batch(1 + self.blocks() * self.data.shape.len())
    }

    pub fn rows(&self) -> usize {
        1 + self.blocks() * (self.data.shape.len() + self.data.target_shape().len())
    }

    pub fn clock(&self) -> [f32; 3] {
        [0, self.size, self.picks.len()].map(word)
    }

    /// The op that lays out the clock's batch.
    pub fn gather(&self) -> Op {
        let (data, has_floats) = (self.data, self.data.form.has_floats());
        let scaling = match has_floats {
            true => data.mean.iter().copied().zip(data.deviation.iter().copied()).collect(),
            false => data.standardisation(),
        };
        let pick =
            |&Pick {
                 index, shift: [down, across], flip, margins: [[above, below], [before, after]], ..
             }: &Pick| {
                let [low, high] = across.to_le_bytes();
                let [crop, margins] = [[down as u8, flip.into(), low, high], [above, below, before, after]]
                    .map(u32::from_le_bytes);
                [index, crop, margins].map(f32::from_bits)
            };
        let is_jittered = self.picks.iter().any(|pick| pick.is_jittered());
        let jitter = |&own: &Pick| data.jitter(own).filter(move |_| is_jittered).flatten();
        let picks = self.picks.iter().flat_map(|own| pick(own).into_iter().chain(jitter(own)));
        let constants = scaling.into_iter().flat_map(<[f32; 2]>::from).chain(picks);
        let places = [self.inputs(), self.labels(), Place::Constants(0)];
        Op {
            warps: self.blocks() * data.shape.len().div_ceil(4),
            output: data.target_shape(),
            mode: usize::from(has_floats) + usize::from(data.form == Form::Series),
            pieces: 3 + 2 * data.shape.channels * usize::from(is_jittered),
            count: data.part(self.part).len(),
            constants: constants.collect(),
            ..Op::over(self.blocks(), data.shape).call("gather", &places)
        }
    }
}
