//! What the report says about a classifier's probabilities.

use esper_base::Result;

use super::cells::{share, table};
use super::{Section, charts};
use crate::fit::TestRecord;
use crate::predict::{Bin, Quality, TwoClasses};
use crate::table::Table;

pub(super) fn section(quality: &Quality, test: &TestRecord) -> Result<Section> {
    let rarer = quality.two_classes.as_ref().and_then(|two| Some((two, &test.classes.get(two.rarer)?.name)));
    let title =
        rarer.map_or("Calibration of the answers".to_owned(), |(_, name)| format!("Calibration of {name}"));
    let points: Vec<_> = quality
        .calibration
        .iter()
        .map(|Bin { probability, share, .. }| (100.0 * probability, share.in_points()))
        .collect();
    let plot = charts::against_diagonal(&title, ("probability given (%)", "came true (%)"), &points)?;
    Ok(Section {
        text: Some(format!(
            "On the test set: {}. Probabilities hold where the bars, which are 95% intervals, cross the diagonal.",
            quality.of_probabilities()
        )),
        leads_with_figures: true,
        tables: rarer.map(|(two, name)| thresholds(two, name, test.examples())).into_iter().collect(),
        ..Section::of_figures("Probabilities".to_owned(), vec![plot])
    })
}

fn thresholds(two: &TwoClasses, rarer: &str, examples: usize) -> Table {
    let rows = two.thresholds.iter().map(|own| {
        [
            own.from.to_string(),
            share(own.found, own.found + own.missed),
            share(own.found, own.found + own.false_alarms),
            own.false_alarms.to_string(),
            share(examples.saturating_sub(own.missed + own.false_alarms), examples),
        ]
    });
    let note = format!(
        "What comes of answering {rarer} whenever its probability is at least the threshold. predict uses 0.5."
    );
    table(["Threshold", "Recall (%)", "Precision (%)", "False alarms", "Accuracy (%)"], rows, &note)
}
