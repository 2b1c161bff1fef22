//! Running the engine off Python's thread, which meanwhile holds no GIL, answers Ctrl-C, and runs whatever
//! Python code the engine needs.

use std::io::{self, Write};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use esper_base::notes::{GivenNotes, is_note};
use esper_base::threads::thread_pool;
use esper_base::{Error, Result, Stop, catching_panics};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::ThreadPool;
use signal_hook::consts::SIGINT;
use tracing::{Dispatch, Level, Metadata};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::SubscriberExt;

use crate::error::exception;

/// How long Ctrl-C may go unnoticed.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

enum Message {
    Note { is_warning: bool, text: String },
    Errand(Box<dyn FnOnce(Python) -> PyResult<()> + Send>),
    Done,
}

/// How workers reach the Python thread that waits for them.
#[derive(Clone)]
pub(crate) struct Caller(Sender<Message>);

impl Caller {
    /// If `errand` raises, the work is stopped and the exception reaches whoever started it.
    pub fn ask<T: Send + 'static>(
        &self,
        errand: impl FnOnce(Python) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        self.send(Message::Errand(Box::new(move |py| errand(py).map(|value| drop(reply.send(value))))));
        answer.recv().map_err(|_| Error::Interrupted)
    }

    fn send(&self, message: Message) {
        // The receiver outlives all work.
        let _ = self.0.send(message);
    }
}

/// `tracing` writes it one whole event.
pub(crate) struct NoteWriter<'a> {
    caller: &'a Caller,
    is_warning: bool,
}

impl Write for NoteWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes).trim().to_owned();
        self.caller.send(Message::Note { is_warning: self.is_warning, text });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<'a> MakeWriter<'a> for Caller {
    type Writer = NoteWriter<'a>;

    fn make_writer(&'a self) -> NoteWriter<'a> {
        NoteWriter { caller: self, is_warning: false }
    }

    fn make_writer_for(&'a self, event: &Metadata) -> NoteWriter<'a> {
        NoteWriter { caller: self, is_warning: *event.level() <= Level::WARN }
    }
}

pub(crate) struct Workers {
    pub stop: Stop,
    pub caller: Caller,
    pool: ThreadPool,
    inbox: Mutex<Receiver<Message>>,
    /// Called with each note, and whether it is a warning.
    listener: Py<PyAny>,
    /// Threads do not survive a fork.
    process: u32,
}

impl Workers {
    pub fn new(threads: usize, listener: Py<PyAny>) -> Result<Self> {
        let (pool, (sender, inbox)) = (thread_pool(threads)?, mpsc::channel());
        let caller = Caller(sender);
        let notes =
            tracing_subscriber::fmt().without_time().with_target(false).with_level(false).with_ansi(false);
        let notes = Dispatch::new(notes.with_writer(caller.clone()).finish().with(filter_fn(is_note)));
        // For as long as each thread lives.
        let said = GivenNotes::default();
        pool.broadcast(|_| {
            said.use_on_this_thread();
            std::mem::forget(tracing::dispatcher::set_default(&notes));
        });
        let (stop, process) = (Stop::default(), std::process::id());
        Ok(Self { stop, caller, pool, inbox: Mutex::new(inbox), listener, process })
    }

    pub fn run<T: Send>(&self, py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
        if self.process != std::process::id() {
            return Err(PyRuntimeError::new_err(
                "this environment was made before the process forked; make it in the process that uses it",
            ));
        }
        let mut result = Err(Error::Interrupted);
        let raised = self.pool.in_place_scope(|scope| {
            scope.spawn(|_| {
                result = catching_panics(work);
                self.caller.send(Message::Done);
            });
            self.attend(py)
        });
        self.stop.0.store(0, Ordering::Relaxed);
        raised.map_or_else(|| result.map_err(exception), Err)
    }

    /// Waits for the work to end. Returns the first exception raised meanwhile, which has stopped it.
    fn attend(&self, py: Python) -> Option<PyErr> {
        let mut raised = None;
        loop {
            let next =
                || self.inbox.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(SIGNAL_INTERVAL);
            let handled = match py.detach(next) {
                Ok(Message::Done) => return raised,
                _ if raised.is_some() => continue,
                Ok(Message::Note { is_warning, text }) => {
                    self.listener.call1(py, (text, is_warning)).map(drop)
                }
                Ok(Message::Errand(errand)) => errand(py),
                Err(_) => Ok(()),
            };
            raised = handled.and_then(|()| py.check_signals()).err();
            if raised.is_some() {
                self.stop.0.store(SIGINT as usize, Ordering::Relaxed);
            }
        }
    }
}
