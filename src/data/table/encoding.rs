//! A table's columns as features. Only the training part decides how.

use serde::{Deserialize, Serialize};

use crate::data::{Dataset, Examples, Part, Shape, float_moments};
use crate::error::{Result, refuse};
use crate::memory::Budget;
use crate::notes::{self, some_of};

/// The rest of a column's categories, which are the rarest, get no feature.
const MAX_CATEGORIES: usize = 256;

/// A column that a network reads. An export takes its number, or the index of its category.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub name: String,
    /// Each gets a feature that is 1 or 0. `None` for numbers.
    pub categories: Option<Vec<String>>,
    /// What a blank becomes: the median, or the commonest category's index.
    pub fill: f32,
}

impl Column {
    pub fn features(&self) -> usize {
        self.categories.as_ref().map_or(1, Vec::len)
    }

    /// Its `features` in one row, as a cell. A category that has no feature is blank.
    pub fn shown(&self, features: &[f32]) -> String {
        let Some(categories) = &self.categories else { return features[0].to_string() };
        features.iter().position(|&feature| feature == 1.0).map_or(String::new(), |at| categories[at].clone())
    }
}

/// A column as the training part shows it.
struct Fitted {
    column: Column,
    /// Its place among the columns that were read.
    source: usize,
    /// For each category that is kept, its index among all that were read.
    codes: Vec<f32>,
}

impl Fitted {
    /// `None` if the column tells no two training rows apart.
    fn new(read: &Column, source: usize, values: impl Iterator<Item = f32>) -> Option<Self> {
        let mut values: Vec<f32> = values.filter(|value| !value.is_nan()).collect();
        values.sort_by(f32::total_cmp);
        if values.first() == values.last() {
            return None;
        }
        let name = read.name.clone();
        let Some(all) = &read.categories else {
            return Some(Self {
                column: Column { name, categories: None, fill: values[values.len() / 2] },
                source,
                codes: Vec::new(),
            });
        };
        let mut runs: Vec<&[f32]> = values.chunk_by(f32::eq).collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.len()));
        let mut codes: Vec<f32> = runs.iter().take(MAX_CATEGORIES).map(|run| run[0]).collect();
        codes.sort_by(f32::total_cmp);
        let fill = codes.partition_point(|&code| code < runs[0][0]) as f32;
        let categories = Some(codes.iter().map(|&code| all[code as usize].clone()).collect());
        Some(Self { column: Column { name, categories, fill }, source, codes })
    }

    fn features(&self, value: f32) -> impl Iterator<Item = f32> {
        (0..self.column.features()).map(move |feature| match self.codes.get(feature) {
            None if value.is_nan() => self.column.fill,
            None => value,
            Some(_) if value.is_nan() => f32::from(feature == self.column.fill as usize),
            Some(&code) => f32::from(code == value),
        })
    }
}

/// Turns each example's value for each column into features, and sets their standardisation.
pub(in crate::data) fn encode(data: &mut Dataset, budget: Budget) -> Result<()> {
    let (read, width) = (std::mem::take(&mut data.columns), data.shape.channels);
    let mut fitted = Vec::new();
    for (source, column) in read.iter().enumerate() {
        let values = |part: &Examples| part.floats().skip(source).step_by(width).collect::<Vec<_>>();
        match Fitted::new(column, source, values(data.part(Part::Train)).into_iter()) {
            Some(own) => {
                note_gaps(column, &own, &data.parts.each_ref().map(values).concat());
                fitted.push(own);
            }
            None => notes::warn(format!(
                "leaving out the column `{}`, which is the same in every training row",
                column.name
            )),
        }
    }
    let (features, rows) = (
        fitted.iter().map(|own| own.column.features()).sum(),
        data.parts.iter().map(Examples::len).sum::<usize>(),
    );
    if features == 0 {
        refuse!("data.source: no column is left to learn from");
    }
    budget.check(&[("the table's features (data.source.ignore)", 8.0 * features as f64 * rows as f64)])?;
    for part in &mut data.parts {
        let values: Vec<f32> = part.floats().collect();
        let encoded = values
            .chunks_exact(width)
            .flat_map(|row| fitted.iter().flat_map(|own| own.features(row[own.source])));
        *part = Examples::of_floats(encoded, std::mem::take(&mut part.labels));
    }
    data.shape = Shape::vector(features);
    for Fitted { column, .. } in &fitted {
        // Standardising a rare category would make it huge.
        let (mean, deviation) = match column.categories {
            Some(_) => (0.0, 1.0),
            None => float_moments(data.part(Part::Train).floats().skip(data.mean.len()).step_by(features)),
        };
        data.mean.extend(vec![mean; column.features()]);
        data.deviation.extend(vec![deviation; column.features()]);
    }
    data.columns = fitted.into_iter().map(|own| own.column).collect();
    let (categorical, numeric): (Vec<&Column>, Vec<&Column>) =
        data.columns.iter().partition(|column| column.categories.is_some());
    for (kind, columns) in [("numbers", numeric), ("categories", categorical)]
        .into_iter()
        .filter(|(_, columns)| !columns.is_empty())
    {
        notes::inform(format!("columns of {kind}: {}", some_of(columns.iter().map(|column| &column.name))));
    }
    Ok(())
}

/// Tells of the blanks among a column's `values`, and of the categories that have no feature.
fn note_gaps(read: &Column, fitted: &Fitted, values: &[f32]) {
    let Column { name, categories, fill } = &fitted.column;
    let (blanks, mut unknown): (Vec<f32>, Vec<f32>) = values.iter().partition(|value| value.is_nan());
    if !blanks.is_empty() {
        let fill =
            categories.as_ref().map_or(fill.to_string(), |categories| categories[*fill as usize].clone());
        notes::inform(format!("{} blanks in the column `{name}` become {fill}", blanks.len()));
    }
    let Some(all) = &read.categories else { return };
    unknown.retain(|code| !fitted.codes.contains(code));
    unknown.sort_by(f32::total_cmp);
    unknown.dedup();
    if !unknown.is_empty() {
        let names = some_of(unknown.iter().map(|&code| &all[code as usize]));
        notes::warn(format!(
            "in the column `{name}`, training rows have no or too few {names}, which count as no category"
        ));
    }
}
