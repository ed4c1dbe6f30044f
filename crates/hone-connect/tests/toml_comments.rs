//! Edits of a TOML file leave every comment in its place.

use std::path::Path;

use hone_connect::Document;
use serde_json::{Value, json};

fn edited(text: &str, path: &str, value: Option<Value>) -> String {
    let mut document = Document::parse(Path::new("config.toml"), text).unwrap();
    document.set(&Vec::from_iter(path.split('.').map(String::from)), value.as_ref()).unwrap();
    document.text().into()
}

#[test]
fn a_removed_key_leaves_its_comments_where_they_were() {
    let text = "# the head\n\n# above\nport = 1 # beside\nkv = 'f16'\n\n[models.a] # mine\n\
        # its window\ncontext = 2\n\n[models.b]\nthreads = 3\n";
    assert_eq!(edited(text, "port", None), text.replace("port = 1 ", ""));
    assert_eq!(edited(text, "models.a.context", None), text.replace("context = 2\n", ""));
    let without_table = text.replace("[models.a] ", "").replace("context = 2\n", "");
    assert_eq!(edited(text, "models.a", None), without_table);
}

#[test]
fn a_list_keeps_its_comments_beside_their_items() {
    let text = "aliases = [\n  'a', # first\n  'b', # second\n]\n";
    let cases = [
        (json!(["a", "b", "c"]), "aliases = [\n  'a', # first\n  'b', # second\n  \"c\",\n]\n"),
        (json!(["a"]), "aliases = [\n  'a', # first\n  # second\n]\n"),
    ];
    for (list, expected) in cases {
        assert_eq!(edited(text, "aliases", Some(list)), expected);
    }
    assert_eq!(edited(text, "aliases", None), "# first\n# second\n");
    assert_eq!(edited("a = ['x'] # c\n", "a", Some(json!(["x", "y"]))), "a = ['x', \"y\"] # c\n");
    assert_eq!(edited("a = ['x', 'y'] # c\n", "a", Some(json!(["y"]))), "a = ['y'] # c\n");
}

#[test]
fn no_run_of_edits_loses_or_reorders_a_comment() {
    const TEXT: &str = "\u{feff}#0\r\na = 1 #1\r\n#2\r\nb = [ #3\r\n 'x', #4\r\n #5\r\n 'y' #6\r\n] #7\r\n\
        t.c = 'z' #8\r\n\r\n#9\r\n[m.n] #10\r\n  #11\r\n  d = ['x'] #12\r\n[m.o]\r\ne = 2\r\n#13\r\n";
    let comments = |text: &str| {
        Vec::from_iter(text.lines().filter_map(|line| Some(line.split_once('#')?.1.to_owned())))
    };
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let mut text = TEXT.to_owned();
        for _ in 0..4 {
            let path = random.choice(["a", "b", "t.c", "m.n.d", "m.o.e", "m.n", "m.p.f"]).unwrap();
            let items = (0..random.usize(..4)).map(|_| random.choice(["x", "y", "z"]).unwrap());
            let list = Value::from_iter(items);
            let value = Some(list).filter(|_| path != "m.n" && random.bool());
            text = edited(&text, path, value);
            assert_eq!(comments(&text), comments(TEXT), "{text}");
        }
    }
}
