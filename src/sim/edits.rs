//! Carries the numbers of a host and its branches through the edits of its layout.

use bevy_ecs::prelude::*;
use esper_base::Result;
use esper_base::random::{Purpose, Stream};
use esper_network::{Layout, Module};

use super::components::{Alpha, Environment, Occupant, Parameters, Place, SeedBlend, Shape, Slots, Snapshot};
use super::resources::Clock;

type Numbers<'a> = (&'a mut Parameters, &'a mut Snapshot);

/// Follows every system that adds or removes seeds, or moves their alphas.
pub(super) fn follow_edits(
    clock: Res<Clock>,
    mut hosts: Query<(&Environment, &mut Shape, &Slots, Numbers)>,
    occupants: Query<&Occupant>,
    mut seeds: Query<(&Place, &Alpha, &mut SeedBlend, Option<Numbers>), Without<Environment>>,
) -> Result<()> {
    for (env, mut shape, slots, (mut weights, mut snapshot)) in &mut hosts {
        let held = || slots.iter().filter_map(|slot| Some(occupants.get(slot).ok()?.seed()));
        if shape.stored().hands_over() {
            let (stored, layout) = (shape.stored(), &shape.layout);
            // A fossil that has just left its slot was at 1.
            let mut alphas: Vec<f32> = layout
                .departed
                .iter()
                .zip(&stored.departed)
                .map(|(now, then)| f32::from(now > then))
                .collect();
            let departed = alphas.clone();
            held()
                .flat_map(|seed| seeds.get(seed))
                .for_each(|(place, alpha, ..)| alphas[place.slot] = alpha.value);
            let built = stored.stored(Module::Host)?;
            for numbers in [&mut weights.0, &mut snapshot.0] {
                stored.hand_over(&built, [&shape.handed_over, &alphas], numbers)?;
            }
            shape.handed_over =
                alphas.into_iter().zip(departed).map(|(alpha, departed)| alpha - departed).collect();
        }
        let Some(before) = shape.before.take() else { continue };
        let (layout, moves) = (&*shape.layout, !shape.layout.stores_like(&before));
        let stream = &mut clock
            .weights_key(env.index)
            .stream(Purpose::NewChannels { epoch: clock.epoch, again: false });
        if moves {
            follow([&before, layout], Module::Host, (&mut weights, &mut snapshot), stream)?;
        }
        let parameters = layout.parameters_by_slot();
        for seed in held() {
            let Ok((place, _, mut blend, numbers)) = seeds.get_mut(seed) else { continue };
            // A fossil that has narrowed keeps the count of what it cut.
            blend.parameters =
                Some(parameters[place.slot]).filter(|&count| count > 0).unwrap_or(blend.parameters);
            if let Some(((mut weights, mut snapshot), key)) =
                numbers.zip(layout.seed(place.slot)).filter(|_| moves)
            {
                follow([&before, layout], Module::Branch(key), (&mut weights, &mut snapshot), stream)?;
            }
        }
        shape.added = layout.size().parameters as isize - layout.catalog.host.parameters() as isize;
    }
    Ok(())
}

fn follow(
    [before, after]: [&Layout; 2],
    module: Module,
    (weights, snapshot): Numbers,
    stream: &mut Stream,
) -> Result<()> {
    let [old, new] = [before.stored(module)?, after.stored(module)?];
    after.follow([&old, &new], &mut snapshot.0, &mut stream.clone())?;
    after.follow([&old, &new], &mut weights.0, stream)
}
