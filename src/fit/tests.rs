use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use esper_base::Shape;
use esper_base::random::{Key, Purpose};
use esper_base::testing::refusal;
use esper_data::{Dataset, Examples, Form, Part};
use esper_network::Size;
use rand::RngExt;

use super::candidate::{Candidate, Design};
use super::design::HostDesign;
use super::entrant::Entrant;
use super::trial::TrialSettings;
use super::validation::Validator;
use super::*;
use crate::scene::{Caps, Kernels};
use crate::task::Devices;
use crate::testing;

/// No trial is cut short by it.
const AMPLE: TrialSettings = TrialSettings { repeat: 0, slice: 1e6, rate: 1e10, tests_flips: false };

fn request(cap: usize) -> Request {
    request_for(Path::new("demo"), None, cap)
}

fn request_for(data: &Path, label: Option<&str>, cap: usize) -> Request {
    let from = Path::new(start::SCRATCH);
    Request::new(scene_for(data, label, from, &Options::default()).unwrap(), from, cap, 5.0).unwrap()
}

fn fresh(candidate: Candidate) -> HostDesign {
    let Design::Fresh(design) = candidate.design else { panic!("{candidate:?}") };
    design
}

/// `count` examples in each part, of `classes` in turn.
fn dataset(
    shape: Shape,
    form: Form,
    (classes, count): (u32, u32),
    mut draw: impl FnMut(u32) -> Vec<u8>,
) -> Dataset {
    let mut part = || {
        let labels: Vec<u32> = (0..count).map(|index| index % classes).collect();
        Examples { inputs: labels.iter().flat_map(|&label| draw(label)).collect(), labels }
    };
    Dataset {
        shape,
        form,
        classes: (0..classes).map(|class| class.to_string()).collect(),
        parts: [part(), part(), part()],
        mean: vec![0.2; shape.channels],
        deviation: vec![0.3; shape.channels],
        ..Dataset::default()
    }
}

fn with_runner<T>(data: Dataset, cap: usize, work: impl FnOnce(&TrialRunner, CandidateSampler) -> T) -> T {
    let mut request = request(cap);
    request.scene.data.validation = Some(data.part(Part::Validation).len());
    let sampler = CandidateSampler::new(&request, &request.scene.data, &data, (300.0, 2)).unwrap();
    let (validator, options) = (Validator::new(&data, None), Options::default().devices(Devices::cpu()));
    work(
        &TrialRunner {
            scene: request.scene,
            data: Arc::new(data),
            validator,
            options: &options,
            tick: &|| {},
        },
        sampler,
    )
}

#[test]
fn no_candidate_passes_the_cap_and_a_refusal_names_the_least_that_would_do() {
    let image = |height, width, channels| (Shape { height, width, channels }, Form::Pixels);
    let features = |count| (Shape::vector(count), Form::Features);
    for (shape, form) in [image(64, 64, 3), image(5, 41, 1), image(2, 2, 4), features(1), features(700)] {
        let data = dataset(shape, form, (7, 14), |_| vec![0; shape.len() * form.value_bytes()]);
        let refused = |cap| CandidateSampler::new(&request(cap), &request(cap).scene.data, &data, (300.0, 2));
        let least: usize = refusal(refused(0)).rsplit(' ').next().unwrap().parse().unwrap();
        assert!(refusal(refused(least - 1)).ends_with(&format!("--max-parameters {least}")));
        for cap in [least, 3 * least, 100_000] {
            with_runner(data.clone(), cap, |runner, sampler| {
                let drawn = (0..8).map(|number| sampler.draw(number, 1e10, None));
                for candidate in drawn.chain([sampler.least()]) {
                    let scene = candidate.scene(&runner.scene).unwrap();
                    scene.check().unwrap();
                    assert!(runner.task(&scene).unwrap().catalog.host.parameters() <= cap, "{candidate:?}");
                }
            });
        }
    }
}

#[test]
fn no_candidate_passes_a_budget_and_the_usual_one_spends_it() {
    let shapes = [(28, 28, 1, Form::Pixels), (32, 32, 3, Form::Pixels), (1, 500, 6, Form::Series)];
    for (height, width, channels, form) in shapes {
        let shape = Shape { height, width, channels };
        let data = dataset(shape, form, (7, 14), |_| vec![0; shape.len() * form.value_bytes()]);
        for (multiply_adds, activations) in [(500_000, 16_000), (200_000, 7_000), (60_000, 100_000)] {
            let mut request = request(100_000);
            (request.scene.max_multiply_adds, request.scene.max_activations) =
                (Some(multiply_adds), Some(activations));
            let sampler = CandidateSampler::new(&request, &request.scene.data, &data, (300.0, 2)).unwrap();
            let size =
                |number| Size::of(&fresh(sampler.draw(number, 4e10, None)).graph(&data.outline()).unwrap());
            assert!((0..20).all(|number| request.caps().allow(size(number))), "{shape}");
            assert!(size(0).multiply_adds > multiply_adds * 3 / 4, "{shape}: {:?}", size(0));
        }
    }
}

#[test]
fn a_budget_lowers_the_resolution_of_fresh_and_pretrained_networks() {
    let compute_budget = compute_budget::ComputeBudget::nominal(600.0, 2, 500);
    let sides = |multiply_adds, activations| {
        let caps = Caps { parameters: Some(100_000), multiply_adds, activations };
        let (images, backbone) =
            (start::Images { side: 300, classes: 5, compute_budget, caps }, start::usual_backbone());
        (reading::fresh_side(compute_budget, caps), images.side_for_backbone(backbone), images.suit(backbone))
    };
    assert_eq!(sides(None, None), (64, 224, true));
    assert_eq!(sides(Some(5_000_000), None), (64, 96, true));
    assert_eq!(sides(None, Some(30_000)), (48, 64, true));
    assert_eq!(sides(Some(100_000), Some(8_000)), (12, 32, false));
}

#[test]
fn on_plentiful_images_no_candidate_is_shallow_or_bold_and_on_few_some_are() {
    let is_hasty = |candidate: Candidate| {
        candidate.recipe.weight_decay > 0.05
            || candidate.recipe.shift > 1
            || fresh(candidate).widths.len() < 4
    };
    let hasty = [40_000, 400].map(|examples| {
        let shape = Shape { height: 28, width: 28, channels: 1 };
        with_runner(
            dataset(shape, Form::Pixels, (10, examples), |_| vec![0; shape.len()]),
            20_000,
            |_, sampler| (0..40).filter(|&number| is_hasty(sampler.draw(number, 2e10, None))).count(),
        )
    });
    assert!(hasty[0] == 0 && hasty[1] > 10, "{hasty:?}");
}

#[test]
fn on_plentiful_images_no_candidate_can_lead_by_being_cheap() {
    let shape = Shape { height: 28, width: 28, channels: 1 };
    let data = dataset(shape, Form::Pixels, (10, 40_000), |_| vec![0; shape.len()]);
    with_runner(data, 20_000, |runner, sampler| {
        let cost_of = |candidate: Candidate| {
            esper_network::backend::cost(&fresh(candidate).graph(&runner.data.outline()).unwrap())
        };
        let usual = cost_of(sampler.usual(3e9));
        let shares: Vec<_> = (1..20).map(|number| cost_of(sampler.draw(number, 3e9, None)) / usual).collect();
        assert!(shares.iter().all(|share| (0.8..1.25).contains(share)), "{shares:?}");
    });
}

/// Whether a network learns to allow flips of these pictures of 8x8, one for each class.
fn allows_flips(pictures: &[fn(usize, usize) -> bool]) -> bool {
    let mut stream = Key::default().stream(Purpose::Candidates);
    let (shape, classes) = (Shape { height: 8, width: 8, channels: 1 }, pictures.len() as u32);
    let data = dataset(shape, Form::Pixels, (classes, 24 * classes), |class| {
        (0..64)
            .map(|at| 150 * u8::from(pictures[class as usize](at % 8, at / 8)) + stream.random_range(0..60))
            .collect()
    });
    with_runner(data, 3_000, |runner, sampler| {
        let mut candidate = sampler.usual(1e10);
        (candidate.recipe.passes, candidate.recipe.shift) = (30.0, 0);
        runner
            .run(&candidate, TrialSettings { tests_flips: true, ..AMPLE })
            .unwrap()
            .mirror
            .unwrap()
            .allows_flips()
    })
}

#[test]
fn images_are_flipped_only_if_a_network_knows_every_class_in_a_mirror() {
    let symmetric: [fn(usize, usize) -> bool; 4] =
        [|_, y| y % 2 == 0, |_, y| y / 4 == 0, |x, _| x % 7 == 0, |x, y| x == y || x + y == 7];
    assert!(allows_flips(&symmetric));
    let slashes: [fn(usize, usize) -> bool; 2] = [|x, y| x == y, |x, y| x + y == 7];
    assert!(!allows_flips(&[&symmetric[..3], &slashes].concat()));
    assert!(!allows_flips(&[|_, _| false, |_, _| false]), "nothing was learnt");
}

#[test]
fn one_class_that_a_mirror_changes_forbids_flips_among_many_that_it_does_not() {
    let labels: Vec<u32> = (0..500).map(|index| index % 50).collect();
    let answers = |answer: fn(u32) -> u32| -> Vec<f32> {
        labels.iter().flat_map(|&label| (0..50).map(move |class| f32::from(class == answer(label)))).collect()
    };
    let test = |flipped| validation::MirrorTest::new(&answers(|label| label), &answers(flipped), &labels);
    assert!(test(|label| label).allows_flips() && !test(|label| label.max(1)).allows_flips());
}

#[test]
fn the_judge_is_not_fooled_by_a_network_that_ignores_a_rare_class() {
    let mut data = dataset(Shape::vector(1), Form::Features, (2, 200), |_| vec![0; 4]);
    data.parts.iter_mut().for_each(|part| part.labels = (0..200).map(|index| u32::from(index < 4)).collect());
    let prefers_finding = |balance| {
        let metrics = |flagged: usize| {
            let answers: Vec<f32> =
                (0..200).flat_map(|index| [index >= flagged, index < flagged].map(f32::from)).collect();
            Validator::new(&data, balance).metrics(&answers, &data.parts[1].labels)
        };
        assert_eq!((metrics(0).accuracy, metrics(10).accuracy), (98.0, 97.0));
        metrics(10).loss < metrics(0).loss
    };
    assert!(prefers_finding(request(1).scene.data.balance) && !prefers_finding(None));
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn a_trial_ends_the_same_in_libtorch_and_on_a_gpu_as_in_our_cpu_kernels() {
    let data = testing::data(&testing::scene(&["data.size=7", "data.validation=96"]));
    let ways = [
        (Kernels::Auto, Devices::cpu()),
        (Kernels::Libtorch, Devices::cpu()),
        (Kernels::Auto, Devices::auto().fixed()),
    ];
    let [expected, others @ ..] = ways.map(|(kernels, devices)| {
        let options = Options::default().devices(devices);
        with_runner(data.clone(), 1_000, |runner, sampler| {
            let (mut scene, mut candidate) = (runner.scene.clone(), sampler.usual(1e10));
            (scene.engine.kernels, scene.engine.tf32, candidate.recipe.passes) = (kernels, false, 0.25);
            let runner = TrialRunner {
                scene,
                data: runner.data.clone(),
                validator: Validator::new(&data, None),
                options: &options,
                ..*runner
            };
            runner.run(&candidate, AMPLE).unwrap().metrics.loss as f32
        })
    });
    esper_base::testing::assert_close(&others, &[expected; 2], 2e-3, "Brier scores");
}

#[test]
fn stratified_folds_share_no_example_and_leave_a_rare_class_to_train_on() {
    let folder = tempfile::tempdir().unwrap();
    let class = |row: usize| if row < 5 { "rare" } else { ["even", "odd"][row % 2] };
    let rows: String = (0..205).map(|row| format!("{row}.{},{}\n", row % 7, class(row))).collect();
    std::fs::write(folder.path().join("t.csv"), format!("x,class\n{rows}")).unwrap();
    let request = request_for(&folder.path().join("t.csv"), Some("class"), 100);
    let (_, data) = request.read(&Options::default(), Chosen::default()).unwrap();
    let [train, validation, test] =
        [Part::Train, Part::Validation, Part::Test].map(|part| data.class_counts(&[part]));
    assert!(
        validation[0].abs_diff(validation[1]) <= 1 && train[2] >= 3 && test[2] >= 1,
        "{train:?} {validation:?}"
    );
    let rows =
        |data: &Dataset| Vec::from_iter((0..data.parts[1].len()).map(|at| data.parts[1].input(at).to_vec()));
    let mut seen = rows(&data);
    for fold in data.folds.iter().map(|fold| data.fold(fold.clone())) {
        assert_eq!(
            fold.class_counts(&[Part::Train, Part::Validation]),
            data.class_counts(&[Part::Train, Part::Validation])
        );
        seen.extend(rows(&fold));
    }
    seen.sort_unstable();
    seen.dedup();
    assert_eq!(seen.len(), 10 * data.parts[1].len());
    for (index, origin) in data.origins.iter().enumerate() {
        assert_eq!(
            origin.cells().1,
            (data.test_row(index)[0].parse::<f32>().unwrap() as usize + 1).to_string()
        );
    }
}

#[test]
fn the_final_run_repeats_the_winners_trial_also_across_a_stop() {
    let data = testing::data(&testing::scene(&["data.size=7"]));
    with_runner(data, 600, |runner, sampler| {
        let mut candidate = sampler.usual(1e10);
        candidate.recipe.passes = 0.5;
        let trial = runner.run(&candidate, AMPLE).unwrap();
        let winner = Entrant { candidate, trials: vec![trial], has_passed_heat: true };
        let (epochs, signal) = (AtomicUsize::new(0), &runner.options.stop.0);
        let tick =
            || signal.store(usize::from(epochs.fetch_add(1, Ordering::Relaxed) == 5), Ordering::Relaxed);
        let (scene, data, validator) =
            (runner.scene.clone(), runner.data.clone(), Validator::new(&runner.data, None));
        let (runner, clock) = (
            TrialRunner { scene, data, validator, tick: &tick, ..*runner },
            TimeBudget::new(Instant::now(), 1e6),
        );
        let setup = RaceSetup { runner: &runner, sampler, clock: &clock, span: 1e6, threads: 2 };
        let train = |run: FinalRun, out: &Path| {
            let mut growth = run.open(&setup, out, "hash").unwrap();
            let mut summary = Summary::new(RunKind::Fit, growth.simulation.scene(), growth.simulation.task());
            let was_resumed = growth.seconds() > 0.0;
            run.train(&mut growth, &setup, 1e10, &mut summary).map(|metrics| (metrics.loss, was_resumed))
        };
        let ([first, second], loss) =
            ([(); 2].map(|()| tempfile::tempdir().unwrap()), winner.trials[0].metrics.loss);
        assert!(matches!(
            train(FinalRun::of(&winner, &setup).unwrap(), first.path()),
            Err(crate::Error::Interrupted)
        ));
        signal.store(0, Ordering::Relaxed);
        assert_eq!(train(FinalRun::of(&winner, &setup).unwrap(), first.path()).unwrap(), (loss, true));
        assert_eq!(train(FinalRun::again(&winner, &setup).unwrap(), second.path()).unwrap(), (loss, false));
    });
}

#[test]
fn the_final_run_leaves_time_to_repeat_the_trial_and_none_is_repeated_without_it() {
    let data = testing::data(&testing::scene(&["data.size=7"]));
    with_runner(data, 600, |runner, sampler| {
        let mut candidate = sampler.usual(1e10);
        candidate.recipe.passes = 0.5;
        let trial = trial::Trial { seconds: 1e6, ..runner.run(&candidate, AMPLE).unwrap() };
        let worse = validation::ValidationMetrics { loss: 2.0, ..trial.metrics };
        let winner = Entrant { candidate, trials: vec![trial], has_passed_heat: true };
        let clock = TimeBudget::new(Instant::now(), 1.1e6);
        let setup = RaceSetup { runner, sampler, clock: &clock, span: 1e6, threads: 2 };
        let (run, out) = (FinalRun::of(&winner, &setup).unwrap(), tempfile::tempdir().unwrap());
        let mut growth = run.open(&setup, out.path(), "hash").unwrap();
        let mut summary = Summary::new(RunKind::Fit, growth.simulation.scene(), growth.simulation.task());
        run.train(&mut growth, &setup, 1e10, &mut summary).unwrap();
        // The repeat would need all the time, so this run gets the least.
        assert!(
            crate::run::episode_checkpoint::listed_epochs(&growth.simulation)
                .iter()
                .all(|&batches| batches == 1)
        );
        assert!(winner.trials[0].batches.iter().any(|&batches| batches > 1));
        let within = |seconds| TimeBudget::new(Instant::now(), seconds);
        let is_replaced = |metrics, seconds| FinalRun::is_replaced(&winner, metrics, &within(seconds));
        assert!(
            is_replaced(worse, 1.1e6)
                && !is_replaced(worse, 0.9e6)
                && !is_replaced(winner.trials[0].metrics, 1.1e6)
        );
        assert_eq!(
            [0.9e6, 2e6, 3e6].map(|seconds| FinalRun::is_needless(&winner, &within(seconds))),
            [false, true, false]
        );
    });
}

#[test]
fn logits_that_are_not_finite_are_never_a_right_answer() {
    let data = dataset(Shape::vector(1), Form::Features, (2, 4), |_| vec![0; 4]);
    let validator = Validator::new(&data, None);
    let metrics =
        validator.metrics(&validator.probabilities(vec![f32::NAN, 0.0, f32::INFINITY, 0.0]), &[0, 0]);
    assert_eq!((metrics.accuracy, metrics.loss), (0.0, 2.0));
}

#[test]
fn auto_tries_a_pretrained_network_only_on_few_images_that_are_large_enough() {
    let suits = |side, examples, minutes: f64, cap| {
        let compute_budget = compute_budget::ComputeBudget::nominal(60.0 * minutes, 2, examples);
        let caps = Caps { parameters: Some(cap), ..Caps::default() };
        start::Images { side, classes: 10, compute_budget, caps }.suit(start::usual_backbone())
    };
    assert!(suits(300, 500, 3.0, 20_000) && suits(32, 1_000, 3.0, 100_000));
    // The manual's figure for the defaults.
    assert!(suits(300, 5_500, 5.0, 100_000) && !suits(300, 7_500, 5.0, 100_000));
    // Digits, all of CIFAR-10, and a cap that holds no two blocks.
    assert!(
        !suits(28, 500, 3.0, 100_000) && !suits(32, 50_000, 10.0, 20_000) && !suits(300, 500, 3.0, 2_000)
    );
}

#[test]
fn a_pretrained_start_is_given_up_only_for_a_clear_lead_in_a_fair_trial_or_for_lack_of_time() {
    let trial = |loss, batches, seconds| trial::Trial {
        slice: 10.0,
        seconds,
        training_seconds: seconds,
        passes: 1.0,
        is_cut: true,
        metrics: validation::ValidationMetrics { loss, error: 0.05, accuracy: 50.0 },
        batches: vec![batches; 16],
        mirror: None,
        size: None,
    };
    let cases = [(0.6, 20, 10.0), (0.45, 20, 10.0), (0.6, 2, 10.0), (0.3, 1, 40.0)];
    let is_beaten = |(loss, batches, seconds)| {
        opening::objection(&trial(loss, batches, seconds), &trial(0.4, 99, 10.0)).is_some()
    };
    assert_eq!(cases.map(is_beaten), [true, false, false, true]);
}

#[test]
fn on_few_images_the_candidates_come_near_the_cap() {
    let shape = Shape { height: 48, width: 48, channels: 3 };
    with_runner(
        dataset(shape, Form::Pixels, (5, 450), |_| vec![0; shape.len()]),
        100_000,
        |runner, sampler| {
            let size = |number| {
                fresh(sampler.draw(number, 1e10, None)).graph(&runner.data.outline()).unwrap().parameters()
            };
            let near = (0..40).filter(|&number| size(number) > 45_000).count();
            assert!(near >= 32, "{near}");
        },
    );
}
