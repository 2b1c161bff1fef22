use std::collections::BTreeSet;
use std::fs;

use esper_base::random::Key;
use esper_base::testing::refusal;

use super::*;
use crate::task::with_slots;

fn parse(text: &str) -> Scene {
    Scene::parse(text, "scene").unwrap()
}

/// The first `count` tasks that pass their checks.
fn tasks(scene: &Scene, count: usize) -> Vec<Scene> {
    scene.check().unwrap();
    let draw = |env| scene.draw(Key { env, ..Key::of_run(1) }, |variant| with_slots(variant.scene)).unwrap();
    (0..count).map(draw).collect()
}

fn distinct<T: std::fmt::Debug>(scene: &Scene, of: impl Fn(&Scene) -> T) -> Vec<String> {
    let found: BTreeSet<_> = tasks(scene, 60).iter().map(|task| format!("{:?}", of(task))).collect();
    found.into_iter().collect()
}

const NESTED: &str = r#"(seed: 5, envs: 6, envs_per_task: 3, ppo: (lr: 0.25), variety: {
    "scenes": [
        (epochs: 7, seed: 1, ppo: (lr: 0.5), host: Layers([Conv(3, bias: false), Relu, Mean, Linear("classes")])),
        (epochs: 9, variety: {"host": [Mlp(widths: [4]), "Layers([Conv(5, bias: false), Conv(4), Mean, Linear(\"classes\")])"]}),
    ],
    "reward.rent": [1, 8.5], // Of either scene.
})"#;

#[test]
fn a_task_takes_a_listed_scene_then_each_key_and_the_runs_own_settings() {
    let scene = parse(NESTED);
    let found =
        distinct(&scene, |task| (task.epochs, task.slots.len(), task.reward.rent, task.envs, task.ppo.lr));
    let expected = [(7, 1), (9, 1), (9, 2)]
        .map(|(epochs, slots)| [1.0, 8.5].map(|rent| format!("{:?}", (epochs, slots, rent, 3, 0.25))));
    assert_eq!(found, expected.as_flattened());
    assert_eq!(distinct(&scene, |task| task.seed).len(), 60);
    let label = scene.draw(Key::of_run(1), |variant| Ok(variant.label())).unwrap();
    assert!(label.starts_with("scenes=") && label.contains(" reward.rent="), "{label}");
}

#[test]
fn a_variety_draws_the_same_after_it_was_stored_as_ron_or_json() {
    for scene in [parse(NESTED), Scene::built_in("general").unwrap()] {
        let stored = Scene::stored(serde_json::to_value(&scene).unwrap()).unwrap();
        for again in [parse(&scene.to_ron().unwrap()), parse(&scene.to_tree().unwrap().to_string()), stored] {
            assert_eq!(again, scene);
            assert_eq!(tasks(&again, 10), tasks(&scene, 10));
        }
    }
}

#[test]
fn a_json_scene_lists_json_values_or_ron_text() {
    let scene = parse(
        r#"{"variety": {"host": [{"Mlp": {"widths": [3]}}, "Cnn(widths: [2])"], "host.widths": [[5], [6, 7]],
            "max_seeds": [null, 1], "training.lr_schedule": ["Cosine"], "blueprints": [["Norm"]]}}"#,
    );
    assert_eq!(distinct(&scene, |task| (task.host.clone(), task.max_seeds)).len(), 8);
    assert_eq!(
        distinct(&scene, |task| (task.training.lr_schedule, task.menu().offered)),
        ["(Cosine, [Norm])"]
    );
}

#[test]
fn a_setting_holds_for_every_task_whatever_is_listed() {
    let mut scene = parse(NESTED);
    scene.set_all(&[("reward.rent", "60"), ("epochs", "4"), ("ppo.lr", "0.125")]).unwrap();
    assert_eq!(distinct(&scene, |task| (task.reward.rent, task.epochs, task.ppo.lr)), ["(60.0, 4, 0.125)"]);
    assert_eq!(distinct(&scene, |task| task.host.clone()).len(), 3);
    scene.set_all(&[("envs_per_task", "None"), ("variety", "{}")]).unwrap();
    assert!(!scene.has_variety());
}

#[test]
fn paths_are_relative_to_the_file_that_holds_them() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    fs::create_dir(folder.path().join("inner")).unwrap();
    write("inner/one.ron", r#"(variety: {"data.source": [Idx("a"), Idx("$DATA/b")]})"#);
    write(
        "outer.ron",
        r#"(variety: {"scenes": ["inner/one.ron", "cifarwide", (data: (source: Npz("c")))]})"#,
    );
    let mut scene = Scene::load(folder.path().join("outer.ron")).unwrap();
    let paths = |scene: &Scene| {
        distinct(scene, |task| {
            task.data.source.path().map(|path| path.strip_prefix(folder.path()).unwrap_or(path).to_owned())
        })
    };
    assert_eq!(paths(&scene), ["None", r#"Some("$DATA/b")"#, r#"Some("c")"#, r#"Some("inner/a")"#]);
    scene.set("data.source", r#"Idx("here")"#).unwrap();
    assert_eq!(paths(&scene), [format!("{:?}", Some(std::path::absolute("here").unwrap()))]);

    write("loop.ron", r#"(variety: {"scenes": ["loop.ron", "loop.ron"]})"#);
    assert!(refusal(Scene::load(folder.path().join("loop.ron"))).contains("list itself"));
}

#[test]
fn values_that_do_not_go_together_are_drawn_again_and_one_that_never_runs_is_named() {
    let scene = parse(r#"(variety: {"host.widths": [[2], [2, 2]], "slots": [[(name: "a", block: 1)], []]})"#);
    assert_eq!(
        distinct(&scene, |task| (task.host.blocks().unwrap().len(), task.slots.len())),
        ["(1, 0)", "(2, 0)", "(2, 1)"]
    );
    let cases = [
        (r#""reward.rnet": [1]"#, "did you mean `rent`"),
        (r#""reward.rent": [1, -1]"#, "no task with reward.rent=-1 can run: reward.rent is -1"),
        (r#""epochs": [3, many]"#, "epochs=many"),
        (r#""max_parameters": [5000, 10]"#, "can narrow it to 53 at best"),
        (r#""scenes": [(), (epochs: 1)]"#, "no task with scene 2 can run"),
        (r#""scene": ["quick"]"#, "did you mean `scenes`"),
        (r#""epochs": []"#, "epochs has no value"),
        (r#""ppo.lr": [0.1]"#, "whole run"),
        (r#""host.widths": [[1]], "host": [Mlp()]"#, "would replace"),
    ];
    for (entries, cause) in cases {
        let said = refusal(crate::Options::default().check(&parse(&format!("(variety: {{{entries}}})"))));
        assert!(said.contains(cause), "{entries}: {said}");
    }
    let mixed = parse(r#"(variety: {"host": [Layers([Conv(8, bias: false), Mean, Linear("classes")])]})"#);
    assert_eq!(tasks(&parse(&mixed.to_ron().unwrap()), 1), tasks(&mixed, 1));
    let vast = parse(r#"(envs: 65536, variety: {"epochs": [5, 100000]})"#);
    assert!(refusal(crate::Options::default().check(&vast)).contains("the rollout"));
    assert!(refusal(parse("(envs_per_task: 2)").check()).contains("needs a variety"));
    assert!(refusal(crate::Simulation::new(&scene, &crate::Options::default())).contains("one task"));
}

#[test]
fn the_test_tasks_share_no_class_or_host_with_general_and_none_is_crippled_or_dear() {
    let [met, new, trained] = ["general", "unseen", "unseen-trained"]
        .map(|name| Scene::built_in(name).unwrap().survey(|variant| Ok(variant.scene)).unwrap());
    for (old, task) in met.iter().flat_map(|old| new.iter().chain(&trained).map(move |task| (old, task))) {
        let classes_differ = old.data.classes.as_ref().zip(task.data.classes.as_ref());
        let classes_differ =
            classes_differ.is_some_and(|(old, new)| old.iter().all(|class| !new.contains(class)));
        assert!(old.data.source != task.data.source || classes_differ, "{:?}", task.data);
        assert_ne!(old.host, task.host);
        assert!(!matches!(task.host, Host::Cnn { kernel: 1, .. }) && task.reward.rent <= 2.0);
    }
}

#[test]
fn a_line_of_comment_is_no_part_of_a_label() {
    let scene = parse("(variety: {\"epochs\": [\n// Short.\n7,\n  // Long.\n9]})");
    let label = scene.draw(Key::of_run(1), |variant| Ok(variant.label())).unwrap();
    assert!(["epochs=7", "epochs=9"].contains(&&label[..]), "{label}");
}
