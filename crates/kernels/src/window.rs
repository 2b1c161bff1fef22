//! Where a convolution or a pool looks.

use std::ops::Range;

use esper_base::Shape;
use serde::Serialize;

/// The most that a kernel's side or a stride may be.
pub const MAX_SIDE: usize = 1_024;

/// Each pair is for rows, then columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    /// The padding above and to the left.
    pub before: [usize; 2],
    pub after: [usize; 2],
}

impl Window {
    pub fn square(kernel: usize, stride: usize, padding: usize) -> Self {
        Self { kernel: [kernel; 2], stride: [stride; 2], before: [padding; 2], after: [padding; 2] }
    }

    /// An odd kernel that keeps height and width.
    pub fn same(kernel: usize) -> Self {
        Self::square(kernel, 1, kernel / 2)
    }

    /// For a single row: it keeps what it does along that.
    pub fn along_row(self) -> Self {
        let Self { kernel: [_, kernel], stride: [_, stride], before: [_, before], after: [_, after] } = self;
        Self { kernel: [1, kernel], stride: [1, stride], before: [0, before], after: [0, after] }
    }

    #[inline]
    pub fn area(self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    /// Whether some output would see nothing but padding.
    pub fn is_overpadded(self) -> bool {
        (0..2).any(|axis| self.before[axis].max(self.after[axis]) >= self.kernel[axis])
    }

    pub fn unpadded(self) -> Self {
        Self { before: [0; 2], after: [0; 2], ..self }
    }

    /// Without the taps that meet nothing but padding along a side of 1.
    pub fn trimmed(mut self, input: Shape, output: Shape) -> Self {
        for axis in (0..2).filter(|&axis| [input, output].iter().all(|shape| shape.sides()[axis] == 1)) {
            (self.kernel[axis], self.before[axis], self.after[axis]) = (1, 0, 0);
        }
        self
    }

    pub fn check(self) -> Result<(), String> {
        let Self { kernel, stride, before, after } = self;
        if !kernel.iter().chain(&stride).all(|side| (1..=MAX_SIDE).contains(side)) {
            return Err(format!(
                "the kernel is {kernel:?} and the stride {stride:?}; each must be from 1 to {MAX_SIDE}"
            ));
        }
        if self.is_overpadded() {
            return Err(format!(
                "the padding is {before:?} and {after:?}; it must be less than the kernel, {kernel:?}"
            ));
        }
        Ok(())
    }

    /// The output's height and width, with the input's channels.
    pub fn over(self, input: Shape) -> Result<Shape, String> {
        self.check()?;
        let side = |axis: usize| {
            let room = (input.sides()[axis] + self.before[axis] + self.after[axis])
                .checked_sub(self.kernel[axis])?;
            Some(room / self.stride[axis] + 1)
        };
        match (side(0), side(1)) {
            (Some(height), Some(width)) => Ok(Shape { height, width, ..input }),
            _ => Err(format!(
                "a kernel of {}x{} does not fit its input, {input}",
                self.kernel[0], self.kernel[1]
            )),
        }
    }

    /// With the padding that rounds the output's sides up, as PyTorch's `ceil_mode` does.
    pub fn rounded_up(mut self, input: Shape) -> Result<Self, String> {
        self.check()?;
        for (axis, side) in input.sides().into_iter().enumerate() {
            let (kernel, stride, end) = (self.kernel[axis], self.stride[axis], side + self.before[axis]);
            // No window may start in the padding after the end.
            let last =
                (end + self.after[axis]).saturating_sub(kernel).div_ceil(stride).min((end - 1) / stride);
            self.after[axis] = self.after[axis].max((last * stride + kernel).saturating_sub(end));
        }
        Ok(self)
    }

    /// Whether it cuts `input` into squares of 2x2, or a single row into pairs, and leaves no pixel out.
    #[inline]
    pub fn halves(self, input: Shape) -> bool {
        let squares = Self { after: input.sides().map(|side| side % 2), ..Self::square(2, 2, 0) };
        self == squares || input.height == 1 && self == squares.along_row()
    }

    /// The taps along `axis` that meet a pixel, for the output `at` of an input of this `length`, and the
    /// first of those pixels.
    #[inline(always)]
    pub fn taps(&self, axis: usize, at: usize, length: usize) -> (Range<usize>, usize) {
        let (start, before) = (at * self.stride[axis], self.before[axis]);
        (
            before.saturating_sub(start)..self.kernel[axis].min(length + before - start),
            start.saturating_sub(before),
        )
    }
}
