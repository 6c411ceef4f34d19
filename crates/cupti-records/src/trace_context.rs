//! W3C trace context: the span of a distributed trace that a range or a process runs under.

use std::fmt;

use crate::id::parse_hex;

/// The content of a `traceparent` header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TraceContext {
    /// The distributed trace.
    pub trace_id: [u8; 16],
    /// The span within it that becomes the parent.
    pub span_id: [u8; 8],
    /// The trace flags. Bit 0 says that the caller is sampled.
    pub flags: u8,
}

impl TraceContext {
    /// The length of a `traceparent` of version 00.
    pub const TEXT_LEN: usize = 55;

    /// A context from its parts, or `None` if either id is all zeros, which means "invalid".
    pub fn new(trace_id: [u8; 16], span_id: [u8; 8], flags: u8) -> Option<Self> {
        (trace_id != [0; 16] && span_id != [0; 8]).then_some(Self { trace_id, span_id, flags })
    }

    /// Reads a `traceparent` value.
    ///
    /// ```
    /// # use cupti_records::TraceContext;
    /// let text = "00-000102030405060708090a0b0c0d0e0f-00000000000000ff-01";
    /// assert_eq!(TraceContext::parse(text).unwrap().to_string(), text);
    /// ```
    pub fn parse(traceparent: &str) -> Option<Self> {
        let mut fields = traceparent.trim().split('-');
        let mut next = |digits| parse_hex(fields.next()?, digits);
        let (version, trace_id, span_id, flags) = (next(2)?, next(32)?, next(16)?, next(2)?);
        // Later versions may append fields; version ff is reserved.
        if version == 0xff || (version == 0 && fields.next().is_some()) {
            return None;
        }
        Self::new(trace_id.to_be_bytes(), (span_id as u64).to_be_bytes(), flags as u8)
    }

    /// Whether the caller's span is being recorded.
    pub const fn is_sampled(&self) -> bool {
        self.flags & 1 != 0
    }
}

impl fmt::Display for TraceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (trace, span) = (u128::from_be_bytes(self.trace_id), u64::from_be_bytes(self.span_id));
        write!(f, "00-{trace:032x}-{span:016x}-{:02x}", self.flags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: &str = "000102030405060708090a0b0c0d0e0f-00000000000000ff";

    #[test]
    fn malformed_headers_are_refused() {
        let zeros = format!("00-{:032}-{:016}-01", 0, 1);
        for text in ["", "00", &format!("ff-{IDS}-01"), &format!("00-{IDS}-01-x"), &zeros] {
            assert_eq!(TraceContext::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_later_version_may_carry_more() {
        assert!(!TraceContext::parse(&format!("01-{IDS}-00-more")).unwrap().is_sampled());
    }
}
