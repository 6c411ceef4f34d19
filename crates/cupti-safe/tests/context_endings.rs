//! Profilers whose context is destroyed. The double aborts if one of them reaches CUPTI afterwards.
#![allow(unsafe_code, reason = "the tests call the double's driver")]

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::{Arc, Barrier, Mutex};
use std::{mem, ptr, thread};

use cupti_double::Gpu;
use cupti_safe::profiler::{
    Chip, Context, Error, LaunchObserver, PcSampler, Purpose, RangeProfiler, Ranges, Schedule,
    observe,
};

fn symbol(name: &CStr) -> *mut c_void {
    let path = CString::new(cupti_double::libcuda().into_os_string().into_vec()).unwrap();
    // SAFETY: both are C strings, and the library is the double.
    unsafe { libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), name.as_ptr()) }
}

fn destroy_context() {
    // SAFETY: the double defines it with this type.
    let reset: extern "C" fn(i32) -> i32 =
        unsafe { mem::transmute(symbol(c"cuDevicePrimaryCtxReset_v2")) };
    assert_eq!(reset(0), 0);
}

/// It has the address of the last one.
fn create_context() {
    // SAFETY: the double defines it with this type.
    let retain: extern "C" fn(&mut *mut c_void, i32) -> i32 =
        unsafe { mem::transmute(symbol(c"cuDevicePrimaryCtxRetain")) };
    assert_eq!(retain(&mut ptr::null_mut(), 0), 0);
}

fn gpu() -> Gpu {
    let gpu = Gpu::take();
    gpu.init();
    create_context();
    gpu
}

fn range_profiler() -> Result<RangeProfiler, Error> {
    let schedule =
        Schedule::new(&Chip::named("GH100", Purpose::Replay)?, &["dram__bytes_read.sum"])?;
    RangeProfiler::enable(schedule, Ranges::Pushed { levels: 1 }, 4)
}

fn measure(gpu: &Gpu, profiler: &mut RangeProfiler) -> Result<f64, Error> {
    profiler.start()?;
    profiler.push("step")?;
    gpu.launch("fill", 7, 10);
    profiler.stop()?;
    Ok(profiler.decode()?[0].values[0])
}

fn assert_destroyed<T: std::fmt::Debug>(result: Result<T, Error>) {
    let error = result.unwrap_err();
    assert!(error.to_string().contains("CUDA context was destroyed"), "{error}");
}

#[test]
fn every_call_fails_once_the_context_is_gone_even_if_another_has_its_address() {
    let gpu = gpu();
    for rival in [None, Some(c"another profiler")] {
        gpu.set_rival(rival);
        let (mut profiler, mut sampler) = (range_profiler().unwrap(), PcSampler::start().unwrap());
        assert_eq!(measure(&gpu, &mut profiler).unwrap(), 10.0);
        profiler.start().and_then(|()| profiler.push("open")).unwrap();
        destroy_context();
        assert_destroyed(PcSampler::start());
        assert_destroyed(range_profiler());
        assert_destroyed(profiler.pop());
        create_context();
        assert_destroyed(profiler.push("more"));
        assert_destroyed(profiler.stop());
        assert_destroyed(profiler.decode());
        assert_destroyed(profiler.start());
        assert_destroyed(sampler.drain(|_| ()));
        assert_destroyed(sampler.finish(|_| ()));
        drop(profiler);
        assert_eq!(measure(&gpu, &mut range_profiler().unwrap()).unwrap(), 10.0);
        assert_eq!(gpu.in_use(), 0);
    }
}

#[test]
fn a_context_can_be_destroyed_while_another_thread_profiles_it() {
    let _gpu = gpu();
    for _ in 0..100 {
        let (mut profiler, mut sampler) = (range_profiler().unwrap(), PcSampler::start().unwrap());
        let both = Barrier::new(2);
        thread::scope(|scope| {
            scope.spawn(|| {
                both.wait();
                let mut pass = || profiler.start().and(profiler.stop()).and(sampler.drain(|_| ()));
                assert_destroyed(std::iter::repeat_with(&mut pass).find(Result::is_err).unwrap());
            });
            both.wait();
            destroy_context();
        });
        create_context();
    }
}

#[test]
fn an_observer_can_take_the_last_samples_of_a_sampler_that_started_before_it() {
    struct Finisher(Mutex<(Option<PcSampler>, Vec<u32>)>);
    impl LaunchObserver for Finisher {
        fn context_ending(&self, _: Context) {
            let (sampler, counts) = &mut *self.0.lock().unwrap();
            sampler.take().unwrap().finish(|sample| counts.push(sample.samples)).unwrap();
        }
    }
    let gpu = gpu();
    let finisher = Arc::new(Finisher(Mutex::new((PcSampler::start().ok(), Vec::new()))));
    let _observing = observe(finisher.clone()).unwrap();
    gpu.launch("fill", 7, 10);
    destroy_context();
    assert_eq!(finisher.0.lock().unwrap().1, [11, 10, 10, 1]);
}
