//! The control `widened`: the static host, scaled evenly to the size that growth reached.

use super::arena::{Arena, STATIC, played};
use super::comparison::EpisodeResult;
use crate::data::Outline;
use crate::error::Result;
use crate::network::written_host;
use crate::scene::{Host, Scene};
use crate::task::Options;

/// The factors between which the right one is sought, and the halvings that find it.
const FACTORS: [f64; 2] = [1.0, 1024.0];
const HALVINGS: usize = 32;

/// The scene's host at the widths that come nearest to `target` parameters, and stay within its cap.
pub(super) fn host_of_size(scene: &Scene, data: &Outline, target: usize) -> Host {
    let scaled = |factor: f64| {
        let host = scene.host.scaled(factor)?;
        let parameters = written_host(&host.layers()?, data).ok()?.finish(&[]).ok()?.parameters();
        scene.max_parameters.is_none_or(|cap| parameters <= cap).then_some((host, parameters))
    };
    let mut bounds = FACTORS;
    for _ in 0..HALVINGS {
        let middle = bounds[0].midpoint(bounds[1]);
        bounds[usize::from(scaled(middle).is_none_or(|(_, parameters)| parameters > target))] = middle;
    }
    let nearest =
        bounds.into_iter().filter_map(scaled).min_by_key(|(_, parameters)| parameters.abs_diff(target));
    nearest.map_or_else(|| scene.host.clone(), |(host, _)| host)
}

impl Arena<'_> {
    /// Trains a host of each `grown` network's size from scratch. It pays rent on what it gained.
    pub fn play_widened(
        &self,
        identity: &str,
        grown: &[EpisodeResult],
        options: &Options,
    ) -> Result<Vec<EpisodeResult>> {
        self.play_each(&format!("widened as {identity}"), self.episodes, |episode| {
            let (scene, mut task) = self.grounds.of(episode)?;
            let (mut scene, own, prices) = (scene.clone(), task.catalog.host.parameters(), task.prices);
            let target = grown[episode - 1].cost.map_or(own, |cost| cost.parameters);
            let host = host_of_size(&scene, &task.data.outline(), target);
            if host != scene.host {
                scene = scene.without_growth(host);
                task = task.with_catalog(&scene, options.catalog(&scene, &task.data)?)?;
            }
            let added_parameters = task.catalog.host.parameters() - own;
            let rent = prices.rent_on(added_parameters as f32);
            let row = played(STATIC.episode(&scene, &task, episode)?, episode, Some(rent))?;
            Ok(EpisodeResult { added_parameters, ..row })
        })
    }
}
