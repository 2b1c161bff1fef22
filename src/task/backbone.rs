//! A published network as a scene's host.

use std::fs;
use std::path::{Path, PathBuf};

use esper_base::{Error, Result, Stop, notes, refuse};
use esper_data::{Dataset, Form, Outline, Store, WEIGHTS_FILE};
use esper_network::{BACKBONES, Backbone, Draft};

/// On smaller images, the last stages have a single pixel.
const LEAST_SIDE: usize = 64;

pub(crate) struct PretrainedHost {
    pub backbone: &'static Backbone,
    blocks: Option<usize>,
    /// The copy of its weights that the scene names.
    copy: Option<PathBuf>,
}

impl PretrainedHost {
    /// It reads no weights yet.
    pub fn open(name: &Path, blocks: Option<usize>) -> Result<Self> {
        let (backbone, copy) = match name.to_str().and_then(Backbone::named) {
            Some(backbone) => (backbone, None),
            None => {
                let copy = if name.is_dir() { name.join(WEIGHTS_FILE) } else { name.to_owned() };
                (backbone_in(&copy)?, Some(copy))
            }
        };
        let (name, most) = (backbone.file.repository, backbone.blocks);
        match blocks {
            Some(blocks) if !(1..=most).contains(&blocks) => {
                refuse!("host.blocks is {blocks}; for {name} it must be from 1 to {most}")
            }
            _ => Ok(Self { backbone, blocks, copy }),
        }
    }

    pub fn blocks(&self) -> usize {
        self.blocks.unwrap_or(self.backbone.blocks)
    }

    /// The contents of its file.
    pub fn weights(&self, store: &Store, stop: &Stop) -> Result<Vec<u8>> {
        let file = &self.backbone.file;
        self.copy.as_ref().map_or_else(|| file.get(store, stop), |copy| file.read(copy))
    }

    fn check(&self, &Outline { shape, form, .. }: &Outline) -> Result<()> {
        if !form.is_image() || ![1, 3].contains(&shape.channels) {
            let name = self.backbone.file.repository;
            refuse!("{name} reads grey or colour images, and data.source has {form:?} of {shape}");
        }
        Ok(())
    }

    /// Gives `data` the channels and the scale that the network learnt on.
    pub fn adapt(&self, data: &mut Dataset) -> Result<()> {
        self.check(&data.outline())?;
        let (name, [height, width]) = (self.backbone.file.repository, data.shape.sides());
        if height.max(width) < LEAST_SIDE {
            notes::warn(format!(
                "{name} learnt from images of 224x224, and these are {width}x{height}; data.size scales them"
            ));
        }
        if data.shape.channels == 1 {
            data.repeat_channel(3);
            (data.mean, data.deviation) = (data.mean.repeat(3), data.deviation.repeat(3));
        }
        // Floats have no known range, so they keep their own standardisation.
        if data.form == Form::Pixels {
            (data.mean, data.deviation) = (Backbone::MEAN.into(), Backbone::DEVIATION.into());
        }
        data.host_checksum = Some(self.backbone.file.sha256.to_owned());
        data.pretrained = Some(self.backbone.attribution());
        Ok(())
    }

    /// Without its `weights`, only its shape is right.
    pub fn draft(&self, data: &Outline, weights: Option<&[u8]>) -> Result<Draft> {
        self.check(data)?;
        let draft = self.backbone.host(data.shape.with_channels(3), self.blocks, data.classes, weights);
        draft.map_err(|cause| Error::Input(format!("host: {cause}")))
    }
}

/// The network whose file has the length of `copy`. Reading that checks the rest.
fn backbone_in(copy: &Path) -> Result<&'static Backbone> {
    let names = BACKBONES.each_ref().map(|backbone| backbone.file.repository).join(", ");
    let Ok(file) = fs::metadata(copy) else {
        refuse!(
            "host: there is no {}; Pretrained takes a folder that holds {WEIGHTS_FILE}, or one of {names}",
            copy.display()
        );
    };
    let found = BACKBONES.iter().find(|backbone| backbone.file.bytes as u64 == file.len());
    found.ok_or_else(|| Error::in_file(copy, format!("it is cut or altered, or is none of {names}")))
}
