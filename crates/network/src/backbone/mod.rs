//! Published networks that a host can start from, built from our own layers.

mod architectures;
mod builder;

use esper_base::Shape;
use esper_data::{Attribution, HubFile};

use self::architectures::{MOBILENET_V3_SMALL_050, MOBILENET_V3_SMALL_100};
use self::builder::Builder;
use crate::{Draft, ValueId};

type Result<T> = std::result::Result<T, String>;

/// One of timm's networks, trained on ImageNet.
#[derive(Debug)]
pub struct Backbone {
    pub file: HubFile<'static>,
    pub licence: &'static str,
    /// How many blocks follow its stem.
    pub blocks: usize,
    /// The name of its last layer.
    classifier: &'static str,
    /// Adds its layers up to the features that the last reads.
    body: fn(&mut Builder) -> Result<ValueId>,
}

pub static BACKBONES: [Backbone; 4] = [
    Backbone {
        file: HubFile {
            repository: "timm/mobilenetv3_small_100.lamb_in1k",
            bytes: 10_241_912,
            sha256: "46d2c063b18125884c48937afa4c49e18128869e52e8db96df48bf0a4d7ff697",
        },
        licence: "Apache-2.0",
        blocks: 12,
        classifier: "classifier",
        body: |builder| architectures::mobilenet_v3(builder, &MOBILENET_V3_SMALL_100),
    },
    Backbone {
        file: HubFile {
            repository: "timm/mobilenetv3_small_050.lamb_in1k",
            bytes: 6_420_754,
            sha256: "2e3f6937afd4b3704450518a2710168775d6c70ebfb7a0e9aaf06200c6fbe0c4",
        },
        licence: "Apache-2.0",
        blocks: 12,
        classifier: "classifier",
        body: |builder| architectures::mobilenet_v3(builder, &MOBILENET_V3_SMALL_050),
    },
    Backbone {
        file: HubFile {
            repository: "timm/mobilenetv4_conv_small.e2400_r224_in1k",
            bytes: 15_223_016,
            sha256: "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4",
        },
        licence: "Apache-2.0",
        blocks: 17,
        classifier: "classifier",
        body: architectures::mobilenet_v4,
    },
    Backbone {
        file: HubFile {
            repository: "timm/resnet18.a1_in1k",
            bytes: 46_807_446,
            sha256: "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        },
        licence: "Apache-2.0",
        blocks: 8,
        classifier: "fc",
        body: architectures::resnet18,
    },
];

impl Backbone {
    /// ImageNet's classes, and what each channel of its images was standardised by.
    pub const CLASSES: usize = 1_000;
    pub const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
    pub const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

    pub fn named(name: &str) -> Option<&'static Self> {
        BACKBONES.iter().find(|backbone| backbone.file.repository == name)
    }

    pub fn attribution(&self) -> Attribution {
        Attribution { name: self.file.repository.to_owned(), licence: self.licence.to_owned() }
    }

    /// Its first `blocks`, or all of it, under a last layer for this many `classes`. That layer is new, unless the whole
    /// network has ImageNet's number of them. Without the contents of its file, every layer starts at random.
    pub fn host(
        &self,
        input: Shape,
        blocks: Option<usize>,
        classes: usize,
        file: Option<&[u8]>,
    ) -> Result<Draft> {
        let mut builder = Builder::new(input, blocks, file)?;
        let features = (self.body)(&mut builder)?;
        builder.finish(
            features,
            classes,
            (blocks.is_none() && classes == Self::CLASSES).then_some(self.classifier),
        )
    }
}
