//! Splits a secret that is a whole file, such as a config file or JSON, into the parts that a
//! program may print alone.

use crate::mask::{find_password, is_secret_name};

/// Returns the texts to mask for `secret`: each line, each value whose name suggests a secret, and
/// the password in a URL or in `user:password`. Texts under four bytes occur by chance, and are
/// left out. Together they are at most five times as long as `secret`.
pub fn secret_parts(secret: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    let secret = secret.strip_prefix("\u{feff}".as_bytes()).unwrap_or(secret);
    for line in secret.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
        parts.push(line);
        push_named_values(line, &mut parts);
        match find_password(line) {
            Some(password) => parts.push(&line[password]),
            None => parts.extend(after_user(line).into_iter().flatten()),
        }
    }
    parts.retain(|part| part.len() >= 4);
    parts
}

/// Returns the password of `user:password` and of `bucket:user:password`, as s3fs reads them.
fn after_user(line: &[u8]) -> Option<[&[u8]; 2]> {
    let (first, last) = (memchr::memchr(b':', line)?, memchr::memrchr(b':', line)?);
    let is_user = !line[..first].iter().any(|byte| b" \t=\"'".contains(byte));
    let is_password = !line[first..].starts_with(b"://") && !line[first..].starts_with(b": ");
    (is_user && is_password).then(|| [&line[first + 1..], &line[last + 1..]])
}

/// Adds the values of `name = value`, `name: value` and `"name": "value"`.
fn push_named_values<'a>(mut rest: &'a [u8], parts: &mut Vec<&'a [u8]>) {
    let ends_word = |byte: &u8| b" \t,;&".contains(byte);
    let mut is_first = true;
    while let Some(at) = memchr::memchr2(b'=', b':', rest) {
        let name = rest[..at].trim_ascii().rsplit(|byte| b",;&".contains(byte)).next();
        rest = rest[at + 1..].trim_ascii();
        if !name.is_some_and(is_secret_name) {
            continue;
        }
        // A value that is alone on its line may contain anything.
        if std::mem::take(&mut is_first) {
            parts.push(rest);
        }
        let value;
        (value, rest) = match rest {
            [b'{' | b'[', ..] => continue,
            [quote @ (b'"' | b'\''), inside @ ..] => inside.split_at(closing(*quote, inside)),
            _ => rest.split_at(rest.iter().position(ends_word).unwrap_or(rest.len())),
        };
        parts.push(value);
    }
}

/// Returns the offset of the first `quote` that no backslash escapes, or the end of `text`.
fn closing(quote: u8, text: &[u8]) -> usize {
    let mut is_escaped = false;
    let is_end = |byte: &u8| {
        let is_end = *byte == quote && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        is_end
    };
    text.iter().position(is_end).unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::secret_parts;

    #[test]
    fn a_password_is_found_in_each_format() {
        for text in [
            "\u{feff}hunter2\r\n",
            "[store]\r\npass = hunter2\r\n",
            "password = \"hunter2\"",
            "export SECRET_KEY='hunter2'",
            "  accountKey: hunter2",
            "user=me,password=hunter2,domain=here",
            "AccountName=me;AccountKey=hunter2;Suffix=net",
            r#"{"key":"a\"b","audience":{"token":"hunter2","expires":"never"}}"#,
            r#"token = {"access_token": "hunter2", "expiry": "never"}"#,
            "AKIA1234:hunter2",
            "bucket:AKIA1234:hunter2",
            "url = redis://me:hunter2@meta/1",
        ] {
            assert!(secret_parts(text.as_bytes()).contains(&&b"hunter2"[..]), "{text}");
        }
    }

    #[test]
    fn other_values_are_masked_only_with_their_line() {
        for text in ["type = webdav", "region: north", "https://filer/a", r#"{"user":"someone"}"#] {
            assert_eq!(secret_parts(text.as_bytes()), [text.as_bytes()]);
        }
    }
}
