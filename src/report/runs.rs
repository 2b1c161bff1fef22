//! What the report says about a training run, or the one network of a `grow` or a `fit`.

use esper_base::Result;

use super::charts::{self, Figure};
use super::run_record::RunRecord;
use super::{Section, by_setting, curves, episodes};
use crate::run::reading::{HealthFigure, health_figures};
use crate::run::{SCENE, Summary, stored_scene};
use crate::sim::EpochSet;
use crate::statistics::Interval;
use crate::table::Table;

const LISTED_CLASSES: usize = 100;

impl RunRecord {
    /// Each with its name; `None` for those that this kind of run does not have.
    fn facts(&self) -> [(&'static str, Option<String>); 16] {
        let (summary, last) = (&self.summary, self.rounds.last());
        let points = |value: Option<f64>| value.map(|value| format!("{value:.1}"));
        let of_training = |fact: String| self.is_training().then_some(fact);
        let count = |count: Option<usize>| count.map(|count| count.to_string());
        [
            ("Status", Some(summary.status.to_string())),
            ("Rounds", of_training(last.map_or(0, |round| round.round).to_string())),
            ("Score", points(last.and_then(|round| round.val_score))),
            ("Over static", summary.lead_over_static().map(|lead| format!("{lead:+.1}"))),
            ("Validation accuracy (%)", points(last.and_then(|round| round.val_accuracy))),
            ("Test accuracy (%)", points(summary.test_accuracy.map(f64::from))),
            ("Test log loss", summary.test_log_loss.map(|loss| format!("{loss:.3}"))),
            ("Test AUC", summary.test_auc.map(|auc| format!("{auc:.3}"))),
            ("Parameters", count(summary.parameters)),
            ("Multiply-adds", count(summary.multiply_adds)),
            ("Activations", count(summary.activations)),
            ("Policy", summary.policy.clone()),
            ("Seconds of training", points(Some(summary.seconds))),
            ("Env-steps per second", of_training(format!("{:.1}", summary.env_steps_per_s))),
            ("Devices", Some(format!("{} ({})", summary.devices.join(", "), summary.kernels))),
            (
                "Anomalies",
                of_training(self.rounds.iter().map(|round| round.anomalies.len()).sum::<usize>().to_string()),
            ),
        ]
    }

    fn classes(&self) -> Option<String> {
        let listed = match &self.summary.classes[..] {
            [] => return None,
            few if few.len() <= LISTED_CLASSES => few.join(", "),
            many => format!("{}, ..., {}", many[0], many[many.len() - 1]),
        };
        Some(format!("{} classes: {listed}.", self.summary.classes.len()))
    }
}

pub(super) fn side_by_side(runs: &[RunRecord]) -> Result<Section> {
    let (name, facts) = (
        |run: &RunRecord| run.folder.display().to_string(),
        Vec::from_iter(runs.iter().map(RunRecord::facts)),
    );
    let shown = || (0..facts[0].len()).filter(|&column| facts.iter().any(|facts| facts[column].1.is_some()));
    let row = |(index, run): (usize, _)| {
        let cells = shown().map(|column| facts[index][column].1.clone().unwrap_or_default());
        [name(run)].into_iter().chain(cells).collect()
    };
    let table = Table {
        header: ["Run"]
            .into_iter()
            .chain(shown().map(|column| facts[0][column].0))
            .map(String::from)
            .collect(),
        rows: runs.iter().enumerate().map(row).collect(),
        notes: Vec::new(),
    };
    let trained: Vec<_> =
        runs.iter().filter(|run| run.is_training()).map(|run| (name(run), vec![run])).collect();
    let figures = if trained.len() > 1 { curves::learning(&trained, &[])? } else { Vec::new() };
    Ok(Section { tables: vec![table], ..Section::of_figures("Runs side by side".to_owned(), figures) })
}

pub(super) fn sections(run: &RunRecord) -> Result<Vec<Section>> {
    let (name, summary) = (run.folder.display(), &run.summary);
    let overview = Section {
        title: format!("{}: {name}", if run.is_training() { "Run" } else { "Network" }),
        text: Some(summary.error.iter().cloned().chain(run.classes()).collect::<Vec<_>>().join(" ")),
        facts: run.facts().into_iter().filter_map(|(name, fact)| Some((name, fact?))).collect(),
        scene: std::fs::read_to_string(run.folder.join(SCENE)).ok(),
        ..Section::default()
    };
    if !run.is_training() {
        return Ok(vec![Section { episodes: episodes::of(run)?.episodes, ..overview }]);
    }
    let anomalous = run.rounds.iter().filter(|round| !round.anomalies.is_empty());
    let anomalous: Vec<f64> = anomalous.map(|round| round.round as f64).collect();
    let mut figures = curves::learning(&[(String::new(), vec![run])], &anomalous)?;
    figures.extend(time_by_system(summary)?);
    let over_rounds = |figures: Vec<Figure>| if run.rounds.len() > 1 { figures } else { Vec::new() };
    Ok(vec![
        Section {
            figures,
            tables: by_setting::table(&run.rounds).into_iter().collect(),
            leads_with_figures: true,
            ..overview
        },
        episodes::of(run)?,
        Section {
            tables: health_table(run).into_iter().collect(),
            ..Section::of_figures(
                format!("PPO's health: {name}"),
                over_rounds(curves::health(&run.rounds, &anomalous)?),
            )
        },
        Section::of_figures(format!("What was grown where: {name}"), over_rounds(curves::census(run)?)),
    ])
}

fn time_by_system(summary: &Summary) -> Result<Option<Figure>> {
    let spent = |set: &EpochSet| {
        let (name, &mean) = summary.systems.get_key_value(&format!("{set:?}"))?;
        Some((name.clone(), Interval { mean, low: mean, high: mean }))
    };
    let systems: Vec<_> = EpochSet::ALL.iter().filter_map(spent).collect();
    (!systems.is_empty()).then(|| charts::rows("Time by system", "seconds", &systems, true)).transpose()
}

fn health_table(run: &RunRecord) -> Option<Table> {
    let health_figures = health_figures(&run.rounds, &stored_scene(&run.folder).ok()??.ppo);
    let row = |figure: &HealthFigure| {
        let mark = figure.fault().map_or(String::new(), |fault| format!(" \u{26a0} {fault}"));
        vec![figure.name.to_owned(), figure.value_text() + &mark, figure.range_text()]
    };
    (!health_figures.is_empty()).then(|| Table {
        header: ["Figure", "Lately", "Healthy"].map(String::from).into(),
        rows: health_figures.iter().map(row).collect(),
        notes: vec![
            "Medians of the last five rounds. The manual's page on metrics says what to do about each."
                .to_owned(),
        ],
    })
}
