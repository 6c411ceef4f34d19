//! Kernels by the kind of work that they do.

use std::collections::BTreeMap;

use cupti_records::Name;

use crate::groups::ranked;
use crate::table::row;
use crate::units::{ratio, total};
use crate::{KernelClass, KernelRow};

row! {
    /// All the kernels of one class. Copies and sets that are not kernels have no class.
    pub struct ClassRow {
        /// What the kernels do.
        class: KernelClass => Text "class",
        /// How many times they ran.
        count: u64 => Count "count",
        /// The sum of their durations.
        total_ns: i64 => Nanoseconds "total",
        /// Half the width of the 95% interval of that sum, if it is estimated from samples of
        /// graphs.
        error_ns: Option<i64> => Nanoseconds "±",
        /// Their part of the total of all kernels.
        share: f64 => Fraction "share",
        /// How many names they have.
        kernels: u64 => Count "kernels",
        /// The one with the largest total.
        heaviest: Name => Symbol "heaviest kernel",
    }
}

/// The classes of `kernels`, which come heaviest first.
pub(crate) fn class_rows(kernels: &[KernelRow]) -> Vec<ClassRow> {
    let all_ns = total(kernels.iter().map(|row| row.total_ns));
    let mut classes = BTreeMap::<_, Vec<_>>::new();
    kernels.iter().for_each(|row| classes.entry(row.class).or_default().push(row));
    let rows = classes.into_iter().map(|(class, kernels)| {
        let total_ns = total(kernels.iter().map(|row| row.total_ns));
        ClassRow {
            class,
            count: total(kernels.iter().map(|row| row.count)),
            total_ns,
            error_ns: None,
            share: ratio(total_ns, all_ns),
            kernels: kernels.len() as u64,
            heaviest: kernels[0].name.clone(),
        }
    });
    ranked(rows, |row| row.total_ns)
}
