//! A cached NVRTC compiler and typed kernel launches.
