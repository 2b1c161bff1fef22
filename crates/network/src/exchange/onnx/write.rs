//! A grown network as an ONNX graph.

use std::collections::BTreeMap;

use esper_base::Shape;
use esper_data::{Dataset, Form};
use prost::Message;
use serde_json::json;

use super::equalizing::{Gains, equalize};
use super::folding::{Folded, Note};
use super::proto::{self, Attribute, FLOAT, INT64, Port};
use super::{EQUALIZER, FEATURES, FOLDED, PRODUCER, columns};
use crate::exchange::{Calibration, Export, FORMAT, Module};
use crate::operators::Kind;
use crate::{Graft, Layer, Weights};

/// Old enough for any runtime since 2022.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

pub(super) struct Writer {
    graph: proto::Graph,
    /// Whether values are [batch, channels, time], and not [batch, channels, height, width].
    has_series: bool,
    /// By the output of each convolution.
    pub notes: BTreeMap<String, Note>,
}

pub fn encode(export: &Export) -> Vec<u8> {
    let data = export.data;
    let graph = proto::Graph { name: "grown".to_owned(), ..Default::default() };
    let mut writer = Writer { graph, has_series: data.form == Form::Series, notes: BTreeMap::new() };
    let input = writer.standardised_input(data);
    let output = writer.module(&export.host(), &input, export.calibration, &Vec::from_iter(export.seeds()));
    let (classes, tokens) = (data.classes.len(), data.shape.width);
    let sizes = if data.form == Form::Tokens {
        let rows = writer.reshape(&output, &[classes, tokens]);
        writer.transpose(&rows, &[0, 2, 1]);
        vec![tokens, classes]
    } else {
        writer.reshape(&output, &[classes]);
        vec![classes]
    };
    writer.name_last("logits");
    writer.graph.outputs.push(Port::batch("logits", FLOAT, &sizes));
    let mut metadata = vec![("classes", json!(data.classes)), ("preparation", json!(data.preparation))];
    let columns = ["columns", "features"].into_iter().zip(export.columns());
    metadata.extend(
        columns.filter(|(_, columns)| !columns.is_empty()).map(|(key, columns)| (key, json!(columns))),
    );
    metadata.extend(data.pretrained.iter().map(|pretrained| ("pretrained", json!(pretrained))));
    let mut metadata = Vec::from_iter(metadata.into_iter().map(|(key, value)| (key, value.to_string())));
    // Straight to text, where a float32 keeps its few digits.
    metadata.extend(
        serde_json::to_string(&writer.notes)
            .ok()
            .filter(|_| !writer.notes.is_empty())
            .map(|text| (FOLDED, text)),
    );
    let model = proto::Model {
        ir_version: IR_VERSION,
        producer_name: PRODUCER.to_owned(),
        producer_version: env!("CARGO_PKG_VERSION").to_owned(),
        model_version: FORMAT.into(),
        graph: writer.graph,
        opsets: vec![proto::Opset { domain: String::new(), version: OPSET }],
        metadata: metadata
            .into_iter()
            .map(|(key, value)| proto::Entry { key: key.to_owned(), value })
            .collect(),
    };
    model.encode_to_vec()
}

/// One of our exports, for batches of this fixed `size`. `None` if it is damaged.
pub fn with_batch(export: &[u8], size: usize) -> Option<Vec<u8>> {
    let mut model = proto::Model::decode(export).ok()?;
    model.graph.inputs.iter_mut().chain(&mut model.graph.outputs).for_each(|port| port.fix_batch(size));
    Some(model.encode_to_vec())
}

/// Each method adds to the graph and returns the name of its result.
impl Writer {
    /// Of a `pair` for rows and columns, those that values have.
    pub fn sides<'a>(&self, pair: &'a [usize; 2]) -> &'a [usize] {
        &pair[usize::from(self.has_series)..]
    }

    /// Those of one example of this `shape`.
    pub fn sizes(&self, shape: Shape) -> Vec<usize> {
        [&[shape.channels], self.sides(&shape.sides())].concat()
    }

    pub fn op(&mut self, op: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        let output = format!("{}_{}", op.to_lowercase(), self.graph.nodes.len());
        let inputs = inputs.iter().map(|&input| input.to_owned()).collect();
        self.graph.nodes.push(proto::Node {
            inputs,
            outputs: vec![output.clone()],
            op: op.to_owned(),
            attributes,
            ..Default::default()
        });
        output
    }

    pub fn initializer(&mut self, element: i32, shape: &[usize], bytes: Vec<u8>) -> String {
        let name = format!("constant_{}", self.graph.initializers.len());
        let shape = shape.iter().map(|&size| size as i64).collect();
        self.graph.initializers.push(proto::Tensor {
            shape,
            element,
            name: name.clone(),
            bytes,
            ..Default::default()
        });
        name
    }

    pub fn constant(&mut self, shape: &[usize], values: &[f32]) -> String {
        self.initializer(FLOAT, shape, values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    /// Gives each example of the batch these `sizes`.
    pub fn reshape(&mut self, x: &str, sizes: &[usize]) -> String {
        // A size of 0 keeps the input's.
        let bytes = [0].iter().chain(sizes).flat_map(|&size| (size as i64).to_le_bytes()).collect();
        let shape = self.initializer(INT64, &[1 + sizes.len()], bytes);
        self.op("Reshape", &[x, &shape], vec![])
    }

    pub fn transpose(&mut self, x: &str, order: &[usize]) -> String {
        self.op("Transpose", &[x], vec![Attribute::ints("perm", order)])
    }

    /// `op` of `x` and a value for each channel, or one for all.
    pub fn with_channels(&mut self, op: &str, x: &str, values: &[f32]) -> String {
        let constant = self.constant(&self.sizes(Shape::vector(values.len())), values);
        self.op(op, &[x, &constant], vec![])
    }

    /// Renames the result of the last operator.
    fn name_last(&mut self, name: &str) {
        self.graph.nodes.last_mut().into_iter().for_each(|last| last.outputs = vec![name.to_owned()]);
    }

    fn standardised_input(&mut self, data: &Dataset) -> String {
        let (element, sizes) = match data.form {
            Form::Tokens => (INT64, vec![data.shape.width]),
            Form::Features => (columns::element(&data.columns), vec![data.columns.len()]),
            _ => (FLOAT, self.sizes(data.shape)),
        };
        self.graph.inputs.push(Port::batch("input", element, &sizes));
        let x = match data.form {
            Form::Tokens => return "input".to_owned(),
            Form::Features => {
                self.encode_columns("input", &data.columns);
                self.name_last(FEATURES);
                self.reshape(FEATURES, &self.sizes(data.shape))
            }
            _ => "input".to_owned(),
        };
        let centred = self.with_channels("Sub", &x, &data.mean);
        self.with_channels("Div", &centred, &data.deviation)
    }

    /// Quantisers leave a division in floats, so the channels have their own ranges only there.
    fn hard_swish(&mut self, x: &str, gains: Option<&[Gains; 2]>) -> String {
        let Some([before, after]) = gains else { return self.op("HardSwish", &[x], vec![]) };
        let divided = |writer: &mut Self, x: &str, divisors: Vec<f32>| {
            let y = writer.with_channels("Div", x, &divisors);
            writer.graph.nodes.last_mut().into_iter().for_each(|last| last.name = format!("{EQUALIZER}_{y}"));
            y
        };
        let x = divided(self, x, before.factors().collect());
        let y = self.op("HardSwish", &[&x], vec![]);
        divided(self, &y, after.factors().map(f32::recip).collect())
    }

    /// With these `branches` in its slots.
    fn module(
        &mut self,
        module: &Module,
        input: &str,
        mut calibration: Option<&Calibration>,
        branches: &[(&Graft<Weights>, Module)],
    ) -> String {
        let (graph, last) = (module.graph, module.graph.output());
        let branch = |slot: usize| branches.iter().find(|(seed, _)| seed.key.slot == slot);
        let convs =
            graph.operators.iter().enumerate().filter(|(_, own)| matches!(own.kind, Kind::Conv { .. }));
        let mut convs = convs.map(|(index, own)| (index, Folded::new(module, own))).collect();
        let swishes = equalize(graph, &mut convs, &|slot| branch(slot).is_some());
        let mut values = vec![input.to_owned(); last + 1];
        for (index, operator) in graph.operators.iter().enumerate() {
            let (node, inputs) = (&graph.nodes[operator.node], &operator.inputs);
            let [x, other] = [inputs[0], inputs[inputs.len() - 1]].map(|value| &values[value][..]);
            values[operator.output] = if let Some(mut folded) = convs.remove(&index) {
                calibration.take_if(|_| operator.output == last).inspect(|own| folded.calibrate(own));
                self.conv(module, node, x, folded)
            } else if let Layer::Slot { index } = node.layer
                && let Some((seed, module)) = branch(index)
            {
                let change = self.module(module, x, None, &[]);
                let weighted = self.with_channels("Mul", &change, &[seed.alpha]);
                self.op("Add", &[x, &weighted], vec![])
            } else {
                match operator.kind {
                    Kind::HardSigmoid => {
                        self.op("HardSigmoid", &[x], vec![Attribute::number("alpha", 1.0 / 6.0)])
                    }
                    Kind::HardSwish => self.hard_swish(x, swishes.get(&index)),
                    _ => self.layer(module, node, [x, other]),
                }
            };
        }
        match calibration {
            Some(Calibration { scale, offsets }) => self.affine(&values[last], &[*scale], offsets),
            None => values.swap_remove(last),
        }
    }
}
