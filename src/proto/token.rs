//! The text by which a call names its session.

use std::str::FromStr;

use crate::model::{Error, Password, SessionId};

/// A session's id and password. On the wire it is both in hex, joined by a dot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionToken {
    pub id: SessionId,
    pub password: Password,
}

impl SessionToken {
    /// The token's text, which is a secret.
    pub fn reveal(&self) -> String {
        format!("{:x}.{:032x}", self.id.0, u128::from_be_bytes(self.password.0))
    }
}

impl FromStr for SessionToken {
    type Err = Error;

    fn from_str(text: &str) -> Result<SessionToken, Error> {
        if text.is_empty() {
            return Err(Error::NoSession);
        }
        let parse = || {
            let (id, password) = text.split_once('.')?;
            let id = SessionId(u64::from_str_radix(id, 16).ok()?);
            let password = Password(u128::from_str_radix(password, 16).ok()?.to_be_bytes());
            Some(SessionToken { id, password })
        };
        parse().ok_or_else(|| Error::BadRequest("`session` is not a token from Session/Open".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_its_id_and_password() {
        let password = Password(std::array::from_fn(|index| index as u8));
        let token = SessionToken { id: SessionId(0x1_0000_0002), password };
        assert_eq!(token.reveal(), "100000002.000102030405060708090a0b0c0d0e0f");
        assert_eq!(token.reveal().parse(), Ok(token));
        assert_eq!("".parse::<SessionToken>(), Err(Error::NoSession));
        assert!(matches!("4294967298".parse::<SessionToken>(), Err(Error::BadRequest(_))));
    }
}
