//! Copies and near copies among rows of values.

use esper_base::{Result, Stop};
use rayon::prelude::*;

use super::combined;
use super::groups::{Groups, equal_pairs};
use super::neighbours::{DIMENSIONS, NEIGHBOURS, Neighbours, ORDERS, nearest};

/// Equal rows are copies if chance would give such a row fewer twins than this.
const CHANCE_TWINS: f64 = 0.05;
/// With fewer different rows than this, a table may simply have no more.
const FEW_ROWS: usize = 30;
/// A column of more different numbers than this is a measurement, which noise can move.
const FEW_VALUES: usize = 20;
/// The most that noise is taken to move a row, in its columns' spreads, and the empty space around such a set.
const MOST_NOISE: f32 = 0.25;
const GAP: f32 = 2.0;
const THINNING: usize = 8;

/// In a wider table, one other cell moves a row no further than noise does.
const MOST_EDITED_COLUMNS: usize = 64;
/// Rows that differ in one column alone are copies if one row in this many is such.
const EDITED_ONE_IN: usize = 25;
/// The rows that a measurement's spread is taken from.
const SAMPLE: usize = 2_000;

/// A column's value in each row, and whether those are quantities and not the indices of categories.
pub type Values<'a> = (&'a [f64], bool);

fn cell_hash(column: usize, value: f64) -> u64 {
    combined(column as u64, (value + 0.0).to_bits())
}

impl Groups {
    /// `contents` has a hash of each row, which does not depend on the other rows.
    pub fn of_rows(columns: &[Values], contents: Vec<u64>, labels: &[u32], stop: &Stop) -> Result<Self> {
        let mut hashes = vec![0_u64; labels.len()];
        for (column, (values, _)) in columns.iter().enumerate() {
            stop.check()?;
            hashes
                .iter_mut()
                .zip(*values)
                .for_each(|(hash, &value)| *hash = hash.wrapping_add(cell_hash(column, value)));
        }
        let mut groups = Self::new(contents, labels);
        let mut order: Vec<(u64, u64, usize)> =
            (0..labels.len()).map(|at| (hashes[at], groups.content(at), at)).collect();
        order.sort_unstable();
        let twins: Vec<_> = order.chunk_by(|a, b| a.0 == b.0).collect();
        if twins.len() < FEW_ROWS {
            return Ok(groups);
        }
        let rows: Vec<usize> = twins.iter().map(|equal| equal[0].2).collect();
        let mut chances = vec![0.0; rows.len()];
        // In runs, so that only a few columns' chances are held at once.
        let is_narrow = columns.len() <= MOST_EDITED_COLUMNS;
        for run in
            columns.chunks(rayon::current_num_threads()).filter(|_| is_narrow || rows.len() < labels.len())
        {
            stop.check()?;
            let own: Vec<_> = run.par_iter().map(|(values, _)| log_chances(values, &rows)).collect();
            own.iter().for_each(|own| chances.iter_mut().zip(own).for_each(|(sum, own)| *sum += own));
        }
        let count = rows.len() as f64;
        // So rare that chance would make no such pair in the whole table.
        let is_rare = |chance: f64| count * count * chance.exp() < 0.1 * CHANCE_TWINS;
        for (equal, &chance) in
            twins.iter().zip(&chances).filter(|(_, chance)| count * chance.exp() < CHANCE_TWINS)
        {
            // Rows that differ in a column that is left out, such as a name, are more likely two cases.
            let copies = equal.windows(2).filter(|pair| pair[0].1 == pair[1].1 || is_rare(chance));
            groups.join_copies(copies.map(|pair| [pair[0].2, pair[1].2]));
        }

        // Rows that differ in one cell, such as a time stamp.
        let edited = |(column, (values, _)): (usize, &Values)| {
            let rest = |&row: &usize| (hashes[row].wrapping_sub(cell_hash(column, values[row])), row);
            let pairs =
                if stop.check().is_ok() { equal_pairs(rows.iter().map(rest).collect()) } else { Vec::new() };
            // Columns that go together make a few such pairs in any table.
            if pairs.len() < rows.len().div_ceil(EDITED_ONE_IN) {
                return Vec::new();
            }
            let (mut are_rare, own) = (vec![false; labels.len()], log_chances(values, &rows));
            rows.iter()
                .zip(&chances)
                .zip(own)
                .for_each(|((&row, all), own)| are_rare[row] = is_rare(all - own));
            let pairs = Vec::from_iter(pairs.into_iter().filter(|&[row, _]| are_rare[row]));
            if pairs.len() < rows.len().div_ceil(EDITED_ONE_IN) { Vec::new() } else { pairs }
        };
        let mut near: Vec<[usize; 2]> =
            columns.par_iter().enumerate().filter(|_| is_narrow).flat_map_iter(edited).collect();
        near.extend(jittered(columns, &rows, stop)?);
        groups.join_near_copies(&near, labels);
        Ok(groups)
    }
}

/// For each of `rows`, the logarithm of the share of them that have its value.
fn log_chances(values: &[f64], rows: &[usize]) -> Vec<f64> {
    let mut order: Vec<(u64, usize)> =
        rows.iter().zip(0..).map(|(&row, at)| ((values[row] + 0.0).to_bits(), at)).collect();
    order.sort_unstable();
    let mut chances = vec![0.0; rows.len()];
    for equal in order.chunk_by(|a, b| a.0 == b.0) {
        let chance = (equal.len() as f64 / rows.len() as f64).ln();
        equal.iter().for_each(|&(_, at)| chances[at] = chance);
    }
    chances
}

/// The median of a measurement, and what its deviation would be without outliers.
fn spread((values, is_quantity): Values, rows: &[usize]) -> Option<(f64, f64)> {
    let mut sorted: Vec<f64> =
        rows.iter().map(|&row| values[row]).filter(|value| !value.is_nan()).take(SAMPLE).collect();
    sorted.sort_unstable_by(f64::total_cmp);
    sorted.dedup();
    let at = |share: f64| sorted[(share * sorted.len() as f64) as usize];
    (is_quantity && sorted.len() > FEW_VALUES).then(|| (at(0.5), (at(0.84) - at(0.16)) / 2.0))
}

/// Brings an outlier near, so that it does not decide every distance.
fn tamed(deviations: f64) -> f64 {
    deviations / (1.0 + deviations.abs() / 8.0)
}

/// The pairs among `rows` that differ only by a little noise in their measurements.
fn jittered(columns: &[Values], rows: &[usize], stop: &Stop) -> Result<Vec<[usize; 2]>> {
    let spreads: Vec<_> = columns.par_iter().map(|&column| spread(column, rows)).collect();
    let measured = spreads.iter().flatten().count();
    if measured < 2 {
        return Ok(Vec::new());
    }
    // Past the dimensions of a point, columns share one, with signs that keep distances on average.
    let (mut points, mut others, mut next) = (vec![[0.0; DIMENSIONS]; rows.len()], vec![0; rows.len()], 0);
    for (column, ((values, _), spread)) in columns.iter().zip(spreads).enumerate() {
        stop.check()?;
        let sign =
            if combined(column as u64, 0).is_multiple_of(2) { 1.0 } else { -1.0 } / (measured as f64).sqrt();
        for ((point, other), &row) in points.iter_mut().zip(&mut others).zip(rows) {
            match spread.filter(|_| !values[row].is_nan()) {
                Some((middle, spread)) => {
                    point[next % DIMENSIONS] += (sign * tamed((values[row] - middle) / spread)) as f32
                }
                None => *other ^= cell_hash(column, values[row]),
            }
        }
        next += usize::from(spread.is_some());
    }
    let mut radius = None;
    // Dozens of copies fill a row's list of neighbours, and show the space around them only in a sample.
    for sample in [&points[..], &points[..points.len() / THINNING]] {
        // Most tables have none, as a quick search shows.
        if radius.is_none() && noise_radius(&nearest(sample, 1, stop)?).is_some() {
            radius = noise_radius(&nearest(sample, ORDERS, stop)?);
        }
    }
    let Some(radius) = radius else { return Ok(Vec::new()) };
    let neighbours = nearest(&points, ORDERS, stop)?;
    let within = |(at, near): (usize, &Neighbours)| {
        near.map(|(distance, other)| {
            (distance <= radius && others[at] == others[other as usize])
                .then(|| [rows[at], rows[other as usize]])
        })
    };
    Ok(neighbours.iter().enumerate().flat_map(within).flatten().collect())
}

/// The greatest distance within which rows are noisy copies of each other, if there are such.
fn noise_radius(neighbours: &[Neighbours]) -> Option<f32> {
    let is_tight = |near: &Neighbours, radius: f32| {
        near[0].0 <= radius
            && near.iter().find(|entry| entry.0 > radius).is_some_and(|entry| entry.0 > GAP * radius)
    };
    // By chance, more rows have a neighbour just past a radius than within it. Noise leaves that space empty.
    let is_noise = |&radius: &f32| {
        let tight = neighbours.iter().filter(|near| is_tight(near, radius)).count();
        let loose = neighbours.iter().filter(|near| near[0].0 <= GAP * radius).count() - tight;
        tight >= NEIGHBOURS && tight > 3 * loose
    };
    let mut radii = std::iter::successors(Some(MOST_NOISE), |radius| Some(0.7 * radius)).take(24);
    radii.find(is_noise)
}
