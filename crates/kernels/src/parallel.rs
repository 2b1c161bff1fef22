//! Spreading one operation over the threads that have nothing else to do.
//!
//! Callers cut their work into pieces by its shape alone, and add the pieces' sums up in order. So the bits do
//! not depend on how many threads there are, or on which of them takes a piece.

use std::cell::Cell;
use std::sync::{Mutex, TryLockError};
use std::time::{Duration, Instant};

/// Longer than the gaps between a network's layers.
const PATIENCE: Duration = Duration::from_micros(500);

/// The least work that is worth another thread's while, in cycles: some ten microseconds.
const GRAIN: usize = 1 << 15;

/// How many items make a piece, if each costs about this many `cycles`.
#[inline]
pub fn per_piece(cycles: usize) -> usize {
    (GRAIN / cycles.max(1)).max(1)
}

/// Calls `work` on each of `pieces`, which cost about this many `cycles` in all.
pub fn each<T: Send>(pieces: impl Iterator<Item = T>, cycles: usize, work: impl Fn(T) + Sync) {
    if cycles < 2 * GRAIN || rayon::current_num_threads() == 1 {
        return pieces.for_each(work);
    }
    let shares = (cycles / GRAIN).min(4 * rayon::current_num_threads());
    halve(&mut pieces.map(Some).collect::<Vec<_>>(), shares, &work);
}

/// The first half stays with this thread, so that it tends to meet the same examples in each layer.
fn halve<T: Send>(pieces: &mut [Option<T>], shares: usize, work: &(dyn Fn(T) + Sync)) {
    if shares < 2 || pieces.len() < 2 {
        return pieces.iter_mut().filter_map(Option::take).for_each(work);
    }
    let (first, second) = pieces.split_at_mut(pieces.len() / 2);
    both(&mut || halve(first, shares / 2, work), &mut || halve(second, shares / 2, work));
}

/// Runs the two, side by side if a thread is free. Not generic, so that rayon's code is compiled once.
///
/// Waking a thread can take longer than a whole layer, and rayon's sleep almost as soon as they are idle. So both
/// threads keep looking for work: this one until the other is done, and the other for a while after that.
fn both(first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send)) {
    let (owner, in_progress) = (rayon::current_thread_index(), Mutex::new(()));
    let was_attentive = IS_ATTENTIVE.replace(true);
    rayon::join(
        || {
            first();
            while matches!(in_progress.try_lock(), Err(TryLockError::WouldBlock)) {
                look_for_work();
            }
        },
        || {
            let _held = in_progress.lock();
            second();
            let helper = rayon::current_thread_index();
            if helper != owner && !IS_ATTENTIVE.get() {
                rayon::spawn(move || linger(helper));
            }
        },
    );
    IS_ATTENTIVE.set(was_attentive);
}

thread_local! {
    /// Whether this thread lingers already, or has pieces of its own to go back to.
    static IS_ATTENTIVE: Cell<bool> = const { Cell::new(false) };
}

/// Keeps the `helper` awake until it has found no work for a while. Any other thread passes it by.
fn linger(helper: Option<usize>) {
    if rayon::current_thread_index() != helper || IS_ATTENTIVE.replace(true) {
        return;
    }
    let (start, mut last_work) = (Instant::now(), Instant::now());
    // It may have left other work waiting, so it does not stay for good.
    while last_work.elapsed() < PATIENCE && start.elapsed() < 10 * PATIENCE {
        if look_for_work() {
            last_work = Instant::now();
        }
    }
    IS_ATTENTIVE.set(false);
}

/// Does one job if there is any, and else lets other programs have the core.
fn look_for_work() -> bool {
    let found = rayon::yield_now() == Some(rayon::Yield::Executed);
    if !found {
        std::thread::yield_now();
    }
    found
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use esper_base::threads::with_threads;

    use super::*;

    #[test]
    fn costly_pieces_reach_every_thread_and_cheap_ones_stay() {
        let threads_used = |cycles: usize, awaited: usize| {
            let (seen, deadline) = (Mutex::new(HashSet::new()), Instant::now() + Duration::from_secs(60));
            let wait_for_the_others = |_| {
                seen.lock().unwrap().insert(std::thread::current().id());
                while seen.lock().unwrap().len() < awaited && Instant::now() < deadline {
                    std::thread::sleep(Duration::from_millis(1));
                }
            };
            with_threads(3, || {
                each(0..12, cycles, wait_for_the_others);
                Ok(seen.lock().unwrap().len())
            })
        };
        assert_eq!([threads_used(1 << 30, 3).unwrap(), threads_used(1_000, 1).unwrap()], [3, 1]);
    }
}
