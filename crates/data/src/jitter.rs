//! Giving each channel of a series another gain and offset, as another sensor or another wearer would.

use crate::split::combined;
use crate::{Dataset, Pick};

impl Dataset {
    /// For each channel, the `[a, b]` by which a `pick` turns its values into `a * value + b`.
    pub fn jitter(&self, pick: Pick) -> impl Iterator<Item = [f32; 2]> {
        let (most, key) = (f32::from(pick.jitter.0) / 256.0, pick.jitter.1);
        self.own_moments.iter().zip(0..).map(move |(&(mean, deviation), channel)| {
            let bits = combined(key.into(), channel);
            let [gain, offset] =
                [bits as i16, (bits >> 16) as i16].map(|draw| most * f32::from(draw) / 32_768.0);
            [1.0 + gain, offset * deviation - gain * mean]
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_channel_is_stretched_about_its_mean_and_moved_by_its_own_deviations() {
        let data = Dataset { own_moments: vec![(1_000.0, 2.0), (0.0, 0.01)], ..Dataset::default() };
        for (channel, &(mean, deviation)) in data.own_moments.iter().enumerate() {
            let line = |key| data.jitter(Pick { jitter: (128, key), ..Pick::plain(0) }).nth(channel).unwrap();
            let moves = (0..500).map(line).map(|[a, b]| [a - 1.0, (a * mean + b - mean) / deviation]);
            for kind in [0, 1] {
                let (low, high) = moves
                    .clone()
                    .fold((0.0, 0.0), |(low, high), own| (own[kind].min(low), own[kind].max(high)));
                assert!((-0.501..-0.48).contains(&low) && (0.48..0.501).contains(&high), "{low} to {high}");
            }
        }
    }
}
