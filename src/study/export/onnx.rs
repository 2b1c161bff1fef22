//! A network's plans as an ONNX graph.

use prost::Message;

use super::proto::{self, Attribute, FLOAT, Port};
use super::{FORMAT, Model, Part};
use crate::data::Shape;
use crate::host::{Layer, NORM_EPSILON, Node};

/// Old enough for any runtime since 2022.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

pub(super) fn encode(model: &Model) -> Vec<u8> {
    let data = &model.trainer.data;
    let Shape { height, width, channels } = data.shape;
    let mut graph = proto::Graph { name: "grown".to_owned(), ..Default::default() };
    graph.inputs.push(Port::batch("input", FLOAT, &[channels, height, width]));
    graph.outputs.push(Port::batch("logits", FLOAT, &[data.classes.len()]));

    let centred = graph.with_channels("Sub", "input", &data.mean);
    let mut x = graph.with_channels("Div", &centred, &data.deviation);
    let host = model.host();
    for segment in 0..host.plan.segments.len() {
        x = graph.segment(&host, segment, &x);
        for (seed, part) in model.seeds().filter(|(seed, _)| seed.design.slot == segment) {
            let delta = graph.segment(&part, 0, &x);
            let weighted = graph.with_channels("Mul", &delta, &[seed.alpha]);
            x = graph.op("Add", &[&x, &weighted], vec![]);
        }
    }
    graph.nodes.push(proto::Node {
        inputs: vec![x],
        outputs: vec!["logits".to_owned()],
        op: "Flatten".to_owned(),
        attributes: vec![],
    });
    let model = proto::Model {
        ir_version: IR_VERSION,
        producer_name: "esper-sim".to_owned(),
        producer_version: env!("CARGO_PKG_VERSION").to_owned(),
        model_version: FORMAT.into(),
        graph,
        opsets: vec![proto::Opset { version: OPSET }],
        metadata: vec![proto::Entry {
            key: "classes".to_owned(),
            value: serde_json::json!(data.classes).to_string(),
        }],
    };
    model.encode_to_vec()
}

/// Each method adds to the graph and returns the name of its result.
impl proto::Graph {
    fn op(&mut self, op: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        let output = format!("{}_{}", op.to_lowercase(), self.nodes.len());
        let inputs = inputs.iter().map(|&input| input.to_owned()).collect();
        self.nodes.push(proto::Node { inputs, outputs: vec![output.clone()], op: op.to_owned(), attributes });
        output
    }

    fn constant(&mut self, shape: &[usize], values: &[f32]) -> String {
        let name = format!("constant_{}", self.initializers.len());
        let (shape, bytes) = (
            shape.iter().map(|&size| size as i64).collect(),
            values.iter().flat_map(|value| value.to_le_bytes()).collect(),
        );
        self.initializers.push(proto::Tensor { shape, element: FLOAT, name: name.clone(), bytes });
        name
    }

    /// `op` of `x` and a value for each channel, or one for all.
    fn with_channels(&mut self, op: &str, x: &str, values: &[f32]) -> String {
        let constant = self.constant(&[values.len(), 1, 1], values);
        self.op(op, &[x, &constant], vec![])
    }

    fn segment(&mut self, part: &Part, segment: usize, input: &str) -> String {
        let segment = &part.plan.segments[segment];
        let mut values = vec![input.to_owned()];
        for node in &segment.nodes {
            values.push(self.layer(part, node, segment.shape(node.input), &values));
        }
        values.pop().unwrap_or_default()
    }

    fn conv(&mut self, part: &Part, x: &str, weight: usize, groups: usize) -> String {
        let shape = &part.plan.tensors[weight].shape;
        let weight = self.constant(shape, part.values(weight));
        self.op(
            "Conv",
            &[x, &weight],
            vec![Attribute::ints("pads", &[shape[2] / 2; 4]), Attribute::count("group", groups)],
        )
    }

    /// Padding an odd side does what ceil mode would, on which runtimes disagree.
    fn max_pool(&mut self, x: &str, input: Shape) -> String {
        let pads = Attribute::ints("pads", &[0, 0, input.height % 2, input.width % 2]);
        self.op(
            "MaxPool",
            &[x],
            vec![Attribute::ints("kernel_shape", &[2, 2]), Attribute::ints("strides", &[2, 2]), pads],
        )
    }

    fn normalise(&mut self, x: &str, axes: &[usize]) -> String {
        let mean = self.op("ReduceMean", &[x], vec![Attribute::ints("axes", axes)]);
        let centred = self.op("Sub", &[x, &mean], vec![]);
        let squares = self.op("Mul", &[&centred, &centred], vec![]);
        let variance = self.op("ReduceMean", &[&squares], vec![Attribute::ints("axes", axes)]);
        let padded = self.with_channels("Add", &variance, &[NORM_EPSILON]);
        let deviation = self.op("Sqrt", &[&padded], vec![]);
        self.op("Div", &[&centred, &deviation], vec![])
    }

    fn layer(&mut self, part: &Part, node: &Node, input: Shape, values: &[String]) -> String {
        let (x, channels) = (values[node.input].as_str(), node.shape.channels);
        match node.layer {
            Layer::Conv { weight, .. } => self.conv(part, x, weight, 1),
            Layer::Depthwise { weight } => self.conv(part, x, weight, channels),
            Layer::Bias { bias } => self.with_channels("Add", x, part.values(bias)),
            Layer::BatchNormRelu { scale, shift, statistics, pool } => {
                let (mean, variance) =
                    part.weights.statistics[statistics..][..2 * channels].split_at(channels);
                let [scale, shift, mean, variance] = [part.values(scale), part.values(shift), mean, variance]
                    .map(|values| self.constant(&[channels], values));
                let y = self.op(
                    "BatchNormalization",
                    &[x, &scale, &shift, &mean, &variance],
                    vec![Attribute::number("epsilon", NORM_EPSILON)],
                );
                let y = self.op("Relu", &[&y], vec![]);
                if pool { self.max_pool(&y, input) } else { y }
            }
            Layer::GroupNorm { scale, shift, relu } => {
                let y = self.normalise(x, &[1, 2, 3]);
                let y = self.with_channels("Mul", &y, part.values(scale));
                let y = self.with_channels("Add", &y, part.values(shift));
                if relu { self.op("Relu", &[&y], vec![]) } else { y }
            }
            Layer::MaxPool => self.max_pool(x, input),
            Layer::Mean => self.op("GlobalAveragePool", &[x], vec![]),
            Layer::Relu => self.op("Relu", &[x], vec![]),
            Layer::Sigmoid => self.op("Sigmoid", &[x], vec![]),
            Layer::Tanh => self.op("Tanh", &[x], vec![]),
            Layer::Offset { by } => self.with_channels("Add", x, &[by]),
            Layer::TanhScale { scale } => self.with_channels("Mul", x, &[part.values(scale)[0].tanh()]),
            Layer::Mul { other } => self.op("Mul", &[x, &values[other]], vec![]),
            Layer::Sub { other } => self.op("Sub", &[x, &values[other]], vec![]),
        }
    }
}
