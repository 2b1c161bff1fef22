//! How a host's training is going.

use bevy_ecs::prelude::Component;

use crate::lifecycle::Op;

/// Epochs of history in an observation.
pub(super) const HISTORY: usize = 5;
/// An epoch that gains fewer points than this is a plateau.
const PLATEAU_GAIN: f32 = 0.5;
/// The host is stabilised after this many epochs running in which its loss fell by at most this share.
const STABLE: (usize, f32) = (3, 0.03);

/// A host's validation results up to this epoch. Accuracies are in points.
#[derive(Component, Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct Signals {
    /// The epochs that it has finished.
    pub epoch: usize,
    /// The validation loss.
    pub loss: f32,
    /// The validation accuracy.
    pub accuracy: f32,
    /// How much the loss fell in this epoch; 0 in the first.
    pub loss_fall: f32,
    /// How much the accuracy rose in this epoch; 0 in the first.
    pub accuracy_rise: f32,
    /// Epochs running that gained under half a point.
    pub plateau_epochs: usize,
    /// Set for good after 3 epochs running in which the loss fell by between 0 and 3%.
    pub stabilised: bool,
    /// The highest accuracy so far.
    pub best_accuracy: f32,
    /// The lowest loss so far.
    pub best_loss: f32,
    stable_epochs: usize,
    /// Oldest first, and already on the observation's scale.
    pub(super) squashed_losses: [f32; HISTORY],
    pub(super) accuracies: [f32; HISTORY],
}

/// A loss on the observation's scale.
pub(super) fn squash(loss: f32) -> f32 {
    (loss.ln_1p() / 11_f32.ln()).min(2.0)
}

impl Signals {
    /// The signals one epoch later.
    pub(crate) fn after(&self, loss: f32, accuracy: f32) -> Self {
        let first = self.epoch == 0;
        let (loss_fall, accuracy_rise) =
            if first { (0.0, 0.0) } else { (self.loss - loss, accuracy - self.accuracy) };
        let steady = !first && (0.0..=STABLE.1 * self.loss).contains(&loss_fall);
        let stable_epochs = if steady { self.stable_epochs + 1 } else { 0 };
        let pushed = |history: [f32; HISTORY], value: f32| {
            std::array::from_fn(|at| *history.get(at + 1).unwrap_or(&value))
        };
        Self {
            epoch: self.epoch + 1,
            loss,
            accuracy,
            loss_fall,
            accuracy_rise,
            plateau_epochs: if !first && accuracy_rise < PLATEAU_GAIN { self.plateau_epochs + 1 } else { 0 },
            stabilised: self.stabilised || stable_epochs >= STABLE.0,
            best_accuracy: self.best_accuracy.max(accuracy),
            best_loss: if first { loss } else { self.best_loss.min(loss) },
            stable_epochs,
            squashed_losses: pushed(self.squashed_losses, squash(loss)),
            accuracies: pushed(self.accuracies, accuracy),
        }
    }
}

/// What became of an environment's last action.
#[derive(Component, Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ActionFeedback {
    /// The action's kind.
    pub op: Op,
    /// False if it was illegal or failed a strict gate, and so changed nothing.
    pub succeeded: bool,
}

impl Default for ActionFeedback {
    fn default() -> Self {
        Self { op: Op::Wait, succeeded: true }
    }
}
