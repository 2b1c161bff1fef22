//! Format 1 of a network in training kept each widening seed's numbers apart from its host's.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Built;

impl Built {
    /// For the host, and for each slot that has widened it, where its parameters and its statistics now lie, in the
    /// order that it had them.
    pub fn places_in_format_1(&self) -> BTreeMap<Option<u8>, [Vec<usize>; 2]> {
        // A seed had its layer's weights and bias, then those that read each other seed, and then the rest.
        let mut cells = BTreeMap::<Option<u8>, [Vec<((usize, Option<u8>), Range<usize>)>; 2]>::new();
        for (index, matrix) in self.matrices.iter().enumerate() {
            let node = self
                .graph
                .nodes
                .iter()
                .find(|node| matrix.tensor.is_some_and(|own| node.tensors.contains(&own)));
            let last = index + node.map_or(0, |node| node.tensors.len() - 1);
            for (cell, row, column) in matrix.cells() {
                let source = row.grown_by.and(column.grown_by);
                let own = cells.entry(row.grown_by.or(column.grown_by)).or_default();
                own[usize::from(matrix.tensor.is_none())]
                    .push(((source.map_or(index, |_| last), source), cell));
            }
        }
        let ordered = |mut cells: Vec<(_, Range<usize>)>| {
            cells.sort_by_key(|(turn, _)| *turn);
            cells.into_iter().flat_map(|(_, cell)| cell).collect()
        };
        cells.into_iter().map(|(owner, arrays)| (owner, arrays.map(ordered))).collect()
    }
}
