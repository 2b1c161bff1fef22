//! The channels of some pixels, with one bounds check for all of them.
//!
//! A tile's kernel touches dozens of pixels for each channel. As slices, their checks took as long as the arithmetic.

use std::marker::PhantomData;

use esper_base::Shape;

use crate::vector::Lanes;

/// In a block of this `shape`, the offsets of `N` rows and columns, which start `before` a `corner`. Any that would
/// be padding lies outside the block.
#[inline(always)]
pub fn offsets<const N: usize>(corner: [usize; 2], before: [usize; 2], shape: Shape) -> [[usize; N]; 2] {
    /// No buffer reaches this, even when two are added.
    const OUTSIDE: usize = usize::MAX / 4;
    let (steps, mut offsets) = ([shape.width * shape.channels, shape.channels], [[0; N]; 2]);
    for (axis, offsets) in offsets.iter_mut().enumerate() {
        for (index, offset) in offsets.iter_mut().enumerate() {
            let at = (corner[axis] + index).wrapping_sub(before[axis]);
            *offset = if at < shape.sides()[axis] { at * steps[axis] } else { OUTSIDE };
        }
    }
    offsets
}

/// Each start has `channels` values after it, which are borrowed for `'a`.
pub struct Pixels<'a, const N: usize> {
    starts: [[*const Lanes; N]; N],
    channels: usize,
    borrowed: PhantomData<&'a [Lanes]>,
}

/// Likewise, borrowed mutably. Pixels may overlap, as only one value is lent at a time.
pub struct PixelsMut<'a, const N: usize> {
    starts: [[*mut Lanes; N]; N],
    channels: usize,
    borrowed: PhantomData<&'a mut [Lanes]>,
}

/// Each pixel is at the sum of its row's and its column's offset from `first`, or at `outside` if its `channels`
/// would not lie within `length` there.
#[inline(always)]
fn starts<P: Copy, const N: usize>(
    (length, channels): (usize, usize),
    [rows, columns]: &[[usize; N]; 2],
    at: impl Fn(usize) -> P,
    outside: P,
) -> [[P; N]; N] {
    let (mut starts, end) = ([[outside; N]; N], length.saturating_add(1).saturating_sub(channels));
    for (starts, row) in starts.iter_mut().zip(rows) {
        for (start, column) in starts.iter_mut().zip(columns) {
            let offset = row.wrapping_add(*column);
            *start = if offset < end { at(offset) } else { outside };
        }
    }
    starts
}

impl<'a, const N: usize> Pixels<'a, N> {
    /// By the `offsets` of rows and columns. A pixel that lies outside `values` reads as `padding`, which is as long.
    #[inline(always)]
    pub fn new(values: &'a [Lanes], offsets: &[[usize; N]; 2], padding: &'a [Lanes]) -> Self {
        let (first, channels) = (values.as_ptr(), padding.len());
        let starts =
            starts((values.len(), channels), offsets, |offset| first.wrapping_add(offset), padding.as_ptr());
        Self { starts, channels, borrowed: PhantomData }
    }

    #[inline(always)]
    pub fn get(&self, row: usize, column: usize, channel: usize) -> &'a Lanes {
        assert!(channel < self.channels);
        // SAFETY: `channels` values follow each start, and are borrowed for `'a`.
        unsafe { &*self.starts[row][column].add(channel) }
    }
}

impl<'a, const N: usize> PixelsMut<'a, N> {
    /// A pixel that lies outside `values` is written to `waste`, which is as long.
    #[inline(always)]
    pub fn new(values: &'a mut [Lanes], offsets: &[[usize; N]; 2], waste: &'a mut [Lanes]) -> Self {
        let (length, channels, first) = (values.len(), waste.len(), values.as_mut_ptr());
        let starts =
            starts((length, channels), offsets, |offset| first.wrapping_add(offset), waste.as_mut_ptr());
        Self { starts, channels, borrowed: PhantomData }
    }

    #[inline(always)]
    pub fn get(&mut self, row: usize, column: usize, channel: usize) -> &mut Lanes {
        assert!(channel < self.channels);
        // SAFETY: `channels` values follow each start. They are borrowed mutably, and the result borrows `self`.
        unsafe { &mut *self.starts[row][column].add(channel) }
    }
}
