//! Kernels declared once, and launched as methods with typed arguments.

use cudarc::driver::{
    CudaSlice, CudaView, CudaViewMut, DeviceRepr, LaunchArgs, PushKernelArg, UnifiedSlice, sys,
};

/// What a kernel declared with [`kernels!`](crate::kernels) can take: a number, a [`ByValue`]
/// struct, or a reference to device memory. A raw device address is a `u64`.
pub trait Argument {
    /// The size of the kernel's parameter.
    const BYTES: usize;

    /// Appends this argument to a launch.
    fn push<'a>(&'a mut self, launch: &mut LaunchArgs<'a>);
}

/// A `#[repr(C)]` struct or an array that is copied into the kernel's parameters.
#[derive(Clone, Copy, Debug)]
pub struct ByValue<T>(pub T);

impl<T: DeviceRepr> Argument for ByValue<T> {
    const BYTES: usize = size_of::<T>();

    fn push<'a>(&'a mut self, launch: &mut LaunchArgs<'a>) {
        launch.arg(&self.0);
    }
}

macro_rules! numbers {
    ($($number:ty),+) => {$(
        impl Argument for $number {
            const BYTES: usize = size_of::<Self>();

            fn push<'a>(&'a mut self, launch: &mut LaunchArgs<'a>) {
                launch.arg(&*self);
            }
        }
    )+};
}

numbers!(bool, u8, i8, u16, i16, u32, i32, u64, i64, usize, isize, f32, f64);

macro_rules! memory {
    ($($reference:ty => [$($reborrow:tt)+],)+) => {$(
        impl<T> Argument for $reference {
            const BYTES: usize = size_of::<sys::CUdeviceptr>();

            fn push<'a>(&'a mut self, launch: &mut LaunchArgs<'a>) {
                launch.arg($($reborrow)+ **self);
            }
        }
    )+};
}

memory! {
    &CudaSlice<T> => [&],
    &mut CudaSlice<T> => [&mut],
    &CudaView<'_, T> => [&],
    &mut CudaViewMut<'_, T> => [&mut],
    &UnifiedSlice<T> => [&],
    &mut UnifiedSlice<T> => [&mut],
}

/// Declares a struct that holds the kernels of one [`Source`](crate::Source).
///
/// Each `fn` becomes a field with cudarc's function, and an `unsafe` method that launches it on a
/// stream. Add `= "name"` where the C++ name differs, as that of a template does. The struct also
/// gets `source()`, `load(&compiler, &context)` and `from_module(&module)`.
///
/// ```
/// use cupti_nvrtc::{Source, cudarc::driver::CudaSlice};
///
/// cupti_nvrtc::kernels! {
///     /// Fills memory.
///     pub struct Fill = Source::new("fill.cu", "
///         template <class T> __global__ void fill(T* out, T value) { out[threadIdx.x] = value; }");
///
///     /// Writes one element per thread.
///     fn floats(out: &mut CudaSlice<f32>, value: f32) = "fill<float>";
/// }
/// ```
#[macro_export]
macro_rules! kernels {
    (@name $kernel:ident) => { stringify!($kernel) };
    (@name $kernel:ident $name:literal) => { $name };
    (
        $(#[$meta:meta])*
        $visibility:vis struct $kernels:ident = $source:expr;
        $(
            $(#[$kernel_meta:meta])*
            fn $kernel:ident($($argument:ident: $type:ty),* $(,)?) $(= $name:literal)?;
        )+
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        $visibility struct $kernels {
            $($(#[$kernel_meta])* pub $kernel: $crate::cudarc::driver::CudaFunction,)+
        }

        #[allow(dead_code, unsafe_code, clippy::too_many_arguments)]
        impl $kernels {
            /// The source, with these kernels asked for.
            pub fn source() -> $crate::Source {
                $source$(.kernel($crate::kernels!(@name $kernel $($name)?)))+
            }

            /// Compiles the source for the device of `context`, and loads it there.
            pub fn load(
                compiler: &$crate::Compiler,
                context: &::std::sync::Arc<$crate::cudarc::driver::CudaContext>,
            ) -> ::std::result::Result<Self, $crate::Error> {
                Self::from_module(&compiler.load(&Self::source(), context)?)
            }

            /// Takes the kernels from a module made of `source()`, perhaps with more options.
            pub fn from_module(
                module: &$crate::Module,
            ) -> ::std::result::Result<Self, $crate::Error> {
                Ok(Self {$(
                    $kernel: module.function(
                        $crate::kernels!(@name $kernel $($name)?),
                        &[$(<$type as $crate::Argument>::BYTES),*],
                    )?,
                )+})
            }

            $(
                $(#[$kernel_meta])*
                ///
                /// # Safety
                ///
                /// With this shape and these arguments the kernel must stay inside the memory that
                /// it is given, and write none that it borrows as shared.
                pub unsafe fn $kernel(
                    &self,
                    stream: &$crate::cudarc::driver::CudaStream,
                    shape: $crate::cudarc::driver::LaunchConfig,
                    $(mut $argument: $type,)*
                ) -> ::std::result::Result<(), $crate::Error> {
                    let mut launch = stream.launch_builder(&self.$kernel);
                    $($crate::Argument::push(&mut $argument, &mut launch);)*
                    // SAFETY: the caller vouches for what the kernel does.
                    unsafe { launch.launch(shape) }?;
                    Ok(())
                }
            )+
        }
    };
}
