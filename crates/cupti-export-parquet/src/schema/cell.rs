//! How each type of field goes into a column, and comes back.

use std::fmt::Write;
use std::sync::Arc;

use cupti_records::*;

/// The type of a column. There are no unsigned or timestamp types, because Spark misreads them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// A signed 64-bit integer.
    Int,
    /// A 64-bit float.
    Float,
    /// True or false.
    Bool,
    /// UTF-8.
    Text,
}

/// A column that is being written.
pub(crate) trait Put {
    /// Appends an integer, a boolean as 0 or 1, or the bits of a float.
    fn bits(&mut self, bits: i64);
    fn text(&mut self, text: &Name);
    /// Appends the spelling of the `variant`th variant of an enum.
    fn label(&mut self, variant: usize, label: &'static str);
    fn null(&mut self);
}

/// A value that fills one column of one row.
pub(crate) trait Cell: Sized {
    const TYPE: Type;
    /// The value that a null is read as, if the column may have nulls.
    const NULL: Option<Self> = None;

    fn put(&self, column: &mut impl Put);

    /// The value with these `bits`, which for text are an index into `texts`.
    fn get(bits: i64, texts: &[Name]) -> Option<Self>;

    /// Whether `self` already equals the stored value. Types that are cheaper to compare than to
    /// build override this.
    #[inline]
    fn is_already(&self, _bits: i64, _texts: &[Name]) -> bool {
        false
    }
}

macro_rules! bit_cells {
    ($($cell:ty: $type:ident, |$value:ident| $put:expr, |$bits:ident| $get:expr;)+) => {$(
        impl Cell for $cell {
            const TYPE: Type = Type::$type;

            #[inline]
            fn put(&self, column: &mut impl Put) {
                let $value = *self;
                column.bits($put);
            }

            #[inline]
            fn get($bits: i64, _: &[Name]) -> Option<Self> {
                $get
            }
        }
    )+};
}

bit_cells! {
    i64: Int, |value| value, |bits| Some(bits);
    // Past 2^63, which only an address reaches, the column shows a negative number.
    u64: Int, |value| value as i64, |bits| Some(bits as u64);
    i32: Int, |value| value.into(), |bits| bits.try_into().ok();
    u32: Int, |value| value.into(), |bits| bits.try_into().ok();
    u16: Int, |value| value.into(), |bits| bits.try_into().ok();
    u8: Int, |value| value.into(), |bits| bits.try_into().ok();
    ProcessId: Int, |value| value.0, |bits| Some(Self(bits));
    RangeId: Int, |value| value.0, |bits| Some(Self(bits));
    FrameId: Int, |value| value.0.get(), |bits| bits.try_into().ok().map(Self);
    StackId: Int, |value| value.0.get(), |bits| bits.try_into().ok().map(Self);
    ThreadId: Int, |value| value.0, |bits| Some(Self(bits));
    ThrottleReasons: Int, |value| value.0 as i64, |bits| Some(Self(bits as u64));
    bool: Bool, |value| value.into(), |bits| Some(bits != 0);
    f64: Float, |value| value.to_bits() as i64, |bits| Some(Self::from_bits(bits as u64));
    f32: Float, |value| f64::from(value).to_bits() as i64,
        |bits| Some(f64::from_bits(bits as u64) as f32);
}

impl<T: Cell> Cell for Option<T> {
    const TYPE: Type = T::TYPE;
    const NULL: Option<Self> = Some(None);

    #[inline]
    fn put(&self, column: &mut impl Put) {
        match self {
            Some(value) => value.put(column),
            None => column.null(),
        }
    }

    #[inline]
    fn get(bits: i64, texts: &[Name]) -> Option<Self> {
        T::get(bits, texts).map(Some)
    }
}

impl Cell for Name {
    const TYPE: Type = Type::Text;

    #[inline]
    fn put(&self, column: &mut impl Put) {
        column.text(self);
    }

    #[inline]
    fn get(index: i64, texts: &[Name]) -> Option<Self> {
        texts.get(index as usize).cloned()
    }

    #[inline]
    fn is_already(&self, index: i64, texts: &[Name]) -> bool {
        texts.get(index as usize) == Some(self)
    }
}

macro_rules! label_cells {
    ($($cell:ty),+) => {$(
        impl Cell for $cell {
            const TYPE: Type = Type::Text;

            #[inline]
            fn put(&self, column: &mut impl Put) {
                column.label(*self as usize, self.label());
            }

            #[inline]
            fn get(index: i64, texts: &[Name]) -> Option<Self> {
                Self::from_label(texts.get(index as usize)?)
            }
        }
    )+};
}

label_cells!(Api, CallKind, Direction, Ending, Kind, Limiter, LossCause, MemoryKind);
label_cells!(Language, MemoryOperation, Owner, RangeKind, SyncKind, UnifiedMemoryEvent);

macro_rules! text_cells {
    ($($cell:ty: $show:expr, $parse:expr;)+) => {$(
        impl Cell for $cell {
            const TYPE: Type = Type::Text;

            fn put(&self, column: &mut impl Put) {
                column.text(&$show(self).into());
            }

            fn get(index: i64, texts: &[Name]) -> Option<Self> {
                $parse(texts.get(index as usize)?)
            }
        }
    )+};
}

text_cells! {
    DeviceUuid: Self::to_string, Self::parse;
    TraceContext: Self::to_string, Self::parse;
    Arc<[u8]>: to_hex, from_hex;
}

fn to_hex(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(2 * bytes.len());
    bytes.iter().for_each(|byte| write!(text, "{byte:02x}").expect("a String accepts any text"));
    text
}

fn from_hex(text: &str) -> Option<Arc<[u8]>> {
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect()
}
