//! What the report says about each kind of folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::charts::{self, Figure, Point, Series};
use super::records::{RoundRecord, RunRecord, SeedRecord};
use super::{Section, by_setting, timeline};
use crate::error::Result;
use crate::lifecycle::HEADS;
use crate::run::{Command, SCENE, Summary};
use crate::sim::EpochSet;
use crate::study::{Comparison, Interval, Sweep, Table};

/// Counts of seeds are noisy, so they are averaged down to this many points.
const CENSUS_POINTS: usize = 30;

fn curve(rounds: &[RoundRecord], figure: impl Fn(&RoundRecord) -> Option<f64>) -> Vec<Point> {
    rounds.iter().filter_map(|round| Some((round.round as f64, figure(round)?))).collect()
}

/// Score and accuracy by round, with a line for the mean of each named group of runs.
fn progress(groups: &[(String, Vec<&RunRecord>)], anomalous: &[f64]) -> Result<Vec<Figure>> {
    let chart = |title: &str, unit: &str, figure: fn(&RoundRecord) -> Option<f64>| {
        let line = |(index, (name, runs)): (usize, &(String, Vec<&RunRecord>))| {
            let mut by_round: BTreeMap<usize, Vec<Point>> = BTreeMap::new();
            runs.iter()
                .flat_map(|run| curve(&run.rounds, figure))
                .for_each(|point| by_round.entry(point.0 as usize).or_default().push(point));
            Series::new(
                name,
                index,
                by_round.values().flat_map(|points| charts::averaged(points, 1)).collect(),
            )
        };
        charts::by_round(title, unit, &groups.iter().enumerate().map(line).collect::<Vec<_>>(), anomalous)
    };
    let mut figures = vec![
        chart("Score", "validation score (points)", |round| round.val_score)?,
        chart("Accuracy", "validation accuracy (%)", |round| round.val_accuracy)?,
    ];
    if groups
        .iter()
        .flat_map(|(_, runs)| runs)
        .flat_map(|run| &run.rounds)
        .any(|round| !round.tasks.is_empty())
    {
        figures.insert(
            0,
            chart("Score over static", "mean of the tasks (points)", |round| round.val_score_over_static)?,
        );
    }
    Ok(figures)
}

pub(super) fn comparison(folder: &Path, comparison: &Comparison) -> Result<Section> {
    let entries = || comparison.controllers.iter();
    let scores: Vec<_> = entries().map(|entry| (entry.label(), entry.score)).collect();
    let host_parameters = |index: usize| {
        comparison.tasks.get(index).map_or(comparison.host_parameters, |task| task.host_parameters)
    };
    let clouds = entries().enumerate().map(|(index, entry)| {
        let points =
            entry.episodes.iter().enumerate().map(|(index, row)| {
                ((host_parameters(index) + row.added_parameters) as f64, row.test_accuracy)
            });
        Series::new(entry.label(), index, points.collect())
    });
    let figures = vec![
        charts::rows("Score, with 95% intervals", "test score (points)", &scores, false)?,
        charts::scatter(
            "Accuracy against parameters (rings are means)",
            ("parameters, host included", "test accuracy (%)"),
            &clouds.collect::<Vec<_>>(),
        )?,
    ];
    Ok(Section {
        tables: comparison.tables().into_iter().chain(comparison.by_task()).collect(),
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
        ..Section::of_figures(format!("Sweep: {}", sweep.out.display()), progress(&groups, &[])?)
    })
}

pub(super) fn side_by_side(runs: &[RunRecord]) -> Result<Section> {
    let groups: Vec<_> = runs.iter().map(|run| (run.folder.display().to_string(), vec![run])).collect();
    Ok(Section::of_figures("Runs side by side".to_owned(), progress(&groups, &[])?))
}

pub(super) fn of_run(run: &RunRecord) -> Result<Vec<Section>> {
    let (name, summary) = (run.folder.display(), &run.summary);
    let anomalous: Vec<f64> = run
        .rounds
        .iter()
        .filter(|round| !round.anomalies.is_empty())
        .map(|round| round.round as f64)
        .collect();
    let trained = summary.command == Command::Train && !run.rounds.is_empty();
    let mut figures = if trained { progress(&[(String::new(), vec![run])], &anomalous)? } else { Vec::new() };
    let spent = |set: &EpochSet| {
        summary
            .systems
            .get_key_value(&format!("{set:?}"))
            .map(|(name, &mean)| (name.clone(), Interval { mean, low: mean, high: mean }))
    };
    let systems: Vec<_> = EpochSet::ALL.iter().filter_map(spent).collect();
    figures.extend(
        (!systems.is_empty())
            .then(|| charts::rows("Time by system", "seconds", &systems, true))
            .transpose()?,
    );
    figures.extend(health(&run.rounds, &anomalous)?);

    let last = run.rounds.last().map_or(0, |round| round.round);
    let slots =
        run.rounds.last().and_then(|round| round.tasks.first()).map_or(&summary.slots, |task| &task.slots);
    let episode = timeline::figure(&format!("Round {last}, environment 0"), &run.episode(last)?, slots)?;
    let quiet = (last > 0 && episode.is_none())
        .then(|| "An episode's timeline needs telemetry.events to be Epochs or higher.".to_owned());
    Ok(vec![
        Section {
            title: format!("Run: {name}"),
            text: quiet,
            tables: [facts(run)].into_iter().chain(by_setting::table(&run.rounds)).collect(),
            figures,
            pictures: Vec::new(),
            scene: std::fs::read_to_string(run.folder.join(SCENE)).ok(),
        },
        Section::of_figures(format!("An episode: {name}"), episode.into_iter().collect()),
        Section::of_figures(
            format!("What was grown where: {name}"),
            if trained { census(run)? } else { Vec::new() },
        ),
    ])
}

fn facts(run: &RunRecord) -> Table {
    let (summary, last) = (&run.summary, run.rounds.last());
    let points = |value: Option<f64>| value.map(|value| format!("{value:.1}"));
    let facts = [
        ("Status", Some(format!("{:?}", summary.status).to_lowercase())),
        ("Rounds", Some(last.map_or(0, |round| round.round).to_string())),
        ("Score", points(last.and_then(|round| round.val_score))),
        ("Validation accuracy (%)", points(last.and_then(|round| round.val_accuracy))),
        ("Test accuracy (%)", points(summary.test_accuracy.map(f64::from))),
        ("Env-steps per second", points(Some(summary.env_steps_per_s))),
        ("Devices", Some(format!("{} ({})", summary.devices.join(", "), summary.kernels))),
        ("Anomalies", Some(run.rounds.iter().map(|round| round.anomalies.len()).sum::<usize>().to_string())),
    ];
    let (header, row) = facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).unzip();
    let classes = match &summary.classes[..] {
        few if few.len() <= 100 => few.join(", "),
        many => format!("{}, ..., {}", many[0], many[many.len() - 1]),
    };
    let classes =
        (!summary.classes.is_empty()).then(|| format!("{} classes: {classes}.", summary.classes.len()));
    let notes = summary.error.iter().cloned().chain(classes);
    Table { header, rows: vec![row], notes: notes.collect() }
}

/// PPO's figures; none for a controller that does not learn.
fn health(rounds: &[RoundRecord], anomalous: &[f64]) -> Result<Vec<Figure>> {
    if rounds.iter().all(|round| round.approx_kl.is_none()) {
        return Ok(Vec::new());
    }
    let entropy = HEADS.map(|head| {
        Series::new(head.name(), head as usize, curve(rounds, |round| *round.entropy.get(&head.name())?))
    });
    // Early values far below 0 would flatten the rest.
    let explained = curve(rounds, |round| round.explained_variance.map(|share| share.max(-1.0)));
    Ok(vec![
        charts::by_round("Entropy per head", "share of the maximum", &entropy, anomalous)?,
        charts::by_round(
            "KL per update",
            "nats",
            &[Series::new("", 0, curve(rounds, |round| round.approx_kl))],
            anomalous,
        )?,
        charts::by_round(
            "Explained variance",
            "share of the returns' variance",
            &[Series::new("", 0, explained)],
            anomalous,
        )?,
    ])
}

/// For each slot, the seeds that were grown, kept and pruned, by blueprint.
fn census(run: &RunRecord) -> Result<Vec<Figure>> {
    let seen: BTreeSet<&str> =
        run.rounds.iter().flat_map(|round| &round.seeds).map(|seed| &seed.blueprint[..]).collect();
    let fates: [(&str, fn(&SeedRecord) -> usize); 3] = [
        ("Germinated", |seed| seed.germinated),
        ("Fossilized", |seed| seed.fossilized),
        ("Pruned", |seed| seed.pruned),
    ];
    let mut figures = Vec::new();
    for (slot, name) in run.summary.slots.iter().enumerate().filter(|_| !seen.is_empty()) {
        for (fate, count) in fates {
            let line = |(index, &blueprint): (usize, &&str)| {
                let counted = |round: &RoundRecord| {
                    round
                        .seeds
                        .iter()
                        .filter(|seed| (seed.slot, &seed.blueprint[..]) == (slot, blueprint))
                        .map(count)
                        .sum::<usize>()
                };
                Series::new(
                    blueprint,
                    index,
                    charts::averaged(&curve(&run.rounds, |round| Some(counted(round) as f64)), CENSUS_POINTS),
                )
            };
            figures.push(charts::by_round(
                &format!("{fate} in {name}"),
                "seeds per round",
                &seen.iter().enumerate().map(line).collect::<Vec<_>>(),
                &[],
            )?);
        }
    }
    Ok(figures)
}
