//! Checked erasure of folders and block devices.
