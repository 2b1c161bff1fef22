//! A column as a model stores it: its type, and the features that it becomes.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};

use super::numbers::DecimalMark;
use super::times;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Number,
    /// A number that is 0 or 1, which may also be written in words.
    Truth,
    /// Days since 1970, or a share of a day.
    Time,
    Category,
}

/// The corners of a line, which is level beyond the first and the last.
pub type Curve = Vec<[f64; 2]>;

/// A column that a network reads. An export takes its number, its time, or the index of its category.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub categories: Option<Vec<String>>,
    /// The share of the training cells that have one of those.
    pub coverage: f64,
    pub decimal: Option<DecimalMark>,
    /// What follows each number.
    pub unit: Option<String>,
    pub day_first: Option<bool>,
    /// Texts that the user has said are blanks.
    pub blanks: Vec<String>,
    /// The value that a blank stands for, and whether it also sets a feature of its own.
    pub fill: f64,
    pub flags_blanks: bool,
    /// `None` passes a number on as it is.
    pub curves: Option<Vec<Curve>>,
    /// The periods of a time, in days.
    pub cycles: Vec<f64>,
    /// Whether float32 would lose differences that its features show.
    pub needs_float64: bool,
}

/// What a network gets of a column's value.
#[derive(Debug, Clone, Copy)]
pub enum Feature<'a> {
    Itself,
    Curve(&'a [[f64; 2]]),
    /// The sine of the angle in this period, plus a phase.
    Wave {
        period: f64,
        phase: f64,
    },
    /// 1 for this category, and else 0.
    Is(usize),
    /// 1 for a blank.
    Blank,
}

impl Feature<'_> {
    fn of(self, value: f64, is_blank: bool) -> f32 {
        (match self {
            Self::Itself => value,
            Self::Curve(corners) => match corners.partition_point(|corner| corner[0] <= value) {
                0 => corners[0][1],
                next if next == corners.len() => corners[next - 1][1],
                next => {
                    let ([left, low], [right, high]) = (corners[next - 1], corners[next]);
                    low + (high - low) * (value - left) / (right - left)
                }
            },
            Self::Wave { period, phase } => (TAU * (value % period) / period + phase).sin(),
            Self::Is(category) => f64::from(value == category as f64),
            Self::Blank => f64::from(is_blank),
        }) as f32
    }
}

impl Column {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            categories: None,
            coverage: 1.0,
            decimal: None,
            unit: None,
            day_first: None,
            blanks: Vec::new(),
            fill: 0.0,
            flags_blanks: false,
            curves: None,
            cycles: Vec::new(),
            needs_float64: false,
        }
    }

    /// The columns of an array.
    pub fn of_array(width: usize) -> Vec<Self> {
        (0..width).map(|index| Self::new(&format!("x[{index}]"), Kind::Number)).collect()
    }

    pub fn features(&self) -> impl Iterator<Item = Feature<'_>> {
        let itself = (self.categories.is_none() && self.curves.is_none()).then_some(Feature::Itself);
        let curves = self.curves.iter().flatten().map(|curve| Feature::Curve(curve));
        let waves = self
            .cycles
            .iter()
            .flat_map(|&period| [0.0, TAU / 4.0].map(|phase| Feature::Wave { period, phase }));
        let categories = (0..self.categories.as_ref().map_or(0, Vec::len)).map(Feature::Is);
        itself
            .into_iter()
            .chain(curves)
            .chain(waves)
            .chain(categories)
            .chain(self.flags_blanks.then_some(Feature::Blank))
    }

    /// The features of a `value`, which is NaN for a blank.
    pub(super) fn encode(&self, value: f64) -> impl Iterator<Item = f32> {
        self.features()
            .map(move |feature| feature.of(if value.is_nan() { self.fill } else { value }, value.is_nan()))
    }

    /// The features of all `columns`.
    pub fn width(columns: &[Self]) -> usize {
        columns.iter().map(|column| column.features().count()).sum()
    }

    /// Whether it can be applied, as one from a damaged file may not.
    pub fn is_sound(&self) -> bool {
        let rises = |curve: &Curve| curve.len() > 1 && curve.is_sorted_by(|a, b| a[0] < b[0]);
        self.categories.is_some() == (self.kind == Kind::Category)
            && self.categories.as_ref().is_none_or(|all| self.fill < all.len() as f64)
            && self.curves.iter().flatten().all(rises)
            && self.cycles.iter().all(|&period| period > 0.0)
    }

    /// A value as a cell. A category that has no feature is blank.
    pub fn shown(&self, value: f64) -> String {
        match (&self.categories, self.kind) {
            _ if value.is_nan() => String::new(),
            (Some(categories), _) => {
                categories.get(value as usize).filter(|_| value >= 0.0).cloned().unwrap_or_default()
            }
            (_, Kind::Time) => times::shown(value),
            _ => value.to_string(),
        }
    }
}
