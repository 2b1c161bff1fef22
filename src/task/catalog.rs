//! A scene's graphs, and whether its host has room for what it asks.

use esper_base::{Result, notes, refuse};
use esper_data::Outline;
use esper_network::{Blueprint, Catalog, Draft};

use crate::scene::{Planting, Scene};

/// Puts the scene's slots into `host`, and builds its blueprints for them.
pub(crate) fn catalog_of(scene: &Scene, host: Draft, data: &Outline) -> Result<Catalog> {
    scene.check_blocks(host.blocks())?;
    let catalog = Catalog::new(host, &scene.ordered_slots(), scene.menu(), data)?;
    check(&catalog, scene).map(|()| catalog)
}

const WHERE_WIDENING_FITS: &str = "a slot can widen only between two convolutions or linear layers, with no \
    other branch joining in between, and a layer takes at most 4 such slots; `check --layers` shows where";

/// Refuses what a scene asks for and its host has no room for.
fn check(catalog: &Catalog, scene: &Scene) -> Result<()> {
    let slots = || 0..catalog.slots.len();
    for planting in scene.plantings().iter().filter(|planting| planting.blueprint.widens()) {
        let (blueprint, name) = (planting.blueprint, &planting.slot);
        if !slots().any(|slot| catalog.slots[slot] == *name && catalog.fits(slot, blueprint)) {
            refuse!("controller: {blueprint:?} does not fit slot `{name}`; {WHERE_WIDENING_FITS}");
        }
    }
    let fits_nowhere = |&&blueprint: &&Blueprint| !slots().any(|slot| catalog.fits(slot, blueprint));
    if let Some(blueprint) =
        catalog.menu.offered.iter().find(fits_nowhere).filter(|_| !catalog.slots.is_empty())
    {
        let cause = format!("blueprints: {blueprint:?} fits none of the host's slots; {WHERE_WIDENING_FITS}");
        if catalog.menu.offered.iter().all(|blueprint| fits_nowhere(&blueprint)) {
            refuse!("{cause}");
        }
        notes::warn(cause);
    }
    scene.max_parameters.map_or(Ok(()), |cap| check_cap(catalog, cap, scene.plantings()))
}

fn check_cap(catalog: &Catalog, cap: usize, plantings: &[Planting]) -> Result<()> {
    let own = catalog.host.parameters();
    if cap < own {
        refuse!("max_parameters is {cap}, and the host alone has {own}; it counts the host and its seeds");
    }
    let planted = |slot: &String| {
        let planting = plantings.iter().find(|planting| planting.slot == *slot)?;
        Some((planting.blueprint, planting.style.blend()))
    };
    let needed = catalog.parameters(&catalog.slots.iter().map(planted).collect::<Vec<_>>());
    if needed > cap {
        notes::warn(format!(
            "the schedule needs {needed} parameters and max_parameters is {cap}, so not all its seeds will grow"
        ));
    }
    Ok(())
}
