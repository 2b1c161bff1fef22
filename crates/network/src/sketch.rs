//! A host in a few rows, which a run's summary keeps so that the network can be drawn without its data.

use std::collections::BTreeMap;

use esper_base::Shape;
use serde::{Deserialize, Serialize};

use crate::{Catalog, Layer, Node};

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
    /// The slots whose seeds can resize its channels.
    #[serde(rename = "widened_by", skip_serializing_if = "Vec::is_empty")]
    pub resized_by: Vec<usize>,
    /// For those of them that resize only some, how many.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub concatenated: Vec<(usize, usize)>,
    /// In a slot of a run whose events do not tell, the share of the channels that each widening blueprint added.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub widenings: BTreeMap<String, f64>,
}

fn name(node: &Node) -> String {
    match node.layer.to_string() {
        name if name == "Linear" && node.shape.height > 1 => "Conv 1x1".to_owned(),
        name => name,
    }
}

impl Catalog {
    pub fn sketch(&self) -> Vec<SketchRow> {
        let host = &self.host;
        let mut rows = vec![SketchRow { layer: "Input".to_owned(), shape: host.input, ..Default::default() }];
        let mut row_of = vec![0];
        for node in &host.nodes {
            let (last, mut reads) =
                (rows.len() - 1, Vec::from_iter(node.inputs.iter().map(|&input| row_of[input])));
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
        for (value, &row) in
            row_of.iter().enumerate().filter(|_| self.menu.offered.iter().any(|own| own.reshapes()))
        {
            let held = |slot| Some((slot, self.template.channels_in(value, self.group_at(slot)?)));
            let held: BTreeMap<_, _> =
                (0..self.slots.len()).filter_map(held).filter(|held| held.1 > 0).collect();
            let row = &mut rows[row];
            row.resized_by = held.keys().copied().collect();
            row.concatenated = held.into_iter().filter(|held| held.1 < row.shape.channels).collect();
        }
        rows
    }
}
