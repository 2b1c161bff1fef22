//! A scene's host and teacher, as far as they decide how its data is read.

use esper_base::Result;
use esper_data::{Dataset, Encoding, Reader};
use esper_network::exchange::{OnnxFile, OnnxInput};

use super::{HostSource, seen, teacher};
use crate::scene::Scene;

pub(crate) struct Models {
    pub host: HostSource,
    teacher: Option<OnnxFile>,
    /// What they are known to have learnt from.
    seen: Vec<u64>,
}

impl Models {
    pub fn open(scene: &Scene) -> Result<Self> {
        let (host, teacher) = (HostSource::open(scene)?, teacher::open(scene)?);
        let seen = seen::by(host.file().into_iter().chain(&teacher).map(|file| file.path.as_path()))?;
        Ok(Self { host, teacher, seen })
    }

    /// `usual`, made to give the features that they take, and to test on nothing that they have seen.
    pub fn reader<'a>(&'a self, usual: Reader<'a>) -> Reader<'a> {
        let encoding = match self.host.file().or(self.teacher.as_ref()) {
            Some(file) => file.columns.as_deref().map_or(Encoding::Plain, Encoding::Stored),
            None => Encoding::Fitted,
        };
        let expects_images = match self.host.file().or(self.teacher.as_ref()) {
            Some(file) => matches!(file.input, OnnxInput::Images { .. }),
            None => matches!(self.host, HostSource::Pretrained(_)),
        };
        Reader { encoding, expects_images, seen: &self.seen, ..usual }
    }

    /// Gives `data` the channels and the scale that the host expects, and a checksum of both.
    pub fn adapt(&self, data: &mut Dataset, scene: &Scene) -> Result<()> {
        self.host.adapt(data, scene)?;
        if let Some(teacher) = &self.teacher {
            data.host_checksum.get_or_insert_default().push_str(&teacher.checksum);
        }
        Ok(())
    }
}
