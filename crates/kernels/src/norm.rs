//! What all norms share: their learned numbers, and the activation that they compute on the way.

use fearless_simd::prelude::*;

use crate::vector::{Vector, relu, splat, through_relu};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activation {
    Identity,
    Relu,
    /// x times `clip(x / 6 + 1 / 2, 0, 1)`.
    HardSwish,
}

/// Evaluates `body` with `name` a constant, so that its loops hold no choice.
macro_rules! with_activation {
    ($activation:expr, |$name:ident| $body:expr) => {
        with_activation!($activation, $name, $body, Identity Relu HardSwish)
    };
    ($activation:expr, $name:ident, $body:expr, $($variant:ident)*) => {
        match $activation {$(
            Activation::$variant => {
                let $name = Activation::$variant;
                $body
            }
        )*}
    };
}
pub(crate) use with_activation;

impl Activation {
    #[inline(always)]
    pub(crate) fn of<S: Simd>(self, cpu: S, x: Vector<S>) -> Vector<S> {
        match self {
            Self::Identity => x,
            Self::Relu => relu(cpu, x),
            Self::HardSwish => x * x.mul_add(1.0 / 6.0, 0.5).max(0.0).min(1.0),
        }
    }

    /// The gradient of its input `x`, from that of its output.
    #[inline(always)]
    pub(crate) fn backward<S: Simd>(self, cpu: S, x: Vector<S>, dy: Vector<S>) -> Vector<S> {
        match self {
            Self::Identity => dy,
            Self::Relu => through_relu(cpu, x, dy),
            Self::HardSwish => x
                .simd_le(-3.0)
                .select(splat(cpu, 0.0), x.simd_lt(3.0).select(dy * x.mul_add(1.0 / 3.0, 0.5), dy)),
        }
    }
}

/// A normalisation's learned scale and shift of each channel, and what follows it.
#[derive(Clone, Copy)]
pub struct Norm<'a> {
    pub scale: &'a [f32],
    pub shift: &'a [f32],
    pub epsilon: f32,
    pub activation: Activation,
}

impl Norm<'_> {
    /// For one of `groups` equal runs of its channels.
    pub fn group(self, group: usize, groups: usize) -> Self {
        let width = self.scale.len() / groups;
        Self {
            scale: &self.scale[group * width..][..width],
            shift: &self.shift[group * width..][..width],
            ..self
        }
    }
}
