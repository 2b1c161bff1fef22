use super::*;

/// Op 1 costs a little now and pays well a step later, if the second head then picks 1. Op 0 pays a
/// little now.
struct Patience {
    invested: Option<bool>,
}

impl Task for Patience {
    fn start(_: Stream) -> Self {
        Self { invested: None }
    }

    fn observe(&self) -> Vec<f32> {
        vec![f32::from(self.invested.is_some()), f32::from(self.invested == Some(true))]
    }

    fn step(&mut self, choices: &[u8]) -> (f32, bool) {
        match self.invested {
            None => {
                self.invested = Some(choices[0] == 1);
                (if choices[0] == 1 { -0.1 } else { 0.1 }, false)
            }
            Some(invested) => (if invested && choices[1] == 1 { 3.0 } else { 0.0 }, true),
        }
    }

    fn mask(_: usize, _: usize) -> Option<u64> {
        Some(0b11)
    }
}

#[test]
fn a_clone_keeps_the_commonest_behaviour_and_iql_finds_the_best() {
    let fresh = learner(spec(2, &[2, 2]), 1).policy;
    // Mostly impatient, and as often wrong as right after investing.
    let mut episodes = play::<Patience>(&fresh, Key::of_run(1), 256, false);
    let impatient: Vec<_> =
        episodes.iter().filter(|episode| episode.steps[0].choices[0] == 0).cloned().collect();
    episodes.extend(impatient);
    for (method, expected) in [(Method::Clone, 0.1), (Method::Iql, 2.9)] {
        let (mut pupil, stop) = (Learner::new(fresh.clone()), Stop::default());
        let training =
            OfflineTraining { episodes: &episodes, method, updates: 300, settings: &settings(), stop: &stop };
        let stream = Key::default().stream(Purpose::Minibatches);
        training.teach(&mut pupil, &mut Vec::new(), stream, &mut |_, _| Ok(())).unwrap();
        let policy = pupil.policy;
        let played = play::<Patience>(&policy, Key::of_run(2), 4, true);
        assert!((mean_return(&played) - expected).abs() < 1e-5, "{method:?}: {}", mean_return(&played));
        // Against the recordings, which also hold the first op that this policy does not take.
        let first_steps: Vec<Episode> = episodes
            .iter()
            .map(|episode| Episode { steps: episode.steps[..1].to_vec(), bootstrap: 0.0 })
            .collect();
        for (op, count) in agreement(&policy, &first_steps, &stop).unwrap().into_iter().enumerate() {
            let recorded =
                first_steps.iter().filter(|episode| usize::from(episode.steps[0].choices[0]) == op).count();
            let taken = op == usize::from(method == Method::Iql);
            assert!(recorded > 100);
            assert_eq!(
                (count.steps, count.agreed),
                (recorded, if taken { recorded } else { 0 }),
                "{method:?}"
            );
        }
    }
}
