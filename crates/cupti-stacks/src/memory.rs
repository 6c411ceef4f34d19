//! Two ways to read this process's memory: plain loads, and reads that fail where a load would crash.

use std::ptr;

/// Reads memory that belongs to another library.
pub(crate) trait Memory {
    /// Fills `bytes` from `address` on.
    fn read(&mut self, address: usize, bytes: &mut [u8]) -> Option<()>;

    /// Makes later reads see memory as it is then.
    fn forget(&mut self) {}

    #[inline]
    fn array<const N: usize>(&mut self, address: usize) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// The pointer or size at `offset` in the struct at `base`.
    #[inline]
    fn word(&mut self, base: usize, offset: usize) -> Option<usize> {
        self.array(base.wrapping_add(offset)).map(usize::from_ne_bytes)
    }

    #[inline]
    fn int(&mut self, base: usize, offset: usize) -> Option<i32> {
        self.array(base.wrapping_add(offset)).map(i32::from_ne_bytes)
    }

    #[inline]
    fn byte(&mut self, base: usize, offset: usize) -> Option<u8> {
        self.array(base.wrapping_add(offset)).map(u8::from_ne_bytes)
    }

    fn bytes(&mut self, address: usize, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes).map(|()| bytes)
    }
}

/// Plain loads.
pub(crate) struct Direct(());

impl Direct {
    /// # Safety
    ///
    /// Every address that is read through it must be mapped.
    pub(crate) unsafe fn new() -> Self {
        Self(())
    }
}

impl Memory for Direct {
    #[inline]
    fn read(&mut self, address: usize, bytes: &mut [u8]) -> Option<()> {
        // SAFETY: whoever made this value vouches for the address, and `bytes` is ours alone.
        unsafe { ptr::copy_nonoverlapping(address as *const u8, bytes.as_mut_ptr(), bytes.len()) };
        Some(())
    }
}

/// No block crosses the end of a page, so each is readable whole or not at all.
const BLOCK_BYTES: usize = 2048;
const BLOCKS: usize = 16;

/// Reads through the kernel, which reports a bad address as an error. A process may always read itself.
///
/// A call takes about a microsecond, so the blocks last read are kept until [`Memory::forget`].
#[derive(Debug)]
pub(crate) struct Guarded {
    pid: libc::pid_t,
    addresses: [Option<usize>; BLOCKS],
    blocks: Vec<u8>,
    next: usize,
}

impl Guarded {
    pub(crate) fn new() -> Self {
        // The main thread's id stops working for this when that thread ends.
        let pid = cupti_records::ThreadId::current().0 as libc::pid_t;
        Self { pid, addresses: [None; BLOCKS], blocks: vec![0; BLOCKS * BLOCK_BYTES], next: 0 }
    }

    /// Whether the system allows such reads. A container's seccomp filter may not.
    pub(crate) fn is_allowed() -> bool {
        static KNOWN: usize = 1;
        Self::new().word(ptr::from_ref(&KNOWN).expose_provenance(), 0) == Some(KNOWN)
    }

    fn block(&mut self, address: usize) -> Option<&[u8]> {
        let known = self.addresses.iter().position(|it| *it == Some(address));
        let index = known.unwrap_or(self.next);
        let block = &mut self.blocks[index * BLOCK_BYTES..][..BLOCK_BYTES];
        if known.is_none() {
            let to = libc::iovec { iov_base: block.as_mut_ptr().cast(), iov_len: BLOCK_BYTES };
            let from = libc::iovec { iov_base: address as *mut _, iov_len: BLOCK_BYTES };
            // SAFETY: `to` is a buffer of ours, and the kernel checks `from`.
            let count = unsafe { libc::process_vm_readv(self.pid, &to, 1, &from, 1, 0) };
            self.addresses[index] = Some(address).filter(|_| count == BLOCK_BYTES as isize);
            self.addresses[index]?;
            self.next = (index + 1) % BLOCKS;
        }
        Some(block)
    }
}

impl Memory for Guarded {
    fn forget(&mut self) {
        self.addresses = [None; BLOCKS];
    }

    fn read(&mut self, mut address: usize, mut bytes: &mut [u8]) -> Option<()> {
        while !bytes.is_empty() {
            let offset = address % BLOCK_BYTES;
            let part = bytes.split_off_mut(..bytes.len().min(BLOCK_BYTES - offset))?;
            part.copy_from_slice(&self.block(address - offset)?[offset..][..part.len()]);
            address = address.checked_add(part.len())?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guarded_read_spans_blocks_and_fails_on_a_bad_address() {
        let bytes = Vec::from_iter((0..100_000u32).map(|index| (index % 251) as u8));
        let mut memory = Guarded::new();
        assert_eq!(memory.bytes(bytes.as_ptr().expose_provenance(), bytes.len()), Some(bytes));
        assert_eq!([0, 8, usize::MAX - 3].map(|address| memory.word(address, 0)), [None; 3]);
    }
}
