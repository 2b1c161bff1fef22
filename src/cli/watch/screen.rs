//! What is on show, and where the keys lead.

use std::path::Path;

use esper_base::{Result, refuse};
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::Widget;

use super::run_state::RunState;
use super::run_view::{self, GridCursor};
use super::sweep_state::SweepState;
use super::widgets::Cursor;
use super::{env_view, fit_view, sweep_view};
use crate::compare::COMPARISON;
use crate::run::{RunKind, Summary};
use crate::sweep::SWEEP;

struct OpenRun {
    state: RunState,
    grid: GridCursor,
    /// Once an environment is open, the place in its decisions. A fit's is among its candidates.
    inner: Option<Cursor>,
}

#[derive(Default)]
pub(super) struct Screen {
    sweep: Option<(SweepState, Cursor)>,
    /// It covers the sweep, if there is one.
    run: Option<OpenRun>,
    is_paused: bool,
    /// Why the folder could not be read just now.
    trouble: Option<String>,
}

impl OpenRun {
    fn open(folder: &Path) -> Result<Self> {
        let state = RunState::read(folder)?;
        Ok(Self { inner: state.has_one_network().then(Cursor::default), grid: GridCursor::default(), state })
    }

    /// Returns whether `key` meant anything here.
    fn press(&mut self, key: KeyCode) -> bool {
        let env = &mut self.grid.env.selected;
        match (&mut self.inner, key) {
            (Some(_), KeyCode::Esc | KeyCode::Backspace) if !self.state.has_one_network() => {
                self.inner = None
            }
            (_, KeyCode::Esc | KeyCode::Backspace) => return false,
            (Some(_), KeyCode::Left | KeyCode::Char('h')) => *env = env.saturating_sub(1),
            (Some(_), KeyCode::Right | KeyCode::Char('l')) => *env = (*env + 1).min(self.state.envs() - 1),
            (Some(cursor), key) => cursor.press(key),
            (None, KeyCode::Enter) => {
                *env = (*env).min(self.state.envs() - 1);
                self.inner = Some(Cursor::default());
            }
            (None, key) => self.grid.press(key),
        }
        true
    }

    /// Returns the keys that work here.
    fn draw(&mut self, area: Rect, buffer: &mut Buffer) -> &'static str {
        let Self { state, grid, inner } = self;
        let Some(cursor) = inner else {
            run_view::draw(state, grid, area, buffer);
            return "↑↓ choose  Enter open  ←→ slots";
        };
        if state.summary.command == RunKind::Fit {
            fit_view::draw(state, cursor, area, buffer);
            return "↑↓ scroll";
        }
        env_view::draw(state, grid.env.selected, cursor, area, buffer);
        if state.has_one_network() { "↑↓ scroll" } else { "↑↓ scroll  ←→ environment" }
    }
}

impl Screen {
    pub fn open(folder: &Path) -> Result<Self> {
        let place = folder.display();
        if folder.join(SWEEP).is_file() {
            Ok(Self { sweep: Some((SweepState::read(folder)?, Cursor::default())), ..Self::default() })
        } else if Summary::exists_in(folder) {
            Ok(Self { run: Some(OpenRun::open(folder)?), ..Self::default() })
        } else if folder.join(COMPARISON).is_file() {
            refuse!("{place} holds a comparison, which has nothing to watch; open its report.html")
        } else {
            refuse!(
                "{place}: there is no run, fit or sweep here (no summary.json or sweep.json). One that has just \
                 been started appears once it has read its data"
            )
        }
    }

    /// What cannot be read stays as it was last seen.
    pub fn refresh(&mut self) {
        let refreshed = match (&mut self.run, &mut self.sweep) {
            _ if self.is_paused => return,
            (Some(run), _) => run.state.refresh(),
            (None, sweep) => sweep.iter_mut().try_for_each(|(sweep, _)| sweep.refresh()),
        };
        self.trouble = refreshed.err().map(|error| error.to_string());
    }

    pub fn press(&mut self, key: KeyCode) {
        if key == KeyCode::Char(' ') {
            self.is_paused = !self.is_paused;
        } else if let Some(run) = &mut self.run {
            if !run.press(key) && self.sweep.is_some() {
                self.run = None;
            }
        } else if let Some((sweep, cursor)) = &mut self.sweep {
            cursor.press(key);
            if let Some(folder) = sweep.started_folder(cursor.selected).filter(|_| key == KeyCode::Enter) {
                match OpenRun::open(&folder) {
                    Ok(run) => self.run = Some(run),
                    Err(error) => self.trouble = Some(error.to_string()),
                }
            }
        }
    }

    /// Without the line of keys, which it returns.
    pub fn draw_still(&mut self, area: Rect, buffer: &mut Buffer) -> &'static str {
        if let Some(run) = &mut self.run {
            return run.draw(area, buffer);
        }
        self.sweep.iter_mut().for_each(|(sweep, cursor)| sweep_view::draw(sweep, cursor, area, buffer));
        "↑↓ choose  Enter open"
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer) {
        let [body, footer] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(area);
        let keys = self.draw_still(body, buffer);
        let is_nested =
            |run: &OpenRun| self.sweep.is_some() || (run.inner.is_some() && !run.state.has_one_network());
        let back = if self.run.as_ref().is_some_and(is_nested) { "  Esc back" } else { "" };
        match &self.trouble {
            Some(trouble) => Line::from(format!("q quit  {trouble}")).red(),
            None if self.is_paused => {
                Line::from(format!("{keys}{back}  PAUSED: Space goes on  q quit")).reversed()
            }
            None => Line::from(format!("{keys}{back}  Space pause  q quit")).dim(),
        }
        .render(footer, buffer);
    }
}
