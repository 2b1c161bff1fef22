use esper_base::testing::assert_close;

use super::Op::{Advance, Fossilize, Germinate, Prune, SetAlphaTarget};
use super::*;
use crate::testing::{EMPTY, scene, seed};

#[test]
fn the_masks_exclude_the_impossible_and_nothing_else() {
    use SeedStage::*;
    let closed = |stage| SlotView { stage, seed: None };
    let table: [(SlotView, &[Op]); 13] = [
        (EMPTY, &[Germinate]),
        (seed(Germinated, |seed| seed.age = 2), &[Advance]),
        (seed(Germinated, |seed| seed.age = 3), &[Prune, Advance]),
        (seed(Training, |seed| seed.epochs_in_stage = 0), &[Prune]),
        (seed(Training, |seed| seed.epochs_in_stage = 1), &[Prune, Advance]),
        (seed(Blending, |seed| seed.ramp_epochs_left = 1), &[]),
        (seed(Blending, |seed| seed.alpha = 0.7), &[SetAlphaTarget, Prune]),
        (seed(Blending, |_| ()), &[SetAlphaTarget, Prune, Advance]),
        (seed(Holding, |_| ()), &[SetAlphaTarget, Prune, Fossilize]),
        (seed(Fossilized, |_| ()), &[]),
        (closed(Pruned), &[]),
        (closed(Embargoed), &[]),
        (closed(Resetting), &[]),
    ];
    let layout = esper_network::Layout::new(crate::testing::catalog(&scene(&[])));
    let rules = Rules::new(&scene(&[]), &layout.catalog);
    for (slot, expected) in table {
        let masks = rules.masks(&[closed(Pruned), slot], &layout, 1);
        let legal: Vec<Op> = Op::ALL[1..].iter().copied().filter(|&op| masks.allows_op(op, 1)).collect();
        assert_eq!(legal, expected, "{slot:?}");
    }
}

#[test]
fn head_values_mean_what_the_manual_says() {
    let styles: Vec<_> = Style::ALL.iter().map(|style| (style.blend(), style.curve())).collect();
    let (linear, sigmoid) = (Curve::Linear, Curve::Sigmoid);
    assert_eq!(
        styles,
        [(Blend::Add, linear), (Blend::Multiply, linear), (Blend::Add, sigmoid), (Blend::Gate, linear)]
    );
    assert!(Tempo::ALL.iter().map(|tempo| tempo.epochs()).eq([3, 5, 8]));
    assert!(Speed::ALL.iter().map(|speed| speed.epochs()).eq([0, 3, 5, 8]));
    assert!(Target::ALL.iter().map(|target| target.alpha()).eq([0.5, 0.7, 1.0]));
    for (&curve, quarter) in Curve::ALL.iter().zip([0.25, 0.146_447, 0.149_146, 0.045_177, 0.002_466]) {
        let mut ramp = Ramp::new(0.0, 1.0, 4, curve);
        assert_close(&[(); 4].map(|()| ramp.step()), &[quarter, 0.5, 1.0 - quarter, 1.0], 1e-5, curve);
    }
}

#[test]
fn gradient_health_and_strict_gates_follow_their_thresholds() {
    let health = GradientHealth::measure((&[1e-8, 101.0, 3.0, 4.0], 4), (&[50.0], 100));
    assert_close(&[health.health, health.norm, health.ratio], &[0.675, 25.281, 10.112], 1e-4, "health");
    assert!(health.vanishing && health.exploding);
    let passes = |into, change: fn(&mut SeedView)| {
        let fit = seed(SeedStage::Training, |seed| {
            (seed.gradients.ratio, seed.gradients.health, seed.contribution) = (0.1, 0.7, 1.0);
            change(seed);
        });
        passes_strict_gate(&fit.seed.unwrap(), into)
    };
    assert!(
        [SeedStage::Blending, SeedStage::Holding, SeedStage::Fossilized]
            .iter()
            .all(|&into| passes(into, |_| ()))
    );
    let faults: [fn(&mut SeedView); 4] = [
        |seed| seed.epochs_in_stage = 2,
        |seed| seed.gradients.health = 0.69,
        |seed| seed.gradients.exploding = true,
        |seed| seed.gradients.ratio = 0.09,
    ];
    assert!(faults.iter().all(|&fault| !passes(SeedStage::Blending, fault)));
    assert!(
        !passes(SeedStage::Holding, faults[0])
            && !passes(SeedStage::Fossilized, |seed| seed.contribution = 0.99)
    );
}
