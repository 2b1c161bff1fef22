//! Examples that must stay together, as disjoint sets.

use std::collections::BTreeMap;
use std::path::Path;

use esper_base::notes;

use super::combined;

/// A set of this many near copies that holds over a third of a class is what the class looks like.
const MANY_ALIKE: usize = 6;

#[derive(Clone)]
pub struct Groups {
    parents: Vec<u32>,
    /// A hash of each example.
    contents: Vec<u64>,
    /// That, or the hash of its group's name.
    names: Vec<u64>,
    /// How many examples before it have its contents and its class.
    repeats: Vec<u32>,
    /// What tells each example from all others, in other data sets too.
    pub(super) fingerprints: Vec<u64>,
    /// The examples that joined another as its copy.
    pub(super) copies: usize,
}

impl Groups {
    /// Each example alone.
    pub(super) fn new(contents: Vec<u64>, labels: &[u32]) -> Self {
        let mut order: Vec<(u64, u32, usize)> =
            (0..labels.len()).map(|at| (contents[at], labels[at], at)).collect();
        order.sort_unstable();
        let mut repeats = vec![0; labels.len()];
        for equal in order.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            (0..).zip(equal).for_each(|(repeat, &(.., example))| repeats[example] = repeat);
        }
        Self {
            parents: (0..labels.len() as u32).collect(),
            names: contents.clone(),
            fingerprints: contents
                .iter()
                .zip(&repeats)
                .map(|(&own, &repeat)| combined(own, repeat.into()))
                .collect(),
            contents,
            repeats,
            copies: 0,
        }
    }

    pub(super) fn content(&self, example: usize) -> u64 {
        self.contents[example]
    }

    fn root(&mut self, mut example: usize) -> usize {
        while self.parents[example] as usize != example {
            self.parents[example] = self.parents[self.parents[example] as usize];
            example = self.parents[example] as usize;
        }
        example
    }

    /// Whether they were apart.
    fn join(&mut self, first: usize, second: usize) -> bool {
        let (first, second) = (self.root(first), self.root(second));
        self.parents[first.max(second)] = first.min(second) as u32;
        first != second
    }

    pub(super) fn join_copies(&mut self, pairs: impl IntoIterator<Item = [usize; 2]>) {
        pairs.into_iter().for_each(|[first, second]| self.copies += usize::from(self.join(first, second)));
    }

    /// Joins these `pairs`, but for the sets among them that merely look alike.
    pub(super) fn join_near_copies(&mut self, pairs: &[[usize; 2]], labels: &[u32]) {
        let mut trial = self.clone();
        trial.join_copies(pairs.iter().copied());
        let (roots, mut totals) = (trial.roots(), BTreeMap::<u32, usize>::new());
        let originals = (0..labels.len()).filter(|&example| self.parents[example] as usize == example);
        let mut members: Vec<(u32, u32)> =
            originals.map(|example| (roots[example], labels[example])).collect();
        members.sort_unstable();
        members.iter().for_each(|&(_, label)| *totals.entry(label).or_default() += 1);
        let mut is_alike = vec![false; labels.len()];
        for run in members.chunk_by(|a, b| a == b) {
            let (root, label) = run[0];
            is_alike[root as usize] |= run.len() >= MANY_ALIKE && 3 * run.len() > totals[&label];
        }
        self.join_copies(pairs.iter().copied().filter(|&[first, _]| !is_alike[roots[first] as usize]));
    }

    /// Takes the hash of each example's group, if it has one.
    pub fn name(&mut self, names: impl IntoIterator<Item = Option<u64>>) {
        let named: Vec<(u64, usize)> = (0..).zip(names).filter_map(|(at, name)| Some((name?, at))).collect();
        named.iter().for_each(|&(name, example)| (self.names[example], self.repeats[example]) = (name, 0));
        for [first, second] in equal_pairs(named) {
            self.join(first, second);
        }
    }

    /// For each example, the one that stands for its group.
    pub(super) fn roots(&mut self) -> Vec<u32> {
        (0..self.parents.len()).map(|example| self.root(example) as u32).collect()
    }

    /// At each root, a number that is as likely as any other, and that the least name in its group decides.
    /// Examples that are equal by chance each draw their own.
    pub(super) fn keys_by_root(&mut self) -> Vec<u64> {
        let mut least: Vec<(u64, u32)> =
            self.names.iter().copied().zip(self.repeats.iter().copied()).collect();
        for (example, root) in self.roots().into_iter().enumerate() {
            least[root as usize] = least[root as usize].min(least[example]);
        }
        least.into_iter().map(|(name, repeat)| combined(name, repeat.into())).collect()
    }

    pub(super) fn note_copies(&self, source: &Path) {
        if self.copies > 0 {
            let (source, copies, all) = (source.display(), self.copies, self.names.len());
            notes::inform(format!(
                "{source}: {copies} of {all} examples are copies or near copies of others, and stay in the same part as those"
            ));
        }
    }
}

/// Takes hashes with their examples, and chains the examples of each hash.
pub(super) fn equal_pairs(mut hashes: Vec<(u64, usize)>) -> Vec<[usize; 2]> {
    hashes.sort_unstable();
    hashes.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| [pair[0].1, pair[1].1]).collect()
}
