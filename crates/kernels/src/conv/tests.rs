use esper_base::random::{Key, Purpose};
use esper_base::testing::assert_close;
use esper_base::threads::with_threads;
use fearless_simd::{Level, dispatch};
use rand::RngExt;

use super::*;
use crate::vector::LANES;
use crate::{Cpu, squared_norm};

/// A layer, with an input and a gradient for its output.
pub struct Case {
    geometry: Geometry,
    pub weights: Vec<f32>,
    pub x: Activations,
    pub dy: Activations,
}

/// As [examples, height, width, channels].
pub fn by_example(values: &Activations) -> Vec<f32> {
    let of = |example: usize| values.block(example / LANES).iter().map(move |lanes| lanes.0[example % LANES]);
    (0..values.examples).flat_map(of).collect()
}

impl Case {
    pub fn new(
        [height, width, channels]: [usize; 3],
        outputs: usize,
        window: Window,
        examples: usize,
    ) -> Self {
        let input = Shape { height, width, channels };
        let geometry = Geometry { input, output: window.over(input).unwrap().with_channels(outputs), window };
        let mut stream = Key::of_run(1).stream(Purpose::Batches);
        let [x, dy] = [input, geometry.output].map(|shape| {
            let mut values = Activations::scratch(shape, examples).zeroed();
            for (block, values) in values.blocks_mut().enumerate() {
                let occupied =
                    values.iter_mut().flat_map(|lanes| lanes.0.iter_mut().take(examples - block * LANES));
                occupied.for_each(|value| *value = stream.random_range(-1.0..1.0));
            }
            values
        });
        let weights = (0..outputs * geometry.depth()).map(|_| stream.random_range(-1.0..1.0)).collect();
        Self { geometry, weights, x, dy }
    }

    fn methods(&self) -> impl Iterator<Item = Method> {
        let window = self.geometry.window;
        let by_tiles = ((window.kernel, window.stride) == ([3; 2], [1; 2]))
            .then_some([Method::Winograd, Method::NarrowWinograd]);
        [Method::Direct, Method::Im2col].into_iter().chain(by_tiles.into_iter().flatten())
    }

    /// The output, and the gradients of the input and of the weights.
    fn ours(&self, method: Method, cpu: Cpu) -> [Vec<f32>; 3] {
        self.of_layer(&Convolution::by(method, cpu.unit(), self.geometry, &self.weights))
    }

    fn of_layer(&self, layer: &Convolution) -> [Vec<f32>; 3] {
        let mut gradient = self.weights.clone();
        dispatch!(Level::new(), cpu => layer.weight_gradient(cpu, &self.x, &self.dy, &mut gradient));
        [by_example(&layer.forward(&self.x)), by_example(&layer.input_gradient(&self.dy)), gradient]
    }

    /// The same by the definition, in float64.
    fn exact(&self) -> [Vec<f32>; 3] {
        let Geometry { input, output, window: Window { kernel, stride, before, .. } } = self.geometry;
        let (x, dy) = (by_example(&self.x), by_example(&self.dy));
        let [mut y, mut dx, mut dw] = [&dy, &x, &self.weights].map(|like| vec![0.0; like.len()]);
        for (pixel, tap) in (0..dy.len() / output.channels)
            .flat_map(|pixel| (0..kernel[0] * kernel[1]).map(move |tap| (pixel, tap)))
        {
            let (example, at) = (pixel / output.pixels(), pixel % output.pixels());
            let row = (at / output.width * stride[0] + tap / kernel[1]).wrapping_sub(before[0]);
            let column = (at % output.width * stride[1] + tap % kernel[1]).wrapping_sub(before[1]);
            if row >= input.height || column >= input.width {
                continue;
            }
            let first = example * input.len() + (row * input.width + column) * input.channels;
            for filter in 0..output.channels {
                for channel in 0..input.channels {
                    let (from, to) = (first + channel, pixel * output.channels + filter);
                    let weight = (filter * input.channels + channel) * kernel[0] * kernel[1] + tap;
                    y[to] += f64::from(x[from]) * f64::from(self.weights[weight]);
                    dx[from] += f64::from(dy[to]) * f64::from(self.weights[weight]);
                    dw[weight] += f64::from(dy[to]) * f64::from(x[from]);
                }
            }
        }
        [y, dx, dw].map(|sums| sums.into_iter().map(|sum| sum as f32).collect())
    }
}

fn cases() -> [Case; 12] {
    let lopsided = Window { kernel: [2, 3], stride: [1, 2], before: [1, 0], after: [0, 2] };
    [
        Case::new([7, 9, 9], 11, Window::same(3), 19),
        Case::new([34, 30, 3], 9, Window::same(3), 20),
        // Its tiles are more than the cache holds.
        Case::new([9, 6, 70], 83, Window::same(3), 50),
        Case::new([13, 18, 17], 16, Window::square(3, 1, 0), 64),
        Case::new([1, 2, 33], 8, Window { before: [2, 0], after: [1, 2], ..Window::same(3) }, 5),
        Case::new([9, 8, 5], 19, Window::square(5, 2, 2), 35),
        Case::new([5, 7, 18], 9, lopsided, 16),
        Case::new([6, 6, 16], 32, Window::square(1, 2, 0), 17),
        Case::new([1, 1, 100], 77, Window::same(1), 300),
        Case::new([1, 11, 48], 10, Window::same(1), 7),
        // Small maps, in a pair of blocks and one more.
        Case::new([3, 4, 6], 9, Window::same(3), 40),
        Case::new([4, 5, 7], 10, lopsided, 33),
    ]
}

#[test]
fn every_method_matches_the_definition_and_gives_the_same_bits_on_any_unit_and_threads() {
    for case in &cases() {
        let expected = case.exact();
        for method in case.methods() {
            let settings = Cpu::available().flat_map(|cpu| [1, 3].map(|threads| (cpu, threads)));
            let results: Vec<_> = settings
                .map(|(cpu, threads)| with_threads(threads, || Ok(case.ours(method, cpu))).unwrap())
                .collect();
            for result in &results {
                assert!(*result == results[0], "{method:?} on {:?}", case.geometry);
                result
                    .iter()
                    .zip(&expected)
                    .for_each(|(ours, theirs)| assert_close(ours, theirs, 1e-5, (method, case.geometry)));
            }
        }
    }
}

/// Each part's error, as a share of its norm. It must be the same on any threads.
fn rounding_errors(case: &Case, ours: impl Fn() -> [Vec<f32>; 3] + Sync) -> [f64; 3] {
    let [alone, spread] = [1, 3].map(|threads| with_threads(threads, || Ok(ours())).unwrap());
    assert!(alone == spread, "{:?}", case.geometry);
    let expected = case.exact();
    [0, 1, 2].map(|part| {
        let differences: Vec<f32> =
            alone[part].iter().zip(&expected[part]).map(|(ours, theirs)| ours - theirs).collect();
        f64::from(squared_norm(&differences) / squared_norm(&expected[part])).sqrt()
    })
}

/// The most that eight bits round by.
const ROUNDING: f64 = 1.0 / 256.0;

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "it needs a CPU with bfloat16 instructions"]
fn vectors_of_bfloat16_cost_only_their_rounding_needs_avx512_bf16() {
    let cpu = Cpu::bfloat16().find(|cpu| matches!(cpu, Cpu::Bfloat16(..))).unwrap();
    for case in &cases() {
        for method in case.methods() {
            let errors = rounding_errors(case, || case.ours(method, cpu));
            // Winograd's transforms magnify it.
            let bound = if method == Method::Winograd { 4.0 * ROUNDING } else { ROUNDING };
            assert!(
                errors.iter().all(|&error| error < bound),
                "{method:?} on {:?}: {errors:?}",
                case.geometry
            );
            // It is faster in float32 than the others are in bfloat16.
            let rounds = method != Method::NarrowWinograd;
            assert_eq!([errors[0] > 1e-4, errors[1] > 1e-4], [rounds; 2], "{method:?}");
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "it needs a CPU with AMX"]
fn the_matrix_unit_costs_only_its_rounding_and_leaves_thin_layers_in_float32_needs_amx_bf16() {
    let cpu = Cpu::bfloat16().find(|cpu| matches!(cpu, Cpu::Matrices(..))).unwrap();
    let strided = Case::new([9, 7, 40], 35, Window::square(3, 2, 1), 35);
    for case in cases().iter().chain([&strided]) {
        let errors = rounding_errors(case, || {
            case.of_layer(&Convolution::new(cpu.unit(), case.geometry, &case.weights))
        });
        let range = if amx::suits(case.geometry) { 1e-4..ROUNDING } else { 0.0..1e-5 };
        assert!(errors.iter().all(|error| range.contains(error)), "{:?}: {errors:?}", case.geometry);
    }
}

#[test]
fn a_layers_shape_chooses_its_method() {
    let method = |input, outputs, window| Method::for_layer(Case::new(input, outputs, window, 1).geometry);
    assert_eq!(method([28, 28, 1], 8, Window::same(3)), Method::Direct);
    assert_eq!(method([16, 16, 8], 16, Window::same(3)), Method::NarrowWinograd);
    assert_eq!(method([1, 1, 512], 2, Window::same(1)), Method::Direct);
    assert_eq!(method([8, 8, 64], 64, Window::same(3)), Method::Winograd);
    assert_eq!(method([16, 16, 32], 64, Window::square(3, 2, 1)), Method::Im2col);
    assert_eq!(method([1, 1, 100], 256, Window::same(1)), Method::Im2col);
}

#[test]
fn products_are_counted_with_their_padding_and_winograds_saving() {
    let count = |input, outputs, window| products(Case::new(input, outputs, window, 1).geometry);
    // A quarter of the 8 x 8 x 9 x 64 x 64 that define it.
    assert_eq!(count([8, 8, 64], 64, Window::same(3)), [589_824; 3]);
    assert_eq!(count([1, 1, 100], 77, Window::same(1)), [80 * 100, 77 * 104, 80 * 112]);
    assert_eq!(count([2, 2, 1], 2, Window::same(3)), [32, 32, 48]);
}
