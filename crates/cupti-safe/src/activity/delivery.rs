//! The content of one of CUPTI's buffers. The pointers in its records are valid only during the
//! buffer-completed callback.

use std::ffi::{CStr, c_char, c_void};

use cupti_records::{LossCause, Record};

use super::{Decoder, layout};

/// The records of one buffer, and what CUPTI could not put in it.
pub(crate) struct Delivery<'a> {
    records: &'a [&'a [u8]],
    dropped: u64,
    damaged: bool,
}

impl<'a> Delivery<'a> {
    /// # Safety
    ///
    /// The records are CUPTI's own, its completion callback lasts for `'a`, and they are delivered
    /// only this once.
    pub(crate) unsafe fn new(records: &'a [&'a [u8]], dropped: u64, damaged: bool) -> Self {
        Self { records, dropped, damaged }
    }

    /// Each record's bytes, with the string that it points to.
    #[cfg(feature = "capture")]
    pub(crate) fn raw(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        // SAFETY: the address is a string of one of this delivery's records.
        let string =
            |record| layout::string_address(record).map(|address| unsafe { c_string(address) });
        self.records.iter().map(move |record| (*record, string(record)))
    }

    /// Decodes the records, and frees what CUPTI leaves to its client.
    pub(crate) fn decode(self, decoder: &mut Decoder, time_ns: i64) -> Vec<Record> {
        // SAFETY: the decoder asks only for the strings of the records that it is given.
        let mut records =
            decoder.decode(self.records, time_ns, |address| unsafe { c_string(address) });
        if self.dropped > 0 {
            records.push(decoder.loss(time_ns, LossCause::Dropped, self.dropped).into());
        }
        if self.damaged {
            let loss = decoder.loss(time_ns, LossCause::Undecodable, 1);
            records.push(loss.with_detail("a record, and any after it in its buffer").into());
        }
        let owned = |record: &&[u8]| layout::owned_address(record, decoder.cupti_version);
        for address in self.records.iter().filter_map(owned) {
            // SAFETY: it is null or from CUPTI's `malloc`, and `self` is consumed, so this is
            // the only time.
            unsafe { libc::free(address as *mut c_void) };
        }
        records
    }
}

/// # Safety
///
/// A C string is at `address` for `'a`.
unsafe fn c_string<'a>(address: usize) -> &'a [u8] {
    // SAFETY: as this function requires.
    unsafe { CStr::from_ptr(address as *const c_char) }.to_bytes()
}
