//! A network's plans as an ONNX graph.

use prost::Message;

use super::proto::{self, Attribute, FLOAT, INT64, Port};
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
    let mut x = if data.tokens {
        graph.inputs.push(Port::batch("input", INT64, &[width]));
        graph.outputs.push(Port::batch("logits", FLOAT, &[width, data.classes.len()]));
        "input".to_owned()
    } else {
        graph.inputs.push(Port::batch("input", FLOAT, &[channels, height, width]));
        graph.outputs.push(Port::batch("logits", FLOAT, &[data.classes.len()]));
        let centred = graph.with_channels("Sub", "input", &data.mean);
        graph.with_channels("Div", &centred, &data.deviation)
    };
    let host = model.host();
    for segment in 0..host.plan.segments.len() {
        x = graph.segment(&host, segment, &x);
        for (seed, part) in model.seeds().filter(|(seed, _)| seed.design.slot == segment) {
            let delta = graph.segment(&part, 0, &x);
            let weighted = graph.with_channels("Mul", &delta, &[seed.alpha]);
            x = graph.op("Add", &[&x, &weighted], vec![]);
        }
    }
    let logits = if data.tokens {
        let rows = graph.reshape(&x, &[data.classes.len(), width]);
        graph.transpose(&rows, &[0, 2, 1])
    } else {
        graph.reshape(&x, &[data.classes.len()])
    };
    let (inputs, outputs) = (vec![logits], vec!["logits".to_owned()]);
    graph.nodes.push(proto::Node { inputs, outputs, op: "Identity".to_owned(), attributes: vec![] });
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

    fn initializer(&mut self, element: i32, shape: &[usize], bytes: Vec<u8>) -> String {
        let name = format!("constant_{}", self.initializers.len());
        let shape = shape.iter().map(|&size| size as i64).collect();
        self.initializers.push(proto::Tensor { shape, element, name: name.clone(), bytes });
        name
    }

    fn constant(&mut self, shape: &[usize], values: &[f32]) -> String {
        self.initializer(FLOAT, shape, values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    /// Gives each example of the batch these `sizes`.
    fn reshape(&mut self, x: &str, sizes: &[usize]) -> String {
        // A size of 0 keeps the input's.
        let bytes = [0].iter().chain(sizes).flat_map(|&size| (size as i64).to_le_bytes()).collect();
        let shape = self.initializer(INT64, &[1 + sizes.len()], bytes);
        self.op("Reshape", &[x, &shape], vec![])
    }

    fn transpose(&mut self, x: &str, order: &[usize]) -> String {
        self.op("Transpose", &[x], vec![Attribute::ints("perm", order)])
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

    fn affine(&mut self, x: &str, scale: &[f32], shift: &[f32]) -> String {
        let y = self.with_channels("Mul", x, scale);
        self.with_channels("Add", &y, shift)
    }

    fn attend(&mut self, x: &str, output: Shape, heads: usize, window: usize) -> String {
        let (tokens, size) = (output.width, output.channels / heads);
        let parts = self.reshape(x, &[3, heads, size, tokens]);
        // Each [batch, heads, size, tokens].
        let [query, key, value] = [0_i64, 1, 2].map(|part| {
            let index = self.initializer(INT64, &[], part.to_le_bytes().into());
            self.op("Gather", &[&parts, &index], vec![Attribute::count("axis", 1)])
        });
        let query = self.transpose(&query, &[0, 1, 3, 2]);
        let scores = self.op("MatMul", &[&query, &key], vec![]);
        let scores = self.with_channels("Div", &scores, &[(size as f32).sqrt()]);
        let penalty = |at: usize| {
            let distance = (at / tokens).checked_sub(at % tokens);
            if distance.is_some_and(|distance| distance < window) { 0.0 } else { f32::NEG_INFINITY }
        };
        let mask = self.constant(&[tokens, tokens], &(0..tokens * tokens).map(penalty).collect::<Vec<_>>());
        let scores = self.op("Add", &[&scores, &mask], vec![]);
        let weights = self.op("Softmax", &[&scores], vec![Attribute::count("axis", 3)]);
        let weights = self.transpose(&weights, &[0, 1, 3, 2]);
        let y = self.op("MatMul", &[&value, &weights], vec![]);
        self.reshape(&y, &[output.channels, 1, tokens])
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
                let y = self.affine(&y, part.values(scale), part.values(shift));
                if relu { self.op("Relu", &[&y], vec![]) } else { y }
            }
            Layer::LayerNorm { scale, shift } => {
                let y = self.normalise(x, &[1]);
                self.affine(&y, part.values(scale), part.values(shift))
            }
            Layer::Embed { table, positions } => {
                let [table, positions] = [table, positions]
                    .map(|tensor| self.constant(&part.plan.tensors[tensor].shape, part.values(tensor)));
                let y = self.op("Gather", &[&table, x], vec![]);
                let y = self.op("Add", &[&y, &positions], vec![]);
                let y = self.transpose(&y, &[0, 2, 1]);
                self.reshape(&y, &[channels, 1, input.width])
            }
            Layer::Attend { heads, window } => self.attend(x, node.shape, heads, window),
            Layer::Gelu => {
                let y = self.with_channels("Div", x, &[std::f32::consts::SQRT_2]);
                let y = self.op("Erf", &[&y], vec![]);
                let y = self.affine(&y, &[0.5], &[0.5]);
                self.op("Mul", &[x, &y], vec![])
            }
            Layer::MaxPool => self.max_pool(x, input),
            Layer::Mean => self.op("GlobalAveragePool", &[x], vec![]),
            Layer::Relu => self.op("Relu", &[x], vec![]),
            Layer::Sigmoid => self.op("Sigmoid", &[x], vec![]),
            Layer::Tanh => self.op("Tanh", &[x], vec![]),
            Layer::Offset { by } => self.with_channels("Add", x, &[by]),
            Layer::TanhScale { scale } => self.with_channels("Mul", x, &[part.values(scale)[0].tanh()]),
            Layer::Mul { other } => self.op("Mul", &[x, &values[other]], vec![]),
            Layer::Add { other } => self.op("Add", &[x, &values[other]], vec![]),
            Layer::Sub { other } => self.op("Sub", &[x, &values[other]], vec![]),
        }
    }
}
