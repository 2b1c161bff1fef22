//! How alpha moves to a target.

use bevy_ecs::prelude::Component;

use super::Curve;

impl Curve {
    /// The share of the way gone at time `t`; both run from 0 to 1.
    fn at(self, t: f32) -> f32 {
        let sigmoid = |steepness: f32| {
            let raw = |t: f32| 1.0 / (1.0 + (-steepness * (t - 0.5)).exp());
            (raw(t) - raw(0.0)) / (raw(1.0) - raw(0.0))
        };
        match self {
            Self::Linear => t,
            Self::Cosine => 0.5 * (1.0 - (std::f32::consts::PI * t).cos()),
            Self::GentleSigmoid => sigmoid(6.0),
            Self::Sigmoid => sigmoid(12.0),
            Self::SharpSigmoid => sigmoid(24.0),
        }
    }
}

/// On a seed whose alpha is moving.
#[derive(Component, Debug, Clone, Copy)]
pub(crate) struct Ramp {
    from: f32,
    to: f32,
    curve: Curve,
    steps: usize,
    taken: usize,
}

impl Ramp {
    /// A ramp of 0 epochs lands with its first step, before the next epoch trains.
    pub fn new(from: f32, to: f32, epochs: usize, curve: Curve) -> Self {
        Self { from, to, curve, steps: epochs.max(1), taken: 0 }
    }

    /// Takes a step and returns the new alpha. The last step lands exactly on the target.
    pub fn step(&mut self) -> f32 {
        self.taken += 1;
        if self.steps_left() == 0 {
            return self.to;
        }
        let gone = self.curve.at(self.taken as f32 / self.steps as f32);
        (self.from + (self.to - self.from) * gone).clamp(self.from.min(self.to), self.from.max(self.to))
    }

    pub fn steps_left(&self) -> usize {
        self.steps.saturating_sub(self.taken)
    }

    pub fn is_falling(&self) -> bool {
        self.to < self.from
    }
}
