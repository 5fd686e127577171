//! The front end: PTX text to a checked module.
