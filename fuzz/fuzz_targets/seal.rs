//! Hostile content against the seal.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ltbd::fuzzing::seal(bytes));
