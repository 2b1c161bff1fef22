//! The learning rate that a host gets if it comes trained, and the user names none.

use super::{Optimizer, Scene, Training};

/// `training.lr`, if it is a default or a built-in scene's. Scenes that differ only in this are equal.
#[derive(Debug, Clone, Copy)]
pub(crate) struct UnchosenRate(pub(super) Option<f64>);

impl Default for UnchosenRate {
    fn default() -> Self {
        Self(Some(Training::default().lr))
    }
}

impl PartialEq for UnchosenRate {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Scene {
    /// Says whether the user wrote `training.lr` as it is now.
    pub(crate) fn note_rate(&mut self, is_written: bool) {
        self.unchosen_rate.0 = (!is_written).then_some(self.training.lr);
    }

    pub(crate) fn is_rate_written(&self) -> bool {
        self.unchosen_rate.0 != Some(self.training.lr)
    }

    /// Whether the host is imported, and the rate was not chosen for it.
    pub(crate) fn lacks_rate(&self) -> bool {
        self.host.has_weights() && !self.is_rate_written()
    }

    /// Lowers the rate to one that keeps what a trained host knows. Returns whether that changed it.
    pub(crate) fn fine_tune(&mut self) -> bool {
        let (before, most) = (
            self.training.lr,
            match self.training.optimizer {
                Optimizer::Sgd => 0.01,
                Optimizer::AdamW | Optimizer::Muon => 0.001,
            },
        );
        self.training.lr = before.min(most);
        self.note_rate(false);
        before > most
    }
}
