//! Fuzz tests, which give seeded bad input to processes whose memory and CPU time are capped. `FUZZ_ROUNDS` multiplies
//! the amount.

mod parsers;
mod servers;

use fastrand::Rng;

fn rounds(usual: u64) -> std::ops::Range<u64> {
    0..usual * factor()
}

fn factor() -> u64 {
    std::env::var("FUZZ_ROUNDS").map_or(1, |text| text.parse().expect("FUZZ_ROUNDS is a number"))
}

/// Joins a few random `pieces`. Now and then a piece is an arbitrary character, or is repeated thousands of times.
fn jumble(random: &mut Rng, pieces: &[&str]) -> String {
    let piece = |random: &mut Rng| match (random.u16(..400), pieces[random.usize(..pieces.len())]) {
        (0, piece) => piece.repeat(random.usize(..5000)),
        (1..8, _) => random.char(..).into(),
        (8..16, _) => random.char('\0'..='\x7f').into(),
        (_, piece) => piece.into(),
    };
    (0..random.usize(..6)).map(|_| piece(random)).collect()
}
