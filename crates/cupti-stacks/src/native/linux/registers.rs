//! The three registers that a walk follows, and all that differs between processors.

use std::arch::naked_asm;

pub(super) use self::processor::{FP, SP, VENDOR, without_signature};

/// A function's registers while it waits for a call to return.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Registers {
    /// The address that the call returns to.
    pub pc: usize,
    pub sp: usize,
    /// The frame pointer's register, whatever the function uses it for.
    pub fp: usize,
}

impl Registers {
    /// The registers of the function that calls this.
    #[inline(always)]
    pub fn here() -> Self {
        let mut registers = Self::default();
        processor::store_callers(&mut registers);
        registers
    }
}

#[cfg(target_arch = "x86_64")]
mod processor {
    use super::{Registers, naked_asm};

    pub const SP: gimli::Register = gimli::X86_64::RSP;
    pub const FP: gimli::Register = gimli::X86_64::RBP;
    pub const VENDOR: gimli::Vendor = gimli::Vendor::Default;

    // SAFETY: it keeps to the C convention: it changes only `rax` and the three fields of its argument.
    #[unsafe(naked)]
    pub(super) extern "C" fn store_callers(registers: &mut Registers) {
        naked_asm!(
            "mov rax, [rsp]",
            "mov [rdi], rax",
            "lea rax, [rsp + 8]",
            "mov [rdi + 8], rax",
            "mov [rdi + 16], rbp",
            "ret",
        )
    }

    pub fn without_signature(return_address: usize) -> usize {
        return_address
    }
}

#[cfg(target_arch = "aarch64")]
mod processor {
    use super::{Registers, naked_asm};

    pub const SP: gimli::Register = gimli::AArch64::SP;
    pub const FP: gimli::Register = gimli::AArch64::X29;
    pub const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

    // SAFETY: it keeps to the C convention: it changes only `x1` and the three fields of its argument.
    #[unsafe(naked)]
    pub(super) extern "C" fn store_callers(registers: &mut Registers) {
        naked_asm!("mov x1, sp", "stp x30, x1, [x0]", "str x29, [x0, #16]", "ret")
    }

    /// Pointer authentication signs a return address in the bits above the 48 that code is mapped in.
    pub fn without_signature(return_address: usize) -> usize {
        return_address & ((1 << 48) - 1)
    }
}
