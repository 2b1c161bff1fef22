use esper_base::testing::assert_close;
use esper_base::threads::with_threads;
use fearless_simd::{Level, dispatch};

use super::*;
use crate::Cpu;
use crate::conv::tests::{Case, by_example};

#[test]
fn tiles_give_what_single_taps_do_and_the_same_bits_on_any_unit_and_threads() {
    let windows =
        [(3, 1), (3, 2), (5, 1), (5, 2)].map(|(kernel, stride)| Window::square(kernel, stride, kernel / 2));
    let on_images = windows
        .into_iter()
        .flat_map(|window| [[1, 1, 3], [7, 10, 5], [16, 13, 40]].map(|sizes| (window, sizes)));
    let on_rows = [(1, 1, 0), (3, 1, 1), (4, 3, 0), (9, 1, 4), (11, 2, 10)].into_iter().flat_map(
        |(kernel, stride, padding)| {
            [[1, 4, 3], [1, 61, 5], [1, 256, 24]]
                .map(|sizes| (Window::square(kernel, stride, padding).along_row(), sizes))
        },
    );
    for (window, sizes) in on_images.chain(on_rows) {
        let Case { x, dy, weights, .. } = Case::new(sizes, sizes[2], window, 35);
        let weights = &weights[..sizes[2] * window.area()];
        let run = |unit: Option<_>| {
            let mut gradient = weights.to_vec();
            let [y, dx] = dispatch!(Level::new(), cpu => match unit.map(|unit| Instructions { cpu, unit }) {
                Some(on) => [forward(on, &x, weights, window, dy.shape), backward(on, &x, &dy, weights, window, &mut gradient)],
                None => [
                    any_window::forward(cpu, &x, weights, window, dy.shape),
                    any_window::backward(cpu, &x, &dy, weights, window, &mut gradient),
                ],
            });
            [by_example(&y), by_example(&dx), gradient]
        };
        let settings = Cpu::available()
            .chain(Cpu::bfloat16())
            .flat_map(|cpu| [1, 3].map(|threads| (cpu.unit(), threads)));
        let results: Vec<_> =
            settings.map(|(unit, threads)| with_threads(threads, || Ok(run(Some(unit)))).unwrap()).collect();
        for result in &results {
            assert!(*result == results[0], "{window:?} on {sizes:?}");
            result
                .iter()
                .zip(run(None))
                .for_each(|(ours, theirs)| assert_close(ours, &theirs, 1e-5, (window, sizes)));
        }
    }
}
