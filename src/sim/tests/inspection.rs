//! What an agent sees inside a host, and the choices that it makes there.

use esper_base::testing::assert_close;
use esper_data::Part;

use super::*;
use crate::lifecycle::{Style, Target, Tempo};
use crate::sim::inspection::Inspection;
use crate::task::tests::reshaping::HOSTS;

const CNN: &str =
    "host=Cnn(widths: [4, 8, 16], kernel: 3) & blueprints=[Widen, Narrow, Deepen] & auto_advance=true";

fn sown(settings: &[&str], slot: usize, blueprint: Blueprint) -> Simulation {
    let (mut simulation, style, tempo, target) =
        (simulation(&scene(settings)), Style::LinearAdd, Tempo::Fast, Target::Full);
    simulation.reset().unwrap();
    simulation.step(&[Action::Germinate { slot, blueprint, style, tempo, target }; 2]).unwrap();
    simulation
}

fn tensor<'a>(inspection: &'a Inspection, name: &str) -> &'a [f32] {
    let graph = inspection.graph().unwrap();
    &inspection.weights()[graph.tensors.iter().find(|tensor| tensor.name == name).unwrap().range.clone()]
}

#[test]
fn every_layer_has_its_activations_and_the_last_ones_are_the_logits_whatever_the_seeds_are_doing() {
    for host in HOSTS {
        let scene = scene(
            &[host, &["controller=Random", "slots=Everywhere", "blueprints=None", "envs=1"][..]].concat(),
        );
        let mut simulation = simulation(&scene);
        for _ in 0..3 {
            simulation.run_epochs(3);
            let (inspection, network) =
                (simulation.inspect(0).unwrap(), simulation.networks().unwrap().remove(0));
            let (graph, picks) = (inspection.graph().unwrap(), inspection.picks());
            assert_eq!(
                [inspection.weights().len(), inspection.gradient().unwrap().len()],
                [graph.parameters(); 2]
            );
            for value in 0..=graph.output() {
                assert_eq!(
                    inspection.activations(value).unwrap().len(),
                    picks.len() * graph.shape(value).len()
                );
            }
            let logits =
                simulation.task().trainer.backend.logits(network.borrowed(), Part::Train, picks).unwrap();
            assert_close(&inspection.activations(graph.output()).unwrap(), &logits, 1e-4, host);
        }
    }
}

#[test]
fn a_narrowing_takes_the_channels_that_it_is_told_to_and_only_in_that_environment() {
    let mut simulation = sown(&[CNN, "training.lr=1e-9"], 1, Blueprint::Narrow);
    let mut inspection = simulation.inspect(1).unwrap();
    let filters = tensor(&inspection, "block1.conv.weight").to_vec();
    inspection.choose_channels(1, &[6, 0, 3, 2, 5]).unwrap();
    simulation.adopt(&inspection).unwrap();
    while !simulation.slots()[1].allows(crate::lifecycle::Op::Fossilize) {
        simulation.step(&[Action::Wait; 2]).unwrap();
    }
    let late = simulation.inspect(1).unwrap().choose_channels(1, &[1]).unwrap_err();
    assert!(late.to_string().contains("has begun to fade"), "{late}");
    simulation.step(&[Action::Fossilize { slot: 1 }; 2]).unwrap();
    let [other, own] = [0, 1].map(|env| simulation.inspect(env).unwrap());
    let kept = [1, 4, 7].map(|channel| &filters[36 * channel..][..36]).concat();
    assert_close(tensor(&own, "block1.conv.weight"), &kept, 1e-5, "the filters that are left");
    assert_eq!(tensor(&other, "block1.conv.weight").len(), 4 * 36);
    assert_eq!(simulation.outcomes().unwrap()[1].added_parameters, -5 * (36 + 2 + 144));
}

#[test]
fn channels_that_cannot_go_are_refused() {
    let text = [&testing::TEXT[..], &["slots=Everywhere & blueprints=[Narrow]"]].concat();
    let heads = scene(&text).slot_names().iter().position(|name| name.contains("qkv")).unwrap();
    let cases: [(&[&str], _, &[usize], _); 5] = [
        (&[CNN], [1, 0], &[0], "no seed that narrows"),
        (&[CNN], [0, 0], &[4], "no channel 4"),
        (&[CNN], [0, 0], &[0, 1, 2, 3], "leave one"),
        (&[CNN], [0, 0], &[], "must take a channel"),
        (&text, [heads; 2], &[0], "together with channel 1"),
    ];
    for (settings, [sown_in, slot], channels, words) in cases {
        let mut inspection = sown(settings, sown_in, Blueprint::Narrow).inspect(0).unwrap();
        let error = inspection.choose_channels(slot, channels).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_narrowing_that_a_cap_has_forced_cannot_be_made_smaller() {
    let mut simulation = simulation(&scene(&[CNN, "max_parameters=600", "envs=1"]));
    simulation.reset().unwrap();
    while simulation.slots()[2].seed.is_none() {
        simulation.step(&[Action::Wait]).unwrap();
    }
    let error = simulation.inspect(0).unwrap().choose_channels(2, &[0]).unwrap_err();
    assert!(error.to_string().contains("above a cap"), "{error}");
}

#[test]
fn only_unseen_weights_can_be_set_and_the_seed_starts_from_them() {
    let mut simulation = sown(&[CNN, "training.lr=1e-9"], 0, Blueprint::Widen);
    let mut inspection = simulation.inspect(0).unwrap();
    let (before, ties) = (inspection.weights().to_vec(), inspection.slots().unwrap().remove(0).1);
    assert_eq!((ties.writers, ties.readers, ties.claimed), (vec![0, 1, 2], vec![3], vec![4, 5, 6, 7]));
    let with = |at: usize, value: f32| [&before[..at], &[value], &before[at + 1..]].concat();
    for (values, words) in
        [(with(4 * 9 - 1, 0.5), "block0.conv.weight differs"), (with(4 * 9, f32::NAN), "not finite")]
    {
        assert!(inspection.set_weights(&values).unwrap_err().to_string().contains(words));
    }
    inspection.set_weights(&with(4 * 9, 7.0)).unwrap();
    simulation.adopt(&inspection).unwrap();
    (0..3).for_each(|_| drop(simulation.step(&[Action::Wait; 2]).unwrap()));
    assert!(simulation.slots()[0].seed.unwrap().alpha > 0.0);
    assert_close(&simulation.weights(None).values[4 * 9..][..1], &[7.0], 1e-5, "the weight that was given");
    assert!(simulation.inspect(0).unwrap().set_weights(&with(4 * 9, 1.0)).is_err());
}
