//! The blueprints that a scene offers.

use esper_network::{Blueprint, Menu, Offer};
use serde::{Deserialize, Serialize};

use super::list_or::ListOr;
use super::{ControllerKind, Planting, Scene};

/// A scene's `blueprints`.
pub(super) type Blueprints = ListOr<Branches, Offer>;
pub(super) const BRANCHES: Option<Blueprints> = Some(ListOr::Word(Branches::Branches));

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Branches {
    Branches,
}

impl Scene {
    /// What it lists or its host gets by default, and any blueprint that reshapes and that its controller needs.
    fn offers(&self) -> Vec<Offer> {
        let branches = Blueprint::branches(self.host_kind());
        let reshaping = Blueprint::BUILT_IN.iter().copied().filter(|blueprint| blueprint.reshapes());
        let mut offers = match &self.blueprints {
            None => branches.chain(reshaping).map(Offer::from).collect(),
            Some(ListOr::Word(_)) => branches.map(Offer::from).collect(),
            Some(ListOr::List(offers)) => offers.clone(),
        };
        let rescaling = [Blueprint::Widen, Blueprint::Narrow].into_iter().filter(|_| self.rescales());
        let needed = self.plantings().iter().map(|planting| planting.blueprint).chain(rescaling);
        for offer in needed.filter(|blueprint| blueprint.reshapes()).map(Offer::from) {
            if !offers.contains(&offer) {
                offers.push(offer);
            }
        }
        offers
    }

    /// Those that it lists, if it does.
    pub(crate) fn listed_blueprints(&self) -> Option<&[Offer]> {
        if let Some(ListOr::List(offers)) = &self.blueprints { Some(offers) } else { None }
    }

    /// The seeds of its `Schedule`, if it has one.
    pub(crate) fn plantings(&self) -> &[Planting] {
        if let ControllerKind::Schedule(plantings) = &self.controller { plantings } else { &[] }
    }

    /// With another controller, which gets the same blueprints.
    #[doc(hidden)]
    pub fn played_by(&self, controller: ControllerKind) -> Self {
        Self { controller, blueprints: Some(ListOr::List(self.offers())), ..self.clone() }
    }

    pub(crate) fn menu(&self) -> Menu {
        Menu::new(self.host_kind(), self.offers())
    }
}
