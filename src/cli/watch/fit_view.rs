//! A fit: its time, its candidates, and the training of the winner.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Row, Table, Widget, Wrap};

use super::run_state::RunState;
use super::widgets::{self, Cursor, duration, panel, part};
use crate::fit::CandidateRecord;
use crate::run::Status;

pub(super) fn draw(run: &RunState, cursor: &mut Cursor, area: Rect, buffer: &mut Buffer) {
    let (fit, seconds) = (&run.fit, run.fit_seconds());
    let left = duration(fit.total_seconds - seconds);
    let progress = match (&run.summary.error, run.summary.status) {
        (Some(error), _) => Line::from(error.clone().red()),
        (_, Status::Finished) => format!("took {}", duration(seconds)).into(),
        _ if fit.candidates == 0 => "starting".into(),
        _ if fit.is_racing => {
            format!("racing {:.1} candidates/s, {left} left", fit.candidates as f64 / fit.seconds).into()
        }
        _ => format!("training the winner, {left} left").into(),
    };
    // A wave of candidates can take a tenth of the time, and writes nothing meanwhile.
    let status = widgets::status(run.summary.status, run.silence(), Some(fit.total_seconds / 10.0));
    let area = widgets::heading(status, &run.folder, (seconds / fit.total_seconds, progress), area, buffer);

    let accuracy = run.logged.episodes.get(&0).map_or(&[][..], |episode| &episode.accuracy);
    let result = if fit.verdict.is_some() { 3 } else { 0 };
    let training = if accuracy.is_empty() { 0 } else { 6.max(area.height / 4) };
    let [result, training, table] = Layout::vertical([Length(result), Length(training), Fill(1)]).areas(area);
    if let Some(verdict) = &fit.verdict {
        Paragraph::new(&verdict[..])
            .wrap(Wrap { trim: true })
            .render(panel("Result", result, buffer), buffer);
    }
    if let Some((epoch, last)) = accuracy.last() {
        let title = format!("The winner's validation accuracy: {last:.1}% in epoch {epoch}");
        widgets::curve(accuracy, None, panel(title, training, buffer), buffer);
    }
    let shown = cursor.scrolled(fit.leaders.len(), table.height.saturating_sub(2));
    let title = format!("Candidates, best first{}", part(&shown, fit.candidates));
    let row = |candidate: &CandidateRecord| {
        let CandidateRecord { network, parameters, trials, val_accuracy, .. } = candidate;
        Row::new([format!("{val_accuracy:.1}"), parameters.to_string(), trials.to_string(), network.clone()])
    };
    Table::new(fit.leaders[shown].iter().map(row), [Length(5), Length(10), Length(4), Fill(1)])
        .header(Row::new(["acc %", "parameters", "runs", "network"]).underlined())
        .render(panel(title, table, buffer), buffer);
}
