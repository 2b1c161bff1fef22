//! A scene's host, whether the scene writes it or a file holds it, fitted to the data.

use super::backbone::PretrainedHost;
use esper_base::Stop;
use esper_base::{Error, Result, Shape, notes, refuse};
use esper_data::Store;
use esper_data::{Dataset, Form, Outline};
use esper_network::exchange::{OnnxFile, OnnxInput};
use esper_network::{Catalog, Draft, Entry, Places, written_host, written_layers};

use super::catalog::catalog_of;
use super::pretrained::is_trained;
use crate::scene::{Host, Scene, Source};

/// Stands for a side that neither a model nor its scene fixes, while only its blocks are counted.
const NOMINAL_SIDE: usize = 224;

pub(crate) enum HostSource {
    Written(Vec<Entry>),
    Imported(Box<OnnxFile>),
    Pretrained(PretrainedHost),
}

/// `scene`, checked, and with slots that suit its host if it names none.
pub(crate) fn with_slots(mut scene: Scene) -> Result<Scene> {
    scene.check()?;
    scene.reuse_slots |= scene.rescales();
    let names_layers = scene.wants_slots_everywhere() || scene.slots.iter().any(|slot| slot.layer.is_some());
    if names_layers && !scene.has_variety() {
        let host = nominal_host(&scene)?.finish().map_err(|cause| Error::Input(format!("host: {cause}")))?;
        scene.locate_slots(&Places::new(host))?;
        scene.check()?;
    } else if scene.lacks_slots() && !scene.has_variety() {
        let blocks = match HostSource::open(&scene)? {
            HostSource::Written(_) => scene.host.blocks().unwrap_or_default(),
            HostSource::Pretrained(host) => vec![None; host.blocks()],
            HostSource::Imported(file) => {
                vec![None; imported(&file, own_shape(&file, &scene), None, &scene)?.blocks()]
            }
        };
        scene.place_slots(blocks);
        scene.check()?;
    }
    Ok(scene)
}

/// The scene's host before its data has been read, which has the same layers and groups as after.
fn nominal_host(scene: &Scene) -> Result<Draft> {
    let entries = match HostSource::open(scene)? {
        HostSource::Imported(file) => return imported(&file, own_shape(&file, scene), None, scene),
        HostSource::Pretrained(host) => {
            let shape = Shape { height: NOMINAL_SIDE, width: NOMINAL_SIDE, channels: 3 };
            return host.draft(&Outline { shape, form: Form::Pixels, classes: 2, examples: 0 }, None);
        }
        HostSource::Written(entries) => entries,
    };
    let on = |channels: usize| {
        let side = scene.data.size.unwrap_or(NOMINAL_SIDE);
        let (shape, form) = match scene.host.context() {
            Some(width) => (Shape { height: 1, width, channels: 1 }, Form::Tokens),
            None => (Shape { height: side, width: side, channels }, Form::Pixels),
        };
        written_layers(
            &entries,
            &Outline::of_settings(&scene.data).unwrap_or(Outline { shape, form, classes: 2, examples: 0 }),
        )
    };
    // A first layer in groups fits only some numbers of channels.
    on(3).or_else(|cause| {
        (1..=64).find_map(|channels| on(channels).ok()).ok_or(Error::Input(format!("host: {cause}")))
    })
}

/// `scene` [`with_slots`], and with a rate that suits its host if it names none.
pub(crate) fn with_defaults(scene: Scene) -> Result<Scene> {
    let mut scene = with_slots(scene)?;
    if !scene.lacks_rate() || scene.has_variety() {
        return Ok(scene);
    }
    let trained = match HostSource::open(&scene)? {
        HostSource::Imported(file) => {
            let host = imported(&file, own_shape(&file, &scene), None, &scene)?.finish();
            host.is_ok_and(|host| is_trained(&host)).then(|| file.path.display().to_string())
        }
        HostSource::Pretrained(host) => Some(host.backbone.file.repository.to_owned()),
        HostSource::Written(_) => None,
    };
    if let Some(name) = trained
        && scene.fine_tune()
    {
        notes::inform(format!("{name} has been trained, so training.lr is {}", scene.training.lr));
    }
    Ok(scene)
}

/// The shape that a model was exported for.
fn own_shape(file: &OnnxFile, scene: &Scene) -> Shape {
    match file.input {
        OnnxInput::Images { channels, sides } => {
            let of_folder =
                if let Source::ImageFolder { size, .. } = scene.data.source { Some(size) } else { None };
            let of_data = scene
                .data
                .size
                .or(of_folder)
                .or(Outline::of_settings(&scene.data).map(|data| data.shape.width));
            let [height, width] = sides.map(|side| side.or(of_data).unwrap_or(NOMINAL_SIDE).min(1 << 16));
            Shape { height, width, channels: channels.min(1 << 16) }
        }
        OnnxInput::Series { channels, steps } => Shape {
            height: 1,
            width: steps.unwrap_or(NOMINAL_SIDE).min(1 << 24),
            channels: channels.min(1 << 16),
        },
        OnnxInput::Features(features) => Shape::vector(features.min(1 << 24)),
        OnnxInput::Tokens(context) => Shape { height: 1, width: context, channels: 1 },
    }
}

fn imported(
    file: &OnnxFile,
    shape: Shape,
    classes: Option<&[Option<usize>]>,
    scene: &Scene,
) -> Result<Draft> {
    file.host(shape, classes, scene.host.restore_norms()).map_err(|cause| Error::in_file(&file.path, cause))
}

/// The shape in which a model gets the data's examples.
pub(super) fn fitted_shape(file: &OnnxFile, data: &Outline) -> Result<Shape> {
    let (shape, path) = (data.shape, file.path.display());
    match (file.input, data.form) {
        (OnnxInput::Images { channels: channels @ ..=4, .. }, Form::Pixels | Form::FloatPixels)
            if shape.channels == 1 =>
        {
            Ok(shape.with_channels(channels))
        }
        (OnnxInput::Images { channels, .. }, Form::Pixels | Form::FloatPixels)
            if shape.channels == channels =>
        {
            Ok(shape)
        }
        (OnnxInput::Series { channels, .. }, Form::Series) if shape.channels == channels => Ok(shape),
        (OnnxInput::Features(features), form) if form != Form::Tokens && features == shape.len() => Ok(shape),
        (OnnxInput::Tokens(_), Form::Tokens) => Ok(shape),
        (OnnxInput::Images { channels, .. }, form) => {
            refuse!("{path} reads images of {channels} channels, and data.source has {form:?} of {shape}")
        }
        (OnnxInput::Series { channels, .. }, form) => {
            let held = form.describe(shape);
            refuse!(
                "{path} reads series of {channels} channels, and data.source has {held}; data.axes says how arrays are read"
            )
        }
        (OnnxInput::Features(features), form) => {
            refuse!("{path} reads {features} features, and data.source has {form:?} of {shape}")
        }
        (OnnxInput::Tokens(_), _) => refuse!("{path} reads tokens, so data.source must be Text"),
    }
}

/// For each of the data's `classes`, its place among a model's `outputs`; `None` if they share none. Our exports
/// match by name, and others by place.
pub(crate) fn places_in(file: &OnnxFile, outputs: usize, classes: &[String]) -> Option<Vec<Option<usize>>> {
    let places: Vec<_> = match &file.classes {
        Some(own) => {
            classes.iter().map(|class| own.iter().take(outputs).position(|name| name == class)).collect()
        }
        None => (0..classes.len()).map(|place| (outputs == classes.len()).then_some(place)).collect(),
    };
    places.iter().any(Option::is_some).then_some(places)
}

impl HostSource {
    pub fn open(scene: &Scene) -> Result<Self> {
        match &scene.host {
            Host::Onnx { path, .. } => Ok(Self::Imported(Box::new(OnnxFile::open(path)?))),
            Host::Pretrained { name, blocks } => PretrainedHost::open(name, *blocks).map(Self::Pretrained),
            written => Ok(Self::Written(written.layers().unwrap_or_default())),
        }
    }

    /// The bytes of text in an example, if the host reads text.
    pub fn context(&self, scene: &Scene) -> Option<usize> {
        match self {
            Self::Imported(file) => {
                if let OnnxInput::Tokens(context) = file.input {
                    Some(context)
                } else {
                    None
                }
            }
            _ => scene.host.context(),
        }
    }

    pub fn file(&self) -> Option<&OnnxFile> {
        if let Self::Imported(file) = self { Some(file) } else { None }
    }

    /// The contents of a pretrained host's file, which may have to be downloaded.
    pub fn weights(&self, store: &Store, stop: &Stop) -> Result<Option<Vec<u8>>> {
        if let Self::Pretrained(host) = self { host.weights(store, stop).map(Some) } else { Ok(None) }
    }

    /// Gives `data` the channels and the scale that a host with weights expects.
    pub fn adapt(&self, data: &mut Dataset, scene: &Scene) -> Result<()> {
        if let Self::Pretrained(host) = self {
            return host.adapt(data);
        }
        let (Self::Imported(file), Host::Onnx { mean, deviation, .. }) = (self, &scene.host) else {
            return Ok(());
        };
        let channels = fitted_shape(file, &data.outline())?.channels;
        if channels != data.shape.channels {
            notes::inform(format!(
                "{} reads {channels} channels, so each gets the grey image",
                file.path.display()
            ));
            data.repeat_channel(channels);
        }
        let for_channels = |field: &str, given: &Option<Vec<f64>>, default: f32| match given.as_deref() {
            None => Ok(vec![default; channels]),
            Some(_) if data.form == Form::Tokens => {
                refuse!("host.{field} is not for a host that reads tokens")
            }
            Some(values) if [1, channels].contains(&values.len()) => {
                Ok(values.iter().cycle().take(channels).map(|&value| value as f32).collect())
            }
            Some(values) => refuse!(
                "host.{field} has {} values; it needs one, or one for each of {channels} channels",
                values.len()
            ),
        };
        (data.mean, data.deviation) =
            (for_channels("mean", mean, 0.0)?, for_channels("deviation", deviation, 1.0)?);
        if data.form.has_floats() && mean.is_none() && deviation.is_none() && !file.is_ours {
            notes::inform(format!(
                "{} gets the data's numbers as they are; host.mean and host.deviation would standardise them",
                file.path.display()
            ));
        }
        (data.host_checksum, data.pretrained) = (Some(file.checksum.clone()), file.pretrained.clone());
        Ok(())
    }

    /// The scene's graphs. `classes` are the data's, if it has been read, and `weights` are [`Self::weights`].
    pub fn catalog(
        &self,
        scene: &Scene,
        data: &Outline,
        classes: Option<&[String]>,
        weights: Option<&[u8]>,
    ) -> Result<Catalog> {
        let (draft, has_new_head) = match self {
            Self::Written(entries) => {
                (written_host(entries, data).map_err(|cause| Error::Input(format!("host: {cause}")))?, false)
            }
            Self::Imported(file) => imported_for(file, data, classes, scene)?,
            Self::Pretrained(host) => {
                let draft = host.draft(data, weights)?;
                let is_new = draft.nodes().last().is_some_and(|head| head.starts.is_empty());
                (draft, is_new)
            }
        };
        let mut catalog = catalog_of(scene, draft, data)?;
        catalog.has_new_head = has_new_head;
        Ok(catalog)
    }
}

/// Also says whether its last layer was changed.
fn imported_for(
    file: &OnnxFile,
    data: &Outline,
    classes: Option<&[String]>,
    scene: &Scene,
) -> Result<(Draft, bool)> {
    let (shape, path) = (fitted_shape(file, data)?, file.path.display());
    let other_size = match file.input {
        OnnxInput::Images { sides: [Some(height), Some(width)], .. } if [height, width] != shape.sides() => {
            format!(
                "it was exported for images of {height}x{width}, and these are {}x{}; data.size scales them",
                shape.height, shape.width
            )
        }
        OnnxInput::Series { steps: Some(steps), .. } if steps != shape.width => {
            format!("it was exported for series of {steps} steps, and these have {}", shape.width)
        }
        _ => String::new(),
    };
    let draft = match imported(file, shape, None, scene) {
        Err(error) if !other_size.is_empty() => refuse!("{error}; {other_size}"),
        draft => draft?,
    };
    let (found, wanted) = (draft.shape(draft.nodes().len()), data.logits());
    if found.sides() != wanted.sides() {
        refuse!("{path}: it gives {found}, which is not a logit for each class");
    }
    if !other_size.is_empty() {
        notes::warn(format!("{path}: {other_size}"));
    }
    if found == wanted && file.classes.as_deref().zip(classes).is_none_or(|(own, classes)| own == classes) {
        return Ok((draft, false));
    }
    let places = classes.and_then(|classes| places_in(file, found.channels, classes));
    let lost =
        file.classes.iter().flatten().filter(|&own| classes.is_some_and(|classes| !classes.contains(own)));
    let lost = notes::some_of(lost);
    if places.is_some() && !lost.is_empty() {
        notes::warn(format!(
            "{path}: the data has no example of {lost}, so the network will no longer give that answer"
        ));
    }
    match &places {
        Some(places) => notes::inform(format!(
            "{path}: it knows {} of the data's {} classes, and keeps its last layer's weights for those",
            places.iter().flatten().count(),
            places.len()
        )),
        None => notes::warn(format!(
            "{path}: it has {} classes and the data {} others, so its last layer is replaced",
            found.channels, wanted.channels
        )),
    }
    let draft = imported(file, shape, Some(&places.unwrap_or(vec![None; wanted.channels])), scene)?;
    if draft.shape(draft.nodes().len()) != wanted {
        refuse!(
            "{path}: it does not end in a layer with an output for each class, so it needs data of its own classes"
        );
    }
    Ok((draft, true))
}
