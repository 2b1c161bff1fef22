//! One kernel's work on one network, as `kernels/task.cu` reads it.

use esper_base::Shape;
use esper_kernels::Window;
use smallvec::SmallVec;

/// The examples in a block, and the words in a row.
pub(crate) const WARP: usize = 32;
/// An offset has this many bits, and its space the other three.
pub(crate) const OFFSET_BITS: u32 = 29;

/// Where some numbers are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Absent,
    /// A row of the batch, which all networks read.
    Batch(usize),
    /// One of the network's buffers, which last for a batch at most.
    Buffer(usize),
    /// A word of what is uploaded for the network.
    State(usize),
    /// A word of what starts as 0, and is downresident.
    Results(usize),
    /// A word of the op's own constants.
    Constants(usize),
}

/// Each kernel's comment says what it makes of these.
#[derive(Debug, Clone)]
pub(crate) struct Op {
    pub kernel: &'static str,
    pub warps: usize,
    pub blocks: usize,
    pub input: Shape,
    pub output: Shape,
    pub window: Window,
    pub groups: usize,
    pub pieces: usize,
    pub mode: usize,
    pub count: usize,
    pub numbers: [f32; 4],
    pub places: SmallVec<[Place; 7]>,
    pub constants: Vec<f32>,
}

/// An integer among floats.
pub(crate) fn word(value: usize) -> f32 {
    f32::from_bits(value as u32)
}

pub(crate) fn pad_to_row(words: &mut Vec<f32>) {
    words.resize(words.len().next_multiple_of(WARP), 0.0);
}

impl Op {
    /// On `blocks` of examples of this `shape`. It has no kernel yet.
    pub fn over(blocks: usize, shape: Shape) -> Self {
        Self {
            kernel: "",
            warps: 1,
            blocks,
            input: shape,
            output: shape,
            window: Window::same(1),
            groups: 1,
            pieces: 1,
            mode: 0,
            count: 0,
            numbers: [0.0; 4],
            places: SmallVec::new(),
            constants: Vec::new(),
        }
    }

    pub fn call(&self, kernel: &'static str, places: &[Place]) -> Self {
        Self { kernel, places: places.into(), ..self.clone() }
    }

    pub fn with_number(self, number: f32) -> Self {
        Self { numbers: [number, 0.0, 0.0, 0.0], ..self }
    }

    /// With a warp for each 32 rows.
    pub fn by_rows(self) -> Self {
        let count = self.blocks * self.input.len();
        Self { count, warps: count.div_ceil(32), ..self }
    }

    /// With a warp for each run of at least `fewest` pixels of a channel of `shape`. Every warp of a BatchNorm
    /// reads the sums of all its channel's pieces, so those stay few.
    pub fn by_pieces(self, shape: Shape, fewest: usize) -> Self {
        let length = (self.blocks * shape.pixels() / 128).max(fewest);
        let pieces = self.blocks * shape.pixels().div_ceil(length);
        Self { pieces, warps: pieces * shape.channels, ..self }
    }

    /// Adds its row, and its constants' rows. `starts` has the first row of each buffer.
    pub fn write(&self, starts: &[usize], words: &mut Vec<f32>) {
        let (Window { kernel, stride, before, .. }, start) = (self.window, words.len());
        let shapes = [self.input, self.output].map(|shape| [shape.channels, shape.height, shape.width]);
        let integers: [&[usize]; 6] = [
            &[self.warps, self.blocks],
            shapes.as_flattened(),
            &kernel,
            &stride,
            &before,
            &[self.groups, self.pieces, self.mode, self.count],
        ];
        words.extend(integers.into_iter().flatten().copied().map(word).chain(self.numbers));
        words.extend(self.places.iter().map(|&place| {
            let (space, offset) = match place {
                Place::Absent => (0, 0),
                Place::Batch(row) => (0, row),
                Place::Buffer(index) => (1, starts[index]),
                Place::State(word) => (2, word),
                Place::Results(word) => (3, word),
                Place::Constants(word) => (4, word),
            };
            word(space << OFFSET_BITS | offset)
        }));
        words.resize(start + WARP, 0.0);
        words.extend_from_slice(&self.constants);
        pad_to_row(words);
    }
}
