//! A grown network as an ONNX graph.

use esper_base::Shape;
use esper_data::{Dataset, Form};
use esper_kernels::Window;
use esper_kernels::faded_norm::Fade;
use prost::Message;
use serde_json::json;

use super::proto::{self, Attribute, BOOL, FLOAT, INT64, Port};
use super::{FEATURES, PRODUCER, columns};
use crate::exchange::{Calibration, Export, FORMAT, Module};
use crate::{Layer, Node};

/// Old enough for any runtime since 2022.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;
/// A hidden token scores this far below its row's least, which leaves it a weight of at most 2e-9. Minus
/// infinity, or any huge number, would take up the whole range of a tensor that is quantised to int8.
const HIDDEN_MARGIN: f32 = 20.0;

pub fn encode(export: &Export) -> Vec<u8> {
    let data = export.data;
    let mut graph = proto::Graph { name: "grown".to_owned(), ..Default::default() };
    let input = graph.standardised_input(data);
    let mut output = graph.module(&export.host(), &input, &mut |graph, slot, x| {
        let (seed, module) = export.seeds().find(|(seed, _)| seed.key.slot == slot)?;
        let change = graph.module(&module, x, &mut |_, _, _| None);
        let weighted = graph.with_channels("Mul", &change, &[seed.alpha]);
        Some(graph.op("Add", &[x, &weighted], vec![]))
    });
    if let Some(Calibration { scale, offsets }) = export.calibration {
        output = graph.affine(&output, &[*scale], offsets);
    }
    let (classes, tokens) = (data.classes.len(), data.shape.width);
    let (logits, sizes) = if data.form == Form::Tokens {
        let rows = graph.reshape(&output, &[classes, tokens]);
        (graph.transpose(&rows, &[0, 2, 1]), vec![tokens, classes])
    } else {
        (graph.reshape(&output, &[classes]), vec![classes])
    };
    graph.rename(&logits, "logits");
    graph.outputs.push(Port::batch("logits", FLOAT, &sizes));
    let mut metadata = vec![("classes", json!(data.classes)), ("preparation", json!(data.preparation))];
    let columns = ["columns", "features"].into_iter().zip(export.columns());
    metadata.extend(
        columns.filter(|(_, columns)| !columns.is_empty()).map(|(key, columns)| (key, json!(columns))),
    );
    metadata.extend(data.pretrained.iter().map(|pretrained| ("pretrained", json!(pretrained))));
    let model = proto::Model {
        ir_version: IR_VERSION,
        producer_name: PRODUCER.to_owned(),
        producer_version: env!("CARGO_PKG_VERSION").to_owned(),
        model_version: FORMAT.into(),
        graph,
        opsets: vec![proto::Opset { domain: String::new(), version: OPSET }],
        metadata: metadata
            .into_iter()
            .map(|(key, value)| proto::Entry { key: key.to_owned(), value: value.to_string() })
            .collect(),
    };
    model.encode_to_vec()
}

fn window_attributes(Window { kernel, stride, before, after }: Window) -> Vec<Attribute> {
    vec![
        Attribute::ints("kernel_shape", &kernel),
        Attribute::ints("strides", &stride),
        Attribute::ints("pads", &[before, after].concat()),
    ]
}

/// Each method adds to the graph and returns the name of its result.
impl proto::Graph {
    pub(super) fn op(&mut self, op: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        let output = format!("{}_{}", op.to_lowercase(), self.nodes.len());
        let inputs = inputs.iter().map(|&input| input.to_owned()).collect();
        self.nodes.push(proto::Node {
            inputs,
            outputs: vec![output.clone()],
            op: op.to_owned(),
            attributes,
            ..Default::default()
        });
        output
    }

    pub(super) fn initializer(&mut self, element: i32, shape: &[usize], bytes: Vec<u8>) -> String {
        let name = format!("constant_{}", self.initializers.len());
        let shape = shape.iter().map(|&size| size as i64).collect();
        self.initializers.push(proto::Tensor {
            shape,
            element,
            name: name.clone(),
            bytes,
            ..Default::default()
        });
        name
    }

    fn constant(&mut self, shape: &[usize], values: &[f32]) -> String {
        self.initializer(FLOAT, shape, values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    /// Gives each example of the batch these `sizes`.
    pub(super) fn reshape(&mut self, x: &str, sizes: &[usize]) -> String {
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

    fn rename(&mut self, x: &str, name: &str) {
        let (inputs, outputs) = (vec![x.to_owned()], vec![name.to_owned()]);
        self.nodes.push(proto::Node { inputs, outputs, op: "Identity".to_owned(), ..Default::default() });
    }

    fn standardised_input(&mut self, data: &Dataset) -> String {
        let Shape { height, width, channels } = data.shape;
        let (element, sizes) = match data.form {
            Form::Tokens => (INT64, vec![width]),
            Form::Pixels | Form::FloatPixels => (FLOAT, vec![channels, height, width]),
            Form::Features => (columns::element(&data.columns), vec![data.columns.len()]),
        };
        self.inputs.push(Port::batch("input", element, &sizes));
        let x = match data.form {
            Form::Tokens => return "input".to_owned(),
            Form::Pixels | Form::FloatPixels => "input".to_owned(),
            Form::Features => {
                let features = self.encoded("input", &data.columns);
                self.rename(&features, FEATURES);
                self.reshape(FEATURES, &[channels, 1, 1])
            }
        };
        let centred = self.with_channels("Sub", &x, &data.mean);
        self.with_channels("Div", &centred, &data.deviation)
    }

    /// `at_slot` gives the output of a slot that has a branch.
    fn module(
        &mut self,
        module: &Module,
        input: &str,
        at_slot: &mut dyn FnMut(&mut Self, usize, &str) -> Option<String>,
    ) -> String {
        let mut values = vec![input.to_owned()];
        for node in &module.graph.nodes {
            let inputs = [node.inputs[0], node.inputs[node.inputs.len() - 1]].map(|value| &values[value][..]);
            let blended =
                if let Layer::Slot { index } = node.layer { at_slot(self, index, inputs[0]) } else { None };
            values.push(blended.unwrap_or_else(|| self.layer(module, node, inputs)));
        }
        values.pop().unwrap_or_default()
    }

    fn conv(&mut self, module: &Module, node: &Node, x: &str, mut window: Window, groups: usize) -> String {
        let (mut shape, mut values) =
            (module.graph.tensor(node, 0).shape.clone(), module.values(node, 0).to_vec());
        // Along a side of 1 only one tap meets a pixel. OpenCV 4.12 gets a depthwise convolution wrong
        // unless the rest is left out.
        for axis in (0..2).filter(|&axis| {
            module.graph.shape(node.inputs[0]).sides()[axis] == 1 && node.shape.sides()[axis] == 1
        }) {
            let run = shape[axis + 3..].iter().product();
            values = values
                .chunks(run)
                .skip(window.before[axis])
                .step_by(window.kernel[axis])
                .flatten()
                .copied()
                .collect();
            (shape[axis + 2], window.kernel[axis], window.before[axis], window.after[axis]) = (1, 1, 0, 0);
        }
        let weight = self.constant(&shape, &values);
        let bias = (node.tensors.len() > 1).then(|| self.constant(&shape[..1], module.values(node, 1)));
        let inputs: Vec<&str> = [x, &weight].into_iter().chain(bias.as_deref()).collect();
        let attributes = window_attributes(window).into_iter().chain([Attribute::count("group", groups)]);
        self.op("Conv", &inputs, attributes.collect())
    }

    /// Over channels and, with `whole_example`, over pixels too.
    fn mean(&mut self, x: &str, whole_example: bool) -> String {
        // OpenCV 4.12 computes one ReduceMean over all three axes wrongly.
        let x = if whole_example { self.op("GlobalAveragePool", &[x], vec![]) } else { x.to_owned() };
        self.op("ReduceMean", &[&x], vec![Attribute::ints("axes", &[1])])
    }

    fn normalise(&mut self, x: &str, whole_example: bool, epsilon: f32) -> String {
        let mean = self.mean(x, whole_example);
        let centred = self.op("Sub", &[x, &mean], vec![]);
        let squares = self.op("Mul", &[&centred, &centred], vec![]);
        let variance = self.mean(&squares, whole_example);
        self.over_deviation(&centred, &variance, epsilon)
    }

    fn over_deviation(&mut self, centred: &str, variance: &str, epsilon: f32) -> String {
        let padded = self.with_channels("Add", variance, &[epsilon]);
        let deviation = self.op("Sqrt", &[&padded], vec![]);
        self.op("Div", &[centred, &deviation], vec![])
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

    fn normalise_groups(&mut self, x: &str, shape: Shape, groups: usize, epsilon: f32) -> String {
        let grouped = self.reshape(x, &[groups, shape.len() / groups]);
        let [ones, zeros] = [1.0, 0.0].map(|value| self.constant(&[groups], &vec![value; groups]));
        let y = self.op(
            "InstanceNormalization",
            &[&grouped, &ones, &zeros],
            vec![Attribute::number("epsilon", epsilon)],
        );
        self.reshape(&y, &[shape.channels, shape.height, shape.width])
    }

    fn normalise_faded(&mut self, x: &str, shape: Shape, fade: Fade, epsilon: f32) -> String {
        let (groups, shares) = (fade.groups.unwrap_or(1), fade.shares(shape.pixels()));
        let (width, pooled) = (shape.channels / groups, fade.groups.map_or(1, |_| shape.pixels()));
        let mean = |graph: &mut Self, x: &str, moment: usize| {
            let weights: Vec<f32> = shares.iter().map(|own| own[moment] * (width * pooled) as f32).collect();
            let weights = graph.constant(&[groups, width, 1], &weights);
            let weighted = graph.op("Mul", &[x, &weights], vec![]);
            graph.op(
                "ReduceMean",
                &[&weighted],
                vec![Attribute::ints("axes", if fade.groups.is_some() { &[2, 3] } else { &[2] })],
            )
        };
        let x = self.reshape(x, &[groups, width, shape.pixels()]);
        let centre = mean(self, &x, 0);
        let centred = self.op("Sub", &[&x, &centre], vec![]);
        let squares = self.op("Mul", &[&centred, &centred], vec![]);
        let variance = mean(self, &squares, 1);
        let y = self.over_deviation(&centred, &variance, epsilon);
        self.reshape(&y, &[shape.channels, shape.height, shape.width])
    }

    fn layer(&mut self, module: &Module, node: &Node, [x, other]: [&str; 2]) -> String {
        let channels = node.shape.channels;
        match node.layer {
            Layer::Conv { window, groups, .. } => self.conv(module, node, x, window, groups),
            Layer::BatchNorm { epsilon } => {
                let [mean, variance] = module.statistics(node);
                let [scale, shift, mean, variance] =
                    [module.values(node, 0), module.values(node, 1), mean, variance]
                        .map(|values| self.constant(&[channels], values));
                self.op(
                    "BatchNormalization",
                    &[x, &scale, &shift, &mean, &variance],
                    vec![Attribute::number("epsilon", epsilon)],
                )
            }
            Layer::GroupNorm { groups, epsilon } => {
                let y = if groups == 1 {
                    self.normalise(x, true, epsilon)
                } else {
                    self.normalise_groups(x, node.shape, groups, epsilon)
                };
                self.affine(&y, module.values(node, 0), module.values(node, 1))
            }
            Layer::LayerNorm { epsilon } => {
                let y = self.normalise(x, false, epsilon);
                self.affine(&y, module.values(node, 0), module.values(node, 1))
            }
            Layer::FadedNorm { groups, epsilon, ref alphas } => {
                let y = self.normalise_faded(x, node.shape, Fade { groups, alphas }, epsilon);
                self.affine(&y, module.values(node, 0), module.values(node, 1))
            }
            Layer::Relu => self.op("Relu", &[x], vec![]),
            Layer::LeakyRelu { slope } => self.op("LeakyRelu", &[x], vec![Attribute::number("alpha", slope)]),
            Layer::Clip { low, high } => {
                let [low, high] = [low, high].map(|bound| self.constant(&[], &[bound]));
                self.op("Clip", &[x, &low, &high], vec![])
            }
            Layer::Gelu => {
                let y = self.with_channels("Div", x, &[std::f32::consts::SQRT_2]);
                let y = self.op("Erf", &[&y], vec![]);
                let y = self.affine(&y, &[0.5], &[0.5]);
                self.op("Mul", &[x, &y], vec![])
            }
            Layer::Sigmoid => self.op("Sigmoid", &[x], vec![]),
            Layer::Tanh => self.op("Tanh", &[x], vec![]),
            // The window's padding does what ceil mode would, on which runtimes disagree.
            Layer::MaxPool { window } => self.op("MaxPool", &[x], window_attributes(window)),
            Layer::AvgPool { window, count_padding } => {
                let counting = Attribute::count("count_include_pad", count_padding.into());
                self.op(
                    "AveragePool",
                    &[x],
                    window_attributes(window).into_iter().chain([counting]).collect(),
                )
            }
            Layer::Pad { before, after } => {
                let sizes = [[0; 2], before, [0; 2], after].into_iter().flatten();
                let pads = self.initializer(
                    INT64,
                    &[8],
                    sizes.flat_map(|size| (size as i64).to_le_bytes()).collect(),
                );
                self.op("Pad", &[x, &pads], vec![])
            }
            Layer::Mean => self.op("GlobalAveragePool", &[x], vec![]),
            Layer::Flatten => self.reshape(x, &[channels, 1, 1]),
            Layer::Add => self.op("Add", &[x, other], vec![]),
            Layer::Sub => self.op("Sub", &[x, other], vec![]),
            Layer::Mul => self.op("Mul", &[x, other], vec![]),
            Layer::Rescale { ref scale, ref offset } if *scale == [1.0] => {
                self.with_channels("Add", x, offset)
            }
            Layer::Rescale { ref scale, ref offset } if scale.len() > channels => {
                let Shape { height, width, .. } = node.shape;
                let [scale, offset] = [scale, offset].map(|values| {
                    let planes =
                        (0..channels).flat_map(|channel| values[channel..].iter().step_by(channels).copied());
                    self.constant(&[channels, height, width], &planes.collect::<Vec<_>>())
                });
                let y = self.op("Mul", &[x, &scale], vec![]);
                self.op("Add", &[&y, &offset], vec![])
            }
            Layer::Rescale { ref scale, ref offset } => self.affine(x, scale, offset),
            Layer::TanhScale => self.with_channels("Mul", x, &[module.values(node, 0)[0].tanh()]),
            Layer::Dropout { .. } | Layer::Slot { .. } => x.to_owned(),
            Layer::Concat => self.op("Concat", &[x, other], vec![Attribute::count("axis", 1)]),
            Layer::Embed { .. } => {
                let [table, positions] = [0, 1].map(|index| {
                    self.constant(&module.graph.tensor(node, index).shape, module.values(node, index))
                });
                let y = self.op("Gather", &[&table, x], vec![]);
                let y = self.op("Add", &[&y, &positions], vec![]);
                let y = self.transpose(&y, &[0, 2, 1]);
                self.reshape(&y, &[channels, 1, node.shape.width])
            }
            Layer::Attend { heads, window } => self.attend(x, node.shape, heads, window),
        }
    }
}
