//! Gradient health, and the quality checks of `gates: Strict`.

use super::{SeedStage, SeedView};

/// Whether `seed` has earned the stage `into`.
pub(crate) fn passes_strict_gate(seed: &SeedView, into: SeedStage) -> bool {
    let gradients = seed.gradients;
    match into {
        // It has nothing to learn, and may cost as much as others must gain.
        SeedStage::Blending if seed.blueprint.narrows() => seed.epochs_in_stage >= 3,
        SeedStage::Fossilized if seed.blueprint.narrows() => seed.contribution >= -1.0,
        SeedStage::Blending => {
            seed.epochs_in_stage >= 3
                && gradients.health >= 0.7
                && !gradients.exploding
                && gradients.ratio >= 0.1
        }
        SeedStage::Holding => seed.epochs_in_stage >= 3,
        SeedStage::Fossilized => seed.contribution >= 1.0,
        _ => true,
    }
}
