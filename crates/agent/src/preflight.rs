//! What a switch-over would do.
