//! Sets of blueprints, small enough to keep for every slot of every host.

/// A bit for each index in an [`ActionSpace`](super::ActionSpace).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct BlueprintSet(pub u32);

impl BlueprintSet {
    pub fn contains(self, index: usize) -> bool {
        self.0.unbounded_shr(index as u32) & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..u32::BITS as usize).filter(move |&index| self.contains(index))
    }
}

impl FromIterator<usize> for BlueprintSet {
    fn from_iter<I: IntoIterator<Item = usize>>(indices: I) -> Self {
        Self(indices.into_iter().fold(0, |bits, index| bits | 1 << index))
    }
}
