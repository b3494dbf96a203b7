//! Amounts of one resource in one flavor.

use std::collections::BTreeMap;

use towtank_runtime::quantity::{Format, Quantity};

/// Thousandths of a CPU, or whole units of anything else. It is wide enough that no sum of quantities overflows.
pub type Amount = i128;

pub type Charges = BTreeMap<Cell, Amount>;

/// A resource in a flavor. [`Cells`] has its names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell(usize);

#[derive(Debug, Default)]
pub struct Cells {
    by_flavor: BTreeMap<String, BTreeMap<String, Cell>>,
    names: Vec<(String, String)>,
}

impl Cells {
    pub fn find(&self, flavor: &str, resource: &str) -> Option<Cell> {
        self.by_flavor.get(flavor)?.get(resource).copied()
    }

    pub fn intern(&mut self, flavor: &str, resource: &str) -> Cell {
        if let Some(known) = self.find(flavor, resource) {
            return known;
        }
        let cell = Cell(self.names.len());
        self.names.push((flavor.to_owned(), resource.to_owned()));
        self.by_flavor.entry(flavor.to_owned()).or_default().insert(resource.to_owned(), cell);
        cell
    }

    pub fn flavor(&self, cell: Cell) -> &str {
        &self.names[cell.0].0
    }

    pub fn resource(&self, cell: Cell) -> &str {
        &self.names[cell.0].1
    }

    pub fn quantity(&self, cell: Cell, amount: Amount) -> Quantity {
        quantity_of(self.resource(cell), amount)
    }
}

pub fn amount_of(resource: &str, quantity: Quantity) -> Amount {
    if resource == "cpu" { quantity.milli() } else { quantity.value() }.into()
}

pub fn quantity_of(resource: &str, amount: Amount) -> Quantity {
    let amount = amount.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    let in_bytes = matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-");
    match resource {
        "cpu" => Quantity::from_milli(amount),
        _ if in_bytes && amount % 1024 == 0 => Quantity::from_value(amount, Format::Binary),
        _ => Quantity::from_value(amount, Format::Decimal),
    }
}
