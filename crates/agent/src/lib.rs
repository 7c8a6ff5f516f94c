//! Holystone's node agent: finds disks, publishes them and erases released ones.
