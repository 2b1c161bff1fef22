//! Random valid graphs, and data for them.

use esper_base::Shape;
use esper_base::random::Stream;
use esper_data::{Dataset, Examples, Form};
use esper_kernels::Window;
use esper_network::{Draft, DraftNode, INPUT, Layer, ValueId};
use rand::RngExt;
use rand::seq::IndexedRandom;

/// Leaves spare lanes in the last vector.
pub const BATCH: usize = 19;

pub fn dataset(form: Form, shape: Shape, stream: &mut Stream) -> Dataset {
    let classes = if form == Form::Tokens { 256 } else { stream.random_range(2..6) };
    let parts = [BATCH, 21, 1].map(|count| {
        let labels = (0..count).map(|_| stream.random_range(0..classes)).collect();
        let values = 0..count * shape.len();
        match form.has_floats() {
            true => Examples::of_floats(values.map(|_| stream.random_range(-1.0..2.0)), labels),
            false => Examples { inputs: values.map(|_| stream.random()).collect(), labels },
        }
    });
    let [mean, deviation] =
        [0.4, 0.3].map(|base| (0..shape.channels).map(|channel| base + 0.1 * channel as f32).collect());
    let classes = (0..classes).map(|class| class.to_string()).collect();
    Dataset {
        shape,
        classes,
        form,
        parts,
        mean,
        deviation,
        columns: esper_data::Column::of_array(if form == Form::Features { shape.channels } else { 0 }),
        ..Dataset::default()
    }
}

fn window(stream: &mut Stream) -> Window {
    let kernel = [(); 2].map(|()| stream.random_range(1..5));
    let [before, after] = [(); 2].map(|()| kernel.map(|side| stream.random_range(0..side)));
    match stream.random_range(0..4) {
        0 => Window::same(1),
        1 => Window::same(3),
        _ => Window { kernel, stride: [(); 2].map(|()| stream.random_range(1..4)), before, after },
    }
}

pub const KINDS: usize = 26;

/// A layer of kind number `kind`, which may not fit an input of this `shape`.
pub fn layer(kind: usize, shape: Shape, stream: &mut Stream) -> Layer {
    let divisors: Vec<usize> =
        (1..=shape.channels).filter(|&groups| shape.channels.is_multiple_of(groups)).collect();
    let (groups, epsilon) = (*divisors.choose(stream).unwrap(), *[1e-5, 1e-2].choose(stream).unwrap());
    // The variance of so few values can all but vanish, and then rounding decides the result.
    let epsilon_over = |values: usize| if values < 4 { 0.1 } else { epsilon };
    let count = *[1, shape.channels, shape.len()].choose(stream).unwrap();
    let numbers = |stream: &mut Stream| (0..count).map(|_| stream.random_range(-1.5..1.5)).collect();
    let layer = match kind {
        0 => Layer::Conv {
            channels: stream.random_range(1..14),
            window: window(stream),
            groups: 1,
            bias: stream.random(),
        },
        1 => Layer::Conv {
            channels: groups * stream.random_range(1..3),
            window: window(stream),
            groups,
            bias: stream.random(),
        },
        2 => Layer::BatchNorm { epsilon },
        3 => Layer::GroupNorm { groups, epsilon: epsilon_over(shape.len() / groups) },
        4 => Layer::LayerNorm { epsilon: epsilon_over(shape.channels) },
        5 => Layer::Relu,
        6 => Layer::LeakyRelu { slope: 0.2 },
        7 => Layer::Clip { low: -0.3, high: 0.6 },
        8 => Layer::Gelu,
        9 => Layer::Sigmoid,
        10 => Layer::Tanh,
        11 if stream.random() => {
            Layer::MaxPool { window: Window::square(2, 2, 0).rounded_up(shape).unwrap() }
        }
        11 => Layer::MaxPool { window: window(stream) },
        12 => Layer::AvgPool { window: window(stream), count_padding: stream.random() },
        13 => Layer::Mean,
        14 => Layer::Flatten,
        15 => Layer::Add,
        16 => Layer::Sub,
        17 => Layer::Mul,
        18 => Layer::Rescale { scale: numbers(stream), offset: numbers(stream) },
        19 => Layer::TanhScale,
        20 => Layer::Dropout { rate: 0.3 },
        21 => {
            Layer::Attend { heads: stream.random_range(1..3), window: stream.random_range(1..=shape.width) }
        }
        22 => {
            let Window { before, after, .. } = window(stream);
            Layer::Pad { before, after }
        }
        23 => Layer::Concat,
        24 => {
            let alphas: Vec<f32> =
                (0..shape.channels / groups).map(|_| stream.random_range(0.2..1.0)).collect();
            match stream.random() {
                true => Layer::FadedNorm {
                    groups: Some(groups),
                    epsilon: epsilon_over(shape.len() / groups),
                    alphas: alphas.repeat(groups),
                },
                false => Layer::FadedNorm {
                    groups: None,
                    epsilon: epsilon_over(shape.channels),
                    alphas: alphas.repeat(groups),
                },
            }
        }
        _ => Layer::Slot { index: 0 },
    };
    // A new kind of layer stops this from compiling until it is drawn above. An embedding starts every graph of tokens.
    match layer {
        Layer::Conv { .. } | Layer::BatchNorm { .. } | Layer::GroupNorm { .. } | Layer::LayerNorm { .. } => {
            layer
        }
        Layer::Relu
        | Layer::LeakyRelu { .. }
        | Layer::Clip { .. }
        | Layer::Gelu
        | Layer::Sigmoid
        | Layer::Tanh => layer,
        Layer::MaxPool { .. }
        | Layer::AvgPool { .. }
        | Layer::Pad { .. }
        | Layer::Mean
        | Layer::Flatten
        | Layer::Add
        | Layer::Sub
        | Layer::Mul => layer,
        Layer::Rescale { .. }
        | Layer::TanhScale
        | Layer::Dropout { .. }
        | Layer::Embed { .. }
        | Layer::Attend { .. }
        | Layer::Slot { .. } => layer,
        Layer::Concat | Layer::FadedNorm { .. } => layer,
    }
}

/// Adds `layer` on `x`, if it fits. One of two inputs takes any earlier value that fits as its second.
pub fn add(draft: &mut Draft, x: ValueId, layer: Layer, stream: &mut Stream) -> Option<ValueId> {
    let name = format!("layer{}", draft.nodes().len());
    match layer {
        Layer::Slot { .. } => draft.place(x, None, false).ok(),
        Layer::Add | Layer::Sub | Layer::Mul | Layer::Concat => {
            let first = usize::from(matches!(
                draft.nodes().first(),
                Some(DraftNode { layer: Layer::Embed { .. }, .. })
            ));
            (first < x).then(|| {
                (0..4).find_map(|_| draft.join(x, layer.clone(), stream.random_range(first..x)).ok())
            })?
        }
        _ => draft.named(&name, x, layer).ok(),
    }
}

/// Ends a draft in a logit for each class.
pub fn with_head(mut draft: Draft, mut x: ValueId, data: &Dataset) -> Draft {
    if data.form != Form::Tokens {
        x = draft.then(x, Layer::Flatten).unwrap();
    }
    draft.named("head", x, Layer::linear(data.classes.len(), true)).unwrap();
    draft
}

/// How many times over a draft's last value multiplies what it came from. Past a few dozen, float32 overflows.
fn degree(draft: &Draft) -> usize {
    let mut degrees = vec![1];
    for DraftNode { layer, inputs, .. } in draft.nodes() {
        let read = inputs.iter().map(|&input| degrees[input]);
        degrees.push(if matches!(layer, Layer::Mul) { read.sum() } else { read.max().unwrap() });
    }
    degrees[degrees.len() - 1]
}

/// A graph of up to about 20 layers with branches, and its data.
pub fn graph(stream: &mut Stream) -> (Draft, Dataset) {
    let form =
        *[Form::Pixels, Form::Pixels, Form::FloatPixels, Form::FloatPixels, Form::Features, Form::Tokens]
            .choose(stream)
            .unwrap();
    graph_of(form, stream)
}

fn along_time(mut layer: Layer) -> Layer {
    match &mut layer {
        Layer::Conv { window, .. } | Layer::MaxPool { window } | Layer::AvgPool { window, .. } => {
            *window = window.along_row()
        }
        Layer::Pad { before, after } => (before[0], after[0]) = (0, 0),
        _ => {}
    }
    layer
}

pub fn graph_of(form: Form, stream: &mut Stream) -> (Draft, Dataset) {
    let [height, width, channels] = [1..12, 2..12, 1..5].map(|range| stream.random_range(range));
    let shape = match form {
        Form::Features => Shape::vector(width),
        Form::Tokens => Shape { height: 1, width, channels: 1 },
        Form::Series => Shape { height: 1, width: height * width, channels },
        Form::Pixels | Form::FloatPixels => Shape { height, width, channels },
    };
    let (data, mut draft, mut x) = (dataset(form, shape, stream), Draft::new(shape), INPUT);
    if form == Form::Tokens {
        x = draft.named("embedding", x, Layer::Embed { vocabulary: 256, channels: 6 * channels }).unwrap();
    }
    let fits = |draft: &Draft, x: ValueId| {
        draft.shape(x).len() <= 2_000
            && degree(draft) <= 32
            && (form != Form::Tokens || draft.shape(x).sides() == shape.sides())
    };
    for _ in 0..stream.random_range(2..14) {
        // Runs that back ends fuse, a branch with its join, and single layers.
        let kinds = match stream.random_range(0..10) {
            0 => vec![0, 2, 5, 11],
            1 => vec![*[2, 3].choose(stream).unwrap(), 5],
            2 => vec![*[0, 1].choose(stream).unwrap()],
            3 => vec![stream.random_range(2..11), KINDS - 1, stream.random_range(15..18)],
            _ => vec![stream.random_range(0..KINDS)],
        };
        let (start, mut longer, mut y) = (x, draft.clone(), x);
        for kind in kinds.into_iter().filter(|&kind| kind != 21 || form == Form::Tokens) {
            let layer = layer(kind, longer.shape(y), stream);
            let layer = if form == Form::Series { along_time(layer) } else { layer };
            y = add(&mut longer, y, layer, stream).unwrap_or(y);
        }
        // What has shrunk to a single pixel or channel can scale what it came from.
        if y != start && stream.random_bool(0.3) {
            y = longer.join(start, Layer::Mul, y).unwrap_or(y);
        }
        if fits(&longer, y) {
            (draft, x) = (longer, y);
        }
    }
    (with_head(draft, x, &data), data)
}
