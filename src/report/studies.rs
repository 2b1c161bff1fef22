//! What the report says about a comparison and a sweep.

use std::collections::BTreeMap;
use std::path::Path;

use esper_base::Result;

use super::charts::{self, Band, Figure, Series};
use super::{RunRecord, Section, curves};
use crate::compare::{Comparison, MeanPoint};
use crate::run::Summary;
use crate::statistics::Interval;
use crate::sweep::Sweep;

/// Each controller's accuracy against its steps, and against their cost. A comparison of an earlier release has none.
fn learning_curves(comparison: &Comparison) -> Result<Vec<Figure>> {
    let (unit, accuracy): (_, fn(&MeanPoint) -> Interval) = match comparison.tasks.is_empty() {
        true => ("validation accuracy (%)", |point| point.val_accuracy),
        false => ("points over static's last", |point| point.val_accuracy_over_static),
    };
    let axes: [(&str, fn(&MeanPoint) -> f64); 2] =
        [("steps", |point| point.steps), ("training multiply-adds", |point| point.training_multiply_adds)];
    let chart = |(name, across): (&str, fn(&MeanPoint) -> f64)| {
        let series = comparison.controllers.iter().enumerate().map(|(index, entry)| {
            let line = |end: fn(Interval) -> f64| {
                Vec::from_iter(entry.curve.iter().map(|point| (across(point), end(accuracy(point)))))
            };
            let band = Band { name: "95% interval", edges: [line(|own| own.low), line(|own| own.high)] };
            Series { bands: vec![band], ..Series::new(entry.label(), index, line(|own| own.mean)) }
        });
        charts::lines(&format!("Accuracy against {name}"), (name, unit), &Vec::from_iter(series), &[])
    };
    let has_curves = comparison.controllers.iter().any(|entry| !entry.curve.is_empty());
    axes.into_iter().filter(|_| has_curves).map(chart).collect()
}

pub(super) fn comparison(folder: &Path, comparison: &Comparison) -> Result<Section> {
    let entries = || comparison.controllers.iter();
    // Tasks differ far more than controllers do, so a variety's are measured from each task's host.
    let has_variety = !comparison.tasks.is_empty();
    let labels = match has_variety {
        true => ("added parameters", "test score over static (points)"),
        false => ("parameters, host included", "test score (points)"),
    };
    let crosses = entries().map(|entry| match has_variety {
        true => (entry.label(), [entry.added_parameters, entry.score_over_static]),
        false => (entry.label(), [comparison.parameters_of(entry), entry.score]),
    });
    let crosses: Vec<_> = crosses.collect();
    let scores: Vec<_> = crosses.iter().map(|(label, [_, score])| (label.clone(), *score)).collect();
    let host_parameters = |index: usize| {
        comparison.tasks.get(index).map_or(comparison.host_parameters, |task| task.host_parameters)
    };
    let clouds = entries().enumerate().map(|(index, entry)| {
        let episodes = entry.episodes.iter().enumerate();
        let points = episodes.map(|(index, row)| {
            (host_parameters(index) as f64 + row.added_parameters as f64, row.test_accuracy)
        });
        Series::new(entry.label(), index, points.collect())
    });
    let mut figures = vec![
        charts::crosses("Score against size, with 95% intervals", labels, &crosses)?,
        charts::rows("Score, with 95% intervals", labels.1, &scores, false)?,
        charts::scatter(
            "Each episode's accuracy (rings are means)",
            ("parameters, host included", "test accuracy (%)"),
            &clouds.collect::<Vec<_>>(),
        )?,
    ];
    figures.extend(learning_curves(comparison)?);
    Ok(Section {
        tables: comparison.tables().into_iter().chain(comparison.by_task()).collect(),
        text: Some(comparison.verdict.join(" ")),
        leads_with_figures: true,
        ..Section::of_figures(format!("Comparison: {}", folder.display()), figures)
    })
}

pub(super) fn sweep(sweep: &Sweep) -> Result<Section> {
    let mut settings = Vec::new();
    for runs in sweep.settings() {
        let started =
            runs.iter().map(|run| sweep.out.join(&run.folder)).filter(|folder| Summary::exists_in(folder));
        let mut by_data = BTreeMap::<String, Vec<RunRecord>>::new();
        for folder in started {
            let record = RunRecord::read(&folder)?;
            by_data.entry(record.summary.data_hash.clone()).or_default().push(record);
        }
        let is_mixed = by_data.len() > 1;
        for (hash, records) in by_data {
            let data = if is_mixed { format!(" on data {hash:.8}") } else { String::new() };
            settings.push((sweep.label(&runs[0]) + &data, records));
        }
    }
    let groups: Vec<_> = settings.iter().map(|(name, runs)| (name.clone(), runs.iter().collect())).collect();
    Ok(Section {
        text: Some("Curves are means over seeds. Each run's folder has a report of its own.".to_owned()),
        tables: vec![sweep.table()],
        scene: Some(sweep.scene.to_ron()?),
        ..Section::of_figures(format!("Sweep: {}", sweep.out.display()), curves::learning(&groups, &[])?)
    })
}
