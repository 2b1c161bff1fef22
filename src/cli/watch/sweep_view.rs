//! A sweep: its progress, and a line for each run.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Span;
use ratatui::widgets::{Row, Table, Widget};

use super::sweep_state::{SweepState, WatchedRun};
use super::widgets::{self, Cursor, decimal, duration, panel, part};
use crate::run::Status;

fn is_working(member: &WatchedRun) -> bool {
    member.status() == Some(Status::Running) && !widgets::is_silent(member.silence(), member.round_seconds())
}

fn draw_heading(sweep: &SweepState, area: Rect, buffer: &mut Buffer) -> Rect {
    let members = || sweep.members.iter();
    let count = |status| members().filter(|member| member.status() == Some(status)).count();
    let (finished, working) =
        (count(Status::Finished), members().filter(|member| is_working(member)).count());
    let mut progress = format!("{finished}/{} runs", sweep.members.len());
    progress.extend((count(Status::Failed) > 0).then(|| format!(", {} failed", count(Status::Failed))));
    let paces: Vec<f64> = members().filter_map(WatchedRun::round_seconds).collect();
    if working > 0 && !paces.is_empty() {
        let usual = paces.iter().sum::<f64>() / paces.len() as f64;
        let left = |member: &WatchedRun| {
            (member.rounds - member.rounds_done()) as f64 * member.round_seconds().unwrap_or(usual)
        };
        let left: f64 = members().filter(|member| member.status() != Some(Status::Failed)).map(left).sum();
        let speed: f64 = members()
            .filter(|member| is_working(member))
            .filter_map(WatchedRun::summary)
            .map(|summary| summary.env_steps_per_s)
            .sum();
        progress += &format!(", {speed:.0} env-steps/s, {} left", duration(left / working as f64));
    }
    let status = match working {
        0 if finished == sweep.members.len() => "finished".green(),
        0 => "nothing is running".yellow(),
        _ => format!("{working} running").cyan(),
    };
    let share = members().map(WatchedRun::rounds_done).sum::<usize>() as f64
        / members().map(|member| member.rounds as f64).sum::<f64>();
    widgets::heading(status, &sweep.folder, (share, progress.into()), area, buffer)
}

pub(super) fn draw(sweep: &SweepState, cursor: &mut Cursor, area: Rect, buffer: &mut Buffer) {
    let area = draw_heading(sweep, area, buffer);
    let shown = cursor.window(sweep.members.len(), area.height.saturating_sub(2));
    let row = |index: usize| {
        let (member, summary) = (&sweep.members[index], sweep.members[index].summary());
        let status = match (member.status(), &member.summary) {
            (Some(Status::Running), _) if !is_working(member) => "silent".yellow(),
            (Some(status), _) => widgets::status(status, member.silence(), member.round_seconds()),
            (None, Some(Err(_))) => "unreadable".red(),
            (None, _) => "waiting".dim(),
        };
        let lead = summary.and_then(|summary| summary.lead_over_static());
        let row = Row::new([
            status,
            format!("{}/{}", member.rounds_done(), member.rounds).into(),
            decimal(summary.and_then(|summary| summary.val_score)).into(),
            lead.map_or(String::new(), |lead| format!("{lead:+.1}")).into(),
            Span::from(&member.label[..]),
        ]);
        if index == cursor.selected { row.reversed() } else { row }
    };
    let title = format!("Runs{}", part(&shown, sweep.members.len()));
    Table::new(shown.map(row), [Length(11), Length(9), Length(5), Length(11), Fill(1)])
        .header(Row::new(["status", "rounds", "score", "over static", "settings"]).underlined())
        .render(panel(title, area, buffer), buffer);
}
