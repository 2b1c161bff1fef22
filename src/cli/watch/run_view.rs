//! A training run: its progress, its score, PPO's health, every environment's slots and the latest decisions.

use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Row, Table, Widget, Wrap};

use super::run_state::RunState;
use super::widgets::{self, Cursor, decimal, duration, panel, part, stage_colour};
use crate::lifecycle::SeedStage;
use crate::run::Status;
use crate::run::reading::{EpisodeRecord, HealthFigure, RoundRecord, health_figures};

const HEALTH_WIDTH: u16 = 48;
/// The least width of a slot's cell, and the most that it can use.
const CELL_WIDTHS: [u16; 2] = [21, 30];

#[derive(Debug, Default)]
pub(super) struct GridCursor {
    pub env: Cursor,
    slot: Cursor,
}

impl GridCursor {
    pub fn press(&mut self, key: KeyCode) {
        match key {
            KeyCode::Left | KeyCode::Char('h') => self.slot.press(KeyCode::Up),
            KeyCode::Right | KeyCode::Char('l') => self.slot.press(KeyCode::Down),
            key => self.env.press(key),
        }
    }
}

/// The status, and how far the run has come. Returns the room beneath.
pub(super) fn draw_heading(run: &RunState, area: Rect, buffer: &mut Buffer) -> Rect {
    let (summary, done, pace) = (&run.summary, run.rounds_done(), run.pace());
    let (rounds, epochs) = run.scene.as_ref().map_or((1, 1), |scene| (scene.rounds, scene.epochs));
    let played = done as f64 + run.epochs_done().unwrap_or(0) as f64 / epochs as f64;
    let mut parts = vec![match (rounds, run.epochs_done()) {
        (1, epoch) => format!("{}/{epochs} epochs", epoch.unwrap_or(done.min(1) * epochs)),
        (_, Some(epoch)) => format!("{done}/{rounds} rounds + {epoch}/{epochs} epochs"),
        (_, None) => format!("{done}/{rounds} rounds"),
    }];
    let round_seconds = pace.map(|(seconds, _)| seconds);
    if summary.status != Status::Running {
        parts.push(format!("{:.1} env-steps/s, took {}", summary.env_steps_per_s, duration(summary.seconds)));
    } else if let Some((seconds, speed)) = pace.filter(|_| !widgets::is_silent(run.silence(), round_seconds))
    {
        parts.push(format!(
            "{speed:.1} env-steps/s, {} left",
            duration((rounds as f64 - played).max(0.0) * seconds)
        ));
    }
    let progress =
        summary.error.clone().map_or_else(|| parts.join(", ").into(), |error| Line::from(error.red()));
    let status = widgets::status(summary.status, run.silence(), round_seconds);
    widgets::heading(status, &run.folder, (played / rounds as f64, progress), area, buffer)
}

pub(super) fn draw(run: &RunState, cursor: &mut GridCursor, area: Rect, buffer: &mut Buffer) {
    let area = draw_heading(run, area, buffer);
    let (top, decisions) = (7.max(area.height / 4), 5.max(area.height / 5));
    let grid = (run.envs() + 2).max(3).min(usize::from(area.height.saturating_sub(top + decisions))) as u16;
    let [top, grid, decisions] = Layout::vertical([Length(top), Length(grid), Fill(1)]).areas(area);
    let health_figures =
        run.scene.as_ref().map(|scene| health_figures(&run.rounds, &scene.ppo)).unwrap_or_default();
    if health_figures.is_empty() {
        draw_score(run, top, buffer);
    } else {
        let [score, health] = Layout::horizontal([Fill(1), Length(HEALTH_WIDTH)]).spacing(1).areas(top);
        draw_score(run, score, buffer);
        draw_health(run, &health_figures, health, buffer);
    }
    draw_grid(run, cursor, grid, buffer);
    draw_decisions(run, decisions, buffer);
}

fn draw_score(run: &RunState, area: Rect, buffer: &mut Buffer) {
    let last = run.rounds.last();
    let (score, lead) =
        (last.and_then(|round| round.val_score), last.and_then(|round| round.val_score_over_static));
    let (title, level) = match (score, lead, run.summary.static_score()) {
        (_, Some(lead), _) => (format!("Score over static {lead:+.1}"), Some(0.0)),
        (Some(score), _, Some(level)) => {
            (format!("Score {score:.1}, static {level:.1}: {:+.1}", score - level), Some(level))
        }
        (Some(score), ..) => (format!("Score {score:.1}"), None),
        _ => ("Score: no round has ended".to_owned(), None),
    };
    let point =
        |round: &RoundRecord| Some((round.round as f64, round.val_score_over_static.or(round.val_score)?));
    let points: Vec<_> = run.rounds.iter().filter_map(point).collect();
    widgets::curve(&points, level, panel(title, area, buffer), buffer);
}

fn draw_health(run: &RunState, health_figures: &[HealthFigure], area: Rect, buffer: &mut Buffer) {
    let row = |figure: &HealthFigure| {
        let (mark, style) = match figure.fault() {
            Some(fault) => (format!("! {fault}"), Style::new().red().bold()),
            None => (String::new(), Style::new()),
        };
        Row::new([
            Line::from(figure.name),
            Line::from(figure.value_text()).right_aligned(),
            Line::from(mark),
            Line::from(figure.range_text()),
        ])
        .style(style)
    };
    let title = match run.rounds.last().map_or(0, |round| round.rollbacks) {
        0 => "PPO's health, and its ranges".to_owned(),
        rollbacks => format!("PPO's health ! {rollbacks} rollbacks in a round"),
    };
    Table::new(health_figures.iter().map(row), [Length(18), Length(6), Length(6), Fill(1)])
        .render(panel(title, area, buffer), buffer);
}

fn cell(episode: Option<&EpisodeRecord>, slot: usize, width: u16) -> Span<'static> {
    let seed =
        episode.and_then(|episode| episode.latest_in(slot)).filter(|seed| seed.stage() != SeedStage::Dormant);
    let Some(seed) = seed else { return "·".dim() };
    let stage = match seed.stage() {
        SeedStage::Germinated => "Germ",
        SeedStage::Training => "Train",
        SeedStage::Blending => "Blend",
        SeedStage::Holding => "Hold",
        SeedStage::Fossilized => "Fossil",
        _ => "Pruned",
    };
    let alpha =
        seed.last_alpha().filter(|_| seed.is_present()).map_or(String::new(), |alpha| format!("{alpha:.2}"));
    let room = usize::from(width).saturating_sub(12);
    format!("{stage:6} {alpha:4} {:.room$}", seed.blueprint).fg(stage_colour(seed.stage()))
}

fn draw_grid(run: &RunState, cursor: &mut GridCursor, area: Rect, buffer: &mut Buffer) {
    let (logged, tasks) = (&run.logged, &run.logged.record.tasks);
    if logged.episodes.is_empty() {
        return Paragraph::new(run.why_nothing_is_logged())
            .wrap(Wrap { trim: true })
            .render(panel("Environments", area, buffer), buffer);
    }
    let count = tasks.iter().map(|task| task.slots.len()).max().unwrap_or(run.summary.slots.len());
    let (env_width, envs) =
        (run.envs().ilog10().max(2) as u16 + 1, cursor.env.window(run.envs(), area.height.saturating_sub(2)));
    let room = area.width.saturating_sub(env_width + 6);
    let slots = cursor.slot.scrolled(count, (room / (CELL_WIDTHS[0] + 1)).max(1));
    let width = (room / slots.len().max(1) as u16).saturating_sub(1).min(CELL_WIDTHS[1]);
    let row = |env: usize| {
        let episode = logged.episodes.get(&env);
        let accuracy = decimal(episode.and_then(|episode| episode.accuracy.last()).map(|point| point.1));
        let own = slots.clone().filter(|&slot| slot < run.slots_of(env).len());
        let cells = [env.to_string().into(), accuracy.into()]
            .into_iter()
            .chain(own.map(|slot| cell(episode, slot, width)));
        if env == cursor.env.selected { Row::from_iter(cells).reversed() } else { Row::from_iter(cells) }
    };
    // Each task has slots of its own, so those of the chosen environment head the columns.
    let names = run.slots_of(cursor.env.selected).iter().skip(slots.start).take(slots.len());
    let header = Row::from_iter(["env", "acc %"].into_iter().chain(names.map(String::as_str))).underlined();
    let every = run.scene.as_ref().map(|scene| scene.telemetry.every).filter(|&every| every > 1);
    let title = format!(
        "Environments{} in round {}{}, epoch {}{}",
        part(&envs, run.envs()),
        logged.round,
        every.map_or(String::new(), |every| format!(" (1 in {every} is logged)")),
        logged.epoch,
        if slots.len() < count { format!("; slots{}", part(&slots, count)) } else { String::new() },
    );
    let widths = [env_width, 5].into_iter().chain(slots.clone().map(|_| width)).map(Length);
    Table::new(envs.map(row), widths).header(header).render(panel(title, area, buffer), buffer);
}

fn draw_decisions(run: &RunState, area: Rect, buffer: &mut Buffer) {
    let area = panel("Latest decisions", area, buffer);
    let episodes = run.logged.episodes.iter();
    let mut actions: Vec<_> = episodes
        .flat_map(|(&env, episode)| episode.actions.iter().map(move |action| (env, action)))
        .collect();
    actions.sort_by_key(|(_, action)| std::cmp::Reverse(action.epoch));
    for ((env, action), row) in actions.into_iter().zip(area.rows()) {
        let place = format!("epoch {:<3} env {env:<3} ", action.epoch);
        Line::from_iter([
            place.dim(),
            action.describe(run.slots_of(env)).into(),
            format!(": {}", action.reason).dim(),
        ])
        .render(row, buffer);
    }
}
