//! The signals that a command answers. Windows has only the first two.

use std::ffi::c_int;
use std::io;

use esper_base::Stop;
use signal_hook::consts::*;

/// Those that ask work to stop. Slurm can send the last two ahead of a time limit.
pub(super) const STOPPING: &[c_int] = &[
    SIGTERM,
    SIGINT,
    #[cfg(unix)]
    SIGUSR1,
    #[cfg(unix)]
    SIGUSR2,
];

/// Those that would leave a terminal as the live view had set it.
pub(super) const HANGING_UP: &[c_int] = &[
    #[cfg(unix)]
    SIGHUP,
    #[cfg(unix)]
    SIGQUIT,
];

/// Once handled, a file size limit is an error from `write` that names the file, not a silent death.
pub(super) const FILE_TOO_LARGE: &[c_int] = &[
    #[cfg(unix)]
    SIGXFSZ,
];

/// Makes each of `signals` set `stop`.
pub(super) fn route(signals: &[c_int], stop: &Stop) -> io::Result<()> {
    signals.iter().try_for_each(|&signal| {
        signal_hook::flag::register_usize(signal, stop.0.clone(), signal as usize).map(drop)
    })
}
