//! Convolutions and linear layers, each by the method that suits its shape.

#![expect(clippy::needless_range_loop, reason = "the indices name registers")]

#[cfg(target_arch = "x86_64")]
mod amx;
mod bfloat16;
mod direct;
mod direct_gradient;
mod im2col;
mod matmul;
mod runs;
#[cfg(test)]
pub(crate) mod tests;
mod winograd;

use esper_base::Shape;
use fearless_simd::prelude::*;

use self::matmul::MIN_OUTPUTS;
use self::winograd::narrow;
use crate::products::Products;
use crate::unit::on_best_unit;
use crate::vector::{LANES, Lanes};
use crate::{Activations, AnyUnit, Unit, Window, on_unit, parallel};

#[derive(Debug, Clone, Copy)]
pub struct Geometry {
    pub input: Shape,
    pub output: Shape,
    pub window: Window,
}

impl Geometry {
    /// The weights of each output channel.
    fn depth(self) -> usize {
        self.input.channels * self.window.area()
    }
}

/// Those of a convolution of one group, in float32.
pub fn products(geometry @ Geometry { input, output, window }: Geometry) -> Products {
    let (inputs, outputs, depth) = (input.channels, output.channels, geometry.depth());
    let by_matrices = |depth: usize| {
        let [rows, columns] = [outputs, depth].map(|side| side.next_multiple_of(MIN_OUTPUTS));
        [rows * depth, outputs * columns, rows * depth.next_multiple_of(LANES)]
    };
    let by_tiles = |[forward, backward, weights]: Products| {
        let [rows, columns] = [outputs, inputs].map(|side| side.next_multiple_of(narrow::SIDE));
        let weights = if narrow::suits_gradient(geometry) {
            rows * if inputs < narrow::SIDE { 3 } else { columns }
        } else {
            weights
        };
        [(output, forward), (input, backward), (output, weights)]
            .map(|(shape, each)| winograd::tiles_in(shape) * winograd::PLANES * each)
    };
    match Method::for_layer(geometry) {
        Method::Direct => {
            let [rows, columns] = [0, 1].map(|axis| geometry.taps_inside(axis));
            let backward =
                if window.stride == [1; 2] { rows * columns } else { input.pixels() * window.area() };
            let summed = if direct_gradient::suits_squares(geometry) {
                columns
            } else {
                output.width * window.kernel[1]
            };
            [rows * columns, backward, rows * summed].map(|taps| taps * inputs * outputs)
        }
        Method::Im2col => by_matrices(depth).map(|each| output.pixels() * each),
        Method::Winograd => by_tiles(by_matrices(inputs)),
        Method::NarrowWinograd => by_tiles([
            outputs.next_multiple_of(narrow::SIDE) * inputs,
            outputs * inputs.next_multiple_of(narrow::SIDE),
            0,
        ]),
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Method {
    Direct,
    Im2col,
    Winograd,
    NarrowWinograd,
}

impl Method {
    /// The shape alone decides, so that every CPU rounds alike.
    fn for_layer(geometry: Geometry) -> Self {
        let Geometry { input, output, window } = geometry;
        let (inputs, outputs, weights) =
            (input.channels, output.channels, geometry.depth() * output.channels);
        let by_tiles = winograd::tiles_in(output)
            * (winograd::PLANES * inputs * outputs / 2 + winograd::TRANSFORM_CYCLES * (inputs + outputs));
        let has_tiles = (window.kernel, window.stride) == ([3; 2], [1; 2]);
        // Im2col cost a copy, unless they are single pixels. The direct method suffers more from a stride, and from
        // having few pixels to sum over.
        let fewest_weights = match (output.pixels(), window.stride, window.area()) {
            (1, ..) => 256,
            (_, [1, 1], 1) => 1_024,
            (_, [1, 1], _) => 4_096,
            _ => 512,
        };
        if has_tiles && by_tiles < output.pixels() * weights / 2 {
            if narrow::suits(geometry) { Self::NarrowWinograd } else { Self::Winograd }
        } else if outputs >= MIN_OUTPUTS && weights >= fewest_weights {
            Self::Im2col
        } else {
            Self::Direct
        }
    }
}

/// A layer's weights, packed for its method.
enum Packed {
    Direct(direct::Filter),
    Im2col(Activations),
    Winograd(Activations),
    NarrowWinograd(Activations),
    #[cfg(target_arch = "x86_64")]
    Amx(crate::Amx, Activations),
}

/// A convolution of one group, ready to run.
pub struct Convolution<'a> {
    unit: AnyUnit,
    geometry: Geometry,
    /// [outputs, inputs, rows, columns]
    weights: &'a [f32],
    packed: Packed,
}

impl<'a> Convolution<'a> {
    pub fn new(unit: AnyUnit, geometry: Geometry, weights: &'a [f32]) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let AnyUnit::Matrices(amx) = unit
            && amx::suits(geometry)
        {
            return Self {
                unit,
                geometry,
                weights,
                packed: Packed::Amx(amx, amx::pack(amx, weights, geometry)),
            };
        }
        Self::by(Method::for_layer(geometry), unit, geometry, weights)
    }

    fn by(method: Method, unit: AnyUnit, geometry: Geometry, weights: &'a [f32]) -> Self {
        let any = unit;
        let packed = on_unit!(unit, |unit| match method {
            Method::Direct => Packed::Direct(direct::Filter::new(unit, weights, geometry)),
            Method::Im2col => Packed::Im2col(im2col::pack(weights, geometry)),
            Method::NarrowWinograd => Packed::NarrowWinograd(narrow::pack(any, weights, geometry)),
            Method::Winograd => Packed::Winograd(winograd::pack(unit, weights, geometry)),
        });
        Self { unit, geometry, weights, packed }
    }

    pub fn forward(&self, x: &Activations) -> Activations {
        on_unit!(self.unit, |unit| match &self.packed {
            Packed::Direct(filter) => direct::convolve(unit, x, filter, self.geometry.output),
            Packed::Im2col(packed) => im2col::convolve(unit, packed, self.geometry, x),
            Packed::Winograd(packed) => winograd::convolve(unit, packed, self.geometry, x, false),
            Packed::NarrowWinograd(packed) => narrow::convolve::<false>(self.unit, packed, self.geometry, x),
            #[cfg(target_arch = "x86_64")]
            Packed::Amx(amx, packed) => amx::convolve(*amx, packed, self.geometry, x, false),
        })
    }

    pub fn input_gradient(&self, dy: &Activations) -> Activations {
        on_unit!(self.unit, |unit| match &self.packed {
            Packed::Direct(_) => direct::input_gradient(unit, dy, self.weights, self.geometry),
            Packed::Im2col(packed) => im2col::input_gradient(unit, packed, self.geometry, dy),
            Packed::Winograd(packed) => winograd::convolve(unit, packed, self.geometry, dy, true),
            Packed::NarrowWinograd(packed) => narrow::convolve::<true>(self.unit, packed, self.geometry, dy),
            #[cfg(target_arch = "x86_64")]
            Packed::Amx(amx, packed) => amx::convolve(*amx, packed, self.geometry, dy, true),
        })
    }

    /// Writes it in the weights' layout.
    pub fn weight_gradient(&self, cpu: impl Simd, x: &Activations, dy: &Activations, gradient: &mut [f32]) {
        match self.packed {
            Packed::Direct(_) => {
                direct_gradient::weight_gradient((cpu, self.unit), self.geometry, x, dy, gradient)
            }
            Packed::Im2col(_) => {
                on_unit!(self.unit, |unit| im2col::weight_gradient(unit, self.geometry, x, dy, gradient))
            }
            Packed::Winograd(_) if !narrow::suits_gradient(self.geometry) => {
                on_unit!(self.unit, |unit| winograd::weight_gradient(unit, self.geometry, x, dy, gradient))
            }
            Packed::Winograd(_) | Packed::NarrowWinograd(_) => {
                narrow::weight_gradient(self.unit, self.geometry, x, dy, gradient)
            }
            #[cfg(target_arch = "x86_64")]
            Packed::Amx(amx, _) => amx::weight_gradient(amx, self.geometry, x, dy, gradient),
        }
    }
}

/// How many of a batch's `columns` share one copy of a gradient's sums, which is `length` vectors. More copies
/// give more threads work, and cost memory.
fn columns_per_sum(columns: usize, length: usize) -> usize {
    const ALL_COPIES_BYTES: usize = 4 << 20;
    const MAX_COPIES: usize = 32;
    const MIN_COLUMNS: usize = 16;
    let copies = (ALL_COPIES_BYTES / (length * size_of::<Lanes>())).clamp(1, MAX_COPIES);
    columns.div_ceil(1 << copies.ilog2()).max(MIN_COLUMNS)
}

/// Adds the later copies in `sums` to the first, in order.
pub(crate) fn add_up(sums: &mut [Lanes], length: usize) {
    const RUN: usize = 256;
    let (first, later) = sums.split_at_mut(length);
    parallel::each(first.chunks_mut(RUN).enumerate(), 8 * later.len(), |(run, totals)| {
        on_best_unit!(|unit| unit.run(
            #[inline(always)]
            || {
                for copy in later.chunks(length) {
                    for (total, value) in totals.iter_mut().zip(&copy[run * RUN..]) {
                        unit.store(unit.load(total) + unit.load(value), total);
                    }
                }
            },
        ));
    });
}
