//! An ONNX file's layers as a host: named, with places for slots, and with a last layer for the data's classes.

use std::collections::BTreeMap;

use esper_base::Shape;

use super::read::read;
use super::{OnnxFile, Result, folded_norms};
use crate::{Draft, DraftNode, INPUT, Init, Layer, ValueId};

impl OnnxFile {
    /// The host for inputs of this `shape`. With `classes`, its last layer has an output for each of them, which is
    /// the file's output of that number, or a new one. `restore_norms` is the scene's.
    pub fn host(
        &self,
        shape: Shape,
        classes: Option<&[Option<usize>]>,
        restore_norms: Option<bool>,
    ) -> Result<Draft> {
        let (read, logits) = read(self, shape)?;
        let leads = read.leading_to(logits);
        let nodes: Vec<(ValueId, &DraftNode)> =
            (1..).zip(read.nodes()).filter(|&(value, _)| leads[value]).collect();
        let last_conv = nodes.iter().rfind(|(_, node)| matches!(node.layer, Layer::Conv { .. }));
        let &(head, _) = last_conv.ok_or("it has no convolution or linear layer")?;
        let ends = block_ends(&nodes, head);
        // Our own exports say which norms they have folded.
        let folded = folded_norms::find(&read, &nodes, head, restore_norms.or(self.is_ours.then_some(false)));
        let is_binary = classes.is_none() && read.shape(logits).len() == 1;

        let (mut draft, mut counts) = (Draft::new(shape), BTreeMap::new());
        let mut renumbered = BTreeMap::from([(INPUT, INPUT)]);
        let mut named = |mut node: DraftNode| {
            if let Some(kind) = kind_of_name(&node.layer) {
                node.name =
                    format!("{kind}{}", counts.entry(kind).and_modify(|count| *count += 1).or_insert(1));
            }
            node
        };
        for (value, node) in nodes {
            let (note, mut node) = (self.notes.get(&node.name), node.clone());
            let channels = read.shape(node.inputs[0]).channels;
            note.inspect(|note| note.undo_gains(&mut node, channels));
            let own_norm = note
                .and_then(|note| note.norm.as_ref())
                .filter(|_| value < head && restore_norms != Some(false));
            node.inputs.iter_mut().for_each(|input| *input = renumbered[input]);
            node = named(node);
            if let Some(classes) = classes.filter(|_| value >= head) {
                let starts = std::mem::take(&mut node.starts);
                node.statistics = None;
                if let Layer::Conv { channels, .. } = &mut node.layer {
                    node.starts =
                        starts.iter().map_while(|start| with_outputs(start, *channels, classes)).collect();
                    *channels = classes.len();
                } else if matches!(node.layer, Layer::Rescale { .. }) {
                    // It was for the old classes.
                    renumbered.insert(value, node.inputs[0]);
                    continue;
                }
            }
            if is_binary && value == logits && value == head {
                add_first_class(&mut node);
            }
            let (next, number) = (draft.nodes().len() + 1, folded.range(..=value).count());
            let norm = match own_norm {
                Some(own) => own.unfold(&mut node, next).map(&mut named),
                None => {
                    folded.contains(&value).then(|| folded_norms::unfold(&mut node, next, number)).flatten()
                }
            };
            let added = draft.add(node)?;
            let added = norm.map_or(Ok(added), |norm| draft.add(norm))?;
            renumbered
                .insert(value, if ends.contains(&value) { draft.place(added, None, false)? } else { added });
        }
        if is_binary && logits != head {
            let mut both = DraftNode::new("classes", Layer::linear(1, false), &[draft.nodes().len()]);
            both.starts = vec![Init::Given([1.0].into())];
            add_first_class(&mut both);
            draft.add(both)?;
        }
        Ok(draft)
    }
}

/// A last layer's tensor for these `classes`, unless all are new. A new class starts as the mean of the old `outputs`.
fn with_outputs(start: &Init, outputs: usize, classes: &[Option<usize>]) -> Option<Init> {
    let Init::Given(values) = start else { return None };
    let length = values.len() / outputs;
    let mean = |at: usize| values[at..].iter().step_by(length).sum::<f32>() / outputs as f32;
    let row = |&class: &Option<usize>| {
        (0..length).map(move |at| class.map_or_else(|| mean(at), |old| values[old * length + at]))
    };
    classes.iter().any(Option::is_some).then(|| Init::Given(classes.iter().flat_map(row).collect()))
}

/// A single logit is the second class's lead over the first, whose own is 0.
fn add_first_class(head: &mut DraftNode) {
    if let Layer::Conv { channels, .. } = &mut head.layer {
        *channels = 2;
    }
    for start in &mut head.starts {
        if let Init::Given(values) = start {
            *values = [&vec![0.0; values.len()], &values[..]].concat().into();
        }
    }
}

fn kind_of_name(layer: &Layer) -> Option<&'static str> {
    match layer {
        Layer::Conv { window, .. } => {
            Some(if window.area() == 1 && window.stride == [1; 2] { "linear" } else { "conv" })
        }
        Layer::BatchNorm { .. } | Layer::GroupNorm { .. } | Layer::LayerNorm { .. } => Some("norm"),
        Layer::Embed { .. } => Some("embedding"),
        _ => None,
    }
}

/// The values before `head` that end a block: nothing skips past them, a convolution has come since the last
/// of them, and another block or the head starts from them.
fn block_ends(nodes: &[(ValueId, &DraftNode)], head: ValueId) -> Vec<ValueId> {
    let mut readers: BTreeMap<ValueId, Vec<(ValueId, &Layer)>> = BTreeMap::new();
    for &(value, node) in nodes {
        node.inputs.iter().for_each(|&input| readers.entry(input).or_default().push((value, &node.layer)));
    }
    let readers_of = |value: ValueId| readers.get(&value).into_iter().flatten();
    let last_reader = |value| readers_of(value).map(|&(reader, _)| reader).max().unwrap_or(value);
    let (mut ends, mut furthest, mut in_block) = (Vec::new(), last_reader(INPUT), false);
    for &(value, node) in nodes.iter().take_while(|&&(value, _)| value < head) {
        in_block |= matches!(node.layer, Layer::Conv { .. });
        let starts_block = |&(_, layer): &(ValueId, &Layer)| match layer {
            Layer::Conv { .. } | Layer::Mean | Layer::Flatten => true,
            Layer::LayerNorm { .. } => node.layer == Layer::Add,
            _ => false,
        };
        if in_block && furthest <= value && readers_of(value).any(starts_block) {
            ends.push(value);
            in_block = false;
        }
        furthest = furthest.max(last_reader(value));
    }
    ends
}
