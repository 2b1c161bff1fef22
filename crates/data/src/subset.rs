//! `data.classes` and `data.size`, which apply to every source.

use std::collections::HashMap;

use esper_base::memory::Budget;
use esper_base::spelling::unknown;
use esper_base::{Result, Shape, refuse};
use image::imageops::{self, FilterType};
use image::{ImageBuffer, Luma};
use rayon::prelude::*;

use crate::images::Preparation;
use crate::{Data, Examples, Form, MAX_BYTES, MAX_SHIFT, Raw, Resize};

pub(crate) fn apply_size(raw: &mut Raw, settings: &Data, budget: Budget) -> Result<()> {
    let (form, held) = (raw.form, raw.form.describe(raw.shape));
    let most_shift = if form == Form::Series { raw.shape.width - 1 } else { MAX_SHIFT };
    if form == Form::Features && settings.augment {
        refuse!("data.augment is for images and series, and data.source holds {held}");
    } else if !form.is_image() && settings.size.is_some() {
        refuse!("data.size is for images, and data.source holds {held}");
    } else if let Some(name) = settings.changed_folder_setting().filter(|_| !form.is_image()) {
        refuse!("data.{name} is for image files, and data.source holds {held}");
    } else if form != Form::Features && settings.steps.is_some() {
        refuse!("data.steps is for columns of numbers, and data.source holds {held}");
    } else if form != Form::Series && settings.jitter.is_some() {
        refuse!("data.jitter is for series, and data.source holds {held}");
    } else if let Some(shift) = settings.shift.filter(|&shift| shift > most_shift) {
        refuse!("data.shift is {shift}; for {held} it must be from 0 to {most_shift}");
    }
    match settings.size {
        Some(size) if raw.shape.sides() != [size; 2] => scale(raw, size, budget),
        _ => Ok(()),
    }
}

pub(crate) fn keep_classes(raw: &mut Raw, names: &[String]) -> Result<()> {
    let old_labels: HashMap<&String, usize> = raw.classes.iter().zip(0..).collect();
    let mut new_labels = vec![None; raw.classes.len()];
    for (name, label) in names.iter().zip(0_u32..) {
        match old_labels.get(name) {
            Some(&old) => new_labels[old] = Some(label),
            None => {
                refuse!("data.classes: {}", unknown("class", name, raw.classes.iter().map(String::as_str)))
            }
        }
    }
    let mut is_kept = raw.test.labels.iter().map(|&label| new_labels[label as usize].is_some());
    raw.origins.retain(|_| is_kept.next() == Some(true));
    for (part, groups) in [&mut raw.train, &mut raw.test].into_iter().zip(&mut raw.groups) {
        let relabelled = |index: usize| Some((index, new_labels[part.labels[index] as usize]?));
        let (kept, labels): (Vec<usize>, Vec<u32>) = (0..part.len()).filter_map(relabelled).unzip();
        if kept.is_empty() {
            refuse!("data.classes: the training or the test set has no example of these");
        }
        part.rearrange(&kept);
        part.labels = labels;
        *groups = kept.iter().filter_map(|&index| groups.get(index).copied()).collect();
    }
    raw.classes = names.to_vec();
    Ok(())
}

pub(crate) fn scale(raw: &mut Raw, size: usize, budget: Budget) -> Result<()> {
    let (from, to, form) = (raw.shape, Shape { height: size, width: size, ..raw.shape }, raw.form);
    let bytes = (raw.train.len() + raw.test.len()) * to.len() * form.value_bytes();
    if bytes > MAX_BYTES {
        refuse!("data.size is {size}, at which the images pass the limit of {} GiB", MAX_BYTES >> 30);
    }
    budget.check(&[(
        "data (data.size)",
        1.4 * bytes as f64 + (raw.train.inputs.len() + raw.test.inputs.len()) as f64,
    )])?;
    for part in [&mut raw.train, &mut raw.test] {
        part.inputs = scaled_images(part, form, [from, to]);
    }
    raw.shape = to;
    raw.preparation = Some(Preparation::new(size, Resize::Stretch));
    Ok(())
}

pub(crate) fn scaled_images(part: &Examples, form: Form, [from, to]: [Shape; 2]) -> Vec<u8> {
    let mut inputs = vec![0; part.len() * to.len() * form.value_bytes()];
    let images = part.inputs.par_chunks(from.len() * form.value_bytes());
    inputs.par_chunks_mut(to.len() * form.value_bytes()).zip(images).for_each(|(output, image)| match form {
        Form::FloatPixels => {
            let values: Vec<f32> =
                image.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
            output.copy_from_slice(&Examples::of_floats(scaled(&values, from, to), Vec::new()).inputs);
        }
        _ => {
            let values: Vec<f32> = image.iter().map(|&byte| f32::from(byte)).collect();
            output
                .iter_mut()
                .zip(scaled(&values, from, to))
                .for_each(|(byte, value)| *byte = value.round() as u8);
        }
    });
    inputs
}

/// One image, scaled bilinearly. `image` clamps floats, so they pass through the range from 0 to 1.
fn scaled(values: &[f32], from: Shape, to: Shape) -> Vec<f32> {
    let (least, greatest) = values
        .iter()
        .fold((f32::MAX, f32::MIN), |(least, greatest), &value| (least.min(value), greatest.max(value)));
    let (range, mut result) = ((greatest - least).max(f32::MIN_POSITIVE), vec![0.0; to.len()]);
    for channel in 0..from.channels {
        let plane = ImageBuffer::from_fn(from.width as u32, from.height as u32, |x, y| {
            Luma([(values[(y as usize * from.width + x as usize) * from.channels + channel] - least) / range])
        });
        let plane = imageops::resize(&plane, to.width as u32, to.height as u32, FilterType::Triangle);
        result[channel..]
            .iter_mut()
            .step_by(to.channels)
            .zip(plane.iter())
            .for_each(|(value, share)| *value = least + share * range);
    }
    result
}
