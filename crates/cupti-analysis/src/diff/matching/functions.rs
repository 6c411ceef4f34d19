//! Pairs the functions of two runs, which may have been renamed or moved to another file or folder.

use std::collections::BTreeMap;

use super::{Both, Line, group, only_pair, pairs_in_order, unique_best};

/// The most trailing path components that are used to distinguish files with the same name.
const MAX_PARTS: usize = 16;

/// Pairs the functions, and returns the indices of each pair's lines from the top down.
pub(super) fn pairs(lines: Both<&[Line]>) -> Vec<Both<Vec<usize>>> {
    let functions = lines.map(functions_of);
    let unpaired = functions.each_ref().map(|it| Vec::from_iter(0..it.len()));
    let mut pairing = Pairing { lines, functions, unpaired, pairs: Vec::new() };

    for parts in [usize::MAX].into_iter().chain((1..=MAX_PARTS).rev()) {
        let same_name = pairing.same_name(parts);
        pairing.take(same_name.iter().filter_map(only_pair).collect());
    }
    pairing.take(pairing.sharing_lines());
    // One file may have several functions with one name: lambdas, and methods whose class is not
    // recorded.
    for parts in [usize::MAX, 1] {
        let same_name = pairing.same_name(parts);
        pairing.take(same_name.iter().flat_map(pairs_in_order).collect());
    }
    let same_name = pairing.same_name(0);
    pairing.take(same_name.iter().filter_map(only_pair).collect());
    pairing.pairs
}

/// The indices of each function's lines. Functions with the same file and name are in source order.
fn functions_of(lines: &[Line]) -> Vec<Vec<usize>> {
    let function = |index: &usize| {
        let line = &lines[*index];
        (&line.file, &line.function, line.function_line)
    };
    let mut indices = Vec::from_iter(0..lines.len());
    indices.sort_by_key(|index| (function(index), lines[*index].line));
    indices.chunk_by(|a, b| function(a) == function(b)).map(Vec::from).collect()
}

struct Pairing<'a> {
    lines: Both<&'a [Line]>,
    functions: Both<Vec<Vec<usize>>>,
    /// The functions that have no partner yet.
    unpaired: Both<Vec<usize>>,
    pairs: Vec<Both<Vec<usize>>>,
}

impl Pairing<'_> {
    fn take(&mut self, pairs: Vec<Both<usize>>) {
        for pair in pairs {
            self.pairs
                .push([0, 1].map(|side| std::mem::take(&mut self.functions[side][pair[side]])));
        }
        for (unpaired, functions) in self.unpaired.iter_mut().zip(&self.functions) {
            unpaired.retain(|function| !functions[*function].is_empty());
        }
    }

    /// Groups the unpaired functions by their name and the last `parts` components of their file's
    /// path.
    fn same_name(&self, parts: usize) -> Vec<Both<Vec<usize>>> {
        group(&self.unpaired, |side, function| {
            let line = &self.lines[side][self.functions[side][function][0]];
            let path = line.file.as_deref().unwrap_or_default();
            Some((&line.function, Vec::from_iter(path.rsplit('/').take(parts))))
        })
    }

    /// Pairs the remaining functions that share at least half of their lines. Only lines that
    /// launch work are counted, unless a function has none. A line is evidence only if no other
    /// unpaired function has it.
    fn sharing_lines(&self) -> Vec<Both<usize>> {
        let mut owners = self.lines.map(|lines| vec![0; lines.len()]);
        let members = [0, 1].map(|side| {
            let mut members = Vec::<usize>::new();
            for &function in &self.unpaired[side] {
                let lines = &self.functions[side][function];
                lines.iter().for_each(|line| owners[side][*line] = function);
                members.extend(lines);
            }
            members
        });
        let has_text =
            |side: usize| members[side].iter().any(|it| self.lines[side][*it].source.is_some());
        let by_text = has_text(0) && has_text(1);
        let alike = group(&members, |side, index| match &self.lines[side][index] {
            Line { source: Some(text), .. } if by_text => Some((Some(text), None)),
            line if line.kernels.is_empty() => None,
            line => Some((None, Some((line.offset(), &line.kernels)))),
        });

        let mut shared = BTreeMap::<Both<usize>, usize>::new();
        for lines in alike {
            let count = lines[0].len().min(lines[1].len());
            let mut functions =
                [0, 1].map(|side| Vec::from_iter(lines[side].iter().map(|it| owners[side][*it])));
            functions.iter_mut().for_each(Vec::dedup);
            only_pair(&functions)
                .into_iter()
                .for_each(|pair| *shared.entry(pair).or_default() += count);
        }
        let launching = |side: usize, function: usize| {
            let lines = &self.functions[side][function];
            let count =
                lines.iter().filter(|it| !self.lines[side][**it].kernels.is_empty()).count();
            if count == 0 { lines.len() } else { count }
        };
        shared
            .retain(|[base, new], count| 2 * *count >= launching(0, *base).min(launching(1, *new)));
        unique_best(&shared)
    }
}
