//! Cutting maps into tiles, and taking each to its 36 planes and back.

use std::ops::Range;

use esper_base::Shape;

use super::transforms::{self, POINTS, TILE, transform};
use super::{PLANES, TRANSFORM_CYCLES};
use crate::ffi::pixels::{self, Pixels, PixelsMut};
use crate::vector::Lanes;
use crate::{Activations, Unit, parallel};

/// The tiles that cover maps of one shape, numbered through all the blocks of a batch.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    down: usize,
    pub across: usize,
}

/// How a buffer holds tiles: [tiles, planes, channels], with these steps.
#[derive(Clone, Copy)]
pub(super) struct Steps {
    pub tile: usize,
    pub plane: usize,
}

impl Steps {
    #[inline(always)]
    fn offsets(self) -> [[usize; POINTS]; 2] {
        let mut offsets = [[0; POINTS]; 2];
        for point in 0..POINTS {
            (offsets[0][point], offsets[1][point]) = (point * POINTS * self.plane, point * self.plane);
        }
        offsets
    }
}

impl Tiles {
    pub fn of(shape: Shape) -> Self {
        Self { down: shape.height.div_ceil(TILE), across: shape.width.div_ceil(TILE) }
    }

    pub fn per_block(self) -> usize {
        self.down * self.across
    }

    /// In a block of this `shape`, the offsets of the `N` rows and columns that start `before` a tile's own.
    #[inline(always)]
    pub fn offsets<const N: usize>(self, tile: usize, shape: Shape, before: [usize; 2]) -> [[usize; N]; 2] {
        pixels::offsets(
            [tile / self.across % self.down, tile % self.across].map(|at| TILE * at),
            before,
            shape,
        )
    }

    /// Those pixels of `maps`. `zeros` has at least their channels.
    #[inline(always)]
    pub fn pixels<'a, const N: usize>(
        self,
        maps: &'a Activations,
        tile: usize,
        before: [usize; 2],
        zeros: &'a [Lanes],
    ) -> Pixels<'a, N> {
        Pixels::new(
            maps.block(tile / self.per_block()),
            &self.offsets(tile, maps.shape, before),
            &zeros[..maps.shape.channels],
        )
    }

    /// Writes the planes of the inputs under some `tiles`, which start `before` them.
    pub fn gather<U: Unit>(
        self,
        unit: U,
        x: &Activations,
        tiles: Range<usize>,
        before: [usize; 2],
        steps: Steps,
        planes: &mut [Lanes],
    ) {
        self.each::<U, POINTS>(unit, x, tiles, before, steps, planes, #[inline(always)] |pixels, planes, channel| {
            transform!(unit, input_to_points, |row, column| pixels.get(row, column, channel) => planes.get(row, column, channel));
        });
    }

    /// Likewise of the gradients of their outputs.
    pub fn gather_gradient<U: Unit>(
        self,
        unit: U,
        dy: &Activations,
        tiles: Range<usize>,
        steps: Steps,
        planes: &mut [Lanes],
    ) {
        self.each::<U, TILE>(unit, dy, tiles, [0; 2], steps, planes, #[inline(always)] |pixels, planes, channel| {
            transform!(unit, output_to_points, |row, column| pixels.get(row, column, channel) => planes.get(row, column, channel));
        });
    }

    #[expect(clippy::too_many_arguments, reason = "those of its two callers, and their difference")]
    fn each<U: Unit, const N: usize>(
        self,
        unit: U,
        maps: &Activations,
        tiles: Range<usize>,
        before: [usize; 2],
        steps: Steps,
        planes: &mut [Lanes],
        transform: impl Fn(&Pixels<N>, &mut PixelsMut<POINTS>, usize) + Sync,
    ) {
        let channels = maps.shape.channels;
        let per_piece = parallel::per_piece(TRANSFORM_CYCLES * channels);
        let pieces = tiles.clone().step_by(per_piece).zip(planes.chunks_mut(per_piece * steps.tile));
        debug_assert!(steps.tile >= PLANES * steps.plane);
        parallel::each(pieces, tiles.len() * TRANSFORM_CYCLES * channels, |(first, planes)| {
            let mut margin = Activations::margin(channels);
            unit.run(
                #[inline(always)]
                || {
                    let (zeros, waste) = margin.split_at_mut(channels);

                    for (tile, planes) in (first..tiles.end).zip(planes.chunks_mut(steps.tile)) {
                        let pixels = self.pixels(maps, tile, before, zeros);
                        let mut planes = PixelsMut::new(planes, &steps.offsets(), &mut waste[..channels]);
                        for channel in 0..channels {
                            transform(&pixels, &mut planes, channel);
                        }
                    }
                },
            );
        });
    }

    /// Writes some `tiles` of a `strip`, which is the rows under one row of tiles in maps of this `shape`.
    pub fn scatter<U: Unit>(
        self,
        unit: U,
        planes: &[Lanes],
        steps: Steps,
        tiles: Range<usize>,
        shape: Shape,
        strip: &mut [Lanes],
    ) {
        let mut waste = Activations::buffer(shape.channels);
        unit.run(
            #[inline(always)]
            || {
                for (index, tile) in tiles.enumerate() {
                    let planes = &planes[index * steps.tile..];
                    let planes = Pixels::new(planes, &steps.offsets(), &planes[..shape.channels]);
                    let mut pixels = PixelsMut::new(strip, &self.offsets::<TILE>(tile, shape, [0; 2]), &mut waste[..shape.channels]);
                    for channel in 0..shape.channels {
                        transform!(unit, points_to_output, |row, column| planes.get(row, column, channel) => pixels.get(row, column, channel));
                    }
                }
            },
        );
    }
}
