//! ECDSA with P-256 and SHA-256 over DSSE's encoding, in the forms that openssl reads.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use holystone_api::record::Signed;
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_ASN1, ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair,
    UnparsedPublicKey,
};

// DSSE's payload types. One kind of signature can never pass for another.
pub const RECORD: &str = "application/vnd.holystone.record+json";
pub const HEAD: &str = "application/vnd.holystone.head+json";
pub const HANDOVER: &str = "application/vnd.holystone.handover";

/// What makes a point on P-256 a SubjectPublicKeyInfo.
const PUBLIC_KEY_START: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";

pub struct Key {
    pair: EcdsaKeyPair,
    /// DER, in base64.
    pub public: String,
}

impl Key {
    pub fn generate() -> io::Result<Self> {
        Self::from_pkcs8(&Self::generate_pkcs8()?)
    }

    pub(crate) fn generate_pkcs8() -> io::Result<Vec<u8>> {
        let document =
            EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &SystemRandom::new());
        Ok(document.map_err(no_randomness)?.as_ref().to_vec())
    }

    pub(crate) fn from_pkcs8(document: &[u8]) -> io::Result<Self> {
        let pair = EcdsaKeyPair::from_pkcs8(
            &ECDSA_P256_SHA256_ASN1_SIGNING,
            document,
            &SystemRandom::new(),
        )
        .map_err(|cause| io::Error::other(format!("it is not a P-256 key ({cause})")))?;
        let public = BASE64.encode([PUBLIC_KEY_START, pair.public_key().as_ref()].concat());
        Ok(Self { pair, public })
    }

    pub(crate) fn sign(&self, kind: &str, text: String) -> io::Result<Signed> {
        let signature =
            self.pair.sign(&SystemRandom::new(), &encoded(kind, &text)).map_err(no_randomness)?;
        Ok(Signed::new(text, BASE64.encode(signature)))
    }
}

fn no_randomness(_: ring::error::Unspecified) -> io::Error {
    io::Error::other("the kernel gave no random bytes")
}

pub fn is_signed_by(public_key: &str, kind: &str, text: &str, signature: &str) -> bool {
    let (Ok(key), Ok(signature)) = (BASE64.decode(public_key), BASE64.decode(signature)) else {
        return false;
    };
    key.strip_prefix(PUBLIC_KEY_START).is_some_and(|point| {
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, point);
        key.verify(&encoded(kind, text), &signature).is_ok()
    })
}

/// Of the bytes that were signed, in hex. A signature would not do: anyone can turn it into another valid one.
pub fn hash_of_record(text: &str) -> String {
    let hash = digest(&SHA256, &encoded(RECORD, text));
    let digits = hash.as_ref().iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

/// DSSE's "pre-authentication encoding".
fn encoded(kind: &str, text: &str) -> Vec<u8> {
    format!("DSSEv1 {} {kind} {} {text}", kind.len(), text.len()).into_bytes()
}
