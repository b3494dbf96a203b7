//! From the cells of one row to what its pods are like.

use std::{collections::BTreeMap, sync::Arc};

use towtank_runtime::{Quantity, json, quantity::Format};

use super::{
    Keys,
    columns::Field,
    measures::{Measures, bounded},
    table::about,
    tally::{Altered, Tally},
};
use crate::{
    error::Result,
    input::{
        Document,
        job_load::{Extras, MOST_PODS, Shape, traits},
    },
};

/// Of CPUs or bytes. Its thousandths still fit an integer.
const LARGEST_AMOUNT: f64 = 1e15;
/// Keeps 0.07 × 100 from being rounded up to 8.
const ROUNDING_ERROR: f64 = 1e-9;

pub(super) struct Shapes<'a> {
    pub measures: Measures<'a>,
    pub step: &'a Document,
    pub keys: &'a Keys,
    /// How many pods share a job's amounts, where its row does not say.
    pub usual_pods: Option<u32>,
}

/// The amounts of a whole job, where the row has none for a pod.
struct Totals {
    gpus: Option<f64>,
    cpu: Option<f64>,
    memory: Option<f64>,
}

impl Shapes<'_> {
    /// All but its duration. A name that `mapped` has is not read, since `map` is the cure for one that is not valid.
    pub fn of(&self, row: usize, mapped: &Shape, tally: &mut Tally) -> Result<Shape> {
        let Measures { sheet, .. } = self.measures;
        let name = |field, mapped: &Option<Arc<str>>, check: fn(&str) -> Result<(), String>| match mapped {
            Some(_) => Ok(None),
            None => sheet.value(row, field, |cell| check(cell).map(|()| Arc::from(cell))).map_err(|error| {
                error.help("give its values other names under `map`, or pass over the column with `ignore`")
            }),
        };
        let [gpus, cpu, memory] = [Field::Gpus, Field::Cpu, Field::Memory].map(|field| self.amount(row, field));
        let (gpus, cpu, memory) = (gpus?, cpu?, memory?);
        let total = |own: Option<f64>, field| if own.is_some() { Ok(None) } else { self.amount(row, field) };
        let totals = Totals {
            gpus: total(gpus, Field::TotalGpus)?,
            cpu: total(cpu, Field::TotalCpu)?,
            memory: total(memory, Field::TotalMemory)?,
        };
        let pods = self.pods(row, mapped, &totals, tally)?;
        let share = |total: Option<f64>| total.map(|total| total / f64::from(pods.unwrap_or(1)));
        let mut extras = self.extras(row, pods.unwrap_or(1))?;
        Ok(Shape {
            namespace: name(Field::Namespace, &mapped.namespace, traits::check_namespace)?,
            queue: name(Field::Queue, &mapped.queue, traits::check_name)?,
            priority: name(Field::Priority, &mapped.priority, traits::check_name)?,
            pods,
            gpus: self.gpus(row, gpus.or(share(totals.gpus)), &mut extras, tally)?,
            cpu: cpu.or(share(totals.cpu)).map(|cpu| Quantity::from_milli((cpu * 1e3).round() as i64)),
            memory: memory.or(share(totals.memory)).map(|bytes| {
                let bytes = bytes.round() as i64;
                Quantity::from_value(bytes, if bytes % 1_000_000 == 0 { Format::Decimal } else { Format::Binary })
            }),
            duration: None,
            gang: sheet.value(row, Field::Gang, |cell| match cell.to_ascii_lowercase().as_str() {
                "true" | "t" | "yes" | "y" | "1" | "1.0" => Ok(true),
                "false" | "f" | "no" | "n" | "0" | "0.0" => Ok(false),
                _ => Err(about(cell, "is neither true nor false")),
            })?,
            checkpoint_every: sheet.value(row, Field::CheckpointEvery, |cell| {
                bounded(self.measures.seconds(cell, Field::CheckpointEvery)?)
            })?,
            extras: extras.if_any(),
        })
    }

    fn amount(&self, row: usize, field: Field) -> Result<Option<f64>> {
        self.measures.sheet.value(row, field, |cell| {
            let unit = (!matches!(field, Field::Memory | Field::TotalMemory)).then_some(1.0);
            let amount = self.measures.measure(cell, field, unit)?;
            if amount > LARGEST_AMOUNT { Err(about(cell, "is more than any node has")) } else { Ok(amount) }
        })
    }

    fn pods(&self, row: usize, mapped: &Shape, totals: &Totals, tally: &mut Tally) -> Result<Option<u32>> {
        let Measures { sheet, .. } = self.measures;
        let written = sheet.value(row, Field::Pods, |cell| match self.measures.number(cell)? {
            number if number.fract() != 0.0 => Err(about(cell, "is not a whole number")),
            0.0 if sheet.format.is_known() => Ok(1),
            number => traits::check_pods(number as u32).map(|()| number as u32),
        })?;
        if [totals.gpus, totals.cpu, totals.memory].iter().all(Option::is_none) {
            return Ok(written);
        }
        let most = self.keys.pod_size.unwrap_or_default();
        let limits = [most.gpus.map(f64::from), most.cpu.map(Quantity::as_f64), most.memory.map(Quantity::as_f64)];
        let needs = [totals.gpus, totals.cpu, totals.memory].into_iter().zip(limits);
        let needed = needs.filter_map(|(total, most)| Some(round_up(total? / most?) as u32)).max().unwrap_or(1);
        if needed > MOST_PODS {
            let (file, line) = (&sheet.table.source.name, sheet.table.rows[row].line);
            let cause = format!("this `podSize` would split the job at {file}:{line} into more than {MOST_PODS} pods");
            return Err(self.step.error("podSize", cause));
        }
        let least = mapped.pods.or(written).or(self.usual_pods).unwrap_or(1).max(needed);
        traits::check_pods(least).map_err(|cause| sheet.error(row, Field::Pods, cause))?;
        // The pods of a Job are alike, and rounding their GPUs up would add work that was never done.
        let gpus = totals.gpus.filter(|gpus| gpus.fract() == 0.0 && mapped.pods.is_none()).unwrap_or_default() as u32;
        let mut counts = (least..=gpus).take_while(|pods| traits::check_pods(*pods).is_ok());
        let pods = counts.find(|pods| gpus.is_multiple_of(*pods)).unwrap_or(least);
        if pods > least && written == Some(least) {
            tally.alter(Altered::MorePods);
        }
        Ok(Some(pods))
    }

    /// Kubernetes gives a pod only whole GPUs, or whole shares of one under another name.
    fn gpus(&self, row: usize, count: Option<f64>, extras: &mut Extras, tally: &mut Tally) -> Result<Option<u32>> {
        let Measures { sheet, .. } = self.measures;
        let fraction = sheet.value(row, Field::GpuFraction, |cell| {
            let fraction = self.measures.measure(&cell.replace('%', "percent"), Field::GpuFraction, Some(1.0))?;
            if fraction > 1.0 + ROUNDING_ERROR { Err(about(cell, "is more than a whole GPU")) } else { Ok(fraction) }
        })?;
        let fraction = fraction.filter(|fraction| *fraction > 0.0);
        let Some(count) = count.or(fraction.map(|_| 1.0)) else { return Ok(None) };
        let (whole, exact) = (round_up(count) as u32, count * fraction.unwrap_or(1.0));
        let field = if sheet.cell(row, Field::Gpus).is_some() { Field::Gpus } else { Field::TotalGpus };
        traits::check_gpus(whole).map_err(|cause| sheet.error(row, field, cause))?;
        if let Some(types) = sheet.cell(row, Field::GpuType).filter(|_| whole > 0) {
            match &self.keys.gpu_type_label {
                Some(label) => extras.gpu_types = Some((label.clone(), self.gpu_types(row, types)?)),
                None => tally.alter(Altered::AnyGpuType),
            }
        }
        match &self.keys.gpu_shares {
            _ if exact + ROUNDING_ERROR >= f64::from(whole) => {}
            Some(shares) if exact < 1.0 => {
                let amount = round_up(exact * f64::from(shares.per_gpu.get())) as u64;
                extras.resources.insert(shares.resource.clone(), amount);
                return Ok(Some(0));
            }
            _ => tally.alter(Altered::WholeGpu),
        }
        Ok(Some(whole))
    }

    /// `V100|T4` is either.
    fn gpu_types(&self, row: usize, cell: &str) -> Result<Vec<String>> {
        let mut types = Vec::new();
        for written in cell.split('|').map(str::trim) {
            let given = self.keys.gpu_types.iter().find(|(own, _)| own.eq_ignore_ascii_case(written));
            let value = given.map_or(written, |(_, value)| value);
            traits::check_label_value(value).map_err(|cause| {
                self.measures.sheet.error(row, Field::GpuType, cause).help("give it another name under `gpuTypes`")
            })?;
            if !types.iter().any(|known| known == value) {
                types.push(value.to_owned());
            }
        }
        Ok(types)
    }

    fn extras(&self, row: usize, pods: u32) -> Result<Extras> {
        let Measures { sheet, .. } = self.measures;
        let mut resources: BTreeMap<String, u64> = sheet
            .value(row, Field::Resources, |cell| serde_json::from_str(cell).map_err(|error| error.to_string()))?
            .unwrap_or_default();
        resources.values_mut().for_each(|total| *total = total.div_ceil(pods.into()));
        let spec =
            sheet.value(row, Field::Placement, |cell| json::parse(cell.as_bytes()).map_err(|it| it.to_string()))?;
        Ok(Extras { resources, spec, ..Extras::default() })
    }
}

fn round_up(number: f64) -> f64 {
    (number - ROUNDING_ERROR).ceil().max(0.0)
}
