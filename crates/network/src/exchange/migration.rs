//! Exports of format 1, brought up to date. They keep the encoding that they were trained with.

use std::collections::BTreeMap;
use std::path::Path;

use esper_data::{Column, Kind, MAX_CATEGORIES, Preparation};
use esper_kernels::Window;
use serde::Deserialize;
use serde_json::{Value, json};

use super::pytorch::spellings;
use crate::NORM_EPSILON;

/// Its numbers went to the network as they were, and a blank became `fill`.
#[derive(Deserialize)]
struct FirstColumn {
    name: String,
    categories: Option<Vec<String>>,
    fill: f32,
}

pub(super) fn columns(stored: &Value) -> Option<Vec<Column>> {
    let upgraded = |FirstColumn { name, categories, fill }| Column {
        // Of a full list, it is not known how much it covered.
        coverage: f64::from(categories.as_ref().is_none_or(|all| all.len() < MAX_CATEGORIES)),
        kind: if categories.is_some() { Kind::Category } else { Kind::Number },
        categories,
        fill: fill.into(),
        ..Column::new(&name, Kind::Number)
    };
    Some(Vec::deserialize(stored).ok()?.into_iter().map(upgraded).collect())
}

/// Gives `layers` the fields that 0.1.0 had only one value for.
fn spell_out(layers: &mut Value) {
    for layer in layers.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        let kernel = layer.shift_remove("kernel").and_then(|side| side.as_u64()).unwrap_or(3) as usize;
        let implied = match layer.get("layer").and_then(Value::as_str) {
            Some("conv" | "depthwise") => vec![("window", json!(Window::same(kernel)))],
            Some("batch_norm_relu" | "layer_norm") => vec![("epsilon", json!(NORM_EPSILON))],
            Some("group_norm") => vec![("epsilon", json!(NORM_EPSILON)), ("groups", json!(1))],
            _ => Vec::new(),
        };
        for (key, value) in implied {
            layer.entry(key).or_insert(value);
        }
    }
}

/// Format 1 kept a widening seed apart: it read its `port`s, and joined the host at a `merge`. Its layers become the host's.
fn inline_widenings(plan: &mut Value) -> Option<()> {
    let (widenings, branches): (Vec<Value>, Vec<Value>) =
        plan["seeds"].as_array()?.iter().cloned().partition(|seed| seed.get("widening").is_some());
    let scaled = |seed: &Value, input: &Value| json!({"layer": "rescale", "scale": [seed["alpha"]], "offset": [0], "input": input});
    // Where each of the segments' values now is, and by slot, the new channels times alpha.
    let (mut segments, mut moved, mut new_channels) = (Vec::new(), Vec::<Vec<Value>>::new(), BTreeMap::new());
    for (segment, old) in plan["segments"].as_array().filter(|_| !widenings.is_empty())?.iter().enumerate() {
        let mut layers = Vec::new();
        let mut add = |mut layer: Value| {
            for key in
                ["input", "other"].into_iter().filter(|&key| layer[key][0] == segment).collect::<Vec<_>>()
            {
                layer[key] = layer[key][1].take();
            }
            layers.push(layer);
            json!([segment, layers.len()])
        };
        let rewired = |layer: &Value, moved: &dyn Fn(&Value) -> Option<Value>| {
            let mut layer = Value::from(layer.as_object()?.clone());
            ["input", "other"].iter().try_for_each(|key| {
                layer.get_mut(key).map_or(Some(()), |read| moved(read).map(|new| *read = new))
            })?;
            Some(layer)
        };
        let nth = |values: &[Value], index: &Value| values.get(index.as_u64()? as usize).cloned();
        moved.push(vec![json!([segment, 0])]);
        for layer in old.as_array()? {
            let layer = rewired(layer, &|read| match read[0].as_u64() {
                Some(earlier) => nth(moved.get(earlier as usize)?, &read[1]),
                None => nth(&moved[segment], read),
            })?;
            let Some(seed) =
                widenings.iter().find(|seed| layer["layer"] == "merge" && seed["slot"] == layer["slot"])
            else {
                moved[segment].push(add(if layer["layer"] == "merge" {
                    json!({"layer": "identity", "input": layer["input"]})
                } else {
                    layer
                }));
                continue;
            };
            let sources = seed["widening"]["sources"]
                .as_array()?
                .iter()
                .map(|slot| new_channels.get(&slot.as_u64()).cloned());
            let ports: Vec<Value> =
                [Some(layer["other"].clone())].into_iter().chain(sources).collect::<Option<_>>()?;
            let mut values = vec![layer["input"].clone()];
            for own in seed["layers"].as_array()? {
                values.push(match own["layer"] == "port" {
                    true => nth(&ports, &own["index"])?,
                    false => add(rewired(own, &|read| nth(&values, read))?),
                });
            }
            new_channels.insert(
                seed["slot"].as_u64(),
                add(scaled(seed, &nth(&values, &seed["widening"]["new_channels"])?)),
            );
            let change = add(scaled(seed, values.last()?));
            moved[segment].push(add(json!({"layer": "add", "input": layer["input"], "other": change})));
        }
        segments.push(layers);
    }
    (plan["segments"], plan["seeds"]) = (json!(segments), json!(branches));
    Some(())
}

/// The `architecture.json` in `folder`. What cannot be made sense of is left for its reader to refuse.
pub(super) fn architecture(mut plan: Value, folder: &Path) -> Value {
    let (Some(fields), Some(side), Some(channels)) =
        (plan.as_object(), plan["input"]["width"].as_u64(), plan["input"]["channels"].as_u64())
    else {
        return plan;
    };
    // 0.1.0 wrote no preparation, and dropped the transparency of files.
    let read_files = || {
        let scene = std::fs::read_to_string(folder.join("scene.ron")).unwrap_or_default();
        ["ImageFolder", "Idx"].iter().any(|source| scene.contains(&format!("data: (source: {source}(")))
    };
    if !fields.contains_key("preparation") && read_files() {
        plan["preparation"] = json!(Preparation { ignores_alpha: true, ..Preparation::usual(side as usize) });
    } else if let Some(preparation) = plan["preparation"].as_object_mut() {
        let reader = preparation.shift_remove("reader");
        preparation.insert("ignores_alpha".to_owned(), (reader == Some(json!(1))).into());
    }
    if plan["form"].is_null() {
        plan["form"] = json!(if plan["tokens"] == true { "tokens" } else { "pixels" });
    }
    if plan["columns"].is_null() {
        plan["columns"] = json!([]);
    }
    let is_array = plan["form"] == "features" && plan["columns"] == json!([]);
    plan["features"] = json!(Column::of_array(if is_array { channels.min(1 << 20) as usize } else { 0 }));
    plan["columns"] = columns(&plan["columns"]).map_or(Value::Null, |columns| json!(columns));
    plan["segments"].as_array_mut().into_iter().flatten().for_each(spell_out);
    plan["seeds"]
        .as_array_mut()
        .into_iter()
        .flatten()
        .filter_map(|seed| seed.get_mut("layers"))
        .for_each(spell_out);
    inline_widenings(&mut plan);
    // It says where an imported host was, and an export may leave the machine.
    plan.as_object_mut().map(|fields| fields.shift_remove("host"));
    spellings().into_iter().for_each(|(key, words)| plan[key] = words);
    (plan["calibration"], plan["format"]) = (Value::Null, super::FORMAT.into());
    plan
}
