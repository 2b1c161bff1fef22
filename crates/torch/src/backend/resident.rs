//! A data set on a device, and batches cut from it there.

use std::sync::{Mutex, PoisonError};

use esper_data::{Dataset, Form, MAX_SHIFT, Part, Pick};
use tch::{Device, Kind, Tensor};

use crate::error::Result;

/// One part of the data set, and the standardisation.
pub(super) struct Examples {
    /// [examples, height, width, channels], as bytes or floats.
    inputs: Tensor,
    /// [examples, targets], in 32 bits.
    labels: Tensor,
    /// For bytes, each channel's slope and intercept; for floats, its mean and deviation.
    scaling: [Tensor; 2],
}

/// Uploaded once and only read after that, so every stream may use it.
pub(super) struct Resident {
    pub device: Device,
    /// Locked only to take handles: a tensor may be sent to a thread, but not shared.
    parts: Mutex<Vec<Examples>>,
}

impl Resident {
    pub fn new(data: &Dataset, device: Device) -> Result<Self> {
        let has_floats = data.form.has_floats();
        let scaling = if has_floats {
            (data.mean.clone(), data.deviation.clone())
        } else {
            data.standardisation().into_iter().unzip()
        };
        let shape = [-1, data.shape.height as i64, data.shape.width as i64, data.shape.channels as i64];
        let part = |part: Part| {
            let examples = data.part(part);
            let targets = (0..examples.len()).flat_map(|index| data.targets(part, index));
            let labels: Vec<i32> = targets.map(|target| target as i32).collect();
            Ok(Examples {
                inputs: if has_floats {
                    upload(&examples.floats().collect::<Vec<_>>(), &shape, device)?
                } else {
                    upload(&examples.inputs, &shape, device)?
                },
                labels: upload(&labels, &[examples.len() as i64, -1], device)?,
                scaling: [upload(&scaling.0, &[-1], device)?, upload(&scaling.1, &[-1], device)?],
            })
        };
        Ok(Self {
            device,
            parts: Mutex::new(
                [Part::Train, Part::Validation, Part::Test].into_iter().map(part).collect::<Result<_>>()?,
            ),
        })
    }

    pub(super) fn part(&self, part: Part) -> Examples {
        let parts = self.parts.lock().unwrap_or_else(PoisonError::into_inner);
        let Examples { inputs, labels, scaling } = &parts[part as usize];
        Examples {
            inputs: inputs.shallow_clone(),
            labels: labels.shallow_clone(),
            scaling: scaling.each_ref().map(Tensor::shallow_clone),
        }
    }
}

pub(super) fn upload<T: tch::kind::Element>(values: &[T], shape: &[i64], device: Device) -> Result<Tensor> {
    crate::runtime::count_copy();
    Ok(Tensor::f_from_slice(values)?.f_view(shape)?.f_to(device)?)
}

/// An epoch's picks on the device.
pub(super) struct Order {
    /// [batches, batch, 4]: the example, the crop's top row, its first column, and the step between columns.
    picks: Tensor,
    augmented: bool,
    /// The black pixels that go around each example. A series has none, and keeps its last value past each end.
    padding: i64,
    /// [batches, batch, 2, 3]: the affine maps of the zooms, if there are any.
    zooms: Option<Tensor>,
    /// [batches, batch, 1, 1, channels, 2]: each channel's gain and offset, if series are jittered.
    jitter: Option<Tensor>,
}

impl Order {
    pub fn new(picks: &[Pick], batch: usize, data: &Dataset, device: Device) -> Result<Self> {
        let padding = if data.form == Form::Series { 0 } else { MAX_SHIFT as i64 };
        let row = |pick: &Pick| {
            let [top, left] = pick.shift.map(|shift| padding + i64::from(shift));
            let (first, step) = if pick.flip { (left + data.shape.width as i64 - 1, -1) } else { (left, 1) };
            [i64::from(pick.index), top, first, step]
        };
        let rows: Vec<i64> = picks.iter().flat_map(row).collect();
        let map = |pick: &Pick| {
            let [(height, down), (width, across)] = pick.margins.map(|margins| {
                let [before, after] = margins.map(|margin| f32::from(margin) / 256.0);
                (1.0 - before - after, before - after)
            });
            [width, 0.0, across, 0.0, height, down]
        };
        let zooms = picks
            .iter()
            .any(|pick| pick.is_zoomed())
            .then(|| upload(&Vec::from_iter(picks.iter().flat_map(map)), &[-1, batch as i64, 2, 3], device));
        let jitter = picks.iter().any(|pick| pick.is_jittered()).then(|| {
            let lines = Vec::from_iter(picks.iter().flat_map(|&pick| data.jitter(pick)).flatten());
            upload(&lines, &[-1, batch as i64, 1, 1, data.shape.channels as i64, 2], device)
        });
        Ok(Self {
            jitter: jitter.transpose()?,
            zooms: zooms.transpose()?,
            picks: upload(&rows, &[-1, batch as i64, 4], device)?,
            augmented: !picks.iter().all(|pick| pick.is_plain()),
            padding,
        })
    }
}

/// As [`Dataset::zoomed`].
fn zoomed(images: &Tensor, maps: &Tensor) -> Result<Tensor> {
    const BILINEAR: i64 = 0;
    const BORDER: i64 = 1;
    let planes = images.f_permute([0, 3, 1, 2])?.f_to_kind(Kind::Float)?;
    let grid = Tensor::f_affine_grid_generator(maps, planes.size(), false)?;
    let zoomed = planes.f_grid_sampler_2d(&grid, BILINEAR, BORDER, false)?.f_permute([0, 2, 3, 1])?;
    Ok(match images.f_kind()? {
        Kind::Float => zoomed,
        bytes => zoomed.f_round()?.f_to_kind(bytes)?,
    })
}

impl Examples {
    /// [batch, height, width, 1, channels]: one copy serves every host.
    fn standardise(&self, images: &Tensor) -> Result<Tensor> {
        let standardised = match (images.f_kind()?, &self.scaling) {
            (Kind::Float, [mean, deviation]) => images.f_sub(mean)?.f_div(deviation)?,
            (_, [slope, intercept]) => intercept.f_addcmul(&images.f_to_kind(Kind::Float)?, slope)?,
        };
        Ok(standardised.f_unsqueeze(3)?)
    }

    /// Inputs and labels of `length` examples in a row.
    pub fn run(&self, start: usize, length: usize) -> Result<(Tensor, Tensor)> {
        let cut = |tensor: &Tensor| tensor.f_narrow(0, start as i64, length as i64);
        Ok((self.standardise(&cut(&self.inputs)?)?, cut(&self.labels)?.f_to_kind(Kind::Int64)?))
    }

    /// Inputs and labels of a batch of picks.
    pub fn batch(&self, order: &Order, batch: usize) -> Result<(Tensor, Tensor)> {
        let picks = order.picks.f_get(batch as i64)?;
        let indices = picks.f_select(1, 0)?;
        let mut images = self.inputs.f_index_select(0, &indices)?;
        if let Some(zooms) = &order.zooms {
            images = zoomed(&images, &zooms.f_get(batch as i64)?)?;
        }
        if let Some(jitter) = &order.jitter {
            let lines = jitter.f_get(batch as i64)?;
            images = lines.f_select(-1, 1)?.f_addcmul(&images, &lines.f_select(-1, 0)?)?;
        }
        if order.augmented {
            let (count, height, width, _) = images.size4()?;
            let range = |length: i64, shape: [i64; 3]| {
                Tensor::f_arange(length, (Kind::Int64, images.device()))?.f_view(shape)
            };
            let column = |index: i64| picks.f_select(1, index)?.f_reshape([-1, 1, 1]);
            let rows = column(1)?.f_add(&range(height, [1, -1, 1])?)?;
            let columns = column(2)?.f_addcmul(&column(3)?, &range(width, [1, 1, -1])?)?;
            let pad = order.padding;
            let columns = if pad == 0 { columns.f_clamp(0, width - 1)? } else { columns };
            images = images.f_constant_pad_nd([0, 0, pad, pad, pad, pad])?.f_index(&[
                Some(range(count, [-1, 1, 1])?),
                Some(rows),
                Some(columns),
            ])?;
        }
        Ok((self.standardise(&images)?, self.labels.f_index_select(0, &indices)?.f_to_kind(Kind::Int64)?))
    }
}
