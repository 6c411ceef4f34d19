//! Matches names against what a user typed: a regular expression, or a name pasted from a table.

use cupti_analysis::short_name;
use regex::Regex;

#[derive(Clone, Debug)]
pub struct Pattern {
    regex: Regex,
    /// The text without a suffix such as ` #2`, which a table adds to names that shorten alike.
    pasted: String,
    typed: String,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, regex::Error> {
        // A name that a table has shortened may have unbalanced brackets, so match it literally.
        let regex = match Regex::new(text) {
            Err(_) if text.contains('…') => Regex::new(&regex::escape(text)),
            regex => regex,
        }?;
        let numbered = text.rsplit_once(" #").filter(|(_, number)| number.parse::<u32>().is_ok());
        Ok(Self {
            regex,
            pasted: numbered.map_or(text, |(name, _)| name).into(),
            typed: text.into(),
        })
    }

    pub fn text(&self) -> &str {
        &self.typed
    }

    pub fn matches(&self, name: &str) -> bool {
        let shortened = || short_name(name, self.pasted.chars().count());
        self.regex.is_match(name) || name == self.pasted || shortened() == self.pasted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_itself_however_a_table_shortens_it() {
        let name =
            "void at::native::reduce_kernel<512, 1, at::native::MeanOps<float> >(char*, int)";
        let shown = (8..60).map(|width| short_name(name, width));
        for text in shown.chain([name.into(), "reduce_kernel<MeanOps> #2".into(), "Mean.ps".into()])
        {
            let pattern = Pattern::new(&text).unwrap();
            assert!(pattern.matches(name) && !pattern.matches("scale(float*, int)"), "{text}");
        }
        assert!(Pattern::new("gemm(").is_err());
    }
}
