//! What the report says about a fit.

use std::collections::BTreeMap;
use std::path::Path;

use esper_base::Result;
use serde::Serialize;

use super::cells::{share, table};
use super::charts::{self, Series};
use super::{Section, probabilities};
use crate::fit::{CandidateRecord, FitRecord, Lineage, Mistake, TestRecord};
use crate::table::Table;

const LISTED_CANDIDATES: usize = 20;
/// Of more classes, the commonest confusions are listed.
const MAX_MATRIX: usize = 50;

#[derive(Debug, Serialize)]
pub(super) struct Picture {
    /// In Base64.
    png: String,
    verdict: String,
    origin: String,
}

pub(super) fn sections(folder: &Path, record: &FitRecord) -> Result<Vec<Section>> {
    let of_tables = |title: &str, tables| Section { title: title.to_owned(), tables, ..Section::default() };
    let exported = candidates([&record.exported].into_iter(), "The network that was exported.");
    let probabilities =
        record.test.quality.as_ref().map(|quality| probabilities::section(quality, &record.test));
    Ok(vec![
        Section {
            text: Some(format!("After {:.0} seconds: {}.", record.seconds, record.verdict())),
            ..of_tables(&format!("Fit: {}", folder.display()), Vec::new())
        },
        of_tables("Confusion matrix", vec![confusion(&record.test)]),
        race(record)?,
        Section {
            text: Some(format!("I{}.", &record.origin().join("; ")[1..])),
            ..of_tables(
                "The winner",
                [exported].into_iter().chain(record.start.as_ref().map(widths)).collect(),
            )
        },
        of_tables("Accuracy by class", vec![by_class(&record.test)]),
        probabilities.transpose()?.unwrap_or_default(),
        mistakes(&record.test),
    ])
}

fn widths(start: &Lineage) -> Table {
    let row = |(layer, [before, after]): &(String, [usize; 2])| {
        [layer.clone(), before.to_string(), after.to_string(), share(*after, *before)]
    };
    table(
        ["Layer", "Width before", "Width after", "Kept (%)"],
        start.widths.iter().map(row),
        "The channels of each hidden layer.",
    )
}

fn candidates<'a>(listed: impl Iterator<Item = &'a CandidateRecord>, note: &str) -> Table {
    let row = |candidate: &CandidateRecord| {
        [
            candidate.network.clone(),
            candidate.recipe.clone(),
            candidate.parameters.to_string(),
            candidate.multiply_adds.to_string(),
            candidate.activations.map(|count| count.to_string()).unwrap_or_default(),
            candidate.trials.to_string(),
            format!("{:.1}", candidate.passes),
            format!("{:.1}", candidate.val_accuracy),
            format!("{:.3}", candidate.val_brier),
        ]
    };
    let header = [
        "Network",
        "Recipe",
        "Parameters",
        "Multiply-adds",
        "Activations",
        "Runs",
        "Passes",
        "Validation accuracy (%)",
        "Brier score",
    ];
    table(header, listed.map(row), note)
}

fn race(record: &FitRecord) -> Result<Section> {
    let (all, exported) = (&record.candidates, std::slice::from_ref(&record.exported));
    let by = |title, unit, size: fn(&CandidateRecord) -> usize| {
        let dots = |among: &[CandidateRecord], passed: bool| {
            let chosen = among.iter().filter(|candidate| candidate.passed_heat == passed);
            chosen.map(|candidate| (size(candidate) as f64, candidate.val_accuracy)).collect()
        };
        let series = [
            Series::new("only screened", 4, dots(all, false)),
            Series::new("ran longer or on more folds", 0, dots(all, true)),
            Series::new("exported", 5, dots(exported, record.exported.passed_heat)),
        ];
        charts::dots(title, (unit, "validation accuracy (%)"), &series)
    };
    let figures = vec![
        by("Accuracy against size", "parameters", |candidate| candidate.parameters)?,
        by("Accuracy against work", "multiply-adds", |candidate| candidate.multiply_adds)?,
    ];
    let mut best: Vec<&CandidateRecord> = all.iter().collect();
    best.sort_by(|a, b| a.by_merit(b));
    let note = "Those that went furthest; fit.json has all. The lower Brier score wins. A pretrained network \
        catches up late, so a fresh one must lead it by more than chance.";
    Ok(Section {
        leads_with_figures: true,
        tables: vec![candidates(best.into_iter().take(LISTED_CANDIDATES), note)],
        ..Section::of_figures(format!("Candidates: {}", all.len()), figures)
    })
}

fn by_class(test: &TestRecord) -> Table {
    let rows = test.classes.iter().enumerate().map(|(index, class)| {
        let recall = test.quality.as_ref().and_then(|quality| *quality.recall.get(index)?);
        let counts = [class.training_examples, class.test_examples].map(|count| count.to_string());
        let [trained, tested] = counts;
        [
            class.name.clone(),
            trained,
            tested,
            recall.map_or_else(|| share(class.right, class.test_examples), |recall| recall.to_string()),
            share(class.right, class.answered),
        ]
    });
    let header = ["Class", "Training examples", "Test examples", "Recall (%)", "Precision (%)"];
    table(
        header,
        rows,
        "Recall is how much of a class the network finds. Precision is how often it is right when it gives that class.",
    )
}

fn confusion(test: &TestRecord) -> Table {
    let name = |class: usize| test.classes.get(class).map_or(String::new(), |class| class.name.clone());
    if test.classes.len() > MAX_MATRIX {
        let mut wrong: Vec<_> = test.confusion.iter().filter(|(truth, answer, _)| truth != answer).collect();
        wrong.sort_by_key(|&&(.., count)| std::cmp::Reverse(count));
        let rows = wrong
            .iter()
            .take(MAX_MATRIX)
            .map(|&&(truth, answer, count)| [name(truth), name(answer), count.to_string()]);
        return table(
            ["True class", "Taken for", "Test examples"],
            rows,
            "The commonest confusions; fit.json has the whole matrix.",
        );
    }
    let counts: BTreeMap<_, _> =
        test.confusion.iter().map(|&(truth, answer, count)| ((truth, answer), count)).collect();
    let classes = || 0..test.classes.len();
    let row = |truth: usize| {
        let cells = classes()
            .map(|answer| counts.get(&(truth, answer)).map_or("\u{b7}".to_owned(), usize::to_string));
        [name(truth)].into_iter().chain(cells).collect()
    };
    Table {
        header: ["True class".to_owned()].into_iter().chain(classes().map(name)).collect(),
        rows: classes().map(row).collect(),
        notes: vec!["Test examples, by the class that the network gave.".to_owned()],
    }
}

fn mistakes(test: &TestRecord) -> Section {
    let picture = |Mistake { origin, truth, class, probability, png, .. }: &Mistake| {
        let (verdict, (kind, place)) =
            (format!("{truth}, taken for {class} ({probability:.2})"), origin.cells());
        Some(Picture { png: png.clone()?, verdict, origin: format!("{kind} {place}") })
    };
    let row = |Mistake { origin, truth, class, probability, cells, .. }: &Mistake| {
        [&[origin.cells().1, truth.clone(), class.clone(), format!("{probability:.2}")][..], cells].concat()
    };
    let rows = (!test.columns.is_empty() && !test.mistakes.is_empty()).then(|| Table {
        header: [&["Row", "True class", "Taken for", "Probability"].map(String::from)[..], &test.columns]
            .concat(),
        rows: test.mistakes.iter().map(row).collect(),
        notes: Vec::new(),
    });
    Section {
        title: "The worst mistakes".to_owned(),
        text: (!test.mistakes.is_empty()).then(|| {
            "Test examples as the network gets them. Their true class got the least probability, so check their labels.".to_owned()
        }),
        tables: rows.into_iter().collect(),
        pictures: test.mistakes.iter().filter_map(picture).collect(),
        ..Section::default()
    }
}
