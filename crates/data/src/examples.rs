//! Labelled examples, and moving them about.

use std::collections::BTreeMap;

use esper_base::random::{Key, Purpose};
use rand::seq::SliceRandom;

/// Labelled examples.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Examples {
    /// [examples, height, width, channels], as bytes or as little-endian floats.
    pub inputs: Vec<u8>,
    pub labels: Vec<u32>,
}

impl Examples {
    pub fn of_floats(values: impl IntoIterator<Item = f32>, labels: Vec<u32>) -> Self {
        Self { inputs: values.into_iter().flat_map(f32::to_le_bytes).collect(), labels }
    }

    pub fn floats(&self) -> impl ExactSizeIterator<Item = f32> + Clone {
        self.inputs.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
    }

    /// The bytes of one example.
    pub fn input(&self, index: usize) -> &[u8] {
        let size = self.inputs.len() / self.len();
        &self.inputs[index * size..][..size]
    }

    #[expect(clippy::len_without_is_empty, reason = "nothing asks")]
    #[inline]
    pub fn len(&self) -> usize {
        self.labels.len()
    }

    /// Keeps the first `at` examples and returns the rest. Only the smaller part is copied.
    pub(crate) fn split_off(&mut self, at: usize) -> Self {
        let bytes = at * (self.inputs.len() / self.len().max(1));
        let mut rest = if 2 * at < self.len() {
            let first = self.inputs.drain(..bytes).collect();
            std::mem::replace(&mut self.inputs, first)
        } else {
            self.inputs.split_off(bytes)
        };
        self.inputs.shrink_to_fit();
        rest.shrink_to_fit();
        Self { inputs: rest, labels: self.labels.split_off(at) }
    }

    /// Keeps the examples that `order` lists once each, in that order, without a second copy.
    pub(crate) fn rearrange(&mut self, order: &[usize]) {
        let size = self.inputs.len() / self.len().max(1);
        // Where each example now is, and which is at each place.
        let mut place_of: Vec<usize> = (0..self.len()).collect();
        let mut example_at = place_of.clone();
        for (place, &example) in order.iter().enumerate() {
            let from = place_of[example];
            if from != place {
                let (before, after) = self.inputs.split_at_mut(from * size);
                before[place * size..][..size].swap_with_slice(&mut after[..size]);
                example_at[from] = example_at[place];
                place_of[example_at[from]] = from;
            }
        }
        self.inputs.truncate(order.len() * size);
        self.labels = order.iter().map(|&example| self.labels[example]).collect();
    }
}

/// The indices of each class that has any.
pub(crate) fn by_class(labels: &[u32]) -> Vec<Vec<usize>> {
    let mut classes = BTreeMap::<u32, Vec<usize>>::new();
    labels.iter().enumerate().for_each(|(index, &label)| classes.entry(label).or_default().push(index));
    classes.into_values().collect()
}

/// The label that most have, and how many those are.
pub fn commonest(labels: impl Iterator<Item = u32>) -> (u32, usize) {
    let mut counts = BTreeMap::<u32, usize>::new();
    labels.for_each(|label| *counts.entry(label).or_default() += 1);
    counts.into_iter().rev().max_by_key(|&(_, count)| count).unwrap_or_default()
}

/// An order that is the same for every seed. Validation is the first examples, and files are often
/// sorted by class.
pub(crate) fn fixed_order(len: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..len).collect();
    order.shuffle(&mut Key::default().stream(Purpose::DataOrder));
    order
}
