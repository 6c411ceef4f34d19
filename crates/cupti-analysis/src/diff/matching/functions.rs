//! Pairs the functions of two runs, which may have been renamed or moved to another file or folder.

use std::collections::BTreeMap;

use super::{Both, Line, group, only_pair, pairs_in_order, undisputed};

/// How many of a path's last parts may be needed to tell files of one name apart.
const MOST_PARTS: usize = 16;

/// The indices of the lines of each pair of functions, from the top down.
pub(super) fn pairs(lines: Both<&[Line]>) -> Vec<Both<Vec<usize>>> {
    let functions = lines.map(functions_of);
    let free = functions.each_ref().map(|it| Vec::from_iter(0..it.len()));
    let mut pairing = Pairing { lines, functions, free, pairs: Vec::new() };

    for parts in [usize::MAX].into_iter().chain((1..=MOST_PARTS).rev()) {
        let namesakes = pairing.namesakes(parts);
        pairing.take(namesakes.iter().filter_map(only_pair).collect());
    }
    pairing.take(pairing.sharing_lines());
    // One file may have several of a name: lambdas, and methods where classes are not recorded.
    for parts in [usize::MAX, 1] {
        let namesakes = pairing.namesakes(parts);
        pairing.take(namesakes.iter().flat_map(pairs_in_order).collect());
    }
    let namesakes = pairing.namesakes(0);
    pairing.take(namesakes.iter().filter_map(only_pair).collect());
    pairing.pairs
}

/// The indices of each function's lines. Those of one file and name come from the top down.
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
    free: Both<Vec<usize>>,
    pairs: Vec<Both<Vec<usize>>>,
}

impl Pairing<'_> {
    fn take(&mut self, pairs: Vec<Both<usize>>) {
        for pair in pairs {
            self.pairs
                .push([0, 1].map(|side| std::mem::take(&mut self.functions[side][pair[side]])));
        }
        for (free, functions) in self.free.iter_mut().zip(&self.functions) {
            free.retain(|function| !functions[*function].is_empty());
        }
    }

    /// Groups the free functions by their name and the last `parts` of their file's path.
    fn namesakes(&self, parts: usize) -> Vec<Both<Vec<usize>>> {
        group(&self.free, |side, function| {
            let line = &self.lines[side][self.functions[side][function][0]];
            let path = line.file.as_deref().unwrap_or_default();
            Some((&line.function, Vec::from_iter(path.rsplit('/').take(parts))))
        })
    }

    /// The free functions that have half of their launching lines in common, or of all if none launch.
    /// Only a line that no other free function has is evidence.
    fn sharing_lines(&self) -> Vec<Both<usize>> {
        let mut owners = self.lines.map(|lines| vec![0; lines.len()]);
        let members = [0, 1].map(|side| {
            let mut members = Vec::<usize>::new();
            for &function in &self.free[side] {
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
        undisputed(&shared)
    }
}
