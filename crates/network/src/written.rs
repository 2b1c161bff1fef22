//! A scene's list of layers as a graph.

use std::collections::BTreeMap;

use esper_data::{Form, Outline};
use esper_kernels::Window;

use crate::{Draft, Entry, INPUT, Layer, NORM_EPSILON, ValueId, Width};

type Result<T> = std::result::Result<T, String>;

/// A host, whatever it gives.
pub fn written_layers(entries: &[Entry], data: &Outline) -> Result<Draft> {
    let mut draft = Draft::new(data.shape);
    Writer { draft: &mut draft, data, slot_width: None, counts: BTreeMap::new() }.list(entries, INPUT)?;
    Ok(draft)
}

/// A host, which must give a logit for each class.
pub fn written_host(entries: &[Entry], data: &Outline) -> Result<Draft> {
    let draft = written_layers(entries, data)?;
    let (found, wanted) = (draft.shape(draft.nodes().len()), data.logits());
    if found != wanted {
        let remedy = if found.sides() == wanted.sides() { "" } else { "Mean or Flatten, and then " };
        return Err(format!(
            "the last layer gives {found}, and the data needs {wanted}; end with {remedy}Linear(\"classes\")"
        ));
    }
    Ok(draft)
}

/// Adds a blueprint's `f(x)`, which must keep the shape of the draft's input.
pub(crate) fn written_blueprint(draft: &mut Draft, entries: &[Entry], data: &Outline) -> Result<ValueId> {
    let wanted = draft.shape(INPUT);
    let output = Writer { draft, data, slot_width: Some(wanted.channels), counts: BTreeMap::new() }
        .list(entries, INPUT)?;
    if draft.shape(output) != wanted {
        return Err(format!(
            "it turns {wanted} into {}; it must keep the shape, so use no stride and end at a width of \"1x\"",
            draft.shape(output)
        ));
    }
    if !draft.nodes().iter().any(|node| !node.name.is_empty()) {
        return Err("it has no parameter to learn".to_owned());
    }
    Ok(output)
}

struct Writer<'a> {
    draft: &'a mut Draft,
    data: &'a Outline,
    /// `None` in a host.
    slot_width: Option<usize>,
    /// How many layers have had each kind of name.
    counts: BTreeMap<&'static str, usize>,
}

impl Writer<'_> {
    fn list(&mut self, entries: &[Entry], input: ValueId) -> Result<ValueId> {
        let mut written = 0;
        entries.iter().try_fold(input, |x, entry| {
            written += usize::from(!matches!(entry, Entry::UnnamedSlot { .. }));
            self.entry(entry, None, x).map_err(|cause| format!("item {written}, {cause}"))
        })
    }

    fn width(&self, width: Width, x: ValueId) -> usize {
        match width {
            Width::Exactly(channels) => channels,
            Width::Times(factor) => {
                ((factor * self.slot_width.unwrap_or(self.draft.shape(x).channels) as f64).round() as usize)
                    .max(1)
            }
            Width::Classes => self.data.classes,
        }
    }

    /// The `given` name, or else the next of this `kind`.
    fn name(&mut self, given: Option<&str>, kind: &'static str) -> String {
        let count = self.counts.entry(kind).or_default();
        *count += 1;
        given.map_or_else(|| format!("{kind}{count}"), str::to_owned)
    }

    fn entry(&mut self, entry: &Entry, name: Option<&str>, x: ValueId) -> Result<ValueId> {
        let (input, has_tokens) = (self.draft.shape(x), self.data.form == Form::Tokens);
        let conv =
            |channels, window, groups, bias| (Some("conv"), Layer::Conv { channels, window, groups, bias });
        let (epsilon, form) = (NORM_EPSILON, self.data.form);
        let window = |kernel, stride, padding| window_for(form, Window::square(kernel, stride, padding));
        let (kind, layer) = match *entry {
            Entry::Conv { channels, kernel, stride, padding, groups, bias } => conv(
                self.width(channels, x),
                window(kernel, stride, padding.unwrap_or(kernel / 2)),
                groups,
                bias,
            ),
            Entry::Depthwise { kernel, stride, bias } => {
                conv(input.channels, window(kernel, stride, kernel / 2), input.channels, bias)
            }
            Entry::Linear(channels) => (Some("linear"), Layer::linear(self.width(channels, x), true)),
            Entry::BatchNorm => (Some("norm"), Layer::BatchNorm { epsilon }),
            Entry::GroupNorm(groups) => (Some("norm"), Layer::GroupNorm { groups, epsilon }),
            Entry::LayerNorm => (Some("norm"), Layer::LayerNorm { epsilon }),
            Entry::Relu => (None, Layer::Relu),
            Entry::LeakyRelu(slope) => (None, Layer::LeakyRelu { slope: slope as f32 }),
            Entry::Relu6 => (None, Layer::Clip { low: 0.0, high: 6.0 }),
            Entry::Gelu => (None, Layer::Gelu),
            Entry::Silu => {
                return self
                    .draft
                    .then(x, Layer::Sigmoid)
                    .and_then(|gate| self.draft.join(x, Layer::Mul, gate));
            }
            Entry::HardSwish => return self.draft.hard_swish(x),
            Entry::Sigmoid => (None, Layer::Sigmoid),
            Entry::Tanh => (None, Layer::Tanh),
            Entry::MaxPool { kernel, stride, padding, ceil } => {
                let window = window(kernel, stride.unwrap_or(kernel), padding);
                (None, Layer::MaxPool { window: if ceil { window.rounded_up(input)? } else { window } })
            }
            Entry::AvgPool { kernel, stride, padding } => (
                None,
                Layer::AvgPool {
                    window: window(kernel, stride.unwrap_or(kernel), padding),
                    count_padding: true,
                },
            ),
            Entry::Mean => (None, Layer::Mean),
            Entry::Flatten if input.pixels() == 1 => return Ok(x),
            Entry::Flatten => (None, Layer::Flatten),
            Entry::Scale(factor) => (None, Layer::rescale(factor as f32, 0.0)),
            Entry::Offset(offset) => (None, Layer::rescale(1.0, offset as f32)),
            Entry::Dropout(rate) => (None, Layer::Dropout { rate: rate as f32 }),
            Entry::Embedding { .. } | Entry::Attention(_) if !has_tokens => {
                return Err("Embedding and Attention are for Text".to_owned());
            }
            Entry::Embedding { .. } | Entry::Slot(_) if self.slot_width.is_some() => {
                return Err("Embedding and Slot are for hosts".to_owned());
            }
            Entry::Embedding { channels, .. } => {
                return self.draft.named(
                    "embedding",
                    x,
                    Layer::Embed { vocabulary: self.data.classes, channels },
                );
            }
            Entry::Attention(heads) => {
                let prefix = self.name(name, "attention") + ".";
                return self.draft.attention(&prefix, x, heads, input.width);
            }
            Entry::Residual { ref layers, ref shortcut } => {
                let branch = self.list(layers, x)?;
                let skip = self.list(shortcut, x)?;
                return self
                    .draft
                    .join(branch, Layer::Add, skip)
                    .map_err(|cause| format!("{cause}; give the Residual a shortcut that makes them match"));
            }
            Entry::Gated(ref layers) => {
                return self.list(layers, x).and_then(|gate| self.draft.join(x, Layer::Mul, gate));
            }
            Entry::Concat(ref lists) => {
                let [first, others @ ..] = &lists[..] else {
                    return Err("Concat needs a list of lists of layers".to_owned());
                };
                return others.iter().try_fold(self.list(first, x)?, |joined, layers| {
                    self.list(layers, x).and_then(|next| self.draft.join(joined, Layer::Concat, next))
                });
            }
            Entry::Slot(ref name) => return self.draft.place(x, Some(name.clone()), false),
            Entry::UnnamedSlot { before_pool } => return self.draft.place(x, None, before_pool),
            Entry::Named(ref name, ref entry) => return self.entry(entry, Some(name), x),
        };
        if has_tokens && mixes_pixels(&layer) {
            return Err(format!("{layer}: it would let a token see later ones"));
        }
        let name = kind.map(|kind| self.name(name, kind)).unwrap_or_default();
        self.draft.named(&name, x, layer)
    }
}

/// A `square` window, or for series its like along time.
pub(crate) fn window_for(form: Form, square: Window) -> Window {
    if form == Form::Series { square.along_row() } else { square }
}

fn mixes_pixels(layer: &Layer) -> bool {
    match layer {
        Layer::Conv { window, .. } | Layer::MaxPool { window } | Layer::AvgPool { window, .. } => {
            *window != Window::same(1)
        }
        _ => {
            matches!(layer, Layer::BatchNorm { .. } | Layer::GroupNorm { .. } | Layer::Mean | Layer::Flatten)
        }
    }
}
