//! How to get from a function's registers to its caller's, as `.eh_frame` gives it for one address.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Operation, Pointer,
    Register, RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection,
    UnwindTableRow,
};

use super::memory::StackMemory;
use super::modules::Module;
use super::registers::{FP, Registers, SP, VENDOR, without_signature};

type Section<'a> = EhFrame<EndianSlice<'a, NativeEndian>>;

/// Where each of the caller's registers is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Rule {
    pub pc: Value,
    /// DWARF calls the caller's stack pointer the canonical frame address, or CFA.
    pub sp: Value,
    pub fp: Value,
    /// Whether the caller made no call, but was interrupted by a signal.
    pub is_signal: bool,
}

/// A register plus an offset, or the word at that address. The offset is above three bits of flags.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Value(pub u32);

impl Value {
    const UNKNOWN: Self = Self(0);
    const FROM_SP: u32 = 1;
    const FROM_FP: u32 = 2;
    const FROM_CFA: u32 = 3;
    const BASE: u32 = 3;
    const IN_MEMORY: u32 = 4;

    fn new(base: u32, offset: i64) -> Option<Self> {
        Some(Self(i32::try_from(offset.checked_mul(8)?).ok()? as u32 | base))
    }

    fn of_register(register: Register, offset: i64) -> Option<Self> {
        match register {
            SP => Self::new(Self::FROM_SP, offset),
            FP => Self::new(Self::FROM_FP, offset),
            _ => None,
        }
    }

    /// Reads the expressions that are written for realigned stacks and for signal frames.
    fn of_expression(
        expression: UnwindExpression<usize>,
        section: &Section,
        encoding: gimli::Encoding,
    ) -> Option<Self> {
        let mut operations = expression.get(section).ok()?.operations(encoding);
        let Operation::RegisterOffset { register, offset, .. } = operations.next().ok()?? else {
            return None;
        };
        let value = Self::of_register(register, offset)?;
        match (operations.next().ok()?, operations.next().ok()?) {
            (None, _) => Some(value),
            (Some(Operation::Deref { size: 8, space: false, .. }), None) => value.in_memory(),
            _ => None,
        }
    }

    fn in_memory(self) -> Option<Self> {
        (self.0 & Self::IN_MEMORY == 0).then_some(Self(self.0 | Self::IN_MEMORY))
    }

    #[inline]
    fn get(self, registers: Registers, cfa: usize, memory: &mut StackMemory) -> Option<usize> {
        let base = match self.0 & Self::BASE {
            Self::FROM_SP => registers.sp,
            Self::FROM_FP => registers.fp,
            Self::FROM_CFA => cfa,
            _ => return None,
        };
        let sum = base.checked_add_signed((self.0 as i32 >> 3) as isize)?;
        if self.0 & Self::IN_MEMORY == 0 { Some(sum) } else { memory.read(sum) }
    }
}

/// Storage for decoding a rule. It uses far less stack than gimli's default, and does not allocate,
/// which could deadlock while the loader's lock is held.
struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 24];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

impl Rule {
    /// The rule of a function whose caller cannot be found.
    pub const END: Self =
        Self { pc: Value::UNKNOWN, sp: Value::UNKNOWN, fp: Value::UNKNOWN, is_signal: false };

    /// The rule for the instruction at `address`, if the module has one that can be followed.
    #[inline(never)]
    pub fn at(address: usize, module: &Module) -> Option<Self> {
        let index = module.unwind_index()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr().addr() as u64);
        let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, 8).ok()?;
        let Pointer::Direct(start) = index.eh_frame_ptr() else { return None };
        let mut section = EhFrame::new(module.bytes_from(start as usize)?, NativeEndian);
        section.set_vendor(VENDOR);
        let (bases, address) = (bases.set_eh_frame(start), address as u64);

        let entry = index.table()?.lookup(address, &bases).ok()?.direct().ok()?;
        let offset = gimli::EhFrameOffset(entry.checked_sub(start)? as usize);
        let function = section.fde_from_offset(&bases, offset, Section::cie_from_offset).ok()?;
        let mut context = UnwindContext::<usize, Storage>::new_in();
        let row = function.unwind_info_for_address(&section, &bases, &mut context, address).ok()?;

        let evaluate = |it| Value::of_expression(it, &section, function.cie().encoding());
        let saved = |rule| match rule {
            RegisterRule::Offset(offset) => Value::new(Value::FROM_CFA, offset)?.in_memory(),
            RegisterRule::Expression(expression) => evaluate(expression)?.in_memory(),
            _ => None,
        };
        let sp = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Value::of_register(register, offset),
            CfaRule::Expression(expression) => evaluate(expression),
        };
        let fp = match row.register(FP) {
            None | Some(RegisterRule::SameValue) => Value::of_register(FP, 0),
            Some(rule) => saved(rule),
        };
        Some(Self {
            pc: saved(row.register(function.cie().return_address_register())?)?,
            sp: sp?,
            fp: fp.unwrap_or(Value::UNKNOWN),
            is_signal: function.is_signal_trampoline(),
        })
    }

    /// The registers of the caller, or `None` at the end of the stack.
    #[inline]
    pub fn caller(self, registers: Registers, memory: &mut StackMemory) -> Option<Registers> {
        let sp = self.sp.get(registers, 0, memory)?;
        // A signal's handler may have a stack of its own, anywhere.
        if sp <= registers.sp && !self.is_signal {
            return None;
        }
        let pc = without_signature(self.pc.get(registers, sp, memory)?);
        // Few callers need the frame pointer, so go on without it. If one does, 0 ends the walk
        // there.
        let fp = self.fp.get(registers, sp, memory).unwrap_or(0);
        // Later code subtracts 1 from a return address to find the call. The address of an
        // interrupted instruction is exact, so add 1 to compensate.
        (pc != 0).then_some(Registers { pc: pc.wrapping_add(self.is_signal.into()), sp, fp })
    }
}
