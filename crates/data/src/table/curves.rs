//! The features of a quantity: a scale by its quantiles, and a step wherever the classes change.
//!
//! A model keeps the corners of these curves, so each is rounded until it is no row's own value.

use distrs::Normal;

use super::column::Curve;

/// The scale follows the quantiles at this many deviations of a normal distribution, in this many even steps.
const REACH: f64 = 3.0;
const QUANTILES: usize = 48;
/// A corner is dropped if that moves the scale by less than this many deviations. A straighter scale keeps more of
/// the ratios between columns.
const TOLERANCE: f64 = 1.2;
/// A step spans the places that gain this share of what its best does, and reaches this far from 0.
const NEARLY_AS_GOOD: f64 = 0.35;
const STEP_HEIGHT: f64 = 0.35;

/// The number with the fewest digits that is within `reach` of `value`.
fn plainest(value: f64, reach: f64) -> f64 {
    let rounded = (0..16).filter_map(|digits| format!("{value:.digits$e}").parse().ok());
    [0.0].into_iter().chain(rounded).find(|near: &f64| (near - value).abs() <= reach).unwrap_or(value)
}

/// Takes values in their order, with their classes, as all here do.
pub(super) fn median(sorted: &[(f64, u32)]) -> f64 {
    let at = |share: f64| sorted[(share * sorted.len() as f64) as usize].0;
    plainest(at(0.5), 0.5 * (at(0.55) - at(0.5)).min(at(0.5) - at(0.45)))
}

/// None if all values are one.
pub(super) fn fitted(sorted: &[(f64, u32)], most_steps: usize) -> Vec<Curve> {
    if sorted.first().map(|pair| pair.0) == sorted.last().map(|pair| pair.0) {
        return Vec::new();
    }
    let mut curves = vec![scale(sorted)];
    if most_steps > 0 && sorted.chunk_by(|a, b| a.0 == b.0).nth(2).is_some() {
        curves.extend(steps(sorted, most_steps));
    }
    curves
}

/// Makes the values roughly normal, with as few corners as will do: two, if they are so already.
fn scale(sorted: &[(f64, u32)]) -> Curve {
    let count = sorted.len() as f64;
    let corner = |value: f64| {
        let ranks =
            sorted.partition_point(|pair| pair.0 < value) + sorted.partition_point(|pair| pair.0 <= value);
        [value, Normal::ppf(ranks as f64 / (2.0 * count), 0.0, 1.0)]
    };
    let quantile = |step: usize| {
        let share = Normal::cdf(REACH * (2.0 * step as f64 / QUANTILES as f64 - 1.0), 0.0, 1.0);
        sorted[(share * count) as usize].0
    };
    let mut values: Vec<f64> = (0..=QUANTILES).map(quantile).collect();
    values.dedup();
    if values.len() < 2 {
        values = vec![sorted[0].0, sorted[sorted.len() - 1].0];
    }
    let corners: Curve = values.into_iter().map(corner).collect();
    let mut kept = vec![corners[0]];
    simplify(&corners, &mut kept);
    let rounded = |at: usize| {
        let gap =
            |other: Option<&[f64; 2]>| other.map_or(f64::INFINITY, |other| (other[0] - kept[at][0]).abs());
        let nearest = gap(kept.get(at + 1)).min(gap(kept.get(at.wrapping_sub(1))));
        // An end moves outwards, so that the values near it stay apart.
        let outwards = f64::from(at + 1 == kept.len()) - f64::from(at == 0);
        let value = plainest(kept[at][0] + 0.02 * nearest * outwards, 0.0201 * nearest);
        [value, (100.0 * kept[at][1].clamp(-REACH, REACH)).round() / 100.0]
    };
    (0..kept.len()).map(rounded).collect()
}

/// Adds to `kept` the corners after the first that a straight line would pass too far from.
fn simplify(corners: &[[f64; 2]], kept: &mut Curve) {
    let ([left, low], [right, high]) = (corners[0], corners[corners.len() - 1]);
    let error = |&at: &usize| {
        (low + (high - low) * ((corners[at][0] - left) / (right - left)) - corners[at][1]).abs()
    };
    match (1..corners.len() - 1)
        .max_by(|a, b| error(a).total_cmp(&error(b)))
        .filter(|at| error(at) > TOLERANCE)
    {
        Some(at) => [&corners[..=at], &corners[at..]].into_iter().for_each(|part| simplify(part, kept)),
        None => kept.push([right, high]),
    }
}

/// A place where the classes change, as indices among the sorted rows.
struct Cut {
    /// In nats, less what it takes to describe the cut, as in Fayyad and Irani's rule.
    gain: f64,
    /// The run that it divides, and where.
    bounds: [usize; 3],
    /// The first and the last place around it that are nearly as good. They are far apart where the change is gradual.
    reach: [usize; 2],
}

/// The cut that divides `sorted[start..end]` into the purest two runs, if it is worth describing.
fn best_cut(sorted: &[(f64, u32)], [start, end]: [usize; 2], xlogx: &[f64]) -> Option<Cut> {
    let rows = &sorted[start..end];
    let mut right = vec![0; rows.iter().map(|pair| pair.1 as usize + 1).max()?];
    rows.iter().for_each(|pair| right[pair.1 as usize] += 1);
    let (mut left, classes) = (vec![0; right.len()], right.iter().filter(|&&count| count > 0).count());
    let (mut change, mut gains) = (0.0, Vec::new());
    for (at, pair) in (1..).zip(rows.windows(2)) {
        let class = pair[0].1 as usize;
        change += xlogx[left[class] + 1] - xlogx[left[class]] + xlogx[right[class] - 1] - xlogx[right[class]];
        (left[class], right[class]) = (left[class] + 1, right[class] - 1);
        let gain = change - xlogx[at] - xlogx[rows.len() - at] + xlogx[rows.len()];
        gains.extend((pair[0].0 < pair[1].0).then_some((gain, start + at)));
    }
    let best = (0..gains.len()).max_by(|&a, &b| gains[a].0.total_cmp(&gains[b].0))?;
    let (most, at) = gains[best];
    let furthest = |places: &mut dyn Iterator<Item = &(f64, usize)>| {
        places.take_while(|place| place.0 >= NEARLY_AS_GOOD * most).last().map_or(at, |place| place.1)
    };
    let reach = [furthest(&mut gains[..best].iter().rev()), furthest(&mut gains[best..].iter())];
    let gain = most - ((gains.len() as f64).ln() + classes as f64);
    (gain > 0.0).then_some(Cut { gain, bounds: [start, at, end], reach })
}

/// Each rises where a tree on this column alone would divide it.
fn steps(sorted: &[(f64, u32)], most: usize) -> Vec<Curve> {
    let xlogx: Vec<f64> = (0..=sorted.len()).map(|count| count as f64 * (count.max(1) as f64).ln()).collect();
    let (mut open, mut steps) = (Vec::from_iter(best_cut(sorted, [0, sorted.len()], &xlogx)), Vec::new());
    while steps.len() < most
        && let Some(Cut { bounds: [start, at, end], reach, .. }) = open.pop()
    {
        let (left, right, height) = (sorted[reach[0] - 1].0, sorted[reach[1]].0, STEP_HEIGHT);
        let margin = 0.05 * (right - left);
        let step = vec![
            [plainest(left + margin, 1.001 * margin), -height],
            [plainest(right - margin, 1.001 * margin), height],
        ];
        steps.extend((step[0][0] < step[1][0]).then_some(step));
        open.extend([[start, at], [at, end]].into_iter().filter_map(|run| best_cut(sorted, run, &xlogx)));
        open.sort_by(|a, b| a.gain.total_cmp(&b.gain));
    }
    steps
}
