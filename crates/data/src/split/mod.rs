//! Which part each of a user's examples is in.
//!
//! Copies, near copies and the examples of a named group form one group, and a group is never divided. Its part
//! follows from a hash of its contents or its name, so other examples have no say in it.

mod alignment;
mod groups;
mod neighbours;
mod overlaps;
mod pictures;
mod rows;
#[cfg(test)]
mod tests;
mod thumbnail;
mod validation;

use std::path::Path;

use esper_base::notes::{self, some_of};
use esper_base::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::groups::Groups;
pub(crate) use self::thumbnail::Thumbnail;
pub(crate) use self::validation::{HeldOut, hold_out_validation};
use crate::{Examples, Origin, Raw};

/// A group whose key is below this is tested on: a tenth of them.
const TESTED_BELOW: u64 = u64::MAX / 10;

/// One hash of two. It must never change, or examples would change their parts.
pub(crate) fn combined(first: u64, second: u64) -> u64 {
    xxh3_64(&(u128::from(first) << 64 | u128::from(second)).to_le_bytes())
}

/// Of a name, as [`combined`] is of numbers.
pub(crate) fn hashed(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

/// The training and the test examples, each group's side by side, in an order that their contents decide.
pub(crate) struct Division {
    pub parts: [Vec<usize>; 2],
    /// Of every example.
    groups: Vec<u32>,
    fingerprints: Vec<u64>,
}

impl Division {
    /// The user's own split has the test examples from `first_tested` on. No group that holds a `seen` example is tested on.
    pub fn new(
        source: &Path,
        mut groups: Groups,
        (labels, classes): (&[u32], &[String]),
        first_tested: Option<usize>,
        seen: &[u64],
    ) -> Result<Self> {
        let (roots, mut order) = (groups.roots(), Vec::from_iter(0..labels.len()));
        let keys = groups.keys_by_root();
        let place = |&example: &usize| {
            let key = keys[roots[example] as usize];
            (combined(key, 0), groups.content(example), labels[example])
        };
        order.sort_by_cached_key(place);
        let (mut is_tested, mut is_seen) = (vec![false; labels.len()], vec![false; labels.len()]);
        for (&root, fingerprint) in roots.iter().zip(&groups.fingerprints) {
            is_seen[root as usize] |= seen.binary_search(fingerprint).is_ok();
        }
        let parts = if let Some(first) = first_tested {
            let test: Vec<usize> = (first..labels.len()).filter(|&at| !is_seen[roots[at] as usize]).collect();
            test.iter().for_each(|&example| is_tested[roots[example] as usize] = true);
            order.retain(|&example| example < first && !is_tested[roots[example] as usize]);
            note_left_out(source, first, order.len())?;
            note_seen(source, labels.len() - first, test.len());
            [order, test]
        } else {
            is_tested = tested_groups((&roots, &keys, &is_seen), labels, classes.len());
            groups.note_copies(source);
            let (test, train) = order.into_iter().partition(|&example| is_tested[roots[example] as usize]);
            [train, test]
        };
        if parts[1].is_empty() && is_seen.contains(&true) {
            let cause =
                "nothing is left to test on that the earlier run has not learnt from; add new examples";
            return Err(Error::in_file(source, cause));
        }
        let division = Self { parts, groups: roots, fingerprints: groups.fingerprints };
        division.check(source, labels, classes).map(|()| division)
    }

    fn check(&self, source: &Path, labels: &[u32], classes: &[String]) -> Result<()> {
        let [untrained, untested] = self.parts.each_ref().map(|part| {
            let mut is_there = vec![false; classes.len()];
            part.iter().for_each(|&example| is_there[labels[example] as usize] = true);
            some_of(classes.iter().zip(is_there).filter_map(|(class, is_there)| (!is_there).then_some(class)))
        });
        if self.parts[1].is_empty() {
            let cause = "nothing is left to test on; a class needs at least 2 examples that are not copies, or of one group";
            return Err(Error::in_file(source, cause));
        } else if !untrained.is_empty() {
            let cause = format!(
                "every training example of {untrained} copies a test example, or is of its group; give all the data as one part"
            );
            return Err(Error::in_file(source, cause));
        } else if !untested.is_empty() {
            notes::warn(format!("{}: the test set has no example of {untested}", source.display()));
        }
        Ok(())
    }

    /// Fills `raw`'s parts from `all`. `origin` tells where one of those came from.
    pub fn apply(&self, mut all: Examples, origin: impl Fn(usize) -> Origin, raw: Raw) -> Raw {
        all.rearrange(&self.parts.concat());
        let test = all.split_off(self.parts[0].len());
        let groups = self.parts.each_ref().map(|part| part.iter().map(|&at| self.groups[at]).collect());
        let origins = self.parts[1].iter().map(|&at| origin(at)).collect();
        let fingerprints = self.parts[0].iter().map(|&at| self.fingerprints[at]).collect();
        Raw { train: all, test, groups, origins, fingerprints, ..raw }
    }
}

fn note_left_out(source: &Path, given: usize, kept: usize) -> Result<()> {
    let kind = "copies or near copies of test examples, or of their groups";
    if kept == 0 {
        let cause = format!("all {given} training examples are {kind}; give all the data as one part");
        return Err(Error::in_file(source, cause));
    } else if kept < given {
        let (source, count) = (source.display(), given - kept);
        notes::warn(format!("{source}: leaving out {count} of {given} training examples, which are {kind}"));
    }
    Ok(())
}

fn note_seen(source: &Path, given: usize, kept: usize) {
    if kept < given {
        let (source, count) = (source.display(), given - kept);
        notes::warn(format!(
            "{source}: leaving out {count} of {given} test examples, which the earlier run has learnt from"
        ));
    }
}

/// That of an image which no other repeats.
pub(crate) fn fingerprint(image: &[u8]) -> u64 {
    combined(xxh3_64(image), 0)
}

/// By root. A class that the keys leave on one side gives up a group, unless that leaves a class untrained.
fn tested_groups(
    (roots, keys, is_seen): (&[u32], &[u64], &[bool]),
    labels: &[u32],
    classes: usize,
) -> Vec<bool> {
    let mut is_tested: Vec<bool> =
        keys.iter().zip(is_seen).map(|(&key, is_seen)| key < TESTED_BELOW && !is_seen).collect();
    let mut members: Vec<(usize, usize)> =
        roots.iter().zip(labels).map(|(&root, &label)| (root as usize, label as usize)).collect();
    members.sort_unstable();
    members.dedup();
    let classes_of = |root: usize| {
        let from = members.partition_point(|&(other, _)| other < root);
        members[from..].iter().take_while(move |&&(other, _)| other == root).map(|&(_, class)| class)
    };
    let mut groups_of = vec![Vec::new(); classes];
    members.iter().for_each(|&(root, class)| groups_of[class].push(root));
    for groups in &groups_of {
        if groups.iter().all(|&root| is_tested[root]) {
            groups
                .iter()
                .max_by_key(|&&root| keys[root])
                .into_iter()
                .for_each(|&root| is_tested[root] = false);
        }
    }
    let mut trained: Vec<usize> =
        groups_of.iter().map(|groups| groups.iter().filter(|&&root| !is_tested[root]).count()).collect();
    for (class, groups) in groups_of.iter().enumerate() {
        let spare =
            groups.iter().filter(|&&root| !is_seen[root] && classes_of(root).all(|class| trained[class] > 1));
        if trained[class] == groups.len()
            && let Some(&root) = spare.min_by_key(|&&root| keys[root])
        {
            is_tested[root] = true;
            classes_of(root).for_each(|class| trained[class] -= 1);
        }
    }
    is_tested
}

/// The same for every spelling of a number, and for a number that has lost its last few digits.
pub(crate) fn hash_of_number(number: f64) -> u64 {
    ((number + 0.0).to_bits() + (1 << 9)) >> 10
}
