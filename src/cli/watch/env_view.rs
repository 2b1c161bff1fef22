//! One environment: its accuracy, its slots, and each decision with its whole reason.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Row, Table, Widget, Wrap};

use super::run_state::RunState;
use super::run_view::draw_heading;
use super::widgets::{self, Cursor, decimal, panel, part, stage_colour};
use crate::lifecycle::SeedStage;
use crate::run::reading::{EpisodeRecord, SeedLife};

pub(super) fn draw(run: &RunState, env: usize, cursor: &mut Cursor, area: Rect, buffer: &mut Buffer) {
    let (area, unlogged) = (draw_heading(run, area, buffer), EpisodeRecord::default());
    let (episode, slots) = (run.logged.episodes.get(&env).unwrap_or(&unlogged), run.slots_of(env));
    let table = (slots.len() as u16 + 2).min(area.height / 2);
    let [top, table, decisions] =
        Layout::vertical([Length(5.max(area.height / 4)), Length(table), Fill(1)]).areas(area);
    let mut title = match run.has_one_network() {
        true => "Validation accuracy".to_owned(),
        false => format!("Environment {env} in round {}: validation accuracy", run.logged.round.max(1)),
    };
    title
        .extend(episode.accuracy.last().map(|(epoch, accuracy)| format!(" {accuracy:.1}% in epoch {epoch}")));
    title.extend(run.summary.test_accuracy.map(|accuracy| format!("; test accuracy {accuracy:.1}%")));
    let top = panel(title, top, buffer);
    if run.logged.episodes.is_empty() {
        Paragraph::new(run.why_nothing_is_logged()).wrap(Wrap { trim: true }).render(top, buffer);
    } else {
        widgets::curve(&episode.accuracy, None, top, buffer);
    }
    let task = run.logged.record.task_of(env).map_or(String::new(), |task| format!(" of {}", task.label()));
    // If there is no room for all, the empty ones make way.
    let (mut shown, room) =
        (Vec::from_iter(slots.iter().enumerate()), usize::from(table.height.saturating_sub(2)));
    shown.sort_by_key(|&(slot, _)| {
        slots.len() > room && !episode.latest_in(slot).is_some_and(SeedLife::is_present)
    });
    let title = format!("Slots{}{task}", part(&(0..room), slots.len()));
    draw_slots(episode, shown, panel(title, table, buffer), buffer);
    draw_decisions(episode, slots, cursor, decisions, buffer);
}

fn draw_slots(episode: &EpisodeRecord, slots: Vec<(usize, &String)>, area: Rect, buffer: &mut Buffer) {
    let row = |(slot, name): (usize, &String)| {
        let seed = episode.latest_in(slot).filter(|seed| seed.stage() != SeedStage::Dormant);
        let Some(seed) = seed else { return Row::new([name.clone(), "empty".to_owned()]) };
        let mut cells = vec![name.clone(), format!("{:?}", seed.stage()), seed.blueprint.clone()];
        if seed.is_present() {
            cells.extend([
                seed.last_alpha().map_or(String::new(), |alpha| format!("{alpha:.2}")),
                decimal(seed.contribution.last().filter(|_| seed.stage().is_live()).map(|point| point.1)),
                seed.parameters.map_or(String::new(), |count| count.to_string()),
            ]);
        }
        Row::new(cells).fg(stage_colour(seed.stage()))
    };
    let header = Row::new(["slot", "stage", "blueprint", "alpha", "contribution", "parameters"]).underlined();
    let widths = [Max(16), Length(10), Max(16), Length(5), Length(12), Length(10)];
    Table::new(slots.into_iter().map(row), widths).header(header).render(area, buffer);
}

fn draw_decisions(
    episode: &EpisodeRecord,
    slots: &[String],
    cursor: &mut Cursor,
    area: Rect,
    buffer: &mut Buffer,
) {
    // Each takes several lines, so any may be scrolled to the top.
    let first = cursor.scrolled(episode.actions.len(), 1);
    let title = format!(
        "Decisions, newest first{}",
        part(&(first.start..episode.actions.len()), episode.actions.len())
    );
    let lines =
        episode.actions.iter().rev().skip(first.start).take(usize::from(area.height)).flat_map(|action| {
            [
                Line::from(format!("epoch {}: {}", action.epoch, action.describe(slots))).bold(),
                Line::from(&action.reason[..]),
            ]
        });
    Paragraph::new(Vec::from_iter(lines))
        .wrap(Wrap { trim: true })
        .render(panel(title, area, buffer), buffer);
}
