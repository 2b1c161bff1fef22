//! A host in a few rows, which a run's summary keeps so that the network can be drawn without its data.

use std::collections::BTreeMap;

use esper_base::Shape;
use serde::{Deserialize, Serialize};

use crate::widening::mixes;
use crate::{Blend, Catalog, Graph, Layer, Node, SeedKey, ValueId};

/// The input, a slot, or a layer with the norms and activations that follow it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SketchRow {
    pub layer: String,
    /// Of its output.
    #[serde(flatten)]
    pub shape: Shape,
    pub parameters: usize,
    /// The rows that it reads, unless that is just the one before.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<usize>,
    /// The slots whose widening seeds add to its channels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub widened_by: Vec<usize>,
    /// In a slot, the share of the channels that each widening blueprint adds.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub widenings: BTreeMap<String, f64>,
}

fn name(node: &Node) -> String {
    match node.layer.to_string() {
        name if name == "Linear" && node.shape.height > 1 => "Conv 1x1".to_owned(),
        name => name,
    }
}

/// The values that lead to `value` by each node's first input, nearest first.
fn ancestors(host: &Graph, value: ValueId) -> impl Iterator<Item = (ValueId, &Node)> {
    let input = |node: &Node| Some((node.inputs[0], host.node(node.inputs[0])?));
    std::iter::successors(host.node(value).and_then(input), move |(_, node)| input(node))
}

/// The values whose channels are widened by seeds that join at `merge`, from the last to the first.
fn widened_values(host: &Graph, merge: ValueId) -> Vec<ValueId> {
    let mut values = Vec::new();
    for (value, node) in ancestors(host, merge).skip_while(|(_, node)| !mixes(node)).skip(1) {
        values.push(value);
        if mixes(node) {
            break;
        }
    }
    values
}

impl Catalog {
    pub fn sketch(&self) -> Vec<SketchRow> {
        let host = &self.host;
        let mut rows = vec![SketchRow { layer: "Input".to_owned(), shape: host.input, ..Default::default() }];
        let mut row_of = vec![0];
        for node in &host.nodes {
            let (last, mut reads) =
                (rows.len() - 1, Vec::from_iter(node.inputs.iter().map(|&input| row_of[input])));
            if let Layer::Merge { .. } = node.layer {
                row_of.push(reads[0]);
                continue;
            }
            reads.retain(|_| node.inputs.iter().any(|&input| row_of[input] != last));
            let slot = if let Layer::Slot { index } = node.layer { Some(index) } else { None };
            let is_minor = node.multiply_adds == 0 && node.shape == rows[last].shape && slot.is_none();
            if is_minor && reads.is_empty() && last > 0 && rows[last].slot.is_none() {
                rows[last].layer += &format!(", {}", name(node));
                rows[last].parameters += node.parameters.len();
            } else {
                let (layer, shape, parameters) = (name(node), node.shape, node.parameters.len());
                rows.push(SketchRow { layer, shape, parameters, reads, slot, ..Default::default() });
            }
            row_of.push(rows.len() - 1);
        }
        for (merge, node) in (1..).zip(&host.nodes) {
            let Layer::Merge { slot } = node.layer else { continue };
            let values = widened_values(host, merge);
            let mut widened: Vec<usize> = values.iter().map(|&value| row_of[value]).collect();
            widened.dedup();
            widened.into_iter().for_each(|row| rows[row].widened_by.push(slot));
            if let Some((row, &read)) = rows.iter_mut().find(|row| row.slot == Some(slot)).zip(values.first())
            {
                row.widenings = self.widenings(slot, host.shape(read).channels);
            }
        }
        rows
    }

    /// What each widening blueprint adds in `slot`, as a share of the `channels` that the next layer reads.
    fn widenings(&self, slot: usize, channels: usize) -> BTreeMap<String, f64> {
        let share = |&blueprint| {
            let seed =
                self.fits(slot, blueprint).then(|| self.seed(SeedKey::new(slot, blueprint, Blend::Add)))?;
            let added = seed.shape(seed.new_channels?).channels;
            Some((blueprint.name().to_owned(), added as f64 / channels as f64))
        };
        self.menu.offered.iter().filter_map(share).collect()
    }
}
