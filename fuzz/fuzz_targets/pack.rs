//! Damaged pack files.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ltbd::fuzzing::pack(bytes));
