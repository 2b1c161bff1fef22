//! How a run on a variety fares with each value that its tasks differ in.

use std::collections::BTreeMap;

use crate::run::reading::RoundRecord;
use crate::statistics::Interval;
use crate::table::Table;

/// `None` for a run of one task.
pub(super) fn table(rounds: &[RoundRecord]) -> Option<Table> {
    let (last, mut leads) = (&rounds[rounds.len() * 3 / 4..], BTreeMap::<_, Vec<f64>>::new());
    for task in last.iter().flat_map(|round| &round.tasks) {
        let lead = task.val_score.zip(task.static_val_score).map(|(score, unchanged)| score - unchanged);
        task.settings.iter().for_each(|setting| leads.entry(setting).or_default().extend(lead));
    }
    let row = |((key, value), leads): (&(&String, &String), &Vec<f64>)| {
        let single = || leads.first().map_or(String::new(), |lead| format!("{lead:+.1}"));
        let lead = Interval::student(leads).map_or_else(single, |lead| format!("{lead:+}"));
        vec![(*key).clone(), leads.len().to_string(), lead, (*value).clone()]
    };
    (!leads.is_empty()).then(|| Table {
        header: ["Setting", "Tasks", "Score over static", "Value"].map(String::from).into(),
        rows: leads.iter().map(row).collect(),
        notes: vec![format!(
            "Validation scores in the last {} rounds, with 95% Student intervals over tasks.",
            last.len()
        )],
    })
}
