//! Chooses which rows to keep of a table that is too long for the page. It keeps the extremes of
//! every numeric column, so that the first rows are right however the reader sorts it.

use cupti_analysis::Table;

/// A table's rows, in the order in which they are kept.
#[derive(Debug)]
pub(super) struct RowChoice {
    rows: Vec<usize>,
    /// Entry `n` is how many of `rows` are needed to hold the first `n + 1` rows of every sort
    /// order.
    needed: Vec<usize>,
}

impl RowChoice {
    /// Half the room goes to the table's own order, and half to the highest and the lowest values of
    /// each of its figures.
    pub fn new(table: &Table) -> Self {
        let figures = table.columns.iter().enumerate();
        let figures = figures.filter(|(_, it)| it.title.is_some() && it.unit.is_numeric());
        let orders = figures.flat_map(|(column, _)| {
            [1.0, -1.0].map(|sign| {
                let value =
                    |row: usize| Some((sign * table.rows[row][column].number()? + 0.0, row));
                let mut order = Vec::from_iter((0..table.rows.len()).filter_map(value));
                order.sort_by(|a, b| a.0.total_cmp(&b.0));
                order
            })
        });
        let orders = Vec::from_iter(orders.filter(|order| !order.is_empty()));
        let (mut choice, mut own) = (Self { rows: vec![], needed: vec![] }, 0..table.rows.len());
        let mut is_taken = vec![false; table.rows.len()];
        while choice.rows.len() < table.rows.len() {
            let extremes = orders.iter().filter_map(|it| Some(it.get(choice.needed.len())?.1));
            let rows = own.by_ref().take(orders.len().max(1)).chain(extremes);
            choice.rows.extend(rows.filter(|row| !std::mem::replace(&mut is_taken[*row], true)));
            choice.needed.push(choice.rows.len());
        }
        choice
    }

    /// Returns at most `most` rows, in the table's order. Also returns how many of the first rows
    /// equal those of the whole table, whichever column they are sorted by.
    pub fn within(&self, most: usize) -> (Vec<usize>, usize) {
        let mut rows = self.rows[..most.min(self.rows.len())].to_vec();
        rows.sort_unstable();
        (rows, self.needed.partition_point(|needed| *needed <= most))
    }
}

#[cfg(test)]
mod tests {
    use cupti_analysis::{Cell, Column, Row, Unit};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    struct Figures(usize, i64, Option<i64>);

    impl Row for Figures {
        const COLUMNS: &'static [Column] = &[
            Column::new("index", None, Unit::Id, ""),
            Column::new("a", Some("a"), Unit::Count, ""),
            Column::new("b", Some("b"), Unit::Count, ""),
        ];

        fn cells(&self) -> Vec<Cell> {
            vec![(self.0 as i64).into(), self.1.into(), self.2.into()]
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_first_rows_of_every_sort_are_those_of_the_whole_table(
            values in prop::collection::vec((-9..9_i64, prop::option::of(0..99_i64)), 0..200),
            most in 0..120_usize,
        ) {
            let rows = Vec::from_iter(values.iter().enumerate().map(|(at, it)| Figures(at, it.0, it.1)));
            let whole = Table::of("", "", &rows);
            let (kept, exact) = RowChoice::new(&whole).within(most);
            prop_assert_eq!(kept.len(), most.min(rows.len()));
            prop_assert!(exact >= kept.len() / 8);
            for (column, falling) in [(1, false), (1, true), (2, false), (2, true)] {
                let (mut whole, mut part) = (whole.clone(), whole.clone());
                part.rows = kept.iter().map(|row| whole.rows[*row].clone()).collect();
                whole.sort_by(column, falling);
                part.sort_by(column, falling);
                let filled = whole.rows.iter().filter(|row| row[column] != Cell::Empty).count();
                prop_assert_eq!(&part.rows[..exact.min(filled)], &whole.rows[..exact.min(filled)]);
            }
        }
    }
}
