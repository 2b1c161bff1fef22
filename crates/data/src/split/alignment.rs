//! How like one image is to another after a turn, a mirror, a shift, a zoom and a change of brightness.
//!
//! Rings about the centres give the turn and the mirror. Lucas and Kanade's steps then refine an affine map.
//! Images that merely look alike agree in their broad shapes; only copies also agree in their details.

use super::thumbnail::{ANGLES, CENTRE, CIRCLE, Plane, SIDE, Thumbnail, standardise};

const RADII: [f32; 5] = [2.0, 4.0, 6.0, 8.0, 10.0];
/// Only this disc is compared, as a turn blanks the corners.
const RADIUS: f32 = 10.0;
const STEPS: usize = 10;
/// The least correlation of two images' rings.
const LEAST_CORRELATION: f32 = 0.55;
/// A detail of this many levels of brightness counts half as much as the strongest edge.
const FAINT: f32 = 2.0;

/// Maps offsets from one centre to offsets from another: each row is the weights of x and y, and a shift.
type Affine = [[f32; 3]; 2];

fn mapped(map: &Affine, (x, y): (f32, f32)) -> (f32, f32) {
    map.map(|row| row[0] * x + row[1] * y + row[2]).into()
}

/// The pixels of the disc, as offsets from the centre.
fn disc() -> impl Iterator<Item = (f32, f32)> {
    let all = (0..SIDE * SIDE).map(|at| ((at % SIDE) as f32 - CENTRE, (at / SIDE) as f32 - CENTRE));
    all.filter(|(x, y)| x * x + y * y <= RADIUS * RADIUS)
}

fn correlation(mut first: Vec<f32>, mut second: Vec<f32>) -> f32 {
    standardise(&mut first);
    standardise(&mut second);
    first.iter().zip(&second).map(|(a, b)| a * b).sum::<f32>() / first.len() as f32
}

/// An image, ready to be compared.
pub(super) struct Prepared {
    sharp: Plane,
    blurred: Plane,
    rings: [[f32; ANGLES]; RADII.len()],
}

impl Prepared {
    pub fn new(thumbnail: &Thumbnail) -> Self {
        let sharp = thumbnail.brightness().blurred();
        let blurred = sharp.blurred().blurred();
        let mut rings = RADII.map(|radius| blurred.ring(radius));
        standardise(rings.as_flattened_mut());
        Self { sharp, blurred, rings }
    }

    fn detail(&self, (x, y): (f32, f32)) -> f32 {
        let detail = self.sharp.at(x, y) - self.blurred.at(x, y);
        detail / (detail.abs() + FAINT)
    }

    /// The turn or mirror under which `other`'s rings are most like these, if they are at all.
    fn turn_to(&self, other: &Self) -> Option<Affine> {
        let mut sums = [[0.0; ANGLES]; 2];
        for (own, other) in self.rings.iter().zip(&other.rings) {
            let twice = [*other; 2];
            for step in 0..ANGLES {
                let (turned, factors) =
                    (&twice.as_flattened()[step..][..ANGLES], [own[step], own[(ANGLES - step) % ANGLES]]);
                for (sums, factor) in sums.iter_mut().zip(factors) {
                    sums.iter_mut().zip(turned).for_each(|(sum, value)| *sum += factor * value);
                }
            }
        }
        let (best, sum) = sums.as_flattened().iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1))?;
        let ((sin, cos), mirror) = (CIRCLE[best % ANGLES], if best < ANGLES { 1.0 } else { -1.0 });
        (sum / (ANGLES * RADII.len()) as f32 > LEAST_CORRELATION)
            .then_some([[cos, -sin * mirror, 0.0], [sin, cos * mirror, 0.0]])
    }
}

/// An image that others are aligned with.
pub(super) struct Template {
    image: Prepared,
    points: Vec<(f32, f32)>,
    values: Vec<f32>,
    /// For each point, the change of the map that makes up for an error of 1 there.
    corrections: Vec<[f32; 6]>,
}

impl Template {
    pub fn new(thumbnail: &Thumbnail) -> Self {
        let image = Prepared::new(thumbnail);
        // As on a chessboard: the blur leaves nothing between them.
        let points: Vec<_> = disc().filter(|(x, y)| (x + y).round() as i32 % 2 == 0).collect();
        let mut values: Vec<f32> = points.iter().map(|&(x, y)| image.blurred.at(x, y)).collect();
        let (scale, plane) = (2.0 * standardise(&mut values).1 + 1e-3, &image.blurred);
        let gradient = |&(x, y): &(f32, f32)| {
            let across = (plane.at(x + 1.0, y) - plane.at(x - 1.0, y)) / scale;
            let down = (plane.at(x, y + 1.0) - plane.at(x, y - 1.0)) / scale;
            [across * x, across * y, across, down * x, down * y, down]
        };
        let gradients: Vec<[f32; 6]> = points.iter().map(gradient).collect();
        let hessian = std::array::from_fn(|row| {
            std::array::from_fn(|column| {
                let sum: f32 = gradients.iter().map(|own| own[row] * own[column]).sum();
                if row == column { 1.01 * sum + 1e-3 } else { sum }
            })
        });
        let inverse = inverted(hessian);
        let corrections =
            gradients.iter().map(|own| inverse.map(|row| row.iter().zip(own).map(|(a, b)| a * b).sum()));
        Self { corrections: corrections.collect(), image, points, values }
    }

    /// `map`, after one step towards the best.
    fn refined(&self, other: &Prepared, map: &Affine) -> Affine {
        let mut values: Vec<f32> = self
            .points
            .iter()
            .map(|&point| mapped(map, point))
            .map(|(x, y)| other.blurred.at(x, y))
            .collect();
        standardise(&mut values);
        let mut change = [0.0; 6];
        for ((value, own), correction) in values.iter().zip(&self.values).zip(&self.corrections) {
            (0..6).for_each(|at| change[at] += (value - own) * correction[at]);
        }
        map.map(|row| std::array::from_fn(|at| row[at] - row[0] * change[at] - row[1] * change[3 + at]))
    }

    /// The correlation of their details once they are aligned, or 0 if they cannot be.
    pub fn likeness(&self, other: &Prepared) -> f32 {
        let Some(turn) = self.image.turn_to(other) else { return 0.0 };
        let map = (0..STEPS).fold(turn, |map, _| self.refined(other, &map));
        let area = (map[0][0] * map[1][1] - map[0][1] * map[1][0]).abs();
        let pairs = disc().map(|point| (point, mapped(&map, point)));
        let shared = pairs.filter(|(_, (x, y))| x.abs().max(y.abs()) < CENTRE - 0.5);
        let (own, others): (Vec<f32>, _) =
            shared.map(|(own, at)| (self.image.detail(own), other.detail(at))).unzip();
        if (0.4..2.5).contains(&area) && own.len() as f32 > 2.2 * RADIUS * RADIUS {
            correlation(own, others)
        } else {
            0.0
        }
    }
}

/// By Gauss and Jordan's elimination. The matrix is positive definite, so it needs no pivoting.
fn inverted<const N: usize>(mut matrix: [[f32; N]; N]) -> [[f32; N]; N] {
    for pivot in 0..N {
        let scale = 1.0 / std::mem::replace(&mut matrix[pivot][pivot], 1.0);
        let own = matrix[pivot].map(|value| value * scale);
        for row in &mut matrix {
            let factor = std::mem::take(&mut row[pivot]);
            (0..N).for_each(|column| row[column] -= factor * own[column]);
        }
        matrix[pivot] = own;
    }
    matrix
}
