//! The encoding of the values that records are made of.

use std::sync::Arc;

use cupti_records::*;

use super::{Decoder, Encoder, Series, Wire};

/// Implements [`Wire`] from one expression for each direction.
macro_rules! wire {
    ($($type:ty),+: |$it:ident, $out:ident| $put:expr, |$input:ident| $get:expr) => {$(
        impl Wire for $type {
            #[inline]
            fn put(&self, $out: &mut Encoder) {
                let $it = self;
                $put
            }

            #[inline]
            fn get($input: &mut Decoder<'_>) -> Option<Self> {
                $get
            }
        }
    )+};
}

wire!(u8, u16, u32, usize:
    |it, out| out.unsigned(*it as u64),
    |input| input.unsigned()?.try_into().ok());
wire!(u64: |it, out| out.unsigned(*it), |input| input.unsigned());
wire!(i32: |it, out| out.signed((*it).into()), |input| input.signed()?.try_into().ok());
wire!(bool: |it, out| out.unsigned((*it).into()), |input| Some(input.unsigned()? != 0));
// A round float has zeros in its low bytes. Swapping the bytes makes those leading zeros, which a
// variable-length integer omits.
wire!(f64:
    |it, out| out.unsigned(it.to_bits().swap_bytes()),
    |input| Some(Self::from_bits(input.unsigned()?.swap_bytes())));
wire!(f32: |it, out| it.to_bits().put(out), |input| Wire::get(input).map(Self::from_bits));
// Nearly every `i64` in a record is a time.
wire!(i64: |it, out| out.next_of(Series::Time, *it), |input| input.next_of(Series::Time));
wire!(Name: |it, out| out.name(it), |input| input.name());
wire!(Arc<[u8]>: |it, out| out.slice(it), |input| input.slice().map(Arc::from));
wire!(ThrottleReasons: |it, out| it.0.put(out), |input| Wire::get(input).map(Self));
wire!(DeviceUuid: |it, out| it.0.put(out), |input| Wire::get(input).map(Self));

wire!(ProcessId:
    |it, out| out.next_of(Series::Process, it.0),
    |input| input.next_of(Series::Process).map(Self));
wire!(ThreadId:
    |it, out| out.next_of(Series::Thread, it.0),
    |input| input.next_of(Series::Thread).map(Self));
wire!(RangeId:
    |it, out| out.next_of(Series::Range, it.0),
    |input| input.next_of(Series::Range).map(Self));
wire!(FrameId:
    |it, out| out.next_of(Series::Frame, it.0.get()),
    |input| input.next_of(Series::Frame)?.try_into().ok().map(Self));
wire!(StackId:
    |it, out| out.next_of(Series::Stack, it.0.get()),
    |input| input.next_of(Series::Stack)?.try_into().ok().map(Self));

/// Stores each enum as the index of its variant. The numbers are how many variants it has.
macro_rules! enums {
    ($($type:ident $variants:literal),+) => {$(
        // An older collector would skip a frame with a variant that it does not know as damaged.
        const _: () = assert!(
            $type::ALL.len() == $variants,
            concat!("a new ", stringify!($type), " needs a spool version that is not released"),
        );
        wire!($type:
            |it, out| out.unsigned(*it as u64),
            |input| Self::ALL.get(usize::get(input)?).copied());
    )+};
}

enums! {
    Api 2, CallKind 8, Direction 6, Ending 4, Kind 33, Language 2, Limiter 4, LossCause 12,
    MemoryKind 8, MemoryOperation 2, Owner 4, RangeKind 4, SyncKind 5, UnifiedMemoryEvent 6
}

wire!(Span:
    |it, out| (it.start_ns(), it.duration_ns() as u64).put(out),
    |input| Self::with_duration(Wire::get(input)?, input.unsigned()?.try_into().ok()?));
wire!(Launch:
    |it, out| (it.time_ns, it.thread).put(out),
    |input| Wire::get(input).map(|(time_ns, thread)| Self { time_ns, thread }));
wire!(RangeRef:
    |it, out| (it.id, it.inferred).put(out),
    |input| Wire::get(input).map(|(id, inferred)| Self { id, inferred }));
wire!(Peers:
    |it, out| (it.source, it.destination).put(out),
    |input| Wire::get(input).map(|(source, destination)| Self { source, destination }));
wire!(GraphNode:
    |it, out| {
        it.graph.put(out);
        out.next_of(Series::Node, it.node as i64);
    },
    |input| Some(Self { graph: Wire::get(input)?, node: input.next_of(Series::Node)? as u64 }));

wire!(Attributes:
    |it, out| {
        it.iter().count().put(out);
        for (key, value) in it.iter() {
            key.put(out);
            value.put(out);
        }
    },
    |input| (0..input.unsigned()?).map(|_| <(Name, Value)>::get(input)).collect());
wire!(Value:
|it, out| match it {
    Self::Int(number) => (0u8, *number).put(out),
    Self::Float(number) => (1u8, *number).put(out),
    Self::Bool(flag) => (2u8, *flag).put(out),
    Self::Text(text) => (3u8, text.clone()).put(out),
    other => (3u8, Name::from(other.to_string())).put(out),
},
|input| match input.unsigned()? {
    0 => Wire::get(input).map(Self::Int),
    1 => Wire::get(input).map(Self::Float),
    2 => Wire::get(input).map(Self::Bool),
    3 => Wire::get(input).map(Self::Text),
    _ => None,
});

impl<T: Wire> Wire for Option<T> {
    #[inline]
    fn put(&self, out: &mut Encoder) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }

    #[inline]
    fn get(input: &mut Decoder<'_>) -> Option<Self> {
        if bool::get(input)? { T::get(input).map(Some) } else { Some(None) }
    }
}

impl<T: Wire> Wire for Arc<T> {
    fn put(&self, out: &mut Encoder) {
        T::put(self, out);
    }

    fn get(input: &mut Decoder<'_>) -> Option<Self> {
        T::get(input).map(Self::new)
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    #[inline]
    fn put(&self, out: &mut Encoder) {
        self.0.put(out);
        self.1.put(out);
    }

    #[inline]
    fn get(input: &mut Decoder<'_>) -> Option<Self> {
        Some((A::get(input)?, B::get(input)?))
    }
}

impl<T: Wire + Copy + Default, const N: usize> Wire for [T; N] {
    #[inline]
    fn put(&self, out: &mut Encoder) {
        self.iter().for_each(|item| item.put(out));
    }

    #[inline]
    fn get(input: &mut Decoder<'_>) -> Option<Self> {
        let mut items = [T::default(); N];
        for item in &mut items {
            *item = T::get(input)?;
        }
        Some(items)
    }
}
