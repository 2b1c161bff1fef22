//! The preset hosts, as lists of layers. Their names for tensors are part of every export.

use esper_network::{Entry, Width};

const PLACE: Entry = Entry::UnnamedSlot { before_pool: false };

fn named(scope: &str, name: &str, entry: Entry) -> Entry {
    Entry::Named(format!("{scope}.{name}"), Box::new(entry))
}

fn linear(scope: &str, name: &str, channels: usize) -> Entry {
    named(scope, name, Entry::Linear(Width::Exactly(channels)))
}

/// A convolution and its BatchNorm, whose names end in `suffix`.
fn normalised_conv(scope: &str, suffix: &str, channels: usize, kernel: usize, stride: usize) -> [Entry; 2] {
    let conv = Entry::Conv {
        channels: Width::Exactly(channels),
        kernel,
        stride,
        padding: None,
        groups: 1,
        bias: false,
    };
    [named(scope, &format!("conv{suffix}"), conv), named(scope, &format!("norm{suffix}"), Entry::BatchNorm)]
}

fn with_head(mut layers: Vec<Entry>, last: impl IntoIterator<Item = Entry>) -> Vec<Entry> {
    layers.extend(last);
    layers.push(named("head", "linear", Entry::Linear(Width::Classes)));
    layers
}

pub(super) fn cnn(widths: &[usize], kernel: usize) -> Vec<Entry> {
    let mut layers = Vec::new();
    for (block, &width) in widths.iter().enumerate() {
        layers.extend(normalised_conv(&format!("block{block}"), "", width, kernel, 1));
        let pool = Entry::MaxPool { kernel: 2, stride: None, padding: 0, ceil: true };
        layers.extend([Entry::Relu, Entry::UnnamedSlot { before_pool: true }, pool, PLACE]);
    }
    with_head(layers, [Entry::Mean])
}

pub(super) fn transformer(dim: usize, blocks: usize, heads: usize, context: usize) -> Vec<Entry> {
    let mut layers = vec![Entry::Embedding { channels: dim, context }];
    for block in 0..blocks {
        let scope = &format!("block{block}");
        let attention = Entry::Named(scope.clone(), Box::new(Entry::Attention(heads)));
        let attention = vec![named(scope, "norm1", Entry::LayerNorm), attention];
        let mlp = vec![
            named(scope, "norm2", Entry::LayerNorm),
            linear(scope, "fc1", 4 * dim),
            Entry::Gelu,
            linear(scope, "fc2", dim),
        ];
        layers.extend([attention, mlp].map(|layers| Entry::Residual { layers, shortcut: Vec::new() }));
        layers.push(PLACE);
    }
    with_head(layers, [named("head", "norm", Entry::LayerNorm)])
}

/// A shortcut that changes shape is a 1x1 convolution with BatchNorm.
pub(super) fn resnet(widths: &[usize], blocks: usize) -> Vec<Entry> {
    let mut layers = Vec::from(normalised_conv("stem", "", widths.first().copied().unwrap_or(1), 3, 1));
    layers.push(Entry::Relu);
    for (stage, &width) in widths.iter().enumerate() {
        for block in 0..blocks {
            let scope = &format!("stage{stage}.block{block}");
            let stride = if stage > 0 && block == 0 { 2 } else { 1 };
            let first = normalised_conv(scope, "1", width, 3, stride);
            let branch = [&first[..], &[Entry::Relu], &normalised_conv(scope, "2", width, 3, 1)].concat();
            let shortcut = if stride > 1 {
                normalised_conv(scope, "_shortcut", width, 1, stride).into()
            } else {
                Vec::new()
            };
            layers.extend([Entry::Residual { layers: branch, shortcut }, Entry::Relu]);
        }
        layers.push(PLACE);
    }
    with_head(layers, [Entry::Mean])
}

pub(super) fn mlp(widths: &[usize]) -> Vec<Entry> {
    let block = |(block, &width): (usize, &usize)| {
        [linear(&format!("block{block}"), "linear", width), Entry::Relu, PLACE]
    };
    with_head(vec![Entry::Flatten], widths.iter().enumerate().flat_map(block))
}
