//! Any output against the reply's decoder.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ltbd::fuzzing::reply(bytes));
