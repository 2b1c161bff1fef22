//! Summaries of a set that do not depend on its order, and their gradients.

/// Each column's largest value among `rows`, which are not negative; 0 if there is no row.
pub(super) fn maxima(rows: &[f32], width: usize) -> Vec<f32> {
    let mut largest = vec![0.0_f32; width];
    for row in rows.chunks_exact(width) {
        largest.iter_mut().zip(row).for_each(|(largest, &value)| *largest = largest.max(value));
    }
    largest
}

/// Adds the gradient for each of the [`maxima`] to `of_rows`, at the first row that has it.
pub(super) fn share_maxima(rows: &[f32], of_maxima: &[f32], of_rows: &mut [f32]) {
    let width = of_maxima.len();
    for (column, (largest, gradient)) in maxima(rows, width).into_iter().zip(of_maxima).enumerate() {
        if let Some(at) = (column..rows.len()).step_by(width).find(|&at| rows[at] == largest) {
            of_rows[at] += gradient;
        }
    }
}

/// The logarithm of the mean of `exp` over some `members` of `values`; 0 if there is none. It lies between
/// their mean and their maximum.
pub(super) fn soft_maximum(values: &[f32], members: impl Iterator<Item = usize> + Clone) -> f32 {
    let Some(largest) = members.clone().map(|at| values[at]).reduce(f32::max) else { return 0.0 };
    let total: f32 = members.clone().map(|at| (values[at] - largest).exp()).sum();
    largest + (total / members.count() as f32).ln()
}

/// Adds the `gradient` in a [`soft_maximum`] to those in its members.
pub(super) fn share_soft_maximum(
    values: &[f32],
    members: impl Iterator<Item = usize> + Clone,
    gradient: f32,
    of_values: &mut [f32],
) {
    let (pooled, count) = (soft_maximum(values, members.clone()), members.clone().count() as f32);
    members.for_each(|at| of_values[at] += gradient * (values[at] - pooled).exp() / count);
}
