//! A network's plans as an ONNX graph.

use prost::Message;
use serde_json::json;

use super::proto::{self, Attribute, BOOL, FLOAT, INT64, Port};
use super::{FORMAT, Model, Part};
use crate::data::Shape;
use crate::host::{Layer, NORM_EPSILON, Node};

/// Old enough for any runtime since 2022.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;
/// A hidden token scores this far below its row's least, which leaves it a weight of at most 2e-9. Minus
/// infinity, or any huge number, would take up the whole range of a tensor that is quantised to int8.
const HIDDEN_MARGIN: f32 = 20.0;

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
        metadata: [("classes", json!(data.classes)), ("preparation", json!(data.preparation))]
            .map(|(key, value)| proto::Entry { key: key.to_owned(), value: value.to_string() })
            .into(),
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

    fn conv(&mut self, part: &Part, x: &str, input: Shape, weight: usize, groups: usize) -> String {
        let (mut shape, mut values) = (part.plan.tensors[weight].shape.clone(), part.values(weight).to_vec());
        // Along a side of 1 only the kernel's middle meets a pixel. OpenCV 4.12 gets a depthwise
        // convolution wrong unless the rest is left out.
        for (axis, side) in [(2, input.height), (3, input.width)] {
            if side == 1 {
                let (size, run) = (shape[axis], shape[axis + 1..].iter().product());
                values = values.chunks(run).skip(size / 2).step_by(size).flatten().copied().collect();
                shape[axis] = 1;
            }
        }
        let (weight, pads) = (self.constant(&shape, &values), [shape[2] / 2, shape[3] / 2].repeat(2));
        let attributes = vec![
            Attribute::ints("kernel_shape", &shape[2..]),
            Attribute::ints("pads", &pads),
            Attribute::count("group", groups),
        ];
        self.op("Conv", &[x, &weight], attributes)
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

    /// Over channels and, with `whole_example`, over pixels too.
    fn mean(&mut self, x: &str, whole_example: bool) -> String {
        // OpenCV 4.12 computes one ReduceMean over all three axes wrongly.
        let x = if whole_example { self.op("GlobalAveragePool", &[x], vec![]) } else { x.to_owned() };
        self.op("ReduceMean", &[&x], vec![Attribute::ints("axes", &[1])])
    }

    fn normalise(&mut self, x: &str, whole_example: bool) -> String {
        let mean = self.mean(x, whole_example);
        let centred = self.op("Sub", &[x, &mean], vec![]);
        let squares = self.op("Mul", &[&centred, &centred], vec![]);
        let variance = self.mean(&squares, whole_example);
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
        let seen = |at: usize| {
            u8::from((at / tokens).checked_sub(at % tokens).is_some_and(|distance| distance < window))
        };
        let mask = self.initializer(BOOL, &[tokens, tokens], (0..tokens * tokens).map(seen).collect());
        let least = self.op("ReduceMin", &[&scores], vec![Attribute::ints("axes", &[3])]);
        let hidden = self.with_channels("Sub", &least, &[HIDDEN_MARGIN]);
        let scores = self.op("Where", &[&mask, &scores, &hidden], vec![]);
        let weights = self.op("Softmax", &[&scores], vec![Attribute::count("axis", 3)]);
        let weights = self.transpose(&weights, &[0, 1, 3, 2]);
        let y = self.op("MatMul", &[&value, &weights], vec![]);
        self.reshape(&y, &[output.channels, 1, tokens])
    }

    fn layer(&mut self, part: &Part, node: &Node, input: Shape, values: &[String]) -> String {
        let (x, channels) = (values[node.input].as_str(), node.shape.channels);
        match node.layer {
            Layer::Conv { weight, .. } => self.conv(part, x, input, weight, 1),
            Layer::Depthwise { weight } => self.conv(part, x, input, weight, channels),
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
                let y = self.normalise(x, true);
                let y = self.affine(&y, part.values(scale), part.values(shift));
                if relu { self.op("Relu", &[&y], vec![]) } else { y }
            }
            Layer::LayerNorm { scale, shift } => {
                let y = self.normalise(x, false);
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
