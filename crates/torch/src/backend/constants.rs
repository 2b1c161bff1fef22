//! The tensors that a layer needs beside its weights, in which networks may differ.

use esper_kernels::dropout;
use esper_kernels::faded_norm::Fade;
use esper_network::{Layer, Own};
use tch::{Device, Tensor};

use super::module::Module;
use super::resident::upload;
use crate::error::Result;

/// For the `module`'s node `index`, which will be trained on this many `batches`:
///
/// - a rescaling by channel has its scales and offsets, and the fade of a block each network's alpha;
/// - a faded norm has what each channel counts for in each group's mean and variance, and which group it is in;
/// - a layer that reads its channels by their places has the order that puts each network's own there;
/// - dropout has each channel's key, [batches, networks, channels], and each network's channels.
pub(super) fn of(module: &Module, index: usize, batches: usize, device: Device) -> Result<Vec<Tensor>> {
    let (graph, networks, owns) = (module.graph(), module.networks(), module.envelope.owns(index));
    let (node, is_uniform) = (&graph.nodes[index], || module.envelope.is_uniform(index));
    let (inputs, channels) = (graph.shape(node.inputs[0]).channels, node.shape.channels);
    // Given each network's own channel for each of so many.
    let order = |width: usize, source: &dyn Fn(Own, usize) -> usize| {
        let of_network = |(row, own): (usize, Option<_>)| {
            (0..width)
                .map(move |at| (row * width + own.map_or(at, |own| source(own, at).min(width - 1))) as i64)
        };
        upload(&Vec::from_iter(owns.clone().enumerate().flat_map(of_network)), &[-1], device)
    };
    Ok(match node.layer {
        Layer::Rescale { .. } if module.envelope.fades_block(index) => {
            let alphas = owns.zip(module.envelope.owns(index + 1)).map(|(fade, sum)| {
                match fade.map(|own| &own.node.layer) {
                    Some(Layer::Rescale { scale, .. }) => scale[0],
                    _ => f32::from(sum.is_some()),
                }
            });
            vec![upload(
                &Vec::from_iter(alphas.flat_map(|alpha| vec![alpha; channels])),
                &[-1, 1, 1],
                device,
            )?]
        }
        Layer::Rescale { ref scale, ref offset } if scale.len() > 1 => {
            let sides = if scale.len() > channels { node.shape.sides() } else { [1; 2] };
            let sizes = [sides[0] as i64, sides[1] as i64, 1, -1];
            vec![upload(scale, &sizes, device)?, upload(offset, &sizes, device)?]
        }
        Layer::FadedNorm { groups, .. } => {
            let count = groups.unwrap_or(1);
            let mut tables = [(); 3].map(|()| vec![0.0; networks as usize * channels * count]);
            for (row, Own { node, .. }) in owns.enumerate().filter_map(|(row, own)| Some((row, own?))) {
                let ones = vec![1.0; node.shape.channels];
                let alphas = if let Layer::FadedNorm { alphas, .. } = &node.layer { alphas } else { &ones };
                for (channel, [mean, variance]) in
                    (0..).zip(Fade { groups, alphas }.shares(node.shape.pixels()))
                {
                    let at = (row * channels + channel) * count + channel / (alphas.len() / count);
                    tables.iter_mut().zip([mean, variance, 1.0]).for_each(|(table, share)| table[at] = share);
                }
            }
            let sizes = [networks, channels as i64, count as i64];
            tables.iter().map(|table| upload(table, &sizes, device)).collect::<Result<_>>()?
        }
        Layer::Concat if !is_uniform() => {
            vec![order(channels, &|own, at| {
                at + if at < own.input_channels() { 0 } else { inputs - own.input_channels() }
            })?]
        }
        Layer::Attend { .. } if !is_uniform() => {
            vec![order(inputs, &|own, at| at / channels * own.node.shape.channels + at % channels)?]
        }
        Layer::Dropout { .. } if batches > 0 => {
            let mut keys = Vec::new();
            for batch in 0..batches {
                for (member, own) in module.members.iter().zip(owns.clone()) {
                    let key = dropout::narrowed(
                        dropout::narrowed(member.noise, batch),
                        own.map_or(0, |own| own.index),
                    );
                    keys.extend((i64::from(key)..).take(channels));
                }
            }
            let widths = Vec::from_iter(owns.map(|own| own.map_or(0, |own| own.node.shape.channels as i64)));
            vec![upload(&keys, &[batches as i64, networks, -1], device)?, upload(&widths, &[-1, 1], device)?]
        }
        _ => Vec::new(),
    })
}
