//! Taking the terminal over, following keys and the clock, and giving it back as it was.

use crate::cli::signals;
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use esper_base::{Error, Result, Stop};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use super::screen::Screen;

/// How soon a signal is noticed.
const TICK: Duration = Duration::from_millis(200);
/// The least pause between readings of the folder.
const REFRESH: Duration = Duration::from_millis(400);
/// A slow reading is followed by a pause of this many times its length.
const PAUSE_FACTOR: u32 = 10;

pub(super) fn show(screen: Screen, stop: &Stop) -> Result<()> {
    let take_over = || {
        signals::route(signals::HANGING_UP, stop)?;
        let mut terminal = ratatui::try_init()?;
        let followed = follow(&mut terminal, screen, stop);
        // Dropping it would panic if the terminal has gone.
        let shown = terminal.show_cursor();
        std::mem::forget(terminal);
        followed.and(shown)
    };
    let result = take_over().and(ratatui::try_restore());
    stop.check()?;
    result.map_err(|cause| Error::Failure(format!("cannot use the terminal: {cause}")))
}

/// On a thread of their own, as crossterm's read never returns from a terminal that has hung up.
fn events() -> Receiver<io::Result<Event>> {
    let (sender, receiver) = mpsc::sync_channel(64);
    std::thread::spawn(move || while sender.send(event::read()).is_ok() {});
    receiver
}

fn follow(terminal: &mut DefaultTerminal, mut screen: Screen, stop: &Stop) -> io::Result<()> {
    let (events, mut due) = (events(), Instant::now() + REFRESH);
    while stop.signal().is_none() {
        terminal.draw(|frame| screen.draw(frame.area(), frame.buffer_mut()))?;
        let first = match events.recv_timeout(TICK) {
            Err(RecvTimeoutError::Disconnected) => break,
            waited => waited.ok(),
        };
        for event in first.into_iter().chain(events.try_iter()) {
            let Some(key) = event?.as_key_press_event() else { continue };
            match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                (KeyCode::Char('q'), _) | (KeyCode::Char('c'), true) => return Ok(()),
                (KeyCode::Char('l'), true) => terminal.clear()?,
                (code, _) => screen.press(code),
            }
        }
        let now = Instant::now();
        if now >= due {
            screen.refresh();
            due = Instant::now() + REFRESH.max(now.elapsed() * PAUSE_FACTOR);
        }
    }
    Ok(())
}
