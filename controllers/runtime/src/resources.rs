//! Arithmetic on amounts of CPU, memory and other resources.

use std::{collections::BTreeMap, fmt, ops};

use crate::json::Text;
use crate::{Quantity, quantity::Format};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
pub const GPU: &str = "nvidia.com/gpu";

/// Resources as the API spells them.
pub type ResourceList = BTreeMap<String, Quantity>;

/// Resources as the scheduler counts them: millicores for CPU, whole units for the rest. Absent means zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources {
    pub cpu: i64,
    pub memory: i64,
    pub pods: i64,
    /// Sorted by name, without zeros.
    other: Vec<(Text, i64)>,
}

impl Resources {
    pub fn amount(name: &str, quantity: Quantity) -> i64 {
        if name == CPU { quantity.milli() } else { quantity.value() }
    }

    /// The inverse of [`Resources::amount`], with binary suffixes for bytes.
    pub fn quantity(name: &str, amount: i64) -> Quantity {
        match name {
            CPU => Quantity::from_milli(amount),
            _ if name == MEMORY || name == EPHEMERAL_STORAGE || name.starts_with("hugepages-") => {
                Quantity::from_value(amount, Format::Binary)
            }
            _ => Quantity::from_value(amount, Format::Decimal),
        }
    }

    #[inline]
    pub fn get(&self, name: &str) -> i64 {
        match name {
            CPU => self.cpu,
            MEMORY => self.memory,
            PODS => self.pods,
            _ => self.other.iter().find(|(known, _)| known == name).map_or(0, |(_, amount)| *amount),
        }
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        match name {
            CPU => self.cpu = amount,
            MEMORY => self.memory = amount,
            PODS => self.pods = amount,
            _ => match (self.other.binary_search_by(|(known, _)| known.as_str().cmp(name)), amount) {
                (Ok(index), 0) => drop(self.other.remove(index)),
                (Ok(index), _) => self.other[index].1 = amount,
                (Err(_), 0) => {}
                (Err(index), _) => self.other.insert(index, (name.into(), amount)),
            },
        }
    }

    /// The amounts that are not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        let usual = [(CPU, self.cpu), (MEMORY, self.memory), (PODS, self.pods)];
        usual.into_iter().filter(|(_, amount)| *amount != 0).chain(self.other())
    }

    /// All but CPU, memory and pods.
    pub fn other(&self) -> impl Iterator<Item = (&str, i64)> {
        self.other.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    pub fn is_zero(&self) -> bool {
        self.iter().next().is_none()
    }

    /// A resource that is not asked for fits even where it is overdrawn.
    pub fn fits_in(&self, room: &Resources) -> bool {
        let fits = |wanted: i64, room: i64| wanted <= room || wanted == 0;
        fits(self.cpu, room.cpu)
            && fits(self.memory, room.memory)
            && fits(self.pods, room.pods)
            && self.other().all(|(name, amount)| amount <= room.get(name))
    }

    pub fn times(&self, factor: i64) -> Self {
        self.iter().map(|(name, amount)| (name, amount.saturating_mul(factor))).collect()
    }

    /// Raises each amount to the other's, where that is larger.
    pub fn raise_to(&mut self, other: &Resources) {
        self.combine(other, i64::max);
    }

    pub fn to_list(&self) -> ResourceList {
        self.iter().map(|(name, amount)| (name.to_owned(), Self::quantity(name, amount))).collect()
    }

    fn combine(&mut self, other: &Resources, with: impl Fn(i64, i64) -> i64) {
        self.cpu = with(self.cpu, other.cpu);
        self.memory = with(self.memory, other.memory);
        self.pods = with(self.pods, other.pods);
        for (name, amount) in other.other() {
            self.set(name, with(self.get(name), amount));
        }
    }
}

impl From<&ResourceList> for Resources {
    fn from(list: &ResourceList) -> Self {
        list.iter().map(|(name, quantity)| (name.as_str(), Self::amount(name, *quantity))).collect()
    }
}

impl<'a> FromIterator<(&'a str, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (&'a str, i64)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        amounts.into_iter().for_each(|(name, amount)| resources.set(name, amount));
        resources
    }
}

impl ops::AddAssign<&Resources> for Resources {
    fn add_assign(&mut self, other: &Resources) {
        self.combine(other, i64::saturating_add);
    }
}

impl ops::SubAssign<&Resources> for Resources {
    fn sub_assign(&mut self, other: &Resources) {
        self.combine(other, i64::saturating_sub);
    }
}

/// `cpu 1800m, memory 256Mi`
impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<String> =
            self.iter().map(|(name, amount)| format!("{name} {}", Self::quantity(name, amount))).collect();
        f.write_str(&parts.join(", "))
    }
}
