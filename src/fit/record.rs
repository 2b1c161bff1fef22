//! `fit.json`: every candidate, and how the winner fared on the test data.

use crate::run::write_listed;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use esper_base::Result;
use esper_base::json::read_json;
use esper_base::notes::some_of;
use esper_data::{Dataset, Origin, Outline, Part};
use esper_network::Size;
use serde::{Deserialize, Serialize};

use super::candidate::Design;
use super::entrant::Entrant;
use super::lineage::Lineage;
use super::pictures::test_picture;
use super::request::Request;
use crate::predict::predictions::{Predictions, likeliest};
use crate::predict::quality::{Quality, wilson};
use crate::statistics::Interval;

pub(crate) const FILE: &str = "fit.json";
pub(super) const FORMAT: u32 = 1;
const MISTAKES: usize = 24;
/// Of a mistake's row.
const SHOWN_COLUMNS: usize = 40;

#[derive(Debug, Serialize, Deserialize)]
pub struct FitRecord {
    pub format: u32,
    pub seconds: f64,
    /// An index into `candidates`.
    pub winner: usize,
    /// The winner as it was trained in the end.
    pub(crate) exported: CandidateRecord,
    /// Where it started, unless that was from nothing.
    #[serde(default)]
    pub(crate) start: Option<Lineage>,
    pub(crate) test: TestRecord,
    pub(crate) candidates: Vec<CandidateRecord>,
    pub request: Request,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CandidateRecord {
    pub network: String,
    pub recipe: String,
    pub parameters: usize,
    pub multiply_adds: usize,
    #[serde(default)]
    pub activations: Option<usize>,
    pub passed_heat: bool,
    pub trials: usize,
    /// The next three are means over its trials.
    pub passes: f64,
    pub val_accuracy: f64,
    pub val_brier: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TestRecord {
    pub accuracy: f64,
    /// The mean over the classes that have a test example.
    pub balanced_accuracy: f64,
    /// Of always answering the commonest class.
    pub guessing_accuracy: f64,
    /// These with their intervals, and more. A fit of 0.2.0 has none.
    #[serde(default)]
    pub quality: Option<Quality>,
    /// The columns that alone give the label away.
    #[serde(default)]
    pub giveaways: Vec<String>,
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
        // A trial of 0.2.0 did not keep its size.
        let size = entrant.trials[0].size.or_else(|| match &candidate.design {
            Design::Fresh(design) => design.graph(data).as_ref().map(Size::of),
            Design::Trained { .. } => None,
        });
        let Size { parameters, multiply_adds, activations } = size.unwrap_or_default();
        Self {
            network: candidate.design.describe(),
            recipe: candidate.recipe.describe(),
            parameters,
            multiply_adds,
            activations: Some(activations),
            passed_heat: entrant.has_passed_heat,
            trials,
            passes: entrant.mean(trials, |trial| trial.passes),
            val_accuracy: entrant.mean(trials, |trial| trial.metrics.accuracy),
            val_brier: entrant.mean(trials, |trial| trial.metrics.loss),
        }
    }
}

impl TestRecord {
    pub(super) fn of(predictions: &Predictions, quality: Quality, data: &Dataset) -> Self {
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
        let mistake = |&(index, truth, row): &(usize, usize, &[f32])| Mistake {
            origin: data.origins[index].clone(),
            truth: names[truth].clone(),
            class: names[likeliest(row)].clone(),
            probability: row[likeliest(row)],
            png: test_picture(data, index).map(|file| BASE64_STANDARD.encode(file)),
            cells: data.test_row(index).into_iter().take(SHOWN_COLUMNS).collect(),
        };
        Self {
            accuracy: quality.accuracy.mean,
            balanced_accuracy: quality.balanced_accuracy.mean,
            guessing_accuracy: quality.guessing_accuracy.mean,
            quality: Some(quality),
            giveaways: data.giveaways.clone(),
            confusion: confusion.into_iter().map(|((truth, answer), count)| (truth, answer, count)).collect(),
            columns: data.columns.iter().take(SHOWN_COLUMNS).map(|column| column.name.clone()).collect(),
            mistakes: wrong.iter().take(MISTAKES).map(mistake).collect(),
            classes,
        }
    }

    pub fn examples(&self) -> usize {
        self.classes.iter().map(|class| class.test_examples).sum()
    }

    /// Why the network should not be taken at its accuracy.
    fn doubts(&self) -> Vec<String> {
        self.quality.iter().flat_map(|quality| quality.doubts(&self.giveaways)).collect()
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
        let (TestRecord { accuracy, balanced_accuracy, guessing_accuracy, quality, .. }, examples) =
            (&self.test, self.test.examples());
        let Interval { low, high, .. } = quality.as_ref().map_or_else(
            || wilson(accuracy / 100.0, examples as f64).in_points(),
            |quality| quality.accuracy,
        );
        let [balanced, guessing] = quality.as_ref().map_or_else(Default::default, |quality| {
            [quality.balanced_accuracy, quality.guessing_accuracy]
                .map(|own| format!(" ({:.1} to {:.1})", own.low, own.high))
        });
        format!(
            "test accuracy {accuracy:.1}% ({low:.1} to {high:.1}, on {examples} examples) with {} parameters; the mean over classes is {balanced_accuracy:.1}%{balanced}, and always answering the commonest gives {guessing_accuracy:.1}%{guessing}",
            self.exported.parameters,
        )
    }

    /// Some lines on where the network started.
    pub(crate) fn origin(&self) -> Vec<String> {
        self.start.as_ref().map_or_else(|| vec!["it started from nothing".to_owned()], Lineage::describe)
    }

    /// The verdict, and all else that a user should know before relying on the network.
    pub fn closing_lines(&self) -> Vec<String> {
        let mut classes: Vec<&ClassRecord> =
            self.test.classes.iter().filter(|class| class.test_examples > 0).collect();
        classes.sort_by_key(|class| class.training_examples);
        let recall = |class: &&ClassRecord| {
            format!(
                "{} {:.1}% ({} of {})",
                class.name,
                class.accuracy().unwrap_or_default(),
                class.right,
                class.test_examples
            )
        };
        let mut lines = vec![
            self.verdict(),
            format!("recall, the least trained class first: {}", some_of(classes.iter().map(recall))),
        ];
        lines.extend(self.test.quality.as_ref().map(Quality::of_probabilities));
        let CandidateRecord { multiply_adds, activations, .. } = self.exported;
        lines.extend(activations.map(|count| {
            format!("an example takes {multiply_adds} multiply-adds, and at most {count} activations at once")
        }));
        lines.extend(self.origin());
        lines.extend(self.test.doubts().into_iter().map(|doubt| format!("warning: {doubt}")));
        lines
    }
}

pub(super) const TEST_PREDICTIONS: &str = "test-predictions.csv";

/// Lists the `probabilities` of `data`'s test examples in `out`.
pub(super) fn write_predictions(data: &Dataset, probabilities: Vec<f32>, out: &Path) -> Result<Predictions> {
    let predictions =
        Predictions { classes: data.classes.clone(), origins: data.origins.clone(), probabilities };
    let lines = predictions.csv_lines(Some(&data.part(Part::Test).labels)).concat();
    write_listed(&out.join(TEST_PREDICTIONS), &[predictions.csv_header(true).as_bytes(), &lines].concat())?;
    Ok(predictions)
}
