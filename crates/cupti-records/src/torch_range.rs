//! Reads the ranges that PyTorch makes for its operators under `emit_nvtx`.

/// A range such as `aten::mm, seq = 3, op_id = 17, sizes = [[2, 3], [3, 4]], input_op_ids = […]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TorchRange<'a> {
    /// Its name, without PyTorch's numbers.
    pub name: &'a str,
    /// The shapes of its inputs, if PyTorch recorded any.
    pub shapes: Option<&'a str>,
    /// False for the user's own `record_function`, which PyTorch decorates in the same way.
    pub is_operator: bool,
}

impl<'a> TorchRange<'a> {
    /// The parts of `text`, or `None` if it is not in PyTorch's format.
    pub fn parse(text: &'a str) -> Option<Self> {
        let Some((head, tail)) = text.split_once(", op_id = ") else {
            return Self::parse_old(text);
        };
        let numbered = head.rsplit_once(", seq = ");
        let name = numbered.map_or(head, |(name, _)| name);
        let tail = tail.split_once(", input_op_ids = ").map_or(tail, |(tail, _)| tail);
        let (id, shapes) = tail.split_once(", sizes = ").unwrap_or((tail, "[]"));
        id.parse::<i64>().ok()?;
        // Backward nodes such as `MmBackward0` have no namespace, but a sequence number. Autograd's
        // two `detach`es have neither.
        let is_operator =
            name.contains("::") || numbered.is_some() || ["detach", "detach_"].contains(&name);
        Some(Self { name, shapes: Some(shapes).filter(|shapes| *shapes != "[]"), is_operator })
    }

    /// PyTorch 1 wrote no `op_id`, so only the name tells its ranges from the user's.
    fn parse_old(text: &'a str) -> Option<Self> {
        let (head, shapes) = text.split_once(", sizes = ").unwrap_or((text, "[]"));
        let (name, sequence) = head.split_once(", seq = ").unwrap_or((head, "0"));
        let is_operator = name.starts_with("aten::") || name.contains("Backward");
        (is_operator && name.len() < text.len() && sequence.parse::<i64>().is_ok()).then(|| Self {
            name,
            shapes: Some(shapes).filter(|shapes| *shapes != "[]"),
            is_operator,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(text: &str) -> Option<(&str, Option<&str>, bool)> {
        TorchRange::parse(text).map(|it| (it.name, it.shapes, it.is_operator))
    }

    #[test]
    fn an_operator_loses_its_numbers_and_keeps_its_shapes() {
        let text = "aten::mm, seq = 3, op_id = 17, sizes = [[2, 3], []], input_op_ids = [(1,0)]";
        assert_eq!(parts(text), Some(("aten::mm", Some("[[2, 3], []]"), true)));
        assert_eq!(parts("MmBackward0, seq = 3, op_id = 9"), Some(("MmBackward0", None, true)));
        assert_eq!(
            parts("aten::mm, seq = 3, sizes = [[2]]"),
            Some(("aten::mm", Some("[[2]]"), true))
        );
        assert_eq!(parts("detach, op_id = 9"), Some(("detach", None, true)));
    }

    #[test]
    fn user_annotations_are_not_taken_for_operators() {
        assert_eq!(parts("step, op_id = 4, sizes = []"), Some(("step", None, false)));
        assert_eq!(parts("load, op_id = mine"), None);
        assert_eq!([parts("forward"), parts("request, seq = 3")], [None, None]);
    }
}
