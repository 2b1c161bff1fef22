//! Whether large hosts train with two threads each, or with one.
//!
//! Pairs keep half as many hosts in the cache, but pass values between cores. Which matters more depends on the CPU,
//! and on what else it runs. So now and then a window of batches tries the other way. The bits are the same in both.

/// The windows between two trials double, from the first of these to the second.
const GAPS: [usize; 2] = [2, 48];
/// The weight of the newest trial.
const MOMENTUM: f64 = 0.4;

#[derive(Debug, Clone, Copy)]
pub(super) struct Pairing {
    /// The logarithm of how many times as fast pairs are.
    gain: f64,
    gap: usize,
    since_trial: usize,
    /// The seconds that a batch took in the window before, if that had the same networks and was no trial.
    usual_seconds: Option<f64>,
}

impl Default for Pairing {
    fn default() -> Self {
        Self { gain: 0.0, gap: GAPS[0], since_trial: 0, usual_seconds: None }
    }
}

impl Pairing {
    /// For networks that may have changed.
    pub fn in_new_epoch(self) -> Self {
        Self { usual_seconds: None, ..self }
    }

    /// If the next window is a trial, the seconds that it is held against.
    fn rival(self) -> Option<f64> {
        self.usual_seconds.filter(|_| self.since_trial >= self.gap)
    }

    /// Whether the next window has pairs.
    pub fn pairs(self) -> bool {
        (self.gain > 0.0) != self.rival().is_some()
    }

    /// Takes the `seconds` that a batch took in that window.
    pub fn record(&mut self, seconds: f64) {
        *self = match self.rival() {
            None => Self { since_trial: self.since_trial + 1, usual_seconds: Some(seconds), ..*self },
            Some(usual) => {
                // A pause of the whole process must not decide many windows.
                let lead = (usual / seconds).ln().clamp(-0.3, 0.3);
                let gain = self.gain + MOMENTUM * (if self.pairs() { lead } else { -lead } - self.gain);
                Self { gain, gap: (2 * self.gap).min(GAPS[1]), ..Self::default() }
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_faster_way_gets_nearly_all_windows_and_a_change_is_followed() {
        let mut pairing = Pairing::default();
        let mut paired_of_800 = |seconds_in_pairs: f64| {
            let mut paired = 0;
            for epoch in 1..=50 {
                pairing = pairing.in_new_epoch();
                for _ in 0..16 {
                    paired += usize::from(pairing.pairs());
                    pairing.record(f64::from(epoch) * if pairing.pairs() { seconds_in_pairs } else { 1.0 });
                }
            }
            paired
        };
        let counts = [1.3, 0.8, 1.3].map(&mut paired_of_800);
        assert!(counts[0] < 25 && counts[1] > 680 && counts[2] < 120, "{counts:?}");
    }
}
