//! Foreseeing an event log that grows too large.

use crate::scene::Scene;

const LARGE_BYTES: f64 = 1e9;
/// What a suggested `telemetry.every` aims at.
const MODEST_BYTES: f64 = 2e8;

/// What the rounds that this process has logged in full came to.
#[derive(Debug, Default)]
pub(super) struct LogGrowth {
    rounds: usize,
    bytes: u64,
    has_warned: bool,
}

impl LogGrowth {
    /// Hears that `round` took the log from one length to another. The first time that it is set to pass
    /// 1 GB, this gives a warning.
    pub fn review(&mut self, scene: &Scene, round: usize, [before, after]: [u64; 2]) -> Option<String> {
        if self.has_warned || !scene.telemetry.logs_in_full(round) {
            return None;
        }
        (self.rounds, self.bytes) = (self.rounds + 1, self.bytes + after - before);
        let unthinned = (scene.rounds - round) as f64 * self.bytes as f64 / self.rounds as f64;
        let every = scene.telemetry.every as f64;
        let expected = after as f64 + unthinned / every;
        self.has_warned = expected > LARGE_BYTES && round < scene.rounds;
        let suggested = 10_f64.powf((unthinned / MODEST_BYTES).max(2.0 * every).log10().ceil());
        self.has_warned.then(|| {
            format!(
                "events.jsonl will reach about {:.1} GB. --set telemetry.every={suggested} logs one round in \
                 {suggested}; a run can be stopped, and carried on with that",
                expected / 1e9
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_that_will_pass_a_gigabyte_is_warned_of_once() {
        let warnings = |rounds, every| {
            let (mut scene, mut growth) = (Scene { rounds, ..Scene::default() }, LogGrowth::default());
            scene.telemetry.every = every;
            let added = |round| if scene.telemetry.logs_in_full(round) { 1_000_000 } else { 0 };
            (1..=30).filter_map(|round| growth.review(&scene, round, [0, added(round)])).collect::<Vec<_>>()
        };
        assert_eq!((warnings(990, 1), warnings(9_900, 10)), (vec![], vec![]));
        let [warning] = &warnings(1_100, 1)[..] else { panic!() };
        assert!(warning.contains("1.1 GB. --set telemetry.every=10 "), "{warning}");
        assert!(warnings(50_000, 10)[0].contains("5.0 GB. --set telemetry.every=1000 "));
    }
}
