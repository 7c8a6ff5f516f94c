#![no_main]

#[path = "../../tests/bad_input/properties.rs"]
mod properties;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| properties::lvm_report(bytes));
