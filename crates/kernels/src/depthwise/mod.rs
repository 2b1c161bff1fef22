//! Convolutions of each channel by itself. Weights are [channels, rows, columns].

mod any_window;
mod single_row;
#[cfg(test)]
mod tests;
mod tiled;

use esper_base::Shape;
use fearless_simd::prelude::*;

use self::tiled::{TILE, Tiled};
use crate::conv::Geometry;
use crate::products::Products;
use crate::{Activations, Instructions, Window};

/// Evaluates `body` with the [`Tiled`] kernels for `window`, if there are any, and else `otherwise`.
macro_rules! by_window {
    ($window:expr, |$tiled:ident| $body:expr, $otherwise:expr) => {
        by_window!($window, $tiled, $body, $otherwise, <3, 1, 6, 6> <3, 2, 9, 3> <5, 1, 8, 8> <5, 2, 11, 4>)
    };
    ($window:expr, $tiled:ident, $body:expr, $otherwise:expr, $(<$kernel:literal, $stride:literal, $inputs:literal, $outputs:literal>)*) => {
        $(if $window == Window::square($kernel, $stride, $kernel / 2) {
            let $tiled = Tiled::<$kernel, $stride, $inputs, $outputs>;
            $body
        } else)* {
            $otherwise
        }
    };
}

/// Gives an output of this `shape`.
pub fn forward<S: Simd>(
    on: Instructions<S>,
    x: &Activations,
    weights: &[f32],
    window: Window,
    shape: Shape,
) -> Activations {
    if single_row::suits(window, x.shape) {
        return single_row::forward(on.unit, x, weights, window, shape);
    }
    by_window!(
        window,
        |tiled| tiled.forward(on.unit, x, weights, shape),
        any_window::forward(on.cpu, x, weights, window, shape)
    )
}

/// Returns the input's gradient, and writes the weights'.
pub fn backward<S: Simd>(
    on: Instructions<S>,
    x: &Activations,
    dy: &Activations,
    weights: &[f32],
    window: Window,
    gradient: &mut [f32],
) -> Activations {
    if single_row::suits(window, x.shape) {
        return single_row::backward(on.unit, (x, dy), weights, window, gradient);
    }
    by_window!(
        window,
        |tiled| tiled.backward(on.unit, x, dy, weights, gradient),
        any_window::backward(on.cpu, x, dy, weights, window, gradient)
    )
}

pub fn products(geometry @ Geometry { input, output, window }: Geometry) -> Products {
    if single_row::suits(window, input) {
        let tiled = |length: usize| length.next_multiple_of(single_row::TILE);
        let taps = window.area();
        return [tiled(output.width) * taps, tiled(input.width) * taps, output.width * tiled(taps)]
            .map(|taps| taps * input.channels);
    }
    let covered = |rows: usize, shape: Shape| rows * shape.width.next_multiple_of(TILE) * window.area();
    let backward = |rows: usize| covered(rows, input) / (window.stride[0] * window.stride[1]);
    let tiled = [
        covered(output.height, output),
        backward(input.height),
        backward(input.height.next_multiple_of(TILE)),
    ];
    by_window!(window, |_tiled| tiled, [geometry.taps_inside(0) * geometry.taps_inside(1); 3])
        .map(|taps| taps * input.channels)
}
