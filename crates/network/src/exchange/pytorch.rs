//! `architecture.json`, from which `model.py` rebuilds a network.

use esper_data::{BLANK_NUMBERS, BLANKS, Form, TRUTHS};
use serde_json::{Value, json};

use super::{Export, FORMAT, Module};
use crate::{Graft, Layer, Step, ValueId, Weights};

pub(super) fn architecture(export: &Export) -> Value {
    let Export { catalog, data, .. } = export;
    let seed = |(Graft { key, alpha, .. }, module): (&Graft<Weights>, Module)| {
        json!({
            "slot": key.slot,
            "slot_name": catalog.slots[key.slot],
            "blueprint": key.blueprint.name(),
            "alpha": alpha,
            "layers": segments(&module)[0],
        })
    };
    let has_tokens = data.form == Form::Tokens;
    let [columns, features] = export.columns();
    let mut plan = json!({
        "format": FORMAT,
        "input": data.shape,
        "tokens": has_tokens,
        "form": data.form,
        "columns": columns,
        "features": features,
        "mean": (!has_tokens).then_some(&data.mean),
        "deviation": (!has_tokens).then_some(&data.deviation),
        "classes": data.classes,
        "preparation": data.preparation,
        "calibration": export.calibration,
        "norm_momentum": export.norm_momentum,
        "seeds": export.seeds().map(seed).collect::<Vec<_>>(),
        "segments": segments(&export.host()),
    });
    spellings()
        .into_iter()
        .for_each(|(key, words)| plan[key] = if columns.is_empty() { Value::Null } else { words });
    if data.form == Form::Series {
        plan["axes"] = json!(data.axes);
    }
    if let Some(pretrained) = &data.pretrained {
        plan["pretrained"] = json!(pretrained);
    }
    plan
}

/// The words that `model.py` needs to read a table's cells.
pub(super) fn spellings() -> [(&'static str, Value); 3] {
    [("blanks", json!(BLANKS)), ("blank_numbers", json!(BLANK_NUMBERS)), ("truths", json!(TRUTHS))]
}

/// The layers before each slot, and those after the last. In a segment, value 0 is its input and `n` the
/// output of its `n`th layer; a value from an earlier segment is [segment, value].
fn segments(module: &Module) -> Vec<Vec<Value>> {
    let (mut segments, mut positions) = (vec![Vec::<Value>::new()], vec![[0, 0]; module.graph.output() + 1]);
    for step in &module.graph.steps {
        let (node, current) = (&module.graph.nodes[step.node], segments.len() - 1);
        let mention = |value: ValueId| match positions[value] {
            [segment, value] if segment == current => json!(value),
            earlier => json!(earlier),
        };
        let (mut input, is_slot) = (mention(node.inputs[0]), matches!(node.layer, Layer::Slot { .. }));
        // A slot takes its segment's last value.
        let layers =
            if is_slot && input == segments[current].len() { Vec::new() } else { described(module, step) };
        for mut layer in layers {
            layer["input"] = std::mem::replace(&mut input, json!(segments[current].len() + 1));
            node.inputs.get(1).into_iter().for_each(|&other| layer["other"] = mention(other));
            segments[current].push(layer);
        }
        segments.extend(is_slot.then(Vec::new));
        positions[step.output] = [segments.len() - 1, segments[segments.len() - 1].len()];
    }
    segments
}

/// A step as layers of `model.py`, each of which reads the one before.
fn described(module: &Module, step: &Step) -> Vec<Value> {
    let node = &module.graph.nodes[step.node];
    let tensor = |index: usize| format!("{}.{}", module.prefix, module.graph.tensor(node, index).name);
    let norm = |kind: &str, epsilon: f32| json!({"layer": kind, "scale": tensor(0), "shift": tensor(1), "epsilon": epsilon});
    let with = |mut layer: Value, key: &str, value: Value| {
        layer[key] = value;
        layer
    };
    let layer = match node.layer {
        Layer::Conv { window, bias, .. } => {
            // The built-in blueprint's has a kind of its own.
            let kind = if node.name == "depthwise" { "depthwise" } else { "conv" };
            let conv = json!({"layer": kind, "weight": tensor(0), "window": window});
            return [conv]
                .into_iter()
                .chain(bias.then(|| json!({"layer": "bias", "bias": tensor(1)})))
                .collect();
        }
        Layer::BatchNorm { epsilon } if step.relu => {
            with(norm("batch_norm_relu", epsilon), "pool", json!(step.pool))
        }
        Layer::BatchNorm { epsilon } => norm("batch_norm", epsilon),
        Layer::GroupNorm { groups, epsilon } => {
            with(with(norm("group_norm", epsilon), "relu", json!(step.relu)), "groups", json!(groups))
        }
        Layer::LayerNorm { epsilon } => norm("layer_norm", epsilon),
        Layer::FadedNorm { groups, epsilon, ref alphas } => {
            with(with(norm("faded_norm", epsilon), "alphas", json!(alphas)), "groups", json!(groups))
        }
        Layer::Rescale { ref scale, ref offset } if *scale == [1.0] => {
            json!({"layer": "offset", "by": offset[0]})
        }
        Layer::TanhScale => json!({"layer": "tanh_scale", "scale": tensor(0)}),
        Layer::Embed { .. } => json!({"layer": "embed", "table": tensor(0), "positions": tensor(1)}),
        Layer::Slot { .. } => json!({"layer": "identity"}),
        // These go in their stored form.
        Layer::Relu
        | Layer::LeakyRelu { .. }
        | Layer::Clip { .. }
        | Layer::Gelu
        | Layer::Sigmoid
        | Layer::Tanh
        | Layer::MaxPool { .. }
        | Layer::AvgPool { .. }
        | Layer::Pad { .. }
        | Layer::Mean
        | Layer::Flatten
        | Layer::Add
        | Layer::Sub
        | Layer::Mul
        | Layer::Rescale { .. }
        | Layer::Dropout { .. }
        | Layer::Concat
        | Layer::Attend { .. } => json!(node.layer),
    };
    vec![layer]
}
