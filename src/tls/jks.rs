//! Reads Java's own keystore format, JKS.
//!
//! The `jks` crate does not serve: it allocates from counts in the file, so a damaged one could abort a running
//! proxy, and it cannot open a trust store without its password, as Java does.

use bytes::Buf;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};

pub const MAGIC: &[u8] = &[0xfe, 0xed, 0xfe, 0xed];
/// Version 1 is from before Java 1.2.
const VERSION: u32 = 2;
const KEY_ENTRY: u32 = 1;
const CERTIFICATE_ENTRY: u32 = 2;
/// The format mixes these words into a store's checksum.
const CHECKSUM_WORDS: &[u8] = b"Mighty Aphrodite";

#[derive(Default)]
pub struct Jks {
    pub trusted: Vec<Vec<u8>>,
    /// The certificates of the first key.
    pub chain: Vec<Vec<u8>>,
    protected_key: Option<Vec<u8>>,
}

impl Jks {
    /// `None` if it is damaged.
    pub fn parse(file: &[u8]) -> Option<Self> {
        let (rest, mut store) = (&mut file.strip_prefix(MAGIC)?, Self::default());
        rest.try_get_u32().ok().filter(|version| *version == VERSION)?;
        for _ in 0..rest.try_get_u32().ok()? {
            let (kind, _alias, _created) = (rest.try_get_u32().ok()?, text(rest)?, rest.try_get_u64().ok()?);
            match kind {
                CERTIFICATE_ENTRY => store.trusted.push(certificate(rest)?),
                KEY_ENTRY => {
                    let key = sized(rest)?;
                    let chain = (0..rest.try_get_u32().ok()?).map(|_| certificate(rest)).collect::<Option<_>>()?;
                    if store.protected_key.is_none() {
                        (store.protected_key, store.chain) = (Some(key), chain);
                    }
                }
                _ => return None,
            }
        }
        (rest.len() == SHA1_OUTPUT_LEN).then_some(store)
    }

    /// A store's password only guards it against changes.
    pub fn is_password_of(file: &[u8], password: &str) -> bool {
        let parts = file.split_last_chunk::<SHA1_OUTPUT_LEN>();
        parts.is_some_and(|(content, checksum)| hash(password, &[CHECKSUM_WORDS, content].concat()) == checksum)
    }

    pub fn has_key(&self) -> bool {
        self.protected_key.is_some()
    }

    /// The first key as PKCS8, if that is its password.
    pub fn key(&self, password: &str) -> Option<Vec<u8>> {
        let info = &mut der_value(&mut self.protected_key.as_deref()?)?;
        let (_algorithm, protected) = (der_value(info)?, der_value(info)?);
        let (salt, rest) = protected.split_first_chunk::<SHA1_OUTPUT_LEN>()?;
        let (masked, checksum) = rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
        let mask = std::iter::successors(Some(hash(password, salt)), |block| Some(hash(password, block))).flatten();
        let key: Vec<u8> = masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask).collect();
        (hash(password, &key) == checksum).then_some(key)
    }
}

fn hash(password: &str, bytes: &[u8]) -> Vec<u8> {
    let input: Vec<u8> = password.encode_utf16().flat_map(u16::to_be_bytes).chain(bytes.iter().copied()).collect();
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &input).as_ref().to_vec()
}

fn certificate(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let _type = text(rest)?;
    sized(rest)
}

fn text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u16().ok()?;
    rest.split_off(..usize::from(length))
}

fn sized(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let length = rest.try_get_u32().ok()?;
    rest.split_off(..length as usize).map(<[u8]>::to_vec)
}

/// The content of the next value, whatever its tag.
fn der_value<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match rest.try_get_u16().ok()?.to_be_bytes() {
        [_, short @ ..=0x7f] => short.into(),
        [_, long @ 0x81..=0x84] => rest.try_get_uint(usize::from(long - 0x80)).ok()?,
        _ => return None,
    };
    rest.split_off(..length as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_that_is_cut_short_or_has_a_false_count_is_damaged() {
        let entry = |kind| [&[0, 0, 0, kind, 0, 1, b'a'][..], &[0; 8]].concat();
        let certificate = b"\0\x05X.509\0\0\0\x02ok";
        let (key, head) = (b"\0\0\0\x03\x30\x81\xff\0\0\0\x01", [0, 0, 0, 2, 0, 0, 0, 2]);
        let file = [MAGIC, &head, &entry(2), certificate, &entry(1), key, certificate, &[0; 20]].concat();
        let store = Jks::parse(&file).unwrap();
        assert!(store.trusted == [b"ok"] && store.chain == [b"ok"] && store.key("").is_none());
        assert!((0..file.len()).all(|length| Jks::parse(&file[..length]).is_none()));
        // The counts of entries and of the key's certificates, and the lengths of a certificate and of the key.
        for at in [8, 62, 34, 55] {
            assert!(Jks::parse(&[&file[..at], &[0xff; 4], &file[at + 4..]].concat()).is_none(), "{at}");
        }
    }
}
