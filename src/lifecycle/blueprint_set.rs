//! Sets of blueprints, small enough to keep for every slot of every host.

use crate::scene::Blueprint;

/// A bit for each discriminant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct BlueprintSet(u32);

impl BlueprintSet {
    pub fn contains(self, blueprint: Blueprint) -> bool {
        self.0 >> blueprint as u32 & 1 == 1
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn iter(self) -> impl Iterator<Item = Blueprint> {
        Blueprint::variants().filter(move |&blueprint| self.contains(blueprint))
    }

    /// How many of the set come before `blueprint`, if it is in it.
    pub fn index_of(self, blueprint: Blueprint) -> Option<usize> {
        self.contains(blueprint).then(|| Self(self.0 & ((1 << blueprint as u32) - 1)).len())
    }

    /// `Noop` past the end.
    pub fn at(self, index: usize) -> Blueprint {
        self.iter().nth(index).unwrap_or(Blueprint::Noop)
    }

    /// A bit at the index that each of these has in `whole`.
    pub fn indices_in(self, whole: Self) -> u64 {
        self.iter().filter_map(|blueprint| whole.index_of(blueprint)).map(|index| 1 << index).sum()
    }
}

impl FromIterator<Blueprint> for BlueprintSet {
    fn from_iter<I: IntoIterator<Item = Blueprint>>(blueprints: I) -> Self {
        Self(blueprints.into_iter().fold(0, |bits, blueprint| bits | 1 << blueprint as u32))
    }
}
