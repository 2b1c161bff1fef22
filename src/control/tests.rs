use esper_base::testing::assert_close;

use super::*;
use crate::lifecycle::*;
use crate::scene::Blueprint;
use crate::testing::{EMPTY, scene, seed};

fn signals(history: &[(f32, f32)]) -> Signals {
    history.iter().fold(Signals::default(), |signals, &(loss, accuracy)| signals.after(loss, accuracy))
}

fn observed(signals: Signals, slots: [SlotView; 3]) -> Observations {
    let scene = scene(&["envs=1", "epochs=20", "ppo.gamma=0.5"]);
    let mut observations = Observations::new(&scene, crate::testing::catalog(&scene));
    (observations.hosts[0].0, observations.slot_views) = (signals, slots.into());
    observations.shapes[0].1 =
        slots.iter().flat_map(|slot| slot.seed).map(|seed| seed.parameters as isize).sum();
    observations.encode();
    observations
}

#[test]
fn a_new_policy_takes_seeds_on_to_fossils_and_favours_no_blueprint_or_slot() {
    let fates = |prior: &str| {
        let scene = scene(&["controller=Ppo", "envs=48", "epochs=20", "ppo.passes=1", prior]);
        let mut simulation =
            crate::Simulation::new(&scene, &crate::Options::default().devices(crate::Devices::cpu()))
                .unwrap();
        simulation.run_round().unwrap();
        let entropy = &simulation.update().unwrap().entropy;
        assert!(entropy["blueprint"] > 0.99 && entropy["slot"] > 0.99, "{entropy:?}");
        let total = |count: fn(&crate::sim::Fates) -> usize| {
            simulation.census().0.values().map(count).sum::<usize>() as f32
        };
        total(|fates| fates.fossilized) / total(|fates| fates.germinated)
    };
    let (led, uniform) = (fates("ppo.prior=None"), fates("ppo.prior=0"));
    assert!(led > 0.7 && uniform < 0.1, "{led} and {uniform} of the seeds became fossils");
}

#[test]
fn the_observation_has_its_fixed_layout() {
    let blending = seed(SeedStage::Blending, |seed| {
        (seed.blueprint, seed.blend, seed.alpha, seed.alpha_target, seed.alpha_change) =
            (Blueprint::Norm, Blend::Multiply, 0.6, 0.5, -0.1);
        (seed.ramp_epochs_left, seed.velocity, seed.epochs_in_stage, seed.contribution_age) =
            (2, -30.0, 5, Some(2));
        (seed.previous_health, seed.interaction_sum, seed.interaction_max) = (0.9, 3.0, 2.0);
        seed.gradients = GradientHealth::measure((&[f32::NAN, 1.0], 2), (&[1.0], 1));
    });
    let embargoed = SlotView { stage: SeedStage::Embargoed, seed: None };
    let observations = observed(
        signals(&[(10.0, 30.0), (120.0, 25.0)]),
        [embargoed, blending, seed(SeedStage::Fossilized, |_| ())],
    );
    let host = [
        &[0.1, 2.0, -1.0, 0.25, -0.5, 0.05, 0.0, 0.0, 0.0, 0.0, 1.0, 2.0, 0.0, 0.0, 0.0, 0.3, 0.25, 0.3, 1.0]
            [..],
        &[
            1_001_f32.ln() / 500_001_f32.ln(),
            2.0 / 3.0,
            0.0,
            1.0 / 3.0,
            0.0,
            1.0,
            1.0,
            0.0,
            0.0,
            0.0,
            0.0,
            0.0,
        ],
    ];
    let cooling: [f32; 30] = std::array::from_fn(|index| f32::from(index == 9));
    let stage = [1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0];
    let rest = [
        0.6,
        0.5,
        1.0,
        -0.1,
        0.25,
        0.5,
        0.2,
        -1.0,
        0.1,
        1.0,
        0.6,
        0.9,
        0.0,
        1.0,
        0.3,
        0.4,
        0.0,
        1.0 / 3.0,
        0.25,
    ];
    assert_eq!((observations.features().len(), observations.blueprints()), (121, &[-1, 3, 1][..]));
    assert_close(
        &observations.features()[..91],
        &[host[0], host[1], &cooling, &stage, &rest].concat(),
        1e-6,
        "features",
    );
    assert_close(&observations.features()[118..], &[0.2, 0.0, 1.0], 1e-6, "the last slot");
    assert!(observed(signals(&[(1.0, 1.0)]), [EMPTY; 3]).features()[31..].iter().all(|&value| value == 0.0));
}

#[test]
fn stabilised_latches_after_three_small_falls_and_a_rise_never_counts() {
    let stabilised =
        |losses: &[f32]| signals(&losses.iter().map(|&loss| (loss, 0.0)).collect::<Vec<_>>()).stabilised;
    assert!(stabilised(&[1.0, 0.99, 0.98, 0.97]) && stabilised(&[1.0, 0.99, 0.98, 0.97, 5.0]));
    assert!(
        !stabilised(&[1.0, 0.99, 0.98])
            && !stabilised(&[1.0, 0.99, 0.991, 0.98, 0.97])
            && !stabilised(&[1.0, 0.99, 0.9, 0.89])
    );
    let plateau = |accuracies: &[f32]| {
        signals(&accuracies.iter().map(|&accuracy| (1.0, accuracy)).collect::<Vec<_>>()).plateau_epochs
    };
    assert_eq!((plateau(&[10.0, 10.4, 5.0]), plateau(&[10.0, 10.0, 10.5])), (2, 0));
}

#[test]
fn score_and_standing_follow_their_formulas() {
    let prices = ["epochs=2", "reward=(rent: 2, stage_weight: 0.5, contribution_weight: 0.25)"];
    let reward_model = model_of(&scene(&prices));
    let slots = [seed(SeedStage::Fossilized, |_| ()), seed(SeedStage::Blending, |seed| seed.alpha = 0.5)];
    let seeds = slots.map(|slot| (slot.stage, slot.seed.unwrap()));
    let (first, last) = (signals(&[(1.0, 40.0)]), signals(&[(1.0, 40.0); 2]));
    let expected = [40.0 - 2.0 * 8.5_f32.ln(), 40.0 - 2.0 * 6_f32.ln() + 0.5 * 9.5 + 0.25 * 4.0];
    assert_close(
        &[reward_model.standing(&last, (1_000, &seeds)).0, reward_model.standing(&first, (1_000, &seeds)).0],
        &expected,
        1e-6,
        "standings",
    );
    assert_eq!(reward_model.score(40.0, (1_000, &seeds)), reward_model.standing(&last, (1_000, &seeds)).0);

    let reward_model = model_of(&scene(&["reward.family=Loss"]));
    let at = |loss: f32| reward_model.standing(&signals(&[(loss, 40.0)]), (0, &[]));
    assert_close(&[at(10_f32.ln() / 4.0).0], &[75.0], 1e-6, "loss");
    assert!(
        reward_model.reward(at(2.0), at(1.0)) > reward_model.reward(at(2.0), at(1.5)).max(0.0)
            && at(f32::NAN).0.is_finite()
    );
}

#[test]
fn the_potential_follows_the_stage_and_the_loss_family_leaves_contributions_out() {
    use SeedStage::*;
    for (family, of_contribution) in [("reward.family=Contribution", 0.5), ("reward.family=Loss", 0.0)] {
        let prices = "reward=(rent: 0, stage_weight: 1, contribution_weight: 0.25)";
        let (reward_model, now) = (model_of(&scene(&[prices, family])), signals(&[(1.0, 40.0)]));
        let potential = |stage| {
            let seeds = [(stage, seed(stage, |_| ()).seed.unwrap())];
            reward_model.standing(&now, (500, &seeds)).0
                - reward_model.standing(&now, (0, &[])).0
                - of_contribution
        };
        let potentials = [Germinated, Training, Blending, Holding, Fossilized].map(potential);
        assert_close(&potentials, &[1.0, 2.0, 3.5, 5.5, 6.0], 1e-5, family);
    }
}

fn heuristic() -> impl FnMut(usize, [SlotView; 3]) -> Action {
    let mut controller = controller_for(&scene(&["controller=Heuristic"])).unwrap();
    controller.begin(&Round { key: Key::default(), envs: 1 });
    move |epoch, slots| {
        controller.decide(&observed(signals(&vec![(1.0, 10.0); epoch]), slots)).unwrap()[0].action
    }
}

#[test]
fn the_heuristic_judges_live_seeds_furthest_first() {
    let op = |slot: SlotView| heuristic()(9, [EMPTY, slot, EMPTY]).op();
    let holding = |change: fn(&mut SeedView)| op(seed(SeedStage::Holding, change));
    assert_eq!(holding(|seed| seed.contribution = 0.6), Op::Fossilize);
    assert_eq!(holding(|seed| seed.contribution = 0.5), Op::Prune);
    assert_eq!(holding(|seed| seed.gain_since_germination = -0.1), Op::Prune);
    assert_eq!(holding(|seed| seed.contribution_age = None), Op::Wait);
    assert_eq!(
        op(seed(SeedStage::Training, |seed| (seed.epochs_in_stage, seed.gain_in_stage) = (5, -2.0))),
        Op::Prune
    );
    assert_eq!(
        op(seed(SeedStage::Training, |seed| (seed.epochs_in_stage, seed.gain_in_stage) = (4, -9.0))),
        Op::Advance
    );
    assert_eq!(op(seed(SeedStage::Blending, |seed| seed.ramp_epochs_left = 1)), Op::Wait);
    assert_eq!(
        heuristic()(9, [seed(SeedStage::Training, |_| ()), EMPTY, seed(SeedStage::Holding, |_| ())]),
        Action::Fossilize { slot: 2 }
    );
}

#[test]
fn the_heuristic_germinates_on_a_plateau_and_rotates_past_what_it_pruned() {
    let mut decide = heuristic();
    let germinate = |slot, blueprint| Action::Germinate {
        slot,
        blueprint,
        style: Style::SigmoidAdd,
        tempo: Tempo::Medium,
        target: Target::Full,
    };
    assert_eq!(decide(4, [EMPTY; 3]), Action::Wait);
    assert_eq!(
        decide(5, [seed(SeedStage::Fossilized, |_| ()), EMPTY, EMPTY]),
        germinate(1, Blueprint::ConvLight)
    );
    let useless =
        seed(SeedStage::Holding, |seed| (seed.blueprint, seed.contribution) = (Blueprint::Attention, 0.0));
    assert_eq!(decide(11, [useless, EMPTY, EMPTY]).op(), Op::Prune);
    assert_eq!(decide(12, [SlotView { stage: SeedStage::Pruned, seed: None }, EMPTY, EMPTY]), Action::Wait);
    assert_eq!(
        (decide(15, [EMPTY; 3]), decide(16, [EMPTY; 3])),
        (Action::Wait, germinate(0, Blueprint::Norm))
    );
}

fn model_of(scene: &crate::scene::Scene) -> RewardModel {
    RewardModel::new(scene, crate::task::Prices::new(scene.reward.rent, 77, 10))
}
