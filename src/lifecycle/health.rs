//! How well a seed's gradients flow.

use bevy_ecs::prelude::Component;

pub(super) const VANISHING_BELOW: f32 = 1e-7;

pub(super) const EXPLODING_ABOVE: f32 = 100.0;

/// The state of a seed's gradients on an epoch's last batch, before clipping.
#[derive(Component, Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct GradientHealth {
    /// The total L2 norm over the number of tensors.
    pub norm: f32,
    /// 1 less half the share of vanishing tensors, less 0.8 of the share of exploding ones.
    pub health: f32,
    /// Whether some tensor's norm is under 1e-7.
    pub vanishing: bool,
    /// Whether some tensor's norm is over 100, or not finite.
    pub exploding: bool,
    /// The seed's norm over the host's, each per square root of its parameter count.
    pub ratio: f32,
}

impl Default for GradientHealth {
    /// The health of a seed that has no gradients.
    fn default() -> Self {
        Self { norm: 0.0, health: 1.0, vanishing: false, exploding: false, ratio: 0.0 }
    }
}

impl GradientHealth {
    /// From each tensor's L2 norm and the parameter count, of the seed and of its host.
    pub(crate) fn measure(seed: (&[f32], usize), host: (&[f32], usize)) -> Self {
        let norms = seed.0;
        if norms.is_empty() {
            return Self::default();
        }
        let total = |norms: &[f32]| norms.iter().map(|norm| norm * norm).sum::<f32>().sqrt();
        let per_parameter = |(norms, count): (&[f32], usize)| total(norms) / (count as f32).sqrt();
        let tensors = norms.len() as f32;
        let share = |test: fn(f32) -> bool| norms.iter().filter(|&&norm| test(norm)).count() as f32 / tensors;
        let vanishing = share(|norm| norm < VANISHING_BELOW);
        let exploding = share(|norm| norm > EXPLODING_ABOVE || norm.is_nan());
        Self {
            norm: total(norms) / tensors,
            health: (1.0 - 0.5 * vanishing - 0.8 * exploding).clamp(0.0, 1.0),
            vanishing: vanishing > 0.0,
            exploding: exploding > 0.0,
            ratio: per_parameter(seed) / per_parameter(host).max(f32::MIN_POSITIVE),
        }
    }
}
