//! The producer whose senders are a GPU's threads.

pub(crate) mod device;
pub(crate) mod pinned;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cupti_nvrtc::Compiler;
use cupti_nvrtc::cudarc::driver::sys::CUdevice_attribute;
use cupti_nvrtc::cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, DriverError};

pub use self::device::{DeviceRing, Metrics};
use self::device::{Kernels, State, grid};
use self::pinned::{PageOwner, Pinned, is_fatal};
use crate::memory::Memory;
use crate::window::Window;
use crate::{Config, Consumer, Error, Message};

/// The launch bounds and the buffer in `ring_producer.cu`.
const BATCH_THREADS: u32 = 512;
const SELF_TEST_THREADS: u32 = 256;
const SELF_TEST_BYTES: usize = 256;

impl Config {
    /// Makes a ring that kernels write, in the primary context of the GPU with this ordinal.
    pub fn gpu(&self, device: usize) -> Result<(GpuProducer, Consumer), Error> {
        self.shape()?;
        cupti_nvrtc::driver_version()?;
        let count = CudaContext::device_count()? as usize;
        if device >= count {
            return Err(Error::NoSuchDevice { device, count });
        }
        self.gpu_in(&cupti_nvrtc::open_device(device)?, &Compiler::new()?)
    }

    /// Like [`gpu`](Self::gpu), with a context and a compiler that the program has already.
    pub fn gpu_in(
        &self,
        context: &Arc<CudaContext>,
        compiler: &Compiler,
    ) -> Result<(GpuProducer, Consumer), Error> {
        let shape = self.shape()?;
        let kernels = Kernels::load(compiler, context)?;
        let (memory, consumer) = Consumer::new(shape)?;
        let memory = Pinned::new(memory, context)?;

        let stream = context.new_stream()?;
        let mut state = State::default();
        state.window[0] = Window::first(shape.capacity()).0;
        let state = stream.clone_htod(&[state])?;
        // Kernels on any stream may use it from here on.
        stream.synchronize()?;

        let ring = DeviceRing {
            headers: memory.address + Memory::HEADERS_AT as u64,
            slots: memory.address + memory.owner.slots_at as u64,
            control: memory.address,
            state: state.device_ptr(&stream).0,
            timeout_ns: self.timeout().as_nanos().try_into().unwrap_or(u64::MAX),
            capacity_log2: shape.capacity_log2,
            slot_bytes: shape.slot_bytes as u32,
            metrics: 0,
            padding: 0,
        };
        let producer = GpuProducer {
            memory,
            state,
            ring,
            stream,
            kernels,
            #[cfg(feature = "spans")]
            recorder_pages: Default::default(),
        };
        Ok((producer, consumer))
    }
}

/// Owns the GPU's end of a ring: hands it to your kernels, and launches some of its own.
///
/// Dropping it waits for every kernel of its context, and then finishes the ring. So stop a
/// persistent kernel first, or drop the consumer if the kernel ends on `Status::Closed`.
#[derive(Debug)]
pub struct GpuProducer {
    // Dropped first, as that waits for the kernels that use `state`.
    memory: Pinned<Arc<Memory>>,
    state: CudaSlice<State>,
    ring: DeviceRing,
    stream: Arc<CudaStream>,
    pub(crate) kernels: Kernels,
    /// Pages of its span recorders. Unpinning waits for every kernel, which only this drop may do.
    #[cfg(feature = "spans")]
    pub(crate) recorder_pages: std::sync::Mutex<Vec<Arc<Pinned<crate::memory::Pages>>>>,
}

impl GpuProducer {
    /// The ring, to pass to a kernel of this context on any stream.
    pub fn ring(&self) -> DeviceRing {
        self.ring
    }

    /// The stream that it launches on and waits for: one of its own, until another is set.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// Moves to `stream`, which first waits for the old one, so that messages stay in order.
    pub fn set_stream(&mut self, stream: Arc<CudaStream>) -> Result<(), Error> {
        if stream.context().cu_ctx() != self.memory.context.cu_ctx() {
            return Err(Error::ForeignStream);
        }
        stream.join(&self.stream)?;
        self.stream = stream;
        Ok(())
    }

    /// Turns [`Metrics`] on or off for later launches and later results of [`ring`](Self::ring).
    /// They start off.
    pub fn set_metrics(&mut self, on: bool) {
        self.ring.metrics = on.into();
    }

    /// Copies `messages` to the GPU, and queues a kernel that sends them in order.
    ///
    /// If one is too long, none is sent.
    pub fn send(&self, messages: &[Message<'_>]) -> Result<(), Error> {
        // The padding keeps loads aligned. The first 16 bytes avoid an empty allocation, which CUDA
        // refuses.
        let (mut entries, mut payloads) = (Vec::with_capacity(messages.len()), vec![0; 16]);
        for message in messages {
            self.memory.owner.shape.check_length(message.payload.len())?;
            entries.push([payloads.len() as u64, message.tag().0]);
            payloads.extend_from_slice(message.payload);
            payloads.resize(payloads.len().next_multiple_of(16), 0);
        }
        if messages.is_empty() {
            return Ok(());
        }
        let (stream, count) = (&self.stream, messages.len() as u64);
        let (entries, payloads) = (stream.clone_htod(&entries)?, stream.clone_htod(&payloads)?);
        let shape = grid(1, BATCH_THREADS);
        // SAFETY: each entry lies within `payloads`, and both are freed in the stream's order.
        unsafe { self.kernels.send_batch(stream, shape, self.ring, &entries, &payloads, count) }?;
        Ok(())
    }

    /// Queues a kernel that fills the GPU and sends `count` synthetic messages of `length` bytes,
    /// from 8 to 256. A [`Verifier`](crate::Verifier) checks them.
    pub fn self_test(&self, count: u64, length: usize) -> Result<(), Error> {
        let limit = self.memory.owner.shape.slot_bytes.min(SELF_TEST_BYTES);
        if length > limit {
            return Err(Error::TooLong { length, limit });
        }
        if length < size_of::<u64>() {
            return Err(Error::TooShort(length));
        }
        let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        let multiprocessors = self.memory.context.attribute(attribute)? as u32;
        let kernel = &self.kernels.self_test;
        let each =
            kernel.occupancy_max_active_blocks_per_multiprocessor(SELF_TEST_THREADS, 0, None)?;
        let needed = count.div_ceil(SELF_TEST_THREADS.into()).max(1);
        let shape = grid(needed.min((multiprocessors * each).into()) as u32, SELF_TEST_THREADS);
        // SAFETY: `length` fits the kernel's buffer, and it writes nothing else but the ring.
        unsafe { self.kernels.self_test(&self.stream, shape, self.ring, count, length as u32) }?;
        Ok(())
    }

    /// Waits for the stream, and returns the counts since the ring was made.
    ///
    /// If a kernel has trapped this is the error, and the ring is finished: the consumer reads what
    /// was published, and skips and counts what was not.
    pub fn synchronize(&self) -> Result<Metrics, Error> {
        let metrics = self.read_metrics().inspect_err(|&error| {
            if is_fatal(error) {
                self.memory.owner.on_gpu_finished();
            }
        })?;
        self.memory.owner.dropped().fetch_max(metrics.dropped, Relaxed);
        Ok(metrics)
    }

    fn read_metrics(&self) -> Result<Metrics, DriverError> {
        // A copy to pageable memory would wait too, but while it holds a lock of the driver's.
        self.stream.synchronize()?;
        let state = self.stream.clone_dtoh(&self.state)?;
        self.stream.synchronize()?;
        Ok(state[0].metrics)
    }
}

impl Drop for GpuProducer {
    fn drop(&mut self) {
        // Reads the final count of dropped messages. After a trap, the last count that the kernels
        // reported is kept.
        if self.memory.wait_for_kernels() {
            _ = self.synchronize();
        }
    }
}
