//! The name by which an `x509` ACL knows a certificate.

use rustls::pki_types::CertificateDer;
use x509_parser::{
    asn1_rs::ToDer,
    x509::{AttributeTypeAndValue, RelativeDistinguishedName},
};

/// The attributes that RFC 2253 names. Others are written as their number and their bytes.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// A certificate's subject in the form of RFC 2253, such as `CN=app,O=Example`, which is the form
/// in ZooKeeper's ACLs. `None` if it is empty or malformed.
pub fn subject(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let part = |name: &RelativeDistinguishedName<'_>| {
        Some(name.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"))
    };
    let mut parts: Vec<String> = certificate.subject().iter().map(part).collect::<Option<_>>()?;
    parts.reverse();
    (!parts.is_empty()).then(|| parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let number = attribute.attr_type().to_id_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|&(_, keyword)| keyword);
    if let (Some(keyword), Ok(text)) = (keyword, attribute.as_str()) {
        return Some(format!("{keyword}={}", escape(text)));
    }
    let bytes = attribute.attr_value().to_der_vec().ok()?;
    Some(format!("{}=#{}", keyword.unwrap_or(&number), hex::encode(bytes)))
}

/// Escapes separators, so that one value cannot be read as several attributes.
fn escape(text: &str) -> String {
    let inner = text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    let special = |at, c| ",=+<>#;\"\\".contains(c) || !inner.contains(&at);
    text.char_indices().flat_map(|(at, c)| special(at, c).then_some('\\').into_iter().chain([c])).collect()
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    fn subject_of(attributes: &[(DnType, &str)]) -> Option<String> {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        attributes.iter().for_each(|(kind, value)| params.distinguished_name.push(kind.clone(), *value));
        subject(params.self_signed(&KeyPair::generate().unwrap()).unwrap().der())
    }

    #[test]
    fn a_subject_reads_from_the_leaf_to_the_root_and_cannot_be_forged() {
        let plain = [(DnType::OrganizationName, "Example Inc"), (DnType::CommonName, "app")];
        assert_eq!(subject_of(&plain).unwrap(), "CN=app,O=Example Inc");
        assert_eq!(subject_of(&[(DnType::CommonName, " app,O=X ")]).unwrap(), r"CN=\ app\,O\=X\ ");
        let serial = DnType::CustomDnType(vec![2, 5, 4, 5]);
        assert_eq!(subject_of(&[(serial, "7")]).unwrap(), "2.5.4.5=#0c0137");
        assert_eq!(subject_of(&[]), None);
    }
}
