//! The blueprints that a scene offers.

use esper_network::{Blueprint, Menu, Offer};

use super::{ControllerKind, Planting, Scene};

impl Scene {
    /// What it lists or its host gets by default, and any blueprint that widens in its schedule.
    fn offers(&self) -> Vec<Offer> {
        let defaults = || Blueprint::defaults(self.host_kind()).map(Offer::from).collect();
        let mut offers = self.blueprints.clone().unwrap_or_else(defaults);
        let scheduled = self.plantings().iter().map(|planting| planting.blueprint);
        for offer in scheduled.filter(|blueprint| blueprint.widens()).map(Offer::from) {
            if !offers.contains(&offer) {
                offers.push(offer);
            }
        }
        offers
    }

    /// The seeds of its `Schedule`, if it has one.
    pub(crate) fn plantings(&self) -> &[Planting] {
        if let ControllerKind::Schedule(plantings) = &self.controller { plantings } else { &[] }
    }

    /// With another controller, which gets the same blueprints.
    #[doc(hidden)]
    pub fn played_by(&self, controller: ControllerKind) -> Self {
        Self { controller, blueprints: Some(self.offers()), ..self.clone() }
    }

    pub(crate) fn menu(&self) -> Menu {
        Menu::new(self.host_kind(), self.offers())
    }
}
