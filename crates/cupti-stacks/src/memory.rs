//! Two ways to read this process's memory: plain loads, and reads that fail where a load would crash.

use std::ptr;

/// Reads memory that belongs to another library.
pub(crate) trait Memory {
    /// Whether a pointer that was read may lead to an object that has been freed.
    const MAY_BE_STALE: bool;

    /// Fills `bytes` from `address` on.
    fn read(&mut self, address: usize, bytes: &mut [u8]) -> Option<()>;

    /// Drops any cached copy, so that later reads see the current contents of memory.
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
    const MAY_BE_STALE: bool = false;

    #[inline]
    fn read(&mut self, address: usize, bytes: &mut [u8]) -> Option<()> {
        // SAFETY: the caller of `Direct::new` guarantees that the address is mapped, and `bytes` is
        // exclusively borrowed.
        unsafe { ptr::copy_nonoverlapping(address as *const u8, bytes.as_mut_ptr(), bytes.len()) };
        Some(())
    }
}

/// No block crosses the end of a page, so each is readable whole or not at all.
const BLOCK_BYTES: usize = 512;
const MAX_BLOCKS: usize = 128;

/// Reads with `process_vm_readv`, which returns an error for a bad address instead of crashing. A
/// process is always permitted to read itself.
///
/// A call takes a microsecond or more, so the blocks that were read are cached until
/// [`Memory::forget`], and many can be [loaded](Self::load) in one call.
#[derive(Debug)]
pub(crate) struct Guarded {
    pid: libc::pid_t,
    /// The address of each block, and whether it has been read from.
    held: Vec<(usize, bool)>,
    blocks: Vec<u8>,
}

impl Guarded {
    pub(crate) fn new() -> Self {
        // Use this thread's id, because the process id stops working here when the main thread
        // ends.
        let pid = cupti_records::ThreadId::current().0 as libc::pid_t;
        Self { pid, held: Vec::new(), blocks: Vec::new() }
    }

    /// Whether the system allows such reads. A container's seccomp filter may not.
    pub(crate) fn is_allowed() -> bool {
        static KNOWN: usize = 1;
        Self::new().word(ptr::from_ref(&KNOWN).expose_provenance(), 0) == Some(KNOWN)
    }

    /// The addresses of the blocks that have been read from since they were loaded.
    pub(crate) fn used(&self) -> impl Iterator<Item = usize> {
        self.held.iter().filter(|(_, is_used)| *is_used).map(|(address, _)| *address)
    }

    /// Empties the cache, and loads the block that contains each address, stopping at the first bad
    /// one.
    pub(crate) fn load(&mut self, addresses: impl IntoIterator<Item = usize>) {
        let mut wanted = Vec::new();
        for address in addresses.into_iter().map(|address| address - address % BLOCK_BYTES) {
            if wanted.len() < MAX_BLOCKS && !wanted.contains(&address) {
                wanted.push(address);
            }
        }
        self.forget();
        self.add(&wanted);
    }

    fn add(&mut self, addresses: &[usize]) {
        let start = self.held.len() * BLOCK_BYTES;
        let end = start + addresses.len() * BLOCK_BYTES;
        self.blocks.resize(self.blocks.len().max(end), 0);
        let parts = addresses.iter().map(|address| (*address, BLOCK_BYTES));
        let count = copy(self.pid, parts, &mut self.blocks[start..end]) / BLOCK_BYTES;
        self.held.extend(addresses[..count].iter().map(|address| (*address, false)));
    }

    fn block(&mut self, address: usize) -> Option<&[u8]> {
        let index = self.held.iter().position(|(held, _)| *held == address).unwrap_or_else(|| {
            self.held.truncate(MAX_BLOCKS - 1);
            let index = self.held.len();
            self.add(&[address]);
            index
        });
        self.held.get_mut(index)?.1 = true;
        Some(&self.blocks[index * BLOCK_BYTES..][..BLOCK_BYTES])
    }
}

/// Fills `bytes` from the parts at these addresses and of these lengths, and says how far it got.
fn copy(pid: libc::pid_t, parts: impl Iterator<Item = (usize, usize)>, bytes: &mut [u8]) -> usize {
    let part = |(address, length)| libc::iovec { iov_base: address as *mut _, iov_len: length };
    let from = Vec::from_iter(parts.map(part));
    let to = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: `to` is a buffer of ours, `from` has that many parts, and the kernel checks each.
    unsafe { libc::process_vm_readv(pid, &to, 1, from.as_ptr(), from.len() as _, 0) }.max(0)
        as usize
}

impl Memory for Guarded {
    const MAY_BE_STALE: bool = true;

    fn forget(&mut self) {
        self.held.clear();
    }

    fn read(&mut self, mut address: usize, mut bytes: &mut [u8]) -> Option<()> {
        if bytes.len() > BLOCK_BYTES {
            let count = copy(self.pid, [(address, bytes.len())].into_iter(), bytes);
            return (count == bytes.len()).then_some(());
        }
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
        let start = bytes.as_ptr().expose_provenance();
        memory.load([start + 900, 8, start]);
        for (offset, length) in (0..300).map(|step| (300 * step, 2 * step)).chain([(0, 100_000)]) {
            assert_eq!(memory.bytes(start + offset, length).unwrap(), bytes[offset..][..length]);
        }
        assert_eq!([0, 8, usize::MAX - 3].map(|address| memory.word(address, 0)), [None; 3]);
    }
}
