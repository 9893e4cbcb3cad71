#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    fissile_fuzz::frames(input);
});
