//! Recognizes a kernel's name although different demanglers spell it differently.
//!
//! | Nsight Systems | torch.profiler and cuscope |
//! | --- | --- |
//! | `<unnamed>::scale<(int)4, (bool)1>(const T1 *)` | `(anonymous namespace)::scale<4, true>(float const*)` |
//! | `each<void f()::[lambda(int) (instance 2)]>(T1)` | `each<f()::{lambda(int)#2}>(f()::{lambda(int)#2})` |

use std::collections::{BTreeMap, BTreeSet};

use cupti_records::Name;

/// What all spellings of a name have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Spelling {
    /// Its scopes, its own name and its template arguments.
    pub stem: String,
    /// What distinguishes overloads: how often `const` occurs in the stem, and the parameters of a
    /// function that is not a template. A template's parameters are of no use, because Nsight
    /// writes them as `T1`.
    rest: (usize, String),
}

impl Spelling {
    pub fn of(name: &str) -> Self {
        let name = name.replace("<unnamed>", "").replace("(anonymous namespace)", "");
        // Rewrite `(instance 2)` so that the lambda's number is kept, like that in `#2`.
        let name = name.replace("(instance ", "#(").replace("[abi:cxx11]", "");
        let (mut spelling, mut depth, mut is_number) = (Self::default(), 0usize, false);
        let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
        let mut rest = name.as_str();
        while let Some(first) = rest.chars().next() {
            let word = rest.find(|letter| !is_word(letter)).unwrap_or(rest.len());
            let (token, after) = rest.split_at(word.max(first.len_utf8()));
            rest = after;
            let token = match token {
                "true" => "1",
                "false" => "0",
                _ if first.is_ascii_digit() => token.trim_end_matches(['u', 'l']),
                _ => token,
            };
            match token {
                "(" => depth += 1,
                ")" => depth = depth.saturating_sub(1),
                "const" => spelling.rest.0 += usize::from(depth == 0),
                " " | "void" | "[" | "]" | "{" | "}" => {}
                _ if depth == usize::from(is_number) || depth == 0 => spelling.stem += token,
                _ => spelling.rest.1 += token,
            }
            is_number = token == "#" && depth == 0 || is_number && token == "(";
        }
        if spelling.stem.contains('<') {
            spelling.rest.1.clear();
        }
        spelling
    }
}

/// Maps each kernel of the base run that the new run spells differently to the new run's key. Names
/// with several possible matches are not mapped.
pub(super) fn pairs<T: Ord>(runs: [Vec<&(T, Name)>; 2]) -> BTreeMap<&(T, Name), &(T, Name)> {
    let sets = runs.map(BTreeSet::from_iter);
    let mut alike = BTreeMap::<Spelling, [Vec<&(T, Name)>; 2]>::new();
    for side in 0..2 {
        for key in sets[side].difference(&sets[1 - side]) {
            alike.entry(Spelling::of(&key.1)).or_default()[side].push(key);
        }
    }
    let pair = |[base, new]: [Vec<_>; 2]| (base.len() * new.len() == 1).then(|| (base[0], new[0]));
    alike.into_values().filter_map(pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_demanglers_give_one_spelling() {
        for (nsight, ours) in [
            (
                "void <unnamed>::scale<(unsigned int)4, (bool)1, (int)-1>(const T1 *)",
                "void (anonymous namespace)::scale<4u, true, -1>(float const*)",
            ),
            (
                "void each<void f<const int>(A &)::[lambda() (instance 3)]::operator ()() \
                 const::[lambda(float) (instance 1)], std::array<char *, (unsigned long)2>>(T1)",
                "void each<f<int const>(A&)::{lambda()#3}::operator()() const::{lambda(float)#1}, \
                 std::array<char*, 2ul> >(f<int const>(A&)::{lambda()#3})",
            ),
            ("add(const float *, int)", "add(float const*, int)"),
        ] {
            assert_eq!(Spelling::of(nsight), Spelling::of(ours));
        }
    }

    #[test]
    fn different_kernels_stay_apart() {
        let names = [
            "add(float*)",
            "add(double*)",
            "add<1>(T1)",
            "add<2>(T1)",
            "add<int>(T1)",
            "add<const int>(T1)",
            "add<f()::[lambda() (instance 1)]>(T1)",
            "add<f()::[lambda() (instance 2)]>(T1)",
        ];
        assert_eq!(BTreeSet::from(names.map(Spelling::of)).len(), names.len());
    }
}
