//! The fields that Holystone reads and writes of CSI 1 and of the kubelet's plugin registration.
//!
//! Only the numbers matter on the wire. A field that is left out here, such as a request's secrets, is skipped.

use prost::Message;

#[derive(Message)]
pub struct Registration {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, repeated, tag = "4")]
    pub versions: Vec<String>,
}

#[derive(Message)]
pub struct RegistrationStatus {
    #[prost(bool, tag = "1")]
    pub registered: bool,
    #[prost(string, tag = "2")]
    pub error: String,
}

#[derive(Message)]
pub struct PluginInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
}

#[derive(Message)]
pub struct NodeInfo {
    #[prost(string, tag = "1")]
    pub node_id: String,
}

#[derive(Message)]
pub struct NodeCapabilities {
    #[prost(message, repeated, tag = "1")]
    pub capabilities: Vec<NodeCapability>,
}

#[derive(Message)]
pub struct NodeCapability {
    #[prost(message, optional, tag = "1")]
    pub rpc: Option<Numbered>,
}

/// A message with nothing but one of an enum's values.
#[derive(Message)]
pub struct Numbered {
    #[prost(int32, tag = "1")]
    pub value: i32,
}

pub const CAN_STAGE: i32 = 1;
pub const CAN_GIVE_USAGE: i32 = 2;
pub const CAN_EXPAND: i32 = 3;
/// Without it, ReadWriteOnce and ReadWriteOncePod arrive as one mode.
pub const CAN_TELL_WRITERS_APART: i32 = 5;

pub const WRITER: i32 = 1;
pub const READER: i32 = 2;
pub const SINGLE_WRITER: i32 = 6;
pub const MULTI_WRITER: i32 = 7;

#[derive(Message)]
pub struct Capability {
    #[prost(message, optional, tag = "1")]
    pub block: Option<()>,
    #[prost(message, optional, tag = "2")]
    pub mount: Option<Mount>,
    #[prost(message, optional, tag = "3")]
    pub access_mode: Option<Numbered>,
}

#[derive(Message)]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub filesystem: String,
    #[prost(string, repeated, tag = "2")]
    pub options: Vec<String>,
}

#[derive(Message)]
pub struct Stage {
    #[prost(string, tag = "1")]
    pub volume: String,
    #[prost(string, tag = "3")]
    pub staging_path: String,
    #[prost(message, optional, tag = "4")]
    pub capability: Option<Capability>,
}

#[derive(Message)]
pub struct Publish {
    #[prost(string, tag = "1")]
    pub volume: String,
    #[prost(string, tag = "3")]
    pub staging_path: String,
    #[prost(string, tag = "4")]
    pub target_path: String,
    #[prost(message, optional, tag = "5")]
    pub capability: Option<Capability>,
    #[prost(bool, tag = "6")]
    pub read_only: bool,
}

/// The request to unstage, to unpublish, or for the usage.
#[derive(Message)]
pub struct VolumeAt {
    #[prost(string, tag = "1")]
    pub volume: String,
    #[prost(string, tag = "2")]
    pub path: String,
}

#[derive(Message)]
pub struct Expand {
    #[prost(string, tag = "1")]
    pub volume: String,
    #[prost(string, tag = "2")]
    pub path: String,
    #[prost(message, optional, tag = "3")]
    pub at_least: Option<Size>,
    #[prost(string, tag = "4")]
    pub staging_path: String,
}

#[derive(Message)]
pub struct Size {
    #[prost(uint64, tag = "1")]
    pub bytes: u64,
}

#[derive(Message)]
pub struct Usages {
    #[prost(message, repeated, tag = "1")]
    pub usages: Vec<Usage>,
}

#[derive(Message)]
pub struct Usage {
    #[prost(uint64, tag = "1")]
    pub available: u64,
    #[prost(uint64, tag = "2")]
    pub total: u64,
    #[prost(uint64, tag = "3")]
    pub used: u64,
    #[prost(int32, tag = "4")]
    pub unit: i32,
}

pub const BYTES: i32 = 1;
pub const INODES: i32 = 2;
