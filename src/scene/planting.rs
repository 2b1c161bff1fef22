//! The entries of a `Schedule`, and the ways in which a seed can be blended.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::blueprint::{Blueprint, Mention, Menu};

/// Declares the values of a head, in their fixed order.
macro_rules! head_values {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            /// Every value, in its fixed order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }
    };
}

pub(crate) use head_values;

head_values! {
    /// A blend, and the curve of a seed's first ramp.
    Style {
        /// Add, on a linear ramp.
        LinearAdd,
        /// Multiply, on a linear ramp.
        LinearMultiply,
        /// Add, on a sigmoid ramp of steepness 12.
        SigmoidAdd,
        /// Gate, on a linear ramp.
        Gated,
    }
}

head_values! {
    /// The length of a seed's first ramp.
    Tempo {
        /// 3 epochs.
        Fast,
        /// 5 epochs.
        Medium,
        /// 8 epochs.
        Slow,
    }
}

head_values! {
    /// The alpha that a ramp leads to.
    Target {
        /// 0.5.
        Half,
        /// 0.7.
        Most,
        /// 1.
        Full,
    }
}

/// One seed of a `Schedule`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "WrittenPlanting", into = "WrittenPlanting")]
#[non_exhaustive]
pub struct Planting {
    /// The slot's name.
    pub slot: String,
    /// What to grow there. It is `Noop` where the scene names one of its own, as `Custom("name")`.
    pub blueprint: Blueprint,
    /// The first epoch in which it may germinate.
    pub from_epoch: usize,
    /// How it joins the host.
    pub style: Style,
    /// How long its ramp takes.
    pub tempo: Tempo,
    /// Where its ramp ends. Under `Full` it stays there, and never becomes a fossil.
    pub target: Target,
    custom: Option<String>,
}

impl Planting {
    /// Grows `blueprint` in `slot` as early as possible.
    pub fn new(slot: impl Into<String>, blueprint: Blueprint) -> Self {
        let (style, tempo, target) = (Plain::VALUE, Plain::VALUE, Plain::VALUE);
        Self { slot: slot.into(), blueprint, from_epoch: 1, style, tempo, target, custom: None }
    }

    /// The name that it gives instead of a blueprint.
    pub(super) fn custom_name(&self) -> Option<&str> {
        self.custom.as_deref().filter(|_| self.blueprint == Blueprint::Noop)
    }

    /// What it grows.
    pub(crate) fn blueprint_in(&self, menu: &Menu) -> Blueprint {
        self.custom_name().and_then(|name| menu.find(name)).unwrap_or(self.blueprint)
    }

    fn unusual_choices(&self) -> impl Iterator<Item = (&'static str, String)> {
        let all = [
            ("style", unusual(self.style)),
            ("tempo", unusual(self.tempo)),
            ("target", unusual(self.target)),
        ];
        all.into_iter().filter_map(|(name, choice)| Some((name, choice?)))
    }

    /// As `Norm in mid`, with any choice that is not the plain one after it.
    pub(crate) fn describe(&self, menu: &Menu) -> String {
        let choices: Vec<String> = self.unusual_choices().map(|(_, choice)| choice).collect();
        let choices = if choices.is_empty() { String::new() } else { format!(" [{}]", choices.join(" ")) };
        format!("{} in {}{choices}", menu.name(self.blueprint_in(menu)), self.slot)
    }
}

/// Progress files know a schedule by this text, so it leaves out the plain choices, as stored scenes do.
impl fmt::Debug for Planting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Planting");
        fields.field("slot", &self.slot).field("blueprint", &self.blueprint);
        fields.field("from_epoch", &self.from_epoch).field("custom", &self.custom);
        for (name, choice) in self.unusual_choices() {
            fields.field(name, &format_args!("{choice}"));
        }
        fields.finish()
    }
}

/// The choice of an entry that makes none.
trait Plain: Sized + PartialEq + fmt::Debug {
    const VALUE: Self;

    fn value() -> Self {
        Self::VALUE
    }

    fn is_plain(&self) -> bool {
        *self == Self::VALUE
    }
}

impl Plain for Style {
    const VALUE: Self = Self::LinearAdd;
}

impl Plain for Tempo {
    const VALUE: Self = Self::Fast;
}

impl Plain for Target {
    const VALUE: Self = Self::Full;
}

fn unusual(choice: impl Plain) -> Option<String> {
    (!choice.is_plain()).then(|| format!("{choice:?}"))
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Planting", deny_unknown_fields)]
struct WrittenPlanting {
    slot: String,
    blueprint: Mention,
    #[serde(default = "super::layers::size::<1>")]
    from_epoch: usize,
    #[serde(default = "Plain::value", skip_serializing_if = "Plain::is_plain")]
    style: Style,
    #[serde(default = "Plain::value", skip_serializing_if = "Plain::is_plain")]
    tempo: Tempo,
    #[serde(default = "Plain::value", skip_serializing_if = "Plain::is_plain")]
    target: Target,
}

impl From<WrittenPlanting> for Planting {
    fn from(WrittenPlanting { slot, blueprint, from_epoch, style, tempo, target }: WrittenPlanting) -> Self {
        let (blueprint, custom) = blueprint.into_parts();
        Self { slot, blueprint, from_epoch, style, tempo, target, custom }
    }
}

impl From<Planting> for WrittenPlanting {
    fn from(Planting { slot, blueprint, from_epoch, style, tempo, target, custom }: Planting) -> Self {
        Self { slot, blueprint: Mention::new(blueprint, custom), from_epoch, style, tempo, target }
    }
}
