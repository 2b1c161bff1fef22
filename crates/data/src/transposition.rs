//! Rows into columns, and back.

/// The rows that are moved at a time, so that a wide table's columns are each reached in runs.
pub(crate) const BLOCK: usize = 32;

/// Each column of some `parts`, whose rows have `width` values of this many `bytes`.
pub(crate) fn columns_of(parts: &[&[u8]], width: usize, bytes: usize) -> Vec<Vec<f64>> {
    let count = parts.iter().map(|part| part.len()).sum::<usize>() / (width * bytes);
    let mut columns: Vec<Vec<f64>> = (0..width).map(|_| Vec::with_capacity(count)).collect();
    let number = |value: &[u8]| match (value.try_into(), value.try_into()) {
        (Ok(double), _) => f64::from_le_bytes(double),
        (_, Ok(float)) => f32::from_le_bytes(float).into(),
        _ => value[0].into(),
    };
    for block in parts.iter().flat_map(|part| part.chunks(BLOCK * width * bytes)) {
        for (at, column) in columns.iter_mut().enumerate() {
            column.extend(block.chunks(width * bytes).map(|row| number(&row[at * bytes..][..bytes])));
        }
    }
    columns
}

/// The rows of some `columns`, as float64.
pub(crate) fn rows_of(columns: &[Vec<f64>]) -> Vec<u8> {
    let mut rows = vec![[0; 8]; columns.iter().map(Vec::len).sum()];
    for (block, first) in rows.chunks_mut(BLOCK * columns.len()).zip((0..).step_by(BLOCK)) {
        for (at, column) in columns.iter().enumerate() {
            block
                .chunks_mut(columns.len())
                .zip(&column[first..])
                .for_each(|(row, value)| row[at] = value.to_le_bytes());
        }
    }
    rows.into_flattened()
}
