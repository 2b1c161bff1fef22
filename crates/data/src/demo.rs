//! The built-in data: Fashion-MNIST (Zalando SE, MIT licence), cut down by `tools/make/demo-data`.

use esper_base::{Error, Result, Shape};

use crate::{Form, Outline, Raw, idx};

pub(crate) const OUTLINE: Outline = Outline {
    shape: Shape { height: 14, width: 14, channels: 1 },
    form: Form::Pixels,
    classes: 10,
    examples: 5_000,
};

const CLASSES: [&str; OUTLINE.classes] = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
];

pub(crate) fn read() -> Result<Raw> {
    let parse = |bytes: &[u8]| {
        idx::parse(bytes, f64::MAX).map_err(|cause| Error::Failure(format!("the built-in data: {cause}")))
    };
    let (images, labels) =
        (parse(include_bytes!("demo/images.idx.gz"))?, parse(include_bytes!("demo/labels.idx.gz"))?);
    let (shape, mut train) = idx::pair(images, labels).map_err(Error::Failure)?;
    let test = train.split_off(OUTLINE.examples);
    Ok(Raw { shape, classes: CLASSES.map(String::from).into(), train, test, ..Raw::default() })
}
