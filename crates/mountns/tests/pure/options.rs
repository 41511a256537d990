use mountns::{Atime, ErrorKind, FlagChange, Flags, Options};
use proptest::prelude::*;
use rstest::rstest;

fn pairs(options: &Options) -> Vec<String> {
    let pair = |(name, value): (&std::ffi::OsStr, Option<&std::ffi::OsStr>)| match value {
        Some(value) => format!("{}:{}", name.display(), value.display()),
        None => name.display().to_string(),
    };
    options.iter().map(pair).collect()
}

#[rstest]
#[case("", &[])]
#[case("ro,,a=,b=c=d,", &["ro", "a:", "b:c=d"])]
#[case(r#"context="u:r:t:s0:c1,c2",ro"#, &["context:u:r:t:s0:c1,c2", "ro"])]
#[case(r#"password=a,,b"c,ro"#, &[r#"password:a,b"c"#, "ro"])]
#[case(r"lowerdir=a\,b:c,x=d\,e", &[r"lowerdir:a\,b:c", r"x:d\", "e"])]
fn splits_where_the_filesystem_would(#[case] text: &str, #[case] expected: &[&str]) {
    let options = Options::parse(text).unwrap();
    assert_eq!(pairs(&options), expected);
    assert_eq!(options.expose(), text);
}

#[rstest]
#[case(r#"ro,password="hunter2,x"#, ErrorKind::Malformed)]
#[case(r"lowerdir=hunter2\", ErrorKind::Malformed)]
#[case("ro,password=hunter2\0", ErrorKind::Malformed)]
#[case(&"hunter2,".repeat(200_000), ErrorKind::TooLarge)]
fn bad_text_is_refused_and_not_quoted(#[case] text: &str, #[case] kind: ErrorKind) {
    let error = Options::parse(text).unwrap_err();
    assert_eq!(error.kind(), kind);
    assert!(!format!("{error} {error:?}").contains("hunter2"));
}

#[test]
fn an_added_option_is_not_swallowed_by_a_password() {
    let options = Options::parse("password=a,").unwrap().with("size", "1").unwrap();
    assert_eq!(options.expose(), "password=a,size=1");
}

#[test]
fn the_last_word_wins() {
    let flags = Options::parse("ro,nosuid,noatime,rw,relatime,nodev=1,exec").unwrap().flags();
    let expected = FlagChange::new().set(Flags::NO_SUID).clear(Flags::READ_ONLY | Flags::NO_EXEC);
    assert_eq!(flags, expected.atime(Atime::Relative));
}

#[test]
fn secrets_do_not_print() {
    assert_eq!(Options::parse("pass=cut,off,ro,soft").unwrap().to_string(), "pass=***,***,ro,soft");
    let options = Options::parse("user=me,PASSWD=a,secretkey=b,url=s3://id:c@host,ro").unwrap();
    assert_eq!(options.to_string(), "user=me,PASSWD=***,secretkey=***,url=s3://id:***@host,ro");
    assert_eq!(
        format!("{:?}", options.sensitive(true)),
        "Options(user=***,PASSWD=***,secretkey=***,url=***,ro)"
    );
}

#[rstest]
#[case("username=bob%hunter2,ro", "username=bob%***,ro")]
#[case("USER=corp/bob%hun%ter,2,soft", "USER=corp/bob%***,***,soft")]
#[case("user=bob,size=50%,user", "user=bob,size=50%,user")]
fn a_password_after_a_user_name_does_not_print(#[case] text: &str, #[case] shown: &str) {
    let options = Options::parse(text).unwrap();
    assert_eq!((options.to_string(), options.expose()), (shown.into(), text.into()));
    let filesystem = mountns::Filesystem::new("cifs", "//h/x").options(options);
    assert!(format!("{filesystem:?}").contains(shown));
}

#[rstest]
fn a_bad_name_is_blamed_and_not_quoted(
    #[values("password=hunter2", "a,hunter2", "hunter2\0", "")] name: &str,
) {
    let error = Options::new().with(name, "x").unwrap_err();
    let said = format!("{error} {error:?}");
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(said.contains("option's name") && !said.contains("hunter2"), "{said}");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn what_parses_prints_the_same(text in r#"([a,="\\ é]|password=|lowerdir=|context="){0,16}"#) {
        match Options::parse(&text) {
            Ok(options) => prop_assert_eq!(options.expose(), text.as_str()),
            Err(_) => prop_assert!(text.contains("=\"") || text.ends_with('\\')),
        }
    }

    #[test]
    fn a_value_never_becomes_an_option(name in "a|password|lowerdir|context", value in r#"[a,="\\ ]{0,8}"#) {
        match Options::new().with(&name, &value).and_then(|options| options.with("last", "1")) {
            Ok(built) => {
                let read = Options::parse(built.expose()).unwrap();
                prop_assert_eq!(pairs(&read), [format!("{name}:{value}"), "last:1".into()]);
            }
            Err(_) => prop_assert!(value.contains('"')),
        }
    }
}
