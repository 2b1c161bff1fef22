//! `reset` and `step`, and what else differs from the built-in hosts and blueprints.

use esper_base::testing::{assert_close, refusal};
use esper_network::Role;

use super::*;
use crate::control::{SharedLearner, Trainee, load_policy, policy_spec, save_policy, starting_policy};
use crate::lifecycle::Head;

#[test]
fn stepping_with_a_controllers_actions_gives_its_round_and_its_rewards() {
    // The second diverges, and is penalised.
    for settings in [&[GROW_ALL][..], &[GROW_ALL, "training.lr=1e9", "training.max_grad_norm=1e30"]] {
        let scene = scene(settings);
        let (mut whole, mut stepped, mut controller) =
            (simulation(&scene), simulation(&scene), controller_for(&scene).unwrap());
        for _ in 0..2 {
            let (mut rewards, mut outcomes) = (0.0, None);
            stepped.reset().unwrap();
            while outcomes.is_none() {
                let actions: Vec<Action> = controller
                    .decide(stepped.observations())
                    .unwrap()
                    .iter()
                    .map(|decision| decision.action)
                    .collect();
                let transition = stepped.step(&actions).unwrap();
                (rewards, outcomes) = (rewards + transition.rewards[1], transition.outcomes);
            }
            let expected = whole.run_round().unwrap();
            assert_close(&[rewards], &[expected[1].reward], 1e-4, settings);
            assert_eq!((outcomes, whole.census().1 > 0), (Some(expected), settings.len() > 1));
        }
        assert!(refusal(stepped.step(&[Action::Wait; 2])).contains("call reset first"));
        let first = stepped.reset().unwrap().features().to_vec();
        assert!(refusal(stepped.step(&[Action::Wait])).contains("1 actions for 2 environments"));
        stepped.step(&[Action::Wait; 2]).unwrap();
        assert_eq!(stepped.reset().unwrap().features(), first, "a round that is under way starts again");
    }
}

#[test]
fn worlds_share_a_learner_which_learns_from_no_steered_round() {
    let scene = scene(&["controller=Ppo", "epochs=4"]);
    let learner =
        SharedLearner::new(crate::ppo::Learner::new(starting_policy(&scene, policy_spec(&scene)).unwrap()));
    let [mut first, mut second] = [(); 2].map(|()| {
        Simulation::assemble(scene.clone(), testing::task(&scene), Box::new(Trainee::new(learner.clone())))
    });
    let checksum = || learner.read().policy.checksum();
    let untrained = checksum();
    first.reset().unwrap();
    first.step(&[Action::Wait; 2]).unwrap();
    first.run_round().unwrap();
    assert_eq!(checksum(), untrained);
    second.run_round().unwrap();
    assert!(checksum() != untrained && first.learner().unwrap().policy.checksum() == checksum());
}

#[test]
fn a_policy_finds_its_blueprints_by_name_in_a_scene_that_lists_others() {
    let custom = |names: &[&str]| {
        let offers: String = names.iter().map(|name| format!("Custom({name:?}, [Conv()]),")).collect();
        scene(&[&format!("blueprints=[ConvLight, {offers}]")])
    };
    let (file, trained) = (tempfile::NamedTempFile::new().unwrap(), custom(&["a", "b"]));
    save_policy(&starting_policy(&trained, policy_spec(&trained)).unwrap(), &trained, None, file.path())
        .unwrap();
    // The odds of each blueprint against ConvLight, while slot 0 holds the one of this index.
    let odds = |scene: &Scene, held: i64| {
        let (policy, count) = (load_policy(file.path(), scene).unwrap(), scene.menu().names().len());
        let mask = |_, head: usize, _: &[u8]| {
            Some(if head == Head::Blueprint as usize { (1 << count) - 1 } else { 2 })
        };
        let inputs =
            crate::ppo::Inputs { episodes: &[0], observed: &[(&[0.5; 121], &[held, -1, 1])], mask: &mask };
        let streams = vec![esper_base::random::Key::default().stream(esper_base::random::Purpose::Actions)];
        let chances = &crate::ppo::Actor::new(streams, true).act(&policy, &inputs).unwrap()[0].probabilities
            [Head::Blueprint as usize];
        chances.iter().map(|chance| (chance / chances[1]).ln()).collect::<Vec<_>>()
    };
    let (then, now) = (odds(&trained, 14), odds(&custom(&["b", "new", "a"]), 13));
    assert_close(
        &[&now[..14], &now[15..]].concat(),
        &[&then[..13], &[then[14], then[13]]].concat(),
        1e-3,
        "known",
    );
    assert_close(&[now[14]], &[then.iter().sum::<f32>() / 15.0], 1e-2, "new");
    assert_close(&odds(&scene(&[]), 2), &odds(&trained, 2)[..13], 1e-3, "built in");
}

#[test]
fn a_seeds_batch_norm_has_statistics_of_its_own_which_a_frozen_one_keeps() {
    use crate::task::tests::backends::backends;
    use crate::task::tests::backends::network;
    use crate::task::tests::backends::train;
    for backend in backends() {
        let scene = scene(&[
            backend,
            "envs=3",
            "engine.cohort=1",
            r#"blueprints=[Custom("a", [Conv(), BatchNorm])]"#,
        ]);
        let task = testing::task(&scene);
        let seeded =
            |role| network(&task, 0, &[(0, Blueprint::custom("a"), crate::lifecycle::Blend::Add, role, 0.5)]);
        let mut networks = [network(&task, 0, &[]), seeded(Role::Isolated), seeded(Role::Frozen)];
        let fresh = networks[1].seeds[0].weights.statistics.clone();
        networks.chunks_mut(1).for_each(|network| drop(train(&task, &scene, network)));
        assert_eq!(
            (&networks[1].host, &networks[2].seeds[0].weights.statistics),
            (&networks[0].host, &fresh),
            "{backend}"
        );
        assert!(
            networks[1].seeds[0].weights.statistics.iter().zip(&fresh).all(|(after, before)| after != before)
        );
    }
}
