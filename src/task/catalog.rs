//! A scene's graphs, and whether its host has room for what it asks.

use esper_base::{Result, notes, refuse};
use esper_data::Outline;
use esper_network::{Blueprint, Catalog, Draft, Layout, Reshaping, SeedKey, Size};

use crate::scene::{Caps, ControllerKind, Planting, STEP_EPOCHS, Scene};

/// How many times its starting width a group may reach in slots that are used again, without a cap and with one.
const WIDEST: [f64; 2] = [4.0, 64.0];
const WHERE_THEY_FIT: &str = "`check --layers` shows which channels can change, and why others cannot";

/// Puts the scene's slots into `host`, and builds its blueprints for them.
pub(crate) fn catalog_of(scene: &Scene, host: Draft, data: &Outline) -> Result<Catalog> {
    scene.check_blocks(host.blocks())?;
    let (catalog, caps) = (Catalog::new(host, &scene.ordered_slots(), scene.menu(), data)?, scene.caps());
    let starts_above = !caps.allow(Size::of(&catalog.host));
    let widest = match scene.controller {
        ControllerKind::Rescale { scale: Some(scale), .. } => scale.max(1.0),
        _ => WIDEST[usize::from(caps.are_set())],
    };
    let reuses_slots = scene.reuse_slots || starts_above;
    let reshaping =
        Reshaping { channel_init: scene.channel_init, reuses_slots, widest: reuses_slots.then_some(widest) };
    let catalog = catalog.bound(reshaping, |size| caps.allow(size));
    check_fits(&catalog, scene)?;
    if starts_above {
        check_way_down(&catalog, scene)?
    } else {
        warn_of_no_room(&catalog, caps, scene.plantings())
    }
    Ok(catalog)
}

/// Refuses what a scene asks for and its host has no place for.
fn check_fits(catalog: &Catalog, scene: &Scene) -> Result<()> {
    let slots = || 0..catalog.slots.len();
    for &Planting { blueprint, slot: ref name, .. } in scene.plantings() {
        if let Some(slot) =
            slots().find(|&slot| catalog.slots[slot] == *name && !catalog.fits(slot, blueprint))
        {
            let why = catalog.why_fixed(slot).unwrap_or("no block suits them");
            refuse!(
                "controller: {blueprint:?} does not fit the channels of slot `{name}`, as {why}; {WHERE_THEY_FIT}"
            );
        }
    }
    if scene.rescales() && slots().all(|slot| catalog.group_at(slot).is_none()) {
        refuse!("controller: the host has no channels that Rescale can change; {WHERE_THEY_FIT}");
    }
    let fits_nowhere = |blueprint: Blueprint| {
        !catalog.slots.is_empty() && !slots().any(|slot| catalog.fits(slot, blueprint))
    };
    let mut listed = scene.listed_blueprints().unwrap_or_default().iter().map(|offer| offer.blueprint);
    if let Some(blueprint) = listed.find(|&blueprint| fits_nowhere(blueprint)) {
        let cause = format!("blueprints: {blueprint:?} fits none of the host's slots; {WHERE_THEY_FIT}");
        if catalog.menu.offered.iter().copied().all(fits_nowhere) {
            refuse!("{cause}");
        }
        notes::warn(cause);
    }
    Ok(())
}

/// Refuses a host that starts above a cap, and could not be narrowed to it.
fn check_way_down(catalog: &Catalog, scene: &Scene) -> Result<()> {
    let mut narrowest = catalog.start();
    (0..catalog.slots.len())
        .filter_map(|slot| catalog.group_at(slot))
        .for_each(|group| narrowest.units[group] = 1);
    let caps = scene.caps();
    let Some((field, cap, own)) = caps.passed_by(Size::of(&catalog.host)) else { return Ok(()) };
    if !catalog.menu.offered.iter().any(|blueprint| blueprint.narrows()) {
        refuse!(
            "{field} is {cap}, and the host alone has {own}; it can start above a cap only if its blueprints have Narrow"
        );
    }
    if let Some((field, cap, least)) = caps.passed_by(catalog.size(&narrowest)) {
        refuse!(
            "{field} is {cap}, and the host's slots can narrow it to {least} at best; raise it, or set slots=Everywhere"
        );
    }
    if scene.epochs <= STEP_EPOCHS {
        refuse!(
            "{field} is {cap}, and the host alone has {own}; to narrow it, epochs must be at least {}",
            STEP_EPOCHS + 1
        );
    }
    Ok(())
}

fn warn_of_no_room(catalog: &Catalog, caps: Caps, plantings: &[Planting]) {
    if !caps.are_set() || plantings.is_empty() {
        return;
    }
    let mut layout = Layout::new(catalog.clone().into());
    for planting in plantings {
        let slot = catalog.slots.iter().position(|name| *name == planting.slot).unwrap_or_default();
        let key = SeedKey::new(slot, planting.blueprint, planting.style.blend());
        if let Some(units) = layout.units_for(key, None) {
            layout.germinate(key, units);
            layout.fossilize(slot);
        }
    }
    if let Some((field, cap, needed)) = caps.passed_by(layout.size()) {
        notes::warn(format!(
            "the schedule needs {needed} and {field} is {cap}, so not all its seeds will grow"
        ));
    }
}
