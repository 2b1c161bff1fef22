//! Any ONNX graph must give onnxruntime's outputs, or be refused.

use std::collections::BTreeSet;

use esper_base::Shape;
use esper_data::{Examples, Form};
use serde::Deserialize;

use super::*;
use crate::task::tests::backends::backends;

/// What must be in some graph that is taken, so that refusing cannot pass for reading.
const TAKEN: &str = "Add AveragePool.auto_pad AveragePool.ceil_mode AveragePool.count_include_pad AveragePool.pads \
    BatchNormalization.epsilon Cast Clip.min Concat Constant.value Constant.value_float Constant.value_floats \
    Constant.value_ints Conv.auto_pad Conv.pads Conv.strides Div Dropout Erf Flatten.axis Gather Gelu.approximate \
    Gemm.alpha Gemm.beta GlobalAveragePool GlobalMaxPool GroupNormalization HardSigmoid.alpha HardSwish \
    InstanceNormalization LayerNormalization LeakyRelu.alpha LogSoftmax MatMul MaxPool.ceil_mode Mul Pad Pow \
    ReduceMean.keepdims Relu Reshape.allowzero Sigmoid Slice Softmax.axis Sqrt Squeeze Sub Tanh Transpose Unsqueeze";

#[derive(Deserialize)]
struct Case {
    shape: Shape,
    examples: Vec<f32>,
    outputs: Vec<f32>,
    /// The last node, which a host leaves out.
    ending: String,
    /// Each operator, and each with each of its attributes.
    uses: Vec<String>,
}

impl Case {
    fn data(&self) -> Dataset {
        let count = self.examples.len() / self.shape.len();
        Dataset {
            shape: self.shape,
            form: if self.shape.pixels() == 1 { Form::Features } else { Form::FloatPixels },
            classes: (0..(self.outputs.len() / count).max(2)).map(|class| class.to_string()).collect(),
            parts: [(); 3].map(|()| Examples::of_floats(self.examples.iter().copied(), vec![0; count])),
            ..Dataset::default()
        }
    }

    /// What the file would make of one example's `logits`.
    fn outputs_of(&self, logits: &[f32]) -> Vec<f32> {
        let is_single = self.outputs.len() * self.shape.len() == self.examples.len();
        let logits = if is_single { vec![logits[1] - logits[0]] } else { logits.to_vec() };
        let total = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln() as f32;
        let output = |logit: f32| match &self.ending[..] {
            "Sigmoid" => (1.0 + (-logit).exp()).recip(),
            "Softmax" => (logit - total).exp(),
            "LogSoftmax" => logit - total,
            _ => logit,
        };
        logits.into_iter().map(output).collect()
    }
}

#[test]
fn random_onnx_graphs_give_onnxruntimes_outputs_or_are_refused_by_name() {
    let Some(mut write) = outside::python("random_onnx.py", "onnx, onnxruntime") else { return };
    let (folder, seeds) = (tempfile::tempdir().unwrap(), random_graphs(0..700));
    outside::succeed(write.arg(folder.path()).args([seeds.start, seeds.end].map(|seed| seed.to_string())));
    let (mut taken, mut used, mut faults) = (0, BTreeSet::new(), Vec::new());
    for seed in seeds.clone() {
        let Ok(text) = std::fs::read(folder.path().join(format!("{seed}.json"))) else { continue };
        let (case, model) =
            (serde_json::from_slice::<Case>(&text).unwrap(), folder.path().join(format!("{seed}.onnx")));
        let data = case.data();
        match backends()
            .map(|backend| imported_logits(&model, data.clone(), backend))
            .collect::<Result<Vec<_>>>()
        {
            Ok(found) => {
                for logits in found {
                    let ours: Vec<f32> =
                        logits.chunks(data.classes.len()).flat_map(|row| case.outputs_of(row)).collect();
                    if ours.len() != case.outputs.len()
                        || esper_base::testing::first_mismatch(&ours, &case.outputs, 2e-4).is_some()
                    {
                        faults.push(format!("{seed}: {ours:?}, not {:?}; {:?}", case.outputs, case.uses));
                    }
                }
                taken += 1;
                used.extend(case.uses);
            }
            Err(Error::Input(cause)) if cause.contains(" node `") => println!("{seed}: {cause}"),
            Err(error) => faults.push(format!("{seed}: {error}")),
        }
    }
    println!("{taken} of {} are taken", seeds.len());
    assert!(faults.is_empty(), "{faults:#?}");
    let missing: Vec<_> = TAKEN.split(' ').filter(|wanted| !used.contains(*wanted)).collect();
    assert!(3 * taken > seeds.len() && missing.is_empty(), "{taken} are taken, and none with {missing:?}");
}
