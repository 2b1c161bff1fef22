//! Which values dropout keeps. A mask is a hash of where it is used, so every back end draws the same one,
//! in any order.

/// Small enough that a product fits libtorch's signed 64 bits.
pub const MULTIPLIER: u32 = 0x045d_9f3b;

#[inline(always)]
pub fn mix(value: u32) -> u32 {
    let round = |value: u32| (value ^ value >> 16).wrapping_mul(MULTIPLIER);
    let mixed = round(round(value));
    mixed ^ mixed >> 16
}

/// The key of one `part` of what `key` names.
pub fn narrowed(key: u32, part: usize) -> u32 {
    mix(mix(key) ^ part as u32)
}

/// The key of a host, or of its seed in `slot`, in an epoch.
pub fn epoch_key(noise: u32, env: usize, slot: Option<usize>) -> u32 {
    [env, slot.map_or(0, |slot| slot + 1)].into_iter().fold(noise, narrowed)
}

/// Likewise in one of its batches.
pub fn key(noise: u32, env: usize, slot: Option<usize>, batch: usize) -> u32 {
    narrowed(epoch_key(noise, env, slot), batch)
}

/// A value is kept if `mix(key + its index in the batch)` is at least this.
pub fn threshold(rate: f32) -> u32 {
    (f64::from(rate) * f64::from(u32::MAX)) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_keep_their_share_and_are_independent_of_each_other() {
        let mask = |key: u32| (0..100_000).map(move |index| mix(key.wrapping_add(index)) >= threshold(0.3));
        let first = key(7, 0, None, 0);
        assert!(mask(first).filter(|&kept| kept).count().abs_diff(70_000) < 600);
        let others = [
            key(8, 0, None, 0),
            key(7, 1, None, 0),
            key(7, 0, Some(0), 0),
            key(7, 0, None, 1),
            narrowed(first, 0),
            first + 1,
        ];
        for other in others {
            assert!(mask(first).zip(mask(other)).filter(|&(a, b)| a && b).count().abs_diff(49_000) < 600);
        }
    }
}
