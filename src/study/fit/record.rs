//! `fit.json`: every candidate, and how the winner fared on the test data.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::race::Entrant;
use super::request::Request;
use crate::data::{Dataset, Origin, Outline, Part};
use crate::error::Result;
use crate::json::read_json;
use crate::network::Graph;
use crate::study::predictions::{Predictions, likeliest};

pub(crate) const FILE: &str = "fit.json";
pub(super) const FORMAT: u32 = 1;
const MISTAKES: usize = 24;
/// Of a mistake's row.
const SHOWN_COLUMNS: usize = 40;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct FitRecord {
    pub format: u32,
    pub seconds: f64,
    /// An index into `candidates`.
    pub winner: usize,
    /// The winner as it was trained in the end.
    pub exported: CandidateRecord,
    pub test: TestRecord,
    pub candidates: Vec<CandidateRecord>,
    pub request: Request,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CandidateRecord {
    pub network: String,
    pub recipe: String,
    pub parameters: usize,
    pub multiply_adds: usize,
    pub passed_heat: bool,
    pub trials: usize,
    /// The next three are means over its trials.
    pub passes: f64,
    pub val_accuracy: f64,
    pub val_brier: f64,
    /// If `general` found its widths.
    pub growth: Option<GrowthRecord>,
}

/// Validation accuracy after equal time.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct GrowthRecord {
    pub grown: f64,
    pub from_scratch: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TestRecord {
    pub accuracy: f64,
    /// The mean over the classes that have a test example.
    pub balanced_accuracy: f64,
    /// Of always answering the training part's commonest class.
    pub guessing_accuracy: f64,
    pub classes: Vec<ClassRecord>,
    /// The true class, the answer and the count, wherever that is not 0.
    pub confusion: Vec<(usize, usize, usize)>,
    /// The names of a mistake's `cells`.
    pub columns: Vec<String>,
    /// Those that gave the true class the least probability.
    pub mistakes: Vec<Mistake>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ClassRecord {
    pub name: String,
    pub training_examples: usize,
    pub test_examples: usize,
    pub right: usize,
    /// The test examples that were taken for it.
    pub answered: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Mistake {
    #[serde(flatten)]
    pub origin: Origin,
    pub truth: String,
    pub class: String,
    pub probability: f32,
    /// In Base64.
    pub png: Option<String>,
    pub cells: Vec<String>,
}

impl CandidateRecord {
    /// Those that went further come first, and among equals the better.
    pub fn by_merit(&self, other: &Self) -> Ordering {
        let distance = |candidate: &Self| (candidate.passed_heat, candidate.trials);
        distance(other).cmp(&distance(self)).then(self.val_brier.total_cmp(&other.val_brier))
    }

    pub(super) fn of(entrant: &Entrant, data: &Outline) -> Self {
        let (candidate, trials) = (&entrant.candidate, entrant.trials.len());
        let graph = candidate.design.graph(data);
        Self {
            network: candidate.design.describe(),
            recipe: candidate.recipe.describe(),
            parameters: graph.as_ref().map_or(0, Graph::parameters),
            multiply_adds: graph.as_ref().map_or(0, Graph::multiply_adds),
            passed_heat: entrant.has_passed_heat,
            trials,
            passes: entrant.mean(trials, |trial| trial.passes),
            val_accuracy: entrant.mean(trials, |trial| trial.marks.accuracy),
            val_brier: entrant.mean(trials, |trial| trial.marks.loss),
            growth: entrant.growth.map(|[grown, scratch]| GrowthRecord {
                grown: grown.accuracy,
                from_scratch: scratch.accuracy,
            }),
        }
    }
}

impl TestRecord {
    pub(super) fn of(predictions: &Predictions, data: &Dataset) -> Self {
        let (labels, names) = (&data.part(Part::Test).labels, &data.classes);
        let trained = data.class_counts(&[Part::Train]);
        let blank = |(name, &training_examples): (&String, &usize)| ClassRecord {
            name: name.clone(),
            training_examples,
            test_examples: 0,
            right: 0,
            answered: 0,
        };
        let mut classes: Vec<ClassRecord> = names.iter().zip(&trained).map(blank).collect();
        let (mut confusion, mut wrong) = (BTreeMap::new(), Vec::new());
        for (index, ((_, row), &label)) in predictions.rows().zip(labels).enumerate() {
            let (truth, answer) = (label as usize, likeliest(row));
            classes[truth].test_examples += 1;
            classes[truth].right += usize::from(answer == truth);
            classes[answer].answered += 1;
            *confusion.entry((truth, answer)).or_default() += 1;
            wrong.extend((answer != truth).then_some((index, truth, row)));
        }
        wrong.sort_by(|(_, a, first), (_, b, second)| first[*a].total_cmp(&second[*b]));
        let is_image = data.form.is_image();
        let mistake = |&(index, truth, row): &(usize, usize, &[f32])| Mistake {
            origin: data.origins[index].clone(),
            truth: names[truth].clone(),
            class: names[likeliest(row)].clone(),
            probability: row[likeliest(row)],
            png: is_image
                .then(|| data.test_picture(index))
                .flatten()
                .map(|file| BASE64_STANDARD.encode(file)),
            cells: if is_image {
                Vec::new()
            } else {
                data.test_row(index).into_iter().take(SHOWN_COLUMNS).collect()
            },
        };
        let columns: Vec<String> = match &data.columns[..] {
            _ if is_image => Vec::new(),
            [] => (0..data.shape.channels).map(|feature| format!("x[{feature}]")).collect(),
            columns => columns.iter().map(|column| column.name.clone()).collect(),
        };
        let by_class: Vec<f64> = classes.iter().filter_map(ClassRecord::accuracy).collect();
        let points = |count: usize| 100.0 * count as f64 / labels.len() as f64;
        let commonest = classes.iter().max_by_key(|class| class.training_examples);
        Self {
            accuracy: points(classes.iter().map(|class| class.right).sum()),
            balanced_accuracy: by_class.iter().sum::<f64>() / by_class.len() as f64,
            guessing_accuracy: points(commonest.map_or(0, |class| class.test_examples)),
            confusion: confusion.into_iter().map(|((truth, answer), count)| (truth, answer, count)).collect(),
            columns: columns.into_iter().take(SHOWN_COLUMNS).collect(),
            mistakes: wrong.iter().take(MISTAKES).map(mistake).collect(),
            classes,
        }
    }

    pub fn examples(&self) -> usize {
        self.classes.iter().map(|class| class.test_examples).sum()
    }

    /// Wilson's 95% interval for the accuracy.
    fn interval(&self) -> [f64; 2] {
        let (count, share, quantile) = (self.examples() as f64, self.accuracy / 100.0, 1.96_f64);
        let pull = quantile.powi(2) / count;
        let reach = (pull * share * (1.0 - share) + pull.powi(2) / 4.0).sqrt();
        [-reach, reach].map(|reach| (100.0 * (share + pull / 2.0 + reach) / (1.0 + pull)).max(0.0))
    }
}

impl ClassRecord {
    pub fn accuracy(&self) -> Option<f64> {
        (self.test_examples > 0).then(|| 100.0 * self.right as f64 / self.test_examples as f64)
    }
}

impl FitRecord {
    pub fn read(folder: &Path) -> Result<Self> {
        read_json(&folder.join(FILE), FORMAT)
    }

    pub fn verdict(&self) -> String {
        let (TestRecord { accuracy, balanced_accuracy, guessing_accuracy, .. }, [low, high]) =
            (&self.test, self.test.interval());
        format!(
            "test accuracy {accuracy:.1}% ({low:.1} to {high:.1}, on {} examples) with {} parameters; the mean over classes is {balanced_accuracy:.1}%, and always answering the commonest gives {guessing_accuracy:.1}%",
            self.test.examples(),
            self.exported.parameters,
        )
    }
}
