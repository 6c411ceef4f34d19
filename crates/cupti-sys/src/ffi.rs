//! The generated declarations, and the macros that turn them into methods.

#![allow(
    missing_debug_implementations,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    clippy::all,
    clippy::missing_safety_doc,
    clippy::undocumented_unsafe_blocks,
    reason = "generated from NVIDIA's headers, which are the documentation"
)]

use std::ffi::c_void;
use std::mem::{offset_of, transmute};

use crate::{Cupti, Driver, Error};

/// Gives `$table` one method for each function of an `extern` block.
macro_rules! function_table {
    ($table:ident, unsafe extern "C" {
        $(pub fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $status:ty;)*
    }) => {
        const _: () = {
            enum Slot { $($name),* }

            impl $table {
                pub(crate) const FUNCTIONS: &[&str] = &[$(stringify!($name)),*];

                $(
                    /// Calls the C function of this name.
                    ///
                    /// # Safety
                    ///
                    /// The arguments must be as NVIDIA's header requires.
                    #[inline]
                    pub unsafe fn $name(&self, $($argument: $type),*) -> Result<(), Error> {
                        type Function = unsafe extern "C" fn($($type),*) -> $status;
                        let address = self.library.function(Slot::$name as usize)?;
                        // SAFETY: the signature is the header's, and the caller vouches for the
                        // arguments.
                        let status = unsafe {
                            transmute::<*mut c_void, Function>(address.as_ptr())($($argument),*)
                        };
                        self.check(stringify!($name), status)
                    }
                )*
            }
        };
    };
}

/// Gives each struct that begins with its own size a constructor that fills that in.
macro_rules! sized_structs {
    ($($name:ident: $size:ident ..= $last:ident;)*) => {$(
        impl $name {
            /// Zeroes, but for the size, by which CUPTI tells the struct's versions apart.
            pub fn new() -> Self {
                let mut this = Self::default();
                this.$size = offset_of!(Self, $last) + size_of_val(&this.$last);
                this
            }
        }
    )*};
}

include!("generated/types.rs");
include!("generated/sized_structs.rs");
include!("generated/cupti_functions.rs");
include!("generated/driver_functions.rs");
