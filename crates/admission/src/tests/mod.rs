//! Tests of the scheduler's speed-ups, which need its insides: that they change no decision, and how much work is left.

mod effort;
mod scene;
mod shortcuts;
