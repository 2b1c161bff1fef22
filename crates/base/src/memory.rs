//! How much memory this process may use.

use std::sync::LazyLock;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Result, refuse};

const GIGABYTE: f64 = (1_u64 << 30) as f64;
/// What libtorch, a policy and a checkpoint take once work begins, whatever the scene.
const WORKING_BYTES: f64 = 100e6;

/// One bound on the process's memory, and what counts against it before any scene does.
#[derive(Debug, Clone, Copy)]
struct Limit {
    bytes: f64,
    at_start: f64,
    per_thread: f64,
}

/// Measured once, and best before any worker starts.
static LIMITS: LazyLock<Vec<Limit>> = LazyLock::new(|| {
    let mut limits = vec![Limit { bytes: resident_limit(), at_start: 0.0, per_thread: 0.0 }];
    // `ulimit` also counts what is mapped and never touched: libtorch's segments, and each thread's stack and heap.
    for (limit, used, per_thread) in
        [("Max data size", "VmData:", 52e6), ("Max address space", "VmSize:", 104e6)]
    {
        if let Some(bytes) = reported("limits", limit).filter(|&bytes| bytes < 2.0 * limits[0].bytes) {
            limits.push(Limit {
                bytes,
                at_start: 1024.0 * reported("status", used).unwrap_or(0.0),
                per_thread,
            });
        }
    }
    limits
});

pub fn measure_limits() {
    LazyLock::force(&LIMITS);
}

/// The least of the machine's memory, the control group's, and 1 TB.
fn resident_limit() -> f64 {
    let measure = || {
        let (mut system, own) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
        system.refresh_memory();
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[own]),
            false,
            ProcessRefreshKind::nothing(),
        );
        let group = system.process(own).and_then(|process| process.cgroup_limits());
        Some(group.map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory()))
    };
    measure().filter(|&bytes| bytes > 0).map_or(f64::MAX, |bytes| bytes as f64).min(1024.0 * GIGABYTE)
}

/// The number after `name` in a `file` that Linux keeps on this process. Other systems enforce no such limits.
fn reported(file: &str, name: &str) -> Option<f64> {
    let text = std::fs::read_to_string(format!("/proc/self/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

/// The memory of one of several runs that share this process.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    /// Of each run.
    pub threads: usize,
    pub runs: usize,
    /// The work is for another machine, so this one's memory sets it no bound.
    pub is_elsewhere: bool,
}

impl Default for Budget {
    fn default() -> Self {
        Self { threads: rayon::current_num_threads(), runs: 1, is_elsewhere: false }
    }
}

impl Budget {
    /// The limit that leaves the least, and what it leaves.
    fn tightest(self) -> (Limit, f64) {
        let left = |limit: &Limit| {
            let each = WORKING_BYTES + self.threads as f64 * limit.per_thread;
            (*limit, (limit.bytes - limit.at_start) / self.runs as f64 - each)
        };
        LIMITS
            .iter()
            .map(left)
            .fold(left(&LIMITS[0]), |least, next| if next.1 < least.1 { next } else { least })
    }

    /// `parts` has each use of memory, and its bytes. Returns the bytes that are left over.
    pub fn check(self, parts: &[(&str, f64)]) -> Result<f64> {
        if self.is_elsewhere {
            return Ok(f64::INFINITY);
        }
        let (limit, left) = self.tightest();
        let spare = left - parts.iter().map(|(_, bytes)| bytes).sum::<f64>();
        if spare < 0.0 {
            let stacks = ("the threads' stacks (--threads)", self.threads as f64 * limit.per_thread);
            let largest =
                parts.iter().fold(stacks, |largest, &part| if part.1 > largest.1 { part } else { largest });
            let who = match self.runs {
                1 => "this scene needs".to_owned(),
                runs => format!("{runs} runs side by side (--threads) need"),
            };
            refuse!(
                "{who} an estimated {:.1} GB of memory, and {:.1} GB is available; the largest part is {}",
                (limit.bytes - spare * self.runs as f64) / GIGABYTE,
                limit.bytes / GIGABYTE,
                largest.0
            );
        }
        Ok(spare)
    }
}
